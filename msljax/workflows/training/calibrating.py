"""Calibrating a model's confidence on the groups that were held out of its training."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from msljax.cases import Case
from msljax.errors import InputError
from msljax.geometry import MISS_SHARE, Array, Pose, corner_distance, relabelled_like
from msljax.imaging import Image
from msljax.model import Calibration, Model, SizeRange
from msljax.progress import Progress
from msljax.workflows.image_mapping import map_images
from msljax.workflows.inference.searching import answer_for
from msljax.workflows.training import synthetic

_TRIALS = {2: 160, 3: 48}  # of each kind, with the object and without
_GAMMA = {True: 0.03, False: 0.2}  # by whether the intensities are calibrated


class _Trial(NamedTuple):
    features: Array
    is_right: bool
    has_object: bool


def calibrated(
    model: Model,
    cases: Sequence[Case],
    outside: np.ndarray,
    size_range: SizeRange,
    report: Callable[[Progress], None],
) -> Model:
    """The model with a calibration from unseen labelled cases, and from images made of them.

    `outside` is the `share_outside` of each training box.
    """
    each, gamma = -(-_TRIALS[model.dim] // len(cases)), _GAMMA[model.grid_plan.window is not None]

    def trial(image: Image, truths: Sequence[Pose] = ()) -> list[_Trial]:
        try:
            found = answer_for(model, image)
        except InputError:
            return []  # a blank image is never `ok` anyway
        is_right = any(_is_near(found.pose, truth, model.options["undirected"]) for truth in truths)
        return [_Trial(found.features, is_right, bool(truths))]

    def of_case(number: int, image: Image | InputError) -> list[_Trial]:
        if isinstance(image, InputError):
            raise image
        rng, pose = np.random.default_rng([model.seed, number]), cases[number].pose
        assert pose is not None
        results, image = trial(image, [pose]), synthetic.reduced(image, model.grid_plan)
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
    features, is_right, has_object = map(np.array, zip(*results, strict=True))
    calibration = Calibration.fit(features, is_right, has_object, outside, size_range)
    return model.recalibrated(calibration, model.record)


def _is_near(found: Pose, truth: Pose, undirected: bool) -> bool:
    pose = relabelled_like(found, truth) if undirected else found
    return bool(corner_distance(pose, truth) <= MISS_SHARE * np.linalg.norm(truth.size))
