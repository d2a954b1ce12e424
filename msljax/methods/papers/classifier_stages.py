"""Training the papers' searches: each classifier learns from what the stages before it leave."""

import dataclasses
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from msljax.errors import InputError
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.marginal import Marginal, start_of
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import Samples, Shards, Stage, TrainingSet, draw_samples, survivors_of

_MOST_MINED = 4000

Learn: TypeAlias = Callable[
    [jax.Array, Marginal, TrainingSet, Samples], Generator[Progress, None, Stage]
]
"""Makes the stage of a space from its samples, reporting the share of that work."""


def fit_stages(
    key: jax.Array,
    fingerprint: Fingerprint,
    shards: Shards,
    plan: GridPlan,
    spaces: Sequence[Marginal],
    learn: Learn,
    settings: Any,
    finished: Sequence[Stage],
) -> Generator[Progress, None, Detector]:
    """Labels each space's hypotheses on the survivors of the stage before, and learns its stage.

    Each stage learns from one shard. `settings` are `SearchSettings` with `samples`.
    """
    start, keys = start_of(fingerprint, plan), jax.random.split(key, 2 * len(spaces))[::-1]
    stages, data, searched = list(finished), None, 0
    for number, space in list(enumerate(spaces))[len(finished) :]:
        if data is None or len(shards.members) > 1:
            data = None  # frees the memory first
            data, searched = shards.load(number % len(shards.members)), 0
            parents = start.repeated(min(settings.samples.mined, len(data.landmarks)))
        for stage in stages[searched:]:
            parents = survivors_of(_widened(stage, settings.samples.mining), data, parents)
        searched = len(stages)
        samples = draw_samples(
            keys[2 * number],
            space.space,
            data,
            parents.pose,
            space.tolerance,
            positives=settings.samples.positives,
            negatives=settings.samples.negatives,
            turn_limit=planning.turn_limit(fingerprint),
        )
        if samples.is_positive.all():
            raise InputError(f"the {space.name} stage has no negatives; use smaller steps")
        learning = learn(keys[2 * number + 1], space, data, samples)
        try:
            while True:
                progress = next(learning)
                yield progress._replace(done=(number + progress.done) / len(spaces))
        except StopIteration as end:
            stages.append(dataclasses.replace(end.value, inherit=settings.inherit))
        yield Progress(progress.task, len(stages) / len(spaces), finished=stages[-1])
    places = np.nanmean(fingerprint.places, 0)
    return Detector(
        start, tuple(stages), settings.cluster_radius, fingerprint.symmetry.undirected, places
    )


def _widened(stage: Stage, factor: float) -> Stage:
    keep = max(stage.keep, min(round(stage.keep * factor), _MOST_MINED))
    sieves = tuple(dataclasses.replace(s, room=max(s.room, keep)) for s in stage.sieves)
    return dataclasses.replace(stage, keep=keep, sieves=sieves)
