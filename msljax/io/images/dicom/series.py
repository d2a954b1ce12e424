"""Which of a folder's DICOM files make one image: its series, split or joined where need be."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from msljax.errors import InputError
from msljax.io.images.dicom import volumes
from msljax.io.images.dicom.contrasts import are_alike, contrast_of
from msljax.io.images.dicom.slices import NoScanError, Slice, is_dicom, read_slices

_BARE = re.compile(r"[^.]*\d[\d.]*")  # as scanners name files; an empty one is a failed copy
_LEAST_JOINED = 3  # positions; two parallel views are more likely two images than a volume
# Acquisitions that interleave into one volume each skip at least every second slice, so their own
# step is twice the thickness or more. One that covers its range alone has a step near 1.
_INTERLEAVED_STEP = 1.75


@dataclasses.dataclass
class Contents:
    """The DICOM files of a folder.

    Attributes:
      stacks: by series, the slices of several files that make one image or cine.
      singles: the other scans, such as X-rays, localisers and damaged files, with their series.
      joined: the volumes that are stored as one series for each slice. Their slices are among
        the stacks or the singles too, as 2D images.
      damaged: the singles whose header cannot be read. Any series may be missing a slice.
      no_scans: segmentations, reports and the like, each with the message that refuses it.
      others: the files that are no DICOM.
    """

    stacks: dict[str, list[Slice]] = dataclasses.field(default_factory=dict)
    singles: dict[Path, str] = dataclasses.field(default_factory=dict)
    joined: dict[str, list[Slice]] = dataclasses.field(default_factory=dict)
    damaged: list[Path] = dataclasses.field(default_factory=list)
    no_scans: dict[Path, str] = dataclasses.field(default_factory=dict)
    others: list[Path] = dataclasses.field(default_factory=list)

    def images(self, dim: int) -> tuple[list[str], set[Path]]:
        """The series and the single files that a model of that dimension is given."""
        joined = self.joined if dim == 3 else {}
        taken = {one.path for slices in joined.values() for one in slices}
        apart = [series for series, slices in self.stacks.items() if slices[0].path not in taken]
        return [*apart, *joined], set(self.singles) - taken

    @functools.cached_property
    def default(self) -> str | None:
        """The series that the folder stands for if none is named."""
        choices = list(self.stacks) if len(self.stacks) == 1 else self.images(3)[0]
        return choices[0] if len(choices) == 1 else None

    @functools.cached_property
    def files(self) -> dict[str, list[Path]]:
        """The files of each series."""
        files = collections.defaultdict(list)
        for file, series in self.singles.items():
            files[series].append(file)
        stacks = (self.stacks | self.joined).items()
        return files | {series: sorted({one.path for one in own}) for series, own in stacks}


def read_contents(files: Iterable[Path]) -> Contents:
    """Reads each file's header once."""
    found = Contents()
    by_series: dict[str, dict[object, Slice]] = collections.defaultdict(dict)
    for file in files:
        try:
            if not is_dicom(file) and not (_BARE.fullmatch(file.name) and not file.stat().st_size):
                found.others.append(file)
                continue
            for one in read_slices(file):  # a copy of a file is not another frame
                copy = one._replace(path=Path(), instance=one.instance or str(file))
                by_series[one.series].setdefault(copy, one)
        except NoScanError as error:
            found.no_scans[file] = str(error)
        except Exception as error:  # reading it alone will name the cause
            found.singles[file] = ""
            found.damaged.extend([] if isinstance(error, InputError) else [file])
    flat = []
    for series, unique in by_series.items():
        slices = list(unique.values())
        stack = volumes.alike(slices)
        if len(stack) == len(slices) and np.ptp(volumes.heights_of(stack)) <= volumes.SAME_PLACE_MM:
            flat.append(stack)
        stacked = {one.path for one in stack}
        if len(stacked) > 1 and 2 * len(stack) > len(slices):
            found.stacks.update(_acquisitions(series, stack))
            slices = [one for one in slices if one.path not in stacked]
        found.singles.update({one.path: series for one in slices})
    found.joined.update(_joined(flat))
    return found


def _acquisitions(series: str, stack: list[Slice]) -> dict[str, list[Slice]]:
    """A series as it is, or as one volume for each acquisition if these overlap."""
    by_number = collections.defaultdict(list)
    for one in stack:
        by_number[one.counters[0]].append(one)
    if len(by_number) == 1 or not _overlap(stack, list(by_number.values())):
        return {series: stack}
    return {f"{series}-acquisition{number:.0f}": own for number, own in sorted(by_number.items())}


def _overlap(stack: list[Slice], acquisitions: list[list[Slice]]) -> bool:
    """Whether they share a range, other than as a cine's frames or as interleaved slices."""
    visits = {len({one.counters[0] for one in place}) for place in volumes.by_place(stack)}
    if len(visits) == 1 and visits != {1}:
        return False
    heights = [
        volumes.heights_of([place[0] for place in volumes.by_place(own)]) for own in acquisitions
    ]
    if min(map(len, heights)) == 1:  # some scanners count every slice as an acquisition
        return False
    step = min(np.diff(own).min() for own in heights)
    if visits == {1} and 0 < _INTERLEAVED_STEP * stack[0].thickness < step:
        return False
    ranges = itertools.pairwise(sorted((own[0], own[-1]) for own in heights))
    return any(start < end + volumes.SAME_PLACE_MM for (_, end), (start, _) in ranges)


def _joined(flat: Sequence[list[Slice]]) -> Iterator[tuple[str, list[Slice]]]:
    """The volumes among series of one position each, as many short-axis cines are stored."""
    by_study = collections.defaultdict(list)
    for slices in flat:
        if all(slices[0].study):
            by_study[slices[0].study].append(slices)
    for rest in by_study.values():
        geometry = np.array([volumes.geometry_of(slices[0]) for slices in rest])
        contrasts = np.array([contrast_of(slices) for slices in rest])
        is_left = np.ones(len(rest), bool)
        while is_left.any():
            first = is_left.argmax()
            is_alike = abs(geometry - geometry[first]).max(1) < volumes.SAME_GEOMETRY
            is_alike &= are_alike(contrasts, contrasts[first]).all(1)
            is_alike[first] = True  # even if its header holds NaN
            slices = [one for n in np.flatnonzero(is_alike & is_left) for one in rest[n]]
            is_left &= ~is_alike
            if len(places := volumes.by_place(slices)) >= _LEAST_JOINED:
                yield f"{min(one.series for one in places[0])}-joined", slices
