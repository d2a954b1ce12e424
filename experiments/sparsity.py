"""Figure 3 of the 2015 paper, and msdl's error and time against its sparsity and cascade.

    python -m experiments.sparsity --train=train.csv --val=val.csv --output=runs/mandible --mirror=x

Every variant tests the same hypotheses with the same sampler. Times need a quiet machine.
"""

import json

import jax
import numpy as np
from absl import flags
from matplotlib.figure import Figure

import msljax
from experiments import runs
from experiments.printing import print_table
from msljax.geometry import Pose, stack
from msljax.imaging import concatenate, prepare, work_origin
from msljax.io.images.reading import image_of
from msljax.progress import Progress
from msljax.stages import Network, Symmetry, Tolerance, TrainingSet, draw_samples, scores_of

VARIANTS = {
    "full": {"sparsity": 0, "cascade": 0},
    "filter": {"pruning": "filter", "cascade": 0},
    "points": {"cascade": 0},
    "msdl": {},
    "sparser": {"sparsity": 0.98, "cascade_sparsity": 0.99},
    "denser": {"sparsity": 0.8, "cascade_sparsity": 0.95},
}
CURVES = ("full", "points")

CHOSEN = flags.DEFINE_list("variants", list(VARIANTS), "Ratios are to the first of these.")

_CURVE_SAMPLES = 4000
_MOST_SNAPSHOTS = 40


def position_errors(
    model: msljax.Model, networks: list[Network], cases: list[msljax.Case]
) -> list[float]:
    """Each network's error in telling positive positions from negative ones, at even odds."""
    images = [image_of(case) for case in cases]
    grid = concatenate([prepare(image, model.grid_plan) for image in images])
    pose = stack([case.pose for case in cases])
    pose = Pose(pose.center - [work_origin(image) for image in images], pose.rotation, pose.size)
    data = jax.device_put(TrainingSet(grid, pose, np.zeros((len(cases), 0, pose.dim)), Symmetry()))
    samples = draw_samples(
        jax.random.key(0),
        model.stage("position").space,
        data,
        stack([model.detector.start.pose] * len(cases)),
        Tolerance(model.settings["position_tolerance"]),
        positives=_CURVE_SAMPLES,
        negatives=_CURVE_SAMPLES,
    )
    wrong = [(scores_of(n, data.grid, samples) > 0) != samples.is_positive for n in networks]
    return [
        float(w[samples.is_positive].mean() + w[~samples.is_positive].mean()) / 2 for w in wrong
    ]


def trained(name: str) -> msljax.Model:
    """A variant's model. For those in the figure, the errors through training are stored too."""
    seen: list[Progress] = []

    def watch(progress: Progress) -> None:
        if name in CURVES and progress.task == "position stage" and progress.evaluator:
            seen.append(progress)

    model = runs.trained(name, VARIANTS[name], method="msdl", progress=watch)
    if seen:
        # Pruning comes early, so the snapshots thin out.
        picks = np.unique(np.geomspace(1, len(seen), _MOST_SNAPSHOTS).astype(int)) - 1
        networks, total = [seen[n].evaluator for n in picks], model.settings["pruning_steps"]
        total += model.settings["steps"]
        curves = {
            "steps": [total * seen[n].done / seen[-1].done for n in picks],
            "train": position_errors(model, networks, runs.fitted_cases()),
            "val": position_errors(model, networks, runs.cases("val")),
        }
        runs.output(f"{name}.json").write_text(json.dumps(curves))
    return model


def draw(model: msljax.Model) -> None:
    """The errors through training, and the learned patterns of the first and last space."""
    figure = Figure(figsize=(13, 4), layout="constrained")
    panel = figure.add_subplot(1, 3, 1, xscale="log", yscale="log", xlabel="step")
    for colour, name in enumerate(CURVES):
        curves = json.loads(runs.output(f"{name}.json").read_text())
        for part, line in (("train", "--"), ("val", "-")):
            panel.plot(curves["steps"], curves[part], f"C{colour}{line}", label=f"{name}, {part}")
    panel.axvspan(*np.multiply(model.settings["pruning_steps"], (0.5, 1)), color="0.9")
    panel.set_title("error in the position space (grey: pruning)")
    panel.legend()
    for place, name in enumerate(("position", "scale"), 2):
        panel = figure.add_subplot(1, 3, place, projection="3d" if model.dim == 3 else None)
        panel.scatter(*np.asarray(model.stage(name).evaluator.points).T, s=8)
        panel.set_title(f"pattern of the {name} space, in box sides")
    figure.savefig(runs.output("figure3.png"), dpi=100)


def main() -> None:
    """Prints a row for each variant."""
    if unknown := set(CHOSEN.value) - set(VARIANTS):
        raise msljax.InputError(f"--variants are among {', '.join(VARIANTS)}, not {unknown}")
    val, rows, models = runs.cases("val"), [], {name: trained(name) for name in CHOSEN.value}
    for name, model in models.items():
        summary, stage = runs.errors(model, val), model.stage("scale")
        points = [len(part.evaluator.points) for part in (*stage.sieves[:1], stage)]
        figures = summary["center"]["mean"], summary["corner"]["mean"], summary["misses"]
        kind = (
            model.settings["sparsity"],
            model.settings["pruning"],
            "on" if stage.sieves else "off",
        )
        rows.append(
            [name, *kind, " and ".join(map(str, points)), *figures, runs.detect_ms(model, val)]
        )
    head = "Variant", "Sparsity", "Pruning", "Cascade", "Points read", "Centre", "Corner", "Misses"
    print_table([*head, "ms", "Speed-up"], [[*row, rows[0][-1] / row[-1]] for row in rows])
    if set(CURVES) <= set(models):
        draw(models["points"])


if __name__ == "__main__":
    runs.launch(main)
