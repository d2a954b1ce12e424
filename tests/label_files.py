"""Writes small images and masks, and runs `label` on a folder with one of each."""

import nibabel
import numpy as np
import PIL.Image
import SimpleITK
from helpers import itk_image

import msljax
from msljax import Image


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


def segmentation(path, layers, segments):
    """Slicer's format, from layers on the last axis and each segment's name, layer and value."""
    affine = np.diag([1, 2, 3, 1])
    file = SimpleITK.Compose([itk_image(Image(one, affine)) for one in np.moveaxis(layers, -1, 0)])
    for number, segment in enumerate(segments):
        for key, value in zip(("Name", "Layer", "LabelValue"), segment, strict=True):
            file.SetMetaData(f"Segment{number}_{key}", str(value))
    SimpleITK.WriteImage(file, path)
