"""A trained model."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Float

from msljax.errors import InputError
from msljax.geometry import Array, AxisNaming, Pose
from msljax.geometry.arrays import norm
from msljax.imaging import Grid, GridPlan, Image, Unit, prepare
from msljax.imaging.regions import Bins, Region, bins_of
from msljax.imaging.structures import Structure
from msljax.model.answer import Answer, share_outside
from msljax.model.boundary import Boundary
from msljax.model.calibration import Calibration
from msljax.model.detector import Detector
from msljax.model.parts import PartModel
from msljax.model.program import Program
from msljax.model.template import Template, confidence_features
from msljax.stages import Stage

_UNIT_REMEDIES = {
    "mm": "the model works in mm and the image has no spacing; give it with `spacing=`",
    "px": "the model works in pixels and the image is in mm; train with a `spacing` column, "
    "or detect on pictures without `spacing=`",
}
_MANY_FINAL_BOXES = 50  # as in the papers' methods, whose search of one image is a large batch


@dataclasses.dataclass(frozen=True)
class TrainingRecord:
    """How a model was trained. `Model` offers each field under the same name.

    Attributes:
      method: the recipe's name.
      seed: the training seed.
      options: the training options.
      settings: the recipe's settings, by the names that `train` takes in `settings`.
      validation: the errors on groups held out of training; see `msljax.evaluate`.
    """

    method: str
    seed: int
    options: Mapping[str, Any] = dataclasses.field(hash=False)
    settings: Mapping[str, Any] = dataclasses.field(hash=False)
    validation: Mapping[str, Any] = dataclasses.field(hash=False)


@struct.dataclass(eq=False, repr=False)
class Model:
    """Everything that detection uses. It is a pytree, whose leaves are the learned arrays.

    Attributes:
      detector: the search.
      template: what the answer is compared with, for its confidence. Format 1 had none.
      part_model: the parts' detectors and the ranker, if it was trained with parts.
      unit: "mm" or "px".
      landmark_names: in the order of the detector's landmarks.
      grid_plan: how an image becomes a working grid.
      axis_naming: renames an undirected answer's axes as the labels named theirs.
      calibration: gives the confidence.
      record: how it was trained.
      boundary: gives the mask, if it was trained with masks.
    """

    detector: Detector
    template: Template | None
    part_model: PartModel | None
    unit: Unit = struct.field(pytree_node=False)
    landmark_names: tuple[str, ...] = struct.field(pytree_node=False)
    grid_plan: GridPlan = struct.field(pytree_node=False)
    axis_naming: AxisNaming | None = struct.field(pytree_node=False)
    calibration: Calibration = struct.field(pytree_node=False)
    record: TrainingRecord = struct.field(pytree_node=False)
    boundary: Boundary | None = None

    method = property(lambda self: self.record.method)
    seed = property(lambda self: self.record.seed)
    options = property(lambda self: self.record.options)
    settings = property(lambda self: self.record.settings)
    validation = property(lambda self: self.record.validation)

    @property
    def dim(self) -> int:
        """2 or 3."""
        return self.detector.start.pose.dim

    @property
    def structures(self) -> tuple[Structure, ...]:
        """Those of its masks, or none if it finds boxes only."""
        return self.boundary.structures if self.boundary else ()

    def without_boundary(self) -> "Model":
        """The model that stops at the search's box. It is the same object on every call."""
        return self._without_boundary if self.boundary else self

    @functools.cached_property
    def _without_boundary(self) -> "Model":
        return dataclasses.replace(self, boundary=None)

    @property
    def is_chiral(self) -> bool:
        """Whether the object's mirror image is no valid example."""
        return not (self.options["mirror"] or self.options["undirected"])

    @property
    def grid_plans(self) -> tuple[GridPlan, ...]:
        """The object's, then those that only parts need."""
        if self.part_model is None:
            return (self.grid_plan,)
        return tuple(dict.fromkeys([self.grid_plan, *(p.grid_plan for p in self.part_model.parts)]))

    def stage(self, name: str) -> Stage:
        """The stage of that name."""
        return {stage.name: stage for stage in self.detector.stages}[name]

    def check(self, image: Image) -> None:
        """Raises `InputError` if the image's dimension or unit is not the model's."""
        if image.dim != self.dim:
            raise InputError(
                f"the image is {image.dim}D and the model is {self.dim}D; use a {image.dim}D model",
                "wrong_dimension",
            )
        if image.unit != self.unit:
            raise InputError(_UNIT_REMEDIES[self.unit], "wrong_unit")

    def grids(self, image: Image) -> list[Grid]:
        """The working grids that `search` reads, or an `InputError` if the image does not suit."""
        self.check(image)
        return [prepare(image, plan) for plan in self.grid_plans]

    def search(self, grids: Sequence[Grid], edges: Float[Array, "dim dim"]) -> Answer:
        """The answer in the working frame: a pure function of an image's `grids` and `edges`."""
        boxes = self.detector.candidates(grids[0])
        if self.part_model is None:
            found = self.detector.answer(boxes)
        else:
            own = [grids[self.grid_plans.index(part.grid_plan)] for part in self.part_model.parts]
            found = self.part_model(self.detector, boxes, own)
        features = confidence_features(found, grids[0], self.template, self.detector.undirected)
        calibration, is_blank = self.calibration, grids[0].is_blank
        return self._answer(found.pose, found.landmarks, features, calibration, edges, is_blank)

    def bins(self, image: Image) -> Bins:
        """How an image is binned for the regions that `segment` reads."""
        assert self.boundary is not None
        step = self.boundary.spacing * self.grid_plan.scale(image.field_of_view)
        return bins_of(image.voxels.shape, image.affine, step)

    def segment(self, region: Region, answer: Answer, edges: Float[Array, "dim dim"]) -> Answer:
        """The answer of `search` with its mask, and bettered by that: a pure function too."""
        assert self.boundary is not None
        own = self.boundary(region, answer.pose, answer.landmarks, self.unit)
        better = self.boundary.refinement.blended(
            (answer.pose, answer.landmarks), (own.pose, own.landmarks)
        )
        features = jnp.concatenate([answer.features, own.features])
        calibration, is_blank = self.boundary.calibration, answer.confidence == 0
        answer = self._answer(*better, features, calibration, edges, is_blank)
        return answer._replace(segmentation=own.segmentation)

    def _answer(
        self,
        pose: Pose,
        landmarks: Array,
        features: Array,
        calibration: Calibration,
        edges: Array,
        is_blank: Array,
    ) -> Answer:
        pose = self.axis_naming(pose) if self.axis_naming else pose
        confidence = calibration.confidence(features, pose.size, norm(edges.T))
        is_finite = jnp.isfinite(pose.corners().sum() + landmarks.sum())
        confidence = jnp.where(is_blank, 0, jnp.where(is_finite, confidence, jnp.nan))
        return Answer(pose, landmarks, features, confidence, share_outside(pose, edges))

    @functools.cached_property
    def program(self) -> Program:
        """`search`, compiled on first use and kept as long as the model."""
        if self.boundary:
            return self.without_boundary().program
        is_light = self.detector.stages[-1].keep < _MANY_FINAL_BOXES
        return Program(jax.device_get(self).search, is_light)

    @functools.cached_property
    def segment_program(self) -> Program:
        """The same for `segment`."""
        return Program(jax.device_get(self).segment, is_light=True)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return f"Model({self.method}, {self.dim}D, {self.unit}, landmarks {self.landmark_names})"


def check_model(model: object) -> None:
    """Raises `InputError` for anything else, such as a model's path."""
    if not isinstance(model, Model):
        raise InputError(f"expected a Model, not {type(model).__name__}; use msljax.load(path)")
