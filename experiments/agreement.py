"""How near `find` under `vmap` comes to `detect`, on every case of a table.

    python -m experiments.agreement --model=MODEL --val=val.csv [--compiled=3]

Images of one shape and affine make a batch. Each batch inside one `jit` takes a compilation, so
only the largest batches are run so; the others run `find`'s own compiled steps under `vmap`.
"""

import collections

import jax
import numpy as np
from absl import app, flags, logging

import msljax
from msljax.geometry import corner_distance
from msljax.io.images.reading import image_of

MODEL = flags.DEFINE_string("model", None, "The model.", required=True)
VAL = flags.DEFINE_string("val", None, "A table of images.", required=True)
COMPILED = flags.DEFINE_integer("compiled", 3, "How many batches run inside one `jit`.")


def gaps(model: msljax.Model, images: list[msljax.Image], in_jit: bool) -> np.ndarray:
    """The corner distances between the two answers, for images of one shape and affine."""
    find = jax.vmap(lambda model, voxels: msljax.find(model, voxels, images[0].affine), (None, 0))
    found = (jax.jit(find) if in_jit else find)(model, np.stack([i.voxels for i in images]))
    poses = zip(found.pose, images, strict=True)
    return np.array([corner_distance(pose, msljax.detect(model, i).pose) for pose, i in poses])


def main(_: list[str]) -> None:
    """Prints the share within 0.1 mm, and the largest distance."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    model, batches = msljax.load(MODEL.value), collections.defaultdict(list)
    for image in map(image_of, msljax.read_cases(VAL.value)):
        batches[image.voxels.shape, image.affine.tobytes()].append(image)
    largest_first = sorted(batches.values(), key=len, reverse=True)
    compiled = [gaps(model, images, True) for images in largest_first[: COMPILED.value]]
    rest = [gaps(model, [i], False) for own in largest_first[COMPILED.value :] for i in own]
    every = np.concatenate(compiled + rest)
    print(f"{len(every)} images, {sum(map(len, compiled))} of them inside one jit: ", end="")
    print(f"{np.mean(every <= 0.1):.1%} within 0.1 mm, and all within {every.max():.1g}")


if __name__ == "__main__":
    app.run(main)
