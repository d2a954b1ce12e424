"""Checks of labels, overlays, and the page in a real browser."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import urllib.parse

import nibabel
import numpy as np
import pytest
from helpers import random_poses

import msljax
from msljax import Case, Detection, Image, Pose
from msljax.geometry import join_step
from msljax.imaging import work_origin
from msljax.io.images import reading
from msljax.workflows.demo import stored
from msljax.workflows.labels.checks import check_labels
from msljax.workflows.labels.label_set import held_out, usable_labels
from msljax.workflows.phantoms import phantoms
from msljax.workflows.reporting.views import views_of


def moved(case, **parts):
    step = join_step(2, *(parts.get(name, 0) for name in ("shift", "turn", "stretch")))
    return dataclasses.replace(case, pose=case.pose.moved(step))


@pytest.mark.parametrize("with_landmarks", [True, False])
def test_wrong_labels_are_found_and_right_ones_are_not(with_landmarks):
    cases = phantoms(30, max_turn_deg=180 if with_landmarks else 40)
    cases = [case if with_landmarks else dataclasses.replace(case, landmarks={}) for case in cases]
    cases[3], cases[5] = moved(cases[3], turn=np.pi), moved(cases[5], stretch=1.2)
    cases[8] = moved(cases[8], shift=9)
    cases[9] = dataclasses.replace(cases[1], image=dataclasses.replace(cases[1].image), group="new")
    labels = usable_labels(cases)
    looks, findings = check_labels(labels)
    said = {f.case: (f.message, f.is_error) for f in findings if f.case != 8 or f.is_error}
    wanted = {
        3: ("points against", False),
        5: ("times the usual", False),
        8: ("outside", True),
        9: ("repeats", False),
    }
    assert said.keys() == wanted.keys()
    assert all(
        wanted[n][0] in message and wanted[n][1] == error for n, (message, error) in said.items()
    )
    digests = [look.digest if look else b"" for look in looks]
    assert all(len(set(held_out(labels, 0.4, seed, digests)[[1, 9]])) == 1 for seed in range(9))


def test_labels_in_lps_are_named_as_such_by_info_and_report(run, tmp_path):
    case = stored(phantoms(1, dim=3)[0], tmp_path / "scan")
    flipped = Pose(case.pose.center * [-1, -1, 1], case.pose.rotation, case.pose.size)
    msljax.write_cases([dataclasses.replace(case, pose=flipped)], "cases.csv")
    assert "looks like LPS" in run("info", "cases.csv")[1]
    assert run("report", "cases.csv", "--output=page.html")[0] == 0
    assert "looks like LPS" in (tmp_path / "page.html").read_text()
    assert run("report", "cases.csv", "--output=page.html")[0] == 2


def test_overlays_outline_what_the_box_holds(rng, dim):
    image = Image(np.zeros((60, 50, 40)[:dim]), np.diag([-1.0, 1.5, 2][:dim] + [1]))
    pose = random_poses(rng, 1, dim, reach=3, sizes=(16, 28))[0]
    pose = dataclasses.replace(pose, center=pose.center + work_origin(image))
    index = np.moveaxis(np.indices(image.voxels.shape), 0, -1)
    image.voxels[abs(pose.to_box(image.to_world(index))).max(-1) < 0.5] = 1
    other = pose.moved(join_step(dim, 0.05, 0.2, 0))
    views = views_of(image, {"found": Case(image, other), "true": Case(image, pose)}, 100)
    assert len(views) == 2 * dim - 3
    for view in views:
        outline, bright = view.overlays[1].lines[0], np.argwhere(view.pixels.T > 127) + 0.5
        area = abs(np.sum(outline[:-1, 0] * outline[1:, 1] - outline[1:, 0] * outline[:-1, 1])) / 2
        assert area == pytest.approx(len(bright), rel=0.1)
        np.testing.assert_allclose(
            [outline.min(0), outline.max(0)], [bright.min(0), bright.max(0)], atol=6
        )
    figure = msljax.plot(Case(image, pose))
    assert [len(panel.lines) for panel in figure.axes] == [3] * len(views)


def page_rows(table, **options):
    msljax.report(table, page := table.with_suffix(".html"), **options)
    return json.loads(re.search('application/json">(.*)</script>', page.read_text("utf-8"))[1])


@pytest.fixture
def labels(tmp_path):
    cases = enumerate(phantoms(6, max_turn_deg=20))
    return [stored(case, tmp_path / str(number)) for number, case in cases]


def detected(case):
    fields = {"spacing": case.spacing, "status": "ok", "confidence": 0.9}
    return Detection(case.image, case.pose, case.landmarks, **fields)


def test_a_corrected_table_of_detections_gets_the_checks_of_labels(labels, tmp_path):
    labels[4] = moved(labels[4], turn=np.pi)
    failed = Detection(tmp_path / "x.png", status="error", reason="missing")
    msljax.write_cases([*map(detected, labels), failed], tmp_path / "found.csv")
    error, doubted, *rest = page_rows(tmp_path / "found.csv")
    assert (error["name"], error["confidence"]) == ("x.png", None)
    assert (doubted["name"], doubted["status"]) == ("4.png", "review")
    assert "points against" in doubted["notes"][0]
    assert {row["status"] for row in rest} == {"ok"}


def test_a_label_without_a_detection_comes_first(labels, tmp_path):
    found = [detected(moved(case, shift=3 * (n == 1))) for n, case in enumerate(labels[:5])]
    msljax.write_cases(labels, tmp_path / "true.csv")
    msljax.write_cases(found, tmp_path / "found.csv")
    lost, far, *rest = page_rows(tmp_path / "found.csv", truth=tmp_path / "true.csv")
    assert (lost["name"], lost["status"], lost["miss"]) == ("5.png", "no detection", True)
    assert [overlay["role"] for overlay in lost["views"][0]["overlays"]] == ["true"]
    assert (far["name"], len(rest)) == ("1.png", 4)


def test_a_cine_is_opened_once_to_draw_all_its_frames(tmp_path, rng, monkeypatch):
    voxels = rng.uniform(size=(20, 16, 1, 12)).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), cine := tmp_path / "cine.nii.gz")
    box = Pose(np.array([9.0, 8]), np.eye(2), np.array([8.0, 6]))
    found = [
        Detection(cine, box, frame=frame, status="review", confidence=rng.uniform())
        for frame in range(12)
    ]
    msljax.write_cases(found, tmp_path / "found.csv")
    openings, opened = [], reading.opened
    monkeypatch.setattr(reading, "opened", lambda *given: openings.append(given) or opened(*given))
    assert all("views" in row for row in page_rows(tmp_path / "found.csv"))
    assert len(openings) == 1


DRIVER = """<script>
const names = () => [...document.querySelectorAll("article h2")].map(h => h.textContent);
const set = (id, value, event = "change") => {
  byId(id).value = value;
  byId(id).dispatchEvent(new Event(event));
  return names();
};
const seen = [names().length, names()[0], document.querySelectorAll("polyline").length];
byId("next").click();
seen.push(names().length, set("status", "review"), set("order", "confidence")[0]);
set("status", "");
seen.push(set("find", "<b", "input"), document.querySelectorAll("b").length);
document.title = "seen" + encodeURIComponent(JSON.stringify(seen));
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_sorts_filters_and_shows_names_as_text(tables, tmp_path):
    label, truth, found = msljax.read_cases(tables / "test.csv")[0], [], []
    for number, name in enumerate(["<b>.png", *(f"{n}.png" for n in range(1, 70))]):
        shutil.copy(label.image, tmp_path / name)
        truth.append(dataclasses.replace(label, image=tmp_path / name))
        status, sure = ("review", 0.5 - number / 100) if number in (4, 9) else ("ok", 0.9)
        pose = moved(label, shift={33: 0.9, 4: 0.2, 9: 0.1}.get(number, 0)).pose
        found.append(Detection(tmp_path / name, pose, spacing=1.6, status=status, confidence=sure))
    msljax.write_cases(truth, tmp_path / "true.csv")
    msljax.write_cases(found, tmp_path / "found.csv")
    msljax.report(
        tmp_path / "found.csv",
        page := tmp_path / "page.html",
        truth=tmp_path / "true.csv",
        pictures=5,
    )
    text = page.read_text("utf-8")
    assert not re.search(r"(src|href)=\"(?!data:)", text) and str(tmp_path) not in text

    page.write_text(text + DRIVER, "utf-8")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
    ]
    sandbox = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    words = [
        "chromium",
        "--headless",
        "--disable-gpu",
        *quiet,
        *sandbox,
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    dom = subprocess.run(
        [*words, "--dump-dom", page.as_uri()], capture_output=True, text=True, check=True
    ).stdout
    seen = json.loads(urllib.parse.unquote(re.search("<title>seen(.*)</title>", dom)[1]))
    assert seen == [60, "33.png", 5 * 4, 10, ["4.png", "9.png"], "9.png", ["<b>.png"], 0]
