"""Dice, surface distances and measures in `evaluate`, and outlines in `report` and `plot`."""

import dataclasses
import json
import re

import numpy as np
import pytest
from label_files import nifti
from scipy import ndimage, special

import msljax
from msljax import Case, Detection, Image, Pose
from msljax.cli.main import main
from msljax.imaging.contours import perimeter
from msljax.imaging.structures import LabelMap, Structure
from msljax.workflows.reporting.mask_errors import compare_label_maps, match_structures
from msljax.workflows.reporting.views import views_of

AFFINE = np.diag([1, 2, 3, 1.0])
TRUE = np.zeros((30, 16, 12), np.uint8)
TRUE[5:15, 3:13, 2:7], TRUE[15:25, 3:13, 2:7] = 1, 3  # 3 ml each
FOUND = np.roll(TRUE, 2, axis=0)
POSE = Pose([14.5, 15, 12], np.eye(3), [20, 20, 15])
HEART = (Structure("rv", 1), Structure("lv", 3))


@pytest.mark.parametrize(
    ("a", "b", "spacing"),
    [(10, 10, (1, 1)), (20, 9, (1, 1)), (30, 30, (1, 1)), (150, 90, (1, 1)), (30, 20, (0.5, 1))],
)
def test_the_perimeter_has_no_staircase_bias(rng, a, b, spacing):
    reach, lengths = int(a / min(spacing)) + 2, []
    for angle in np.linspace(0, np.pi / 2, 7):
        x, y = (np.mgrid[-reach:reach, -reach:reach].T + rng.random(2)).T * np.reshape(
            spacing, (2, 1, 1)
        )
        turned = (x + 1j * y) * np.exp(1j * angle)
        lengths.append(perimeter(np.hypot(turned.real / a, turned.imag / b) < 1, np.diag(spacing)))
    assert np.mean(lengths) == pytest.approx(4 * a * special.ellipe(1 - (b / a) ** 2), rel=0.005)


def test_a_thin_ring_has_both_of_its_contours():
    radius = np.hypot(*np.mgrid[-40:40, -40:40] + 0.3)
    assert perimeter(abs(radius - 30) < 1, np.eye(2)) == pytest.approx(120 * np.pi, rel=0.005)


def test_dice_and_distances_agree_with_distance_transforms_in_any_storage_order(rng, dim):
    shape, spacing = (30, 24, 12)[:dim], [1, 2, 3][:dim]
    true, found = (ndimage.gaussian_filter(rng.normal(size=shape), 2) > 0 for _ in range(2))
    true[:9] = False
    rims = [mask & ~ndimage.binary_erosion(mask) for mask in (true, found)]
    pairs = rims, rims[::-1]
    distances = np.concatenate([ndimage.distance_transform_edt(~a, spacing)[b] for a, b in pairs])
    dice = 2 * (true & found).sum() / (true.sum() + found.sum())

    def label_map(voxels, first_row, step):
        affine = np.diag([step, *spacing[1:], 1.0])
        affine[0, -1] = first_row
        return LabelMap(Image(voxels.astype(np.uint8), affine), (Structure("a", 1),))

    # The true mask is a crop, which the found one reaches beyond.
    agreements = compare_label_maps(label_map(true[9:], 9, 1), label_map(found[::-1], 29, -1))
    assert agreements["a"] == pytest.approx((dice, distances.mean(), np.percentile(distances, 95)))


def test_structures_match_by_name_then_by_value_or_as_the_only_ones():
    assert match_structures(HEART, [Structure("LV", 1), Structure("rv", 3)]) == {0: 1, 1: 0}
    assert match_structures(HEART, [Structure("3", 3), Structure("1", 1)]) == {0: 1, 1: 0}
    assert match_structures(HEART, [Structure("lv", 1)]) == {1: 0}
    assert match_structures(HEART[:1], [Structure("255", 255)]) == {0: 0}


@pytest.fixture
def cases(tmp_path, rng):
    """Two labels, with one answer and one failure."""
    for name in "ab":
        nifti(tmp_path / f"{name}.nii", rng.normal(40.0 * TRUE, 9))
    nifti(tmp_path / "true.nii", TRUE)
    nifti(tmp_path / "found.nii", FOUND)
    truth = [Case(tmp_path / f"{name}.nii", POSE, mask=tmp_path / "true.nii") for name in "ab"]
    found = Detection(
        truth[0].image,
        POSE,
        status="ok",
        confidence=0.9,
        dim=3,
        structures=HEART,
        mask=Image(FOUND, AFFINE),
        mask_values="rv=1,lv=3",
        measures={"volume_rv_ml": 3.3, "volume_lv_ml": 3.0},
    )
    return truth, [found, Detection(truth[1].image, status="error", dim=3, structures=HEART)]


def test_evaluate_compares_masks_and_measures_and_counts_a_missing_answer(cases, tmp_path):
    truth, found = cases
    figures = msljax.evaluate(truth, found)["structures"]
    assert list(figures) == ["1", "3"]
    assert (figures["1"]["dice"]["mean"], figures["1"]["dice"]["worst10"]) == (0.4, 0)
    assert figures["1"]["hd95"]["worst10"] == pytest.approx(np.linalg.norm([12, 24, 21]))
    volume = figures["1"]["measures"]["volume_ml"]
    assert (volume["mean"], volume["bias_percent"]) == pytest.approx((1.65, -45))

    msljax.write_cases(found, tmp_path / "measures.csv")
    alone = msljax.evaluate(truth, tmp_path / "measures.csv")["structures"]["1"]
    assert alone.keys() == {"cases", "measures"}
    assert alone["measures"]["volume_ml"] == pytest.approx(volume)

    counted = msljax.evaluate(truth[:1], [Case(truth[0].image, POSE, mask=tmp_path / "found.nii")])
    assert counted["structures"]["3"]["measures"]["volume_ml"]["mean"] == pytest.approx(0)


def test_boxes_alone_read_no_mask_and_a_lost_mask_is_a_warning(cases, tmp_path):
    truth, found = cases
    with pytest.warns(UserWarning, match="cannot be read: 1.*lost.nii: no such file"):
        summary = msljax.evaluate(
            truth, [dataclasses.replace(found[0], mask=tmp_path / "lost.nii")]
        )
    assert summary["structures"]["1"]["dice"]["mean"] == 0
    (tmp_path / "true.nii").unlink()
    assert "structures" not in msljax.evaluate(truth, [Detection(truth[0].image, POSE, dim=3)])


def test_the_commands_show_dice_measures_outlines_and_unusable_masks(cases, tmp_path, capsys):
    truth, found = cases
    tables = [str(tmp_path / name) for name in ("true.csv", "found.csv")]
    msljax.write_cases(
        [truth[0], dataclasses.replace(truth[1], mask=tmp_path / "lost.nii")], tables[0]
    )
    msljax.write_cases([dataclasses.replace(found[0], mask=tmp_path / "found.nii")], tables[1])

    def page_and_rows(table, **options):
        msljax.report(table, tmp_path / "page.html", overwrite=True, **options)
        page = (tmp_path / "page.html").read_text("utf-8")
        assert str(tmp_path) not in page
        return page, json.loads(re.search('application/json">(.*)</script>', page)[1])

    _, (lost, label) = page_and_rows(tables[0])
    assert lost["status"] == "error"
    assert "lost.nii: no such file; check the path" in lost["notes"]
    assert label["measures"] == ["1: volume_ml 3", "3: volume_ml 3"]
    assert len(label["views"][0]["outlines"]["true"]) == 2

    page, (_, row) = page_and_rows(tables[1], truth=tables[0])
    assert "+10.0%" in page
    assert row["measures"][0] == "1: Dice 0.800, volume_ml 3.3 (true 3)"
    assert row["views"][0]["outlines"].keys() == {"true", "found"}

    msljax.write_cases(truth[:1], tables[0], overwrite=True)
    assert main(["evaluate", *tables]) == 0
    assert re.search(
        r"1: Dice +0.800(.|\n)*1: volume_ml +0.30.* bias \+10.0%", capsys.readouterr().out
    )


def test_outlines_enclose_what_the_mask_holds(dim):
    affine = np.diag([-1.0, 1.5, 2][:dim] + [1])
    index = np.moveaxis(np.indices((60, 50, 40)[:dim]), 0, -1)
    inside = np.linalg.norm((index - [25, 28, 18][:dim]) / [14, 7, 6][:dim], axis=-1) < 1
    image = Image(inside * 1.0, affine)
    rotation = np.eye(dim)
    rotation[:2, :2] = [[0.8, -0.6], [0.6, 0.8]]
    pose = Pose(image.to_world([22, 27, 17][:dim]), rotation, np.full(dim, 30))
    label_map = LabelMap(Image(inside.astype(np.uint8), affine), (Structure("1", 1),))
    for view in views_of(image, {"true": Case(image, pose)}, 100, {"true": label_map}):
        (outline,), bright = view.outlines["true"], np.argwhere(view.pixels.T > 127) + 0.5
        np.testing.assert_allclose(
            [outline.min(0), outline.max(0)], [bright.min(0) - 0.5, bright.max(0) + 0.5], atol=0.8
        )
    figure = msljax.plot(Case(image, pose, mask=Image(inside, affine)))
    assert {len(panel.lines) for panel in figure.axes} == {4}
    with pytest.warns(UserWarning, match="a mask is not drawn"):
        msljax.plot(Case(image, pose, mask="lost.nii"))
