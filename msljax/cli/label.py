"""Make a case table from masks, Slicer markups, or YOLO-OBB or DOTA boxes."""

import collections
from pathlib import Path

from absl import flags

import msljax
from msljax.cli.options import check_file_output, define_spacing

USAGE = "label IMAGES LABELS --output=CASES.csv [FLAGS]"
ARGUMENTS = range(2, 3)
REQUIRED = ("output",)


def define(options: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("output", None, "The table to write.", options)
    flags.DEFINE_list(
        "mask_values",
        [],
        "The values, segments, colours or classes that are the object (all). "
        "rv=1,lv=2+3 also names and merges its structures.",
        options,
    )
    flags.DEFINE_string(
        "group_pattern", None, "A regular expression that finds the patient in the path.", options
    )
    flags.DEFINE_string(
        "axes",
        "principal",
        "principal; world, for round organs; or FROM:TO, two mask values or landmarks.",
        options,
    )
    flags.DEFINE_enum(
        "tilt",
        "auto",
        ["auto", "free", "none"],
        "none keeps a box's z on the slices' normal; auto does so where they are thick and few.",
        options,
    )
    define_spacing(options)
    flags.DEFINE_bool("overwrite", False, "Replace an existing table.", options)


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Writes a row for each labelled image or frame, and lists the rest."""
    from msljax.cli import display

    check_file_output(Path(options.output), arguments, options.overwrite)
    with display.progress_display() as show:
        made = msljax.label(
            *arguments,
            mask_values=options.mask_values,
            group_pattern=options.group_pattern,
            axes=options.axes,
            tilt=options.tilt,
            spacing=options.spacing,
            progress=show,
        )
    for case in made.unlabelled:
        display.say(f"no label: {case.name}")
    for problem in made.problems:
        display.say(f"error: {problem}")
    if not made.cases:
        display.say("No image has a usable label. A label has its image's relative path and name.")
        return 2
    for case in made.doubtful:
        display.say(f"doubtful axes: {case.name}")
    msljax.write_cases(made.cases, options.output, overwrite=options.overwrite)

    display.say(f"Wrote {options.output}: {len(made.cases)} rows, {len(made.doubtful)} doubtful.")
    statuses = collections.Counter(case.status for case in made.cases)
    if statuses["review"]:
        display.say(
            f"Rows that are still `review`: {statuses['review']}. No one has corrected or accepted "
            "their boxes, so train skips them. To accept one, clear its `status`."
        )
    if statuses["absent"]:
        display.say(f"Rows that are `absent`, as their files hold no box: {statuses['absent']}.")
    if made.thresholded:
        display.say(f"Masks with soft edges, cut at half their object's value: {made.thresholded}.")
    if made.in_slices and options.tilt == "auto":
        display.say(
            "The slices are thick and few, so each box keeps its z on their normal; "
            "--tilt=free lets it tilt."
        )
    if made.undirected:
        display.say("These boxes have no direction. The table says so, and train takes it up.")
    elif 3 * len(made.doubtful) > len(made.cases):
        display.say("The shapes show little direction; use --axes, or train with --undirected.")
    if not options.group_pattern:
        display.say("If a patient has several images, give --group_pattern or fill `group`.")
    display.say(f"Look at the boxes with: msljax report {options.output} --output=labels.html")
    return 1 if made.problems else 0
