"""Worker processes, on functions that need no model."""

import contextlib
import functools
import gc
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from unittest import mock

import jax
import numpy as np
import psutil
import pytest
from helpers import STORED

import msljax
from msljax import Case, Detection, InputError
from msljax.workflows import executors
from msljax.workflows.executors import Processes, Threads, WorkerLostError
from msljax.workflows.inference import job, searching, streaming
from msljax.workflows.inference.job import Outcome
from msljax.workflows.inference.remote import Remote, Reply, reply_of
from msljax.workflows.phantoms import phantoms


def test_a_worker_passes_on_results_and_errors_and_is_replaced_when_it_dies():
    def work(task):
        print("this is no reply")
        if task == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if task == "refuse":
            raise InputError("no", "unreadable")
        return os.getpid()

    with contextlib.closing(Processes(work, 1)) as workers:
        first, refused, same, lost, second = map(workers.submit, ["", "refuse", "", "die", ""])
        with pytest.raises(InputError) as error:
            refused()
        with pytest.raises(WorkerLostError):
            lost()
        assert (error.value.reason, same()) == ("unreadable", first())
        assert len({os.getpid(), first(), second()}) == 3
    assert not psutil.pid_exists(second())


def test_only_the_file_that_kills_every_worker_becomes_an_error(model, monkeypatch):
    chances = iter(["b"])

    def work(task):
        names = [case.image for case in task]
        if "c" in names or (names == ["b"] and next(chances, None)):
            raise WorkerLostError
        return Reply([Outcome(Detection(case.image, status="ok")) for case in task], [])

    monkeypatch.setattr(streaming, "Processes", lambda *_: Threads(work, 1))
    found = list(msljax.detect_all(model, list("abcdef"), workers=2))
    assert [one.status for one in found] == ["ok", "ok", "error", "ok", "ok", "ok"]
    assert all(words in found[2].message for words in ("brought down", "memory", "`workers=`"))


def test_a_reply_brings_the_warnings_and_not_the_images():
    def work(task):
        warnings.warn("qform and sform differ", stacklevel=1)
        return [Outcome(Detection(case.image)) for case in task]

    case = Case(phantoms(1)[0].image)
    reply = reply_of(work, [case])
    assert reply.outcomes[0].detection.image == ""
    with contextlib.closing(Remote(Threads(lambda _: reply))) as remote:
        result = remote.submit([case])
        with pytest.warns(UserWarning, match="qform"):
            assert result()[0].detection.image is case.image


@pytest.mark.filterwarnings("default")
def test_overlapping_tasks_each_get_their_own_warnings_of_any_category():
    class OwnWarning(UserWarning):
        pass

    both_run, before = threading.Barrier(2), (warnings.showwarning, list(warnings.filters))

    def work(category):
        both_run.wait(60)
        warnings.warn(category.__name__, category, stacklevel=1)
        both_run.wait(60)
        return []

    with contextlib.closing(Threads(functools.partial(reply_of, work), 2)) as threads:
        own, runtime = [threads.submit(category) for category in (OwnWarning, RuntimeWarning)]
        assert own().warnings == [("OwnWarning", UserWarning)]
        assert runtime().warnings == [("RuntimeWarning", RuntimeWarning)]
    assert (warnings.showwarning, warnings.filters) == before


def test_a_worker_is_set_up_before_it_imports_jax():
    def work(_):
        return "jax" in sys.modules, gc.get_threshold()[0]

    with contextlib.closing(Processes(work, 1)) as workers:
        assert workers.submit(None)() == (False, 50_000)


@pytest.fixture
def stored_model():
    return msljax.load(STORED / "format3/auto_2d")


def test_a_dask_worker_builds_one_search_for_all_tasks_and_threads(stored_model, monkeypatch):
    built = []

    def slow_search_for(model, count):
        built.append(searching.Search(model))
        time.sleep(0.05)
        return built[-1]

    monkeypatch.setattr(job, "search_for", slow_search_for)
    monkeypatch.setattr(streaming, "DaskCluster", lambda function, _: Threads(function, 3))
    blank = msljax.Image(np.zeros((40, 30)), np.eye(3), stored_model.unit)
    found = msljax.detect_all(stored_model, [blank] * 6, scheduler="unused")
    assert [one.status for one in found] == ["absent"] * 6
    assert len(built) == 1


def test_a_job_has_its_program_before_any_task_and_is_copied_without_it(stored_model):
    used = job.Job(stored_model, 1)
    assert used.search.model is stored_model
    assert "program" in vars(stored_model)
    copied = pickle.loads(pickle.dumps(used))
    assert copied.search.model is copied.model
    assert copied.model.program is not stored_model.program


def test_a_nearly_empty_batch_is_searched_image_by_image(stored_model, monkeypatch):
    program = mock.Mock(is_light=True, return_value="single")
    monkeypatch.setattr(searching, "alike", list)
    monkeypatch.setattr(searching, "padded", id)
    program.batch.return_value = ["batch"]
    monkeypatch.setitem(vars(stored_model), "program", program)
    search = searching.BatchSearch(stored_model)
    for count, way in ((search.size // 4 - 1, "single"), (search.size // 4, "batch")):
        assert set(search._searched([[None]] * count, [None] * count)) == {way}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
def test_usable_cores_keep_to_the_affinity_and_to_a_containers_quota(monkeypatch):
    executors.usable_cores()  # imports what it needs while files can still be read
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    for quota, cores in (("max 100000", 8), ("300000 100000", 3)):
        with (
            mock.patch("os.path.exists", return_value=True),
            mock.patch("builtins.open", mock.mock_open(read_data=quota)),
        ):
            assert executors.usable_cores() == cores


def test_workers_are_as_many_as_the_usable_cores_and_the_cohort_repay(monkeypatch):
    monkeypatch.setattr(streaming, "usable_cores", lambda: 3)
    counts = [streaming.default_workers(2, count) for count in (100, 4500, 10**6)]
    assert counts == ([None, 2, 3] if jax.default_backend() == "cpu" else [None] * 3)
