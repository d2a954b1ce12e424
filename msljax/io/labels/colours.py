"""Masks that are pictures: from colours, palettes and transparency to a label map."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from msljax.errors import InputError
from msljax.imaging.soft_masks import SEVERAL_LEVELS, label_map
from msljax.io.images.opened import grey

_ZERO_BORDER = 0.25  # with this share of the border, 0 is the background whatever else is there
_CLEAR_LEAD = 3  # any other background has this many times the border of the next colour
_CHROMA_BLUR = 2  # in pixels; JPEG stores colour at half the resolution
_CHROMA_NOISE = 0.1  # of the contrast; JPEG tints the background this much beside an edge
_OTHER_COLOUR, _OTHER_SHARE = 0.2, 0.02  # of the object's contrast, and of its pixels
_FIRST_SHARED = 2**24  # colours of equal grey are numbered from here, above every grey value


class Painted(NamedTuple):
    """A label map, the value that is its background, and its values by colour, as `#rrggbb`."""

    values: np.ndarray
    background: int
    by_colour: dict[str, int]
    was_soft: bool = False


def from_colours(
    rgba: np.ndarray, indices: np.ndarray | None, *, is_lossy: bool, is_named: bool
) -> Painted:
    """A colour's value is its palette index, or else its grey unless another colour shares that.

    Args:
      rgba: 8-bit red, green, blue and opacity on the last axis.
      indices: into the palette, if the picture has one.
      is_lossy: whether it was a JPEG.
      is_named: whether the user names the object, so that the background need not be certain.
    """
    colours, opacity = rgba[..., :3], rgba[..., 3]
    codes = colours @ np.array([2**16, 2**8, 1], np.int32)
    keys = codes if indices is None else indices
    is_layer = not opacity.all() and indices is None  # drawn on a transparent layer
    was_soft, is_clear = False, True
    if is_layer:
        opaque, was_soft = label_map(opacity, is_named=is_named)
        is_object = opaque > 0
    else:
        key, is_clear = _background(keys)
        is_object = keys != key
        behind = colours[~is_object][0]
        if not (is_clear or is_named):
            raise InputError(
                f"no colour clearly owns its border, so #{bytes(behind).hex()} may be the object "
                "or the background; name the object's colour in `mask_values`, or save the mask "
                "with a black background"
            )
        contrast = abs(colours.astype(np.int16) - behind).max(-1)
        if is_lossy:
            contrast[contrast < _CHROMA_NOISE * contrast.max()] = 0
        hard, is_soft = label_map(contrast, is_lossy=is_lossy, is_named=is_named)
        if is_soft:
            return _of_one_colour(colours, hard, behind, is_lossy)

    unique, firsts = np.unique(keys[is_object], return_index=True)
    own = colours[is_object][firsts]

    def painted(values: np.ndarray, background: int, numbers: np.ndarray) -> Painted:
        doubted = {} if is_clear else _names(behind[None], np.array([background]))
        return Painted(values, background, _names(own, numbers) | doubted, was_soft)

    if indices is not None:
        return painted(indices, key, unique)
    background = 0 if is_layer else int(grey(behind))
    numbers = np.maximum(grey(own).astype(np.int32), is_layer)
    is_shared = np.bincount(np.r_[numbers, background])[numbers] > 1
    numbers[is_shared] = _FIRST_SHARED + unique[is_shared]
    values = np.full(keys.shape, background, np.int32)
    values[is_object] = numbers[np.searchsorted(unique, keys[is_object])]
    return painted(values, background, numbers)


def _background(keys: np.ndarray) -> tuple[int, bool]:
    """The commonest value along the picture's border, and whether it is clearly so."""
    border = np.r_[keys[0], keys[-1], keys[:, 0], keys[:, -1]]
    values, counts = np.unique(border, return_counts=True)
    if (border == 0).mean() >= _ZERO_BORDER:
        return 0, True
    second, first = np.sort(np.r_[0, counts])[-2:]
    return int(values[counts.argmax()]), bool(first >= _CLEAR_LEAD * second)


def _of_one_colour(
    colours: np.ndarray, hard: np.ndarray, behind: np.ndarray, is_lossy: bool
) -> Painted:
    """Soft edges blend colours, so a second structure cannot be told from the edge of the first."""
    inside = hard > 0
    core = ndimage.binary_erosion(inside, iterations=_CHROMA_BLUR)
    own = colours[core if core.any() else inside].astype(float) - behind
    # Along a soft edge the difference from the background fades, but it keeps its hue.
    hues = own / abs(own).max(1, keepdims=True)
    hue = np.median(hues, 0)
    if core.any() and (abs(hues - hue).max(1) > _OTHER_COLOUR).mean() > _OTHER_SHARE:
        raise InputError(SEVERAL_LEVELS.format(kind="lossy colours" if is_lossy else "soft edges"))
    colour = np.rint(behind + hue * hard.max()).clip(0, 255).astype(np.uint8)
    value = max(int(grey(colour)), 1)
    return Painted(inside * np.int32(value), 0, _names(colour[None], np.array([value])), True)


def _names(colours: np.ndarray, values: np.ndarray) -> dict[str, int]:
    return {f"#{bytes(c).hex()}": int(value) for c, value in zip(colours, values, strict=True)}
