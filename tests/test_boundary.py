"""A model with a boundary, from the image to its mask and measures."""

import dataclasses
import pickle

import flax.linen as nn
import jax
import numpy as np
import pytest
from helpers import STORED, storage_orders
from lowering import lowered

import msljax
from msljax import Image, InputError
from msljax.geometry import corner_distance
from msljax.workflows.inference.searching import BatchSearch, Search
from msljax.workflows.phantoms import phantoms


@pytest.fixture(scope="module")
def cases():
    return phantoms(12, seed=7, max_turn_deg=40, masks=True)


def with_stage(model, **changes):
    stage = dataclasses.replace(model.boundary.stage, **changes)
    return dataclasses.replace(model, boundary=dataclasses.replace(model.boundary, stage=stage))


def test_masks_and_measures_are_right_and_better_the_box(masked_model, cases):
    errors = msljax.evaluate(cases, msljax.detect_all(masked_model, cases))
    boxes = list(msljax.detect_all(masked_model, cases, boxes_only=True))
    assert errors["corner"]["median"] < msljax.evaluate(cases, boxes)["corner"]["median"]
    assert (boxes[0].mask, boxes[0].measures) == (None, {})
    for name, least_dice in {"cavity": 0.98, "wall": 0.92}.items():
        assert errors["structures"][name]["dice"]["median"] > least_dice
        assert masked_model.validation["structures"][name]["dice"]["median"] > least_dice
        for measure in errors["structures"][name]["measures"].values():
            assert abs(measure["bias_percent"]) < 5


def test_found_structures_that_the_labels_merge_are_named(masked_model, cases):
    merged = [dataclasses.replace(case, mask_values="heart=1+2") for case in cases[:2]]
    with pytest.warns(UserWarning, match="no true structure matches the found wall"):
        msljax.evaluate(merged, msljax.detect_all(masked_model, merged))


def test_the_mask_is_made_when_it_is_read_and_is_the_same_in_any_storage_order(masked_model, cases):
    found = msljax.detect(masked_model, cases[0].image)
    copied = pickle.loads(pickle.dumps(found))
    assert "voxels" not in vars(found.mask)
    assert found.mask_values == "cavity=1,wall=2"
    for image, mask in zip(*map(storage_orders, (cases[0].image, copied.mask)), strict=True):
        other = msljax.detect(masked_model, image)
        np.testing.assert_array_equal(other.mask.voxels, mask.voxels)
        assert other.measures == found.measures


def test_find_gives_the_probabilities_of_detect_s_mask(masked_model, cases):
    image = cases[0].image
    find = jax.vmap(lambda model, voxels: msljax.find(model, voxels, image.affine), (None, 0))
    batch = np.stack([image.voxels, 0 * image.voxels])
    found, one = jax.jit(find)(masked_model, batch), msljax.detect(masked_model, image)
    assert corner_distance(found.pose[0], one.pose) < 0.01
    assert found.confidence.tolist() == [pytest.approx(one.confidence, abs=1e-3), 0]
    assert {k: v[0] for k, v in found.measures.items()} == pytest.approx(one.measures, rel=1e-3)
    assert np.isnan(found.measures["area_wall_mm2"][1])
    shape = found.probabilities.shape[2:]
    labels = msljax.crop(one.mask, found.patch[0], shape=shape, nearest=True).voxels
    assert ((found.probabilities[0, 0] > 0.5) == (labels == 1)).mean() > 0.98
    assert "convolution" in lowered(find, masked_model, batch)


def test_a_batch_gives_the_masks_of_single_images(masked_model, cases):
    search, images = BatchSearch(masked_model), [case.image for case in cases[:3]]
    search.size = 4
    for one, other in zip(search(images), Search(masked_model)(images), strict=True):
        np.testing.assert_allclose(one.segmentation.measures, other.segmentation.measures, 1e-3)
        assert corner_distance(one.pose, other.pose) < 0.01


def test_a_mask_that_reaches_the_patch_s_edge_is_marked(masked_model, cases):
    patch = masked_model.boundary.stage.patch
    narrow = dataclasses.replace(patch, size=(0.6 * patch.size[0], patch.size[1]))
    model = with_stage(masked_model, patch=narrow)
    lenient = dataclasses.replace(model.boundary.calibration, least_confidence=0)
    model = dataclasses.replace(model, boundary=model.boundary.replace(calibration=lenient))
    assert msljax.detect(model, cases[0]).reason == "mask_cut_off"
    assert msljax.detect(masked_model, cases[0]).status == "ok"


def test_a_mask_that_lacks_a_structure_is_marked(masked_model, cases):
    offsets = np.array([0, -100], np.float32)
    model = masked_model.replace(boundary=masked_model.boundary.replace(offsets=offsets))
    found = msljax.detect(model, cases[0])
    assert (found.reason, set(found.mask.voxels.ravel())) == ("missing_structure", {0, 1})


def test_a_hot_pixel_changes_little(masked_model, cases):
    image = cases[0].image
    voxels = image.voxels.astype(np.float32)
    voxels[tuple(image.to_voxel(cases[0].pose.center).astype(int))] = 20_000
    clean, hot = (msljax.detect(masked_model, one) for one in (image, Image(voxels, image.affine)))
    assert (clean.mask.voxels != hot.mask.voxels).sum() < 0.05 * (clean.mask.voxels > 0).sum()


def test_an_image_without_the_object_is_not_ok(masked_model, cases, rng):
    image = cases[0].image
    found = msljax.detect(masked_model, Image(rng.permutation(image.voxels), image.affine))
    assert found.status == "review"
    assert np.isfinite([*found.measures.values(), *found.pose.center]).all()


def test_a_boundary_is_stored_and_follows_another_method_s_box(masked_model, cases, tmp_path):
    other = dataclasses.replace(
        msljax.load(STORED / "format3/msdl"), boundary=masked_model.boundary
    )
    msljax.save(other, tmp_path / "model")
    loaded = msljax.load(tmp_path / "model")
    assert jax.tree.structure(loaded) == jax.tree.structure(other)
    errors = msljax.evaluate(cases, msljax.detect_all(loaded, cases))
    assert errors["structures"]["cavity"]["dice"]["median"] > 0.95


class Trunk(nn.Module):
    gain: float = 1.0

    @nn.compact
    def __call__(self, patches):
        return self.gain * nn.relu(nn.Conv(4, (3, 3), strides=2)(patches))


def test_a_trunk_of_the_user_s_is_needed_again_to_load(masked_model, tmp_path):
    stage = with_stage(masked_model, trunk=Trunk()).boundary.stage.initialised(jax.random.key(0))
    msljax.save(with_stage(masked_model, trunk=Trunk(), params=stage.params), tmp_path / "model")

    def load(trunk):
        return msljax.load(tmp_path / "model", method=msljax.methods.Auto({"boundary": trunk}))

    assert load({"trunk": Trunk()}).boundary.stage.trunk == Trunk()
    with pytest.raises(InputError, match="boundary stage has `trunk` of your own"):
        load({})
    with pytest.raises(InputError, match="boundary stage was trained with other code"):
        load({"trunk": Trunk(2.0)})
