"""Finding the object in one image, and the steps that a batch of images shares with that."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from msljax.confidence import share_outside
from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Case, Detection, Image, Spacing, work_origin
from msljax.io.files import PathLike
from msljax.io.images import image_of
from msljax.workflows.runner import Outline, Runner, runner_of

if TYPE_CHECKING:
    from msljax.methods import Model

Source: TypeAlias = Image | Case | PathLike

_DOUBTS = {
    "cut_off": "the image's edge cuts off more of this box than of the training boxes",
    "low_confidence": "this does not look like the training cases; check the box",
}


class Answer(NamedTuple):
    """A program's output, in world coordinates."""

    pose: Pose
    landmarks: np.ndarray
    evidence: np.ndarray


def detect(model: "Model", image: Source, *, spacing: Spacing | None = None) -> Detection:
    """Finds the object in one image. The first call compiles, which takes a few seconds.

    Args:
      model: from `train` or `load`.
      image: an `Image`, a path, or a `Case`, whose labels are ignored.
      spacing: mm per pixel, for a file that holds none.

    Raises:
      InputError: the image is unreadable, or its dimension or unit is not the model's.
    """
    runner, case = runner_of(model), as_case(image, spacing)
    voxels = image_of(case)
    try:
        return judged(runner.outline, case, voxels, answer_for(runner, voxels))
    except InputError as error:
        if error.reason == "blank":
            return failed(runner.outline, case, error)
        raise InputError(f"{case.name}: {error}", error.reason) from None


def as_case(source: Source, spacing: Spacing | None) -> Case:
    """A case's own spacing comes first."""
    if not isinstance(source, Case):
        return Case(source, spacing=spacing)
    if source.spacing is None and spacing is not None:
        return dataclasses.replace(source, spacing=spacing)
    return source


def answer_for(runner: Runner, image: Image) -> Answer:
    """Runs the model on one image."""
    return unpacked(runner.outline, image, runner.programs([runner.outline.grids(image)], 1)[0])


def unpacked(model: Outline, image: Image, values: np.ndarray) -> Answer:
    """The parts of `Model.answer`."""
    dim, origin = model.dim, work_origin(image)
    end = dim * (2 + dim + len(model.landmark_names))
    rows = values[:end].reshape(-1, dim)
    if not np.isfinite(values).all():
        raise InputError("the model gave no finite box; train it with other settings")
    # float32 leaves the axes 1e-7 from orthonormal; one Newton step restores that in float64.
    axes = rows[2 : 2 + dim]
    rotation = 1.5 * axes - 0.5 * axes @ axes.T @ axes
    return Answer(Pose(rows[0] + origin, rotation, rows[1]), rows[2 + dim :] + origin, values[end:])


def judged(model: Outline, case: Case, image: Image, answer: Answer) -> Detection:
    """The answer with its confidence and status."""
    calibration = model.calibration
    assert calibration is not None
    confidence = float(calibration.confidence(answer.evidence))
    reason = "low_confidence" if confidence < calibration.least_confidence else ""
    if share_outside(image, answer.pose) > calibration.most_outside:
        reason = "cut_off"
    return _result(
        model,
        case,
        pose=answer.pose,
        landmarks=dict(zip(model.landmark_names, answer.landmarks, strict=True)),
        confidence=confidence,
        status="review" if reason else "ok",
        reason=reason,
        message=_DOUBTS.get(reason, ""),
    )


def failed(model: Outline, case: Case, error: InputError) -> Detection:
    """The result for an image that is blank or cannot be used."""
    status = "absent" if error.reason == "blank" else "error"
    message = case.without_name(str(error))
    return _result(model, case, status=status, reason=error.reason, message=message)


def _result(model: Outline, case: Case, **answer: Any) -> Detection:
    return Detection(
        case.image,
        group=case.group,
        spacing=case.spacing,
        series=case.series,
        frame=case.frame,
        columns=case.columns,
        undirected=model.undirected,
        unit=model.unit,
        dim=model.dim,
        landmark_names=model.landmark_names,
        **answer,
    )
