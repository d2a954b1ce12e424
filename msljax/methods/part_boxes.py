"""The part model of the 2009 paper, section 2: square boxes made from landmarks. Host only."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from msljax.errors import InputError
from msljax.geometry import Pose, mean_side, rotations
from msljax.methods.fingerprint import Fingerprint
from msljax.stages import Symmetry

# A part's side is at least this share of the object's mean side, or it would show too little.
_LEAST_SIDE = 0.2


def declared_parts(parts: str | Sequence[str], names: Sequence[str]) -> list[tuple[int, ...]]:
    """The landmarks of each part in a text such as "apex,annulus_a+annulus_b", by their numbers.

    Raises:
      InputError: a part is not one or two of these landmarks, or a landmark is used twice.
    """
    numbers = {name.lower(): number for number, name in enumerate(names)}
    declared: list[tuple[int, ...]] = []
    for part in parts.split(",") if isinstance(parts, str) else parts:
        words = [word.strip().lower() for word in str(part).split("+")]
        if len(words) > 2 or not set(words) <= set(numbers):
            raise InputError(
                f"`parts=`: {part!r} is not a landmark, or two joined by +; "
                f"the table's landmarks are: {', '.join(names) or 'none'}"
            )
        declared.append(tuple(numbers[word] for word in words))
    used = [number for part in declared for number in part]
    if len(set(used)) < len(used):
        raise InputError("`parts=`: each landmark can be in one part only, and only once")
    return declared


def part_boxes(
    pose: Pose, landmarks: Float[np.ndarray, "cases landmarks dim"], parts: Sequence[Sequence[int]]
) -> list[Pose]:
    """Each part's square or cube in every case. Its centre is NaN where a landmark is missing.

    With two landmarks, the line between them is an axis of the box and gives its side. The box is
    rotated from the object's axes by the least angle that achieves this.

    With one landmark, the box is centred on it and has the object's axes. Its side is half the
    distance to the mean of the other parts, or if there are none, half the object's longest side.
    """
    centers = [landmarks[:, list(part)].mean(1) for part in parts]
    least = _LEAST_SIDE * np.exp(np.log(pose.size).mean(1))
    boxes = []
    for number, part in enumerate(parts):
        rotation, others = np.asarray(pose.rotation), centers[:number] + centers[number + 1 :]
        if len(part) == 2:
            chord = landmarks[:, part[1]] - landmarks[:, part[0]]
            side, rotation = np.linalg.norm(chord, axis=1), _along(rotation, chord)
        else:
            side = pose.size.max(1) / 2
            if others:
                half = np.linalg.norm(np.mean(others, 0) - centers[number], axis=1) / 2
                side = np.where(np.isnan(half), side, half)
        size = np.maximum(side, least)[:, None].repeat(pose.dim, 1)
        boxes.append(Pose(centers[number], rotation, size))
    return boxes


def part_fingerprint(
    fingerprint: Fingerprint, box: Pose, part: Sequence[int]
) -> tuple[Fingerprint, np.ndarray]:
    """The fingerprint from which a part's detector is trained, and the cases that are in it."""
    cases = np.flatnonzero(np.isfinite(box.center).all(1))
    symmetry, swaps = Symmetry(), fingerprint.symmetry.swaps
    if fingerprint.symmetry.mirror is not None and {swaps[n] for n in part} == set(part):
        symmetry = Symmetry(
            False, fingerprint.symmetry.mirror, tuple(part.index(swaps[n]) for n in part)
        )
    own = dataclasses.replace(
        fingerprint,
        pose=box[cases],
        landmarks=fingerprint.landmarks[cases][:, list(part)],
        images=[fingerprint.images[case] for case in cases.tolist()],
        symmetry=symmetry,
        whole_side=mean_side(fingerprint.pose.size),
    )
    return own, cases


def _along(rotation: np.ndarray, chord: Float[np.ndarray, "cases dim"]) -> np.ndarray:
    """Each orientation, rotated so that the box axis usually nearest to the chord lies on it."""
    own = (chord[:, None] @ rotation)[:, 0] / (np.linalg.norm(chord, axis=1)[:, None] + 1e-12)
    own = np.nan_to_num(own)
    usual = own.sum(0)
    axis = np.copysign(np.arange(len(usual)) == abs(usual).argmax(), usual)
    sine = np.cross(axis, own) if len(axis) == 3 else own @ [[-axis[1]], [axis[0]]]
    length = np.linalg.norm(sine, axis=1, keepdims=True)
    vector = sine / (length + 1e-12) * np.arctan2(length, own @ axis[:, None])
    return np.asarray(rotation @ rotations.from_vector(vector))
