"""Where a mask's voxels lie on its image."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.labels import exif
from msljax.io.labels.itk_geometry import (
    guessed_affines,
    is_saved_by_itk,
    itk_from_world,
    qform_from_world,
)

_SAME_GRID = 0.01  # in each entry of two affines; headers round their numbers
_MARGIN = 1  # in voxels; a resampled mask may reach this far beyond its image


class Placement(NamedTuple):
    """A mask's affine into its image's world, and what was done about an EXIF rotation, if any."""

    affine: np.ndarray
    exif_notice: str = ""


def place(mask: Image, mask_path: Path | None, image: Image, image_path: Path | None) -> Placement:
    """Lays a mask over the whole image, unless both have a geometry or the mask is a crop of it.

    A path is None for what is in memory.
    """
    if mask_path is None and _shares_world(mask, image):
        return Placement(mask.affine)
    shape = image.voxels.shape
    code = exif.orientation(image_path) if mask_path and image_path and image.dim == 2 else 1
    is_placed = _is_placed(mask)
    as_shown = _laid_over(mask, image, shape)
    if code != 1 and mask_path and image_path and exif.orientation(mask_path) == 1:
        turn = exif.shown_from_stored(code, shape)
        if is_placed:
            turn = exif.shown_from_itk(image_path, code, shape)
        as_stored = _laid_over(mask, image, shape if turn[0, 0] else shape[::-1])
        if as_stored is not None and (as_shown is None or is_placed):
            return Placement(image.affine @ turn @ as_stored, exif.AS_STORED)
        if as_stored is not None and as_shown is not None:
            return Placement(image.affine @ as_shown, exif.AS_SHOWN)
    if as_shown is not None:
        return Placement(image.affine @ as_shown)
    if not is_placed or mask.dim > image.dim:
        raise InputError(f"its shape {mask.voxels.shape} does not fit its image's {shape}")
    affine = _by_geometry(mask, mask_path, image, image_path)
    return Placement(affine, exif.AS_STORED if code != 1 else "")


def _shares_world(mask: Image, image: Image) -> bool:
    """Whether a mask in memory was given an affine into its image's world."""
    has_affine = (mask.affine != np.eye(mask.dim + 1)).any()
    has_two_planes = mask.plane is not None and image.plane is not None
    return bool(
        has_affine and (mask.dim, mask.unit) == (image.dim, image.unit) and not has_two_planes
    )


def _is_placed(image: Image) -> bool:
    return image.unit == "mm" and (image.dim == 3 or image.plane is not None)


def _laid_over(mask: Image, image: Image, shape: tuple[int, ...]) -> np.ndarray | None:
    """Indices into `shape` from the mask's, if the mask is the same picture at some resolution."""
    if mask.dim != image.dim:
        return None
    own = np.array(mask.voxels.shape)
    is_same, ratio = mask.voxels.shape == shape, shape / own
    # As an array is saved by someone who leaves out its image's geometry.
    is_bare = (abs(mask.affine) == np.eye(mask.dim + 1)).all()
    is_bare &= not mask.patient_from_world[:3, 3].any()
    if _is_placed(mask):
        fits = is_same and (is_bare or not _is_placed(image))
    else:
        fits = np.ptp(ratio) <= 2 * (ratio / own).max()
    scaling = np.diag([*ratio, 1.0])
    scaling[:-1, -1] = (ratio - 1) / 2
    return scaling if fits else None


def _by_geometry(
    mask: Image, mask_path: Path | None, image: Image, image_path: Path | None
) -> np.ndarray:
    """Through the patient's coordinates, as the program that saved the mask took them to be."""
    affine = mask.affine
    if mask.dim == 2:  # one slice of a volume is as thick as a voxel is wide
        affine = np.diag([*mask.spacing, mask.spacing.min(), 1])
    patient_from_mask = mask.patient_from_world @ affine

    kept = np.ix_(*[[*range(image.dim), 3]] * 2)

    def through(patient_from_world: np.ndarray) -> np.ndarray:
        return np.linalg.solve(patient_from_world, patient_from_mask)[kept]

    if mask_path is None:
        return through(image.patient_from_world)
    guesses = guessed_affines(image_path) if image_path and _is_placed(image) else []
    if guessed_affines(mask_path):  # its own affine is made up, and fits only one made up alike
        if mask.voxels.shape == image.voxels.shape or not guesses:
            return _voxel_for_voxel(mask, image)
        return through(image.patient_from_world)
    # The program that saved the mask made up the image's affine, and the mask lies within that.
    if fitting := [option for option in map(through, guesses) if _lies_within(option, mask, image)]:
        return image.affine @ max(fitting, key=lambda option: (option.diagonal() > 0).sum())
    if guesses and (mask.voxels.shape == image.voxels.shape or not is_saved_by_itk(mask_path)):
        return _voxel_for_voxel(mask, image)

    # A mask on the very grid of the image's sform or qform was drawn on the image's own voxels.
    qform = qform_from_world(image, image_path) if image_path else None
    for form in image.patient_from_world, qform:
        if form is None or mask.voxels.shape != image.voxels.shape:
            continue
        if np.allclose(through(form), image.affine, rtol=0, atol=_SAME_GRID):
            return through(form)
    # Any other grid fits either, so only the program that saved it tells whose coordinates it has.
    if not _is_placed(image) or is_saved_by_itk(mask_path):
        return through(itk_from_world(image, image_path))
    return through(image.patient_from_world)


def _lies_within(indices_from_mask: np.ndarray, mask: Image, image: Image) -> bool:
    last = np.array((*mask.voxels.shape, 1)[: image.dim]) - 1
    ends = np.array([[*0 * last, 1], [*last, 1]]) @ indices_from_mask[:-1].T
    return bool(
        (ends >= -_MARGIN).all() and (ends <= np.array(image.voxels.shape) - 1 + _MARGIN).all()
    )


def _voxel_for_voxel(mask: Image, image: Image) -> np.ndarray:
    if mask.voxels.shape != image.voxels.shape:
        raise InputError(
            f"its shape {mask.voxels.shape} is not its image's {image.voxels.shape}, and one of "
            "them has neither qform nor sform to place it by; save the mask on its image's grid"
        )
    return image.affine
