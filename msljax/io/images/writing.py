"""Writing an image as NIfTI, PNG or NRRD."""

import contextlib
import gzip
import io
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.files import PathLike, check_output, resolved, write_whole
from msljax.io.images.opened import RAS_FROM_LPS

PNG_VALUES = range(2**16)

_GZIP_LEVEL = 1  # noisy floats hardly shrink further, and masks are small at any level
_MARK = b"msljax"
_LONGEST_NIFTI_1 = 2**15 - 1  # voxels along an axis
_RIGHT_ANGLE = 1e-4  # the largest cosine between two axes that is due to rounding
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def write_image(image: Image, path: PathLike, *, overwrite: bool = False) -> None:
    """Writes an image or a mask, whole or not at all.

    Args:
      image: in NIfTI and NRRD, a 2D one is a single slice. That lies in the patient if the image
        has a plane, and otherwise in the image's own world. A PNG holds no geometry.
      path: ends in `.nii.gz`, `.nii`, `.nrrd` or `.png`.
      overwrite: replace the file if it exists.

    Raises:
      InputError: the file exists or cannot be written, or its format cannot hold the image.
    """
    if not isinstance(image, Image):
        raise InputError(
            f"expected an Image, not {type(image).__name__}; "
            "wrap an array in msljax.Image or Image.from_pixels"
        )
    path = Path(path)
    encoders: dict[str, Callable[[Image], bytes]] = {
        ".nii.gz": nifti_bytes,
        ".nii": lambda image: bytes(_nifti(image).to_bytes()),
        ".nrrd": nrrd_bytes,
        ".png": png_bytes,
    }
    suffix = next(filter(path.name.lower().endswith, encoders), None)
    if suffix is None:
        raise InputError(f"{path} names no format to write; end it in {', '.join(encoders)}")
    check_output(path, overwrite)
    write_whole(resolved(path), encoders[suffix](image))


def nifti_bytes(image: Image, like: Any = None) -> bytes:
    """A `.nii.gz` file, compressed slice by slice.

    Args:
      image: what to write.
      like: the header of a NIfTI file on the same grid, whose geometry is then copied as it stands.
    """
    file = _nifti(image) if like is None else _nifti_like(image, like)
    content = io.BytesIO()
    with gzip.GzipFile(fileobj=content, mode="wb", compresslevel=_GZIP_LEVEL, mtime=0) as stream:
        file.to_stream(stream)
    return content.getvalue()


def _nifti(image: Image) -> Any:
    volume = _as_volume(image)
    file = _marked_nifti(volume.voxels, is_version_2=max(volume.voxels.shape) > _LONGEST_NIFTI_1)
    directions = volume.affine[:3, :3] / volume.spacing
    # A qform cannot hold a shear, such as a gantry's tilt, and would misplace the voxels.
    is_sheared = abs(directions.T @ directions - np.eye(3)).max() > _RIGHT_ANGLE
    file.set_qform(volume.affine, "unknown" if is_sheared else "scanner")
    file.set_sform(volume.affine, "scanner")
    file.header.set_xyzt_units("mm" if image.unit == "mm" else "unknown")
    return file


def _nifti_like(image: Image, header: Any) -> Any:
    import nibabel

    shape = header.get_data_shape()
    voxels = _storable(image.voxels).reshape(shape if np.prod(shape[3:]) == 1 else shape[:3])
    file = _marked_nifti(voxels, is_version_2=isinstance(header, nibabel.Nifti2Header))
    for field in _GEOMETRY_FIELDS:  # the others describe the scan's values, or name the patient
        file.header[field] = header[field]
    return file


def _marked_nifti(voxels: np.ndarray, *, is_version_2: bool) -> Any:
    import nibabel

    kind = nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image
    file = kind(voxels, None, dtype=voxels.dtype)
    file.header["descrip"] = _MARK
    return file


def is_own_nifti(path: Path) -> bool:
    """Whether it is a NIfTI file that msljax wrote."""
    import nibabel

    with contextlib.suppress(Exception):  # whatever else it is
        header: Any = nibabel.load(path).header
        return bool(header["descrip"] == _MARK)
    return False


def nrrd_bytes(image: Image, fields: Mapping[str, str] | None = None) -> bytes:
    """A compressed NRRD file, with these custom fields in its header."""
    import SimpleITK

    volume = _as_volume(image)
    lps_from_voxel = RAS_FROM_LPS @ volume.affine
    library: Any = SimpleITK
    file = library.GetImageFromArray(volume.voxels.T)
    file.SetSpacing(volume.spacing)
    file.SetDirection((lps_from_voxel[:3, :3] / volume.spacing).ravel())
    file.SetOrigin(lps_from_voxel[:3, 3])
    for name, text in (fields or {}).items():
        file.SetMetaData(name, text)
    try:
        with tempfile.TemporaryDirectory() as folder:  # SimpleITK writes to named files only
            path = Path(folder) / "image.nrrd"
            library.WriteImage(file, path, useCompression=True, compressionLevel=_GZIP_LEVEL)
            return path.read_bytes()
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot write to {tempfile.gettempdir()}; make room there") from error


def png_bytes(image: Image, exif: bytes = b"") -> bytes:
    """A grey PNG file of 8 bits if the values fit, and else of 16, with this EXIF block."""
    import PIL.Image

    if image.dim != 2:
        raise InputError("a PNG cannot hold a volume; write NIfTI or NRRD")
    with np.errstate(invalid="ignore"):  # a value that does not survive the cast is refused below
        pixels = image.voxels.T.astype(np.uint8 if float(image.voxels.max()) < 2**8 else np.uint16)
    if not np.array_equal(pixels, image.voxels.T):
        raise InputError(
            f"a PNG holds whole numbers from 0 to {PNG_VALUES[-1]}; "
            "round and scale the values, or write NIfTI or NRRD"
        )
    content = io.BytesIO()
    PIL.Image.fromarray(pixels).save(content, "PNG", exif=exif)
    return content.getvalue()


def _as_volume(image: Image) -> Image:
    voxels, affine = _storable(image.voxels), image.affine
    if image.dim == 2:
        voxels, affine = voxels[..., None], np.eye(4)
        affine[:2, [0, 1, 3]] = image.affine[:2]
        affine = affine if image.plane is None else image.plane @ affine
    return Image(voxels, affine, image.unit)


def _storable(voxels: np.ndarray) -> np.ndarray:
    """The voxels in a type that both NIfTI and NRRD have, which most are in already."""
    if voxels.dtype == bool:
        return voxels.view(np.uint8)
    dtype = np.dtype(np.float32) if voxels.dtype == np.float16 else voxels.dtype
    return voxels.astype(dtype.newbyteorder("="), copy=False)
