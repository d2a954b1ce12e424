import dataclasses
import pickle

import numpy as np
import PIL.Image
import pytest

from msljax import Case, Detection, Image, InputError, Pose, evaluate, write_cases

BOX = Pose(np.zeros(2), np.eye(2), np.array([40.0, 30]))
TRUTH = [Case(f"{n}.png", BOX, {"tip": np.array([20.0, 0])}) for n in range(4)]


def test_errors_worked_by_hand():
    shifted = Pose(np.array([3.0, 4]), BOX.rotation, BOX.size)
    found = [
        Case("2.png", Pose(BOX.center, -BOX.rotation, BOX.size)),  # reversed, and no landmark
        Case("1.png", shifted, {"tip": np.array([20.0, 2])}),
        TRUTH[0],
        Case("unrelated.png", BOX),
    ]
    summary = evaluate(TRUTH, found)
    assert (summary["cases"], summary["misses"], summary["unanswered"]) == (4, 2, 1)
    errors = np.array([0, 5, 50, 50])
    expected = {"mean": 26.25, "std": errors.std(), "median": 27.5, "worst10": 50}
    assert summary["corner"] == pytest.approx(expected)
    assert summary["center"]["mean"] == pytest.approx(55 / 4)
    assert summary["angle"]["mean"] == pytest.approx(90)
    assert summary["landmarks"]["tip"]["mean"] == pytest.approx(102 / 4)
    assert evaluate(TRUTH, found, undirected=True)["misses"] == 1


def test_an_invalid_answer_is_a_miss_even_in_a_moved_table(tmp_path):
    write_cases(
        [dataclasses.replace(c, image=tmp_path / c.image) for c in TRUTH], tmp_path / "t.csv"
    )
    (tmp_path / "moved").mkdir()
    text = (tmp_path / "t.csv").read_text().replace("40.0", "-40.0", 1)
    (tmp_path / "moved/found.csv").write_text(text)
    assert evaluate(tmp_path / "t.csv", tmp_path / "moved/found.csv")["misses"] == 1


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ([TRUTH[0], TRUTH[0]], "more than one row for 0.png"),
        ([Case("other.png", BOX)], "none of the images"),
        ([Case("0.png", Pose(np.zeros(3), np.eye(3), np.ones(3)))], "2D and 3D"),
        ([Detection("0.png", BOX, unit="px")], "pixels"),
    ],
)
def test_tables_that_do_not_belong_together(found, message):
    with pytest.raises(InputError, match=message):
        evaluate([dataclasses.replace(case, spacing=1.0) for case in TRUTH], found)


def test_pixel_labels_are_never_taken_for_millimetres():
    assert evaluate(TRUTH, TRUTH)["unit"] == "px"
    with pytest.raises(InputError, match="pixels"):
        evaluate(TRUTH, [Detection("0.png", BOX, spacing=1.1, unit="mm")])


def test_nan_is_a_miss_in_an_answer_and_no_label_in_the_truth():
    truth = [Case("0.png", BOX, {"tip": [np.nan, np.nan]})]
    summary = evaluate(truth, [Case("0.png", Pose([np.nan, 0], [[1, 0], [0, 1]], [40, 30]))])
    assert (summary["misses"], summary["corner"]["mean"], summary["landmarks"]) == (1, 50, {})


@pytest.mark.parametrize("carrier", ["true", "found"])
def test_either_table_can_say_that_boxes_are_undirected(tmp_path, carrier):
    turned = Pose(BOX.center, np.array([[0.0, -1], [1, 0]]), BOX.size[::-1])
    for name, pose in (("true", BOX), ("found", turned)):
        case = Case(tmp_path / "0.png", pose, undirected=name == carrier)
        write_cases([case], path := tmp_path / f"{name}.csv")
        assert ("undirected" in path.read_text()) == (name == carrier)
    summary = evaluate(tmp_path / "true.csv", tmp_path / "found.csv")
    assert summary["corner"]["mean"] == pytest.approx(0, abs=1e-6)


@pytest.fixture
def in_memory(rng):
    """Labels with boxes of their own, and answers that are 5 off. Two images are equal."""
    pixels = rng.integers(0, 255, (4, 9, 7), np.uint8)[[0, 1, 2, 3, 3]]
    poses = [Pose(BOX.center + 100 * min(n, 3), BOX.rotation, BOX.size) for n in range(5)]
    truth = [Case(Image.from_pixels(p, 2.0), pose) for p, pose in zip(pixels, poses, strict=True)]
    shifted = (Pose(pose.center + [3, 4], pose.rotation, pose.size) for pose in poses)
    return truth, [Detection(c.image, pose) for c, pose in zip(truth, shifted, strict=True)]


@pytest.mark.parametrize("labels", ["in memory", "in files"])
def test_images_in_memory_are_matched_by_their_voxels(in_memory, tmp_path, labels):
    truth, found = in_memory
    if labels == "in files":
        for number, case in enumerate(truth):
            PIL.Image.fromarray(case.image.voxels.T).save(path := tmp_path / f"{number}.png")
            truth[number] = dataclasses.replace(case, image=path, spacing=2.0)
    summary = evaluate(truth, pickle.loads(pickle.dumps(found[:0:-1])))
    assert (summary["cases"], summary["unanswered"], summary["misses"]) == (5, 1, 1)
    assert summary["corner"]["mean"] == pytest.approx((4 * 5 + 50) / 5)


def test_images_in_memory_that_cannot_be_matched_name_the_way_out(in_memory, tmp_path):
    truth, found = in_memory
    write_cases(found, tmp_path / "found.csv")
    with pytest.raises(InputError, match="pass the cases themselves"):
        evaluate(truth, tmp_path / "found.csv")
    with pytest.raises(InputError, match="its label's image"):
        evaluate(truth, [Detection(Image.from_pixels(np.eye(3), 2.0), BOX)])


@pytest.mark.parametrize(
    ("good", "bad", "column"),
    [("40.0", "4O.0", "size_x"), ("0.9000", "high", "confidence"), ("0.9000", "90", "confidence")],
)
def test_a_bad_number_among_detections_is_reported_and_is_no_miss(tmp_path, good, bad, column):
    found = Detection("0.png", BOX, status="ok", confidence=0.9, unit="px")
    write_cases([found], path := tmp_path / "found.csv")
    path.write_text(path.read_text().replace(good, bad))
    with pytest.raises(InputError, match=rf"found\.csv, row 2: column {column}"):
        evaluate(TRUTH, path)


def test_review_rows_are_no_labels_but_count_among_detections(tmp_path):
    found = [
        Detection(tmp_path / f"{n}.png", BOX, status=status, confidence=0.5, unit="px")
        for n, status in enumerate(["ok", "review", "review"])
    ]
    labels = [Case(one.image, BOX, status=one.status.replace("ok", "")) for one in found]
    write_cases(found, answers := tmp_path / "found.csv")
    write_cases(labels, truth := tmp_path / "truth.csv")
    with pytest.warns(UserWarning, match="still `review`.*left out: 2"):
        assert evaluate(truth, answers)["cases"] == 1
    assert evaluate(answers, answers)["cases"] == 3
    with pytest.raises(InputError, match="all rows with a box are still `review`"):
        evaluate(labels[1:], found)
