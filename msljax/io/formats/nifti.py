"""NIfTI, through nibabel."""

import contextlib
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.formats.opened import Opened, millimetres

SUFFIXES = (".nii.gz", ".nii")

_FORM_TOLERANCE_MM = 0.1
_MARK = b"msljax"


def open_nifti(path: Path) -> Opened:
    """A fourth axis holds frames."""
    import nibabel

    file: Any = nibabel.load(path, mmap=False)
    header, shape = file.header, (*file.shape, 1, 1, 1)[:4]
    if math.prod(file.shape[4:]) > 1:
        raise InputError(f"it has several values per voxel {file.shape}; save one", "unsupported")
    scale = millimetres(header.get_xyzt_units()[0])
    affine = np.diag([scale] * 3 + [1]) @ file.affine
    if header["qform_code"] and header["sform_code"]:
        with contextlib.suppress(ValueError):  # a qform that is no rotation is not needed anyway
            ends = np.array([[0, 0, 0, 1], [*shape[:3], 1]])
            gap = scale * np.linalg.norm(ends @ (file.get_qform() - file.affine).T, axis=1).max()
            if gap > _FORM_TOLERANCE_MM:
                message = f"{path}: qform and sform differ by {gap:.1f} mm; using the sform"
                warnings.warn(message, stacklevel=2)
    elif not header["sform_code"]:
        with nibabel.openers.ImageOpener(str(path)) as raw:  # nibabel has put 1 where 0 stood
            if not header.from_fileobj(raw, check=False)["pixdim"][1:3].all():
                affine = None

    def voxels(frame: int) -> np.ndarray:
        return np.asarray(file.dataobj if shape[3] == 1 else file.dataobj[:, :, :, frame])

    return Opened(shape[:3], shape[3], voxels, affine)


def nifti_bytes(image: Image) -> bytes:
    """An uncompressed file. A 2D image is one slice: in the patient, or else in its own world."""
    import nibabel

    voxels, affine = image.voxels, image.affine
    if image.dim == 2:
        voxels, affine = voxels[..., None], np.eye(4)
        affine[:2, [0, 1, 3]] = image.affine[:2]
        affine = affine if image.plane is None else image.plane @ affine
    file = nibabel.Nifti1Image(voxels, affine)
    file.header["descrip"] = _MARK
    file.set_qform(affine, "scanner")
    file.set_sform(affine, "scanner")
    file.header.set_xyzt_units("mm" if image.unit == "mm" else "unknown")
    return bytes(file.to_bytes())


def is_own_file(path: Path) -> bool:
    """Whether `nifti_bytes` wrote it, so that a later run may replace it."""
    import nibabel

    with contextlib.suppress(Exception):  # whatever else it is
        header: Any = nibabel.load(path).header
        return bool(header["descrip"] == _MARK)
    return False
