"""Noticing that a user's own code is not the code that a stage was trained with.

Code is never stored. Instead, a stage's response to a fixed image is, so that a change anywhere
(in a helper, a closure or a constant) shows, and a change of names or comments does not.
"""

from typing import Any

import jax
import numpy as np

from msljax.errors import InputError
from msljax.geometry import Pose, rotations
from msljax.imaging import Grid, GridPlan, Image, RasterPlan, prepare
from msljax.io.models.description import has_own_code
from msljax.stages import LocalStage, Stage

_SIDE, _POSES = 40, 4
_KEPT_OUTPUTS = 61
_TOLERANCE = 0.02  # of the largest response; backends round differently


def responses(tree: Any, dim: int) -> list[list[float]]:
    """The response of each stage in the pytree that holds code of the user's."""
    return [_response(stage, dim).tolist() for stage in _own_stages(tree)]


def check_responses(tree: Any, dim: int, stored: list[list[float]]) -> None:
    """Raises `InputError` unless the stages respond as they did when they were stored."""
    for stage, earlier in zip(_own_stages(tree), stored, strict=False):
        cause = "computes other values"
        try:
            now, tolerance = _response(stage, dim), _TOLERANCE * np.abs(earlier).max()
            if np.allclose(now, earlier, rtol=0, atol=tolerance):
                continue
        except Exception as error:  # the user's code may raise anything
            cause = f"does not fit its arrays or their shapes ({error})"
        raise InputError(
            f"the {stage.name} stage was trained with other code of your own: today's {cause}"
        )


def _own_stages(tree: Any) -> list[Stage | LocalStage]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Stage | LocalStage))
    return [node for node in nodes if isinstance(node, Stage | LocalStage) and has_own_code(node)]


def _response(stage: Stage | LocalStage, dim: int) -> np.ndarray:
    """What the stage makes of an image of crossing waves: at a few poses, or as its patch."""
    index = np.indices(stage.patch.shape if isinstance(stage, LocalStage) else (_SIDE,) * dim)
    waves = sum(
        np.sin(np.tensordot(np.arange(1.0, dim + 1) ** k / 7, index, 1)) for k in (-1, 0, 2)
    )
    if isinstance(stage, LocalStage):
        with jax.default_matmul_precision("highest"):
            outputs = np.ravel(jax.jit(LocalStage.predict)(stage, np.asarray(waves)[None]))
        return outputs[:: -(-outputs.size // _KEPT_OUTPUTS)]
    image = Image(np.asarray(waves), np.eye(dim + 1))
    grid = prepare(image, GridPlan(1.0, window=(-3.1, 3.1), raster=RasterPlan()))
    shifts = np.linspace(-3.3, 4.1, _POSES * dim).reshape(_POSES, dim)
    poses = Pose(shifts, rotations.evenly(dim, _POSES), _SIDE / 2 + shifts)

    def respond(stage: Stage, grid: Grid, poses: Pose) -> Any:
        evaluators = stage.evaluator, *(sieve.evaluator for sieve in stage.sieves)
        hypotheses = stage.space.hypotheses(grid, poses, np.arange(_POSES))[0]
        return [own(grid, poses) for own in evaluators], hypotheses.corners() / _SIDE**2

    with jax.default_matmul_precision("highest"):
        leaves = jax.tree.leaves(jax.jit(respond)(stage, grid, poses))
    return np.nan_to_num(np.concatenate([np.ravel(leaf) for leaf in leaves]), posinf=0, neginf=0)
