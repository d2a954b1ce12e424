"""The case table's columns, and a pose as their numbers."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from msljax.geometry import Pose, rotations
from msljax.io.tables.sheets import column_name

KEY = ("image", "series", "frame")
SPACING = ("spacing", "spacing_x", "spacing_y")
MASK = ("mask", "mask_values")
RESULT = ("unit", "confidence", "status", "reason", "message")
STATUSES = ("ok", "review", "absent", "error")
UNITS = ("mm", "px")
WRITTEN_BY_DETECT = (*RESULT, "crop")
"""These are common words, so a table may also have such columns of the user's own."""

_LANDMARK = re.compile(r"landmark_(.+)_[xyz]")
_MEASURE = re.compile(
    r"volume(?:_.+)?_(?:ml|px)|area(?:_.+)?_(?:mm2|px)|perimeter(?:_.+)?_(?:mm|px)"
)


def vector(stem: str, dim: int) -> list[str]:
    """The columns of a point or size."""
    return [f"{stem}_{axis}" for axis in "xyz"[:dim]]


def box(dim: int) -> list[str]:
    """The columns of a box."""
    turn = ["angle_deg"] if dim == 2 else [f"quat_{part}" for part in "wxyz"]
    return vector("center", dim) + turn + vector("size", dim)


def landmark_of(column: str) -> str | None:
    """The landmark that a column belongs to, if any."""
    match = _LANDMARK.fullmatch(column)
    return match[1] if match else None


def measures(titles: Sequence[str]) -> list[str]:
    """The columns in which `detect` has written its measures.

    They stand between the box and `confidence`. A column of the user's own comes after that, so a
    `volume_ml` that was measured elsewhere is never taken for ours.
    """
    if "center_x" not in titles or "confidence" not in titles:
        return []
    between = titles[titles.index("center_x") : titles.index("confidence")]
    return list(filter(_MEASURE.fullmatch, between))


def structure_of(measure: str) -> str:
    """The NAME of `volume_NAME_ml` and the like, which is empty for an only structure."""
    return "_".join(measure.split("_")[1:-1])


def is_path(column: str, cell: str) -> bool:
    """Whether a cell besides the image's names a file. A crop may be an index in a store."""
    return bool(cell) and (column == "mask" or (column == "crop" and cell.endswith(".nii.gz")))


def canonical(title: str) -> str:
    """The name of a column of ours however it was typed; any other title as it is."""
    name = column_name(title)
    if landmark_of(title):
        return title  # written exactly, so the capitals in `landmark_LV_x` are meant
    ours = (*KEY, "group", *SPACING, *MASK, "undirected", *WRITTEN_BY_DETECT, *box(2), *box(3))
    return name if name in ours or landmark_of(name) else title


def names(titles: Sequence[str], results: Collection[str]) -> list[str]:
    """A header's `canonical` names, with the user's own `Status`, `Unit` and so on as they are.

    Args:
      titles: as written.
      results: those of `WRITTEN_BY_DETECT` that have their msljax meaning in this table.
    """

    def is_users(name: str) -> bool:
        # `detect` writes its titles exactly, and the user's beside them as they came.
        is_beside_ours = name in titles or (name == "crop" and "status" in titles)
        return name in WRITTEN_BY_DETECT and (name not in results or is_beside_ours)

    return [title if is_users(canonical(title)) else canonical(title) for title in titles]


def set_apart(cells: Mapping[str, str], taken: Collection[str]) -> dict[str, str]:
    """The user's cells, with `input_` in front of each title that `detect` needs for itself."""
    renamed = {}
    for title, text in cells.items():
        free = title
        while title in taken and (free in cells or free in renamed):
            free = f"input_{free}"
        renamed[free] = text
    return renamed


def pose_from_numbers(numbers: np.ndarray, dim: int) -> Pose:
    """The pose whose `box` columns hold these numbers."""
    turn = numbers[dim:-dim]
    rotation = (
        rotations.from_vector(np.radians(turn)) if dim == 2 else rotations.from_quaternion(turn)
    )
    return Pose(numbers[:dim], rotation, numbers[-dim:])


def numbers_from_pose(pose: Pose) -> np.ndarray:
    """The inverse of `pose_from_numbers`."""
    rotation = np.asarray(pose.rotation, float)
    turn = (
        np.degrees(rotations.to_vector(rotation))
        if pose.dim == 2
        else rotations.to_quaternion(rotation)
    )
    return np.concatenate([pose.center, turn, pose.size])
