"""The warm time of stored models beside the peer's, measured by turns on a quiet machine.

python -m experiments.speed --set=lv4ch --val=lv4ch/val.csv MODEL...
"""

import numpy as np
from absl import app, flags, logging

import msljax
from experiments.commands import OPTIONS, peer_ms
from experiments.timing import detect_ms
from msljax.io.images.reading import image_of

SET = flags.DEFINE_enum("set", None, list(OPTIONS), "Which peer.", required=True)
VAL = flags.DEFINE_string("val", None, "The table of the images.", required=True)
IMAGES = flags.DEFINE_integer("images", 20, "How many of them.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How many turns each takes.")


def main(paths: list[str]) -> None:
    """Prints a line for each model."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    images = [image_of(case) for case in msljax.read_cases(VAL.value)[: IMAGES.value]]
    models = [msljax.load(path) for path in paths[1:]]
    rounds = [
        [peer_ms(SET.value), *(detect_ms(m, images) for m in models)] for _ in range(ROUNDS.value)
    ]
    peer, *times = np.median(rounds, 0)
    for path, own in zip(paths[1:], times, strict=True):
        print(f"{path}: {own:.1f} ms, {own / peer:.2f} × the peer's {peer:.1f} ms")


if __name__ == "__main__":
    app.run(main)
