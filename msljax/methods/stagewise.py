"""Training the papers' searches: each classifier learns from what the stages before it leave."""

import dataclasses
from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias

import jax
import numpy as np

from msljax.errors import InputError
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.detector import Detector
from msljax.methods.marginal import Marginal, SampleSettings, SearchSettings, start_of
from msljax.methods.recipe import Progress
from msljax.methods.survey import Survey
from msljax.stages import Candidates, Samples, Stage, TrainingSet, draw_samples, survivors_of

_MOST_MINED = 4000

Learn: TypeAlias = Callable[[jax.Array, Marginal, Samples], Generator[Progress, None, Stage]]
"""Makes the stage of a space from its samples, reporting the share of that work."""


def fit_stages(
    key: jax.Array,
    survey: Survey,
    data: TrainingSet,
    plan: GridPlan,
    spaces: Sequence[Marginal],
    learn: Learn,
    search: SearchSettings,
    settings: SampleSettings,
) -> Generator[Progress, None, Detector]:
    """Labels each space's hypotheses on the survivors of the stage before, and learns its stage."""
    start, mined = start_of(survey, plan), min(settings.mined, len(data.landmarks))
    parents: Candidates = jax.tree.map(lambda x: np.broadcast_to(x, (mined, *x.shape)), start)
    keys = list(jax.random.split(key, 2 * len(spaces)))
    stages: list[Stage] = []
    for number, space in enumerate(spaces):
        if stages:
            parents = survivors_of(_widened(stages[-1], settings.mining), data, parents)
        samples = draw_samples(
            keys.pop(),
            space.space,
            data,
            parents.pose,
            space.tolerance,
            positives=settings.positives,
            negatives=settings.negatives,
            turn_limit=planning.turn_limit(survey),
        )
        if samples.is_positive.all():
            raise InputError(f"the {space.name} stage has no negatives; use smaller steps")
        learning = learn(keys.pop(), space, samples)
        try:
            while True:
                progress = next(learning)
                yield progress._replace(done=(number + progress.done) / len(spaces))
        except StopIteration as end:
            stages.append(dataclasses.replace(end.value, inherit=search.inherit))
    places = np.nanmean(survey.places, 0)
    return Detector(start, tuple(stages), search.cluster_radius, survey.symmetry.undirected, places)


def _widened(stage: Stage, factor: float) -> Stage:
    keep = max(stage.keep, min(round(stage.keep * factor), _MOST_MINED))
    sieves = tuple(dataclasses.replace(s, room=max(s.room, keep)) for s in stage.sieves)
    return dataclasses.replace(stage, keep=keep, sieves=sieves)
