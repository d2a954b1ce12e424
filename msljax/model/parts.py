"""Detecting with parts (2009 paper, section 6): rank the boxes, then search near the best."""

import dataclasses
import warnings
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Float

from msljax.geometry import Array, Pose, join_step, parameter_count, rotations
from msljax.imaging import Grid, GridPlan
from msljax.model.detector import Detector
from msljax.rankboost import Ranker, best_box
from msljax.stages import Candidates, Evaluation, Evaluator

# The second search extends this far beyond the range that a part had in training, since the
# selected box has errors too. The margins are in box sides, in radians and in log scale.
_MARGINS = 0.1, np.radians(10), 0.15


@struct.dataclass(eq=False)
class Part:
    """A part's detector, and where the part may lie.

    Attributes:
      landmarks: the numbers of the model's landmarks that it gives.
      grid_plan: how an image becomes its detector's grid.
      detector: finds the part's box and those landmarks.
      center_in_box: the mean position of the part's centre in the object's box frame.
      limits: the least and the greatest step from the object's box to the part's.
    """

    landmarks: tuple[int, ...] = struct.field(pytree_node=False)
    grid_plan: GridPlan = struct.field(pytree_node=False)
    detector: Detector
    center_in_box: Float[Array, " dim"]
    limits: Float[Array, "2 parameters"]

    @classmethod
    def from_steps(
        cls, steps: np.ndarray, landmarks: tuple[int, ...], grid_plan: GridPlan, detector: Detector
    ) -> "Part":
        """Builds a part from its detector and the steps from each training box to the part's
        box.
        """
        if undeclared := [stage.name for stage in detector.stages if not stage.knows]:
            warnings.warn(
                f"the stages {', '.join(undeclared)} do not say what they estimate, so a part may "
                "be found at any angle or size; set `Stage.knows`",
                stacklevel=2,
            )
        dim = detector.start.pose.dim
        margins = join_step(dim, *_MARGINS)
        limits = np.stack([steps.min(0) - margins, steps.max(0) + margins])
        return cls(landmarks, grid_plan, detector, steps[:, :dim].mean(0), limits)

    def candidates(self, grid: Grid, box: Pose, is_free: Array | bool) -> Candidates:
        """The part's candidates within its limits from `box`, or anywhere if `is_free`."""
        limits = self.limits + jnp.where(is_free, jnp.array([[-jnp.inf], [jnp.inf]]), 0)
        counts = {"position": box.dim, "orientation": box.dim + rotations.freedom(box.dim)}
        stages, known = [], box.dim
        for stage in self.detector.stages:
            if stage.knows:
                known = counts.get(stage.knows, parameter_count(box.dim))
            sieves = tuple(
                dataclasses.replace(s, evaluator=_Limited(s.evaluator, box, limits[:, :known]))
                for s in stage.sieves
            )
            evaluator = _Limited(stage.evaluator, box, limits[:, :known])
            stages.append(dataclasses.replace(stage, evaluator=evaluator, sieves=sieves))
        return dataclasses.replace(self.detector, stages=tuple(stages)).candidates(grid)


@struct.dataclass(eq=False)
class PartModel:
    """The parts, and the ranker that weighs their support for each of the object's boxes."""

    parts: tuple[Part, ...]
    ranker: Ranker

    def __call__(self, detector: Detector, boxes: Candidates, grids: Sequence[Grid]) -> Candidates:
        """The best of the object's candidates, with the landmarks of the parts found near it.

        Args:
          detector: the object's.
          boxes: its candidates.
          grids: one for each part.
        """
        boxes = jax.tree.map(jnp.asarray, boxes)

        def search(chosen: Candidates, is_first: Array) -> tuple[Candidates, list[Candidates]]:
            found = [
                part.candidates(grid, chosen.pose, is_first)
                for part, grid in zip(self.parts, grids, strict=True)
            ]

            def choose() -> Candidates:
                return detector.answer(
                    boxes, best_box(self.ranker, boxes, found, centers_in_box(self.parts))
                )

            answers = [
                part.detector.answer(own) for part, own in zip(self.parts, found, strict=True)
            ]
            return jax.lax.cond(is_first, choose, lambda: chosen), answers

        # The first pass searches the whole image for the parts and chooses a box. The second
        # searches near that box. Written as a loop, both passes share one compiled search.
        chosen, answers = jax.lax.scan(search, boxes[0], jnp.array([True, False]))
        landmarks = jnp.asarray(chosen.landmarks)
        for part, answer in zip(self.parts, answers, strict=True):
            own, found = np.array(part.landmarks), answer[-1]
            landmarks = landmarks.at[own].set(
                jnp.where(found.valid, found.landmarks, landmarks[own])
            )
        return dataclasses.replace(chosen, landmarks=landmarks)


def centers_in_box(parts: Sequence[Part]) -> Float[jax.Array, "parts dim"]:
    """The mean position of each part's centre in the object's box frame."""
    return jnp.stack([part.center_in_box for part in parts])


@struct.dataclass(eq=False)
class _Limited:
    """An evaluator that rejects poses whose first parameters are outside the limits from a box."""

    evaluator: Evaluator
    box: Pose
    limits: Float[Array, "2 known"]

    def __call__(self, grid: Grid, poses: Pose) -> Evaluation:
        evaluation = self.evaluator(grid, poses)
        step = self.box.step_to(poses if evaluation.step is None else poses.moved(evaluation.step))
        is_out = jnp.zeros(len(step), bool)
        for number, (low, high) in enumerate(self.limits.T):
            is_out |= (step[:, number] < low) | (step[:, number] > high)
        return evaluation._replace(score=jnp.where(is_out, -jnp.inf, evaluation.score))
