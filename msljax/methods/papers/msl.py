"""Marginal space learning (2009 paper, section 3), in 2D and 3D."""

import dataclasses
from collections.abc import Generator, Mapping, Sequence
from typing import Any, ClassVar

import jax

from msljax.imaging import GridPlan, RasterPlan
from msljax.methods import marginal
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.papers.trees import TreeSamples, TreeSettings, fit_trees
from msljax.methods.settings import overridden
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import Shards, Stage


@dataclasses.dataclass(frozen=True, kw_only=True)
class MslSettings(marginal.SpaceSettings):
    """The spaces, the samples and each stage's tree. The counts are the paper's, for 2D."""

    samples: TreeSamples = TreeSamples()
    position: TreeSettings = TreeSettings(
        features="haar", nodes=8, stumps=40, root_stumps=10,
        sieve_nodes=(1, 2), sieve_rooms=(6000, 1800), keep=1000,
    )  # fmt: skip
    orientation: TreeSettings = TreeSettings(root_stumps=40, sieve_rooms=(1500,), keep=100)
    scale: TreeSettings = TreeSettings(root_stumps=64, sieve_rooms=(1000,), keep=100)


# Trees are smaller in 3D. There are fewer cases, and the lattice's step dominates the error.
_SMALLER = {"nodes": 12, "stumps": 80, "sieve_rooms": (5000,)}
_IN_3D = {
    "samples": {"images": 1000, "mined": 300, "negatives": 1_500_000, "features_per_node": 3072},
    "position": {"root_stumps": 24, "stumps": 48, "sieve_rooms": (4000, 0), "keep": 100},
    "orientation": {**_SMALLER, "side": 11, "levels": (0, 1, 2), "root_stumps": 32},
    "scale": {**_SMALLER, "side": 13, "levels": (0, 1), "root_stumps": 48, "margin": 0.35},
}


class Msl:
    """The recipe: Haar features for position, then steerable ones for orientation and scale."""

    name: ClassVar[str] = "msl"
    custom: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def defaults(self, fingerprint: Fingerprint) -> MslSettings:
        """The paper's values in 2D, and the 2015 paper's position step in 3D."""
        if fingerprint.dim == 3:
            settings = overridden(MslSettings(**marginal.coarse_spaces(fingerprint)), _IN_3D)
        else:
            unit = marginal.paper_millimetre(fingerprint)
            settings = MslSettings(
                intensity=marginal.intensity_of(fingerprint),
                resolution=unit,
                position_step=unit,
                position_tolerance=2 * unit,
                turn_step_deg=5.0,
                size_step=6 * unit,
            )
        return overridden(settings, {"samples": marginal.sample_changes(fingerprint)})

    def grid_plan(self, fingerprint: Fingerprint, settings: MslSettings) -> GridPlan:
        """A raster with one integral image."""
        return dataclasses.replace(marginal.plan_grid(fingerprint, settings), raster=RasterPlan())

    def fit(
        self,
        key: jax.Array,
        fingerprint: Fingerprint,
        settings: MslSettings,
        data: Shards,
        finished: Sequence[Stage] = (),
    ) -> Generator[Progress, None, Detector]:
        """Trains the position, position-orientation and position-orientation-scale estimators."""
        plan = self.grid_plan(fingerprint, settings)
        spaces = marginal.plan_spaces(fingerprint, settings, plan)
        return fit_trees(key, fingerprint, data, plan, spaces, settings, finished)
