"""A run of `detect` spoils nothing of other runs, other tables or the user."""

import json
import pickle
import shutil
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
from helpers import rows

import msljax
from msljax.io.ownership import LEDGER
from msljax.workflows.cohort import recorder
from msljax.workflows.cohort.output_options import OutputOptions
from msljax.workflows.cohort.writers import export_for

pytestmark = [
    pytest.mark.usefixtures("loads_at_once"),
    pytest.mark.filterwarnings("always:markups that were edited"),
]

OUTPUTS = {
    "folder": ["--crops=out"],
    "store": ["--crops=out.zarr", "--crop_shape=4"],
    "markups": ["--slicer=out"],
}


@pytest.fixture
def detect(run, model_folder, tables, tmp_path):
    """The folders `first` and `second` hold different pictures under the same names."""
    for start, folder in ((0, "first"), (4, "second")):
        (tmp_path / folder).mkdir()
        for number, name in enumerate("abcd", start):
            shutil.copy(tables / f"test_0{number}.png", tmp_path / folder / f"{name}.png")
    return lambda *words: run("detect", f"--model={model_folder}", "--spacing=1.6", *words)


def contents(folder):
    return {f: f.read_bytes() for f in folder.glob("out*/**/*") if f.is_file()}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_a_second_run_for_the_same_output_is_refused(detect, tmp_path, monkeypatch, kind):
    add, seen = recorder.Recorder.add, []

    def add_beside_another_run(*given):
        monkeypatch.setattr(recorder.Recorder, "add", add)
        seen.extend(detect("second", "--output=second.csv", "--overwrite", *OUTPUTS[kind]))
        add(*given)

    monkeypatch.setattr(recorder.Recorder, "add", add_beside_another_run)
    assert detect("first", "--output=first.csv", *OUTPUTS[kind])[0] == 0
    assert (seen[0], "another run is writing out" in seen[2]) == (2, True)
    assert not [*tmp_path.rglob("*lock"), *tmp_path.glob("*second.csv*")]


@pytest.mark.parametrize("kind", ["folder", "store"])
@pytest.mark.parametrize("has_records", [True, False], ids=["recorded", "as 0.3 wrote them"])
def test_crops_are_replaced_only_for_their_own_table(detect, tmp_path, kind, has_records):
    detect("first", "--output=first.csv", *OUTPUTS[kind])
    (tmp_path / ".first.csv.journal").unlink()
    if not has_records and kind == "folder":
        (tmp_path / "out" / LEDGER).unlink()
    elif not has_records:
        group = json.loads((tmp_path / "out.zarr/zarr.json").read_text())
        del group["attributes"]["msljax"]["table"]
        (tmp_path / "out.zarr/zarr.json").write_text(json.dumps(group))
    before = contents(tmp_path)

    status, _, err = detect("second", "--output=second.csv", "--overwrite", *OUTPUTS[kind])
    owner = "first.csv" if has_records else "another table"
    assert (status, f"crops of {owner}," in err, contents(tmp_path)) == (2, True, before)
    assert detect("second", "--output=first.csv", "--overwrite", *OUTPUTS[kind])[0] == 0
    assert contents(tmp_path) != before


def test_tables_of_other_images_can_share_a_folder_of_crops(detect, tmp_path):
    detect("first/a.png", "--output=a.csv", "--crops=out")
    assert detect("first/b.png", "--output=b.csv", "--crops=out", "--overwrite")[0] == 0
    assert sorted(f.name for f in tmp_path.glob("out/*.gz")) == ["a.nii.gz", "b.nii.gz"]


def test_only_this_tables_unchanged_markups_are_replaced_or_removed(detect, tmp_path):
    words = "--slicer=out", "--overwrite"
    detect("second/d.png", "--output=other.csv", *words)
    detect("first", "--output=found.csv", *words)
    (tmp_path / ".found.csv.journal").unlink()
    a, b, c, d = (tmp_path / f"out/{name}.mrk.json" for name in "abcd")
    c.write_text(c.read_text().replace('"box"', '"corrected"'))
    before = contents(tmp_path)
    for name in "bc":
        PIL.Image.new("L", (9, 9)).save(f"second/{name}.png")
    shutil.copy("first/d.png", "second/d.png")

    status, _, err = detect("second", "--output=found.csv", *words)
    assert (status, err.count("warning"), "2, such as out/c.mrk.json" in err) == (0, 1, True)
    assert (a.read_bytes() != before[a], b.exists()) == (True, False)
    assert (c.read_bytes(), d.read_bytes()) == (before[c], before[d])


def test_markups_carry_a_doubtful_status_and_are_made_in_other_processes(tmp_path):
    writers = OutputOptions(
        crops=tmp_path / "c.zarr", slicer=tmp_path / "marks", crop_shape=(4,)
    ).writers(2, ())
    image = msljax.Image.from_pixels(np.eye(20), 1.0)
    box = msljax.Pose(np.array([9.0, 8]), np.eye(2), np.array([8.0, 6]))
    found = msljax.Detection(image, box, status="review", reason="cut_off")
    cut, markups = pickle.loads(pickle.dumps(export_for(writers)))(image, found)
    assert (cut.image.voxels.shape, b"review (cut_off)" in markups) == ((4, 4), True)


@pytest.mark.parametrize("spelled", [str.title, str.upper, str.lower])
@pytest.mark.parametrize("crops", [[], ["--crops=out"]])
def test_a_users_own_columns_survive_and_do_not_pile_up(detect, tmp_path, spelled, crops):
    own = {"status": "ok", "reason": "pain", "unit": "ICU", "message": "hi"}
    own |= {"confidence": "1", "crop": "yes"}
    box = "center_x,center_y,angle_deg,size_x,size_y"
    header, cells = spelled(",".join(own)), ",".join(own.values())
    Path("0.csv").write_text(f"image,{box},{header}\nfirst/a.png,1,2,3,4,5,{cells}\n")
    wanted = {f"input_{t}" if spelled is str.lower else spelled(t): own[t] for t in own}

    assert detect("0.csv", "--output=1.csv", *crops)[0] == 0
    (found,) = msljax.read_cases("1.csv")
    assert (found.status, found.unit, found.reason) == ("ok", "mm", "")
    assert found.columns == wanted | ({"crop": str(tmp_path / "out/a.nii.gz")} if crops else {})
    assert detect("1.csv", "--output=2.csv")[0] == 0
    assert msljax.read_cases("2.csv")[0].columns == wanted


def test_resuming_nothing_says_so(detect):
    said = [detect("first", "--output=found.csv", "--resume")[2] for _ in range(2)]
    assert ["nothing to resume" in err for err in said] == [True, False]


def test_a_cines_files_are_listed_once_for_all_its_rows(detect, tmp_path, monkeypatch):
    voxels = np.stack([msljax.read_image("first/a.png").voxels] * 5, -1)[:, :, None]
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1.6, 1.6, 1, 1])), "cine.nii")
    listed = []
    monkeypatch.setattr(recorder, "files_of", lambda path: listed.append(path) or [path])
    detect("cine.nii", "--output=found.csv")
    assert "(5 were there already)" in detect("cine.nii", "--output=found.csv", "--resume")[2]
    assert (len(rows(tmp_path / "found.csv")), len(listed)) == (5, 2)
