"""The training that the papers' methods share: each stage is a classifier of labelled poses."""

import dataclasses
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from msljax.errors import InputError
from msljax.imaging import GridPlan
from msljax.methods import planning
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.marginal import StageSpace
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import (
    Candidates,
    Samples,
    Shards,
    Stage,
    StagePlan,
    TrainingSet,
    draw_samples,
    train_stages,
)

_MOST_MINED = 4000  # Mining widens a stage to at most this many survivors, to bound the memory.

Learn: TypeAlias = Callable[
    [jax.Array, StageSpace, TrainingSet, Samples], Generator[Progress, None, Stage]
]
"""Trains the stage of one space on its samples, and yields the share of that work that is done."""


def fit_stages(
    key: jax.Array,
    fingerprint: Fingerprint,
    shards: Shards,
    plan: GridPlan,
    spaces: Sequence[StageSpace],
    learn: Learn,
    settings: Any,
    finished: Sequence[Stage],
) -> Generator[Progress, None, Detector]:
    """Trains a detector with one stage for each space.

    A stage's negatives are the hypotheses that it would expand from the previous stage's survivors.
    Each stage learns from one shard. `settings` is a `SearchSettings` that also has `samples`.
    """
    start, keys = (
        planning.start_candidates(fingerprint, plan),
        jax.random.split(key, 2 * len(spaces))[::-1],
    )
    sampling = settings.samples

    def stage_plan(number: int, space: StageSpace) -> StagePlan:
        shard = number % len(shards.members)

        def train(data: Shards, parents: Sequence[Candidates]) -> Iterator[Progress]:
            cases = data.load(shard)
            samples = draw_samples(
                keys[2 * number],
                space.space,
                cases,
                parents[0].pose,
                space.tolerance,
                positives=sampling.positives,
                negatives=sampling.negatives,
                rotation_limit=planning.rotation_limit(fingerprint),
            )
            if samples.is_positive.all():
                raise InputError(f"the {space.name} stage has no negatives; use smaller steps")
            stage = yield from learn(keys[2 * number + 1], space, cases, samples)
            stage = dataclasses.replace(stage, inherit=settings.inherit, knows=space.knows)
            yield Progress(f"{space.name} stage", 1, finished=stage)

        return StagePlan(train, [shard])

    stages = yield from train_stages(
        [stage_plan(number, space) for number, space in enumerate(spaces)],
        start,
        shards,
        for_mining=lambda stage: _widened(stage, sampling.mining),
        mined_cases=sampling.mined,
        finished=finished,
    )
    landmarks = np.nanmean(fingerprint.box_landmarks, 0)
    return Detector(
        start, stages, settings.cluster_radius, fingerprint.symmetry.undirected, landmarks
    )


def _widened(stage: Stage, factor: float) -> Stage:
    keep = max(stage.keep, min(round(stage.keep * factor), _MOST_MINED))
    sieves = tuple(dataclasses.replace(s, capacity=max(s.capacity, keep)) for s in stage.sieves)
    return dataclasses.replace(stage, keep=keep, sieves=sieves)
