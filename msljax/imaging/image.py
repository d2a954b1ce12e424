"""An image with its place in the world."""

import dataclasses
import functools
from typing import Any, Literal, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from msljax.errors import InputError
from msljax.geometry.arrays import is_traced

MAX_VOXELS = 2**30
"""The most voxels in one frame: twice a whole-body CT of 512 × 512 × 2000."""

Unit: TypeAlias = Literal["mm", "px"]
Spacing: TypeAlias = float | tuple[float, ...]


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Image:
    """A 2D or 3D scalar image. `voxels[i, j(, k)]` lies at `affine @ [i, j(, k), 1]`.

    It is a pytree. Under `jit` its voxels may be traced, and the affine of a crop is traced too.

    Attributes:
      voxels: real numbers in the source's units. A picture is indexed (x, y).
      affine: world from voxel, 3 × 3 or 4 × 4, kept in float64.
      unit: "mm", or "px" where no spacing is known.
      plane: for a 2D image that its file places in the patient, the 4 × 4 matrix that takes
        (x, y, 0) to RAS millimetres.
    """

    voxels: np.ndarray
    affine: np.ndarray
    unit: Unit = "mm"
    plane: np.ndarray | None = None

    def __post_init__(self) -> None:
        voxels = self.voxels if is_traced(self.voxels) else np.asarray(self.voxels)
        affine = self.affine if is_traced(self.affine) else np.asarray(self.affine, np.float64)
        if voxels.ndim not in (2, 3) or not voxels.size or voxels.dtype.kind not in "buif":
            raise InputError(
                "an image is a 2D or 3D array of real numbers, "
                f"not {voxels.dtype} of shape {voxels.shape}"
            )
        if affine.shape != (voxels.ndim + 1,) * 2:
            raise InputError(
                f"a {voxels.ndim}D image needs an affine of shape {(voxels.ndim + 1,) * 2}, "
                f"not {affine.shape}"
            )
        if not is_traced(affine) and _inverse(affine.tobytes(), len(affine)) is None:
            raise InputError("the affine is singular or not finite; correct the image's geometry")
        if self.unit not in ("mm", "px"):
            raise InputError(f"the unit is 'mm' or 'px', not {self.unit!r}")
        object.__setattr__(self, "voxels", voxels)
        object.__setattr__(self, "affine", affine)

    def tree_flatten(self) -> tuple[tuple[Any, ...], Unit]:
        """For JAX."""
        return (self.voxels, self.affine, self.plane), self.unit

    @classmethod
    def tree_unflatten(cls, unit: Unit, leaves: tuple[Any, ...]) -> "Image":
        """For JAX. Nothing is checked, since the leaves may be batched, or no arrays at all."""
        image = object.__new__(cls)
        vars(image).update(zip(("voxels", "affine", "plane"), leaves, strict=True), unit=unit)
        return image

    @classmethod
    def from_pixels(cls, rows_by_columns: ArrayLike, spacing: Spacing | None = None) -> "Image":
        """A picture from the usual array, with `spacing` in mm per pixel: one number, or (x, y)."""
        pixels: Any = rows_by_columns if is_traced(rows_by_columns) else np.asarray(rows_by_columns)
        if pixels.ndim != 2:
            raise InputError(f"expected grey pixels in rows and columns, not shape {pixels.shape}")
        return cls.from_spacing(pixels.T, spacing)

    @classmethod
    def from_spacing(cls, voxels: np.ndarray, spacing: Spacing | None) -> "Image":
        """An image on the world's axes from the origin; in pixels if `spacing` is None."""
        given, dim = np.asarray(1.0 if spacing is None else spacing, float), voxels.ndim
        steps = given.ravel().tolist()
        if given.shape not in ((), (1,), (dim,)) or not all(0 < step < np.inf for step in steps):
            raise InputError(f"spacing is 1 or {dim} positive numbers of mm, not {spacing}")
        affine = np.diag(steps * (dim // len(steps)) + [1.0])
        return cls(voxels, affine, "px" if spacing is None else "mm")

    @property
    def dim(self) -> int:
        """2 or 3."""
        return self.voxels.ndim

    @property
    def spacing(self) -> np.ndarray:
        """The distance between neighbours along each array axis."""
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    @property
    def field_of_view(self) -> np.ndarray:
        """The image's length along each array axis."""
        return self.spacing * self.voxels.shape

    @property
    def edges(self) -> np.ndarray:
        """The image as a solid: its edge along each array axis, as a column of world lengths."""
        return self.affine[:-1, :-1] * self.voxels.shape

    @property
    def patient_from_world(self) -> np.ndarray:
        """The 4 × 4 matrix to RAS. A picture lies where viewers put it: its pixels are LPS mm."""
        if self.dim == 3:
            return np.eye(4)
        if self.plane is not None:
            return self.plane
        matrix = np.eye(4)
        matrix[:2, [0, 1, 3]] = -np.linalg.inv(self.affine)[:2]
        return matrix

    def mirrored(self, axis: int) -> "Image":
        """The same voxels, with this world coordinate negated."""
        signs = np.where(np.arange(self.dim + 1) == axis, -1, 1)
        return Image(self.voxels, signs[:, None] * self.affine, self.unit)

    def contains(self, world_points: ArrayLike) -> np.ndarray:
        """Whether each point lies in some voxel."""
        half = np.divide(self.voxels.shape, 2)
        return np.asarray((abs(self.to_voxel(world_points) + (0.5 - half)) <= half).all(-1))

    def to_world(self, indices: ArrayLike) -> np.ndarray:
        """The world points of fractional array indices."""
        return np.asarray(indices) @ self.affine[:-1, :-1].T + self.affine[:-1, -1]

    def to_voxel(self, world_points: ArrayLike) -> np.ndarray:
        """Fractional array indices of world points."""
        offsets = np.asarray(world_points) - self.affine[:-1, -1]
        return offsets @ _inverse(self.affine.tobytes(), len(self.affine))

    def __repr__(self) -> str:
        if not isinstance(self.affine, np.ndarray) or self.affine.ndim != 2:
            return f"Image({self.voxels!r}, {self.affine!r})"
        spacing = " × ".join(f"{step:.4g}" for step in self.spacing)
        return f"Image({self.voxels.shape} {self.voxels.dtype}, spacing {spacing} {self.unit})"


@functools.lru_cache(maxsize=256)  # an image is rebuilt a few times on its way, and cohorts repeat
def _inverse(numbers: bytes, side: int) -> np.ndarray | None:
    """The transposed inverse of an affine's axes, or None if it is singular or not finite."""
    affine = np.frombuffer(numbers).reshape(side, side)
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:-1, :-1]) < side - 1:
        return None
    return np.linalg.inv(affine[:-1, :-1]).T
