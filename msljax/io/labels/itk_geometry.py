"""Where ITK, and so 3D Slicer and ITK-SNAP, place an image, if that is not where msljax does.

Labels that those programs save are in their coordinates. They differ from ours for a picture with
a DPI tag or an EXIF rotation, for an X-ray or ultrasound image, and for NIfTI whose two forms
disagree.
"""

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np

from msljax.imaging import Image
from msljax.io.images import itk, nifti, pictures
from msljax.io.images.dicom import slices as dicom_slices
from msljax.io.images.opened import RAS_FROM_LPS, millimetres
from msljax.io.images.zarr import is_zarr
from msljax.io.labels import exif
from msljax.io.labels.headers import once_per_file

_SAME_FORM = 1e-3  # in each entry of the two affines
_SCANNER = 1  # the code that ITK gives the forms that it writes
_FLAT, _CENTIMETRES = 1, 3  # codes of an ultrasound region


def itk_from_world(image: Image, source: object) -> np.ndarray:
    """The 4 × 4 matrix from an image's world to the RAS coordinates that Slicer shows it in.

    Args:
      image: as msljax has read it.
      source: its path, or anything else for an image in memory.
    """
    if not isinstance(source, str | os.PathLike):
        return image.patient_from_world
    path = Path(source)
    if image.dim == 2 and path.is_dir() and not is_zarr(path):  # a DICOM folder with one file
        with os.scandir(path) as entries:
            found = filter(dicom_slices.is_dicom, (Path(e) for e in entries if e.is_file()))
            files = list(itertools.islice(found, 2))
        path = files[0] if len(files) == 1 else path
    if not path.is_file():
        affine = None
    elif path.name.lower().endswith(pictures.SUFFIXES) or _other_qform(path) is not None:
        affine = _itk_affine(path)
    elif image.dim == 2 and dicom_slices.is_dicom(path):
        if (affine := _single_region_affine(path)) is None:
            affine = _itk_affine(path)
        elif image.plane is not None:  # Slicer keeps its place, and takes the spacing that we take
            affine = None
    else:
        affine = None
    if affine is None:
        return image.patient_from_world
    if image.dim == 2:  # the third step is a slice's thickness or a frame's duration
        affine = affine / [1, 1, np.linalg.norm(affine[:3, 2]), 1]
        turn = exif.shown_from_itk(path, exif.orientation(path), image.voxels.shape)
        affine = affine @ np.linalg.inv(_in_3d(turn))
    return affine @ np.linalg.inv(_in_3d(image.affine))


def qform_from_world(image: Image, path: Path) -> np.ndarray | None:
    """The 4 × 4 matrix from an image's world to its qform, if that differs from its sform."""
    qform = _other_qform(path)
    return None if qform is None else qform @ np.linalg.inv(_in_3d(image.affine))


def is_saved_by_itk(path: Path) -> bool:
    """Whether a mask looks as ITK saves it. nibabel leaves the qform out or copies both forms."""
    if (header := nifti_header(path)) is None:
        return path.name.lower().endswith(itk.SUFFIXES)
    return bool(
        header["qform_code"] and header["sform_code"] <= _SCANNER and _other_qform(path) is None
    )


def guessed_affines(path: Path) -> list[np.ndarray]:
    """The affines that ITK, nibabel and the standard make up for NIfTI without forms, or none."""
    header = nifti_header(path)
    if header is None or header["qform_code"] or header["sform_code"]:
        return []
    centred = (
        np.diag([millimetres(header.get_xyzt_units()[0])] * 3 + [1]) @ header.get_base_affine()
    )
    steps = np.diag(abs(centred.diagonal()))
    return [RAS_FROM_LPS @ steps, centred, steps]


def _in_3d(affine: np.ndarray) -> np.ndarray:
    """An affine as a 4 × 4 matrix. A 2D one leaves z as it is."""
    matrix, kept = np.eye(4), [*range(len(affine) - 1), 3]
    matrix[np.ix_(kept, kept)] = affine
    return matrix


@once_per_file
def _itk_affine(path: Path) -> np.ndarray | None:
    """RAS from ITK's indices."""
    try:
        read = itk.read_header(path)
    except ValueError:  # Slicer cannot show it at all
        return None
    axes = np.reshape(read.GetDirection(), (read.GetDimension(),) * 2) * read.GetSpacing()
    affine, kept = np.eye(4), min(len(axes), 3)
    affine[:kept, :kept], affine[:kept, 3] = axes[:kept, :kept], read.GetOrigin()[:kept]
    return RAS_FROM_LPS @ affine


@once_per_file
def _single_region_affine(path: Path) -> np.ndarray | None:
    """Slicer calibrates an ultrasound image by itself, but only if it has a single region."""
    tag = "SequenceOfUltrasoundRegions"
    header = dicom_slices.read_dataset(path, stop_before_pixels=True, specific_tags=[tag])
    if len(regions := header.get(tag) or []) != 1:
        return None
    units = [regions[0].get(f"PhysicalUnits{axis}Direction") for axis in "XY"]
    steps = tuple(10 * abs(regions[0].get(f"PhysicalDelta{axis}") or 0) for axis in "XY")
    is_flat = regions[0].get("RegionSpatialFormat") == _FLAT
    if not (is_flat and units == [_CENTIMETRES] * 2 and all(steps)):
        return None
    return RAS_FROM_LPS @ np.diag([*steps, 1, 1])


@once_per_file
def nifti_header(path: Path) -> Any:
    """The header as nibabel reads it, or None if the file is not NIfTI."""
    if not path.name.lower().endswith(nifti.SUFFIXES):
        return None
    import nibabel

    header = nibabel.load(path).header
    return header if isinstance(header, nibabel.Nifti1Header) else None


def _other_qform(path: Path) -> np.ndarray | None:
    """The qform in millimetres, if the file is NIfTI and has an sform that differs from it."""
    header = nifti_header(path)
    if header is None or not (header["qform_code"] and header["sform_code"]):
        return None
    try:
        qform = header.get_qform()
    except ValueError:  # it is no rotation, so no program uses it
        return None
    if np.allclose(qform, header.get_sform(), rtol=0, atol=_SAME_FORM):
        return None
    return np.diag([millimetres(header.get_xyzt_units()[0])] * 3 + [1]) @ qform
