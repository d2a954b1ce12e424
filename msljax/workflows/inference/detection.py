"""From images to their detections: the answer, its confidence and its status."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image, Spacing
from msljax.imaging.painting import FoundMask
from msljax.io.files import PathLike
from msljax.io.images.reading import image_of
from msljax.model import MIRRORED, Answer, Model, check_model, doubt_about
from msljax.model.boundary import Segmentation
from msljax.workflows.inference.searching import Search

Source: TypeAlias = Image | Case | PathLike

_PROBABLY_WRONG = 0.5  # only below this confidence are an image's mirror images searched too


def detect(
    model: Model, image: Source, *, spacing: Spacing | None = None, boxes_only: bool = False
) -> Detection:
    """Finds the object in one image. The first call compiles, which takes a few seconds.

    Args:
      model: from `train` or `load`.
      image: an `Image`, a path, or a `Case`, whose labels are ignored.
      spacing: mm per pixel, for a file that holds none.
      boxes_only: stop at the search's box, even if the model can give a mask.

    Raises:
      InputError: the image is unreadable, or its dimension or unit is not the model's.
    """
    check_model(model)
    model, case = model.without_boundary() if boxes_only else model, as_case(image, spacing)
    (found,) = detections(model, Search(model), [case], [image_of(case)])
    if found.status == "error":
        raise InputError(f"{case.name}: {found.message}", found.reason)
    return found


def as_case(source: Source, spacing: Spacing | None) -> Case:
    """A case's own spacing comes first."""
    if not isinstance(source, Case):
        return Case(source, spacing=spacing)
    if source.spacing is None and spacing is not None:
        return dataclasses.replace(source, spacing=spacing)
    return source


def detections(
    model: Model, search: Search, cases: Sequence[Case], images: Sequence[Image]
) -> list[Detection]:
    """The detections of as many images as the search takes at once.

    A failure gets the reason `mirrored` if the search succeeds in one of its mirror images.
    """
    found = [judged(model, *own) for own in zip(cases, images, search(images), strict=True)]
    # A volume with its slices in reverse order is upside down, even if its object is symmetric.
    for axis in range(model.dim if model.is_chiral or model.dim == 3 else 0):
        mirrored = {n: images[n].mirrored(axis) for n, one in enumerate(found) if _is_failure(one)}
        if not mirrored:
            break
        for (n, image), answer in zip(mirrored.items(), search([*mirrored.values()]), strict=True):
            if judged(model, cases[n], image, answer).status == "ok":
                found[n] = dataclasses.replace(found[n], **MIRRORED._asdict())
    return found


def _is_failure(found: Detection) -> bool:
    is_unexplained = found.status == "review" and found.reason != MIRRORED.reason
    return is_unexplained and (found.confidence or 0) < _PROBABLY_WRONG


def judged(model: Model, case: Case, image: Image, answer: Answer | InputError) -> Detection:
    """The answer with its status."""
    if isinstance(answer, InputError):
        return failed(model, case, answer)
    doubt = doubt_about((model.boundary or model).calibration, image, answer)
    return _detection(
        model,
        case,
        pose=answer.pose,
        landmarks=dict(zip(model.landmark_names, answer.landmarks, strict=True)),
        confidence=float(answer.confidence),
        status="review" if doubt else "ok",
        **(doubt._asdict() if doubt else {}),
        **(_mask_and_measures(model, image, answer.segmentation) if answer.segmentation else {}),
    )


def _mask_and_measures(model: Model, image: Image, found: Segmentation) -> dict[str, Any]:
    assert model.boundary is not None
    structures = model.structures
    measures = model.boundary.named_measures(found.measures, model.unit)
    is_named = any(name != str(value) for name, value in structures)
    return {
        "mask": FoundMask.on(image, found.mask, tuple(value for _, value in structures)),
        "mask_values": ",".join(f"{name}={value}" for name, value in structures if is_named),
        "measures": {name: float(value) for name, value in measures.items()},
    }


def failed(model: Model, case: Case, error: InputError) -> Detection:
    """The result for an image that is blank or cannot be used."""
    status = "absent" if error.reason == "blank" else "error"
    message = case.without_name(str(error))
    return _detection(model, case, status=status, reason=error.reason, message=message)


def _detection(model: Model, case: Case, **result: Any) -> Detection:
    stale = "crop" if isinstance(case, Detection) else None  # it shows an earlier box
    return Detection(
        case.image,
        group=case.group,
        spacing=case.spacing,
        series=case.series,
        frame=case.frame,
        columns={title: cell for title, cell in case.columns.items() if title != stale},
        undirected=model.options["undirected"],
        unit=model.unit,
        dim=model.dim,
        landmark_names=model.landmark_names,
        structures=model.structures,
        **result,
    )
