"""Find the object in images, folders or the rows of a table."""

import sys
from pathlib import Path

from absl import flags

from msljax.cli.cache import use_compilation_cache
from msljax.cli.options import check_file_output, define_spacing
from msljax.errors import InputError

USAGE = "detect INPUT... --model=DIR --output=FOUND.csv [FLAGS]"
ARGUMENTS = range(1, sys.maxsize)
REQUIRED = ("model", "output")


def define(options: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("model", None, "The model folder.", options)
    flags.DEFINE_string("output", None, "The table to write.", options)
    define_spacing(options)
    flags.DEFINE_string("masks", None, "A folder for a label map of each image.", options)
    flags.DEFINE_string(
        "mask_format", None, "nifti, png or seg.nrrd (png for pictures, else nifti).", options
    )
    flags.DEFINE_bool("boxes_only", False, "Skip the boundary: no masks or measures.", options)
    flags.DEFINE_string("crops", None, "A folder for upright crops, or a STORE.zarr.", options)
    flags.DEFINE_float("crop_margin", 0.0, "mm on each side of the box (0).", 0, 1e4, options)
    flags.DEFINE_list("crop_spacing", None, "mm per voxel: one number, or one an axis.", options)
    flags.DEFINE_list("crop_shape", None, "Voxels. Alone, it stretches the box to fit.", options)
    flags.DEFINE_string("slicer", None, "A folder for 3D Slicer markups.", options)
    flags.DEFINE_integer(
        "workers",
        None,
        "Processes to work in (by default, one a core if that pays).",
        1,
        None,
        options,
    )
    flags.DEFINE_string("scheduler", None, "The address of a Dask scheduler to run on.", options)
    flags.DEFINE_bool("resume", False, "Do only what is missing, and retry errors.", options)
    flags.DEFINE_bool("overwrite", False, "Replace existing outputs.", options)


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Writes a row for each image and frame."""
    from msljax.cli import display
    from msljax.workflows.cohort.output_options import OutputOptions
    from msljax.workflows.cohort.run import detect_cohort

    use_compilation_cache()
    output = Path(options.output)
    check_file_output(output, arguments, overwrite=True)
    outputs = OutputOptions(
        crops=Path(options.crops) if options.crops else None,
        crop_margin=options.crop_margin,
        crop_spacing=_numbers(options, "crop_spacing", float),
        crop_shape=_numbers(options, "crop_shape", int),
        slicer=Path(options.slicer) if options.slicer else None,
        masks=Path(options.masks) if options.masks else None,
        mask_format=options.mask_format,
        boxes_only=options.boxes_only,
    )

    def begin(is_resumed: bool) -> None:
        if options.resume and not is_resumed:
            display.say(f"There is nothing to resume for {output}, so this is a new run.")
        if (options.workers or 1) > 1:
            display.say(f"backend: cpu ({options.workers} worker processes)")
        elif not options.scheduler:
            display.say_backend()

    with display.progress_display() as show:
        tally = detect_cohort(
            options.model,
            arguments,
            output,
            spacing=options.spacing,
            outputs=outputs,
            workers=options.workers,
            scheduler=options.scheduler,
            resume=options.resume,
            overwrite=options.overwrite,
            begin=begin,
            progress=show,
        )

    errors, rows = tally.statuses["error"], tally.statuses.total()
    for line in tally.errors:
        display.say(f"error: {line}")
    if errors > len(tally.errors):
        display.say(f"error: {errors - len(tally.errors)} more images failed")
    counts = ", ".join(f"{count} {status}" for status, count in tally.statuses.most_common())
    resumed = f" ({tally.resumed} were there already)" if tally.resumed else ""
    kept = f"No image could be used, so {output} is kept as it was."
    display.say(f"Wrote {output}: {counts}{resumed}." if tally.is_written else kept)
    return 2 if errors == rows else 1 if errors else 0


def _numbers(options: flags.FlagValues, name: str, kind: type) -> tuple | None:
    try:
        return tuple(map(kind, options[name].value or ())) or None
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise InputError(f"--{name} takes {what} with commas between them") from None
