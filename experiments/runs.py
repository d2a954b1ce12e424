"""What the launchers of the papers' tables share: flags, stored models, errors and times."""

import hashlib
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags, logging

import msljax
from experiments import timing
from experiments.turning import write_turned
from msljax.imaging.grid import padded
from msljax.io.images.reading import image_of
from msljax.workflows.labels.checks import check_labels
from msljax.workflows.labels.label_set import held_out, usable_labels
from msljax.workflows.training.train import VALIDATION_SHARE

TRAIN = flags.DEFINE_string("train", None, "The training table.", required=True)
VAL = flags.DEFINE_string("val", None, "The table to test on.", required=True)
OUTPUT = flags.DEFINE_string(
    "output", None, "Where models and figures go. Models that are there are reused.", required=True
)
SEED = flags.DEFINE_integer("seed", 0, "The training seed.")
MIRROR = flags.DEFINE_enum("mirror", None, ["x", "y", "z"], "As for `msljax train`.")
UNDIRECTED = flags.DEFINE_bool("undirected", False, "As for `msljax train`.")
TURNED = flags.DEFINE_bool("turned", False, "Turn both tables' images at random, and train so.")
SET = flags.DEFINE_multi_string("set", [], "As for `msljax train`.")

_TIMED_IMAGES = 8


def launch(main: Callable[[], None]) -> None:
    """Parses the flags and runs a launcher."""

    def quietly(_: list[str]) -> None:
        logging.set_verbosity(logging.WARNING)  # Orbax is talkative
        Path(OUTPUT.value).mkdir(parents=True, exist_ok=True)
        try:
            main()
        except msljax.InputError as error:
            raise app.UsageError(str(error)) from None

    app.run(quietly)


def output(name: str) -> Path:
    """A path in the output folder, which runs with other tables or options do not share."""
    options = [f"seed{SEED.value}", *["turned"] * TURNED.value, *SET.value]
    inputs = Path(TRAIN.value).read_bytes() + repr((MIRROR.value, UNDIRECTED.value)).encode()
    options.append(hashlib.sha256(inputs).hexdigest()[:6])
    return Path(OUTPUT.value) / "-".join([*options, name])


def cases(part: str) -> list[msljax.Case]:
    """The labelled cases of "train" or "val"."""
    table = Path({"train": TRAIN, "val": VAL}[part].value)
    if TURNED.value:
        table = write_turned(table, Path(OUTPUT.value) / f"turned-{part}")
    return [case for case in msljax.read_cases(table) if case.pose is not None]


def fitted_cases() -> list[msljax.Case]:
    """The training cases that a model without parts is really fitted to."""
    labels = usable_labels(cases("train"))
    digests = [look.digest for look in check_labels(labels)[0]]
    held = held_out(labels, VALIDATION_SHARE, SEED.value, digests)
    return [labels.cases[number] for number in np.flatnonzero(~held)]


def trained(name: str, settings: Mapping[str, Any] | None = None, **options: Any) -> msljax.Model:
    """The model of this name, trained with these options unless it is stored already."""
    if not output(name).exists():
        began = time.perf_counter()
        model = msljax.train(
            cases("train"),
            seed=SEED.value,
            mirror=MIRROR.value,
            undirected=UNDIRECTED.value,
            any_rotation=TURNED.value,
            boxes_only=True,
            settings={
                **dict(change.partition("=")[::2] for change in SET.value),
                **(settings or {}),
            },
            **options,
        )
        msljax.save(model, output(name))
        print(f"{name}: trained in {time.perf_counter() - began:.0f} s", flush=True)
    return msljax.load(output(name))


def errors(model: msljax.Model, labelled: Sequence[msljax.Case]) -> dict[str, Any]:
    """The figures of `msljax.evaluate`."""
    found = msljax.detect_all(model, labelled)
    return msljax.evaluate(labelled, found, undirected=UNDIRECTED.value)


def detect_ms(model: msljax.Model, labelled: Sequence[msljax.Case]) -> float:
    """The median time of a warm `msljax.detect`, over the first few cases."""
    return timing.detect_ms(model, [image_of(case) for case in labelled[:_TIMED_IMAGES]])


def hypotheses(model: msljax.Model, labelled: Sequence[msljax.Case]) -> int:
    """The median number of hypotheses that all stages together test in an image."""
    first, *later = model.detector.stages
    count = jax.jit(lambda grid: first.space.count(grid, model.detector.start.pose))
    total = statistics.median(
        int(count(padded(model.grids(image_of(case))[0]))) for case in labelled
    )
    for before, stage in zip(model.detector.stages, later, strict=False):
        total += stage.space.count(None, model.detector.start.pose[np.zeros(before.keep, int)])
    return round(total)


def spread(figures: Mapping[str, float], *more: str) -> str:
    """The mean, the standard deviation and the median in one cell."""
    return " / ".join(f"{figures[key]:.2f}" for key in ("mean", "std", "median", *more))
