"""Compare a table of detections with a table of labels."""

import json

from absl import flags

import msljax

USAGE = "evaluate TRUE.csv FOUND.csv [--undirected] [--json]"
ARGUMENTS = range(2, 3)


def define(options: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_bool("undirected", False, "Any relabelling of a box's axes is the same.", options)
    flags.DEFINE_bool("json", False, "Print JSON.", options)


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Prints the errors."""
    from msljax.cli import display

    summary = msljax.evaluate(*arguments, undirected=options.undirected)
    print(json.dumps(summary, indent=1) if options.json else display.error_table(summary))
    return 0
