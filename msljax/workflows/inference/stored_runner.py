"""A stored model's runner, with its compiled programs kept from one process to the next.

JAX's own cache spares only the compiling. Importing Flax and Orbax, reading the weights and tracing
the search would still take five times as long as everything else.
"""

import contextlib
import functools
import gzip
import hashlib
import os
import pickle
import platform
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

import msljax
from msljax.errors import InputError
from msljax.io.files import PathLike, write_whole
from msljax.io.models.manifest import read_manifest
from msljax.workflows.inference.programs import Programs
from msljax.workflows.inference.runner import Outline, Runner, runner_of

_MOST_FILES = 20


def stored_runner(path: PathLike, checksum: str, cache: Path | None) -> Runner:
    """The runner of the model folder with this checksum.

    Args:
      path: the model folder. It is loaded only if something has to be compiled.
      checksum: from its manifest.
      cache: a folder for the programs, or None. What lies there is run, so it must be private.
    """

    @functools.cache
    def model() -> "msljax.Model":
        loaded = msljax.load(path)
        if read_manifest(path)["checksum"] != checksum:
            raise InputError(f"{path} was replaced during the run; start again")
        return loaded

    if cache is None:
        return runner_of(model())
    file = cache / f"{_fingerprint(checksum)}.programs"
    try:
        outline, stored = pickle.loads(gzip.decompress(file.read_bytes()))
    except Exception:  # missing or damaged in whatever way: compile anew
        outline, stored = Outline.of(model()), {}
    compiled: dict[Any, Any] = {key: _on_demand(key[0], own) for key, own in stored.items()}
    with contextlib.suppress(OSError):  # it may be missing, or read-only
        os.utime(file)

    def keep() -> None:
        with contextlib.suppress(OSError, ValueError):  # no room, or a backend that cannot
            for key in compiled.keys() - stored.keys():
                stored[key] = serialize_executable.serialize(compiled[key])
            write_whole(file, gzip.compress(pickle.dumps((outline, stored)), 0))  # for its CRC
            oldest = sorted(cache.glob("*.programs"), key=os.path.getmtime)[:-_MOST_FILES]
            for useless in (*oldest, *cache.glob(f"jit_{unknown}-*")):
                useless.unlink()

    # A program that came out of JAX's cache would be serialised without its machine code.
    unknown = f"answer_{uuid.uuid4().hex}"
    programs = Programs(outline.dim, lambda: model().on_host(), compiled, keep, unknown)
    return Runner(outline, programs, model)


def _on_demand(batch: int, program: tuple[bytes, Any, Any]) -> Callable[[Any], jax.Array]:
    @functools.cache
    def loaded() -> jax.stages.Compiled:
        devices = jax.local_devices()[: 1 if batch == 1 else None]
        return serialize_executable.deserialize_and_load(*program, execution_devices=devices)

    return lambda grids: loaded()(grids)


def _fingerprint(checksum: str) -> str:
    """Changes with the model, the code, the libraries' versions and options, and the machine."""
    sources = sorted(Path(msljax.__file__).parent.rglob("*.py"))
    code = [(file.name, (state := file.stat()).st_size, state.st_mtime_ns) for file in sources]
    devices = [(d.device_kind, d.client.platform_version) for d in jax.local_devices()]
    options = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    features = np.show_config("dicts")["SIMD Extensions"]
    machine = platform.node(), features, os.cpu_count(), devices
    versions = sys.version, jax.__version__, jaxlib.__version__
    return hashlib.sha256(ascii((checksum, code, versions, options, machine)).encode()).hexdigest()
