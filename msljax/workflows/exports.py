"""What detection can write beside its table: crops, and Slicer markups."""

import dataclasses
import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msljax.errors import InputError
from msljax.imaging import Detection, Image, crop
from msljax.imaging.cropping import per_axis
from msljax.io.crop_store import store_run
from msljax.io.formats.nifti import is_own_file, nifti_bytes
from msljax.io.inputs import images_in
from msljax.io.labels.markups import as_slicer_places, markups_text

_GZIP_LEVEL = 1  # noisy floats hardly shrink further


class Exported(NamedTuple):
    """A crop for the store, or the content of files, as far as they were asked for."""

    crop: Image | None
    crop_file: bytes | None
    markups_file: bytes | None


@dataclasses.dataclass(frozen=True)
class Exports:
    """Where crops and markups go, and how crops are cut; see `msljax.crop`."""

    crops: Path | None = None
    slicer: Path | None = None
    margin: float = 0.0
    spacing: tuple[float, ...] | None = None
    shape: tuple[int, ...] | None = None

    @property
    def has_store(self) -> bool:
        """Whether the crops go into one Zarr store, not into NIfTI files."""
        return self.crops is not None and self.crops.suffix.lower() == ".zarr"

    def check(self, dim: int, inputs: Iterable[Path], may_replace: bool, run: str | None) -> None:
        """Raises `InputError` for what would fail or destroy. `run` names a run that goes on."""
        if not self.crops and (self.margin or self.spacing or self.shape):
            raise InputError("--crop_margin, --crop_spacing and --crop_shape need --crops")
        if self.has_store and not self.shape:
            raise InputError("the crops in a Zarr store have one shape; give it with --crop_shape")
        for name in ("spacing", "shape"):
            per_axis(name, getattr(self, name) or 1, dim)
        for folder in filter(None, (self.crops, self.slicer)):
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file; name a folder")
            if not folder.exists() or all(
                e.name.startswith(".") and e.suffix == ".journal" for e in folder.iterdir()
            ):
                continue
            is_store = folder == self.crops and self.has_store
            if is_store and not store_run(folder):
                raise InputError(f"{folder} is no store of crops, so it is kept; name another")
            if not may_replace and not (run and (not is_store or store_run(folder) == run)):
                raise InputError(f"{folder} is not empty; name another, or use --overwrite")
            if folder == self.crops and not is_store and not run:
                for case in images_in(folder):
                    if not is_own_file(Path(str(case.image))):
                        raise InputError(
                            f"{case.name} is no crop; give the crops a folder of their own"
                        )
        real = self.crops and self.crops.resolve()
        if real and any(path.is_relative_to(real) for path in inputs):
            raise InputError(f"{self.crops} holds inputs; put the crops outside the input folders")

    def __call__(self, image: Image, found: Detection) -> Exported:
        """Does the work that needs the image."""
        assert found.pose is not None
        cut = markups = None
        if self.slicer:
            markups = markups_text(
                as_slicer_places(image, found.image), found.pose, found.landmarks
            ).encode()
        if self.crops:
            cut = crop(
                image, found.pose, margin=self.margin, spacing=self.spacing, shape=self.shape
            )
        if cut and not self.has_store:
            return Exported(None, gzip.compress(nifti_bytes(cut), _GZIP_LEVEL, mtime=0), markups)
        return Exported(cut, None, markups)
