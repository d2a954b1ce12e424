import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import QUICK
from helpers import rows

import msljax
from msljax.cli.main import COMMANDS


@pytest.mark.filterwarnings("always:8 held-out cases are too few")
def test_train_detect_evaluate_and_info(run, tables, tmp_path, model):
    (tmp_path / "flags").write_text(f"--mirror=y\n--set=effort={QUICK['effort']}\n")
    status, out, err = run("train", tables / "train.csv", "--model=m", "--flagfile=flags")
    assert status == 0
    assert "8 held-out cases" in out
    assert all(words in err for words in ("backend: ", " left", "base_a and base_b"))
    assert "warning: 8 held-out cases are too few" in err
    # The shared model had masks too, which must not change its search.
    jax.tree.map(np.testing.assert_array_equal, msljax.load("m").detector, model.detector)

    assert run("detect", tables / "test.csv", "--model=m", "--output=out/found.csv")[:2] == (0, "")
    assert rows(tmp_path / "out/found.csv")[0]["group"] == "1-0"
    status, out, _ = run("evaluate", tables / "test.csv", "out/found.csv", "--json")
    assert (status, json.loads(out)["unanswered"]) == (0, 0)
    assert json.loads(out)["corner"]["median"] < 3
    assert "worst 10%" in run("evaluate", tables / "test.csv", "out/found.csv")[1]

    assert "  effort=0.05\n" in run("info", "m")[1]
    assert "12 rows, 12 with a box" in run("info", "out/found.csv")[1]
    assert "2D, 150 × 130" in run("info", tables / "test_00.png")[1]


@pytest.mark.filterwarnings("always:passed over")
def test_a_bad_file_in_a_folder_is_an_error_row(run, loads_at_once, tables, model_folder, tmp_path):
    (tmp_path / "scans/deep").mkdir(parents=True)
    shutil.copy(tables / "test_00.png", tmp_path / "scans/deep/good.png")
    for name in ("bad.png", "._hidden.png", "notes.md"):
        (tmp_path / "scans" / name).write_text("?")
    words = "detect", "scans", f"--model={model_folder}", "--output=found.csv"
    status, _, err = run(*words, "--spacing=1.6")
    assert (status, "bad.png" in err, "warning: passed over 1 file" in err) == (1, True, True)
    written = rows(tmp_path / "found.csv")
    assert [(row["image"], row["status"], row["reason"]) for row in written] == [
        ("scans/bad.png", "error", "unreadable"),
        ("scans/deep/good.png", "ok", ""),
    ]
    assert (written[0]["center_x"], written[1]["spacing"]) == ("", "1.6")

    assert "--overwrite" in run(*words, "--spacing=1.6")[2]
    status, _, err = run(*words, "--overwrite")
    assert (status, "--spacing" in err) == (2, True)
    assert rows(tmp_path / "found.csv") == written


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fly", "no command 'fly'"),
        ("train", "usage"),
        ("train a.csv", "--model is required"),
        ("train a.csv --model=m", "a.csv: No such file"),
        ("train a.csv --model=m --mirror=w", "mirror"),
        ("train a.csv --model=m --set=effort", "NAME=VALUE"),
        ("train a.csv --mod=m", "mod"),
        ("train a.csv --flagfile=none", "none"),
        ("detect a.png --model=m --output=o.csv", "m is not a model"),
        ("detect a.png --model=m --output=o.csv --spacing=0", "--spacing"),
        ("detect a.csv --model=m --output=a.csv --overwrite", "an input"),
        ("detect a.png --model=m --model n --output=o.csv", "--model is given 2 times"),
        ("label a b --output=o.csv --mask_values=1 --mask_values=2", "with commas"),
        ("train a.csv --model=m --set=a=1 --set=b=2 --resume --resume", "a.csv: No such file"),
        (
            "detect a.png --model=m --output=o.csv --workers=2 --scheduler=x",
            "--workers or --scheduler",
        ),
        ("demo --dim=4", "dim"),
        ("info a.png", "no such file"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(run, tmp_path, words, message):
    status, out, err = run(*words.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_a_folder_without_images_is_one_line_and_status_2(run, model_folder, tmp_path):
    status, out, err = run("detect", ".", f"--model={model_folder}", "--output=o.csv")
    assert (status, out, err.count("\n"), "holds no" in err) == (2, "", 1, True)
    assert not list(tmp_path.iterdir())


def test_a_flag_overrides_a_flag_file_but_is_not_repeated_in_one(run, tmp_path):
    words = "detect", "a.png", "--output=o.csv", "--flagfile", "flags"
    (tmp_path / "base").write_text("--model=first\n")
    (tmp_path / "flags").write_text("# --model=old\n--flagfile=base\n--model=second\n")
    assert "second is not a model" in run(*words)[2]
    assert "third is not a model" in run(*words, "--model=third")[2]
    (tmp_path / "flags").write_text("--model=first\n--model=second\n")
    assert "--model is given 2 times in flags" in run(*words)[2]


@pytest.mark.parametrize(
    "words",
    [
        "detect a.png --model=m --output=loop.csv",
        "detect a.png --model=m --output=loop.csv/below.csv --resume",
        "detect a.png --model=m --output=o.csv --crops=loop.csv",
        "label a b --output=loop.csv --overwrite",
        "report a.csv --output=loop.csv/page.html",
    ],
)
def test_an_output_that_is_a_loop_of_links_is_refused(run, tmp_path, words):
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    status, _, err = run(*words.split())
    assert (status, "loop of links" in err) == (2, True)


def test_running_out_of_memory_ends_in_a_message(run, monkeypatch):
    monkeypatch.setattr("msljax.cli.evaluate.run", lambda *_: bytearray(2**60))
    status, _, err = run("evaluate", "a.csv", "b.csv")
    assert (status, err.startswith("error: out of memory")) == (2, True)


def test_help_needs_no_jax():
    script = f"""
import runpy, sys
from msljax.cli.main import main
assert all(main([name, "--help"]) == 0 for name in {COMMANDS})
assert "jax" not in sys.modules
sys.argv = ["msljax", "--help"]
runpy.run_module("msljax", run_name="__main__")
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "--any_rotation" in done.stdout
    assert "usage: msljax COMMAND" in done.stdout
