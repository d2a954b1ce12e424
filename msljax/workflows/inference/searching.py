"""Running a model's search on images: one by one on a CPU, and in batches on an accelerator."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Grid, Image, work_origin
from msljax.imaging.grid import alike, padded
from msljax.imaging.grid_plan import layout_of
from msljax.imaging.preparation import prepare_on_device
from msljax.imaging.regions import Region, region_around
from msljax.model import Answer, Model
from msljax.model.program import Program

# Each table is by the model's dimension.
_GROUP = {2: 16, 3: 1}  # doing each step for several small images keeps its code and data in cache
_BATCH = {2: 256, 3: 32}  # on each device; not tuned on any card
_HEAVY_SHARE = 1 / 16  # the papers' methods test so many hypotheses that they get this share of it
_LEAST_FILL = 1 / 4  # a batch costs the same however few images it holds
_FEW_IMAGES = 200  # fewer do not repay compiling for a batch
_USUAL_LAYOUT = 8  # images of one shape and binning, after which compiling for them will pay


class Search:
    """Prepares images on the host and searches them one by one.

    On a CPU, a batch would only make every image wait for the one with the most looks.

    Attributes:
      size: the most images that it takes at once.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.size = model, _GROUP[model.dim]
        # They are read before threads can race to build one each.
        self._program, self._segment = model.program, model.boundary and model.segment_program

    def __call__(self, images: Sequence[Image]) -> list[Answer | InputError]:
        """Each image's answer in world coordinates, or the reason why it has none."""
        results: dict[int, Answer | InputError] = {}
        grids = {}
        for number, image in enumerate(images):
            try:
                grids[number] = self._grids(image)
            except InputError as error:
                results[number] = error
        edges = {number: images[number].edges.astype(np.float32) for number in grids}
        answers = self._searched([*grids.values()], [*edges.values()]) if grids else []
        results |= zip(grids, answers, strict=True)
        if self._segment:
            regions = {}
            for number, answer in zip(grids, answers, strict=True):
                if not math.isnan(answer.confidence):
                    regions[number] = region_for(self.model, images[number], answer.pose)
            rest = [(results[number], edges[number]) for number in regions]
            answers = self._segmented(self._segment, [*regions.values()], rest) if regions else []
            results |= zip(regions, answers, strict=True)
        return [_in_world(results[number], image) for number, image in enumerate(images)]

    def _grids(self, image: Image) -> list[Grid]:
        return self.model.grids(image)

    def _searched(self, grids: list[list[Grid]], edges: list[np.ndarray]) -> list[Answer]:
        return [self._program([*map(padded, a)], b) for a, b in zip(grids, edges, strict=True)]

    def _segmented(self, program: Program, regions: list[Region], rest: list[Any]) -> list[Answer]:
        return [program(own.padded(), *more) for own, more in zip(regions, rest, strict=True)]


class BatchSearch(Search):
    """Searches in batches over all devices, and sends them raw voxels once a shape proves usual.

    Each shape takes a compilation, so rare ones are prepared on the host, and so are rasters.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        each = _BATCH[model.dim] * (1 if model.program.is_light else _HEAVY_SHARE)
        self.size = math.ceil(each) * jax.local_device_count()
        self._layouts: collections.Counter[object] = collections.Counter()

    def _grids(self, image: Image) -> list[Grid]:
        model, voxels = self.model, image.voxels
        model.check(image)
        layout = voxels.shape, voxels.dtype, layout_of(image, model.grid_plan).binning
        self._layouts[layout] += 1
        is_sendable = voxels.dtype.isnative and not model.grid_plan.raster
        if is_sendable and self._layouts[layout] > _USUAL_LAYOUT:
            grids = [prepare_on_device(image, plan) for plan in model.grid_plans]
            if not grids[0].is_blank:  # the host's error names the cause
                return grids
        return model.grids(image)

    def _searched(self, grids: list[list[Grid]], edges: list[np.ndarray]) -> list[Answer]:
        if len(grids) < _LEAST_FILL * self.size:
            return super()._searched(grids, edges)
        by_image = zip(*map(alike, zip(*grids, strict=True)), strict=True)
        return self._program.batch([*zip(by_image, edges, strict=True)], self.size)

    def _segmented(self, program: Program, regions: list[Region], rest: list[Any]) -> list[Answer]:
        if len(regions) < _LEAST_FILL * self.size:
            return super()._segmented(program, regions, rest)
        longest = max(len(region.voxels) for region in regions)
        images = [(own.padded(longest), *more) for own, more in zip(regions, rest, strict=True)]
        return program.batch(images, self.size)


def region_for(model: Model, image: Image, pose: Pose) -> Region:
    """What the model's boundary reads of an image, for a box in its working frame."""
    assert model.boundary is not None
    bins = model.bins(image)
    return region_around(image, bins, model.boundary.stage.patch.box(pose, bins.voxel_from_work))


def search_for(model: Model, count: float) -> Search:
    """The way to search about `count` images on this process's devices."""
    is_one_cpu = jax.default_backend() == "cpu" and jax.local_device_count() == 1
    return Search(model) if is_one_cpu or count < _FEW_IMAGES else BatchSearch(model)


def _in_world(answer: Answer | InputError, image: Image) -> Answer | InputError:
    """The answer in world coordinates and in float64."""
    if isinstance(answer, InputError):
        return answer
    if math.isnan(answer.confidence):
        return InputError("the model gave no finite box; train it with other settings")
    answer = answer.shifted(work_origin(image))
    # float32 leaves the axes 1e-7 from orthonormal; one Newton step restores that in float64.
    axes = np.asarray(answer.pose.rotation, float)
    rotation = 1.5 * axes - 0.5 * axes @ axes.T @ axes
    return answer._replace(pose=Pose(answer.pose.center, rotation, answer.pose.size.astype(float)))
