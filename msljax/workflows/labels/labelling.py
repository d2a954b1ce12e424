"""A case table from folders of images and of their masks, markups or boxes."""

import collections
import dataclasses
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msljax.cases import DOUBTFUL, Case
from msljax.errors import InputError
from msljax.imaging import Spacing
from msljax.io.files import PathLike
from msljax.io.images.reading import source_of
from msljax.io.labels.mask_values import parse_mask_values
from msljax.io.labels.pairing import pair_up
from msljax.io.naming import case_stem
from msljax.progress import Progress
from msljax.workflows.executors import map_ahead
from msljax.workflows.labels.axes import boxed, stays_in_slices
from msljax.workflows.labels.label_files import Label, read_labels


class Labelled(NamedTuple):
    """What `label` made, and what it could not use.

    Attributes:
      cases: one for each image or frame with a usable label. A detection that no one has corrected
        or accepted keeps the status "review", and an empty YOLO or DOTA file gives "absent".
      doubtful: those among them whose axes should be checked.
      unlabelled: the images without any label.
      problems: a line for each label that has no image or cannot be used.
      undirected: whether boxes came without a direction, as their cases then say too.
      in_slices: whether the masks' boxes keep their z axes on the slices' normal.
      thresholded: how many masks were soft, and so were cut at half their object's value.
    """

    cases: list[Case]
    doubtful: list[Case]
    unlabelled: list[Case]
    problems: list[str]
    undirected: bool
    in_slices: bool
    thresholded: int


def label(
    images: PathLike,
    labels: PathLike,
    *,
    mask_values: str | Sequence[int | str] = (),
    group_pattern: str | None = None,
    axes: str = "principal",
    tilt: str = "auto",
    spacing: Spacing | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Labelled:
    """Makes cases from masks, Slicer markups, or YOLO-OBB or DOTA files.

    Args:
      images: a folder, searched recursively.
      labels: a folder with the same relative paths, and `_frameN` for a frame of a cine.
      mask_values: the values, segment names, colours or classes that are the object; by default
        all. As text or as a list of its items, "rv=1,lv=2+3" also names and merges structures.
      group_pattern: a regular expression. Its match in the relative path, or its first group, is
        the patient.
      axes: of a mask's box. "principal" axes are made to agree across the set, "world" keeps the
        world's, and "FROM:TO" aims x from one mask value, segment or landmark to another.
      tilt: of a mask's box in a volume. "none" keeps its z axis on the slices' normal, "free" lets
        it follow the mask, and "auto" is "none" where the slices are thick and few.
      spacing: mm per pixel, for files that hold none.
      progress: called after each image file.

    Raises:
      InputError: a folder or an option is wrong, or 2D and 3D images are mixed.
    """
    ends = [] if axes in ("principal", "world") else [end.strip() for end in axes.split(":")]
    if ends and (len(ends) != 2 or not all(ends)):
        raise InputError(f"`axes` is principal, world or FROM:TO, not {axes!r}")
    if tilt not in ("auto", "free", "none"):
        raise InputError(f"`tilt` is auto, free or none, not {tilt!r}")
    try:
        pattern = re.compile(group_pattern) if group_pattern else None
    except re.error as error:
        raise InputError(f"`group_pattern` is no regular expression: {error}") from None
    items = [mask_values] if isinstance(mask_values, str) else mask_values
    values = ",".join(str(item).strip() for item in items)
    parse_mask_values(values)  # a mistake in it is raised once, and not listed for each label
    pairing = pair_up(Path(images), Path(labels))

    results: list[Label | str] = []
    by_image = collections.defaultdict(list)
    for case, paths in pairing.pairs:
        match = pattern and pattern.search(case_stem(case, Path(images), ()))
        if pattern and not match:
            results.append(f"{case.name}: `group_pattern` does not match its path")
            continue
        group = match[min(match.re.groups, 1)] if match else None
        case = dataclasses.replace(case, group=group, spacing=spacing)
        by_image[source_of(case)].append((case, paths))
    for read in map_ahead(lambda pairs: read_labels(pairs, values, ends), by_image.values()):
        results += read
        if progress:
            progress(Progress("reading labels", len(results) / len(pairing.pairs)))

    problems = list(dict.fromkeys(result for result in results if isinstance(result, str)))
    problems += [f"{path}: no image goes by this name" for path in pairing.unpaired]
    usable = [result for result in results if not isinstance(result, str)]
    if usable and (unknown := frozenset.intersection(*(one.lacking for one in usable))):
        kind = "mask" if any(one.case.status != "absent" for one in usable) else "label"
        raise InputError(f"`mask_values`: no {kind} holds {', '.join(sorted(unknown))}")
    _warn_of_exif(usable)
    in_slices = stays_in_slices(usable, tilt, axes == "world")
    cases = boxed(usable, axes == "world", in_slices)
    doubtful = [case for case in cases if case.columns.get("note") == DOUBTFUL]
    undirected = any(case.undirected for case in cases)
    soft = sum(one.was_soft for one in usable)
    return Labelled(cases, doubtful, pairing.unlabelled, problems, undirected, in_slices, soft)


def _warn_of_exif(labels: Sequence[Label]) -> None:
    for notice in dict.fromkeys(one.exif_notice for one in labels if one.exif_notice):
        names = [one.case.name for one in labels if one.exif_notice == notice]
        message = f"images with an EXIF rotation ({len(names)}, such as {names[0]}): {notice}"
        warnings.warn(message, stacklevel=3)
