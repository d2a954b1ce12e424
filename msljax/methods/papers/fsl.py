"""Full space learning, coarse to fine (2009 paper, section 4 and Table 1), in 2D."""

import dataclasses
import itertools
import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from msljax.errors import InputError
from msljax.geometry import rotations
from msljax.imaging import GridPlan, RasterPlan
from msljax.methods import marginal, planning
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.marginal import StageSpace
from msljax.methods.papers.trees import TreeSamples, TreeSettings, fit_trees
from msljax.methods.settings import overridden, setting
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import FullSpace, Neighbours, Positions, Shards, Stage, Tolerance

# Trees as large as those of `msl` doubled the misses here.
_SMALL: dict[str, Any] = {"nodes": 12, "stumps": 80}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FslSettings(marginal.SearchSettings):
    """The coarse lattice, the samples and each classifier. Each fine stage halves every step.

    Attributes:
      position_step: the coarse step in X and Y.
      turn_step_deg: the coarse step in θ.
      length_step: the coarse step in Sx.
      aspect_step: the coarse step in a = Sy / Sx.
      counts: the numbers of coarse hypotheses in X, Y, θ, Sx and a, centred on the image and on the
        training ranges. With 0, there are as many as it takes to cover those.
      tolerance: a positive is within this many of its stage's steps.
      samples: what the trees learn from.
      coarse: the paper's classifier C_coarse.
      bootstrap: its C_coarse^bootstrap.
      fine1: its C_fine^1.
      fine2: its C_fine^2.
    """

    position_step: float = setting(low=1e-6)
    turn_step_deg: float = setting(20.0, low=5, high=180)
    length_step: float = setting(low=1e-6)
    aspect_step: float = setting(0.2, low=1e-3)
    counts: tuple[int, ...] = setting((0,) * 5, high=1000)
    tolerance: float = setting(0.6, low=0.1)
    samples: TreeSamples = TreeSamples(mined=360)
    coarse: TreeSettings = TreeSettings(
        features="haar", nodes=8, stumps=40, root_stumps=12,
        sieve_nodes=(1, 2), sieve_rooms=(50_000, 15_000), keep=10_000,
    )  # fmt: skip
    bootstrap: TreeSettings = TreeSettings(**_SMALL, root_stumps=48, sieve_rooms=(3000,), keep=200)
    fine1: TreeSettings = TreeSettings(**_SMALL, root_stumps=32, sieve_rooms=(3000,), keep=100)
    fine2: TreeSettings = TreeSettings(
        **_SMALL, root_stumps=48, margin=0.35, sieve_rooms=(2000,), keep=100
    )


class Fsl:
    """The recipe: Haar features for the coarse classifier, and steerable ones after it."""

    name: ClassVar[str] = "fsl"
    custom: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def defaults(self, fingerprint: Fingerprint) -> FslSettings:
        """Table 1's steps, scaled with the object as for `msl`."""
        if fingerprint.dim != 2:
            raise InputError("fsl is 2D only, since nine parameters are too many to scan; use msl")
        unit = marginal.paper_millimetre(fingerprint)
        settings = FslSettings(
            intensity=marginal.intensity_of(fingerprint),
            resolution=unit,
            position_step=8 * unit,
            length_step=16 * unit,
        )
        return overridden(settings, {"samples": marginal.sample_changes(fingerprint)})

    def grid_plan(self, fingerprint: Fingerprint, settings: FslSettings) -> GridPlan:
        """An integral image for each coarse orientation, at a quarter of the position step."""
        angles = np.unique(_angles_deg(settings).round(3) % 180)
        raster = RasterPlan(tuple(angles.tolist()), level=1)
        return dataclasses.replace(marginal.plan_grid(fingerprint, settings), raster=raster)

    def fit(
        self,
        key: jax.Array,
        fingerprint: Fingerprint,
        settings: FslSettings,
        data: Shards,
        finished: Sequence[Stage] = (),
    ) -> Generator[Progress, None, Detector]:
        """Trains the four classifiers."""
        plan = self.grid_plan(fingerprint, settings)
        spaces = plan_spaces(fingerprint, settings, plan)
        return fit_trees(key, fingerprint, data, plan, spaces, settings, finished)


def plan_spaces(
    fingerprint: Fingerprint, settings: FslSettings, plan: GridPlan
) -> list[StageSpace]:
    """The four rows of Table 1."""
    sizes = planning.sizes_at_unit_scale(fingerprint, plan)
    lengths = _covering(sizes[:, 0], settings.length_step, settings.counts[3])
    aspects = _covering(sizes[:, 1] / sizes[:, 0], settings.aspect_step, settings.counts[4])
    coarse = FullSpace(
        Positions(np.array([settings.position_step]), settings.counts[:2]),
        rotations.from_vector(np.radians(_angles_deg(settings))[:, None]),
        np.array([[length, length * aspect] for length in lengths for aspect in aspects]),
    )
    aspect_step = 0.0 if marginal.is_square(sizes) else settings.aspect_step
    position, angle = settings.position_step, math.radians(settings.turn_step_deg)
    steps = np.array([position, position, angle, settings.length_step, aspect_step])
    around = np.array(list(itertools.product((-1, 0, 1), repeat=5)))

    def tolerance(share: float) -> Tolerance:
        return Tolerance(*(settings.tolerance * share * steps[1:4]).tolist())

    def neighbours(divisor: int) -> Neighbours:
        return Neighbours(np.unique(around * steps / divisor, axis=0))

    # Every stage tries whole poses, but the coarse lattice's angles and sizes are too rough to be
    # held to a part's limits, so the first two stages declare less.
    return [
        StageSpace("coarse", coarse, tolerance(1), "position"),
        StageSpace("bootstrap", Neighbours(np.zeros((1, 5))), tolerance(1), "orientation"),
        StageSpace("fine1", neighbours(2), tolerance(1 / 2), "pose"),
        StageSpace("fine2", neighbours(4), tolerance(1 / 4), "pose"),
    ]


def _angles_deg(settings: FslSettings) -> np.ndarray:
    if len(settings.counts) != 5:
        raise InputError("counts takes five numbers, for X, Y, θ, Sx and a")
    return settings.turn_step_deg * np.arange(
        settings.counts[2] or round(360 / settings.turn_step_deg)
    )


def _covering(values: np.ndarray, step: float, count: int) -> np.ndarray:
    """Evenly stepped values about the middle of a range, all above 0."""
    count = count or math.floor(np.ptp(values) / step) + 1
    first = (values.min() + values.max() - (count - 1) * step) / 2
    return np.asarray(max(first, min(values.min(), step)) + step * np.arange(count))
