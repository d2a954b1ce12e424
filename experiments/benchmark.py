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
from experiments.clinical import clinical_errors
from experiments.commands import peer_ms
from experiments.printing import print_table
from experiments.timing import detect_ms
from msljax.geometry import corner_distance
from msljax.io.images.reading import image_of

SEEDS = flags.DEFINE_list("seeds", ["0", "1"], "The training seeds, which are averaged.")
ANY_ROTATION = flags.DEFINE_bool("any_rotation", False, "Train so, and test on turned scans.")

_ROUNDS = 5


def storage_gap(model: msljax.Model, image: msljax.Image) -> tuple[float, int]:
    """How far the box moves, and how many voxels of the mask change, in another storage order."""
    affine = image.affine[:, [*np.roll(range(image.dim), 1), image.dim]]
    voxels = np.moveaxis(image.voxels, -1, 0)
    affine[:, -1] += affine[:, 0] * (len(voxels) - 1)
    affine[:, 0] *= -1
    one, other = (
        msljax.detect(model, i) for i in (image, msljax.Image(voxels[::-1].copy(), affine))
    )
    changed = one.mask and (np.moveaxis(other.mask.voxels[::-1], 0, -1) != one.mask.voxels).sum()
    return float(corner_distance(one.pose, other.pose)), int(changed or 0)


def accuracy(errors: dict[str, Any]) -> dict[str, float]:
    """The figures that are compared."""
    figures = {
        "centre": errors["center"]["mean"],
        "corner": errors["corner"]["mean"],
        "corner, worst 10%": errors["corner"]["worst10"],
        "misses": errors["misses"],
        **{name: own["mean"] for name, own in errors["landmarks"].items()},
    }
    if "structures" in errors:
        figures |= {
            key: sets.mean_of_structures(errors, key) for key in ("dice", "surface", "hd95")
        }
        for name, own in errors["structures"].items():
            figures[f"dice of {name}"] = own["dice"]["mean"]
            figures |= {
                f"bias of {t} of {name}, %": m["bias_percent"] for t, m in own["measures"].items()
            }
    return figures


def row(title: str, own: Sequence[float], peer: float | None) -> list[Any]:
    """The seeds' mean, each seed, the peer, and the ratio."""
    mean, each = float(np.mean(own)), " ".join(f"{value:.4g}" for value in own)
    return [
        title,
        f"{mean:.4g}",
        each,
        *((f"{peer:.4g}", mean / peer) if peer else ("" if peer is None else 0, "")),
    ]


def measure(name: str) -> None:
    """Prints one set's figures."""
    runs = [sets.trained(name, int(seed), any_rotation=ANY_ROTATION.value) for seed in SEEDS.value]
    val, peer, peer_cost = runs[0].val, {}, None
    if sets.PEER.value and not ANY_ROTATION.value:
        answers, peer_cost = sets.peer_found(name)
        peer = accuracy(sets.peer_errors(name)) | clinical_errors(name, val, answers)
    own = [accuracy(sets.errors(name, run, boxes_only=True)) for run in runs]
    rows = [row(f"boxes only: {t}", [one[t] for one in own], peer.get(t)) for t in own[0]]
    if not ANY_ROTATION.value:
        own = [
            accuracy(sets.errors(name, run)) | clinical_errors(name, val, sets.found(run))
            for run in runs
        ]
        rows += [row(title, [one[title] for one in own], peer.get(title)) for title in own[0]]

    models = [msljax.load(run.model) for run in runs]
    images = [image_of(case) for case in msljax.read_cases(val)]
    gap, changed = np.max([storage_gap(models[0], image) for image in images], 0)
    # Taking turns lets all feel the same changes in the machine's speed.
    timed = [model.without_boundary() for model in models] + models
    rounds = [[peer_ms(name), *(detect_ms(m, images) for m in timed)] for _ in range(_ROUNDS)]
    peer_time, *times = np.median(rounds, axis=0)
    boxes, masks = np.reshape(times, (2, -1))
    rows += [row("ms for a box", boxes, peer_time), row("ms for a mask", masks, peer_time)]
    for index, title in enumerate((f"training, s (cores: {runs[0].cores})", "training, GB")):
        costs = [run.training[index] for run in runs]
        rows.append(row(title, costs, peer_cost[index] if peer_cost else None))
    print_table([name, "msljax", "each seed", "peer", "ratio"], rows)
    speeds = peer_time / boxes.mean(), peer_time / masks.mean()
    print("as fast as the peer: boxes {:.1f} ×, masks {:.1f} ×".format(*speeds))
    print(f"under another storage order, at most: {gap:.1g} mm, {changed:.0f} voxels\n", flush=True)


def main(_: list[str]) -> None:
    """Measures each set in turn."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    for name in sets.SETS.value:
        measure(name)


if __name__ == "__main__":
    app.run(main)
