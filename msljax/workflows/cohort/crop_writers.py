"""Writing a run's crops, as NIfTI files or into one Zarr store.

A table names its crops by path or index. So no run replaces the crops of another table, which would
then name the wrong ones.
"""

import dataclasses
import functools
import gzip
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from msljax.cases import Detection
from msljax.errors import InputError
from msljax.imaging import Image, crop
from msljax.imaging.cropping import per_axis
from msljax.io.crop_store import CropStore, store_attributes
from msljax.io.images.nifti import is_own_file, nifti_bytes
from msljax.io.inputs import images_in
from msljax.io.ownership import LOCK, table_name
from msljax.workflows.cohort.writers import FolderWriter, Run, is_empty, output_folder
from msljax.workflows.inference.job import Export

_GZIP_LEVEL = 1  # noisy floats hardly shrink further
_MOST_HELD_BYTES = 2**27  # of crops that wait to go into the store together


@dataclasses.dataclass(frozen=True)
class Cropping:
    """How crops are cut; see `msljax.crop`."""

    margin: float = 0.0
    spacing: tuple[float, ...] | None = None
    shape: tuple[int, ...] | None = None

    def check(self, dim: int) -> None:
        """Raises `InputError` if no crop of this dimension could be cut."""
        if not math.isfinite(self.margin):
            raise InputError(f"a crop's margin is a number of mm, not {self.margin}")
        for name in ("spacing", "shape"):
            per_axis(name, getattr(self, name) or 1, dim)

    def __call__(self, image: Image, found: Detection) -> Image:
        """The crop of the detection's box."""
        assert found.pose is not None
        return crop(image, found.pose, margin=self.margin, spacing=self.spacing, shape=self.shape)


class NiftiCropWriter(FolderWriter):
    """A `.nii.gz` file for each box, named in the `crop` column."""

    def __init__(self, path: Path, cropping: Cropping) -> None:
        super().__init__(path, ".nii.gz", functools.partial(_crop_file, cropping))

    def check(self, run: Run) -> None:
        """Also refuses a folder with other images, or with another table's crops in the way."""
        super().check(run)
        self.run = run
        with warnings.catch_warnings(action="ignore"):  # files that are no images do not matter
            present = [] if run.is_resumed else list(images_in(self.path))
        for case in present:
            if not is_own_file(Path(str(case.image))):
                raise InputError(f"{case.name} is no crop; give the crops a folder of their own")
        _check_outside_inputs(self.path, run)
        for name in self.names:
            self._check_free(name)

    def _check_free(self, name: str) -> None:
        table = self.ledger.table_of(name)
        if table == self.ledger.table or not (self.folder / name).exists():
            return
        # A file that the ledger lacks, as one from msljax 0.3, goes with the table that names it.
        if table or str(self.folder / name) not in self._named_by_table:
            raise _of_another_table(self.path, table)

    @functools.cached_property
    def _named_by_table(self) -> set[str | None]:
        return {case.columns.get("crop") for case in self.run.earlier_rows}

    def has(self, number: int, row: Mapping[str, str]) -> bool:
        """Whether the row's crop, if it has one, is still there."""
        return not row["crop"] or (self.folder / self.names[number]).exists()

    def add(self, number: int, found: Detection, made: bytes | None) -> dict[str, str]:
        """Writes the crop, or removes that of an earlier box which the row no longer has."""
        name = self.names[number]
        self._check_free(name)  # a run for a folder above or below this one holds another lock
        if made:
            self.ledger.write(name, made)
        elif found.status == "absent":
            (self.folder / name).unlink(missing_ok=True)
        return {"crop": str(self.folder / name) if made else ""}


class StoreWriter:
    """An entry of a `CropStore` for each box, with its index in the `crop` column."""

    def __init__(self, path: Path, cropping: Cropping) -> None:
        if not cropping.shape:
            raise InputError("the crops in a Zarr store have one shape; give it with --crop_shape")
        self.path, self.shape, self.folder = path, cropping.shape, output_folder(path)
        self.export: Export = cropping
        # The lock lies outside, because a new store takes the place of the whole folder.
        self.lock = self.folder.with_name(f".{self.folder.name}{LOCK}")
        self.waiting: dict[int, Image | None] = {}

    def check(self, run: Run) -> None:
        """Refuses anything but an empty folder or this table's store."""
        _check_outside_inputs(self.path, run)
        if is_empty(self.folder):
            return
        about = store_attributes(self.folder)
        if "run" not in about:
            raise InputError(f"{self.path} is no store of crops, so it is kept; name another")
        if about["run"] != run.earlier and not self._goes_with(run, about.get("table")):
            raise _of_another_table(self.path, about.get("table"))
        if not run.may_replace and about["run"] != run.name:
            raise InputError(f"{self.path} is not empty; name another, or use --overwrite")

    def _goes_with(self, run: Run, table: str | None) -> bool:
        if table:
            return table == table_name(run.table, self.folder)
        # A store from msljax 0.3 names no table, so it goes with one that has indices for crops.
        return any(case.columns.get("crop", "").isdecimal() for case in run.earlier_rows)

    def open(self, run: Run) -> None:
        """Opens the run's store, or makes it."""
        about = {"run": run.name, "unit": run.unit, "table": table_name(run.table, self.folder)}
        shape = per_axis("shape", self.shape, run.dim).tolist()
        self.store = CropStore(self.folder, about, len(run.cases), shape)

    def has(self, number: int, row: Mapping[str, str]) -> bool:
        """A row counts only once its entry is on the disk, so only a lost store loses it."""
        return not self.store.is_new

    def add(self, number: int, found: Detection, made: Image | None) -> dict[str, str]:
        """Holds the crop back, to write many at once."""
        self.waiting[number] = made
        if made and len(self.waiting) * made.voxels.nbytes > _MOST_HELD_BYTES:
            self.commit()
        return {"crop": str(number) if made else ""}

    def commit(self) -> None:
        """Writes the crops that were held back."""
        self.store.write(self.waiting)
        self.waiting = {}

    def finish(self) -> None:
        """Puts the store in the place of an earlier one."""
        self.store.finish()


def _crop_file(cropping: Cropping, image: Image, found: Detection) -> bytes:
    return gzip.compress(nifti_bytes(cropping(image, found)), _GZIP_LEVEL, mtime=0)


def _check_outside_inputs(path: Path, run: Run) -> None:
    folder = path.resolve()
    if any(Path(image).is_relative_to(folder) for image in {str(c.key[0]) for c in run.cases}):
        raise InputError(f"{path} holds inputs; put the crops outside the input folders")


def _of_another_table(path: Path, table: str | None) -> InputError:
    name = os.path.relpath(path.resolve() / table) if table else "another table"
    return InputError(
        f"{path} is not empty: it holds the crops of {name}, whose `crop` column would then "
        "point at other crops; name another place for these, or delete those"
    )
