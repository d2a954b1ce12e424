"""Calibrating a model's confidence on the groups that were held out of its training."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from msljax.cases import Case
from msljax.errors import InputError
from msljax.geometry import MISS_SHARE, Pose, corner_distance, relabelled_like
from msljax.imaging import Image
from msljax.model import Answer, Calibration, Model, SizeRange
from msljax.progress import Progress
from msljax.workflows.image_mapping import map_images
from msljax.workflows.inference.searching import Search
from msljax.workflows.training import synthetic

_TRIALS = {2: 160, 3: 48}  # of each kind, with the object and without
_GAMMA = {True: 0.03, False: 0.2}  # by whether the intensities are calibrated


class _Trial(NamedTuple):
    answer: Answer
    is_right: bool
    has_object: bool


def calibration_and_answers(
    model: Model,
    cases: Sequence[Case],
    outside: np.ndarray,
    size_range: SizeRange,
    report: Callable[[Progress], None],
) -> tuple[Calibration, list[Case | None]]:
    """A calibration from unseen labelled cases and from images made of them, and each one's answer.

    `outside` is the `share_outside` of each training box.
    """
    each, gamma = -(-_TRIALS[model.dim] // len(cases)), _GAMMA[model.grid_plan.window is not None]

    answers: list[Case | None] = [None] * len(cases)

    def trial(image: Image, truths: Sequence[Pose] = ()) -> list[_Trial]:
        (found,) = Search(model)([image])
        if isinstance(found, InputError):
            return []  # a blank image is never `ok` anyway
        is_right = any(_is_near(found.pose, truth, model.options["undirected"]) for truth in truths)
        return [_Trial(found, is_right, bool(truths))]

    def of_case(number: int, image: Image | InputError) -> list[_Trial]:
        if isinstance(image, InputError):
            raise image
        rng, pose = np.random.default_rng([model.seed, number]), cases[number].pose
        assert pose is not None
        results, image = trial(image, [pose]), synthetic.reduced(image, model.grid_plan)
        for real in results:
            landmarks = dict(zip(model.landmark_names, real.answer.landmarks, strict=True))
            answers[number] = Case(cases[number].image, real.answer.pose, landmarks)
        for turn in range(each):
            results += trial(synthetic.without_object(rng, image, pose, number * each + turn))
            if turn:
                varied, moved = synthetic.varied(rng, image, pose, gamma)
                results += trial(varied, [moved])
        if model.is_chiral:  # a nearly symmetric object is rightly found in its mirror image
            mirrored = trial(*synthetic.mirrored(image, pose, number % model.dim))
            results += [one._replace(has_object=False) for one in mirrored if not one.is_right]
        return results

    results = [one for own in map_images(of_case, cases, report, "calibrating") for one in own]
    if not results:
        raise InputError("the model gives no box for any held-out case; train with other settings")
    rows = [(one.answer.features, one.is_right, one.has_object) for one in results]
    features, is_right, has_object = map(np.array, zip(*rows, strict=True))
    return Calibration.fit(features, is_right, has_object, outside, size_range), answers


def _is_near(found: Pose, truth: Pose, undirected: bool) -> bool:
    pose = relabelled_like(found, truth) if undirected else found
    return bool(corner_distance(pose, truth) <= MISS_SHARE * np.linalg.norm(truth.size))
