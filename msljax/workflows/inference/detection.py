"""Finding the object in one image, and the steps that a batch of images shares with that."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Image, Spacing, work_origin
from msljax.io.files import PathLike
from msljax.io.images.reading import image_of
from msljax.model import MIRRORED, doubt_about
from msljax.workflows.inference.runner import Outline, Runner, runner_of

if TYPE_CHECKING:
    from msljax.model import Model

Source: TypeAlias = Image | Case | PathLike

_PROBABLY_WRONG = 0.5  # only below this confidence are an image's mirror images searched too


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
        found = judged(runner.outline, case, voxels, answer_for(runner, voxels))
        return checked_for_mirroring(runner, voxels, found)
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


def answer_for(runner: Runner, image: Image, batch: int = 1) -> Answer:
    """Runs the model on one image, in the program for this batch size."""
    values = runner.programs([runner.outline.grids(image)], batch)[0]
    return unpacked(runner.outline, image, values)


def checked_for_mirroring(
    runner: Runner, image: Image, found: Detection, batch: int = 1
) -> Detection:
    """Gives a failure the reason `mirrored` if the search succeeds in a mirror image."""
    # A volume with its slices in reverse order is upside down, even if its object is symmetric.
    if (runner.outline.is_chiral or image.dim == 3) and (found.confidence or 0) < _PROBABLY_WRONG:
        for mirrored in map(image.mirrored, range(image.dim)):
            answer = answer_for(runner, mirrored, batch)
            if judged(runner.outline, found, mirrored, answer).status == "ok":
                return dataclasses.replace(found, reason=MIRRORED.reason, message=MIRRORED.message)
    return found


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
    pose, evidence = answer.pose, answer.evidence
    confidence = float(calibration.confidence(evidence, pose.size, image.field_of_view))
    doubt = doubt_about(calibration, image, pose, evidence, confidence)
    return _result(
        model,
        case,
        pose=answer.pose,
        landmarks=dict(zip(model.landmark_names, answer.landmarks, strict=True)),
        confidence=confidence,
        status="review" if doubt else "ok",
        **(doubt._asdict() if doubt else {}),
    )


def failed(model: Outline, case: Case, error: InputError) -> Detection:
    """The result for an image that is blank or cannot be used."""
    status = "absent" if error.reason == "blank" else "error"
    message = case.without_name(str(error))
    return _result(model, case, status=status, reason=error.reason, message=message)


def _result(model: Outline, case: Case, **answer: Any) -> Detection:
    # An earlier detection's crop shows an earlier box.
    stale = "crop" if isinstance(case, Detection) else None
    columns = {title: cell for title, cell in case.columns.items() if title != stale}
    return Detection(
        case.image,
        group=case.group,
        spacing=case.spacing,
        series=case.series,
        frame=case.frame,
        columns=columns,
        undirected=model.undirected,
        unit=model.unit,
        dim=model.dim,
        landmark_names=model.landmark_names,
        **answer,
    )
