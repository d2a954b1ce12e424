"""Writes small images and masks, and runs `label` on a folder with one of each."""

import nibabel
import numpy as np
import PIL.Image

import msljax


def nifti(path, voxels, affine=None):
    path.parent.mkdir(exist_ok=True)
    nibabel.save(
        nibabel.Nifti1Image(voxels, np.diag([1, 2, 3, 1.0]) if affine is None else affine), path
    )


def picture(path, voxels, **options):
    path.parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(voxels.T).save(path, **options)


def label_one(folder, **options):
    made = msljax.label(folder / "images", folder / "labels", axes="world", **options)
    assert made.problems == [], made.problems
    (case,) = made.cases
    return case


def refusal_of(folder, **options):
    made = msljax.label(folder / "images", folder / "labels", **options)
    assert made.cases == []
    (problem,) = made.problems
    return problem
