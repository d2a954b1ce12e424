"""Fitting a boundary to the cases that have masks: its network, and then its refinement."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from msljax.geometry import AxisNaming, Pose, rotations, stack
from msljax.imaging import GridPlan
from msljax.imaging.patch_scores import probabilities
from msljax.imaging.regions import Region
from msljax.methods import Fingerprint, planning
from msljax.methods.boundary import BoundarySettings, boundary_settings, plan_patch, plan_training
from msljax.methods.fingerprint import agreeing_boxes
from msljax.model import Boundary, Calibration
from msljax.model.refinement import Refinement, descriptors
from msljax.progress import Progress
from msljax.stages import LocalStage, MaskSet, PatchAugmentation, train_segmentation
from msljax.stages.learning.segmentation import for_stored_regions
from msljax.stages.local import BOUNDARY
from msljax.workflows.labels.label_set import Labels, group_numbers
from msljax.workflows.training.fitting import Fitter
from msljax.workflows.training.masks import (
    MIN_MASKS,
    TrainingMasks,
    checked_masks,
    training_regions,
)

_NEARLY_ALL = 0.95  # of the masks; a structure that so many hold is expected in every image
_SMALL_SHARE = 0.2  # images are binned to suit the objects at this quantile of the sizes
_EXAMPLES_FOR_A_CASE, _MOST_EXAMPLES = 4, 2000  # in fitting the refinement


class BoundaryTask(NamedTuple):
    """What a boundary is to learn from.

    Attributes:
      labels: all cases, with their axes named as the model names those of its answers.
      used: the numbers of the cases to learn from, each of which has a mask.
      masks: of all cases.
      fingerprint: of the training set.
      grid_plan: the search's, which has the intensity window and each image's scale.
      settings: of the patch, the network and their training.
    """

    labels: Labels
    used: list[int]
    masks: TrainingMasks
    fingerprint: Fingerprint
    grid_plan: GridPlan
    settings: BoundarySettings


def boundary_task(
    labels: Labels,
    used: np.ndarray,
    fingerprint: Fingerprint,
    grid_plan: GridPlan,
    changes: Mapping[str, Any],
    report: Callable[[Progress], None],
) -> BoundaryTask | None:
    """Checks the masks and the settings, unless there are too few masks among the `used` cases."""
    with_masks = [number for number in used.tolist() if labels.cases[number].mask is not None]
    if len(with_masks) < MIN_MASKS:
        if changes or any(case.mask is not None for case in labels.cases):
            warnings.warn(
                f"{len(with_masks)} of the cases that are not held out have a mask, and a boundary "
                f"needs {MIN_MASKS}, so this model will find boxes only",
                stacklevel=3,
            )
        return None
    masks = checked_masks(labels.cases, labels.pose, fingerprint.symmetry.mirror, report)
    statistics = [masks.statistics[number] for number in with_masks]
    settings = boundary_settings(statistics, grid_plan.window is not None, changes)
    return BoundaryTask(labels, with_masks, masks, fingerprint, grid_plan, settings)


def named_alike(
    labels: Labels, used: np.ndarray, fingerprint: Fingerprint, naming: AxisNaming | None
) -> Labels:
    """Undirected labels with their axes named as the model's answers will name theirs."""
    if naming:
        return dataclasses.replace(labels, pose=stack([*map(naming, labels.pose)]))
    poses = list(agreeing_boxes(labels.pose, labels.landmarks)[0])
    for number, pose in zip(used, fingerprint.pose, strict=True):
        poses[number] = pose
    return dataclasses.replace(labels, pose=stack(poses))


def fit_boundary(key: jax.Array, task: BoundaryTask, fitter: Fitter, effort: float) -> Boundary:
    """A boundary that is not calibrated yet. `effort` multiplies the number of steps."""
    labels, used, masks, fingerprint, grid_plan, settings = task
    flips, orders = _symmetries(fingerprint, masks)
    symmetric_axes = np.flatnonzero((flips < 0).any(0)).tolist()
    patch, trunk = plan_patch([masks.statistics[n] for n in used], symmetric_axes, settings)
    trunk = fitter.recipe.custom.get(BOUNDARY, {}).get("trunk", trunk)
    stage = LocalStage(BOUNDARY, patch, trunk, len(masks.structures), grid_plan.window)
    sides = np.log(planning.sizes_at_unit_scale(fingerprint, grid_plan)).mean(1)
    usual = np.log(labels.pose.size[used]).mean(0)
    small = np.exp(usual - usual.mean() + np.quantile(sides, _SMALL_SHARE)) * patch.size
    spacing = float((small[[*patch.axes]] / patch.shape).min())

    plan = dataclasses.replace(grid_plan, spacing=spacing)
    regions = training_regions(labels.cases, labels.pose, used, masks, stage, plan, fitter.report)
    data = MaskSet(regions.images, regions.masks, regions.pose, flips[:, [*patch.axes]], orders)
    data = jax.device_put(data)
    schedule, augmentation = plan_training(fingerprint, patch, settings, effort)
    saved = fitter.checkpoints
    if saved and (finished := saved.finished(BOUNDARY)):
        stage = finished[0]
    else:
        for steps, so_far in train_segmentation(key, stage, data, schedule, augmentation):
            stage = so_far
            fitter.report(Progress("boundary stage", steps / schedule.steps))
        if saved:
            saved.add(BOUNDARY, stage)

    landmarks = labels.landmarks[regions.cases] - regions.origins[:, None]
    groups = group_numbers([labels.cases[number] for number in regions.cases])
    truth = regions.pose, landmarks
    refinement = _fit_refinement(stage, data.images, truth, groups, augmentation)
    offsets = np.zeros(stage.outputs, np.float32)
    is_expected = np.array([np.isin(used, own).mean() >= _NEARLY_ALL for own in masks.holders])
    return Boundary(
        stage, refinement, offsets, is_expected, masks.structures, spacing, Calibration.none()
    )


def _symmetries(fingerprint: Fingerprint, masks: TrainingMasks) -> tuple[np.ndarray, np.ndarray]:
    """The flips of the box's axes that keep an example valid, and the structures' order in each."""
    symmetry, plain = fingerprint.symmetry, np.arange(len(masks.structures))
    turns = rotations.half_turns(fingerprint.dim)  # the first is the identity
    flips = [turn.diagonal() for turn in (turns if symmetry.undirected else turns[:1])]
    orders = [plain] * len(flips)
    if symmetry.mirror is not None:
        orders += [np.array(masks.swaps)] * len(flips)
        flips += [own * (1 - 2 * np.eye(fingerprint.dim)[symmetry.mirror]) for own in flips]
    return np.array(flips, np.float32), np.array(orders)


def _fit_refinement(
    stage: LocalStage,
    images: Region,
    truth: tuple[Pose, np.ndarray],
    groups: np.ndarray,
    augmentation: PatchAugmentation,
) -> Refinement:
    """Learns from the network's own masks, under boxes that are off as the search's are."""
    cases = np.arange(min(_EXAMPLES_FOR_A_CASE * len(groups), _MOST_EXAMPLES)) % len(groups)
    errors = np.random.default_rng(0).normal(size=(len(cases), len(augmentation.pose_noise)))
    truth = truth[0][cases], truth[1][cases]
    start = truth[0].moved(errors * augmentation.pose_noise)
    described = np.asarray(_described(for_stored_regions(stage), images, cases, start))
    return Refinement.fit(described, start, truth, groups[cases])


@jax.jit
def _described(stage: LocalStage, images: Region, cases: jax.Array, poses: Pose) -> jax.Array:
    def one(example: tuple[jax.Array, Pose]) -> jax.Array:
        case, pose = example
        box, logits = stage(images.member(case), pose)
        return descriptors(stage.patch, box, probabilities(logits), pose)

    return jax.lax.map(one, (cases, poses))
