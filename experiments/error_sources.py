"""Where the default search's corner error on val arises: by stage, and by part of the pose.

python -m experiments.error_sources --data=DATA
"""

import dataclasses

import numpy as np
from absl import app, logging

import msljax
from experiments import sets
from experiments.printing import print_table
from msljax.geometry import MISS_SHARE, corner_distance, relabelled_like
from msljax.methods.auto.settings import STAGE_NAMES

_PARTS = ("center", "rotation", "size")


def sources(model: msljax.Model, case: msljax.Case) -> list[float]:
    """The error of each stage's nearest survivor, of the answer, and of that with one part true."""

    def named_alike(pose: msljax.Pose) -> msljax.Pose:
        return relabelled_like(pose, case.pose) if model.options["undirected"] else pose

    survivors = [own.pose[own.valid] for own in msljax.survivors(model, case).values()]
    answer = named_alike(msljax.detect(model, case).pose)
    mended = [dataclasses.replace(answer, **{part: getattr(case.pose, part)}) for part in _PARTS]
    poses = *map(named_alike, survivors), answer, *mended
    return [corner_distance(pose, case.pose).min() for pose in poses]


def main(_: list[str]) -> None:
    """Prints the mean errors, and in brackets how many cases would be misses."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    rows = []
    for name in sets.SETS.value:
        run = sets.trained(name, 0)
        model, cases = msljax.load(run.model).without_boundary(), msljax.read_cases(run.val)
        errors = np.array([sources(model, case) for case in cases]).T
        misses = (errors > [MISS_SHARE * np.linalg.norm(c.pose.size) for c in cases]).sum(1)
        rows.append([name, *map("{:.1f} ({})".format, errors.mean(1), misses)])
    print_table(["Set", *STAGE_NAMES, "answer", *(f"true {part}" for part in _PARTS)], rows)


if __name__ == "__main__":
    app.run(main)
