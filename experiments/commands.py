"""Timing whole processes: msljax's commands, and the peer."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from absl import flags

PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "A Python with the peer extra.")

OPTIONS = {
    "lv4ch": ["--mirror=y"],
    "hc18": ["--undirected", "--mirror=y"],
    "mandible": ["--mirror=x"],
    "acdc": [],
}
"""The training options of the benchmark sets."""


class Cost(NamedTuple):
    """A process's time and peak memory."""

    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def process(*words: object, **environment: str) -> Cost:
    """Runs a program, with its output on stderr."""
    began, words = time.perf_counter(), tuple(map(str, words))
    child = subprocess.Popen(words, stdout=sys.stderr, env=os.environ | environment)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(child.returncode)
    return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9)


def python(*words: object, **environment: str) -> Cost:
    """Runs a new interpreter."""
    return process(sys.executable, *words, **environment)


def command(*words: object, **environment: str) -> Cost:
    """Runs msljax, without the programs that earlier runs compiled unless that is overridden."""
    return python("-m", "msljax", *words, **{"JAX_ENABLE_COMPILATION_CACHE": "0"} | environment)


def keeping_programs(folder: Path) -> dict[str, str]:
    """The environment in which commands keep their compiled programs below this folder."""
    return {"JAX_ENABLE_COMPILATION_CACHE": "1", "JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}


def peer_ms(name: str, *more: str) -> float:
    """The peer's time for one image of a benchmark set."""
    words = [PEER_PYTHON.value, "-m", "experiments.peer_time", f"--set={name}", *more]
    return float(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)
