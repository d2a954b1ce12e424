"""Calibrating a model's confidence on the groups that were held out of its training."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from msljax.confidence import Calibration
from msljax.errors import InputError
from msljax.geometry import MISS_SHARE, Pose, corner_distance, relabelled_like
from msljax.imaging import Case, Image
from msljax.io.images import image_of
from msljax.methods import Model, Progress, trials
from msljax.workflows.detection import answer_for
from msljax.workflows.runner import runner_of
from msljax.workflows.threads import map_ahead

_TRIALS = {2: 160, 3: 48}  # of each kind, with the object and without
_GAMMA = {True: 0.03, False: 0.2}  # by whether the intensities are calibrated


def calibrated(
    model: Model,
    cases: Sequence[Case],
    outside: np.ndarray,
    report: Callable[[Progress], None],
) -> Model:
    """The model with a calibration from unseen labelled cases, and from images made of them.

    `outside` is the `share_outside` of each training box.
    """
    each, gamma = -(-_TRIALS[model.dim] // len(cases)), _GAMMA[model.grid_plan.window is not None]

    runner = runner_of(model)

    def trial(image: Image, truth: Pose | None) -> list[tuple[np.ndarray, bool]]:
        try:
            found = answer_for(runner, image)
        except InputError:
            return []  # a blank image is never `ok` anyway
        if truth is None:
            return [(found.evidence, False)]
        pose = relabelled_like(found.pose, truth) if model.options["undirected"] else found.pose
        is_right = corner_distance(pose, truth) <= MISS_SHARE * np.linalg.norm(truth.size)
        return [(found.evidence, bool(is_right))]

    def of_case(number: int) -> list[tuple[np.ndarray, bool]]:
        rng, pose = np.random.default_rng([model.seed, number]), cases[number].pose
        assert pose is not None
        image = image_of(cases[number])
        results, image = trial(image, pose), trials.reduced(image, model.grid_plan)
        for turn in range(each):
            spoilt = trials.without_object(rng, image, pose, number * each + turn)
            results += trial(spoilt, None)
            if turn:
                results += trial(*trials.varied(rng, image, pose, gamma))
        return results

    results = []
    for count, own in enumerate(map_ahead(of_case, range(len(cases))), 1):
        results += own
        report(Progress("calibrating", count / len(cases)))
    if not results:
        raise InputError("the model gives no box for any held-out case; train with other settings")
    evidence, is_right = map(np.array, zip(*results, strict=True))
    return dataclasses.replace(model, calibration=Calibration.fit(evidence, is_right, outside))
