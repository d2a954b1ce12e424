"""Reading NIfTI, PNG, JPEG and TIFF."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.imaging import Case, Detection, Image, Spacing, Unit
from msljax.io.files import PathLike

MAX_VOXELS = 2**30
"""The most voxels in one frame: four times 512 × 512 × 1000."""

_NIFTI = (".nii", ".nii.gz")
_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_FORM_TOLERANCE_MM = 0.1


class _Opened(NamedTuple):
    """A file whose header has been read."""

    frames: int
    read: Callable[[int], Image]


def is_image(path: Path) -> bool:
    """Whether the name is that of a format that can be read."""
    return path.name.lower().endswith(_NIFTI + _PICTURES)


def read_image(
    path: PathLike,
    *,
    series: str | None = None,
    frame: int | None = None,
    spacing: Spacing | None = None,
) -> Image:
    """Reads one image.

    Args:
      path: a NIfTI, PNG, JPEG or TIFF file.
      series: must be None; these formats hold one series.
      frame: which frame of a cine or page of a TIFF, from 0. Required if there are several.
      spacing: mm per pixel, one number or (x, y), for a picture. NIfTI holds its own.

    Raises:
      InputError: the file is missing, unreadable or too large, or the frame is not in it.
    """
    with _opened(path, spacing) as opened:
        if series:
            raise InputError("this format holds no series; leave `series` empty")
        if frame is None and opened.frames > 1:
            raise InputError(f"it has {opened.frames} frames; say which one in `frame`")
        if not 0 <= (frame or 0) < opened.frames:
            raise InputError(f"it has frames 0 to {opened.frames - 1}, but no frame {frame}")
        return opened.read(frame or 0)


def frame_count(path: PathLike) -> int:
    """How many frames the file has, from its header."""
    with _opened(path, None) as opened:
        return opened.frames


def unit_of(case: Case) -> Unit:
    """The unit of a case's labels, without opening its file."""
    if isinstance(case, Detection):
        return case.unit
    if isinstance(case.image, Image):
        return case.image.unit
    is_picture = Path(case.image).name.lower().endswith(_PICTURES)
    return "px" if is_picture and case.spacing is None else "mm"


def image_of(case: Case) -> Image:
    """The case's image, read if need be."""
    if isinstance(case.image, Image):
        return case.image
    return read_image(case.image, series=case.series, frame=case.frame, spacing=case.spacing)


@contextlib.contextmanager
def _opened(given: PathLike, spacing: Spacing | None) -> Iterator[_Opened]:
    """Whatever goes wrong inside becomes an `InputError` that names the file."""
    path = Path(given)
    try:
        if not path.exists():
            raise InputError("no such file; check the path", "missing")
        if path.is_dir():
            raise InputError("a folder; name the image files in it", "unsupported")
        if not is_image(path):
            raise InputError("not a NIfTI, PNG, JPEG or TIFF file; convert it", "unsupported")
        if path.name.lower().endswith(_NIFTI):
            yield _nifti(path)
        else:
            import PIL.Image

            with PIL.Image.open(path) as picture:
                yield _picture(picture, spacing)
    except InputError as error:
        raise InputError(f"{given}: {error}", error.reason) from None
    except Exception as error:  # decoders raise all kinds on damaged files
        cause = " ".join(str(error).replace(str(path), path.name).split())
        message = f"{given}: cannot be read ({cause}); export or copy it again"
        raise InputError(message, "unreadable") from error


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"its shape {shape} is over {MAX_VOXELS:,} voxels; crop it", "too_large")


def _nifti(path: Path) -> _Opened:
    import nibabel

    file: Any = nibabel.load(path, mmap=False)
    shape = (*file.shape, 1, 1, 1)[:4]
    if math.prod(file.shape[4:]) > 1:
        raise InputError(f"it has several values per voxel {file.shape}; save one", "unsupported")
    _check_size(shape[:3])
    affine = file.affine.copy()
    millimetres = _MM_PER_UNIT.get(file.header.get_xyzt_units()[0], 1.0)
    if file.header["qform_code"] and file.header["sform_code"]:
        with contextlib.suppress(ValueError):  # a qform that is no rotation is not needed anyway
            ends = np.array([[0, 0, 0, 1], [*shape[:3], 1]])
            gap = millimetres * np.linalg.norm(ends @ (file.get_qform() - affine).T, axis=1).max()
            if gap > _FORM_TOLERANCE_MM:
                message = f"{path}: qform and sform differ by {gap:.1f} mm; using the sform"
                warnings.warn(message, stacklevel=2)
    affine[:3] *= millimetres

    def read(frame: int) -> Image:
        source = file.dataobj if shape[3] == 1 else file.dataobj[:, :, :, frame]
        voxels = np.asarray(source).reshape(shape[:3], order="F")
        if shape[2] > 1:
            return Image(voxels, affine)
        spacing = tuple(np.linalg.norm(affine[:3, :2], axis=0))
        return Image.from_pixels(voxels[..., 0].T, spacing)

    return _Opened(shape[3], read)


def _picture(picture: Any, spacing: Spacing | None) -> _Opened:
    import PIL.ImageOps

    def read(frame: int) -> Image:
        picture.seek(frame)
        if picture.mode.startswith("RGB") and any(";16" in str(tile[3]) for tile in picture.tile):
            # Pillow would keep only the upper 8 bits.
            raise InputError("16-bit colour is not read; save it as 16-bit grey", "unsupported")
        PIL.ImageOps.exif_transpose(picture, in_place=True)
        is_deep = picture.mode.startswith(("I", "F"))
        # Through RGBA, because a palette with transparency does not convert to grey directly.
        grey = picture if is_deep or picture.mode == "L" else picture.convert("RGBA").convert("L")
        return Image.from_pixels(np.asarray(grey), spacing)

    # The further frames of a JPEG are previews.
    return _Opened(1 if picture.format == "MPO" else getattr(picture, "n_frames", 1), read)
