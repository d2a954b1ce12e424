"""Finding the object in images."""

import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Case, Detection, Grid, Image, Spacing, work_origin
from msljax.io.files import PathLike
from msljax.io.images import image_of
from msljax.io.inputs import frames_of
from msljax.methods import Model
from msljax.stages import Candidates, search
from msljax.workflows.threads import map_ahead

Source: TypeAlias = Image | Case | PathLike

_PROGRAMS: MutableMapping[Model, Callable[[Sequence[Grid]], jax.Array]] = (
    weakref.WeakKeyDictionary()
)
_PROGRAMS_LOCK = threading.Lock()

_search = jax.jit(search)

_LEAST_CONFIDENCE = 0.5
_UNIT_REMEDIES = {
    "mm": "the model works in mm and the image has no spacing; give it with --spacing "
    "(in Python, where the image is read or made)",
    "px": "the model works in pixels and the image is in mm; train with a `spacing` column, "
    "or detect on pictures without --spacing",
}
_OK = {"status": "ok"}
_DOUBTFUL = {
    "status": "review",
    "reason": "low_confidence",
    "message": "this does not look like the training cases; check the box",
}


def detect(model: Model, image: Source, *, spacing: Spacing | None = None) -> Detection:
    """Finds the object in one image. The first call compiles, which takes a few seconds.

    Args:
      model: from `train` or `load`.
      image: an `Image`, a path, or a `Case`, whose labels are ignored.
      spacing: mm per pixel, for a file that holds none.

    Raises:
      InputError: the image is unreadable, or its dimension or unit is not the model's.
    """
    _check_model(model)
    case = _as_case(image, spacing)
    voxels = image_of(case)
    try:
        _check_kind(model, voxels)
        grids = model.grids(voxels)
    except InputError as error:
        if error.reason == "blank":
            return _result(model, case, status="absent", reason="blank", message=str(error))
        raise InputError(f"{case.name}: {error}", error.reason) from None

    dim, origin = model.dim, work_origin(voxels)
    rows = np.asarray(_compiled(model)(grids), float)
    if not np.isfinite(rows).all():
        raise InputError(f"{case.name}: the model gave no finite box; train it with other settings")
    confidence = float(rows[2, 0])
    # float32 leaves the axes 1e-7 from orthonormal; one Newton step restores that in float64.
    axes = rows[3 : 3 + dim]
    rotation = 1.5 * axes - 0.5 * axes @ axes.T @ axes
    return _result(
        model,
        case,
        **(_OK if confidence >= _LEAST_CONFIDENCE else _DOUBTFUL),
        pose=Pose(rows[0] + origin, rotation, rows[1]),
        landmarks=dict(zip(model.landmark_names, rows[3 + dim :] + origin, strict=True)),
        confidence=confidence,
    )


def detect_all(
    model: Model, images: Iterable[Source], *, spacing: Spacing | None = None
) -> Iterator[Detection]:
    """Finds the object in each image, and in each frame of a cine, streaming and in order.

    An image that `detect` would refuse gives a result with the status "error".
    """
    if isinstance(images, str | os.PathLike | Image | Case):
        images = [images]

    def attempt(source: Source) -> Detection:
        case = Case("")
        try:
            case = _as_case(source, spacing)
            return detect(model, case)
        except InputError as error:
            # The row names the file already, and a table should not carry this machine's paths.
            message = str(error)
            for name in (case.name, str(case.image)):
                message = message.removeprefix(f"{name}: ")
            return _result(model, case, status="error", reason=error.reason, message=message)

    _check_model(model)
    return map_ahead(attempt, (frame for image in images for frame in _frames(image)))


def survivors(
    model: Model, image: Source, *, spacing: Spacing | None = None
) -> dict[str, Candidates]:
    """Each stage's candidates and scores by its name, in world coordinates, for inspection.

    The arguments and errors are those of `detect`.
    """
    _check_model(model)
    voxels, stages = image_of(_as_case(image, spacing)), model.detector.stages
    _check_kind(model, voxels)
    found = jax.device_get(_search(stages, model.grids(voxels)[0], model.detector.start))
    return {s.name: own.shifted(work_origin(voxels)) for s, own in zip(stages, found, strict=True)}


def _compiled(model: Model) -> Callable[[Sequence[Grid]], jax.Array]:
    """With the weights as constants: passing them on every call is a visible cost in 2D."""
    with _PROGRAMS_LOCK:
        if model not in _PROGRAMS:
            # A copy, so that the program does not keep its own key alive.
            detector, part_model = jax.device_get((model.detector, model.part_model))
            copy = dataclasses.replace(model, detector=detector, part_model=part_model)
            _PROGRAMS[model] = jax.jit(functools.partial(_answer, copy))
        return _PROGRAMS[model]


def _answer(model: Model, grids: Sequence[Grid]) -> jax.Array:
    """Centre, size, confidence, rotation and landmarks as rows, to be fetched in one transfer."""
    found = model.find(grids)
    confidence = jnp.full(found.pose.dim, jax.nn.sigmoid(found.history[-1]))
    vectors = jnp.stack([found.pose.center, found.pose.size, confidence])
    return jnp.concatenate([vectors, found.pose.rotation, found.landmarks])


def _as_case(source: Source, spacing: Spacing | None) -> Case:
    if not isinstance(source, Case):
        return Case(source, spacing=spacing)
    return source if source.spacing is not None else dataclasses.replace(source, spacing=spacing)


def _frames(source: Source) -> Sequence[Source]:
    if not isinstance(source, Case | str | os.PathLike):
        return [source]
    return frames_of(_as_case(source, None))


def _check_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise InputError(f"expected a Model, not {type(model).__name__}; use msljax.load(path)")


def _check_kind(model: Model, image: Image) -> None:
    if image.dim != model.dim:
        raise InputError(
            f"the image is {image.dim}D and the model is {model.dim}D; use a {image.dim}D model",
            "wrong_dimension",
        )
    if image.unit != model.unit:
        raise InputError(_UNIT_REMEDIES[model.unit], "wrong_unit")


def _result(model: Model, case: Case, **answer: Any) -> Detection:
    return Detection(
        case.image,
        group=case.group,
        spacing=case.spacing,
        series=case.series,
        frame=case.frame,
        columns=case.columns,
        unit=model.unit,
        dim=model.dim,
        landmark_names=model.landmark_names,
        **answer,
    )
