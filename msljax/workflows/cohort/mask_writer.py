"""Writing a run's masks, into a folder that may also hold masks that people drew or corrected."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from msljax.cases import Detection
from msljax.imaging import Image
from msljax.io.labels.mask_encoding import SUFFIXES, default_format, mask_bytes
from msljax.workflows.cohort.writers import (
    EditableWriter,
    Run,
    check_outside_inputs,
    has_box,
    of_another_table,
)


class MaskWriter(EditableWriter):
    """A label map for each box, named in the `mask` column."""

    def __init__(self, path: Path, mask_format: str | None) -> None:
        super().__init__(path, "masks", functools.partial(_mask_file, mask_format))
        self.mask_format = mask_format

    def check(self, run: Run) -> None:
        """Also refuses a folder with inputs, or with another table's masks in the way."""
        super().check(run)
        check_outside_inputs(self.path, run, "masks")
        self.stems, self.names = run.stems, []
        for stem, case in zip(run.stems, run.cases, strict=True):
            default = default_format(Path(str(case.image)), run.dim, run.structures)
            self.names.append(name := stem + SUFFIXES[self.mask_format or default])
            table = self.ledger.table_of(name)
            if table not in (None, self.ledger.table) and (self.folder / name).exists():
                raise of_another_table(self.path, table, "mask")

    def has(self, number: int, row: Mapping[str, str]) -> bool:
        """Whether the row's mask is still there, corrected or not."""
        is_there = row.get("mask") and (self.folder / self.names[number]).exists()
        return bool(is_there) or not has_box(row)

    def add(self, number: int, found: Detection, made: bytes | None) -> Detection:
        """Writes the mask. A row does not name a file that was kept, since that is not its mask."""
        if found.status == "error":
            return found
        name = self.names[number]
        is_written = self.update(name, made)
        for other in {self.stems[number] + suffix for suffix in SUFFIXES.values()} - {name}:
            if self.ledger.is_own(other):  # an earlier run's, in another format
                (self.folder / other).unlink()
        return dataclasses.replace(found, mask=self.folder / name if is_written else None)


def _mask_file(mask_format: str | None, image: Image, found: Detection) -> bytes:
    assert isinstance(found.mask, Image)
    source = Path(str(found.image))
    mask_format = mask_format or default_format(source, image.dim, found.structures)
    return mask_bytes(found.mask, found.structures, source, mask_format)
