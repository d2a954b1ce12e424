"""What each XLA option for light searches is worth, on a quiet CPU.

python -m experiments.xla_options --model=MODEL --val=val.csv
"""

import time

import jax
import numpy as np
from absl import app, flags, logging

import msljax
from experiments.printing import print_table
from msljax.imaging.grid import padded
from msljax.io.images.reading import image_of
from msljax.model.program import LIGHT_CPU_OPTIONS

MODEL = flags.DEFINE_string("model", None, "A model of `auto`, without parts.", required=True)
VAL = flags.DEFINE_string("val", None, "A table of images.", required=True)

_IMAGES, _ROUNDS = 40, 15


def main(_: list[str]) -> None:
    """Prints processor times, which are what a cohort on all cores pays."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    model = jax.device_get(msljax.load(MODEL.value).without_boundary())
    images = map(image_of, msljax.read_cases(VAL.value)[:_IMAGES])
    inputs = [([padded(model.grids(i)[0])], np.float32(i.edges)) for i in images]
    lowered, programs = jax.jit(model.search).lower(*inputs[0]), {}
    for left_out in ("none", *LIGHT_CPU_OPTIONS):
        began = time.process_time()
        options = {name: value for name, value in LIGHT_CPU_OPTIONS.items() if name != left_out}
        programs[left_out] = lowered.compile(options), time.process_time() - began, []
    for _round in range(_ROUNDS):  # by turns, so that all feel the same changes in the machine
        for program, _seconds, times in programs.values():
            began = time.process_time()
            for own in inputs:
                jax.block_until_ready(program(*own))
            times.append(1e3 * (time.process_time() - began) / len(inputs))
    rows = [(name, own[1], float(np.median(own[2]))) for name, own in programs.items()]
    print_table(["Option left out", "Compiling, s", "An image, ms"], rows)


if __name__ == "__main__":
    app.run(main)
