"""Segmentations: which voxels are the object."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.imaging import Image
from msljax.imaging.soft_masks import label_map
from msljax.io.images import itk, pictures
from msljax.io.images.opened import Opened
from msljax.io.images.reading import opened
from msljax.io.labels.colours import from_colours
from msljax.io.labels.placement import place

ONE_FRAME = (
    "it labels one frame of a cine, or one of several channels; say which, by ending its name "
    "in _frameN"
)

_SEGMENT = re.compile(r"(Segment\d+_)(?:ID|Name)")
_MOST_DESCRIBED = 12
_WHOLE_IMAGE = 0.9  # of the image's volume, for a mask's grid to be no crop of it


class Segment(NamedTuple):
    """One named part of a mask: a segment of Slicer's, or a colour."""

    name: str
    layer: int
    value: int


@dataclasses.dataclass(frozen=True, eq=False)
class Mask:
    """Layers of whole numbers, with an affine into the world of the image that they label.

    Attributes:
      layers: label maps on one grid. There are several where segments overlap.
      affine: the image's world from their indices.
      segments: the parts that have a name.
      background: the value of the voxels that belong to no structure.
      exif_notice: what was done about the image's EXIF rotation, if it mattered.
      was_soft: whether it has been thresholded.
    """

    layers: list[np.ndarray]
    affine: np.ndarray
    segments: list[Segment]
    background: int = 0
    exif_notice: str = ""
    was_soft: bool = False

    @property
    def names(self) -> list[str]:
        """Those of its segments."""
        return [segment.name for segment in self.segments]

    def select(self, wanted: Sequence[str]) -> Image:
        """The voxels with these values or segment names; with none, all but the background."""
        chosen = np.zeros(self.layers[0].shape, bool)
        for layer in () if wanted else self.layers:
            chosen |= layer != self.background
        for word in wanted:
            for segment in self.find(word):
                chosen |= self.layers[segment.layer] == segment.value
        return Image(chosen, self.affine)

    def find(self, word: str) -> list[Segment]:
        """The segments of this name, or else this value in each layer."""
        if named := [s for s in self.segments if s.name.strip().lower() == word.lower()]:
            return named
        layers = range(len(self.layers)) if re.fullmatch(r"-?\d+", word) else ()
        return [Segment(word, layer, int(word)) for layer in layers]

    def describe(self) -> str:
        """What could be selected."""
        values = self.names or np.unique(self.layers).tolist()
        more = ", …" if len(values) > _MOST_DESCRIBED else ""
        return ", ".join(map(str, values[:_MOST_DESCRIBED])) + more


def check_background(mask: Mask, chosen: Image, image: Image) -> None:
    """Refuses a choice of a mask's voxels that looks like its background."""
    # A volume of one value has no background to mistake; it was cropped to its object.
    if _fills(chosen, image) and (image.dim == 2 or len(np.unique(mask.layers)) > 1):
        raise InputError(
            "the mask fills the image, as if its background were not 0; it holds "
            f"{mask.describe()}, so name the object's value in `mask_values` (0 for black)"
        )


def _fills(chosen: Image, image: Image) -> bool:
    """Whether the voxels reach all sides and hold most of the border, as a background does."""
    is_whole = chosen.field_of_view.prod() > _WHOLE_IMAGE * image.field_of_view.prod()
    along = [np.moveaxis(chosen.voxels, axis, 0) for axis in range(chosen.dim)]
    sides = [voxels[end] != 0 for voxels in along for end in (0, -1)]
    border = np.concatenate([side.ravel() for side in sides])
    return bool(is_whole and all(side.any() for side in sides) and border.mean() > 0.5)


class MaskFile(NamedTuple):
    """A mask's file, which stays open for all frames of its cine."""

    path: Path
    file: Opened
    segments: list[Segment]
    picture: Any  # Pillow's, if the file is in colour or has a palette

    @property
    def is_layered(self) -> bool:
        """Whether it is a Slicer segmentation, whose fourth axis holds layers and not frames."""
        return bool(self.segments) or self.path.name.lower().endswith(".seg.nrrd")

    def read(
        self,
        image: Image,
        image_path: Path | None,
        frame: int | None,
        frames: int,
        *,
        is_named: bool,
    ) -> Mask:
        """The mask of an image, or of that one of a cine's `frames`.

        `is_named` says whether the user names the values that are the object.
        """
        is_layered = self.is_layered
        if frame is not None and (is_layered or self.file.frames == 1):
            raise InputError(ONE_FRAME)
        if not is_layered and self.file.frames != (1 if frame is None else frames):
            raise InputError(f"it has {self.file.frames} frames, which do not match its image's")
        numbers = range(self.file.frames) if is_layered else [frame or 0]
        stored = [self.file.image(number, None) for number in numbers]
        affine, notice = place(stored[0], self.path, image, image_path)

        layers, segments, background = [one.voxels for one in stored], self.segments, 0
        is_lossy, was_soft = self.path.suffix.lower() in (".jpg", ".jpeg"), False
        # Pillow keeps 8 bits of a colour, so deeper ones count by their grey.
        if self.picture and stored[0].dim == 2 and layers[0].dtype == np.uint8:
            colours = _colours(self.picture, numbers[0])
            painted = from_colours(*colours, is_lossy=is_lossy, is_named=is_named)
            layers, background, was_soft = [painted.values], painted.background, painted.was_soft
            segments = [Segment(name, 0, value) for name, value in painted.by_colour.items()]
        elif not is_layered:
            layers[0], was_soft = label_map(layers[0], is_lossy=is_lossy, is_named=is_named)
        shape = (*layers[0].shape, 1)[: image.dim]
        layers = [one.reshape(shape) for one in layers]
        return Mask(layers, affine, segments, background, notice, was_soft)


def mask_from_memory(stored: Image, image: Image, *, is_named: bool) -> Mask:
    """What `MaskFile.read` gives for a file."""
    affine, _ = place(stored, None, image, None)
    voxels = stored.voxels.view(np.uint8) if stored.voxels.dtype == bool else stored.voxels
    values, was_soft = label_map(voxels, is_named=is_named)
    return Mask([values.reshape((*values.shape, 1)[: image.dim])], affine, [], was_soft=was_soft)


@contextlib.contextmanager
def naming_errors(where: object) -> Iterator[None]:
    """Whatever goes wrong inside becomes an `InputError` that begins with the label's name."""
    try:
        yield
    except InputError as error:
        named = str(error) if str(error).startswith(str(where)) else f"{where}: {error}"
        raise InputError(named, error.reason) from None
    except Exception as error:  # parsers and decoders raise all kinds on damaged files
        message = f"{where}: cannot be read ({type(error).__name__}: {error})"
        raise InputError(message, "unreadable") from None


@contextlib.contextmanager
def open_mask(path: Path) -> Iterator[MaskFile]:
    """Reads a mask's header."""
    with opened(path) as file, contextlib.ExitStack() as closing:
        name, picture = path.name.lower(), None
        if name.endswith(pictures.SUFFIXES):
            with contextlib.suppress(OSError):  # a TIFF of a kind that Pillow does not know
                picture = closing.enter_context(pictures.open_with_pillow(path))
        is_painted = picture and (picture.mode == "P" or len(picture.getbands()) > 1)
        segments = _segments(path) if name.endswith("nrrd") else []
        yield MaskFile(path, file, segments, picture if is_painted else None)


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


def _colours(picture: Any, frame: int) -> tuple[np.ndarray, np.ndarray | None]:
    """A page's RGBA values and its palette indices, if it has any, indexed (x, y)."""
    picture.seek(frame)
    shown = pictures.upright(picture)
    indices = np.asarray(shown).T if shown.mode == "P" else None
    return np.asarray(shown.convert("RGBA")).swapaxes(0, 1), indices
