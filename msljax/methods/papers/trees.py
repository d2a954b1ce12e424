"""Training a search whose classifiers are boosting trees: what `msl` and `fsl` share."""

import dataclasses
from collections.abc import Generator, Sequence
from typing import Any

import jax
import numpy as np

from msljax.classifiers import Growth
from msljax.features import Haar, Steerable, haar_pool, regular_pattern, steerable_pool
from msljax.geometry import mean_side
from msljax.imaging import GridPlan
from msljax.imaging.grid import LEVELS
from msljax.methods import marginal, planning
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.papers.classifier_stages import fit_stages
from msljax.methods.settings import choice, setting
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import (
    Boosted,
    Samples,
    Shards,
    Sieve,
    Stage,
    TrainingSet,
    augmented_rasters,
    train_boosted,
)

_HAAR_POOL = 100_000
_VALUES_IN_A_CHUNK = {Haar: 2**16, Steerable: 2**19}  # These were the fastest on a CPU.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeSettings:
    """One stage's features, tree and survivors.

    Attributes:
      features: "steerable" or "haar".
      margin: how far the features reach beyond the box, in mean box sides.
      side: steerable features lie on a regular pattern with this many points along each axis.
      levels: the pyramid levels on which steerable features are read.
      nodes: see `Growth`.
      stumps: see `Growth`.
      root_stumps: see `Growth`.
      sieve_nodes: each entry makes a sieve of that many of the tree's first nodes. The first sieve
        ranks all hypotheses, and each later one ranks those that passed.
      sieve_rooms: the capacity of each sieve: how many hypotheses it passes on. With 0 the sieve is
        left out, so `sieve_rooms=0` evaluates the whole tree on every hypothesis.
      keep: how many candidates survive.
    """

    features: str = choice("steerable", "haar")
    margin: float = setting(0.5)
    side: int = setting(21, low=2, high=64)
    levels: tuple[int, ...] = setting((1, 2, 3), high=LEVELS - 1)
    nodes: int = setting(22, low=1, high=255)
    stumps: int = setting(100, low=1, high=1000)
    root_stumps: int = setting(low=1, high=1000)
    sieve_nodes: tuple[int, ...] = setting((1,), low=1)
    sieve_rooms: tuple[int, ...] = setting((0,), high=1_000_000)
    keep: int = setting(low=1, high=100_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeSamples(marginal.SampleSettings):
    """What the trees learn from.

    Attributes:
      images: augmented images are added to the training images until there are this many, if memory
        allows. With 0 there is no augmentation, as in the paper.
      per_node: see `Growth.samples`.
      features_per_node: see `Growth.features`.
    """

    images: int = setting(2500)
    per_node: int = setting(8192, low=64, high=2**16)
    features_per_node: int = setting(2048, low=1, high=2**14)


def fit_trees(
    key: jax.Array,
    fingerprint: Fingerprint,
    data: Shards,
    plan: GridPlan,
    spaces: Sequence[marginal.StageSpace],
    settings: Any,
    finished: Sequence[Stage],
) -> Generator[Progress, None, Detector]:
    """Grows a tree for each space. `settings` has `TreeSettings` under each space's name."""
    yield Progress("augmenting images", 0)
    (augmentation_key, key), shared = jax.random.split(key), settings.samples
    augmentation = marginal.pose_augmentation_of(fingerprint, shared)
    augmented = data._replace(
        load=lambda number: augmented_rasters(
            augmentation_key, data.load(number), plan, augmentation, shared.images
        )
    )
    size = np.asarray(planning.start_candidates(fingerprint, plan).pose.size[0])

    def learn(
        key: jax.Array, space: marginal.StageSpace, rasters: TrainingSet, samples: Samples
    ) -> Generator[Progress, None, Stage]:
        own: TreeSettings = getattr(settings, space.name)
        growth = Growth(
            own.nodes, own.stumps, own.root_stumps, shared.per_node, shared.features_per_node
        )
        for whole in train_boosted(key, _pool(own, size), rasters.grid, samples, growth):
            yield Progress(f"{space.name} stage", len(whole.tree.bias) / own.nodes, whole)
        sieves = tuple(
            Sieve(top := whole.top(nodes), max(capacity, own.keep), chunk=_chunk(top))
            for nodes, capacity in zip(own.sieve_nodes, own.sieve_rooms, strict=False)
            if capacity
        )
        return Stage(space.name, space.space, whole, own.keep, chunk=_chunk(whole), sieves=sieves)

    fitting = fit_stages(key, fingerprint, augmented, plan, spaces, learn, settings, finished)
    return (yield from fitting)


def _pool(own: TreeSettings, size: np.ndarray) -> Haar | Steerable:
    reach = 0.5 + own.margin * mean_side(size) / size
    if own.features == "haar":
        return haar_pool(np.random.default_rng(0), _HAAR_POOL, reach, smallest=0.06)
    return steerable_pool(regular_pattern(own.side, reach), own.levels)


def _chunk(evaluator: Boosted) -> int:
    poses = _VALUES_IN_A_CHUNK[type(evaluator.features)] / len(evaluator.tree.threshold)
    return int(np.clip(2 ** round(np.log2(poses)), 512, 8192))
