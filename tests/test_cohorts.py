"""Batches, resuming, several devices and clusters."""

import collections
import dataclasses
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import distributed
import numpy as np
import PIL.Image
import psutil
import pytest
from helpers import rows

import msljax
from msljax.geometry import corner_distance
from msljax.imaging.grid import buffer_length
from msljax.io.images.reading import image_of
from msljax.io.journal import Journal, journal_of
from msljax.workflows.cohort import recorder
from msljax.workflows.inference import streaming
from msljax.workflows.phantoms import phantoms

pytestmark = pytest.mark.usefixtures("loads_at_once")

COUNT = 240


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Pictures of many shapes, of which one in twenty is unreadable.

    Their grids lie on both sides of a buffer length that programs are compiled for.
    """
    folder, cases = tmp_path_factory.mktemp("archive"), phantoms(8, seed=3, max_turn_deg=40)
    for number in range(COUNT):
        voxels = np.pad(
            cases[number % 8].image.voxels,
            ((0, 55 + 2 * (number % 16)), (0, 70 + 2 * (number // 16))),
            "reflect",
        )
        PIL.Image.fromarray(voxels.T).save(folder / f"{number:03}.png")
        if number % 20 == 7:
            (folder / f"{number:03}.png").write_text("?")
    return folder


@pytest.fixture
def words(archive, model_folder):
    def words(name, *more):
        common = (
            "detect",
            str(archive),
            f"--model={model_folder}",
            "--spacing=1.6",
            "--crop_shape=6",
        )
        return [*common, f"--output={name}.csv", f"--crops={name}.zarr", *more]

    return words


def assert_same_outputs(folder, first, second):
    assert (folder / f"{first}.csv").read_text() == (folder / f"{second}.csv").read_text()
    a, b = (
        {
            f.relative_to(store): f.read_bytes()
            for f in store.glob("*/c/**/*")
            if f.is_file() and "lock" not in f.name
        }
        for store in (folder / f"{first}.zarr", folder / f"{second}.zarr")
    )
    assert a == b
    assert len(a) == COUNT * 0.95 + 2


def test_many_shapes_share_two_programs_and_get_their_own_answers(model, archive, monkeypatch):
    model, traced, original = dataclasses.replace(model), [], msljax.Model.search

    def search(*arguments):
        traced.append(None)
        return original(*arguments)

    monkeypatch.setattr(msljax.Model, "search", search)
    paths = sorted(archive.iterdir())
    found = list(msljax.detect_all(model, paths, spacing=1.6))
    assert [one.image for one in found] == paths
    assert [n for n, one in enumerate(found) if one.status == "error"] == list(range(7, COUNT, 20))
    lengths = collections.Counter()
    for one in (one for one in found if one.pose):
        assert corner_distance(one.pose, msljax.detect(model, one).pose) < 0.05
        lengths[buffer_length(model.grids(image_of(one))[0])] += 1
    assert sorted(lengths) == [2**16, 2**18]
    assert min(lengths.values()) > 20
    assert len(traced) == 2


def test_a_stream_is_read_only_a_little_ahead(model):
    image, taken = phantoms(1)[0].image, []

    def endless():
        while True:
            taken.append(None)
            yield image

    assert next(msljax.detect_all(model, endless())).pose is not None
    assert len(taken) < 1000


EAGER = """
import sys
from msljax.cli.main import main
from msljax.workflows.cohort import recorder
from msljax.workflows.inference import streaming

def add(self, number, outcome, add=recorder.Recorder.add):
    add(self, number, outcome)
    if number == int(sys.argv[1]):
        print("recorded", flush=True)
        sys.stdin.read()

recorder.Recorder.add, recorder._SECONDS_BETWEEN_COMMITS = add, 0
streaming._CASES_IN_A_PROCESS_TASK[2] = 8
sys.exit(main(sys.argv[2:]))
"""


def run_up_to(row, words):
    """A run that has recorded this row. It goes on when its `stdin` is closed."""
    command = [sys.executable, "-c", EAGER, str(row), *words]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def test_a_killed_run_leaves_no_worker_and_resumes_to_the_same_outputs(run, words, tmp_path, rng):
    assert run(*words("whole"))[0] == 1
    for workers, row in ((2, rng.integers(10, 100)), (1, rng.integers(101, 200))):
        with run_up_to(row, words("broken", "--resume", f"--workers={workers}")) as process:
            children = psutil.Process(process.pid).children()
            process.kill()
        assert (process.returncode, len(children)) == (-signal.SIGKILL, 2 * (workers > 1))
        deadline = time.monotonic() + 60
        while any(map(is_alive, children)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    status, _, err = run(*words("broken", "--resume"))
    assert (status, "there already" in err) == (1, True)
    assert_same_outputs(tmp_path, "whole", "broken")


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_worker_that_dies_costs_no_row(run, words, tmp_path):
    run(*words("threads"))
    with run_up_to(30, words("workers", "--workers=2")) as process:
        psutil.Process(process.pid).children()[0].kill()
    assert process.returncode == 1
    assert_same_outputs(tmp_path, "threads", "workers")


def test_ctrl_c_and_a_full_disk_lose_nothing(run, words, tmp_path, monkeypatch, rng):
    run(*words("whole"))
    full, commit = sqlite3.OperationalError("database or disk is full"), Journal.commit
    full.sqlite_errorcode = sqlite3.SQLITE_FULL
    monkeypatch.setattr(recorder, "_SECONDS_BETWEEN_COMMITS", 0)
    for error, status in ((KeyboardInterrupt(), 130), (full, 2), (KeyboardInterrupt(), 130)):
        commits = iter(range(rng.integers(5, 40), -1, -1))

        def failing(journal, error=error, commits=commits):
            if not next(commits):
                raise error
            commit(journal)

        with monkeypatch.context() as patch:
            patch.setattr(Journal, "commit", failing)
            assert run(*words("broken", "--resume"))[0] == status
    assert not (tmp_path / "broken.csv").exists()
    assert "go on with --resume" in run(*words("broken"))[2]
    monkeypatch.setattr(recorder, "_SECONDS_BETWEEN_COMMITS", 1)
    assert run(*words("broken", "--resume"))[0] == 1
    assert_same_outputs(tmp_path, "whole", "broken")


def test_resuming_retries_errors_and_refuses_changes(run, model, model_folder, tables, tmp_path):
    (tmp_path / "scans").mkdir()
    shutil.copy(tables / "test_00.png", "scans/a.png")
    (tmp_path / "scans/b.png").write_text("?")
    words = (
        "detect",
        "scans",
        f"--model={model_folder}",
        "--output=found.csv",
        "--spacing=1.6",
        "--resume",
    )
    assert run(*words)[0] == 1
    shutil.copy(tables / "test_01.png", "scans/b.png")
    status, _, err = run(*words)
    assert (status, "(1 were there already)" in err) == (0, True)

    msljax.save(model, "other")
    for change, message in [
        ("--model=other", "another model"),
        ("--spacing=2", "another spacing"),
        ("--slicer=s", "other options"),
    ]:
        others = [word for word in words if word.split("=")[0] != change.split("=")[0]]
        status, _, err = run(*others, change)
        assert (status, message in err) == (2, True)
    with journal_of(tmp_path / "found.csv"):
        assert "another run is writing" in run(*words)[2]
    with (tmp_path / "found.csv").open("a") as table:
        table.write("mine.png\n")
    assert "was edited" in run(*words)[2]
    assert len(rows(tmp_path / "found.csv")) == 3


def test_resuming_redoes_an_image_whose_files_cannot_be_listed(run, model_folder, tmp_path):
    voxels = phantoms(1, max_turn_deg=20)[0].image.voxels
    (tmp_path / "s0.raw").write_bytes(voxels.T.tobytes())
    (tmp_path / "a.mhd").write_text(
        "NDims = 3\nDimSize = 150 130 1\nElementSpacing = 1.6 1.6 1\nElementType = MET_UCHAR\n"
        "ElementDataFile = LIST\ns0.raw\n"
    )
    words = "detect", "a.mhd", f"--model={model_folder}", "--output=found.csv", "--resume"
    assert run(*words)[0] == 0
    (tmp_path / "s0.raw").write_bytes(bytes(voxels.size))
    assert run(*words)[0] == 0
    assert rows(tmp_path / "found.csv")[0]["status"] == "absent"


SHARDED = """
import sys, jax, msljax
from pathlib import Path
assert jax.local_device_count() == 3
from msljax.workflows.inference import searching
searching._BATCH[2] = 4
paths = sorted(Path(sys.argv[2]).iterdir())
found = msljax.detect_all(msljax.load(sys.argv[1]), paths, spacing=1.6)
msljax.write_cases(found, sys.argv[3])
"""


def test_batches_are_spread_over_several_devices(model, model_folder, tables, tmp_path):
    """One shape is usual, and so is prepared on the devices. The last picture of it is blank."""
    (archive := tmp_path / "archive").mkdir()
    for number in range(COUNT):
        pixels = msljax.read_image(tables / f"test_{number % 12:02}.png").voxels.T * (
            number < COUNT - 1
        )
        PIL.Image.fromarray(pixels[:, number // 7 * (number % 7 == 3) :]).save(
            archive / f"{number:03}.png"
        )
    words = [sys.executable, "-c", SHARDED, model_folder, archive, tmp_path / "found.csv"]
    subprocess.run(
        words, check=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    )
    local = msljax.detect_all(model, sorted(archive.iterdir()), spacing=1.6)
    for a, b in zip(msljax.read_cases(tmp_path / "found.csv"), local, strict=True):
        assert (a.status, a.reason, a.message) == (b.status, b.reason, b.message)
        assert a.pose is None or corner_distance(a.pose, b.pose) < 0.05


def test_a_cluster_that_loses_a_worker_gives_the_local_outputs(run, words, tmp_path, monkeypatch):
    run(*words("local"))
    monkeypatch.setitem(streaming._CASES_IN_A_DASK_TASK, 2, 16)
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None
    ) as scheduler:
        address, add = scheduler.scheduler_address, recorder.Recorder.add
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            address,
            "--no-nanny",
            "--no-dashboard",
            "--nthreads=1",
            "--host=127.0.0.1",
        ]
        workers = [subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL) for _ in range(2)]

        def add_and_kill(writer, number, outcome):
            if number == 20:
                workers[0].kill()
            add(writer, number, outcome)

        try:
            scheduler.wait_for_workers(2, timeout=120)
            monkeypatch.setattr(recorder.Recorder, "add", add_and_kill)
            assert run(*words("remote", f"--scheduler={address}"))[0] == 1
            assert workers[0].wait() == -signal.SIGKILL
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert_same_outputs(tmp_path, "local", "remote")
