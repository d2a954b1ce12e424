"""Runs the examples in the README and docs."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest

import msljax
from msljax.cli.main import main
from msljax.workflows import demo

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert found
    return found


def run_commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("msljax")]
    assert [main(words[1:]) for words in commands] == [0] * len(commands)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trains_at_once(model, monkeypatch):
    """Training has its own tests; here a ready model stands in for minutes of it."""
    for module in (msljax, demo):
        monkeypatch.setattr(module, "train", lambda *_, **__: model)
    monkeypatch.setitem(demo._CASES, 2, {"train": 3, "test": 5})


def test_the_readme_and_the_crop_example(trains_at_once, loads_at_once, tables, tmp_path, capsys):
    voxels = msljax.read_image(tables / "test_00.png").voxels
    for name in ("scan", "scans/a", "images/a", "masks/a"):
        (path := tmp_path / f"{name}.nii.gz").parent.mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1.6, 1.6, 1, 1])), path)
    run_commands("README.md")
    for page in ("README.md", "docs/results.md"):
        exec(*blocks(page, "python"), {})
    assert "'apex'" in capsys.readouterr().out
    assert (tmp_path / "msljax-demo/boxes.png").stat().st_size > 10_000
    assert main(["demo"]) == 2  # its files are not replaced unasked


def test_the_tutorial(trains_at_once, loads_at_once):
    run_commands("docs/tutorial.md")
    assert len(msljax.read_cases("all.csv")) == 8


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
    for block in blocks("docs/research.md", "python"):
        (tmp_path / block.split()[1]).write_text(block)
    monkeypatch.syspath_prepend(tmp_path)
    trained = runpy.run_path("train_mine.py")
    assert type(trained["network"].trunk).__name__ == "Trunk"
    subprocess.run([sys.executable, "load_mine.py"], check=True)


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)
