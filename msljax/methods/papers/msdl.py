"""Marginal space deep learning (2015 paper), in 3D and 2D."""

import dataclasses
import functools
from collections.abc import Generator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from msljax.classifiers import SparseMLP, train_cascade
from msljax.features import Intensities, regular_pattern
from msljax.imaging import GridPlan
from msljax.imaging.grid import LEVELS
from msljax.methods import marginal
from msljax.methods.fingerprint import Fingerprint
from msljax.methods.papers.classifier_stages import fit_stages
from msljax.methods.settings import choice, overridden, setting
from msljax.model.detector import Detector
from msljax.progress import Progress
from msljax.stages import (
    Augmentation,
    Network,
    Samples,
    Schedule,
    Shards,
    Sieve,
    Stage,
    TrainingSet,
    balanced_examples,
    fit_network,
    scores_of,
)
from msljax.stages.learning.examples import EXAMPLES

_SAMPLES_IN_A_CHUNK = 2**19  # About this many sampled values fit into a CPU's cache.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MsdlStageSettings:
    """The settings that differ between the three stages.

    Attributes:
      level: the pyramid level that the patch reads.
      room: the capacity of each cascade network: the most hypotheses that it can pass on.
      keep: how many candidates survive.
    """

    level: int = setting(high=LEVELS - 1)
    room: int = setting(2048, low=1, high=1_000_000)
    keep: int = setting(low=1, high=100_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MsdlSettings(marginal.SpaceSettings):
    """The spaces, and the networks, which are the same in each. The sizes are the paper's.

    Attributes:
      side: the number of points along each axis of the patch.
      extent: the patch's side, in box sides.
      widths: the widths of the main network's hidden layers.
      cascade_widths: the widths of a cascade network's hidden layers.
      cascade: the most networks in a cascade; with 0 there is none.
      pruning: "filter" is Algorithm 1 as printed. "points" prunes the same weights in every filter,
        so that their points need not be sampled.
      sparsity: the share of the main network's first layer that is pruned. With 0, no network is
        pruned: that is MSDL-full.
      cascade_sparsity: the same for the cascade's networks, which see every hypothesis.
      pruning_steps: the number of steps of the pre-training and the pruning rounds together. They
        sample the whole patch, and so cost the most.
      pruning_rounds: the number of pruning rounds.
      steps: the number of steps that the main network takes after pruning.
      cascade_steps: the number of steps that a cascade network takes after pruning.
      batch: the number of samples in each step, half of them positive.
      learning_rate: the peak learning rate.
      warp: see `Augmentation`.
      samples: what the networks learn from.
    """

    side: int = setting(18, low=2, high=64)
    extent: float = setting(1.7, low=0.1)
    widths: tuple[int, ...] = setting((150, 80, 50), low=1, high=4096)
    cascade_widths: tuple[int, ...] = setting((60,), low=1, high=4096)
    cascade: int = setting(2, high=10)
    pruning: str = choice("points", "filter")
    sparsity: float = setting(0.93, high=0.999)
    cascade_sparsity: float = setting(0.98, high=0.999)
    pruning_steps: int = setting(400, low=2)
    pruning_rounds: int = setting(8, low=1)
    steps: int = setting(6000, low=1)
    cascade_steps: int = setting(2500, low=1)
    batch: int = setting(128, low=2, high=EXAMPLES)
    learning_rate: float = setting(6e-3, high=1)
    warp: float = setting(0.04, high=0.5)
    samples: marginal.SampleSettings = marginal.SampleSettings(
        positives=20_000, negatives=1_000_000
    )
    position: MsdlStageSettings = MsdlStageSettings(level=1, keep=50)
    orientation: MsdlStageSettings = MsdlStageSettings(level=0, keep=50)
    scale: MsdlStageSettings = MsdlStageSettings(level=0, keep=100)


class Msdl:
    """The recipe: in each marginal space, a cascade of shallow networks and then a deep one."""

    name: ClassVar[str] = "msdl"
    custom: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def defaults(self, fingerprint: Fingerprint) -> MsdlSettings:
        """The spaces are those of `msl` in 3D. A 2D patch has fewer points, so it is pruned
        less.
        """
        settings = MsdlSettings(**marginal.coarse_spaces(fingerprint))
        if fingerprint.dim == 2:
            changes = {"sparsity": 0.4, "cascade_sparsity": 0.75, "position.keep": 100}
            settings = overridden(settings, changes)
        return overridden(settings, {"samples": marginal.sample_changes(fingerprint)})

    def grid_plan(self, fingerprint: Fingerprint, settings: MsdlSettings) -> GridPlan:
        """A plain grid."""
        return marginal.plan_grid(fingerprint, settings)

    def fit(
        self,
        key: jax.Array,
        fingerprint: Fingerprint,
        settings: MsdlSettings,
        data: Shards,
        finished: Sequence[Stage] = (),
    ) -> Generator[Progress, None, Detector]:
        """Estimates p(T|I), p(T, R|I) and p(T, R, S|I) in turn."""
        plan = self.grid_plan(fingerprint, settings)
        spaces = marginal.plan_spaces(fingerprint, settings, plan)
        learn = functools.partial(_learned, fingerprint, settings)
        return fit_stages(key, fingerprint, data, plan, spaces, learn, settings, finished)


def _learned(
    fingerprint: Fingerprint,
    settings: MsdlSettings,
    key: jax.Array,
    space: marginal.StageSpace,
    data: TrainingSet,
    samples: Samples,
) -> Generator[Progress, None, Stage]:
    """One space's cascade, and its main network on the samples that the cascade leaves."""
    own: MsdlStageSettings = getattr(settings, space.name)
    augmentation = marginal.pose_augmentation_of(fingerprint, settings.samples)
    keys = list(jax.random.split(key, 2 * (settings.cascade + 1)))
    total, done = settings.cascade + 1, 0.0

    def train(numbers: np.ndarray, is_main: bool = False) -> Generator[Progress, None, Network]:
        nonlocal done
        network, schedule = _untrained(fingerprint.dim, own, settings, is_main)
        examples = balanced_examples(
            keys.pop(), data, samples[numbers], space.tolerance, augmentation
        )
        task = f"{space.name} {'stage' if is_main else 'cascade'}"
        fitting = fit_network(keys.pop(), network, examples, schedule)
        for steps, network in fitting:
            done += steps / schedule.steps
            yield Progress(task, done / total, network)
        return network

    cascade = yield from train_cascade(
        train,
        lambda network, numbers: scores_of(network, data.grid, samples[numbers]),
        np.asarray(samples.is_positive),
        most=settings.cascade,
    )
    done = settings.cascade
    main = yield from train(cascade.survivors, is_main=True)
    sieves = tuple(
        Sieve(network, max(own.room, own.keep), np.array(threshold, np.float32), _chunk(network))
        for network, threshold in zip(cascade.classifiers, cascade.thresholds, strict=True)
    )
    return Stage(space.name, space.space, main, own.keep, chunk=_chunk(main), sieves=sieves)


def _untrained(
    dim: int, own: MsdlStageSettings, settings: MsdlSettings, is_main: bool
) -> tuple[Network, Schedule]:
    network = Network(
        Intensities(own.level, linear=False),
        SparseMLP(settings.widths if is_main else settings.cascade_widths, "sigmoid"),
        standardise=settings.intensity == "relative",
        points=regular_pattern(settings.side, np.full(dim, settings.extent / 2)),
        step_unit=np.zeros(0),
        shear_unit=np.zeros(0),
        landmark_mean=np.zeros((0, dim)),
        landmark_unit=np.zeros((0, dim)),
    )
    sparsity = settings.sparsity if is_main or not settings.sparsity else settings.cascade_sparsity
    steps = settings.pruning_steps + (settings.steps if is_main else settings.cascade_steps)
    gamma = settings.samples.gamma
    return network, Schedule(
        steps,
        settings.batch,
        settings.learning_rate,
        augmentation=Augmentation(settings.warp, gamma, gamma),
        points=max(round(len(network.points) * (1 - sparsity)), 1),
        pruning_share=settings.pruning_steps / steps,
        pruning_rounds=settings.pruning_rounds,
        pruning=settings.pruning,
        fan_in=64,
    )


def _chunk(network: Network) -> int:
    return int(np.clip(2 ** round(np.log2(_SAMPLES_IN_A_CHUNK / len(network.points))), 128, 1024))
