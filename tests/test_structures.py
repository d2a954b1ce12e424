"""Masks as label maps of structures, and their columns in a table."""

import dataclasses

import numpy as np
import pytest
from label_files import nifti, picture, segmentation

import msljax
from msljax import Case, Detection, Image, InputError, Pose, read_cases, write_cases
from msljax.cli.main import main
from msljax.imaging.structures import Structure
from msljax.io.labels import structures
from msljax.io.labels.mask_values import Selection, parse_mask_values, safe_name
from msljax.io.labels.structures import label_map_reader, read_label_map

AFFINE = np.diag([1, 2, 3, 1.0])
IMAGE = Image(np.zeros((12, 9, 7)), AFFINE)
VALUES = np.zeros((12, 9, 7), np.int16)
VALUES[2:4, 2:6, 1:4], VALUES[4:7, 2:6, 1:4], VALUES[7:9, 3:5, 2:5] = 3, 1, 2


def read(mask, mask_values="", image=IMAGE):
    return read_label_map(Case(image, mask=mask, mask_values=mask_values), image)


@pytest.mark.parametrize(
    ("text", "expected", "number_by_value"),
    [
        ("", [("1", 1), ("2", 2), ("3", 3)], [0, 1, 2, 3]),
        ("3,2.0", [("3", 3), ("2", 2)], [0, 0, 2, 1]),
        ("rv=1, left ventricle = 3+2", [("rv", 1), ("left_ventricle", 3)], [0, 1, 2, 2]),
        ("2+3", [("2_3", 2)], [0, 0, 1, 1]),
        ("scar=9,lv=3", [("scar", 9), ("lv", 3)], [0, 0, 0, 2]),
    ],
)
def test_mask_values_pick_name_and_merge(tmp_path, text, expected, number_by_value):
    nifti(tmp_path / "m.nii.gz", VALUES)
    for mask in tmp_path / "m.nii.gz", Image(VALUES, AFFINE), Image(VALUES * 1.0, np.eye(4)):
        numbers, found = read(mask, text)
        assert list(found) == expected
        assert numbers.voxels.dtype == np.uint8
        np.testing.assert_array_equal(numbers.voxels, np.take(number_by_value, VALUES))
        np.testing.assert_array_equal(numbers.affine, AFFINE)


@pytest.mark.parametrize(("factor", "value"), [(True, 1), (np.uint8(255), 255), (0.9, 1)])
def test_a_picture_of_one_object_is_laid_over_its_image(factor, value):
    inside = VALUES[..., 2].T > 0
    image = Image.from_pixels(np.zeros((9, 12)), (0.5, 2))
    numbers, found = read(Image.from_pixels(inside * factor), image=image)
    assert found == (Structure(str(value), value),)
    np.testing.assert_array_equal(numbers.voxels, inside.T)
    np.testing.assert_array_equal(numbers.affine, image.affine)


def test_black_on_white_must_be_named_and_gets_a_value_that_can_be_written(tmp_path):
    picture(tmp_path / "m.png", np.where(VALUES[..., 2], 0, 255).astype(np.uint8))
    image = Image.from_pixels(np.zeros((9, 12)))
    with pytest.raises(InputError, match="fills the image"):
        read(tmp_path / "m.png", image=image)
    numbers, found = read(tmp_path / "m.png", "head=0", image)
    assert found == (Structure("head", 1),)
    np.testing.assert_array_equal(numbers.voxels, VALUES[..., 2] > 0)


def test_segments_have_safe_names_and_the_smaller_one_takes_an_overlap(tmp_path):
    path, layers = tmp_path / "m.seg.nrrd", np.stack([VALUES == 2, VALUES > 0], -1).astype("u1")
    layers[0, 0, :2, 0] = 2, 3
    names = [("Tumour", 0, 1), ("Lung, left+hilum", 1, 1), ("node", 0, 2), ("Node", 0, 3)]
    segmentation(path, layers, names)
    numbers, found = read(path)
    assert list(found) == [("Tumour", 1), ("Lung_left_hilum", 4), ("node", 2), ("Node_2", 3)]
    np.testing.assert_array_equal(numbers.voxels[1:], np.take([0, 2, 1, 2], VALUES)[1:])
    assert [s.name for s in read(path, "lung=Lung, left+hilum,tumour").structures] == [
        "lung",
        "tumour",
    ]
    with pytest.raises(InputError, match="both a and b hold 1"):
        read(path, "a=Tumour,b=tumour")
    for text in "1", "node":
        with pytest.raises(InputError, match="may mean any of 2 segments"):
            read(path, text)


def test_a_mask_that_cannot_be_used_is_named_with_the_cause(tmp_path):
    far = AFFINE + 100 * np.eye(4, k=3)
    many = np.kron(np.random.default_rng(0).permutation(36).reshape(3, 3, 4), np.ones((4, 4, 4)))
    (tmp_path / "bad.nii").write_text("no image")
    for mask, text, cause in [
        (None, "", "has no mask"),
        (tmp_path / "none.nii", "", "none.nii: no such file"),
        (tmp_path / "bad.nii", "", "bad.nii: it is damaged"),
        (Image.from_pixels(np.eye(4)), "", "does not fit"),
        (Image(VALUES, far), "", "outside its image"),
        (Image(0 * VALUES, AFFINE), "", "the mask is empty"),
        (Image(VALUES, AFFINE), "a=7,8", "empty of a=7,8; it holds 0, 1, 2, 3"),
        (Image(np.pad(many, 1), AFFINE), "", "35 structures, and the limit is 32"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(mask, text)


def test_a_mask_cine_is_opened_once_and_a_single_frame_labels_its_own_row(tmp_path, monkeypatch):
    cine = np.stack([value == VALUES for value in (1, 2, 3)], -1).astype(np.uint8)
    for name, voxels in {"a": cine, "m": cine, "short": cine[..., :2], "one": VALUES}.items():
        nifti(tmp_path / f"{name}.nii.gz", voxels)
    opened, open_mask = [], structures.open_mask
    monkeypatch.setattr(structures, "open_mask", lambda p: opened.append(p) or open_mask(p))

    def case(name, frame):
        return Case(tmp_path / "a.nii.gz", frame=frame, mask=tmp_path / f"{name}.nii.gz")

    with label_map_reader() as read_next:
        for frame in range(3):
            numbers, _ = read_next(case("m", frame), IMAGE)
            np.testing.assert_array_equal(numbers.voxels, cine[..., frame])
        assert len(opened) == 1
        np.testing.assert_array_equal(read_next(case("one", 2), IMAGE).numbers.voxels, VALUES)
        with pytest.raises(InputError, match="2 frames, which do not match"):
            read_next(case("short", 0), IMAGE)


def test_the_parser_inverts_writing_and_raises_nothing_else_on_any_text():
    random = np.random.default_rng(0)
    segments = ["Left lung", "a+b", "x=1, y"]
    for _ in range(300):
        words = random.permutation([*segments, "#ff0000", "-4", *map(str, range(6))]).tolist()
        cuts = np.sort(random.choice(range(1, 11), random.integers(1, 6), replace=False))
        expected, items = [], []
        for number, own in enumerate(np.split(np.array(words), cuts)[:-1]):
            name, space = random.choice(["", f"name {number}"]), random.choice(["", " "])
            items.append(f"{name}{space}=" * bool(name) + f"{space}+{space}".join(own))
            expected.append(Selection(safe_name(name or "_".join(own)), tuple(own)))
        assert parse_mask_values(", ".join(items), segments) == expected

        try:
            parsed = parse_mask_values("".join(random.choice(list("12aA=+, ("), 7)))
        except InputError:
            continue
        assert len({one.name.lower() for one in parsed}) == len(parsed)
        again = ",".join(f"{name}={'+'.join(own)}" for name, own in parsed)
        assert parse_mask_values(again) == parsed


@pytest.mark.parametrize("text", ["lv=", "=2", "a=b=2", "1++2", "1+", "a=1,b=1", "lv=2,LV=3"])
def test_malformed_mask_values_are_refused(text):
    with pytest.raises(InputError, match="`mask_values`"):
        parse_mask_values(text)


def test_label_takes_names_and_merges_and_writes_them_to_the_table(tmp_path):
    nifti(tmp_path / "images/a.nii", VALUES)
    nifti(tmp_path / "labels/a.nii", VALUES)
    folders, table = [str(tmp_path / "images"), str(tmp_path / "labels")], tmp_path / "t.csv"
    assert main(["label", *folders, f"--output={table}", "--mask_values=a=3,b=1+2"]) == 0
    (case,) = read_cases(table)
    assert (case.mask, case.mask_values) == (tmp_path / "labels/a.nii", "a=3,b=1+2")
    assert read_label_map(case, IMAGE).structures == (("a", 3), ("b", 1))
    (case,) = msljax.label(*folders, mask_values="lv=1+3", axes="world").cases
    assert case.pose.size.tolist() == [5, 8, 9]


class Untouchable(Image):
    voxels = property(lambda _: pytest.fail("the voxels were computed"))


def test_a_table_of_detections_keeps_masks_and_measures_apart_from_the_users_columns(tmp_path):
    own = {"volume_lv_ml": "from the report", "volume_ml": "7"}
    failed = Detection(
        tmp_path / "a.nii",
        status="error",
        dim=3,
        structures=(Structure("rv", 1), Structure("lv", 3)),
    )
    found = dataclasses.replace(
        failed,
        pose=Pose(np.zeros(3), np.eye(3), np.ones(3)),
        status="ok",
        confidence=0.5,
        mask=tmp_path / "masks/a.nii",
        mask_values="rv=1,lv=3",
        measures={"volume_rv_ml": 12.5, "volume_lv_ml": 0.0},
        columns=own,
    )
    in_memory = dataclasses.replace(found, mask=object.__new__(Untouchable))
    boxes_only = dataclasses.replace(failed, structures=())
    write_cases([failed], tmp_path / "failed.csv")
    assert "volume_rv_ml,volume_lv_ml,unit" in (tmp_path / "failed.csv").read_text()

    write_cases([boxes_only, failed, found, in_memory], tmp_path / "t.csv")
    kept = {"input_volume_lv_ml": "from the report", "volume_ml": "7"}
    cases = read_cases(tmp_path / "t.csv")
    assert [case.mask for case in cases] == [None, None, found.mask, None]
    assert [case.measures for case in cases] == [{}, {}, found.measures, found.measures]
    assert (cases[2].mask_values, cases[2].columns) == ("rv=1,lv=3", kept)
    again = read_cases(tmp_path / "t.csv", labels=False)[2]
    assert (again.mask, again.mask_values, again.columns) == (None, "", kept)
