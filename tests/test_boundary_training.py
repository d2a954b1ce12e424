"""What is checked, planned and learned from masks before and after the network's training."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import msljax
from msljax import Case, Image, InputError, Pose
from msljax.geometry import corner_distance, stack
from msljax.imaging.structures import Structure
from msljax.methods.boundary import boundary_settings, plan_patch
from msljax.model.refinement import Refinement, descriptors
from msljax.stages import Patch
from msljax.workflows.phantoms import phantoms
from msljax.workflows.training.masks import checked_masks


def case_of(labels, spacing=1.0, size=None, mask_values=""):
    """A case whose box is in the middle of the image, and by default half as large."""
    image = Image.from_spacing(labels, spacing)
    center = image.to_world((np.array(labels.shape) - 1) / 2)
    pose = Pose(center, np.eye(image.dim), image.field_of_view / 2 if size is None else size)
    return Case(image, pose, mask=image, mask_values=mask_values)


def checked(cases, mirror=None):
    return checked_masks(cases, stack([case.pose for case in cases]), mirror, lambda _: None)


def blocks(*values):
    """A block on the left, one in the middle and one on the right."""
    labels = np.zeros((60, 40), np.uint8)
    for first, value in zip((15, 25, 35), values, strict=True):
        labels[first : first + 10, 10:30] = value
    return labels


def test_bad_masks_are_named_before_training_starts(tmp_path):
    cases, tasks = phantoms(12, masks=True), set()
    mask = cases[0].mask
    far = np.zeros_like(mask.voxels)
    far[:4, :4] = 1
    bad = [tmp_path / "lost.png", Image(0 * mask.voxels, mask.affine), Image(far, mask.affine)]
    cases[:3] = [dataclasses.replace(case, mask=own) for case, own in zip(cases, bad, strict=False)]
    with pytest.raises(InputError, match=r"(?s)lost\.png.*empty.*outside its box.*boxes_only"):
        msljax.train(cases, progress=lambda progress: tasks.add(progress.task))
    assert tasks == {"reading images", "reading masks"}


def test_structures_are_joined_across_masks():
    one = checked([case_of(blocks(value, value, 0)) for value in (255, 1, 255)])
    assert one.structures == (Structure("255", 255),)
    assert set(one.numbers.values()) == {1}
    some_named = [case_of(blocks(1, 3, 0), mask_values=text) for text in ("", "a=1,b=3", "")]
    swapped = case_of(blocks(3, 1, 0), mask_values="a=3,b=1")
    several = checked([*some_named, swapped])
    assert several.structures == (Structure("a", 1), Structure("b", 3))
    assert several.numbers[Structure("a", 3)] == several.numbers[Structure("1", 1)] == 1


def test_a_stray_value_and_a_shifted_mask_give_warnings():
    cases = [case_of(blocks(1, 2, 2)) for _ in range(11)]
    with pytest.warns(UserWarning, match="structure 9 is in only 1 masks"):
        checked([*cases, case_of(blocks(1, 2, 9))])
    named = [case_of(blocks(1, 1, 1), mask_values=f"{name}=1") for name in ("liver", "spleen")]
    with pytest.warns(UserWarning, match="although they are called liver, spleen"):
        checked(named)
    with pytest.warns(UserWarning, match="lies elsewhere in its box"):
        checked([*cases, case_of(np.roll(blocks(1, 2, 2), 9, 1))])


def test_a_mirror_swaps_paired_structures_or_is_refused():
    cases = [case_of(blocks(1, 2, 3))] * 4
    assert checked(cases, mirror=0).swaps == (2, 1, 0)
    assert checked(cases, mirror=1).swaps == (0, 1, 2)
    with pytest.raises(InputError, match=r"across x, the mirror image of the structure 1 lies"):
        checked([case_of(blocks(1, 2, 0))] * 4, mirror=0)


def planned(labels, **options):
    statistics = [*checked([case_of(labels, **options)]).statistics.values()]
    return plan_patch(statistics, [], boundary_settings(statistics, False, {}))[0]


def ring(side, thickness):
    distance = np.hypot(*(np.indices((2 * side, 2 * side)) - side + 0.5))
    return ((distance < side / 2) & (distance > side / 2 - thickness)).astype(np.uint8)


def test_the_patch_follows_the_masks():
    small, large, thin = planned(ring(20, 10)), planned(ring(1000, 500)), planned(ring(1000, 15))
    assert 32 <= small.shape[0] <= 56
    assert 56 <= large.shape[0] <= 72
    assert thin.shape[0] > 1.6 * large.shape[0]
    beyond_its_box = planned(blocks(1, 1, 1), size=np.array([10.0, 20]))
    assert beyond_its_box.size[0] > 3 > 1.5 > beyond_its_box.size[1]

    stack_of_slices = np.pad(np.repeat(ring(40, 20)[..., None], 6, 2), [(0, 0), (0, 0), (3, 3)])
    thick = planned(stack_of_slices, spacing=(2, 2, 10))
    assert (thick.on_slices, thick.axes, thick.shape[0]) == (True, (2, 0, 1), 6 + 3)
    assert not planned(stack_of_slices, spacing=2.0).on_slices


def test_the_rule_from_mask_to_box_is_learned(rng):
    """The box is an ellipse's own, but half as long again; the landmark is the ellipse's tip."""
    count, patch = 200, Patch((48, 48), (0, 1), (0.0, 0.0), (1.5, 1.5))
    turns = Rotation.from_euler("z", rng.uniform(-3, 3, (count, 1))).as_matrix()[:, :2, :2]
    radii = rng.uniform([25, 12], [35, 18], (count, 2))
    truth = Pose(rng.normal(0, 20, (count, 2)), turns, radii * [3, 2])
    tips = truth.from_box(np.array([[1 / 3, 0]]))
    start = truth.moved(rng.normal(size=(count, 5)) * [0.04, 0.04, 0.1, 0.06, 0.06])
    boxes = stack([patch.box(pose, np.eye(3)[:2]) for pose in start])
    own = truth.to_box(boxes.from_box(np.stack(patch.coordinates, 1))) * [3, 2]
    inside = (0.5 + 8 * (1 - np.linalg.norm(own, axis=-1))).clip(0, 1).reshape(count, 1, 48, 48)
    described = jax.jit(jax.vmap(functools.partial(descriptors, patch)))(boxes, inside, start)

    tips_with_gaps, seen = tips.copy(), np.arange(count) < 150
    tips_with_gaps[::3] = np.nan
    labels = truth[seen], tips_with_gaps[seen]
    refinement = Refinement.fit(np.asarray(described[seen]), start[seen], labels, np.arange(150))
    found = jax.jit(jax.vmap(refinement.from_mask))(described, start)
    assert corner_distance(start, truth).mean() > 5
    assert corner_distance(found[0], truth)[~seen].mean() < 0.4
    assert np.linalg.norm(found[1] - tips, axis=-1)[~seen].mean() < 0.4

    found, rough = jax.device_get(found), (start, start.from_box(np.array([[1 / 3, 0]])))
    assert refinement.with_trust(rough, found, (truth, tips)).step_trust.min() > 0.9
    assert refinement.with_trust(found, rough, (truth, tips)).step_trust.max() < 0.1
    few = jax.tree.map(lambda own: own[:3], (found, rough, (truth, tips)))
    assert refinement.with_trust(*few).landmark_trust < 0.1
    unlabelled = truth, np.full_like(tips, np.nan)
    ignorant = Refinement.fit(np.asarray(described), start, unlabelled, np.arange(count))
    assert ignorant.with_trust(rough, found, (truth, tips)).landmark_trust == 0
