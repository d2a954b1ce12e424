"""Train a model on a table of labelled images."""

import shutil
import time
from pathlib import Path

from absl import flags

import msljax
from msljax.cli.cache import use_compilation_cache
from msljax.errors import InputError

USAGE = "train CASES.csv --model=DIR [FLAGS]"
ARGUMENTS = range(1, 2)
REQUIRED = ("model",)


def define(options: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_string("model", None, "The model folder to write.", options)
    flags.DEFINE_string(
        "method", "auto", "auto (the default), or a paper's: msl, fsl or msdl.", options
    )
    flags.DEFINE_integer("seed", 0, "Decides the split and the training (0).", flag_values=options)
    flags.DEFINE_bool("undirected", False, "The box has no direction, as for an ellipse.", options)
    flags.DEFINE_enum(
        "mirror",
        None,
        ["x", "y", "z"],
        "The mirror image across this box axis is a valid example too.",
        options,
    )
    flags.DEFINE_bool(
        "any_rotation", False, "Search every orientation, not only those in the table.", options
    )
    flags.DEFINE_string(
        "parts", None, "Landmarks with detectors of their own, as in apex,left+right.", options
    )
    flags.DEFINE_bool("boxes_only", False, "Learn no masks, even if the table has them.", options)
    flags.DEFINE_multi_string(
        "set", [], "NAME=VALUE overrides a setting that `msljax info MODEL` lists.", options
    )
    flags.DEFINE_bool("resume", False, "Go on from the last finished stage.", options)
    flags.DEFINE_bool("overwrite", False, "Replace a model, or an unfinished training.", options)


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Trains, saves, and prints the validation figures."""
    began = time.monotonic()
    from msljax.cli import display
    from msljax.io.models.checkpoints import checkpoint_folder
    from msljax.io.models.folder import check_destination

    settings = {}
    for change in options.set:
        name, equals, settings[name] = change.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {change!r}")
    check_destination(options.model, options.overwrite)
    cases = msljax.read_cases(arguments[0])
    checkpoints = checkpoint_folder(Path(options.model))
    use_compilation_cache()
    display.say_backend()
    with display.progress_display() as show:
        model = msljax.train(
            cases,
            method=options.method,
            seed=options.seed,
            undirected=options.undirected,
            mirror=options.mirror,
            any_rotation=options.any_rotation,
            parts=options.parts,
            boxes_only=options.boxes_only,
            settings=settings,
            checkpoints=checkpoints,
            resume=options.resume,
            overwrite=options.overwrite,
            progress=show,
        )
    msljax.save(model, options.model, overwrite=options.overwrite)
    shutil.rmtree(checkpoints, ignore_errors=True)

    if skipped := model.options["skipped_cases"]:
        display.say(f"Rows skipped for having no box, or a status other than ok: {skipped}.")
    if model.unit == "px":
        display.say("No spacing was given, so the model works in pixels.")
    if options.mirror and (model.landmark_names or len(model.structures) > 1):
        pairs = "; ".join(" and ".join(pair) for pair in model.options["mirror_pairs"])
        display.say(f"Pairs that swap in the mirror: {pairs or 'none'}.")
    display.say(
        f"Wrote {options.model}, trained on {model.options['trained_cases']} cases in "
        f"{display.duration(time.monotonic() - began)}."
    )
    print(f"On {model.validation['cases']} held-out cases, which the model was never fitted to:")
    print(display.error_table(model.validation))
    return 0
