"""Reading a case's mask as a label map of its structures."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.imaging.structures import MAX_STRUCTURES, LabelMap, Structure
from msljax.imaging.windows import bounding_window
from msljax.io.images.reading import frame_count
from msljax.io.labels.mask_values import Selection, parse_mask_values, safe_name
from msljax.io.labels.masks import (
    Mask,
    MaskFile,
    Segment,
    check_background,
    mask_from_memory,
    naming_errors,
    open_mask,
)

EMPTY = "empty_mask"
"""The reason of the `InputError` for a mask that holds none of its structures."""

LabelMapReader: TypeAlias = Callable[[Case, Image], LabelMap]

_MOST_BINS = 2**16  # values beyond this, or below 0, are found by sorting
_COUNTED_AT_ONCE = 2**20  # voxels; `bincount` copies them to 64 bits


class _Merged(NamedTuple):
    """A structure's name, and the segments that make it up."""

    name: str
    segments: list[Segment]


def read_label_map(case: Case, image: Image) -> LabelMap:
    """The structures of a case's mask, in the world of its image.

    They come in the order of `case.mask_values`, including any that this mask lacks, or else in the
    order of their values. Where segments overlap, the smaller structure takes the voxels, so a
    tumour stays inside its organ. A structure without a positive value of its own gets the lowest
    free one: black on white, a segment that is lacking, or two layers that both use 1.

    A mask with several frames is a cine like its image. One with a single frame labels the frame
    that the case names. For many frames of a cine, use `label_map_reader`.

    Raises:
      InputError: the mask is missing, unreadable or empty, does not fit its image or has too many
        structures, or `mask_values` is malformed or ambiguous.
    """
    with label_map_reader() as read:
        return read(case, image)


@contextlib.contextmanager
def label_map_reader() -> Iterator[LabelMapReader]:
    """`read_label_map` for many cases, on any threads.

    Each thread keeps its latest file open, so a cine whose frames come in a row is inflated once.
    """
    frames_of = functools.cache(frame_count)
    latest: dict[int, tuple[MaskFile, contextlib.ExitStack]] = {}

    def open_file(path: Path) -> MaskFile:
        thread = threading.get_ident()
        if thread in latest and latest[thread][0].path != path:
            latest.pop(thread)[1].close()
        if thread not in latest:
            closing = contextlib.ExitStack()
            latest[thread] = closing.enter_context(open_mask(path)), closing
        return latest[thread][0]

    def read_file(path: Path, case: Case, image: Image, is_named: bool) -> Mask:
        file, source = open_file(path), None if isinstance(case.image, Image) else Path(case.image)
        frames = file.file.frames
        frame = case.frame if frames > 1 and not file.is_layered else None
        if source and frame is not None:
            frames = frames_of(source, case.series)
        return file.read(image, source, frame, frames, is_named=is_named)

    def read(case: Case, image: Image) -> LabelMap:
        if case.mask is None:
            raise InputError(f"{case.name}: it has no mask; name one in `mask`", "missing")
        # A detection's mask is a label map, however thin its structures are.
        is_named = bool(case.mask_values) or isinstance(case, Detection)
        if isinstance(case.mask, Image):
            with naming_errors(f"the mask of {case.name}"):
                mask = mask_from_memory(case.mask, image, is_named=is_named)
                return _label_map(mask, case.mask_values, image)
        with naming_errors(case.mask):
            mask = read_file(Path(case.mask), case, image, is_named)
            return _label_map(mask, case.mask_values, image)

    try:
        yield read
    finally:
        for _, closing in latest.values():
            closing.close()


def _label_map(mask: Mask, mask_values: str, image: Image) -> LabelMap:
    selections = parse_mask_values(mask_values, mask.names)
    merged = [_selected(mask, selection) for selection in selections] or _all_structures(mask)
    if len(merged) > MAX_STRUCTURES:
        raise InputError(
            f"it has {len(merged)} structures, and the limit is {MAX_STRUCTURES}; pick or merge "
            "some in `mask_values`"
        )
    owners: dict[tuple[int, int], str] = {}
    for name, segments in merged:
        for _, layer, value in segments:
            if (other := owners.setdefault((layer, value), name)) != name:
                raise InputError(f"`mask_values`: both {other} and {name} hold {value}; keep one")

    numbers = Image(_numbers(mask, merged), mask.affine, image.unit, image.plane)
    if (window := bounding_window(numbers.voxels)) is None:
        wanted = f" of {mask_values}; it holds {mask.describe()}" if selections else ""
        raise InputError(f"the mask is empty{wanted}", EMPTY)
    check_background(mask, numbers, image)
    corners = list(itertools.product(*[(side.start - 0.5, side.stop - 0.5) for side in window]))
    indices = image.to_voxel(numbers.to_world(corners)) + 0.5
    if (indices.max(0) <= 0).any() or (indices.min(0) >= image.voxels.shape).any():
        raise InputError("its structures lie outside its image; save it with its image's geometry")
    return LabelMap(numbers, _structures(merged))


def _selected(mask: Mask, selection: Selection) -> _Merged:
    segments = []
    for word in selection.words:
        found = mask.find(word)
        held = [s for s in found if len(found) > 1 and (mask.layers[s.layer] == s.value).any()]
        if len(held) > 1:
            raise InputError(
                f"`mask_values`: {word} may mean any of {len(held)} segments; choose by a name "
                f"that only one has (it holds {mask.describe()})"
            )
        segments += held or found[:1]
    return _Merged(selection.name, segments)


def _all_structures(mask: Mask) -> list[_Merged]:
    """A structure for each value but the background. Colours go by their values."""
    names = {(s.layer, s.value): s.name for s in mask.segments if not s.name.startswith("#")}
    held = [
        (value, layer)
        for layer, voxels in enumerate(mask.layers)
        for value in _values(voxels, mask.background)
    ]
    merged: dict[str, _Merged] = {}
    for value, layer in sorted(held):
        name = stem = safe_name(names.get((layer, value)) or str(value))
        for number in itertools.count(2):
            if name.lower() not in merged:
                break
            name = f"{stem}_{number}"
        merged[name.lower()] = _Merged(name, [Segment(name, layer, value)])
    return list(merged.values())


def _values(voxels: np.ndarray, background: int) -> list[int]:
    """The values besides the background, in ascending order."""
    if (window := bounding_window(voxels, background)) is None:
        return []
    part = voxels[window].ravel("K")
    if part.min() < 0 or part.max() >= _MOST_BINS:
        values = np.unique(part)
    else:
        pieces = np.array_split(part, -(-part.size // _COUNTED_AT_ONCE))
        counts = sum(np.bincount(one.astype(np.intp), minlength=_MOST_BINS) for one in pieces)
        values = np.flatnonzero(counts)
    return [int(value) for value in values if value != background]


def _numbers(mask: Mask, merged: Sequence[_Merged]) -> np.ndarray:
    """Each structure's voxels under its number. The larger are drawn first."""
    first = mask.layers[0]
    numbers = np.zeros(first.shape, np.uint8, "F" if first.flags.f_contiguous else "C")
    window = None
    if len(mask.layers) == 1 and all(
        s.value != mask.background for m in merged for s in m.segments
    ):
        window = bounding_window(first, mask.background)
    window = window or (slice(None),) * first.ndim

    def voxels_of(index: int) -> np.ndarray:
        inside = np.zeros_like(numbers[window], bool)
        for segment in merged[index].segments:
            inside |= mask.layers[segment.layer][window] == segment.value
        return inside

    order = list(range(len(merged)))
    if len(mask.layers) > 1:
        order.sort(key=lambda index: -np.count_nonzero(voxels_of(index)))
    for index in order:
        np.copyto(numbers[window], np.uint8(index + 1), where=voxels_of(index))
    return numbers


def _structures(merged: Sequence[_Merged]) -> tuple[Structure, ...]:
    firsts = [one.segments[0].value if one.segments else 0 for one in merged]
    free = (value for value in itertools.count(1) if value not in firsts)
    return tuple(
        Structure(one.name, value if value > 0 and value not in firsts[:index] else next(free))
        for index, (one, value) in enumerate(zip(merged, firsts, strict=True))
    )
