"""PNG and JPEG through Pillow, and TIFF through tifffile."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.io.images import itk, tiff
from msljax.io.images.opened import Opened, grey

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
STILL_SUFFIXES = SUFFIXES[:3]
"""Not worth opening twice to count their frames; reading refuses the rare animation."""

_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)  # in EXIF


def open_picture(path: Path) -> Opened:
    """A picture holds no spacing, whatever its DPI."""
    if not path.name.lower().endswith(STILL_SUFFIXES) and (file := tiff.open_tiff(path)):
        return file
    picture = open_with_pillow(path)
    with contextlib.ExitStack() as closing:
        closing.enter_context(picture)
        is_misnamed = picture.format == "TIFF" and path.name.lower().endswith(STILL_SUFFIXES)
        if is_misnamed and (file := tiff.open_tiff(path)):
            return file
        # The further frames of a JPEG are previews.
        frames = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
        shape = picture.size
        if "exif" in picture.info and picture.getexif().get(_ORIENTATION) in _SIDEWAYS:
            shape = shape[::-1]

        def voxels(frame: int) -> np.ndarray:
            picture.seek(frame)
            if picture.mode.startswith("RGB") and any(";16" in str(t[3]) for t in picture.tile):
                # Pillow would keep only the upper 8 bits.
                return grey(itk.read_array(path).reshape(frames, *shape[::-1], -1)[frame]).T
            shown = upright(picture)
            if not shown.mode.startswith(("I", "F")) and shown.mode != "L":
                # Through RGBA, because a palette with transparency does not convert directly.
                shown = shown.convert("RGBA").convert("L")
            return np.asarray(shown).T

        return Opened((*shape, 1), frames, voxels, close=closing.pop_all().close)


def open_with_pillow(path: Path) -> Any:
    """A picture that has not been decoded yet."""
    import PIL.Image

    try:
        return PIL.Image.open(path)
    except PIL.Image.DecompressionBombError:
        limit = 2 * (PIL.Image.MAX_IMAGE_PIXELS or 0)
        raise InputError(
            f"it is over the limit of {limit:,} pixels; crop it", "too_large"
        ) from None


def upright(picture: Any) -> Any:
    """The picture as viewers show it."""
    import PIL.ImageOps

    picture.load()
    if "exif" in picture.info:  # Pillow turns a TIFF by itself
        PIL.ImageOps.exif_transpose(picture, in_place=True)
    return picture
