"""The default method beside the peer on the benchmark sets: accuracy, time and memory.

    python -m experiments.benchmark --data=DATA --peer=PEER [--sets=lv4ch,mandible --any_rotation]

DATA has a folder for each set, holding train.csv and val.csv. Run it on a quiet machine.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import app, flags, logging

import msljax
from experiments import sets
from experiments.commands import peer_ms
from experiments.printing import print_table
from experiments.timing import detect_ms
from msljax.geometry import corner_distance
from msljax.io.images.reading import image_of

SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "The training seeds, which are averaged.")
ANY_ROTATION = flags.DEFINE_bool("any_rotation", False, "Train so, and test on turned scans.")

_ROUNDS = 5


def storage_gap(model: msljax.Model, image: msljax.Image) -> float:
    """How far the box moves when the axes are stored in another order, one of them reversed."""
    affine = image.affine[:, [*np.roll(range(image.dim), 1), image.dim]]
    voxels = np.moveaxis(image.voxels, -1, 0)
    affine[:, -1] += affine[:, 0] * (len(voxels) - 1)
    affine[:, 0] *= -1
    other = msljax.Image(voxels[::-1].copy(), affine)
    return float(corner_distance(*(msljax.detect(model, i).pose for i in (image, other))))


def accuracy(errors: dict[str, Any]) -> dict[str, float]:
    """The figures that are compared."""
    return {
        "centre": errors["center"]["mean"],
        "corner": errors["corner"]["mean"],
        "corner, worst 10%": errors["corner"]["worst10"],
        "misses": errors["misses"],
        **{name: own["mean"] for name, own in errors["landmarks"].items()},
    }


def row(title: str, own: Sequence[float], peer: float | None) -> list[Any]:
    """The seeds' mean, each seed, the peer, and the ratio."""
    mean, each = float(np.mean(own)), " ".join(f"{value:.2f}" for value in own)
    return [title, mean, each, "" if peer is None else float(peer), mean / peer if peer else ""]


def measure(name: str) -> None:
    """Prints one set's figures."""
    runs = [sets.trained(name, int(seed), any_rotation=ANY_ROTATION.value) for seed in SEEDS.value]
    own, peer, peer_cost = [accuracy(sets.errors(name, run)) for run in runs], {}, None
    if sets.PEER.value and not ANY_ROTATION.value:
        errors, peer_cost = sets.peer_errors(name)
        peer = accuracy(errors)
    rows = [row(title, [one[title] for one in own], peer.get(title)) for title in own[0]]

    models = [msljax.load(run.model) for run in runs]
    images = [image_of(case) for case in msljax.read_cases(runs[0].val)]
    gap = max(storage_gap(models[0], image) for image in images)
    # Taking turns lets both feel the same changes in the machine's speed.
    rounds = [[peer_ms(name), *(detect_ms(m, images) for m in models)] for _ in range(_ROUNDS)]
    peer_time, *times = np.median(rounds, axis=0)
    rows.append(row("ms for an image", times, peer_time))
    for index, title in enumerate((f"training, s (cores: {runs[0].cores})", "training, GB")):
        costs = [run.training[index] for run in runs]
        rows.append(row(title, costs, peer_cost[index] if peer_cost else None))
    print_table([name, "msljax", "each seed", "peer", "ratio"], rows)
    print(f"{peer_time / np.mean(times):.1f} × as fast as the peer")
    print(f"largest move under another storage order: {gap:.1g} mm\n", flush=True)


def main(_: list[str]) -> None:
    """Measures each set in turn."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    for name in sets.SETS.value:
        measure(name)


if __name__ == "__main__":
    app.run(main)
