"""Worker processes, on functions that need no model."""

import contextlib
import os
import signal
import warnings

import jax
import psutil
import pytest

import msljax
from msljax import Case, Detection, InputError
from msljax.workflows import executors
from msljax.workflows.executors import Processes, Threads, WorkerLostError
from msljax.workflows.inference import streaming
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
    assert "brought down" in found[2].message


def test_a_reply_brings_the_warnings_and_not_the_images():
    def work(case):
        warnings.warn("qform and sform differ", stacklevel=1)
        yield Outcome(Detection(case.image))

    case = Case(phantoms(1)[0].image)
    reply = reply_of(work(case))
    assert reply.outcomes[0].detection.image == ""
    with contextlib.closing(Remote(Threads(lambda _: reply))) as remote:
        result = remote.submit([case])
        with pytest.warns(UserWarning, match="qform"):
            assert result()[0].detection.image is case.image


def test_workers_are_as_many_as_the_usable_cores_and_the_cohort_repay(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 4, 5}, raising=False)
    assert executors.usable_cores() == 3
    counts = [streaming.default_workers(2, count) for count in (100, 4500, 10**6)]
    assert counts == ([None, 2, 3] if jax.default_backend() == "cpu" else [None] * 3)
