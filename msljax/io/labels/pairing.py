"""Which label files go with which image."""

import collections
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msljax.cases import Case
from msljax.errors import InputError
from msljax.io.images import reading as images
from msljax.io.images.zarr import is_zarr
from msljax.io.inputs import frames_of, images_in
from msljax.io.labels import corners, markups
from msljax.io.naming import case_stem, stem_of

_ONLY_LABELS = (*markups.SUFFIXES, *corners.SUFFIXES, ".seg.nrrd")
_SUFFIXES = (*_ONLY_LABELS, *images.SUFFIXES)
_PADDING = re.compile(r"(?<=_frame)0+(?=\d+$)")
_CHANNEL = re.compile(r"_\d{4}(?=(_frame\d+)?$)")  # nnU-Net's


class Pairing(NamedTuple):
    """Cases with their label files, and what is left over on either side."""

    pairs: list[tuple[Case, list[Path]]]
    unlabelled: list[Case]
    unpaired: list[Path]


def pair_up(image_root: Path, label_root: Path) -> Pairing:
    """Pairs by relative path. Several labels of one image may lie in a folder named after it."""
    for root in (image_root, label_root):
        if not root.is_dir():
            raise InputError(f"{root} is no folder; give the images' folder and the labels' folder")
    pairing = _paired(image_root, label_root, dim=3)
    if pairing.unpaired and any(Path(str(case.image)).is_dir() for case in pairing.unlabelled):
        # Slices that each have their own series may be labelled as a volume, or one by one.
        with warnings.catch_warnings(action="ignore"):  # the first search has told of the files
            by_slice = _paired(image_root, label_root, dim=2)
        return min(pairing, by_slice, key=lambda own: len(own.unpaired))
    return pairing


def _paired(image_root: Path, label_root: Path, dim: int) -> Pairing:
    inner, outer = label_root.resolve(), image_root.resolve()
    skipped = {inner} if inner != outer else set()
    found = list(images_in(image_root, skipped, dim=dim))
    found = [case for case in found if not case.name.lower().endswith(_ONLY_LABELS)]
    by_stem = collections.defaultdict(list)
    for path in _files(
        label_root, _ONLY_LABELS if inner == outer else _SUFFIXES, {outer} - {inner}
    ):
        by_stem[stem_of(path, label_root, _SUFFIXES)].append(path)
    padded = {_PADDING.sub("", stem): stem for stem in by_stem}
    by_folder: dict[str, list[Path]] = collections.defaultdict(list)
    for stem, paths in by_stem.items():
        by_folder[stem.rpartition("/")[0]] += [
            p for p in paths if p.name.lower().endswith(_ONLY_LABELS)
        ]

    result, stems = Pairing([], [], []), {case_stem(case, image_root) for case in found}
    for whole in found:
        name, before = case_stem(whole, image_root), len(result.pairs)
        for case in frames_of(whole):
            own = case_stem(case, image_root)
            names = [
                case_stem(case, image_root, ()),
                own,
                padded.get(own, own),
                name,
            ]  # the most exact one first
            if name.endswith("_0000"):
                names += [_CHANNEL.sub("", own), _CHANNEL.sub("", name)]
            in_folder = [
                p for p in by_folder.get(own, []) if stem_of(p, label_root, _SUFFIXES) not in stems
            ]
            choices = [by_stem[n] for n in dict.fromkeys(names) if n in by_stem]
            if paths := _first_of([*choices, in_folder]):
                result.pairs.append((case, paths))
        is_channel = _CHANNEL.sub("_0000", name) in stems and _CHANNEL.sub("", name) in by_stem
        if len(result.pairs) == before and not is_channel:
            result.unlabelled.append(whole)
    used = {path for _, paths in result.pairs for path in paths}
    rest = (path for paths in by_stem.values() for path in paths if path not in used)
    result.unpaired.extend(path for path in rest if path.name != "classes.txt")
    return result


def _first_of(choices: list[list[Path]]) -> list[Path]:
    """The first set of files, and the next as well, if an unedited detection would hide that."""
    paths: list[Path] = []
    for choice in filter(None, choices):
        if not all(map(markups.is_unedited_detection, paths)):
            break
        paths += choice
    return paths


def _files(folder: Path, suffixes: tuple[str, ...], visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() not in visited:
        visited.add(folder.resolve())
        for entry in sorted(folder.iterdir()):
            if entry.name.startswith("."):
                continue
            if entry.is_dir() and not is_zarr(entry):
                yield from _files(entry, suffixes, visited)
            elif entry.name.lower().endswith(suffixes):
                yield entry
