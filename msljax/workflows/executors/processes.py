"""Worker processes on this machine.

`multiprocessing` would not do. JAX does not survive `fork`, `spawn` runs the user's script again in
each worker, and one death breaks a whole `ProcessPoolExecutor`. Here each worker is a plain
subprocess that one thread talks to, so a death costs only that worker's task.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import jax

from msljax.errors import InputError
from msljax.workflows.executors.executor import R, T, WorkerLostError
from msljax.workflows.executors.threads import Threads

_CACHE_OPTIONS = (
    "jax_enable_compilation_cache",
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
)
_FAILED_STARTS = 3  # for each worker, in a row; after that, the cause is not chance


class Processes(Threads[T, R]):
    """An `Executor` with `count` workers, which compute on the CPU. A dead one is replaced."""

    def __init__(self, function: Callable[[T], R], count: int) -> None:
        super().__init__(self._run, count)
        self._pickled_function = cloudpickle.dumps(function)
        self._workers: dict[int, subprocess.Popen[bytes]] = {}  # by the thread that talks to each
        self._lock, self._is_closed = threading.Lock(), False

    def close(self) -> None:
        """Ends every worker at once."""
        with self._lock:
            self._is_closed = True
            for worker in self._workers.values():
                worker.kill()
        super().close()
        for worker in self._workers.values():
            _reap(worker)

    def _run(self, task: T) -> R:
        worker = self._workers.get(threading.get_ident())
        if worker is None or worker.poll() is not None:
            worker = self._started()
        result: R = _ask(worker, pickle.dumps(task))
        return result

    def _started(self) -> subprocess.Popen[bytes]:
        for _ in range(_FAILED_STARTS):
            with self._lock:
                if self._is_closed:
                    raise WorkerLostError
                worker = self._workers[threading.get_ident()] = _new_worker()
            with contextlib.suppress(WorkerLostError):
                _ask(worker, self._pickled_function)
                return worker
        raise InputError(
            "worker processes die as they start, perhaps for lack of memory; "
            "ask for fewer with `workers=`, or give `workers=1` to do without them"
        )


def _new_worker() -> subprocess.Popen[bytes]:
    cache = {name: jax.config.values[name] for name in _CACHE_OPTIONS}
    environment = {name.upper(): str(value) for name, value in cache.items() if value is not None}
    environment |= {
        "JAX_PLATFORMS": "cpu",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "0",  # a worker has no second core to hand the search to
        "OMP_NUM_THREADS": "1",  # the other cores have workers of their own
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("worker.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | environment,
        start_new_session=True,  # Ctrl-C is for this process, which then ends the workers
    )


def _ask(worker: subprocess.Popen[bytes], message: bytes) -> Any:
    """Sends a pickle, and returns the worker's result or raises its error."""
    assert worker.stdin is not None
    assert worker.stdout is not None
    try:
        pickle.dump(message, worker.stdin)
        worker.stdin.flush()
        result, error = pickle.load(worker.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        _reap(worker)
        raise WorkerLostError from None
    if error:
        raise error
    return result


def _reap(worker: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), worker:  # closes the pipes, which may be broken, and waits
        worker.kill()
    worker.wait()
