"""A model's pure functions, compiled for single images and for batches over all devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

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
    """A compiled function from one image's arrays to its answer.

    JAX compiles it once for each length of the buffers, so callers pad those to few lengths. The
    function closes over the model's weights, which so become constants. Passing them on every call
    would be a visible cost in 2D.

    Attributes:
      is_light: whether the function's operations are small, as those of `auto` are.
    """

    def __init__(self, function: Callable[..., Answer], is_light: bool) -> None:
        self.is_light = is_light
        options = accepted_options() if is_light and jax.default_backend() == "cpu" else None
        self._single = jax.jit(function, compiler_options=options)
        # Each device searches its own share, so that it waits only for its own images' looks.
        mesh, split = jax.sharding.Mesh(jax.local_devices(), "images"), jax.P("images")
        self._sharding = jax.NamedSharding(mesh, split)
        self._batched = jax.jit(
            jax.shard_map(
                jax.vmap(function), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
            )
        )

    def __call__(self, *arguments: Any) -> Answer:
        """The answer for one image, on the host."""
        on_host: Answer = jax.tree.map(np.asarray, self._single(*arguments))
        return on_host

    def batch(self, images: Sequence[tuple[Any, ...]], size: int) -> list[Answer]:
        """The answers for the arguments of up to `size` images, all of the same shapes.

        `size` must be a multiple of the device count.
        """
        stacked = _stack([*images, *[images[-1]] * (size - len(images))])
        answers = jax.device_get(self._batched(*jax.device_put(stacked, self._sharding)))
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


_stack = jax.jit(lambda trees: jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees))
