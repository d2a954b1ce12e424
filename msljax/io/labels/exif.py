"""EXIF rotations. An image is read as viewers show it, but many labelling tools ignore the tag."""

from pathlib import Path

import numpy as np

from msljax.io.images import pictures
from msljax.io.labels.headers import once_per_file

AS_STORED = "their labels were made without it, and have been turned with the picture"
AS_SHOWN = (
    "their labels are laid on the picture as viewers show it; if they were drawn on the stored "
    "pixels, remove the tag from the images"
)

_ORIENTATION = 0x0112
# The stored axes that each orientation reverses. From 5 on, it then swaps x and y.
_REVERSED = {1: (), 2: (0,), 3: (0, 1), 4: (1,), 5: (), 6: (1,), 7: (0, 1), 8: (0,)}
_LAST_UNSWAPPED = 4


@once_per_file
def orientation(path: Path) -> int:
    """The EXIF orientation, from 1 to 8. It is 1 for a file that is shown as it is stored."""
    if not path.name.lower().endswith(pictures.SUFFIXES):
        return 1
    try:
        with pictures.open_with_pillow(path) as picture:
            # Asking a PNG for tags that it does not have would decode it.
            has_tags = "exif" in picture.info or picture.format == "TIFF"
            code = picture.getexif().get(_ORIENTATION) if has_tags else 1
    except OSError:  # a TIFF of a kind that Pillow does not know
        return 1
    return code if code in _REVERSED else 1


def tags_with(code: int) -> bytes:
    """An EXIF block that holds this orientation alone."""
    import PIL.Image

    tags = PIL.Image.Exif()
    tags[_ORIENTATION] = code
    return tags.tobytes()


def shown_from_stored(code: int, shown_shape: tuple[int, ...]) -> np.ndarray:
    """The 3 × 3 affine from stored pixel indices to those of the picture as viewers show it."""
    order = [0, 1, 2] if code <= _LAST_UNSWAPPED else [1, 0, 2]
    matrix = np.eye(3)
    for axis in _REVERSED[code]:
        matrix[axis, [axis, 2]] = -1, shown_shape[order[axis]] - 1
    return matrix[order]


def shown_from_itk(path: Path, code: int, shown_shape: tuple[int, ...]) -> np.ndarray:
    """The same from ITK's indices. ITK ignores the tag, except that it flips a TIFF."""
    matrix = shown_from_stored(code, shown_shape)
    if path.suffix.lower() not in (".tif", ".tiff"):
        return matrix
    if code <= _LAST_UNSWAPPED:
        return np.eye(3)
    return matrix @ shown_from_stored(code - _LAST_UNSWAPPED, shown_shape[::-1])
