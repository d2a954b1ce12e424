"""Oriented boxes as four corners in a text file: YOLO-OBB and DOTA. They have no direction."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msljax.errors import InputError
from msljax.geometry import Pose, rotations
from msljax.imaging import Image

SUFFIXES = (".txt",)

_MOST_FRACTION = 3.0  # a YOLO corner may lie outside the picture, but not this many widths away
_RECTANGULAR = 0.2  # of the diagonal: how far a corner may be from the fitted box's


def read_corners(path: Path, image: Image, classes: Sequence[str]) -> list[Pose]:
    """The boxes of these classes, or all of them. Corners outside the picture are not clipped.

    YOLO-OBB lines are a class and fractions of the picture; DOTA lines are pixels and a class. Both
    count from the picture's outer corner. A file without such a box says that there is none.
    """
    if image.dim != 2:
        raise InputError("YOLO-OBB and DOTA boxes are 2D, and the image is a volume")
    boxes = []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        words = line.split()
        if not words or ":" in words[0]:  # DOTA's header has lines such as "gsd:0.5"
            continue
        if len(words) not in (8, 9, 10):
            raise InputError(f"line {number} has {len(words)} values, and no box of four corners")
        if len(words) > 8 and _are_fractions(words[1:9]):
            name = words[0]
            pixels = np.reshape(np.array(words[1:9], float), (4, 2)) * image.voxels.shape
        elif len(words) == 9 and words[8].replace(".", "").isdecimal():
            raise InputError(
                f"line {number} has a class first, as in YOLO-OBB, but pixels; give fractions"
            )
        else:
            name, pixels = "".join(words[8:9]), np.array(words[:8], float).reshape(4, 2)
        if not classes or name in classes:
            boxes.append(_box(image.to_world(pixels - 0.5), number))
    return boxes


def _are_fractions(words: list[str]) -> bool:
    try:
        return bool(abs(np.array(words, float)).max() < _MOST_FRACTION)
    except ValueError:
        return False


def _box(corners: np.ndarray, line: int) -> Pose:
    """The rectangle nearest to four corners that go round in either sense."""
    a, b, c, d = corners @ [1, 1j]
    first, second = (b - a + c - d) / 2, (d - a + c - b) / 2
    angle = np.angle(first**2 - second**2) / 2
    rotation = np.asarray(rotations.from_vector(np.array([angle])))
    center = corners.mean(0)
    spans = abs((corners - center) @ rotation)
    size = 2 * spans.mean(0)
    if not (size.min() > 0 and abs(spans - size / 2).max() <= _RECTANGULAR * np.linalg.norm(size)):
        raise InputError(f"the corners in line {line} do not go round a rectangle")
    return Pose(center, rotation, size)
