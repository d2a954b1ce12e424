"""All crops of a run as one Zarr 3 group, through tensorstore.

Entry n belongs to row n of the table, from 0. `crops` and `affine` are NaN and `row` is -1 wherever
nothing was written, so a half-written store cannot pass for a whole one. The array `masks` is there
only if the run made masks.
"""

import json
import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.imaging import Image
from msljax.imaging.structures import Structure
from msljax.io.files import scratch_beside, write_whole

FORMAT_VERSION = 1

_ENTRIES_IN_A_CHUNK = 1024  # of the small arrays; each crop is a chunk of its own


class Crop(NamedTuple):
    """An image's crop, and on the same grid that of its mask, if it has one."""

    image: Image
    mask: Image | None


def store_attributes(path: Path) -> dict[str, Any]:
    """The `run`, `unit` and `table` that a store was made for. Empty if there is no store."""
    try:
        return dict(json.loads((path / "zarr.json").read_bytes())["attributes"]["msljax"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


class CropStore:
    """A run's store. One from another run is replaced only by `finish`."""

    def __init__(
        self,
        path: Path,
        attributes: Mapping[str, str],
        count: int,
        shape: Sequence[int],
        structures: Sequence[Structure],
    ) -> None:
        self.path = self.folder = path.resolve()
        if path.exists() and store_attributes(path).get("run") != attributes["run"]:
            self.folder = self.path.with_name(f".{self.path.name}.partial")
        self.is_new = store_attributes(self.folder).get("run") != attributes["run"]
        if self.is_new:
            about = {"format_version": FORMAT_VERSION, "structures": dict(structures), **attributes}
            group = {"zarr_format": 3, "node_type": "group", "attributes": {"msljax": about}}
            shutil.rmtree(self.folder, ignore_errors=True)
            with scratch_beside(self.folder) as scratch:
                write_whole(scratch / "store/zarr.json", json.dumps(group).encode())
                (scratch / "store").rename(self.folder)
        side = len(shape) + 1
        self.crops = self._array("crops", count, 1, tuple(shape), "float32", math.nan)
        self.affine = self._array(
            "affine", count, _ENTRIES_IN_A_CHUNK, (side, side), "float64", math.nan
        )
        self.row = self._array("row", count, _ENTRIES_IN_A_CHUNK, (), "int64", -1)
        self.masks = None
        if structures:
            dtype = np.result_type(*(np.min_scalar_type(own.value) for own in structures))
            self.masks = self._array("masks", count, 1, tuple(shape), dtype.name, 0)

    def _array(
        self, name: str, count: int, chunk: int, entry: tuple[int, ...], dtype: str, fill: float
    ) -> Any:
        import tensorstore

        metadata = {
            "data_type": dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [chunk, *entry]}},
            "fill_value": "NaN" if math.isnan(fill) else fill,
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "zstd"}],
        }
        store = {"driver": "file", "path": f"{self.folder / name}/"}
        spec = {"driver": "zarr3", "kvstore": store, "metadata": metadata}
        if (self.folder / name / "zarr.json").exists():
            opened = _done(tensorstore.open(spec))
            return _done(opened.resize(exclusive_max=[count, *entry]))
        return _done(tensorstore.open(spec, create=True, shape=[count, *entry]))

    def write(self, crops: dict[int, Crop | None]) -> None:
        """Has these entries on the disk, `row` last. None clears an entry."""
        numbers = np.array(list(crops), np.int64)
        if not numbers.size:
            return
        writes = [
            self.crops[n].write(c.image.voxels if c else np.float32("nan"))
            for n, c in crops.items()
        ]
        none = np.full(self.affine.shape[1:], np.nan)
        writes.append(
            self.affine[numbers].write([c.image.affine if c else none for c in crops.values()])
        )
        if self.masks is not None:
            for number, crop in crops.items():
                voxels = np.asarray(crop.mask.voxels if crop and crop.mask else 0)
                writes.append(self.masks[number].write(voxels.astype(self.masks.dtype.name)))
        for write in writes:
            _done(write)
        _done(
            self.row[numbers].write(np.where([c is not None for c in crops.values()], numbers, -1))
        )

    def finish(self) -> None:
        """Puts the store in the place of an earlier one."""
        if self.folder != self.path:
            with scratch_beside(self.path) as scratch:
                self.path.rename(scratch / "earlier")
                self.folder.rename(self.path)


def _done(future: Any) -> Any:
    try:
        return future.result()
    except ValueError as error:  # as tensorstore reports a full disk
        cause = str(error).partition(" [")[0]
        raise InputError(
            f"cannot write the crops: {cause}; mend that, and use `resume=True`"
        ) from error
