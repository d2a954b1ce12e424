"""Rotation matrices in 2D and 3D, and their rotation vectors and quaternions.

A rotation vector has one component in 2D (the angle from +x toward +y) and three in 3D (axis
times angle), in radians. Quaternions are ordered (w, x, y, z).
"""

import functools
import itertools

import numpy as np
from jaxtyping import Float

from msljax.geometry.arrays import Array, matmul, namespace, norm, transpose


def freedom(dim: int) -> int:
    """The length of a rotation vector."""
    return dim * (dim - 1) // 2


def _matrix(rows: list[list[Array]]) -> Array:
    xp = namespace(rows)
    return xp.stack([xp.stack(row, -1) for row in rows], -2)


def from_quaternion(wxyz: Float[Array, "*batch 4"]) -> Float[Array, "*batch 3 3"]:
    """The rotation of a quaternion of any non-zero length."""
    unit = wxyz / norm(wxyz)[..., None]
    w, x, y, z = (unit[..., i] for i in range(4))
    return _matrix(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def to_quaternion(rotation: Float[Array, "*batch 3 3"]) -> Float[Array, "*batch 4"]:
    """The unit quaternion with w >= 0."""
    xp = namespace(rotation)
    (a, b, c), (d, e, f), (g, h, i) = ([rotation[..., r, k] for k in range(3)] for r in range(3))
    # This is 4 q qᵀ. Every row is a multiple of q; the one with the largest diagonal is stable.
    outer = _matrix(
        [
            [1 + a + e + i, h - f, c - g, d - b],
            [h - f, 1 + a - e - i, b + d, c + g],
            [c - g, b + d, 1 - a + e - i, f + h],
            [d - b, c + g, f + h, 1 - a - e + i],
        ]
    )
    best = xp.diagonal(outer, axis1=-2, axis2=-1).argmax(-1)
    row = xp.take_along_axis(outer, best[..., None, None], -2)[..., 0, :]
    return row / norm(row)[..., None] * xp.where(row[..., :1] < 0, -1, 1)


def from_vector(vector: Float[Array, "*batch freedom"]) -> Float[Array, "*batch dim dim"]:
    """The exponential map."""
    xp = namespace(vector)
    if vector.shape[-1] == 1:
        cos, sin = xp.cos(vector[..., 0]), xp.sin(vector[..., 0])
        return _matrix([[cos, -sin], [sin, cos]])
    angle = norm(vector)[..., None]
    return from_quaternion(
        xp.concatenate([xp.cos(angle / 2), vector * (xp.sin(angle / 2) / angle)], -1)
    )


def to_vector(rotation: Float[Array, "*batch dim dim"]) -> Float[Array, "*batch freedom"]:
    """The logarithm: the shortest rotation vector."""
    xp = namespace(rotation)
    if rotation.shape[-1] == 2:
        return xp.arctan2(rotation[..., 1, :1], rotation[..., 0, :1])
    wxyz = to_quaternion(rotation)
    sine = norm(wxyz[..., 1:])[..., None]
    return wxyz[..., 1:] * (2 * xp.arctan2(sine, wxyz[..., :1]) / sine)


def angle_between(a: Float[Array, "... dim dim"], b: Float[Array, "... dim dim"]) -> Array:
    """The angle of the rotation that takes `a` to `b`, in radians from 0 to π."""
    return norm(to_vector(matmul(transpose(a), b)))


def mean(rotations: Float[np.ndarray, "count dim dim"]) -> Float[np.ndarray, "dim dim"]:
    """The rotation nearest to the mean matrix, so 179° and -179° average to 180°. Host only."""
    u, _, vt = np.linalg.svd(rotations.mean(0))
    u[:, -1] *= np.sign(np.linalg.det(u @ vt))
    return u @ vt


def cover(
    rotations: Float[np.ndarray, "count dim dim"], radius: float
) -> Float[np.ndarray, "chosen dim dim"]:
    """A small subset that has a member within `radius` radians of each rotation. Host only."""
    flat = rotations.reshape(len(rotations), -1).astype(np.float32)
    # The trace of AᵀB is 2 cos(angle), plus 1 in 3D.
    near = flat @ flat.T >= 2 * np.cos(radius) + rotations.shape[-1] - 2
    gain, is_open, chosen = near.sum(0), np.ones(len(flat), bool), []
    while is_open.any():
        chosen.append(gain.argmax())
        covered = near[chosen[-1]] & is_open
        gain -= near[covered].sum(0)
        is_open &= ~covered
    return rotations[chosen]


@functools.cache
def axis_relabellings(dim: int) -> Float[np.ndarray, "count dim dim"]:
    """The rotations that only permute and negate axes (4 in 2D, 24 in 3D), identity first."""
    signed = [
        np.eye(dim)[:, order] * signs
        for order in itertools.permutations(range(dim))
        for signs in itertools.product((1, -1), repeat=dim)
    ]
    return np.stack([matrix for matrix in signed if np.linalg.det(matrix) > 0])


def half_turns(dim: int) -> Float[np.ndarray, "count dim dim"]:
    """The identity and the rotations by 180° about box axes, which keep the sides' order."""
    return np.stack([matrix for matrix in axis_relabellings(dim) if matrix.diagonal().all()])


def evenly(dim: int, count: int) -> Float[np.ndarray, "count dim dim"]:
    """Rotations that cover all orientations evenly.

    They are equal steps in 2D, and a super-Fibonacci spiral (Alexa, 2022) in 3D.
    """
    if dim == 2:
        return np.asarray(from_vector(2 * np.pi * np.arange(count)[:, None] / count))
    along = np.arange(count) + 0.5
    # The two periods are √2 and the root of ψ⁴ = ψ + 4.
    first, second = (np.exp(2j * np.pi * along / period) for period in (2**0.5, 1.533751168755204))
    pairs = np.stack([np.sqrt(along / count) * first, np.sqrt(1 - along / count) * second], 1)
    return np.asarray(from_quaternion(pairs.view(float)))
