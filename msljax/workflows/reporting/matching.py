"""Finding each labelled case's answer among the detections."""

import collections
import hashlib
import operator
import os
import warnings
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.files import PathLike
from msljax.io.tables.reader import read_cases
from msljax.workflows.image_mapping import map_images

Key: TypeAlias = Callable[[Case], Hashable]

_OWN_KEY: Key = operator.attrgetter("key")


def matched(
    truth: PathLike | Iterable[Case],
    found: PathLike | Iterable[Case],
    answers: list[Case] | None = None,
) -> tuple[list[Case], list[Case | None]]:
    """The labelled cases, and each one's answer if it has any.

    `answers` are the rows of the table `found`, if they have been read already.
    """
    true_name, found_name = _name(truth, "the labels"), _name(found, "the detections")
    true_cases = _without_unreviewed(_cases(truth, strict=True), true_name)
    answers = answers or _cases(found, strict=False)
    labelled = [case for case in true_cases if case.pose is not None]
    if not labelled:
        raise InputError(f"{true_name} has no row with a box; give the labelled table first")

    if any(isinstance(case.image, Image) for case in (*true_cases, *answers)):
        pairs = zip(true_cases, _by_voxels(true_cases, answers, true_name, found_name), strict=True)
        own_answers = [answer for case, answer in pairs if case.pose is not None]
        if any(own_answers):
            return labelled, own_answers
        raise InputError(
            f"no image of {found_name} has the voxels of one of {true_name}; if they were changed "
            "for detection, give each answer its label's image with `dataclasses.replace`"
        )

    keys = [(_OWN_KEY, _OWN_KEY)]
    if isinstance(truth, str | os.PathLike) and isinstance(found, str | os.PathLike):
        # A table that was moved away from its images still names them as the other does.
        keys.append((_key_within(truth), _key_within(found)))
    for true_key, found_key in keys:
        by_key = _unique(answers, found_key, found_name)
        own_answers = [by_key.get(key) for key in _unique(labelled, true_key, true_name)]
        if any(own_answers):
            return labelled, own_answers
    raise InputError(
        f"{found_name} names none of the images in {true_name}; paths are relative to each table"
    )


def _without_unreviewed(truth: list[Case], name: str) -> list[Case]:
    """Among labels, a `review` row is an uncorrected detection. Among detections, all count."""
    kept = [case for case in truth if case.status != "review" or isinstance(case, Detection)]
    if count := len(truth) - len(kept):
        advice = "correct their boxes, or clear their `status` to accept them"
        if all(case.pose is None for case in kept):
            raise InputError(f"{name}: all rows with a box are still `review`; {advice}")
        message = f"{name}: rows that are still `review` are no labels, and are left out: {count}"
        warnings.warn(f"{message}; {advice}", stacklevel=4)
    return kept


def _by_voxels(
    truth: list[Case], answers: list[Case], true_name: str, found_name: str
) -> list[Case | None]:
    """Each case's answer by its key, or else by its voxels. Equal images are paired in order."""
    unused = _unique(answers, _OWN_KEY, found_name)
    found = [unused.pop(key, None) for key in _unique(truth, _OWN_KEY, true_name)]
    open_numbers = [number for number, answer in enumerate(found) if answer is None]
    if not (open_numbers and unused):
        return found

    rest = list(unused.values())
    waiting: dict[Hashable, list[Case]] = collections.defaultdict(list)
    for answer, digest in zip(rest, _digests(rest), strict=True):
        waiting[digest].append(answer)
    digests = _digests([truth[number] for number in open_numbers])
    for number, digest in zip(open_numbers, digests, strict=True):
        if digest and waiting[digest]:
            found[number] = waiting[digest].pop(0)
    return found


def _digests(cases: list[Case]) -> list[Hashable]:
    """Equal for equal voxels, whatever their type. None for an image that cannot be read."""

    def digest(_: int, image: Image | InputError) -> Hashable:
        if isinstance(image, InputError):
            return None
        values = np.ascontiguousarray(image.voxels, np.float32)
        return values.shape, hashlib.sha256(values.data).digest()

    return map_images(digest, cases)


def _key_within(table: PathLike) -> Key:
    folder = Path(table).resolve().parent
    return lambda case: (os.path.relpath(str(case.image), folder), *case.key[1:])


def _cases(source: PathLike | Iterable[Case], strict: bool) -> list[Case]:
    if isinstance(source, str | os.PathLike):
        return read_cases(source, strict=strict)
    return list(source)


def _name(source: PathLike | Iterable[Case], otherwise: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


def _unique(cases: list[Case], key: Key, name: str) -> dict[Hashable, Case]:
    by_key: dict[Hashable, Case] = {}
    for case in cases:
        if (own := key(case)) in by_key:
            raise InputError(f"{name}: more than one row for {case.name}; keep one")
        by_key[own] = case
    return by_key
