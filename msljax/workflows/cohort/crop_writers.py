"""Writing a run's crops and those of its masks, as NIfTI files or into one Zarr store.

A table names its crops by path or index. So no run replaces the crops of another table, which would
then name the wrong ones.
"""

import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Mapping
from pathlib import Path

from msljax.cases import Detection
from msljax.errors import InputError
from msljax.imaging import Image, crop, resample
from msljax.imaging.cropping import per_axis
from msljax.io.crop_store import Crop, CropStore, store_attributes
from msljax.io.images.writing import is_own_nifti, nifti_bytes
from msljax.io.inputs import images_in
from msljax.io.ownership import LOCK, table_name
from msljax.workflows.cohort.writers import (
    FolderWriter,
    Run,
    check_outside_inputs,
    has_box,
    is_empty,
    of_another_table,
    output_folder,
)
from msljax.workflows.inference.job import Export

_SUFFIXES = ".nii.gz", ".mask.nii.gz"  # of the parts of a `Crop`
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

    def __call__(self, image: Image, found: Detection) -> Crop:
        """The crop of the detection's box."""
        assert found.pose is not None
        cut = crop(image, found.pose, margin=self.margin, spacing=self.spacing, shape=self.shape)
        if isinstance(found.mask, Image):
            return Crop(cut, resample(found.mask, like=cut, nearest=True, fill=0))
        return Crop(cut, None)


class NiftiCropWriter(FolderWriter):
    """A `.nii.gz` file for each box, named in the `crop` column, and its mask's beside it."""

    def __init__(self, path: Path, cropping: Cropping) -> None:
        super().__init__(path, functools.partial(_crop_files, cropping))

    def check(self, run: Run) -> None:
        """Also refuses a folder with other images, or with another table's crops in the way."""
        super().check(run)
        self.run, self._stems = run, set(run.stems)
        with warnings.catch_warnings(action="ignore"):  # files that are no images do not matter
            present = [] if run.is_resumed else list(images_in(self.path))
        for case in present:
            if not is_own_nifti(Path(str(case.image))):
                raise InputError(f"{case.name} is no crop; give the crops a folder of their own")
        check_outside_inputs(self.path, run, "crops")
        taken = set()
        for name in (name for number in range(len(run.cases)) for name in self._names(number)):
            self._check_free(name)
            if name.casefold() in taken:
                raise InputError(
                    f"{self.path / name} would be both an image's crop and a mask's; "
                    "rename or leave out the input whose name ends in .mask"
                )
            taken.add(name.casefold())

    def _names(self, number: int) -> list[str]:
        suffixes = _SUFFIXES if self.run.structures else _SUFFIXES[:1]
        return [self.run.stems[number] + suffix for suffix in suffixes]

    def _check_free(self, name: str) -> None:
        table = self.ledger.table_of(name)
        if table == self.ledger.table or not (self.folder / name).exists():
            return
        # A file that the ledger lacks, as one from msljax 0.3, goes with the table that names it.
        if table or str(self.folder / name) not in self._named_by_table:
            raise of_another_table(self.path, table, "crop")

    @functools.cached_property
    def _named_by_table(self) -> set[str | None]:
        crops = [case.columns.get("crop") for case in self.run.earlier_rows]
        return {*crops, *(crop.removesuffix(_SUFFIXES[0]) + _SUFFIXES[1] for crop in crops if crop)}

    def has(self, number: int, row: Mapping[str, str]) -> bool:
        """Whether the row's crops, if it has any, are still there."""
        return not has_box(row) or all((self.folder / n).exists() for n in self._names(number))

    def add(self, number: int, found: Detection, made: list[bytes] | None) -> Detection:
        """Writes the crops, or removes those of an earlier box which the row no longer has."""
        names = self._names(number)
        for name, content in itertools.zip_longest(names, made or ()):
            self._check_free(name)  # a run for a folder above or below this one holds another lock
            if content:
                self.ledger.write(name, content)
            elif found.status == "absent":
                (self.folder / name).unlink(missing_ok=True)
        if not self.run.structures and found.status != "error":
            self._remove_earlier_mask(self.run.stems[number] + _SUFFIXES[1])
        return _with_crop(found, str(self.folder / names[0]) if made else "")

    def _remove_earlier_mask(self, name: str) -> None:
        """A mask's crop from an earlier run would not fit the new crop beside it."""
        if self.ledger.is_own(name) and name.removesuffix(_SUFFIXES[0]) not in self._stems:
            (self.folder / name).unlink()


class StoreWriter:
    """An entry of a `CropStore` for each box, with its index in the `crop` column."""

    def __init__(self, path: Path, cropping: Cropping) -> None:
        if not cropping.shape:
            raise InputError("the crops in a Zarr store have one shape; give it with `crop_shape=`")
        self.path, self.shape, self.folder = path, cropping.shape, output_folder(path)
        self.export: Export = cropping
        # The lock lies outside, because a new store takes the place of the whole folder.
        self.lock = self.folder.with_name(f".{self.folder.name}{LOCK}")
        self.waiting: dict[int, Crop | None] = {}

    def check(self, run: Run) -> None:
        """Refuses anything but an empty folder or this table's store."""
        check_outside_inputs(self.path, run, "crops")
        if is_empty(self.folder):
            return
        about = store_attributes(self.folder)
        if "run" not in about:
            raise InputError(f"{self.path} is no store of crops, so it is kept; name another")
        if about["run"] != run.earlier and not self._goes_with(run, about.get("table")):
            raise of_another_table(self.path, about.get("table"), "crop")
        if not run.may_replace and about["run"] != run.name:
            raise InputError(f"{self.path} is not empty; name another, or use `overwrite=True`")

    def _goes_with(self, run: Run, table: str | None) -> bool:
        if table:
            return table == table_name(run.table, self.folder)
        # A store from msljax 0.3 names no table, so it goes with one that has indices for crops.
        return any(case.columns.get("crop", "").isdecimal() for case in run.earlier_rows)

    def open(self, run: Run) -> None:
        """Opens the run's store, or makes it."""
        about = {"run": run.name, "unit": run.unit, "table": table_name(run.table, self.folder)}
        shape = per_axis("shape", self.shape, run.dim).tolist()
        self.store = CropStore(self.folder, about, len(run.cases), shape, run.structures)

    def has(self, number: int, row: Mapping[str, str]) -> bool:
        """A row counts only once its entry is on the disk, so only a lost store loses it."""
        return not self.store.is_new

    def add(self, number: int, found: Detection, made: Crop | None) -> Detection:
        """Holds the crop back, to write many at once."""
        self.waiting[number] = made
        if made and len(self.waiting) * made.image.voxels.nbytes > _MOST_HELD_BYTES:
            self.commit()
        return _with_crop(found, str(number) if made else "")

    def commit(self) -> None:
        """Writes the crops that were held back."""
        self.store.write(self.waiting)
        self.waiting = {}

    def finish(self) -> None:
        """Puts the store in the place of an earlier one."""
        self.store.finish()


def _crop_files(cropping: Cropping, image: Image, found: Detection) -> list[bytes]:
    return [nifti_bytes(part) for part in cropping(image, found) if part]


def _with_crop(found: Detection, cell: str) -> Detection:
    return dataclasses.replace(found, columns={**found.columns, "crop": cell})
