"""Writing a run's boxes as 3D Slicer markups, which people then correct in place."""

import warnings
from collections.abc import Mapping
from pathlib import Path

from msljax.cases import Detection
from msljax.imaging import Image
from msljax.io.labels.markups import as_slicer_places, markups_text
from msljax.workflows.cohort.writers import FolderWriter


class MarkupsWriter(FolderWriter):
    """A `.mrk.json` file for each box. Only this table's own, unchanged files are replaced."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, ".mrk.json", _markups_file)
        self.kept: list[str] = []

    def has(self, number: int, row: Mapping[str, str]) -> bool:
        """Always, since a person may have deleted the file of a wrong box on purpose."""
        return True

    def add(self, number: int, found: Detection, made: bytes | None) -> dict[str, str]:
        """Writes the markups, or removes those of an earlier box which the row no longer has."""
        name = self.names[number]
        file = self.folder / name
        if found.status == "error":
            return {}
        if file.exists() and not self.ledger.is_own(name):
            if not file.is_file() or file.read_bytes() != made:
                self.kept.append(name)
        elif made:
            self.ledger.write(name, made)
        else:
            file.unlink(missing_ok=True)
        return {}

    def finish(self) -> None:
        """Tells of the files that do not show the table's boxes."""
        if self.kept:
            warnings.warn(
                "markups that were edited, or not written for this table, are kept as they are: "
                f"{len(self.kept)}, such as {self.path / self.kept[0]}; "
                "to get the new boxes, delete them or name another folder",
                stacklevel=1,
            )


def _markups_file(image: Image, found: Detection) -> bytes:
    assert found.pose is not None
    shown = as_slicer_places(image, found.image)
    text = markups_text(
        shown,
        found.pose,
        found.landmarks,
        status=found.status,
        reason=found.reason,
        undirected=found.undirected,
    )
    return text.encode()
