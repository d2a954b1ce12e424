"""Looking over labelled cases for the mistakes that people make."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from msljax.cases import DOUBTFUL
from msljax.errors import InputError
from msljax.geometry import Pose, rotations
from msljax.imaging import Image, Unit, work_origin
from msljax.methods.fingerprint import ImageStatistics, image_statistics
from msljax.model import share_outside
from msljax.progress import Progress
from msljax.workflows.image_mapping import map_images
from msljax.workflows.labels.label_set import Labels

_AGAINST = np.radians(135)  # from the mean orientation
_ALIGNED, _MOST = np.radians(90), 0.85  # a set has a direction if most boxes are this near to it
_CLEAR_END = 0.2  # in box sides: a landmark this far from the centre tells the box's ends apart
_SIZE_SPREADS, _SIZE_FACTOR = 5.0, 2.0  # an outlying side is beyond both,
_SIZE_GAP = 1.5  # and this factor beyond nine tenths of the set, whose sizes may have a long tail


class ImageSummary(NamedTuple):
    """What is kept of a labelled image. Equal digests mean equal voxels."""

    statistics: ImageStatistics
    unit: Unit
    digest: bytes
    share_outside: float


class Finding(NamedTuple):
    """Something wrong with the case of this number. An error stops training; the rest warn."""

    case: int
    message: str
    is_error: bool = False


def check_labels(
    labels: Labels, *, undirected: bool = False, progress: Callable[[Progress], None] | None = None
) -> tuple[list[ImageSummary | None], list[Finding]]:
    """Reads every image. Gives a summary of each, unless it has an error, and the findings."""
    summarise = functools.partial(_summary, labels)
    results = map_images(summarise, labels.cases, progress, "reading images")
    summaries = [result if isinstance(result, ImageSummary) else None for result in results]
    findings = [result for result in results if isinstance(result, Finding)]
    undirected = undirected or labels.undirected
    findings += [*_repeated(labels, summaries), *_outlying(labels.pose, undirected)]
    if not undirected:
        findings += [*_against(labels), *_doubtful(labels)]
    return summaries, sorted(findings)


def described(labels: Labels, findings: Sequence[Finding]) -> list[str]:
    """Each finding as a line that names its case."""
    return [f"{labels.cases[finding.case].name}: {finding.message}" for finding in findings]


def _summary(labels: Labels, number: int, image: Image | InputError) -> ImageSummary | Finding:
    case, pose = labels.cases[number], labels.pose[number]
    try:
        if isinstance(image, InputError):
            raise image
        _check_place(image, pose, dict(case.landmarks))
    except InputError as error:
        return Finding(number, case.without_name(str(error)), is_error=True)
    digest = hashlib.sha1(image.voxels.ravel("K").data, usedforsecurity=False).digest()
    outside = share_outside(
        dataclasses.replace(pose, center=pose.center - work_origin(image)), image.edges
    )
    return ImageSummary(image_statistics(image, pose), image.unit, digest, float(outside))


def _check_place(image: Image, pose: Pose, landmarks: dict[str, np.ndarray]) -> None:
    if image.dim != pose.dim:
        raise InputError(f"the image is {image.dim}D and its box is {pose.dim}D; correct the row")
    # The image's edge may cut a landmark off, but not by a whole box.
    reach = np.linalg.norm(pose.size)
    places = [("the box's centre", np.asarray(pose.center))]
    places += [(n, p) for n, p in landmarks.items() if np.linalg.norm(p - pose.center) > reach]
    for name, point in places:
        if not image.contains(point):
            remedy = "check the row" + (" and its spacing" if image.dim == 2 else "")
            if image.dim == 3 and image.contains(point * [-1, -1, 1]):
                remedy = "it looks like LPS, and tables are in RAS: negate x and y"
            raise InputError(f"{name} is outside the image; {remedy}")


def _repeated(labels: Labels, summaries: Sequence[ImageSummary | None]) -> Iterator[Finding]:
    first: dict[bytes, int] = {}
    for number, summary in enumerate(summaries):
        if summary and (earlier := first.setdefault(summary.digest, number)) != number:
            yield Finding(number, f"it repeats the image of {labels.cases[earlier].short_name}")


def _outlying(pose: Pose, undirected: bool) -> Iterator[Finding]:
    sides = np.log(np.sort(pose.size) if undirected else pose.size)
    gaps = sides - np.median(sides, 0)
    spread = 1.48 * np.median(abs(gaps), 0)  # a standard deviation that outliers do not move
    limit = np.maximum(_SIZE_SPREADS * spread, np.log(_SIZE_FACTOR))
    low, high = np.quantile(gaps, [0.05, 0.95], 0, method="nearest")
    is_apart = np.maximum(low - gaps, gaps - high) > np.log(_SIZE_GAP)
    for number in np.flatnonzero(((abs(gaps) > limit) & is_apart).any(1)):
        factor = np.exp(gaps[number, abs(gaps[number]).argmax()])
        yield Finding(
            int(number), f"a side is {factor:.2g} times the usual; check it and the spacing"
        )


def _doubtful(labels: Labels) -> Iterator[Finding]:
    """Only `label` saw the masks, so its doubts are read from the table."""
    for number, case in enumerate(labels.cases):
        if any(DOUBTFUL in str(cell) for cell in case.columns.values()):
            yield Finding(number, f"{DOUBTFUL}, then clear the row's note")


def _against(labels: Labels) -> Iterator[Finding]:
    """By the landmarks, where they mark an end of the box; otherwise by the other boxes."""
    places = np.ma.masked_invalid(labels.pose.to_box(labels.landmarks))
    usual = np.ma.median(places, 0).filled(0) if places.size else np.zeros(places.shape[1:])
    usual *= abs(usual) > _CLEAR_END
    agreement = (
        (places * usual).sum(1).filled(0) if places.size else np.zeros(labels.pose.size.shape)
    )
    turns = np.asarray(labels.pose.rotation)
    angles = rotations.angle_between(turns, rotations.mean(turns))
    is_against = (angles > _AGAINST) & (np.mean(angles < _ALIGNED) >= _MOST) & ~agreement.any(1)
    for number in np.flatnonzero(is_against | (agreement < 0).any(1)):
        why = "the rest" if is_against[number] else "its landmarks"
        yield Finding(int(number), f"the box points against {why}; check its direction")
