"""Detection as a pure function: from raw voxels to a box in world coordinates."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real
from numpy.typing import ArrayLike

from msljax.errors import InputError
from msljax.geometry import Array, Pose
from msljax.geometry.arrays import is_traced
from msljax.imaging import Image, work_origin
from msljax.model.model import Model, check_model


class Found(NamedTuple):
    """What `find` gives, in world coordinates.

    Attributes:
      pose: the box.
      landmarks: in the order of the model's `landmark_names`.
      confidence: from 0 to 1. It is 0 for a blank image.
    """

    pose: Pose
    landmarks: Float[Array, "*batch landmarks dim"]
    confidence: Float[Array, "*batch"]


def find(model: Model, voxels: Real[Array, "*shape"], affine: ArrayLike) -> Found:
    """The pure core of `msljax.detect`, for use under `jax.jit` and `jax.vmap`.

    It compiles once for each shape and affine, so `detect` is faster for images that differ.

    Args:
      model: it may be traced. Its method is `auto` or `msdl`; the others read rasters.
      voxels: one image's raw values, indexed as `Image.voxels` is. They may be traced.
      affine: world from voxel, in the model's unit. It must be concrete, since it decides how the
        voxels are binned.

    Raises:
      InputError: the affine is traced or does not fit, or the model cannot be traced.
    """
    check_model(model)
    if any(map(is_traced, jax.tree.leaves(affine))):
        raise InputError("`find` needs a concrete affine; close over it, and do not pass it to jit")
    rows = np.atleast_2d(np.asarray(affine, float)).tolist()
    found: Found = _find(model, voxels, tuple(map(tuple, rows)))
    return found


@functools.partial(jax.jit, static_argnames="affine")
def _find(model: Model, voxels: jax.Array, affine: tuple[tuple[float, ...], ...]) -> Found:
    if jnp.issubdtype(voxels.dtype, jnp.floating):
        voxels = voxels.astype(jnp.float32)  # NumPy does not count bfloat16 among the floats
    image = Image(voxels, np.array(affine), model.unit)  # type: ignore[arg-type]
    answer = model.search(model.grids(image), image.edges).shifted(work_origin(image))
    return Found(answer.pose, answer.landmarks, answer.confidence)
