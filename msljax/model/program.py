"""A model's search, compiled for single images and for batches over all devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from msljax.imaging import Grid
from msljax.imaging.grid import padded

T = TypeVar("T")

LIGHT_CPU_OPTIONS: dict[str, str | bool] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_use_fusion_emitters": False,
}
"""In a light search, an operation is over before another thread has woken up to help with it."""


class Program(Generic[T]):
    """JAX compiles the search once for each buffer length, so for few of many image shapes.

    The search closes over the model's weights, which so become constants. Passing them on every
    call would be a visible cost in 2D.

    Attributes:
      is_light: whether the search's operations are small, as those of `auto` are.
    """

    def __init__(self, search: Callable[[Sequence[Grid]], T], is_light: bool) -> None:
        self.is_light = is_light
        options = accepted_options() if is_light and jax.default_backend() == "cpu" else None
        self._single = jax.jit(search, compiler_options=options)
        # Each device searches its own share, so that it waits only for its own images' looks.
        mesh, split = jax.sharding.Mesh(jax.local_devices(), "images"), jax.P("images")
        self._sharding = jax.NamedSharding(mesh, split)
        self._batched = jax.jit(
            jax.shard_map(
                jax.vmap(search), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
            )
        )

    def __call__(self, grids: Sequence[Grid]) -> T:
        """The answer for one image's grids, on the host."""
        answer = self._single([padded(grid) for grid in grids])
        on_host: T = jax.tree.map(np.asarray, answer)
        return on_host

    def batch(self, images: Sequence[Sequence[Grid]], size: int) -> list[T]:
        """The answers for up to `size` images, which must be a multiple of the device count."""
        stacks = [_stacked(own, size) for own in zip(*images, strict=True)]
        answers = jax.device_get(self._batched(jax.device_put(stacks, self._sharding)))
        leaves, structure = jax.tree.flatten(answers)
        return [
            jax.tree.unflatten(structure, [leaf[n] for leaf in leaves]) for n in range(len(images))
        ]


@functools.cache
def accepted_options() -> dict[str, str | bool]:
    """Those of `LIGHT_CPU_OPTIONS` that this XLA knows. It renames and drops options at times."""
    accepted = {}
    for name, value in LIGHT_CPU_OPTIONS.items():
        try:
            jax.jit(lambda: None, compiler_options={name: value})()
        except jax.errors.JaxRuntimeError:
            continue
        accepted[name] = value
    return accepted


def _stacked(grids: Sequence[Grid], size: int) -> Grid:
    """Grids from the host and from a device on one batch axis, filled up with the last."""
    longest = [max(grids, key=lambda grid: grid.voxels.size)]
    if grids[0].integrals:
        longest.append(max(grids, key=lambda grid: grid.integrals.voxels.size))  # type: ignore[union-attr]
    alike = [dataclasses.replace(padded(grid, longest), content=grid.bounds) for grid in grids]
    stack: Grid = _stack(alike + alike[-1:] * (size - len(alike)))
    return stack


_stack = jax.jit(lambda trees: jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees))
