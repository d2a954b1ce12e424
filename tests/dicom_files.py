"""Writes small DICOM files from images, with patient fields that must never come out again."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

PATIENT = "Phantom^Secret"
LPS = np.diag([-1, -1, 1, 1])


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def numbers(values):
    return [f"{value:.8g}" for value in values]


def dataset(pixels, *, colour=None, bits=None, **fields):
    """Of rows by columns, or of frames of those."""
    made = item(SOPClassUID=uid.CTImageStorage, SeriesInstanceUID="1.2.3", PatientName=PATIENT)
    made.file_meta = FileMetaDataset()
    made.set_pixel_data(
        np.ascontiguousarray(pixels), colour or "MONOCHROME2", bits or 8 * pixels.itemsize
    )
    made.update(fields)
    return made


def save(made, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    made.save_as(path, enforce_file_format=True)
    return path


def geometry(affine, number=0):
    """The header fields of a volume's slice."""
    lps, steps = LPS @ affine, np.linalg.norm(affine[:3, :2], axis=0)
    return {
        "ImagePositionPatient": numbers((lps @ [0, 0, number, 1])[:3]),
        "ImageOrientationPatient": numbers((lps[:3, :2] / steps).T.ravel()),
        "PixelSpacing": numbers(steps[::-1]),
    }


def write_series(folder, voxels, affine, rng, **fields):
    """A file for each slice, with no suffix. Names and instance numbers are in random orders."""
    names, count = rng.choice(10**6, voxels.shape[2], replace=False), voxels.shape[2]
    return [
        save(
            dataset(voxels[..., n].T, **geometry(affine, n), InstanceNumber=int(number), **fields),
            folder / f"I{names[n]}",
        )
        for n, number in enumerate(rng.permutation(count))
    ]
