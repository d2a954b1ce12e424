"""Comparing the masks and measures of detections with the masks of their labels."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.imaging.structures import LabelMap, Structure, measure_names
from msljax.io.labels.mask_values import parse_mask_values
from msljax.io.labels.structures import EMPTY, LabelMapReader, label_map_reader
from msljax.io.tables import columns
from msljax.progress import Progress
from msljax.workflows.image_mapping import map_images
from msljax.workflows.reporting.mask_errors import (
    Agreement,
    compare_label_maps,
    match_structures,
    measure_label_map,
)


class MaskComparison(NamedTuple):
    """One case's true structures beside what was found, by their names.

    Attributes:
      agreements: empty if the detections have measures alone.
      measures: the true and the found value of each measure, such as `volume_ml`.
      problem: why a mask could not be read. Without its true mask, a case is left out. Without its
        found mask, it has no answer.
      unmatched: the names of the found structures that no true one was compared with.
    """

    agreements: dict[str, Agreement]
    measures: dict[str, dict[str, tuple[float, float]]]
    problem: str = ""
    unmatched: frozenset[str] = frozenset()


def compare_masks(
    truth: Sequence[Case],
    found: Sequence[Case | None],
    progress: Callable[[Progress], None] | None = None,
) -> dict[Case, MaskComparison]:
    """A comparison for each labelled case with a mask. Nothing is read for answers of boxes alone.

    Args:
      truth: the labelled cases.
      found: their answers in the same order.
      progress: called after each image.
    """
    detections = [case for case in found if isinstance(case, Detection)]
    has_masks = any(case and case.mask is not None for case in found)
    has_measures = any(case.measures for case in detections)
    if not (has_masks or has_measures or any(case.structures for case in detections)):
        return {}
    answers = {case: own for case, own in zip(truth, found, strict=True) if case.mask is not None}
    cases = list(answers)

    with label_map_reader() as read_true, label_map_reader() as read_found:

        def compare(number: int, image: Image | InputError) -> MaskComparison:
            answer = answers[cases[number]]
            answer = answer if answer and answer.status not in ("absent", "error") else None
            try:
                if isinstance(image, InputError):
                    raise image
                true = read_true(cases[number], image)
            except InputError as error:
                return MaskComparison({}, {}, str(error))
            found_map, problem = _found_label_map(read_found, answer, cases[number], image)
            has_measures_alone = has_measures and not has_masks
            agreements = {} if has_measures_alone else compare_label_maps(true, found_map)
            others = found_map.structures if found_map else ()
            matched = match_structures(true.structures, others).values()
            unmatched = frozenset(one.name for n, one in enumerate(others) if n not in matched)
            measures = _measures(true, found_map, answer)
            return MaskComparison(agreements, measures, problem, unmatched)

        return dict(
            zip(cases, map_images(compare, cases, progress, "comparing masks"), strict=True)
        )


def _found_label_map(
    read: LabelMapReader, answer: Case | None, label: Case, image: Image
) -> tuple[LabelMap | None, str]:
    if answer is None or answer.mask is None:
        return None, ""
    try:
        # The image was read for the label, and the answer's table may have been moved away from it.
        return read(dataclasses.replace(answer, image=label.image), image), ""
    except InputError as error:
        return None, "" if error.reason == EMPTY else str(error)


def _measures(
    true: LabelMap, found: LabelMap | None, answer: Case | None
) -> dict[str, dict[str, tuple[float, float]]]:
    """A detection's own measures come before its mask's, since they are finer than a voxel."""
    stated = _stated_measures(answer) if isinstance(answer, Detection) else {}
    pairs = match_structures(true.structures, list(stated))
    guesses = {index: list(stated.values())[other] for index, other in pairs.items()}
    if found and len(guesses) < len(true.structures):
        counted, pairs = (
            measure_label_map(found),
            match_structures(true.structures, found.structures),
        )
        guesses = {index: counted[other] for index, other in pairs.items()} | guesses

    measures = {}
    for index, own in enumerate(measure_label_map(true)):
        # What was not found has a size of 0, but measures alone say nothing of other structures.
        guess = guesses.get(index, {} if stated and not found else dict.fromkeys(own, 0.0))
        if all(own.values()) and (shared := [title for title in own if title in guess]):
            measures[true.structures[index].name] = {t: (own[t], guess[t]) for t in shared}
    return measures


def _stated_measures(found: Detection) -> dict[Structure, dict[str, float]]:
    """A detection's measures for each structure, under titles without the structure's name."""
    if not found.measures:
        return {}
    structures, stated = found.structures or _structures_in_table(found), {}
    for own, titles in zip(
        structures, measure_names(structures, found.dim, found.unit), strict=True
    ):
        (plain,) = measure_names([own], found.dim, found.unit)
        pairs = zip(plain, titles, strict=True)
        stated[own] = {short: found.measures[t] for short, t in pairs if t in found.measures}
    return stated


def _structures_in_table(found: Detection) -> tuple[Structure, ...]:
    """As far as a row's titles and `mask_values` tell. An unknown value is 0, and matches none."""
    values = {name: words[0] for name, words in parse_mask_values(found.mask_values)}
    names = dict.fromkeys(map(columns.structure_of, found.measures))
    structures = []
    for name in (name or next(iter(values), "") for name in names):
        value = values.get(name, name)
        structures.append(Structure(name, int(value) if value.isdecimal() else 0))
    return tuple(structures)
