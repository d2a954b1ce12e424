"""What detection is asked to write beside its table, and the writers that this takes."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msljax.errors import InputError
from msljax.imaging.structures import Structure
from msljax.io.files import resolved
from msljax.io.labels.mask_encoding import check_format
from msljax.workflows.cohort.crop_writers import Cropping, NiftiCropWriter, StoreWriter
from msljax.workflows.cohort.markups_writer import MarkupsWriter
from msljax.workflows.cohort.mask_writer import MaskWriter
from msljax.workflows.cohort.writers import Writer


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The outputs beside the table, under the names of the command's flags.

    Attributes:
      crops: a folder for crops, or a Zarr store.
      crop_margin: see `msljax.crop`.
      crop_spacing: see `msljax.crop`.
      crop_shape: see `msljax.crop`.
      slicer: a folder for 3D Slicer markups.
      masks: a folder for label maps.
      mask_format: "nifti", "png" or "seg.nrrd". By default, pictures get PNG and all else NIfTI.
      boxes_only: skip the boundary stage, so that there are neither masks nor measures.
    """

    crops: Path | None = None
    crop_margin: float = 0.0
    crop_spacing: tuple[float, ...] | None = None
    crop_shape: tuple[int, ...] | None = None
    slicer: Path | None = None
    masks: Path | None = None
    mask_format: str | None = None
    boxes_only: bool = False

    @property
    def image_folders(self) -> list[Path]:
        """Those that get files which a search for scans must pass over."""
        return [resolved(folder) for folder in (self.crops, self.masks) if folder]

    def writers(self, dim: int, structures: Sequence[Structure]) -> list[Writer]:
        """A new writer for each output, for a model of this dimension and these structures.

        Raises:
          InputError: the options do not fit each other or the model.
        """
        writers: list[Writer] = []
        cropping = Cropping(self.crop_margin, self.crop_spacing, self.crop_shape)
        if self.crops:
            cropping.check(dim)
            is_store = self.crops.suffix.lower() == ".zarr"
            writers.append((StoreWriter if is_store else NiftiCropWriter)(self.crops, cropping))
        elif cropping != Cropping():
            raise InputError("`crop_margin=`, `crop_spacing=` and `crop_shape=` need `crops=`")
        if self.slicer:
            writers.append(MarkupsWriter(self.slicer))
        if self.masks:
            self._check_masks(dim, structures)
            writers.append(MaskWriter(self.masks, self.mask_format))
        elif self.mask_format:
            raise InputError("`mask_format=` needs `masks=`")
        return writers

    def _check_masks(self, dim: int, structures: Sequence[Structure]) -> None:
        if self.boxes_only:
            raise InputError("`boxes_only=True` makes no masks; leave out either it or `masks=`")
        if not structures:
            raise InputError(
                "this model finds boxes only; leave out `masks=`, "
                "or train one on a table with a `mask` column"
            )
        if self.mask_format:
            check_format(self.mask_format, dim, structures)
        if self.crops:
            outer, inner = sorted(self.image_folders)
            if inner.is_relative_to(outer):
                raise InputError("give `masks=` and `crops=` two folders, neither inside the other")
