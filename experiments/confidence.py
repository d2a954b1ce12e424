"""How often a model says `ok`: on labelled cases, on their misses, and on spoilt images.

    python -m experiments.confidence --model=lv4ch.model --val=lv4ch/val.csv --other=hc18/val.csv

The images without an object are made here in ways of their own, not by those of the calibration.
With `--other` of another dimension, its volumes' slices are taken.
"""

import collections
from collections.abc import Iterable, Iterator

import numpy as np
from absl import app, flags, logging
from scipy import ndimage

import msljax
from msljax.io.images.reading import image_of
from msljax.workflows.reporting.evaluation import case_errors

MODEL = flags.DEFINE_string("model", None, "The model.", required=True)
VAL = flags.DEFINE_string("val", None, "A table of labelled cases.", required=True)
OTHER = flags.DEFINE_list("other", None, "Tables of other anatomy.", required=True)
MOST = flags.DEFINE_integer("most", 1000, "The most images of each kind without an object.")


def in_box(image: msljax.Image, pose: msljax.Pose) -> np.ndarray:
    """The voxels within 5% of the box."""
    block = msljax.crop(image, pose, margin=0.05 * pose.size.mean(), shape=1)
    ones = msljax.Image(np.ones(block.voxels.shape, bool), block.affine)
    return msljax.resample(ones, image, nearest=True).voxels


def spoilt(case: msljax.Case, kind: str, rng: np.random.Generator) -> msljax.Image:
    """The case's image without its object."""
    image = image_of(case)
    voxels = image.voxels.astype(np.float32)
    low, high = voxels.min(), voxels.max()
    if kind == "blank":
        voxels[:] = rng.uniform(low, high)
    elif kind.endswith("noise"):
        noise = ndimage.gaussian_filter(rng.uniform(size=voxels.shape), 4 * (kind != "noise"))
        voxels = low + (high - low) * (noise - noise.min()) / np.ptp(noise)
    elif kind == "cropped":
        axis, corners = 0, image.to_voxel(case.pose.corners())
        before, after = int(corners[:, axis].min()), int(corners[:, axis].max()) + 1
        voxels = (
            voxels[: max(before, 2)]
            if before > len(voxels) - after
            else voxels[min(after, len(voxels) - 2) :]
        )
    else:
        inside = in_box(image, case.pose)
        fills = {"darkened": low, "flattened": voxels[inside].mean()}
        if kind == "painted over":  # from the nearest voxels outside the box, smoothed
            nearest = ndimage.distance_transform_edt(inside, image.spacing, False, True)
            fills[kind] = ndimage.gaussian_filter(voxels[tuple(nearest)], 2)[inside]
        voxels[inside] = fills[kind]
    return msljax.Image(voxels, image.affine, image.unit)


def misstated(image: msljax.Image) -> dict[str, msljax.Image]:
    """The image with slices lost, a wrong spacing, or mirrored, by the name of the fault."""
    voxels, affine, half = image.voxels, image.affine, image.voxels.shape[-1] // 2
    faults = {
        "first half": (voxels[..., :half], affine),
        "last half": (voxels[..., half:], affine),
        "every other slice": (voxels[..., ::2], affine),
        "spacing doubled": (voxels, affine * ([2] * image.dim + [1])),
        "spacing halved": (voxels, affine * ([0.5] * image.dim + [1])),
    }
    faults |= {f"mirrored {n}": (np.flip(voxels, n), affine) for n in range(image.dim)}
    return {name: msljax.Image(*parts, image.unit) for name, parts in faults.items()}


def of_dimension(cases: list[msljax.Case], dim: int) -> Iterator[msljax.Image]:
    """The cases' images; for a 2D model, five axial slices through each volume's box."""
    for case in cases:
        image = image_of(case)
        if image.dim == dim:
            yield image
            continue
        axis = abs(image.affine[2, :3]).argmax()
        for height in np.linspace(-0.8, 0.8, 5) * case.pose.size[2]:
            index = round(image.to_voxel(case.pose.center + [0, 0, height])[axis])
            voxels = image.voxels.take(index, axis, mode="clip")
            yield msljax.Image.from_spacing(voxels, tuple(np.delete(image.spacing, axis)))


def main(_: list[str]) -> None:
    """Prints the counts."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    model = msljax.load(MODEL.value)
    val = msljax.read_cases(VAL.value)
    rng = np.random.default_rng(0)

    def count(name: str, found: Iterable[msljax.Detection]) -> None:
        found = list(found)
        sure = sorted(round(one.confidence or 0, 2) for one in found)
        print(f"{name}: {sum(one.status == 'ok' for one in found)} of {len(found)} ok", end="")
        reasons = dict(collections.Counter(one.reason for one in found if one.reason))
        print(f"; confidence {sure[0]} to {sure[-1]}; {reasons}" if sure else "", flush=True)

    found = list(msljax.detect_all(model, val))
    is_miss = case_errors(val, found, model.options["undirected"])["is_miss"]
    count("labelled", found)
    count("misses", (one for one, miss in zip(found, is_miss, strict=True) if miss))
    for kind in (
        "blank",
        "noise",
        "smooth noise",
        "darkened",
        "flattened",
        "painted over",
        "cropped",
    ):
        count(kind, (msljax.detect(model, spoilt(case, kind, rng)) for case in val[: MOST.value]))
    faults = [misstated(image_of(case)) for case in val[: MOST.value]]
    for kind in faults[0]:
        count(kind, (msljax.detect(model, images[kind]) for images in faults))
    for table in OTHER.value:
        others = of_dimension(msljax.read_cases(table)[: MOST.value], model.dim)
        count(table, (msljax.detect(model, image) for image in others))


if __name__ == "__main__":
    app.run(main)
