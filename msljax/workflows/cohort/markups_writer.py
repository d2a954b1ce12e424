"""Writing a run's boxes as 3D Slicer markups, which people then correct in place."""

from collections.abc import Mapping
from pathlib import Path

from msljax.cases import Detection
from msljax.imaging import Image
from msljax.io.labels.markups import as_slicer_places, markups_text
from msljax.workflows.cohort.writers import EditableWriter, Run


class MarkupsWriter(EditableWriter):
    """A `.mrk.json` file for each box."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "markups", _markups_file)

    def open(self, run: Run) -> None:
        """Names the files."""
        self.names = [f"{stem}.mrk.json" for stem in run.stems]

    def has(self, number: int, row: Mapping[str, str]) -> bool:
        """Always, since a person may have deleted the file of a wrong box on purpose."""
        return True

    def add(self, number: int, found: Detection, made: bytes | None) -> Detection:
        """Writes the markups, or removes those of an earlier box which the row no longer has."""
        if found.status != "error":
            self.update(self.names[number], made)
        return found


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
