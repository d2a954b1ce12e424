"""Detection as a pure function: from raw voxels to a box and its mask in world coordinates."""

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
from msljax.imaging.grid import padded
from msljax.imaging.preparation import prepare_on_device
from msljax.imaging.regions import region_around
from msljax.model.model import Model, check_model


class Found(NamedTuple):
    """What `find` gives, in world coordinates and in float32.

    Attributes:
      pose: the box.
      landmarks: in the order of the model's `landmark_names`.
      confidence: from 0 to 1. It is 0 for a blank image, and NaN if the box is not finite.
      probabilities: with a boundary, each structure's, in the order of the model's `structures`.
        They lie on the lattice that `crop(image, patch, shape=probabilities.shape[1:])` has.
      patch: the box that those fill. It is the search's box with a margin, turned parallel to any
        thick slices.
      measures: with a boundary, those of `Detection.measures`. They are NaN for a blank image.
    """

    pose: Pose
    landmarks: Float[Array, "*batch landmarks dim"]
    confidence: Float[Array, "*batch"]
    probabilities: Float[Array, "..."] | None = None
    patch: Pose | None = None
    measures: dict[str, Float[Array, "*batch"]] | None = None


def find(model: Model, voxels: Real[Array, "*shape"], affine: ArrayLike) -> Found:
    """The pure core of `msljax.detect`, for use under `jax.jit` and `jax.vmap`.

    Your `jit` compiles it once for each shape and affine, so use `detect` for images that differ.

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
    if jnp.issubdtype(jnp.result_type(voxels), jnp.floating):
        voxels = jnp.asarray(voxels, jnp.float32)  # NumPy does not count bfloat16 among the floats
    image = Image(voxels, affine, model.unit)  # type: ignore[arg-type]
    model.check(image)
    grids = [padded(prepare_on_device(image, plan)) for plan in model.grid_plans]
    answer, origin = _search(model, grids, image.edges), work_origin(image)
    if model.boundary is None:
        answer = answer.shifted(origin)
        return Found(answer.pose, answer.landmarks, answer.confidence)

    region = region_around(image, model.bins(image), None)
    answer = _segment(model, region, answer, image.edges).shifted(origin)
    found, order = answer.segmentation, np.argsort(model.boundary.stage.patch.axes)
    box, measures = found.mask.box, jnp.where(grids[0].is_blank, jnp.nan, found.measures)
    return Found(
        answer.pose,
        answer.landmarks,
        answer.confidence,
        model.boundary.probabilities_of(found).transpose(0, *(order + 1)),
        Pose(box.center + origin, box.rotation[:, order], box.size[order]),
        model.boundary.named_measures(measures, model.unit),
    )


_search, _segment = jax.jit(Model.search), jax.jit(Model.segment)
