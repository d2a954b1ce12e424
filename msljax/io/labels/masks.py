"""Segmentations: which voxels are the object, and where they lie on their image."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.formats import itk, pictures
from msljax.io.images import opened

ONE_FRAME = "it labels one frame of a cine; say which, by ending its name in _frameN"

_SEGMENT = re.compile(r"(Segment\d+_)(?:ID|Name)")


class Segment(NamedTuple):
    """One named part of a Slicer segmentation."""

    name: str
    layer: int
    value: int


@dataclasses.dataclass(frozen=True, eq=False)
class Mask:
    """Layers of whole numbers, with an affine into the world of the image that they label."""

    layers: list[np.ndarray]
    affine: np.ndarray
    segments: list[Segment]

    def select(self, wanted: Sequence[str]) -> Image:
        """The voxels with these values or segment names; with none, all that are not 0."""
        chosen = np.zeros(self.layers[0].shape, bool)
        if not wanted:
            chosen |= np.any(self.layers, 0)
        for word in wanted:
            named = [s for s in self.segments if s.name.lower() == word.lower()]
            for segment in named:
                chosen |= self.layers[segment.layer] == segment.value
            for layer in self.layers if word.lstrip("-").isdecimal() and not named else ():
                chosen |= layer == int(word)
        return Image(chosen, self.affine)

    def describe(self) -> str:
        """What could be selected."""
        values = [segment.name for segment in self.segments] or np.unique(self.layers)[:12].tolist()
        return ", ".join(map(str, values))


def read_mask(path: Path, image: Image, frame: int | None) -> Mask:
    """The mask of an image, or that frame of a cine's mask. It may lie on a grid of its own."""
    with opened(path) as file:
        segments = _segments(path) if path.name.lower().endswith("nrrd") else []
        is_layered = segments or path.name.lower().endswith(".seg.nrrd")
        if frame is not None and (is_layered or file.frames == 1):
            raise InputError(ONE_FRAME)
        if is_layered:
            numbers = list(range(file.frames))  # layers
        elif file.frames > 1 and (frame is None or frame >= file.frames):
            raise InputError(f"it has {file.frames} frames, which do not match its image's")
        else:
            numbers = [frame or 0]
        images = [file.image(number, None) for number in numbers]
        is_picture = path.name.lower().endswith(pictures.SUFFIXES)
        layers = (
            [_picture(path, numbers[0], images[0])] if is_picture else [i.voxels for i in images]
        )
    affine = _placed(images[0], image)
    shape = (*layers[0].shape, 1)[: image.dim]
    return Mask([_whole(layer).reshape(shape) for layer in layers], affine, segments)


def _segments(path: Path) -> list[Segment]:
    header = itk.read_header(path)
    fields = {key: header.GetMetaData(key) for key in header.GetMetaDataKeys()}
    prefixes = sorted({m[1] for key in fields if (m := _SEGMENT.fullmatch(key))})
    # Old files have a layer for each segment, and say so nowhere.
    return [
        Segment(
            fields.get(f"{prefix}Name", ""),
            int(fields.get(f"{prefix}Layer", prefix[len("Segment") : -1])),
            int(fields.get(f"{prefix}LabelValue", 1)),
        )
        for prefix in prefixes
    ]


def _picture(path: Path, frame: int, grey: Image) -> np.ndarray:
    """A palette's indices, not its colours; and a JPEG without the ringing around its edges."""
    with pictures.open_with_pillow(path) as picture:
        picture.seek(frame)
        if picture.mode == "P":
            return np.asarray(pictures.upright(picture)).T
        if "A" in picture.getbands():
            is_opaque = np.asarray(pictures.upright(picture).getchannel("A")).T > 0
            if not is_opaque.all():  # drawn on a transparent layer
                return np.maximum(grey.voxels, 1) * is_opaque
        if picture.format == "JPEG":
            return 255 * (grey.voxels > grey.voxels.max() / 2).astype(np.uint8)
    return grey.voxels


def _whole(layer: np.ndarray) -> np.ndarray:
    if layer.dtype.kind != "f":
        return layer
    return np.rint(np.nan_to_num(layer, posinf=0, neginf=0)).astype(np.int32)


def _placed(mask: Image, image: Image) -> np.ndarray:
    """The image's world from the mask's voxels."""
    own, shape = np.array(mask.voxels.shape), np.array(image.voxels.shape)
    is_placed = mask.unit == "mm" and (mask.dim == 3 or mask.plane is not None)
    # As an array is saved by someone who leaves out its image's geometry.
    is_bare = (abs(mask.affine) == np.eye(mask.dim + 1)).all() and not mask.patient_from_world[
        :3, 3
    ].any()
    if mask.voxels.shape == image.voxels.shape and is_bare:
        return image.affine
    if mask.dim == image.dim and not (is_placed and (image.dim == 3 or image.plane is not None)):
        ratio = shape / own
        if np.ptp(ratio) <= 2 * (ratio / own).max() and (not is_placed or (own == shape).all()):
            scaling = np.diag([*ratio, 1.0])  # the same picture, at another resolution
            scaling[:-1, -1] = (ratio - 1) / 2
            return np.asarray(image.affine @ scaling)
    if not is_placed or mask.dim > image.dim:
        raise InputError(
            f"its shape {mask.voxels.shape} does not fit its image's {image.voxels.shape}"
        )
    affine = mask.affine
    if mask.dim == 2:  # one slice of a volume is as thick as a voxel is wide
        affine = np.diag([*mask.spacing, mask.spacing.min(), 1])
    affine = np.linalg.solve(image.patient_from_world, mask.patient_from_world @ affine)
    kept = [*range(image.dim), 3]
    return np.asarray(affine[np.ix_(kept, kept)])
