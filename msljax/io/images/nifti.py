"""NIfTI, as one file or a pair, and FreeSurfer's MGH, through nibabel."""

import contextlib
import math
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.io.images.opened import RAS_FROM_LPS, Opened, millimetres

PAIR_SUFFIXES = {".hdr": ".img", ".hdr.gz": ".img.gz"}
"""Those of a detached header and of its voxels."""
SUFFIXES = (".nii.gz", ".nii", ".mgz", *PAIR_SUFFIXES)

_FORM_TOLERANCE_MM = 0.1


def open_nifti(path: Path) -> Opened:
    """A fourth axis holds frames."""
    import nibabel

    file: Any = nibabel.load(path, mmap=False)
    shape = tuple(map(int, (*file.shape, 1, 1, 1)[:4]))
    if math.prod(file.shape[4:]) > 1:
        raise InputError(f"it has several values per voxel {file.shape}; save one", "unsupported")
    if isinstance(file, nibabel.MGHImage):
        affine = file.affine
    elif isinstance(file, nibabel.Nifti1Pair):  # as a single file and NIfTI-2 are too
        affine = _affine(path, file, shape)
    else:
        message = "an Analyze 7.5 header does not tell left from right; convert it to NIfTI"
        raise InputError(message, "unsupported")
    if shape[3] == 1:
        return Opened(shape[:3], 1, lambda _: np.asarray(file.dataobj), affine)
    cine = _Cine(file.dataobj)
    return Opened(shape[:3], shape[3], cine.frame, affine, close=cine.close)


def _affine(path: Path, file: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    import nibabel

    header, affine = file.header, file.affine
    scale = millimetres(header.get_xyzt_units()[0])
    if header["qform_code"] and header["sform_code"]:
        with contextlib.suppress(ValueError):  # a qform that is no rotation is not needed anyway
            ends = np.array([[0, 0, 0, 1], [*shape[:3], 1]])
            gap = scale * np.linalg.norm(ends @ (file.get_qform() - affine).T, axis=1).max()
            if gap > _FORM_TOLERANCE_MM:
                message = f"{path}: qform and sform differ by {gap:.1f} mm; using the sform"
                warnings.warn(message, stacklevel=2)
    elif not header["sform_code"]:
        with nibabel.openers.ImageOpener(str(path)) as raw:  # nibabel has put 1 where 0 stood
            if not header.from_fileobj(raw, check=False)["pixdim"][1:3].all():
                return None
        if not header["qform_code"]:
            # The standard puts voxel 0 at the origin and names no directions. ITK, and so Slicer,
            # takes them for LPS. nibabel would centre the image and mirror it.
            affine = RAS_FROM_LPS @ np.diag([*(*header.get_zooms(), 1, 1)[:3], 1])
    return np.asarray(np.diag([scale] * 3 + [1]) @ affine)


class _Cine:
    """Reads frames through one stream, so that a compressed file is inflated as it goes."""

    def __init__(self, proxy: Any) -> None:
        self._proxy = proxy
        self._stream: Any = None
        self._is_compressed = str(proxy.file_like).lower().endswith("gz")
        self._next_frame = 0
        self._closing = contextlib.ExitStack()
        self.close = self._closing.close

    def frame(self, number: int) -> np.ndarray:
        import nibabel

        proxy = self._proxy
        if self._stream is None:
            self._stream = self._closing.enter_context(nibabel.openers.ImageOpener(proxy.file_like))
        if self._is_compressed and number < self._next_frame:
            self._stream, self._is_compressed = self._inflated(), False
        self._next_frame = number + 1
        layout = proxy.shape, proxy.dtype, proxy.offset, proxy.slope, proxy.inter
        frames = nibabel.arrayproxy.ArrayProxy(self._stream, layout, mmap=False)
        return np.asarray(frames[:, :, :, number])

    def _inflated(self) -> Any:
        """A copy in a file without a name, since gzip starts again at each step backwards."""
        copy = self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._stream.seek(0)
        shutil.copyfileobj(self._stream, copy)
        return copy
