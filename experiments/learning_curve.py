"""The default method's error on val against the number of training cases.

python -m experiments.learning_curve --data=DATA --peer=PEER [--plot=curve.png]
"""

import numpy as np
from absl import app, flags, logging
from matplotlib.figure import Figure

import msljax
from experiments import sets
from experiments.printing import print_table

COUNTS = flags.DEFINE_list("counts", ["20", "50", "100"], "Besides all cases.")
SEEDS = flags.DEFINE_list("seeds", ["0"], "Each picks its own cases; the errors are averaged.")
PLOT = flags.DEFINE_string("plot", None, "The picture to write.")


def main(_: list[str]) -> None:
    """Prints the errors, and draws the corner error of boxes only."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    counts, names, rows = list(map(int, COUNTS.value)), sets.SETS.value, []
    figure = Figure((2.6 * len(names), 2.6), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        figures = []
        for count in [*counts, 0]:
            runs = [sets.trained(name, int(seed), count=count) for seed in SEEDS.value]
            errors = [sets.errors(name, run) for run in runs]
            boxes = [sets.errors(name, run, boxes_only=True) for run in runs]
            each = [
                (
                    b["corner"]["mean"],
                    b["misses"],
                    e["corner"]["mean"],
                    sets.mean_of_structures(e, "dice"),
                )
                for b, e in zip(boxes, errors, strict=True)
            ]
            figures.append(np.mean(each, 0))
        cases = [*counts, len(msljax.read_cases(sets.table(name, "train")))]
        rows.append([name, *("{:.2f} ({:.2g}); {:.2f}; {:.3f}".format(*own) for own in figures)])
        axes.semilogx(cases, np.transpose(figures)[0], "o-", label="msljax")
        if sets.PEER.value:
            peer = sets.peer_errors(name)["corner"]["mean"]
            axes.axhline(peer, color="grey", linestyle="--", label="the peer, on all cases")
        axes.set(title=name, xlabel="training cases", ylim=(0, 1.1 * axes.get_ylim()[1]))
        ticks = [count for count in counts if count < 0.7 * cases[-1]] + cases[-1:]
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
    print_table(["Boxes' corner (misses); with masks; Dice", *counts, "all"], rows)
    if PLOT.value:
        figure.axes[0].set_ylabel("mean corner error, mm")
        figure.axes[0].legend(frameon=False)
        figure.savefig(PLOT.value, dpi=100)


if __name__ == "__main__":
    app.run(main)
