"""The errors of the two clinical figures that the benchmark sets have a truth for."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import special

import msljax
from msljax.imaging.structures import measure_names
from msljax.io.images.reading import image_of
from msljax.io.labels.structures import read_label_map
from msljax.workflows.reporting.mask_errors import measure_label_map
from msljax.workflows.reporting.matching import matched

_CAVITY = "3"  # acdc's left ventricle


def measures(case: msljax.Case) -> Mapping[str, float]:
    """Those in the row, or else those of its mask, by the names of the table's columns."""
    if isinstance(case, msljax.Detection) and case.measures:
        return case.measures
    mask = read_label_map(case, image_of(case))
    names = measure_names(mask.structures, mask.numbers.dim, mask.numbers.unit)
    sizes = (own.values() for own in measure_label_map(mask))
    return dict(zip(itertools.chain(*names), itertools.chain(*sizes), strict=True))


def circumference_error(truth: Sequence[msljax.Case], found: Sequence[msljax.Case]) -> float:
    """The mean error in mm, against the ellipse that each true box encloses."""
    long, short = np.sort([case.pose.size for case in truth])[:, ::-1].T
    ellipses = 2 * long * special.ellipe(1 - (short / long) ** 2)
    return float(np.mean(abs([measures(case)["perimeter_mm"] for case in found] - ellipses)))


def ejection_fractions(cases: Sequence[msljax.Case]) -> np.ndarray:
    """In percent, for patients whose files end in `_ed` and `_es`."""
    volumes = {Path(case.image).name: measures(case)[f"volume_{_CAVITY}_ml"] for case in cases}
    full = sorted(name for name in volumes if "_ed." in name)
    return np.array([100 * (1 - volumes[n.replace("_ed.", "_es.")] / volumes[n]) for n in full])


def clinical_errors(name: str, truth: Path, found: Path) -> dict[str, float]:
    """The figure that this set has, if any."""
    labels, answers = matched(truth, found)
    # The peer's table names its images as the true table does, and has no spacing.
    pairs = zip(labels, answers, strict=True)
    tables = labels, [dataclasses.replace(b, image=a.image, spacing=a.spacing) for a, b in pairs]
    if name == "hc18":
        return {"circumference, mm": circumference_error(*tables)}
    if name == "acdc":
        gaps = np.subtract(*map(ejection_fractions, tables))
        return {"ejection fraction, points": float(abs(gaps).mean())}
    return {}
