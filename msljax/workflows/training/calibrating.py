"""Calibrating a model on the groups that were held out of its training."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.geometry import MISS_SHARE, Array, Pose, corner_distance, relabelled_like
from msljax.imaging import Image, work_origin
from msljax.imaging.patch_scores import unbiased_offsets
from msljax.model import Answer, Boundary, Calibration, Model, SizeRange
from msljax.model.boundary import Segmented
from msljax.progress import Progress
from msljax.workflows.image_mapping import map_images
from msljax.workflows.inference.detection import judged
from msljax.workflows.inference.searching import Search, region_for
from msljax.workflows.training import synthetic

_EXAMPLES = {2: 160, 3: 48}  # of each kind, with the object and without
_GAMMA = {True: 0.03, False: 0.2}  # by whether the intensities are calibrated
_MASKS_FOR_OFFSETS = 64

_segmented = jax.jit(Boundary.__call__, static_argnames="unit")


class _Example(NamedTuple):
    """The answer for a held-out image, or for one that was made from it, in the working frame.

    Attributes:
      answer: the search's.
      segmented: the boundary's, if there is one. Only a real image's keeps its segmentation.
      truths: the boxes that would be right. A synthetic negative has none.
      is_mirrored: such an example counts only if it is wrong, since a nearly symmetric object is
        rightly found in its mirror image.
    """

    answer: Answer
    segmented: Segmented | None
    truths: list[Pose]
    is_mirrored: bool = False


class _HeldOut(NamedTuple):
    """A case's own example, those made from it, and the origin of its working frame."""

    real: _Example | None
    made: list[_Example]
    origin: np.ndarray


def calibrated(
    model: Model,
    cases: Sequence[Case],
    outside: np.ndarray,
    size_range: SizeRange,
    report: Callable[[Progress], None],
) -> tuple[Model, list[Case | None]]:
    """The model calibrated on unseen labelled cases and on images made of them, and its answers.

    `outside` is the `share_outside` of each training box.
    """
    held = map_images(_examples_of(model, cases), cases, report, "calibrating")
    examples = [one for own in held for one in (own.real, *own.made) if one]
    if not examples:
        raise InputError("the model gives no box for any held-out case; train with other settings")
    undirected = model.options["undirected"]

    def fitted(poses: Sequence[Pose], features: Sequence[Array]) -> Calibration:
        rows = []
        for one, pose, own in zip(examples, poses, features, strict=True):
            is_right = any(_is_near(pose, truth, undirected) for truth in one.truths)
            if not (one.is_mirrored and is_right):
                rows.append((own, is_right, bool(one.truths) and not one.is_mirrored))
        values, are_right, has_object = map(np.array, zip(*rows, strict=True))
        return Calibration.fit(values, are_right, has_object, outside, size_range)

    answers = [one.answer for one in examples]
    calibration = fitted([own.pose for own in answers], [own.features for own in answers])
    model = dataclasses.replace(model, calibration=calibration)
    if model.boundary is None:
        return model, [
            own.real and _as_case(model, case, own.real.answer.shifted(own.origin))
            for case, own in zip(cases, held, strict=True)
        ]

    boundary = _with_trust_and_offsets(model, model.boundary, cases, held)
    pairs = [(one.answer, one.segmented) for one in examples if one.segmented]
    calibration = fitted(
        [
            boundary.refinement.blended((a.pose, a.landmarks), (b.pose, b.landmarks))[0]
            for a, b in pairs
        ],
        [np.r_[a.features, b.features] for a, b in pairs],
    )
    boundary = dataclasses.replace(boundary, calibration=calibration)
    model = dataclasses.replace(model, boundary=jax.device_put(boundary))

    def answer(number: int, image: Image | InputError) -> Detection | None:
        if isinstance(image, InputError):
            raise image
        if (real := held[number].real) is None:
            return None
        region = region_for(model, image, real.answer.pose).padded()
        found = segment(region, real.answer, image.edges)
        return judged(model, cases[number], image, found.shifted(work_origin(image)))

    segment = model.segment_program
    return model, [*map_images(answer, cases, report, "validating")]


def _examples_of(
    model: Model, cases: Sequence[Case]
) -> Callable[[int, Image | InputError], _HeldOut]:
    each, plan = -(-_EXAMPLES[model.dim] // len(cases)), model.grid_plan
    gamma, search = _GAMMA[plan.window is not None], Search(model.without_boundary())
    if model.boundary:
        plan = dataclasses.replace(plan, spacing=min(plan.spacing, model.boundary.spacing))

    def example(image: Image, truths: Sequence[Pose] = (), whole: bool = False) -> _Example | None:
        (found,), origin = search([image]), work_origin(image)
        if isinstance(found, InputError):
            return None  # a blank image is never `ok` anyway
        found, segmented = found.shifted(-origin), None
        if model.boundary:
            region = region_for(model, image, found.pose).padded()
            segmented = jax.device_get(
                _segmented(model.boundary, region, found.pose, found.landmarks, model.unit)
            )
            segmented = segmented if whole else segmented._replace(segmentation=None)
        truths = [dataclasses.replace(own, center=own.center - origin) for own in truths]
        return _Example(found, segmented, truths)

    def of_case(number: int, image: Image | InputError) -> _HeldOut:
        if isinstance(image, InputError):
            raise image
        rng, pose = np.random.default_rng([model.seed, number]), cases[number].pose
        assert pose is not None
        real, origin = example(image, [pose], number < _MASKS_FOR_OFFSETS), work_origin(image)
        made, image = [], synthetic.reduced(image, plan)
        for turn in range(each):
            made.append(example(synthetic.without_object(rng, image, pose, number * each + turn)))
            if turn:
                varied, moved = synthetic.varied(rng, image, pose, gamma)
                made.append(example(varied, [moved]))
        if model.is_chiral:
            mirrored = example(*synthetic.mirrored(image, pose, number % model.dim))
            made.append(mirrored and mirrored._replace(is_mirrored=True))
        return _HeldOut(real, [one for one in made if one], origin)

    return of_case


def _with_trust_and_offsets(
    model: Model, boundary: Boundary, cases: Sequence[Case], held: Sequence[_HeldOut]
) -> Boundary:
    """Fits both to the real images on which the search did not miss."""
    undirected, unknown = model.options["undirected"], np.full(model.dim, np.nan)
    rows, logits = [], []
    for case, (real, _, origin) in zip(cases, held, strict=True):
        if real and real.segmented and _is_near(real.answer.pose, real.truths[0], undirected):
            pose, landmarks = real.answer.pose, real.answer.landmarks
            truth, own = real.truths[0], real.segmented
            points = [case.landmarks.get(name, unknown) - origin for name in model.landmark_names]
            truth = relabelled_like(truth, pose) if undirected else truth
            labels = truth, np.reshape(points, landmarks.shape)
            rows.append(((pose, landmarks), (own.pose, own.landmarks), labels))
            logits += [own.segmentation.mask.scores] if own.segmentation else []
    if not logits:
        return boundary
    refinement = boundary.refinement.with_trust(*jax.tree.map(lambda *own: np.stack(own), *rows))
    offsets = unbiased_offsets(np.stack(logits), boundary.stage.patch.on_slices)
    return dataclasses.replace(boundary, refinement=refinement, offsets=offsets)


def _as_case(model: Model, case: Case, answer: Answer) -> Case:
    landmarks = dict(zip(model.landmark_names, answer.landmarks, strict=True))
    return Case(case.image, answer.pose, landmarks)


def _is_near(found: Pose, truth: Pose, undirected: bool) -> bool:
    pose = relabelled_like(found, truth) if undirected else found
    return bool(corner_distance(pose, truth) <= MISS_SHARE * np.linalg.norm(truth.size))
