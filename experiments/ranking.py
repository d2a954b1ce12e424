"""Table 3 and Figure 1 of the 2009 paper: independent detection against ranking-based aggregation.

    python -m experiments.ranking --parts=apex,annulus_a+annulus_b --train=train.csv \
        --val=val.csv --output=runs/lv4ch --mirror=y

Cells hold the mean, the standard deviation, the median and the mean of the worst 10%. The middle
column is the paper's protocol: four folds of val, each ranked by a ranker from the other three.
Those rankers are discarded. The last column is the model's own ranker, which has not seen val.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from absl import flags

import msljax
from experiments import runs
from experiments.printing import print_table
from msljax.geometry import stack
from msljax.imaging.grid import padded
from msljax.io.images.reading import image_of
from msljax.model.parts import centers_in_box
from msljax.rankboost import Ranker, train_aggregation
from msljax.stages import Candidates
from msljax.workflows.labels.label_set import group_numbers
from msljax.workflows.reporting.drawing import draw_comparison
from msljax.workflows.training.fitting import all_candidates

PARTS = flags.DEFINE_string("parts", None, "As for `msljax train`.", required=True)
METHOD = flags.DEFINE_string("method", "msl", "The method of all detectors.")

_FOLDS, _DRAWN = 4, 12


def as_case(
    case: msljax.Case, found: Candidates, origin: np.ndarray, names: Sequence[str]
) -> msljax.Case:
    """An answer in the working frame, in place of the case's labels."""
    world = jax.device_get(found).shifted(origin)
    landmarks = dict(zip(names, world.landmarks, strict=True))
    return dataclasses.replace(case, pose=world.pose, landmarks=landmarks)


def main() -> None:
    """Prints the table and draws the figure."""
    model = runs.trained(f"{METHOD.value}-{PARTS.value}", method=METHOD.value, parts=PARTS.value)
    val, names, parts = runs.cases("val"), model.landmark_names, model.part_model.parts
    found, origins = zip(*all_candidates([model, *parts], val), strict=True)

    @jax.jit
    def independently(boxes: Candidates, *others: Candidates) -> Candidates:
        answer = model.detector.answer(boxes)
        points = answer.landmarks
        for part, own in zip(parts, others, strict=True):
            points = points.at[np.array(part.landmarks)].set(part.detector.answer(own).landmarks)
        return dataclasses.replace(answer, landmarks=points)

    @jax.jit
    def ranked(ranker: Ranker, grids: tuple) -> Candidates:
        part_model = dataclasses.replace(model.part_model, ranker=ranker)
        return dataclasses.replace(model, part_model=part_model).find(grids)

    truth = stack([case.pose for case in val])
    truth = dataclasses.replace(truth, center=truth.center - origins)
    groups = group_numbers(val)
    folds = np.random.default_rng(runs.SEED.value).permutation(groups.max() + 1)[groups] % _FOLDS
    boxes, *others = jax.tree.map(lambda *leaves: np.stack(leaves), *found)
    rankers = [
        train_aggregation(
            boxes[rest], [o[rest] for o in others], centers_in_box(parts), truth[rest]
        )
        for rest in folds != np.arange(_FOLDS)[:, None]
    ]

    columns = {"Independent": [], "Ranked, four folds": [], "Ranked, from train": []}
    for case, own, origin, fold in zip(val, found, origins, folds, strict=True):
        grids = [padded(grid) for grid in model.grids(image_of(case))]
        answers = [ranked(ranker, grids) for ranker in (rankers[fold], model.part_model.ranker)]
        for column, answer in zip(columns.values(), [independently(*own), *answers], strict=True):
            column.append(as_case(case, answer, origin, names))
    summaries = [msljax.evaluate(val, column) for column in columns.values()]
    figures = [{"centre": s["center"], "corner": s["corner"], **s["landmarks"]} for s in summaries]
    rows = [[name, *(runs.spread(f[name], "worst10") for f in figures)] for name in figures[0]]
    print_table(["Error", *columns], [*rows, ["misses", *(s["misses"] for s in summaries)]])
    draw_comparison(
        val[:_DRAWN], columns["Ranked, from train"][:_DRAWN], runs.output("figure1.png")
    )


if __name__ == "__main__":
    runs.launch(main)
