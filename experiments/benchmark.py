"""Accuracy, time and memory of the default method on the benchmark sets, beside the peer's time.

    python -m experiments.benchmark --data=DATA [--sets=lv4ch,mandible --any_rotation]

DATA has a folder for each set, holding train.csv and val.csv. Run it on a quiet machine.
"""

from pathlib import Path

import numpy as np
from absl import app, flags, logging

import msljax
from experiments.commands import OPTIONS, command, peer_ms
from experiments.timing import detect_ms
from experiments.turning import write_turned
from msljax.cli.display import error_table
from msljax.geometry import corner_distance
from msljax.io.images import image_of

DATA = flags.DEFINE_string("data", None, "The folder of the sets.", required=True)
SETS = flags.DEFINE_list("sets", list(OPTIONS), "Which sets.")
OUTPUT = flags.DEFINE_string("output", "runs", "Where models and detections go.")
SEED = flags.DEFINE_integer("seed", 0, "The training seed.")
ANY_ROTATION = flags.DEFINE_bool("any_rotation", False, "Train so, and test on turned scans.")
TRAIN = flags.DEFINE_bool("train", True, "With --notrain, measure the models that are there.")

_ROUNDS = 3


def storage_gap(model: msljax.Model, image: msljax.Image) -> float:
    """How far the box moves when the axes are stored in another order, one of them reversed."""
    affine = image.affine[:, [*np.roll(range(image.dim), 1), image.dim]]
    voxels = np.moveaxis(image.voxels, -1, 0)
    affine[:, -1] += affine[:, 0] * (len(voxels) - 1)
    affine[:, 0] *= -1
    other = msljax.Image(voxels[::-1].copy(), affine)
    return float(corner_distance(*(msljax.detect(model, i).pose for i in (image, other))))


def finer(image: msljax.Image, factor: int = 4) -> msljax.Image:
    """The image with each voxel divided along each axis."""
    voxels, affine = image.voxels, image.affine.copy()
    for axis in range(image.dim):
        voxels = voxels.repeat(factor, axis)
    affine[:, :-1] /= factor
    return msljax.Image(voxels, affine)


def measure(name: str) -> None:
    """Prints one set's figures."""
    folder, output = Path(DATA.value) / name, Path(OUTPUT.value)
    options, val = [*OPTIONS.get(name, []), f"--seed={SEED.value}"], folder / "val.csv"
    run = f"{name}-{SEED.value}"
    if ANY_ROTATION.value:
        options, run = [*options, "--any_rotation"], f"{run}-any_rotation"
        val = write_turned(val, output / f"{name}-turned")
    model, found = output / run, output / f"{run}.csv"

    print(f"\n{run}")
    if TRAIN.value:
        cost = command("train", folder / "train.csv", f"--model={model}", "--overwrite", *options)
        print("msljax train:", cost)
    cost = command("detect", val, f"--model={model}", f"--output={found}", "--overwrite")
    print("msljax detect:", cost)
    print(error_table(msljax.evaluate(val, found, undirected="--undirected" in options)))

    loaded, images = msljax.load(model), [image_of(case) for case in msljax.read_cases(val)]
    gap = max(storage_gap(loaded, image) for image in images)
    print(f"largest move under another storage order: {gap:.1g} mm")
    large = finer(images[0])
    print(f"warm detect at {large.voxels.shape}: {detect_ms(loaded, [large] * 5):.0f} ms")
    # Taking turns lets both feel the same changes in the machine's speed.
    rounds = [(detect_ms(loaded, images), peer_ms(name)) for _ in range(_ROUNDS)]
    own, peer = np.median(rounds, axis=0)
    print(f"warm detect: {own:.2f} ms; peer: {peer:.2f} ms; {peer / own:.1f} × as fast", flush=True)


def main(_: list[str]) -> None:
    """Measures each set in turn."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    for name in SETS.value:
        measure(name)


if __name__ == "__main__":
    app.run(main)
