"""Phantoms for the timing table: a set of cases, and a picture and a volume in each format."""

import dataclasses
import json
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import SimpleITK
import tensorstore

import msljax
from msljax.workflows.demo import stored
from msljax.workflows.phantoms import phantoms
from tests.dicom_files import write_series
from tests.helpers import itk_image

CASES = {2: 100, 3: 20}
VOXELS = {2: 600_000, 3: 4_000_000}
FORMATS = {
    2: ("png", "jpg", "tif"),
    3: ("nii", "nii.gz", "dicom", "nrrd", "mha", "zarr"),
}

_SEED, _MAX_TURN_DEG = 77, 30  # no test or demo uses this seed


def write_inputs(folder: Path, factor: int) -> None:
    """Writes the tables `2D.csv`, `3D.csv` and `masks.csv`, and one for each format's large image.

    Args:
      folder: where they go.
      factor: multiplies the number of cases, and the voxels of the large images.
    """
    for dim, count in CASES.items():
        cases = phantoms(count * factor, dim=dim, seed=_SEED, max_turn_deg=_MAX_TURN_DEG)
        _write_set(cases, folder / f"{dim}D")
        if dim == 2:
            _write_set([_masked(case) for case in cases], folder / "masks")
        image = _finer(cases[0].image, VOXELS[dim] * factor)
        if dim == 3:
            volume = dataclasses.replace(cases[0], image=image)
            _write_set([volume], folder / "volume")
            _write_set([_masked(volume)], folder / "volume-mask")
        for suffix in FORMATS[dim]:
            _write_image(image, path := folder / f"large.{suffix}")
            large = dataclasses.replace(
                cases[0], image=path, spacing=tuple(image.spacing.tolist()) if dim == 2 else None
            )
            msljax.write_cases([large], folder / f"{suffix}.csv")


def _write_set(cases: list[msljax.Case], folder: Path) -> None:
    folder.mkdir(parents=True)
    files = [stored(case, folder / f"{number:04}") for number, case in enumerate(cases)]
    msljax.write_cases(files, folder.with_suffix(".csv"))


def _masked(case: msljax.Case) -> msljax.Case:
    """With the ellipse in its box for an image."""
    image = case.image
    places = case.pose.to_box(image.to_world(np.moveaxis(np.indices(image.voxels.shape), 0, -1)))
    mask = (np.linalg.norm(places, axis=-1) < 0.5).astype(np.uint8)
    return dataclasses.replace(case, image=dataclasses.replace(image, voxels=mask))


def _finer(image: msljax.Image, voxels: int) -> msljax.Image:
    """With about that many voxels, and noise of its own so that it does not compress away."""
    step = (image.field_of_view.prod() / voxels) ** (1 / image.dim)
    blank = np.zeros(np.rint(image.field_of_view / step).astype(int), np.uint8)
    like = msljax.Image.from_spacing(blank, step)
    values = msljax.resample(image, like, nearest=True).voxels
    noise = np.random.default_rng(_SEED).integers(-10, 11, blank.shape, np.int16)
    kind = np.uint8 if image.dim == 2 else np.int16
    return dataclasses.replace(like, voxels=(values + noise).clip(0, 255).astype(kind))


def _write_image(image: msljax.Image, path: Path) -> None:
    if image.dim == 2:
        PIL.Image.fromarray(image.voxels.T).save(path)
    elif ".nii" in path.suffixes:
        nibabel.save(nibabel.Nifti1Image(image.voxels, image.affine), path)
    elif path.suffix == ".dicom":
        write_series(path, image.voxels, image.affine, np.random.default_rng(_SEED))
    elif path.suffix == ".zarr":
        spec, array = {"driver": "zarr", "kvstore": f"file://{path}/"}, image.voxels.T
        store = tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape).result()
        store[...] = array
        (path / ".zattrs").write_text(json.dumps({"scale": image.spacing[::-1].tolist()}))
    else:
        SimpleITK.WriteImage(itk_image(image), path)
