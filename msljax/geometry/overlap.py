"""The exact overlap of two rotated boxes (2009 paper, section 6.1), with fixed shapes.

Polygons are arrays `[values, vertices, *batch]`. The first two values are coordinates in the
polygon's own plane, and the others are the coordinates in the second box's frame.
"""

import numpy as np
from jaxtyping import Float

from msljax.geometry.arrays import Array, matmul, namespace, transpose
from msljax.geometry.pose import Pose

_SQUARE = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]]) / 2


def overlap(a: Pose, b: Pose) -> Float[Array, "..."]:
    """The area or volume of the intersection over that of the union. Batch axes broadcast."""
    xp = namespace(a, b)
    center = xp.moveaxis(b.to_box(a.center[..., None, :])[..., 0, :], -1, 0)
    sides = matmul(transpose(b.rotation), a.rotation) * a.size[..., None, :] / b.size[..., None]
    sides = xp.moveaxis(sides, (-1, -2), (0, 1))  # a's sides in b's frame
    whole_a, whole_b = a.size.prod(-1), b.size.prod(-1)
    if a.dim == 2:
        shared = _triangles(_within(_face(center, *sides), (0, 1))).sum(0) * whole_a
    else:
        shared = _volume_inside(center, sides) * whole_b
    return xp.clip(shared / (whole_a + whole_b - shared), 0, 1)


def _volume_inside(center: Array, sides: Array) -> Array:
    """The part of a parallelepiped that is in the unit cube, by the divergence theorem.

    The field is (x clamped to the cube, 0, 0) where y and z are in the cube, and 0 elsewhere. It
    needs only this solid's faces, so faces that the two boxes share are no special case.
    """
    xp = namespace(center, sides)
    normal, first, second = (
        xp.moveaxis(xp.concatenate([xp.roll(sides, -n, 0)] * 2), 0, 1) for n in range(3)
    )
    outward = np.repeat([1, -1], 3).reshape(6, *(1,) * (center.ndim - 1))
    middle = center[:, None] + outward * normal / 2
    faces = _within(_face(middle, first, second), (1, 2))

    def beyond(level: float) -> Array:
        """The integral of max(x - level, 0) over each face."""
        polygon = _clipped(faces, faces[2] - level)
        height = (polygon[2] + xp.roll(polygon[2], -1, 0) + middle[0]) / 3 - level
        return (_triangles(polygon) * height).sum(0)

    flux = outward * (first[1] * second[2] - first[2] * second[1])
    return (flux * (beyond(-0.5) - beyond(0.5))).sum(0)


def _face(middle: Array, first: Array, second: Array) -> Array:
    xp = namespace(middle, first)
    own = _SQUARE.reshape(2, 4, *(1,) * (middle.ndim - 1))
    placed = middle[:, None] + own[0] * first[:, None] + own[1] * second[:, None]
    return xp.concatenate([xp.broadcast_to(own, (2, *placed.shape[1:])), placed])


def _within(polygon: Array, axes: tuple[int, int]) -> Array:
    for axis in axes:
        for sign in (1, -1):
            polygon = _clipped(polygon, 0.5 - sign * polygon[2 + axis])
    return polygon


def _clipped(polygon: Array, depth: Array) -> Array:
    """The part where a linear function, given at the vertices, is not negative.

    Each edge gives two vertices. Those that are cut off move onto the cut, where they add no area.
    """
    xp = namespace(polygon)
    inside, next_depth = depth >= 0, xp.roll(depth, -1, 0)
    crosses = inside != (next_depth >= 0)
    share = xp.where(crosses, depth / xp.where(crosses, depth - next_depth, 1), 0)
    crossing = polygon + share * (xp.roll(polygon, -1, 1) - polygon)
    on_cut = (crossing * crosses).sum(1, keepdims=True) / xp.maximum(crosses.sum(0), 1)
    start = xp.where(inside, polygon, on_cut)
    pairs = xp.stack([start, xp.where(crosses, crossing, start)], 2)
    return pairs.reshape(len(polygon), -1, *depth.shape[1:])


def _triangles(polygon: Array) -> Array:
    """The signed area between the plane's origin and each edge."""
    following = namespace(polygon).roll(polygon[:2], -1, 1)
    return (polygon[0] * following[1] - polygon[1] * following[0]) / 2
