"""Running a model's search on images: one by one on a CPU, and in batches on an accelerator."""

import collections
import math
from collections.abc import Sequence
from typing import Protocol

import jax
import numpy as np

from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Grid, Image, work_origin
from msljax.imaging.grid_plan import layout_of
from msljax.imaging.preparation import prepare_on_device
from msljax.model import Answer, Model

_BATCH = {2: 256, 3: 32}  # on each device; not tuned on any card
_HEAVY_SHARE = 1 / 16  # of that, for a search that is a large batch in itself
_FEW_IMAGES = 200  # fewer do not repay compiling for a batch
_USUAL_LAYOUT = 8  # images of one shape and binning, after which compiling for them will pay


class Search(Protocol):
    """Gives each image's answer in world coordinates, or the reason why it has none.

    Attributes:
      size: the most images that it takes at once.
    """

    size: int

    def __call__(self, images: Sequence[Image]) -> list[Answer | InputError]:
        """Searches up to `size` images."""


def search_for(model: Model, count: float) -> Search:
    """The way to search about `count` images on this process's devices."""
    is_one_cpu = jax.default_backend() == "cpu" and jax.local_device_count() == 1
    return OneByOne(model) if is_one_cpu or count < _FEW_IMAGES else InBatches(model)


class OneByOne:
    """Prepares each image on the host. On a CPU, a batch would only wait for its slowest image."""

    size = 1

    def __init__(self, model: Model) -> None:
        self._model = model

    def __call__(self, images: Sequence[Image]) -> list[Answer | InputError]:
        """See `Search`."""
        try:
            return [answer_for(self._model, images[0])]
        except InputError as error:
            return [error]


class InBatches:
    """Sends raw voxels to the device and prepares them there, once their shape has proved usual.

    Each shape takes a compilation, so rare ones are prepared on the host, and so are rasters.
    """

    def __init__(self, model: Model) -> None:
        each = _BATCH[model.dim] * (1 if model.program.is_light else _HEAVY_SHARE)
        self.size = math.ceil(each) * jax.local_device_count()
        self._model = model
        self._layouts: collections.Counter[object] = collections.Counter()

    def __call__(self, images: Sequence[Image]) -> list[Answer | InputError]:
        """See `Search`."""
        results: dict[int, Answer | InputError] = {}
        grids = {}
        for number, image in enumerate(images):
            try:
                grids[number] = self._grids(image)
            except InputError as error:
                results[number] = error
        edges = [images[number].edges for number in grids]
        answers = self._model.program.batch([*grids.values()], edges, self.size) if grids else []
        for (number, own), answer in zip(grids.items(), answers, strict=True):
            try:
                if own[0].is_blank:
                    self._model.grids(images[number])  # raises the error that names the cause
                results[number] = _on_host(answer, images[number])
            except InputError as error:
                results[number] = error
        return [results[number] for number in range(len(images))]

    def _grids(self, image: Image) -> list[Grid]:
        model, voxels = self._model, image.voxels
        model.check(image)
        layout = voxels.shape, voxels.dtype, layout_of(image, model.grid_plan).binning
        self._layouts[layout] += 1
        is_sendable = voxels.dtype.isnative and not model.grid_plan.raster
        if is_sendable and self._layouts[layout] > _USUAL_LAYOUT:
            return [prepare_on_device(image, plan) for plan in model.grid_plans]
        return model.grids(image)


def answer_for(model: Model, image: Image) -> Answer:
    """One image's answer in world coordinates, or an `InputError` if it is blank or unsuitable."""
    return _on_host(model.program(model.grids(image), image.edges), image)


def _on_host(answer: Answer, image: Image) -> Answer:
    """In world coordinates and float64."""
    if math.isnan(answer.confidence):
        raise InputError("the model gave no finite box; train it with other settings")
    answer = answer.shifted(work_origin(image))
    # float32 leaves the axes 1e-7 from orthonormal; one Newton step restores that in float64.
    axes = np.asarray(answer.pose.rotation, float)
    rotation = 1.5 * axes - 0.5 * axes @ axes.T @ axes
    return answer._replace(pose=Pose(answer.pose.center, rotation, answer.pose.size.astype(float)))
