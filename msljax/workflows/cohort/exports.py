"""What detection is asked to write beside its table, and the writers that this takes."""

import dataclasses
from pathlib import Path

from msljax.errors import InputError
from msljax.workflows.cohort.crop_writers import Cropping, NiftiCropWriter, StoreWriter
from msljax.workflows.cohort.markups_writer import MarkupsWriter
from msljax.workflows.cohort.writers import Writer


@dataclasses.dataclass(frozen=True)
class Exports:
    """Where crops and markups go, and how crops are cut; see `msljax.crop`."""

    crops: Path | None = None
    slicer: Path | None = None
    margin: float = 0.0
    spacing: tuple[float, ...] | None = None
    shape: tuple[int, ...] | None = None

    def writers(self, dim: int) -> list[Writer]:
        """A new writer for each output, for a model of this dimension.

        Raises:
          InputError: the options do not fit each other or the dimension.
        """
        writers: list[Writer] = []
        cropping = Cropping(self.margin, self.spacing, self.shape)
        if self.crops:
            cropping.check(dim)
            is_store = self.crops.suffix.lower() == ".zarr"
            writers.append((StoreWriter if is_store else NiftiCropWriter)(self.crops, cropping))
        elif cropping != Cropping():
            raise InputError("--crop_margin, --crop_spacing and --crop_shape need --crops")
        if self.slicer:
            writers.append(MarkupsWriter(self.slicer))
        return writers
