"""Make phantoms, train, detect, score and draw."""

from pathlib import Path

from absl import flags

USAGE = "demo [--dim=2|3] [--output=DIR]"
ARGUMENTS = range(1)


def define(options: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_integer("dim", 2, "Pictures (2, the default) or volumes (3).", 2, 3, options)
    flags.DEFINE_string("output", "msljax-demo", "The folder to fill (msljax-demo).", options)
    flags.DEFINE_bool("overwrite", False, "Replace an earlier demo's files.", options)


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Runs the demo and prints its errors."""
    from msljax.cli import display
    from msljax.workflows.demo import run_demo

    folder = Path(options.output)
    display.say_backend()
    with display.progress_display() as show:
        summary = run_demo(folder, options.dim, overwrite=options.overwrite, progress=show)
    print(f"On phantoms that training never saw:\n{display.error_table(summary)}")
    display.say(
        f"The boxes and outlines are drawn in {folder / 'boxes.png'} and {folder / 'report.html'}, "
        "beside the images, masks, tables and model."
    )
    return 0
