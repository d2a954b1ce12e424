"""Write an HTML page for looking over labels or detections."""

from pathlib import Path

from absl import flags

import msljax
from msljax.cli.options import check_file_output

USAGE = "report TABLE.csv --output=REPORT.html [FLAGS]"
ARGUMENTS = range(1, 2)
REQUIRED = ("output",)


def define(options: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("output", None, "The page to write.", options)
    flags.DEFINE_string("truth", None, "A table of labels to measure detections against.", options)
    flags.DEFINE_bool("undirected", False, "The box has no direction, as for an ellipse.", options)
    flags.DEFINE_integer(
        "pictures", 1000, "How many rows are drawn, the doubtful first (1000).", 0, None, options
    )
    flags.DEFINE_bool("overwrite", False, "Replace an existing page.", options)


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Writes the page."""
    from msljax.cli import display

    check_file_output(Path(options.output), arguments, options.overwrite, ".html")
    with display.progress_display() as show:
        msljax.report(
            arguments[0],
            options.output,
            truth=options.truth,
            undirected=options.undirected,
            pictures=options.pictures,
            overwrite=options.overwrite,
            progress=show,
        )
    display.say(f"Wrote {options.output}.")
    return 0
