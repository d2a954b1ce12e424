"""A model's search, compiled for single images and for batches over all devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from msljax.geometry import Array
from msljax.imaging import Grid
from msljax.imaging.grid import padded
from msljax.model.answer import Answer

LIGHT_CPU_OPTIONS: dict[str, str | bool] = {
    # In a light search, an operation is over before another thread has woken up to help with it.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
}
"""`experiments.xla_options` measures what each is worth."""
if jax.__version_info__ < (0, 12):  # the older emitters, gone since, compile in 60% of the time
    LIGHT_CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False


class Program:
    """JAX compiles the search once for each buffer length, so for few of many image shapes.

    The search closes over the model's weights, which so become constants. Passing them on every
    call would be a visible cost in 2D.

    Attributes:
      is_light: whether the search's operations are small, as those of `auto` are.
    """

    def __init__(self, search: Callable[[Sequence[Grid], Array], Answer], is_light: bool) -> None:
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

    def __call__(self, grids: Sequence[Grid], edges: np.ndarray) -> Answer:
        """The answer for one image's grids, on the host."""
        answer = self._single([padded(grid) for grid in grids], edges.astype(np.float32))
        on_host: Answer = jax.tree.map(np.asarray, answer)
        return on_host

    def batch(
        self, images: Sequence[Sequence[Grid]], edges: Sequence[np.ndarray], size: int
    ) -> list[Answer]:
        """The answers for up to `size` images, which must be a multiple of the device count."""
        stacks = [_stacked(own, size) for own in zip(*images, strict=True)]
        all_edges = np.array(_filled(list(edges), size), np.float32)
        answers = jax.device_get(
            self._batched(*jax.device_put((stacks, all_edges), self._sharding))
        )
        leaves, structure = jax.tree.flatten(answers)
        return [
            jax.tree.unflatten(structure, [leaf[n] for leaf in leaves]) for n in range(len(images))
        ]


@functools.cache
def accepted_options() -> dict[str, str | bool]:
    """`LIGHT_CPU_OPTIONS`, or none if this XLA has dropped one of them, as it does at times."""
    try:
        jax.jit(lambda: None, compiler_options=LIGHT_CPU_OPTIONS)()
    except jax.errors.JaxRuntimeError:
        return {}
    return LIGHT_CPU_OPTIONS


def _stacked(grids: Sequence[Grid], size: int) -> Grid:
    """Grids from the host and from a device on one batch axis."""
    longest = [max(grids, key=lambda grid: grid.voxels.size)]
    if grids[0].integrals:
        longest.append(max(grids, key=lambda grid: grid.integrals.voxels.size))  # type: ignore[union-attr]
    alike = [dataclasses.replace(padded(grid, longest), content=grid.bounds) for grid in grids]
    stack: Grid = _stack(_filled(alike, size))
    return stack


def _filled(items: list[Any], size: int) -> list[Any]:
    return items + items[-1:] * (size - len(items))


_stack = jax.jit(lambda trees: jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees))
