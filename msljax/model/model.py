"""A trained model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from msljax.geometry import AxisNaming
from msljax.imaging import Grid, GridPlan, Image, Unit, prepare
from msljax.model.calibration import Calibration
from msljax.model.detector import Detector
from msljax.model.parts import PartModel
from msljax.model.template import Template, evidence_for
from msljax.stages import Candidates, Stage


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Everything that detection uses, and how it was trained.

    Attributes:
      method: the recipe's name.
      seed: the training seed.
      unit: "mm" or "px".
      landmark_names: in the order of the detector's landmarks.
      grid_plan: how an image becomes a working grid.
      detector: the search.
      template: what the answer is compared with, for its confidence. Format 1 had none.
      options: the training options.
      settings: the recipe's settings, by the names that `settings=` and `--set` take.
      validation: the errors on groups held out of training; see `msljax.evaluate`.
      part_model: the parts' detectors and the ranker, if it was trained with parts.
      calibration: gives the confidence. It is None only while training.
      axis_naming: renames an undirected answer's axes as the labels named theirs.
    """

    method: str
    seed: int
    unit: Unit
    landmark_names: tuple[str, ...]
    grid_plan: GridPlan
    detector: Detector
    template: Template | None
    options: Mapping[str, Any]
    settings: Mapping[str, Any]
    validation: Mapping[str, Any]
    part_model: PartModel | None = None
    calibration: Calibration | None = None
    axis_naming: AxisNaming | None = None

    @property
    def dim(self) -> int:
        """2 or 3."""
        return self.detector.start.pose.dim

    @property
    def is_chiral(self) -> bool:
        """Whether the object's mirror image is no valid example."""
        return not (self.options["mirror"] or self.options["undirected"])

    @property
    def grid_plans(self) -> tuple[GridPlan, ...]:
        """The object's, then those that only parts need."""
        parts = self.part_model.parts if self.part_model else ()
        return tuple(dict.fromkeys([self.grid_plan, *(part.grid_plan for part in parts)]))

    def grids(self, image: Image) -> tuple[Grid, ...]:
        """The working grids that `find` reads."""
        return tuple(prepare(image, plan) for plan in self.grid_plans)

    def find(self, grids: Sequence[Grid]) -> Candidates:
        """The one answer, in the working frame: a pure function of the grids."""
        boxes = self.detector.candidates(grids[0])
        if self.part_model is None:
            return self.detector.answer(boxes)
        own = [grids[self.grid_plans.index(part.grid_plan)] for part in self.part_model.parts]
        return self.part_model(self.detector, boxes, own)

    def answer(self, grids: Sequence[Grid]) -> Float[jax.Array, " values"]:
        """Its centre, size, rotation, landmarks and evidence in one vector, for one transfer."""
        found = self.find(grids)
        evidence = evidence_for(found, grids[0], self.template, self.detector.undirected)
        pose = self.axis_naming(found.pose) if self.axis_naming else found.pose
        parts = pose.center, pose.size, pose.rotation, found.landmarks, evidence
        return jnp.concatenate([part.ravel() for part in parts])

    def on_host(self) -> "Model":
        """A copy whose arrays are NumPy's."""
        fields = {name: getattr(self, name) for name in ("detector", "part_model", "template")}
        return dataclasses.replace(self, **jax.device_get(fields))

    def stage(self, name: str) -> Stage:
        """The stage of that name."""
        return {stage.name: stage for stage in self.detector.stages}[name]

    def __repr__(self) -> str:
        return f"Model({self.method}, {self.dim}D, {self.unit}, landmarks {self.landmark_names})"
