"""How the time to find and read images grows with the frames, slices or series in one place.

python -m experiments.reading --count=20 --side=512

Ten times as many should take about ten times as long. The files are random, in a temporary folder.
"""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pydicom
import SimpleITK as sitk  # noqa: N813
import tensorstore
import tifffile
from absl import app, flags
from pydicom import uid

from msljax import InputError
from msljax.io.images.reading import images_of
from msljax.io.inputs import frames_of, gather_cases

COUNT = flags.DEFINE_integer("count", 20, "The smaller number of frames, slices or series.")
SIDE = flags.DEFINE_integer("side", 256, "Of each plane, in pixels.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "The quickest of this many counts.")
ONLY = flags.DEFINE_string("only", "", "Measure the layouts whose name holds this.")

_AXIAL = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}


def _nifti(folder: Path, planes: np.ndarray, name: str) -> None:
    nibabel.save(nibabel.Nifti1Image(planes.T[:, :, None], np.eye(4)), folder / name)


def _itk(folder: Path, planes: np.ndarray, name: str, *, is_vector: bool = False) -> None:
    array = np.moveaxis(planes, 0, -1) if is_vector else planes[:, None]
    sitk.WriteImage(sitk.GetImageFromArray(array, is_vector), folder / name, useCompression=True)


def _tiff(folder: Path, planes: np.ndarray, **options: Any) -> None:
    tifffile.imwrite(folder / "a.tif", planes, photometric="minisblack", **options)


def _zarr(folder: Path, planes: np.ndarray) -> None:
    """With all frames in one chunk."""
    array = planes[:, None]
    metadata = {"chunks": list(array.shape)}
    spec = {"driver": "zarr", "kvstore": f"file://{folder}/a.zarr/", "metadata": metadata}
    tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape).result()[...] = array


def _item(**fields: Any) -> pydicom.Dataset:
    made = pydicom.Dataset()
    made.update(fields)
    return made


def _dicom(path: Path, planes: np.ndarray, syntax: uid.UID | None = None, **fields: Any) -> None:
    made = _item(SOPClassUID=uid.MRImageStorage, **{"SeriesInstanceUID": "1.2"} | fields)
    made.set_pixel_data(planes, "MONOCHROME2", 16)
    if syntax and syntax.is_compressed:
        made.compress(syntax)
        frames = pydicom.encaps.generate_frames(made.PixelData, number_of_frames=len(planes))
        made.PixelData = pydicom.encaps.encapsulate(list(frames), has_bot=False)  # the slow case
    elif syntax:
        made.file_meta.TransferSyntaxUID = syntax
    made.save_as(path, enforce_file_format=True)


def _dicom_cine(folder: Path, planes: np.ndarray, syntax: uid.UID | None = None) -> None:
    _dicom(folder / "a.dcm", planes, syntax)


def _enhanced(folder: Path, planes: np.ndarray) -> None:
    places = [[_item(ImagePositionPatient=[0, 0, z])] for z in range(len(planes))]
    own = [_item(PlanePositionSequence=place) for place in places]
    _dicom(folder / "a.dcm", planes, PerFrameFunctionalGroupsSequence=own, **_AXIAL)


def _files(folder: Path, planes: np.ndarray, place: Callable[[int], tuple[int, int]]) -> None:
    """A file for each plane, whose number gives its series and its height."""
    for number, plane in enumerate(planes):
        series, height = place(number)
        fields = {"SeriesInstanceUID": f"1.{series + 1}", "ImagePositionPatient": [0, 0, height]}
        _dicom(folder / f"{number:05}", plane, InstanceNumber=number, **fields, **_AXIAL)


_with = functools.partial
LAYOUTS: dict[str, Callable[[Path, np.ndarray], None]] = {
    "NIfTI cine": _with(_nifti, name="a.nii"),
    "NIfTI cine, gzip": _with(_nifti, name="a.nii.gz"),
    "NRRD cine": _with(_itk, name="a.nrrd"),
    "NRRD sequence": _with(_itk, name="a.seq.nrrd", is_vector=True),
    "MetaImage cine": _with(_itk, name="a.mha"),
    "TIFF pages": _with(_tiff, metadata=None, compression="lzw"),
    "TIFF z-stack": _with(_tiff, imagej=True, metadata={"axes": "ZYX"}),
    "Zarr cine": _zarr,
    "DICOM multi-frame": _dicom_cine,
    "DICOM multi-frame, deflated": _with(_dicom_cine, syntax=uid.DeflatedExplicitVRLittleEndian),
    "DICOM multi-frame, JPEG-LS": _with(_dicom_cine, syntax=uid.JPEGLSLossless),
    "DICOM enhanced volume": _enhanced,
    "DICOM folder of slices": _with(_files, place=lambda n: (0, n)),
    "DICOM folder of frames": _with(_files, place=lambda n: (0, n % 2)),
    "DICOM folder of series": _with(_files, place=lambda n: divmod(n, 2)),
}
"""Each writes an even number of planes, by rows by columns, into a folder."""


def _seconds(write: Callable[[Path, np.ndarray], None], count: int) -> float:
    """To find and read everything in a new folder, as `detect` does."""
    planes = np.random.default_rng(0).integers(0, 200, (count, SIDE.value, SIDE.value), np.uint16)
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), planes)
        start, total = time.perf_counter(), 0
        for image in images_of(f for case in gather_cases([folder]) for f in frames_of(case)):
            if isinstance(image, InputError):
                raise image
            total += image.voxels.size
        seconds = time.perf_counter() - start
    if total != planes.size:
        raise RuntimeError(f"read {total} voxels of {planes.size}")
    return seconds


def main(_: list[str]) -> None:
    """Prints a row of a table for each layout."""
    counts = COUNT.value, 10 * COUNT.value
    print(f"| Layout | {counts[0]} planes (ms) | {counts[1]} planes (ms) | Ratio |\n{'|---' * 4}|")
    for name, write in LAYOUTS.items():
        if ONLY.value in name:
            few, many = (min(_seconds(write, n) for _ in range(ROUNDS.value)) for n in counts)
            print(f"| {name} | {1e3 * few:.0f} | {1e3 * many:.0f} | {many / few:.1f} |")


if __name__ == "__main__":
    app.run(main)
