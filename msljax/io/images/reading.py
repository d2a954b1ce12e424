"""Reading an image in any of the formats."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image, Spacing, Unit
from msljax.io.files import PathLike
from msljax.io.images import itk, nifti, pictures, zarr
from msljax.io.images.dicom import opening as dicom
from msljax.io.images.dicom import series as dicom_series
from msljax.io.images.dicom import slices as dicom_slices
from msljax.io.images.opened import Opened

FORMATS = "NIfTI, DICOM, NRRD, MetaImage, Zarr, PNG, JPEG or TIFF"

_BY_NAME = {
    nifti.SUFFIXES: nifti.open_nifti,
    pictures.SUFFIXES: pictures.open_picture,
    itk.SUFFIXES: itk.open_itk,
}
SUFFIXES = (*(s for suffixes in _BY_NAME for s in suffixes), *zarr.SUFFIXES, *dicom_slices.SUFFIXES)


def has_own_file(path: Path) -> bool:
    """Whether the name is that of a format other than DICOM and Zarr, which fill folders."""
    return any(path.name.lower().endswith(suffixes) for suffixes in _BY_NAME)


def dicom_contents(folder: Path, series: str | None = None) -> dicom_series.Contents:
    """The DICOM files of a folder. With `series`, it is up to date only for that series."""
    return dicom.contents(folder, has_own_file, series)


def files_of(path: Path) -> list[Path]:
    """The files that an image is read from. For a DICOM folder, those of all its series.

    They are the same for every frame and series, so ask once for each path.
    """
    if path.is_dir():
        return sorted(path.rglob("*") if zarr.is_zarr(path) else path.iterdir())
    return [path, *data_files(path)]


def data_files(path: Path) -> list[Path]:
    """The files that hold the voxels, if this is a detached header."""
    name = path.name.lower()
    if name.endswith(itk.DETACHED_SUFFIXES):
        return itk.data_files(path)
    pairs = nifti.PAIR_SUFFIXES.items()
    return [_renamed(path, header, data) for header, data in pairs if name.endswith(header)]


def _renamed(path: Path, old_suffix: str, new_suffix: str) -> Path:
    stem, suffix = path.name[: -len(old_suffix)], path.name[-len(old_suffix) :]
    return path.with_name(stem + (new_suffix.upper() if suffix.isupper() else new_suffix))


def read_image(
    path: PathLike,
    *,
    series: str | None = None,
    frame: int | None = None,
    spacing: Spacing | None = None,
) -> Image:
    """Reads one image.

    Args:
      path: a NIfTI, DICOM, NRRD, MetaImage, PNG, JPEG or TIFF file, a DICOM folder or a Zarr store.
      series: the SeriesInstanceUID. Required if a DICOM folder holds several.
      frame: which frame of a cine or page of a TIFF, from 0. Required if there are several.
      spacing: mm per pixel, one number or one for each axis, for a file that holds none.

    Raises:
      InputError: the file is missing, unreadable or too large, or the frame is not in it.
    """
    with opened(path, series) as file:
        return _frame(file, frame, spacing)


def _frame(file: Opened, frame: int | None, spacing: Spacing | None) -> Image:
    if frame is None and file.frames > 1:
        raise InputError(f"it has {file.frames} frames; say which one in `frame`")
    if not 0 <= (frame or 0) < file.frames:
        raise InputError(f"it has frames 0 to {file.frames - 1}, but no frame {frame}")
    return file.image(frame or 0, spacing)


def frame_count(path: PathLike, series: str | None = None) -> int:
    """How many frames the image has, from its header."""
    with opened(path, series) as file:
        return file.frames


def unit_of(case: Case) -> Unit | None:
    """The unit of a case's labels, or None if that takes a header that cannot be read."""
    if isinstance(case, Detection):
        return case.unit
    if isinstance(case.image, Image):
        return case.image.unit
    if case.spacing is not None:
        return "mm"
    if Path(case.image).name.lower().endswith(pictures.STILL_SUFFIXES):
        return "px"
    with contextlib.suppress(InputError), opened(case.image, case.series) as file:
        return "px" if file.affine is None else "mm"
    return None


def image_of(case: Case) -> Image:
    """The case's image, read if need be."""
    if isinstance(case.image, Image):
        return case.image
    return read_image(case.image, series=case.series, frame=case.frame, spacing=case.spacing)


def images_of(cases: Iterable[Case]) -> Iterator[Image | InputError]:
    """Each case's image in order, or the error that reading it raises.

    Consecutive cases of one file and series share one opening of it.
    """
    for _, run in itertools.groupby(cases, source_of):
        with contextlib.ExitStack() as closing:
            file: Opened | InputError | None = None
            for case in run:
                if isinstance(case.image, Image):
                    yield case.image
                    continue
                try:
                    file = file or closing.enter_context(opened(case.image, case.series))
                except InputError as error:
                    file = error
                yield file if isinstance(file, InputError) else _frame_or_error(file, case)


def source_of(case: Case | InputError) -> object:
    """What is opened to read a case. It is equal for the frames of one cine."""
    if isinstance(case, InputError) or isinstance(case.image, Image):
        return id(case)
    return os.fspath(case.image), case.series


def _frame_or_error(file: Opened, case: Case) -> Image | InputError:
    try:
        with _naming(str(case.image)):
            return _frame(file, case.frame, case.spacing)
    except InputError as error:
        return error


@contextlib.contextmanager
def opened(given: PathLike, series: str | None = None) -> Iterator[Opened]:
    """An image's header. Whatever goes wrong inside becomes an `InputError` that names the file."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"expected the path of an image, not {type(given).__name__}; "
            "wrap an array in msljax.Image or Image.from_pixels"
        )
    with _naming(given), contextlib.closing(_open(Path(given), series)) as file:
        yield file


@contextlib.contextmanager
def _naming(given: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{given}: {error}", error.reason) from None
    except PermissionError as error:
        name = Path(error.filename or given).name
        raise InputError(f"{given}: no permission to read {name}", "unreadable") from error
    except Exception as error:  # decoders raise all kinds on damaged files
        path = Path(given)
        cause = " ".join(str(error).replace(str(path), path.name).split())
        message = f"{given}: it is damaged, cut short or misnamed ({cause}); export it again"
        raise InputError(message, "unreadable") from error


def _open(path: Path, series: str | None) -> Opened:
    if not path.exists():
        raise InputError("no such file; check the path", "missing")
    if path.is_dir():
        if zarr.is_zarr(path):
            return zarr.open_zarr(path)
        return dicom.open_series(dicom_contents(path, series), series)
    if not path.stat().st_size:
        raise InputError("the file is empty; export or copy it again", "unreadable")
    for suffixes, open_format in _BY_NAME.items():
        if path.name.lower().endswith(suffixes):
            if series:
                raise InputError("this format holds no series; leave `series` empty")
            return open_format(path)
    if not dicom_slices.is_dicom(path):
        for header, data in nifti.PAIR_SUFFIXES.items():
            if path.name.lower().endswith(data) and (own := _renamed(path, data, header)).exists():
                return _open(own, series)
        raise InputError(f"not a {FORMATS} file; convert it", "unsupported")
    return dicom.open_file(path, series)
