"""Find the object in images, folders or the rows of a table."""

import collections
import math
import sys
from pathlib import Path

from absl import flags

import msljax
from msljax.errors import InputError

USAGE = "detect INPUT... --model=DIR --output=FOUND.csv [FLAGS]"
ARGUMENTS = range(1, sys.maxsize)
REQUIRED = ("model", "output")

_ERRORS_SHOWN = 10


def define(options: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("model", None, "The model folder.", options)
    flags.DEFINE_string("output", None, "The table to write.", options)
    flags.DEFINE_float(
        "spacing", None, "mm per pixel, for files that hold none.", flag_values=options
    )
    flags.DEFINE_bool("overwrite", False, "Replace an existing table.", options)


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Writes a row for each image and frame."""
    from msljax.cli import display
    from msljax.io.files import check_output
    from msljax.io.inputs import gather_cases
    from msljax.methods import Progress

    if options.spacing is not None and not 0 < options.spacing < math.inf:
        raise InputError(f"--spacing is a number of mm above 0, not {options.spacing}")
    output = Path(options.output)
    if output.is_dir() or output.resolve() in (Path(name).resolve() for name in arguments):
        raise InputError(f"--output={output} is a folder or an input; name a new table")
    if output.suffix.lower() != ".csv":
        raise InputError(f"--output={output} must be a .csv file")
    check_output(output, options.overwrite)
    cases = gather_cases(arguments)
    model = msljax.load(options.model)
    display.say_backend()

    found, started = [], 0
    with display.progress_display() as show:
        for detection in msljax.detect_all(model, cases, spacing=options.spacing):
            found.append(detection)
            started += not detection.frame
            show(Progress("detecting", started / len(cases)))

    errors = [detection for detection in found if detection.status == "error"]
    for detection in errors[:_ERRORS_SHOWN]:
        display.say(f"error: {detection.name}: {detection.message}")
    if len(errors) > _ERRORS_SHOWN:
        display.say(f"error: {len(errors) - _ERRORS_SHOWN} more images failed")
    if len(errors) == len(found) and output.exists():
        display.say(f"No image could be used, so {output} is kept as it was.")
        return 2
    msljax.write_cases(found, output, overwrite=options.overwrite)
    counts = collections.Counter(detection.status for detection in found)
    display.say(f"Wrote {output}: {', '.join(f'{n} {status}' for status, n in counts.items())}.")
    return 2 if len(errors) == len(found) else 1 if errors else 0
