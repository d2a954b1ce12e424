"""The whole path on phantoms: make files, train, detect, score and draw."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msljax.cases import Case
from msljax.imaging import Image
from msljax.io.files import check_output
from msljax.io.images.reading import image_of
from msljax.io.images.writing import write_image
from msljax.io.models.folder import save
from msljax.io.tables.writer import write_cases
from msljax.progress import Progress
from msljax.workflows.inference.streaming import detect_all
from msljax.workflows.phantoms import phantoms
from msljax.workflows.reporting.drawing import draw_comparison
from msljax.workflows.reporting.evaluation import evaluate
from msljax.workflows.reporting.report import report
from msljax.workflows.training.train import train

_CASES = {2: {"train": 300, "test": 60}, 3: {"train": 150, "test": 24}}
_EFFORT = {2: 0.1, 3: 0.3}  # phantoms are easier than scans, and a demo should be short
_DRAWN = 12
_FOLDERS = "images", "labels", "model", "masks"
_FILES = "train.csv", "test.csv", "found.csv", "boxes.png", "report.html"


def run_demo(
    folder: Path, dim: int, *, overwrite: bool, progress: Callable[[Progress], None]
) -> dict[str, Any]:
    """Fills `folder` with images, masks, tables, a model and pictures; returns the test errors."""
    for name in (*_FOLDERS, *_FILES):
        check_output(folder / name, overwrite)
    parts = {}
    for seed, (part, count) in enumerate(_CASES[dim].items()):
        progress(Progress("making phantoms", seed / 2))
        parts[part] = [
            stored(case, folder / "images" / f"{part}_{number:03}", folder / "labels")
            for number, case in enumerate(phantoms(count, dim=dim, seed=seed, masks=True))
        ]
        write_cases(parts[part], folder / f"{part}.csv", overwrite=overwrite)

    model = train(
        parts["train"], any_rotation=True, settings={"effort": _EFFORT[dim]}, progress=progress
    )
    save(model, folder / "model", overwrite=overwrite)
    found = [_with_mask_in(folder / "masks", one) for one in detect_all(model, parts["test"])]
    write_cases(found, folder / "found.csv", overwrite=overwrite)
    draw_comparison(parts["test"][:_DRAWN], found[:_DRAWN], folder / "boxes.png")
    report(
        folder / "found.csv", folder / "report.html", truth=folder / "test.csv", overwrite=overwrite
    )
    return evaluate(parts["test"], found)


def stored(case: Case, stem: Path, labels: Path | None = None) -> Case:
    """Writes a phantom as PNG or NIfTI, and returns the case that names the file.

    Its mask, if it has one, goes under the same name into the folder `labels`. By default, that
    is a subfolder of the image's, called `labels`.
    """
    image = image_of(case)
    name = stem.name + (".png" if image.dim == 2 else ".nii.gz")
    write_image(image, path := stem.with_name(name), overwrite=True)
    spacing = float(image.spacing[0]) if image.dim == 2 else case.spacing
    case = dataclasses.replace(case, image=path, spacing=spacing)
    return _with_mask_in(labels or stem.with_name("labels"), case)


def _with_mask_in(folder: Path, case: Case) -> Case:
    """Writes a mask that is in memory under its image's name, and has the case name that file."""
    if not isinstance(case.mask, Image):
        return case
    write_image(case.mask, path := folder / Path(str(case.image)).name, overwrite=True)
    return dataclasses.replace(case, mask=path)
