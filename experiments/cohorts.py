"""Time and memory on whole cohorts, on images of many shapes, on a large volume, and in training.

    python -m experiments.cohorts --data=DATA --output=runs [--parts=files,shapes,large,training]

It needs a quiet machine, and the models that `experiments.benchmark` left in the output folder.
"""

import dataclasses
import gzip
import shutil
import tempfile
import timeit
from pathlib import Path

import jax.monitoring
import nibabel
import numpy as np
from absl import app, flags, logging
from scipy import ndimage

import msljax
from experiments.commands import OPTIONS, command, keeping_programs, peer_ms, python
from msljax.geometry import corner_distance
from msljax.io.images.reading import image_of
from msljax.workflows.demo import stored

DATA = flags.DEFINE_string("data", None, "The folder of the sets.", required=True)
OUTPUT = flags.DEFINE_string("output", "runs", "Where the models are.")
PARTS = flags.DEFINE_list("parts", ["files", "shapes", "large", "training"], "What to measure.")

_COHORTS = {"lv4ch": (20_000, ["--spacing=1.1"]), "mandible": (400, [])}
_LARGE, _NOISE_HU = (512, 512, 600), 20
_PEAK = """
import re, sys, msljax
model = msljax.load(sys.argv[1])
msljax.detect(model, sys.argv[2]).mask.voxels
def memory(name):  # getrusage would give the parent's peak
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
idle = memory("VmRSS")
msljax.write_image(msljax.detect(model, sys.argv[3]).mask, sys.argv[5])
more = memory("VmHWM") - idle
print(f"with its mask, beyond the idle process: {more / int(sys.argv[4]):.2f} × the decoded size")
"""


def model_of(name: str) -> Path:
    """Where the benchmark put a set's model."""
    return Path(OUTPUT.value) / f"{name}-0"


def cases_of(name: str, part: str = "val") -> list[msljax.Case]:
    """A set's cases."""
    return msljax.read_cases(Path(DATA.value) / name / f"{part}.csv")


def files(scratch: Path) -> None:
    """From copies of the val files to a table, as a whole process, and the same for a tenth."""
    for name, (count, more) in _COHORTS.items():
        sources = [Path(case.image) for case in cases_of(name)]
        for number in range(count):
            source = sources[number % len(sources)]
            folder = scratch / name / str(10 * number // count)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / f"{number}_{source.name}")
        table = f"--output={scratch / f'{name}.csv'}"
        any_words = f"--model={model_of(name)}", table, "--overwrite", *more
        words = *any_words, "--boxes_only"
        cache = keeping_programs(scratch)
        first, second = (command("detect", scratch / name, *words, **cache) for _ in range(2))
        tenth, peer = command("detect", scratch / name / "0", *words), peer_ms(name) * count / 1e3
        print(f"{count} of {name}: {first}; again, with its compiled programs kept: {second}")
        one, two = (
            command("detect", scratch / name, *words, f"--workers={n}", **cache) for n in (1, 2)
        )
        print(f"  with those and one worker: {one}; two: {two}")
        measures = command("detect", scratch / name, *any_words)
        masks = command(
            "detect", scratch / name, *any_words, f"--masks={scratch / f'{name}-masks'}"
        )
        print(f"  a first run with measures: {measures}; with mask files too: {masks}")
        print(f"  a tenth of them: {tenth}; the peer's network alone: {peer:.1f} s", flush=True)


def shapes(_: Path) -> None:
    """500 images of 500 shapes, from about 250² to 700²."""
    model, val, compiled = msljax.load(model_of("lv4ch")).without_boundary(), cases_of("lv4ch"), []
    images = []
    for number in range(500):
        image = image_of(val[number % len(val)])
        voxels = np.pad(image.voxels, ((0, number), (0, number * 7 % 450)), "edge")
        images.append(dataclasses.replace(image, voxels=voxels))
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event)
    )
    found = list(msljax.detect_all(model, images))
    count = sum(event.endswith("backend_compile_duration") for event in compiled)
    gaps = [
        corner_distance(f.pose, msljax.detect(model, i).pose)
        for f, i in zip(found, images, strict=True)
    ]
    print(f"{len({image.voxels.shape for image in images})} shapes: {count} compilations")
    print(f"  99% within {np.quantile(gaps, 0.99):.1g} mm of the image alone, all {max(gaps):.1g}")


def large(scratch: Path) -> None:
    """A val scan, interpolated to the size of a fine CT, with noise everywhere."""
    case = cases_of("mandible")[0]
    image, path = image_of(case), scratch / "large.nii.gz"
    zoom = np.divide(_LARGE, image.voxels.shape)
    voxels = ndimage.zoom(image.voxels, zoom, order=0, grid_mode=True, mode="nearest")
    voxels += np.rint(
        _NOISE_HU * np.random.default_rng(0).standard_normal(_LARGE, np.float32)
    ).astype(np.int16)
    affine = image.affine @ nibabel.affines.from_matvec(np.diag(1 / zoom), (1 / zoom - 1) / 2)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    model = msljax.load(model_of("mandible"))
    error = corner_distance(msljax.detect(model, path).pose, case.pose)
    own, plain = (
        min(timeit.repeat(work, number=1, repeat=3))
        for work in (lambda: msljax.detect(model, path), lambda: gzip.decompress(path.read_bytes()))
    )
    print(
        f"{_LARGE}: {own:.2f} s, {own / plain:.2f} × reading and decompressing; {error:.1f} mm off",
        flush=True,
    )
    python("-c", _PEAK, model_of("mandible"), case.image, path, voxels.nbytes, scratch / "m.nii.gz")


def training(scratch: Path) -> None:
    """Ten copies of each training case, told apart by one voxel."""
    cases = []
    for case in cases_of("mandible", "train"):
        image = image_of(case)
        for copy in range(10):
            image.voxels[0, 0, 0] = image.voxels[1, 0, 0] - 1 - copy
            cases.append(stored(dataclasses.replace(case, image=image), scratch / f"{len(cases)}"))
    msljax.write_cases(cases, scratch / "train.csv")
    cost = command(
        "train",
        scratch / "train.csv",
        f"--model={scratch / 'model'}",
        "--boxes_only",
        *OPTIONS["mandible"],
    )
    val = cases_of("mandible")
    errors = msljax.evaluate(val, msljax.detect_all(msljax.load(scratch / "model"), val))
    print(f"training on {len(cases)} volumes: {cost}; {errors['corner']['mean']:.2f} mm on val")


def main(_: list[str]) -> None:
    """Measures each part in a scratch folder of its own."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    for part in (files, shapes, large, training):
        if part.__name__ in PARTS.value:
            with tempfile.TemporaryDirectory(dir=OUTPUT.value) as scratch:
                part(Path(scratch))


if __name__ == "__main__":
    app.run(main)
