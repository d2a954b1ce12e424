"""A model's compiled programs: one for single images, and one for batches over all devices."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from msljax.imaging import Grid, concatenate
from msljax.imaging.grid import buffers, padded

if TYPE_CHECKING:
    from msljax.model import Model

HEAVY = 50
"""With this many final boxes, as in the papers' methods, one image is a large batch."""

_MOST_WASTE = 16  # a program for buffers that much larger still beats compiling another
# In a lighter model, an operation is over before another thread has woken up to help with it.
_ONE_THREAD: dict[str, str | bool] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_use_fusion_emitters": False,  # as fast, and compiled sooner
}
_LEAST_BUFFER = {2: 2**16, 3: 2**21}


def batch_answers(model: "Model", lanes: int) -> Callable[[Sequence[Grid]], jax.Array]:
    """`Model.answer` for concatenated grids of `lanes` images, stacked again for the devices."""

    def on_device(stacked: Sequence[Grid]) -> jax.Array:
        grids = jax.tree.map(lambda leaf: leaf[0], stacked)
        if lanes == 1:
            return model.answer([grid[0] for grid in grids])[None]
        # Side by side, all lanes would take as many looks as the least sure one.
        by_turns = model.detector.looks > 1 and jax.default_backend() == "cpu"
        return jax.lax.map(
            lambda lane: model.answer([grid[lane] for grid in grids]),
            jnp.arange(lanes),
            batch_size=None if by_turns else lanes,
        )

    mesh, split = jax.sharding.Mesh(jax.local_devices(), "images"), jax.P("images")
    return jax.shard_map(on_device, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)


@dataclasses.dataclass(eq=False)
class Programs:
    """Compiles for a few buffer sizes, and runs the smallest that is large enough.

    Attributes:
      dim: the model's.
      model: gives the model, with its arrays on the host. Its weights become constants, since
        passing them on every call is a visible cost in 2D.
      compiled: by batch size and buffer lengths.
      on_compiled: called after each compilation.
      name: of the programs. JAX's own cache tells them apart by it.
    """

    dim: int
    model: Callable[[], "Model"]
    compiled: dict[tuple[int, ...], Any] = dataclasses.field(default_factory=dict)
    on_compiled: Callable[[], None] = lambda: None
    name: str = "answer"
    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def __call__(
        self, images: Sequence[Sequence[Grid]], batch: int
    ) -> Float[np.ndarray, "images values"]:
        """The answers for up to `batch` images, each given by its grids."""
        if batch == 1:
            return np.asarray(self._run([images[0]], batch), float)[None]
        devices = jax.local_device_count()
        lanes, shares = batch // devices, []
        for first in range(0, batch, lanes):
            own = images[first : first + lanes] or images[:1]
            repeated = np.minimum(np.arange(lanes), len(own) - 1)
            shares.append([concatenate(grids)[repeated] for grids in zip(*own, strict=True)])
        return np.asarray(self._run(shares, batch), float)[: len(images)]

    def _run(self, shares: Sequence[Sequence[Grid]], batch: int) -> jax.Array:
        """Runs on each device's share of the images."""
        sizes = [[buffer.size for buffer in buffers(share)] for share in shares]
        key = self._key(batch, [max(own) for own in zip(*sizes, strict=True)])
        grids = _joined([padded(share, key[1:]) for share in shares], batch)
        with self._lock:
            if key not in self.compiled:
                self.compiled[key] = self._compile(grids, batch)
                self.on_compiled()
        result: jax.Array = self.compiled[key](grids)
        return result

    def _key(self, batch: int, needed: list[int]) -> tuple[int, ...]:
        wanted = (batch, *(self._rounded(size, batch) for size in needed))
        if wanted in self.compiled:
            return wanted

        def fits(key: tuple[int, ...]) -> bool:
            sizes = zip(needed, key[1:], wanted[1:], strict=True)
            return key[0] == batch and all(a <= b <= _MOST_WASTE * c for a, b, c in sizes)

        return min(filter(fits, list(self.compiled)), default=wanted)

    def _rounded(self, size: int, batch: int) -> int:
        length = _LEAST_BUFFER[self.dim]
        while length < size * (1 if batch == 1 else 1.25):  # batches vary in size, too
            length *= 4 if batch == 1 else 2
        return min(length, 2**31 - 1)

    def _compile(self, like: Sequence[Grid], batch: int) -> Any:
        model, lanes = self.model(), batch // jax.local_device_count()

        def function(grids: Sequence[Grid]) -> jax.Array:
            return (model.answer if batch == 1 else batch_answers(model, lanes))(grids)

        function.__name__ = self.name
        lowered = jax.jit(function).lower(like)
        if jax.default_backend() == "cpu" and model.detector.stages[-1].keep < HEAVY:
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # XLA renames its options
                return lowered.compile(_ONE_THREAD)
        return lowered.compile()


def _joined(shares: list[list[Grid]], batch: int) -> Sequence[Grid]:
    if batch == 1:
        return shares[0]
    stack = np.stack if len(shares) > 1 else lambda leaves: leaves[0][None]
    joined: list[Grid] = jax.tree.map(lambda *leaves: stack(leaves), *shares)
    return joined
