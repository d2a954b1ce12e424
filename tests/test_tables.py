import csv

import numpy as np
import pytest
from helpers import assert_same_pose, random_poses

from msljax import Case, Detection, InputError, read_cases, write_cases

HEADER = (
    "image,group,spacing,center_x,center_y,angle_deg,size_x,size_y,landmark_tip_x,landmark_tip_y"
)
CLEAN = (
    f"{HEADER}\nscans/é.png,007,0.5,10.25,20.125,90,30,15,1.5,2\nscans/b.png,8,0.5,1,2,-179,3,4,,\n"
)


def read(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return read_cases(tmp_path / "t.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ",").replace(",png", ".png"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(HEADER, HEADER.title().replace("_", " ")),
        CLEAN.replace(HEADER, HEADER.upper()),
        "My cases, 2026\n\n" + CLEAN.replace("\n", ",,\n") + ",,,\n\n",
        CLEAN.replace("/", "\\"),
        CLEAN.replace("4,,", "4,NA,NA").replace("-179", "\N{MINUS SIGN}179"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    first, second = read(tmp_path, text)
    assert (first.image, first.group, first.spacing) == (tmp_path / "scans/é.png", "007", 0.5)
    np.testing.assert_allclose(first.pose.center, [10.25, 20.125])
    np.testing.assert_allclose(first.pose.rotation, [[0, -1], [1, 0]], atol=1e-12)
    assert first.landmarks["tip"].tolist() == [1.5, 2]
    assert (second.landmarks, second.columns) == ({}, {})


def test_every_bad_value_is_reported_at_once(tmp_path):
    with pytest.raises(InputError) as caught:
        read(
            tmp_path, CLEAN.replace("10.25", "ten").replace("3,4", "-3,4").replace("1.5,2", "1.5,")
        )
    lines = str(caught.value).splitlines()
    places = ["row 2: column center_x", "row 2: column landmark_tip_y", "row 3: column size_x"]
    assert all(f"t.csv, {place}" in line for place, line in zip(places, lines, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        (CLEAN.replace("size_y", "height"), "needs the columns size_y"),
        (CLEAN.replace("group", "Center X"), "center_x is there twice"),
        (CLEAN.replace("10.25", '"1,025"'), "thousands"),
        (CLEAN.replace("10.25", '"1,025.5"'), "without thousands separators"),
        (CLEAN + "Total,,1,11.25,22.125,-89,33,19,1.5,2\n", "row 4: column image: Total"),
        (CLEAN.replace("10.25", "10,25"), "more cells"),
        (CLEAN.replace("scans/b.png", ""), "row 3: column image"),
        ("image,status\na.png,fine\n", "not one of ok"),
        ('image,note\na.png,"5 inch\nb.png,x\n', "row 2: a quotation mark"),
        ("image,frame\na.png,1.5\n", "whole number"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(("on_disk", "typed"), [("é", "e\u0301"), ("e\u0301", "é")])
def test_an_accent_finds_its_file_however_it_is_composed(tmp_path, on_disk, typed):
    (tmp_path / f"{on_disk}.png").touch()
    assert read(tmp_path, f"image\n{typed}.png\n")[0].image.samefile(tmp_path / f"{on_disk}.png")


def test_another_encoding_names_the_remedy(tmp_path):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(tmp_path, CLEAN, "cp1252")


def test_labels_can_be_left_unread(tmp_path):
    (case,) = read(
        tmp_path, "image,center_x,status,mask,Site\na.png,?,?,m.png,north\n", labels=False
    )
    assert (case.pose, case.columns) == (None, {"input_status": "?", "Site": "north"})


def test_random_cases_survive_a_round_trip_and_stay_text(tmp_path, rng, dim):
    def text():
        return "".join(rng.choice(list("=+-@'\",;é<b>1"), rng.integers(1, 6)))

    poses = random_poses(rng, 60, dim)
    cases = [
        Case(
            tmp_path / f"{text()}.png",
            poses[n],
            {"LV": rng.normal(size=dim)} if n % 2 else {},
            group=text(),
            frame=n,
            spacing=(0.123, 2.0),
            columns={"=note": text()},
        )
        for n in range(60)
    ]
    write_cases(cases, tmp_path / "t.csv")
    for case, back in zip(cases, read_cases(tmp_path / "t.csv"), strict=True):
        assert (back.key, back.group, back.columns) == (case.key, case.group, case.columns)
        assert (back.spacing, back.landmarks.keys()) == (case.spacing, case.landmarks.keys())
        assert_same_pose(back.pose, case.pose, atol=1e-5)
    with (tmp_path / "t.csv").open(encoding="utf-8") as file:
        risky = [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]
    assert np.isfinite(np.array(risky, float)).all()


def test_a_table_of_errors_still_has_its_columns(tmp_path):
    failed = Detection("a.nii", status="error", reason="missing", dim=3, landmark_names=("tip",))
    write_cases([failed], tmp_path / "t.csv")
    (back,) = read_cases(tmp_path / "t.csv")
    assert (back.status, back.reason, back.dim, back.landmark_names) == (
        "error",
        "missing",
        3,
        ("tip",),
    )


def test_a_table_is_replaced_only_on_request_and_only_when_whole(tmp_path):
    def failing():
        yield Case("a.png")
        raise KeyboardInterrupt

    (path := tmp_path / "t.csv").write_text("earlier")
    with pytest.raises(InputError, match="overwrite"):
        write_cases([Case("a.png")], path)
    with pytest.raises(KeyboardInterrupt):
        write_cases(failing(), path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_table_behind_a_link_is_written_where_the_link_leads(tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (link := tmp_path / "t.csv").symlink_to("deep/er/t.csv")
    write_cases([Case(tmp_path / "a.png")], link)
    assert (link.is_symlink(), read_cases(link)[0].image) == (True, tmp_path / "a.png")


def test_words_of_a_detection_are_a_users_own_in_a_table_of_labels(tmp_path):
    (case,) = read(tmp_path, "image,Unit,reason,Crop\na.png,ICU,follow-up,yes\n")
    assert case.columns == {"Unit": "ICU", "reason": "follow-up", "Crop": "yes"}
    found = Detection(case.image, status="absent", reason="blank", columns=case.columns)
    write_cases([found], tmp_path / "found.csv")
    (back,) = read_cases(tmp_path / "found.csv")
    assert (back.unit, back.reason) == ("mm", "blank")
    assert back.columns == {"Unit": "ICU", "input_reason": "follow-up", "Crop": "yes"}
