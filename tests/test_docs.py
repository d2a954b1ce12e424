"""Runs the examples in the README and docs."""

import dataclasses
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from helpers import storage_orders

import msljax
from msljax.cli.main import main
from msljax.geometry import corner_distance
from msljax.methods import Auto
from msljax.workflows import demo
from msljax.workflows.phantoms import phantoms
from msljax.workflows.training import calibrating, shards

ROOT = Path(__file__).parent.parent
EFFORT = 0.03


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert found
    return found


def run_commands(page, **more):
    """Runs a page's commands, each with the further flags that are given under its name."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("msljax")]
    assert [main([*words[1:], *more.get(words[1], ())]) for words in commands] == [0] * len(
        commands
    )


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def short_trainings(monkeypatch):
    """The examples really train and load, but on fewer phantoms and for fewer steps."""
    defaults = Auto.defaults
    monkeypatch.setattr(
        Auto, "defaults", lambda *own: dataclasses.replace(defaults(*own), effort=EFFORT)
    )
    monkeypatch.setitem(demo._EFFORT, 2, EFFORT)
    monkeypatch.setitem(demo._CASES, 2, {"train": 100, "test": 5})
    monkeypatch.setitem(calibrating._EXAMPLES, 2, 40)


def write_nifti(name, voxels):
    (path := Path(f"{name}.nii.gz")).parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1.6, 1.6, 1, 1])), path)


@pytest.mark.filterwarnings("ignore:.*held-out cases")
def test_the_readme_and_the_examples_that_use_its_model(short_trainings):
    *cases, new = phantoms(101, max_turn_deg=30)
    for number, case in enumerate(cases):
        places = np.moveaxis(np.indices(case.image.voxels.shape), 0, -1)
        x, y = case.pose.to_box(case.image.to_world(places)).transpose(2, 0, 1)
        write_nifti(f"images/{number}", case.image.voxels)
        write_nifti(f"masks/{number}", np.uint8((x > -0.5) & (np.hypot(x + 0.5, 2 * y) < 1)))
    for name in ("scan", "scans/a"):
        write_nifti(name, new.image.voxels)
    run_commands("README.md")
    assert Path("msljax-demo/boxes.png").stat().st_size > 10_000
    assert (
        msljax.evaluate("msljax-demo/test.csv", "msljax-demo/found.csv")["structures"]["cavity"][
            "dice"
        ]["median"]
        > 0.7
    )
    assert main(["demo"]) == 2  # its files are not replaced unasked
    readme, results, research = ({}, {}, {})
    exec(*blocks("README.md", "python"), readme)
    exec(*blocks("docs/results.md", "python"), results)
    exec(blocks("docs/research.md", "python")[0], research)
    for found in (*msljax.read_cases("found.csv"), readme["found"], results["found"]):
        assert np.linalg.norm(found.pose.center - new.pose.center) < 8
    assert corner_distance(research["found"].pose[0], readme["found"].pose) < 0.1
    assert research["scores"].shape == (4, 2)


@pytest.mark.filterwarnings("ignore:.*held-out cases")
def test_the_tutorial(short_trainings):
    run_commands("docs/tutorial.md")
    assert len(msljax.read_cases("all.csv")) == 105
    assert msljax.load("ventricle.model").options["any_rotation"]
    assert msljax.evaluate("tutorial/test.csv", "found.csv")["center"]["median"] < 8


def as_ct(case):
    """A phantom's image in Hounsfield units."""
    return msljax.Image(case.image.voxels.astype(np.int16) * 8 - 1024, case.image.affine)


def hearts(count, seed, ejected=0.0):
    return phantoms(count, dim=3, seed=seed, max_turn_deg=20, masks=True, ejected=ejected)


@pytest.mark.xdist_group("volumes")
@pytest.mark.filterwarnings("ignore:.*held-out cases")
class TestVolumes:
    """The page on ejection fractions, whose model also serves the other tests of 3D detection."""

    PAGE = "docs/ejection-fraction.md"
    FRACTIONS = (0.25, 0.4, 0.55)  # of the new patients

    @classmethod
    def write_patients(cls):
        for number, ejected in enumerate([*np.linspace(0.2, 0.6, 15), *cls.FRACTIONS]):
            for phase, share in {"ED": 0, "ES": ejected}.items():
                (case,), name = hearts(1, number, share), f"patient{number}_{phase}.nii.gz"
                msljax.write_image(as_ct(case), f"{'images' if number < 15 else 'new'}/{name}")
                msljax.write_image(case.mask, f"{'labels' if number < 15 else 'truth'}/{name}")
        frames = [as_ct(*hearts(1, 99, share)) for share in (0.2, 0.5, 0.3, 0)]
        cine = nibabel.Nifti1Image(np.stack([f.voxels for f in frames], -1), frames[0].affine)
        Path("cines").mkdir()
        nibabel.save(cine, "cines/patient99.nii.gz")

    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, tmp_path_factory):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder := tmp_path_factory.mktemp("hearts"))
            patch.setattr(shards, "SHARD_VOXELS", 2_000_000)  # as if they did not fit into memory
            patch.setattr(shards, "_LEAST_IN_A_SHARD", 1)
            patch.setitem(calibrating._EXAMPLES, 3, 9)
            cls.write_patients()
            run_commands(cls.PAGE, train=["--set=effort=0.1", "--set=boundary.steps=1500"])
        return folder

    @pytest.fixture(scope="class")
    @classmethod
    def trained(cls, folder):
        return msljax.load(folder / "heart.model")

    def test_the_page_gives_each_patients_ejection_fraction(self, folder, monkeypatch):
        monkeypatch.chdir(folder)
        exec(*blocks(self.PAGE, "python"), names := {})
        assert [*names["fractions"]] == [f"patient{number}" for number in (15, 16, 17, 99)]
        np.testing.assert_allclose(
            [*names["fractions"].values()], [*self.FRACTIONS, 0.5], atol=0.08
        )

    def test_unseen_volumes_are_found_and_outlined(self, folder, trained):
        truth = msljax.label(folder / "new", folder / "truth", mask_values="lv=1,myo=2").cases
        summary = msljax.evaluate(truth, folder / "phases.csv", undirected=True)
        assert trained.settings["intensity"] == "calibrated"
        assert summary["corner"]["median"] < 15  # the diagonal is about 125 mm
        assert summary["structures"]["lv"]["dice"]["median"] > 0.85

    def test_info_lists_the_structures_with_their_dice(self, folder, run):
        out = run("info", folder / "heart.model")[1]
        assert "structures: lv=1, myo=2" in out and "structure myo: Dice" in out

    def test_storage_order_does_not_move_the_box(self, trained):
        image = as_ct(*hearts(1, 51))
        expected = msljax.detect(trained, image).pose
        for found in msljax.detect_all(trained, storage_orders(image)):
            assert corner_distance(found.pose, expected) < 1e-6


def test_the_coordinates_example_matches_its_row(tmp_path):
    names = {}
    exec(*blocks("docs/coordinates.md", "python"), names)
    (tmp_path / "t.csv").write_text(*blocks("docs/coordinates.md", "csv"))
    (case,) = msljax.read_cases("t.csv")
    np.testing.assert_allclose(case.pose.corners(), names["pose"].corners(), atol=1e-9)


@pytest.mark.parametrize("year", [2009, 2015])
def test_the_examples_on_the_papers_pages(year):
    names = {}
    exec(*blocks(f"docs/paper-{year}.md", "python"), names)
    assert {"ranker", "sparse"} & set(names)


def test_own_code_trains_differentiates_and_reloads_in_a_new_process(tmp_path, monkeypatch):
    for block in blocks("docs/research.md", "python")[1:]:
        (tmp_path / block.split()[1]).write_text(block)
    monkeypatch.syspath_prepend(tmp_path)
    trained = runpy.run_path("train_mine.py")
    assert type(trained["network"].trunk).__name__ == "Trunk"
    subprocess.run([sys.executable, "load_mine.py"], check=True)


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)
