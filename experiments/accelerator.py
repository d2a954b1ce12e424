"""Training time, images a second from device memory, and agreement with the CPU, on an accelerator.

    python -m experiments.accelerator --data=DATA

The peer runs in batches on the same card, so its Python needs PyTorch with CUDA.
"""

import os
import tempfile
import timeit
from pathlib import Path

import jax
import numpy as np
from absl import app, flags, logging

import msljax
from experiments.commands import OPTIONS, command, peer_ms
from msljax.io.images.reading import image_of
from msljax.workflows.reporting.evaluation import case_errors, matched

DATA = flags.DEFINE_string("data", None, "The folder of the sets.", required=True)
SETS = flags.DEFINE_list("sets", ["lv4ch", "mandible"], "Which sets.")
BATCHES = flags.DEFINE_list("batches", ["16", "128", "1024"], "The batch sizes to try.")
SET = flags.DEFINE_multi_string("set", [], "As for `msljax train`.")

_LARGEST_PEER_BATCH = {2: 1024, 3: 32}


def rate(model: msljax.Model, images: list[msljax.Image], size: int) -> float:
    """Images a second on one device, from raw voxels that are there already to their boxes."""
    first = images[0]
    alike = [image.voxels for image in images if image.voxels.shape == first.voxels.shape]
    batch = jax.device_put(np.stack([alike[number % len(alike)] for number in range(size)]))
    program = jax.jit(jax.vmap(lambda voxels: msljax.find(model, voxels, first.affine)))
    times = timeit.repeat(lambda: jax.block_until_ready(program(batch)), number=1, repeat=10)
    return size / min(times)


def measure(name: str, scratch: Path) -> None:
    """Prints one set's figures."""
    folder = Path(DATA.value) / name
    path = scratch / name
    changes = [f"--set={s}" for s in SET.value]
    cost = command("train", folder / "train.csv", f"--model={path}", *OPTIONS[name], *changes)
    tables = scratch / f"{name}-cpu.csv", scratch / f"{name}-device.csv"
    for table, environment in zip(tables, ({"JAX_PLATFORMS": "cpu"}, {}), strict=True):
        command("detect", folder / "val.csv", f"--model={path}", f"--output={table}", **environment)
    gaps = case_errors(*matched(*tables), undirected=False)["corner"]
    print(f"{name} on {jax.devices()[0].device_kind}: training {cost}")
    print(f"  {np.mean(gaps <= 0.1):.1%} of the answers are within 0.1 mm of the CPU's")

    model, images = msljax.load(path), [image_of(c) for c in msljax.read_cases(folder / "val.csv")]
    for size in map(int, BATCHES.value):
        peer = peer_ms(name, f"--batch={min(size, _LARGEST_PEER_BATCH[model.dim])}")
        boxes, masks = (rate(own, images, size) for own in (model.without_boundary(), model))
        print(f"  in batches of {size}, a second: {boxes:,.0f} boxes, {masks:,.0f} masks; ", end="")
        print(f"the peer {1e3 / peer:,.0f}")


def main(_: list[str]) -> None:
    """Measures each set in turn."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # other processes share the card
    with tempfile.TemporaryDirectory() as scratch:
        for name in SETS.value:
            measure(name, Path(scratch))


if __name__ == "__main__":
    app.run(main)
