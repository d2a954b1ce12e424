"""A model's compiled programs: one for single images, and one for batches over all devices."""

import threading
import weakref
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from msljax.imaging import Grid, concatenate
from msljax.imaging.grid import buffers, padded
from msljax.methods import Detector, Model
from msljax.methods.calibration import evidence_for

_FEW = 200  # fewer images do not repay a second compilation
_LANES = {"cpu": {2: 8, 3: 1}, "accelerator": {2: 256, 3: 32}}
_HEAVY = 50  # with more survivors in a stage, as in the papers' methods, one image is a large batch
_MOST_WASTE = 16  # a program for buffers that much larger still beats compiling another
_LEAST_BUFFER = {2: 2**17, 3: 2**21}


def batch_size(model: Model, count: float) -> int:
    """How many images to compute at once, out of `count`."""
    is_cpu, devices = jax.default_backend() == "cpu", jax.local_device_count()
    lanes = _LANES["cpu" if is_cpu else "accelerator"][model.dim]
    if any(stage.keep > _HEAVY for stage in model.detector.stages):
        lanes = max(lanes // 16, 1)
    return 1 if count < _FEW else lanes * devices


def answer(model: Model, grids: Sequence[Grid]) -> Float[jax.Array, " values"]:
    """Centre, size, rotation, landmarks and evidence in one vector, for one transfer."""
    found = model.find(grids)
    evidence = evidence_for(found, grids[0], model.template, model.detector.undirected)
    parts = found.pose.center, found.pose.size, found.pose.rotation, found.landmarks, evidence
    return jnp.concatenate([part.ravel() for part in parts])


def batch_answers(model: Model, lanes: int) -> Callable[[Sequence[Grid]], jax.Array]:
    """`answer` for concatenated grids that are stacked again, one of `lanes` images a device."""

    def on_device(stacked: Sequence[Grid]) -> jax.Array:
        grids = jax.tree.map(lambda leaf: leaf[0], stacked)
        if lanes == 1:
            return answer(model, [grid[0] for grid in grids])[None]
        return jax.vmap(lambda lane: answer(model, [grid[lane] for grid in grids]))(
            jnp.arange(lanes)
        )

    mesh, split = jax.sharding.Mesh(jax.local_devices(), "images"), jax.P("images")
    return jax.shard_map(on_device, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)


class Programs:
    """Compiles for a few buffer sizes, and runs the smallest that is large enough."""

    def __init__(self, model: Model) -> None:
        # Weights are constants, since passing them on every call is a visible cost in 2D. They are
        # copies, so that a program does not keep its own key alive.
        self.companions = model.part_model, model.template
        self.model = model.on_host()
        self.compiled: dict[tuple[int, ...], Any] = {}
        self.lock = threading.Lock()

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
        needed = list(map(max, zip(*([b.size for b in buffers(s)] for s in shares), strict=True)))
        wanted = (batch, *(self._rounded(size, batch) for size in needed))

        def fits(key: tuple[int, ...]) -> bool:
            sizes = zip(needed, key[1:], wanted[1:], strict=True)
            return key[0] == batch and all(a <= b <= _MOST_WASTE * c for a, b, c in sizes)

        key = min(filter(fits, list(self.compiled)), default=wanted)
        grids = _joined([padded(share, key[1:]) for share in shares], batch)
        with self.lock:
            if key not in self.compiled:
                self.compiled[key] = self._compile(grids, batch)
        result: jax.Array = self.compiled[key](grids)
        return result

    def _rounded(self, size: int, batch: int) -> int:
        length = _LEAST_BUFFER[self.model.dim]
        while length < size * (1 if batch == 1 else 1.25):  # batches vary in size, too
            length *= 4 if batch == 1 else 2
        return min(length, np.iinfo(np.int32).max)

    def _compile(self, like: Sequence[Grid], batch: int) -> Any:
        if batch == 1:
            return jax.jit(lambda grids: answer(self.model, grids)).lower(like).compile()
        function = batch_answers(self.model, batch // jax.local_device_count())
        return jax.jit(function).lower(like).compile()


def _joined(shares: list[list[Grid]], batch: int) -> Sequence[Grid]:
    if batch == 1:
        return shares[0]
    stack = np.stack if len(shares) > 1 else lambda leaves: leaves[0][None]
    joined: list[Grid] = jax.tree.map(lambda *leaves: stack(leaves), *shares)
    return joined


_PROGRAMS: MutableMapping[Detector, Programs] = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


def programs_of(model: Model) -> Programs:
    """They live as long as the detector, and serve every model that differs only in its records."""
    with _LOCK:
        known = _PROGRAMS.get(model.detector)
        if known is None or known.companions != (model.part_model, model.template):
            known = _PROGRAMS[model.detector] = Programs(model)
        return known
