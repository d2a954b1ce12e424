"""The case table's columns, and a pose as their numbers."""

import re

import numpy as np

from msljax.geometry import Pose, rotations
from msljax.io.sheets import column_name

KEY = ("image", "series", "frame")
SPACING = ("spacing", "spacing_x", "spacing_y")
MASK = ("mask", "mask_values")
RESULT = ("unit", "confidence", "status", "reason", "message")
STATUSES = ("ok", "review", "absent", "error")

_LANDMARK = re.compile(r"landmark_(.+)_[xyz]")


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


def is_path(column: str, cell: str) -> bool:
    """Whether a cell besides the image's names a file. A crop may be an index in a store."""
    return bool(cell) and (column == "mask" or (column == "crop" and not cell.isdecimal()))


def canonical(title: str) -> str:
    """The name of a column of ours however it was typed; any other title as it is."""
    name = column_name(title)
    if landmark_of(title):
        return title  # written exactly, so the capitals in `landmark_LV_x` are meant
    ours = (*KEY, "group", *SPACING, *MASK, "undirected", "crop", *RESULT, *box(2), *box(3))
    return name if name in ours or landmark_of(name) else title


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
