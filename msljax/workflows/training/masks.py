"""The training cases' masks: checking them, naming their structures, and cutting out regions."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from msljax.cases import Case
from msljax.errors import InputError, raise_if_any
from msljax.geometry import Pose, stack
from msljax.imaging import GridPlan, Image, work_origin
from msljax.imaging.preparation import own_window
from msljax.imaging.regions import Region, bins_of, region_around
from msljax.imaging.structures import MAX_STRUCTURES, LabelMap, Structure
from msljax.imaging.windows import windowed
from msljax.io.labels.structures import label_map_reader
from msljax.methods.mask_statistics import MaskStatistics, mask_statistics, mirror_partners, thinned
from msljax.progress import Progress
from msljax.stages import LocalStage
from msljax.stages.learning.segmentation import STORED_ONE
from msljax.workflows.image_mapping import imap_images
from msljax.workflows.training.validation import warn_of

R = TypeVar("R")

MIN_MASKS = 5
"""Fewer train no boundary."""

REGION_VOXELS = 300_000_000
"""The most voxels of images and masks that a boundary is trained on. Further cases are left out."""

_LEAST_IN_BOX = 0.02  # of a mask; with less, it is not the mask of this box
_FAR_SIDES, _FAR_SPREADS = 0.2, 6.0  # a mask whose centroid is beyond both looks misplaced
_RARE = 0.1  # a structure in fewer of the masks is probably a slip
_REGION_WIDTH = 1.6  # a region is this many patches wide, for the augmentation to move in


class TrainingMasks(NamedTuple):
    """What the masks of a training set hold.

    Attributes:
      structures: those of all masks together.
      numbers: for a structure as some mask has it, its number among those, from 1.
      statistics: of each mask, by its case's number.
      swaps: for each structure, the index of the one that it becomes in the mirror image.
    """

    structures: tuple[Structure, ...]
    numbers: dict[Structure, int]
    statistics: dict[int, MaskStatistics]
    swaps: tuple[int, ...] = ()

    @property
    def holders(self) -> list[list[int]]:
        """For each structure, the numbers of the cases whose masks hold it."""
        holders: list[list[int]] = [[] for _ in self.structures]
        for number, own in self.statistics.items():
            for structure in own.points:
                holders[self.numbers[structure] - 1].append(number)
        return holders

    @property
    def digest(self) -> str:
        """It changes with any mask."""
        arrays = (own.digest for own in self.statistics.values())
        names = repr((self.structures, [*self.statistics])).encode()
        return hashlib.sha256(b"".join([names, *arrays])).hexdigest()


def imap_masks(
    function: Callable[[int, Image, LabelMap], R], cases: Sequence[Case], numbers: Sequence[int]
) -> Iterator[tuple[int, R | InputError]]:
    """`function(number, image, mask)` for those cases, on threads, opening each file once."""

    def with_mask(place: int, image: Image | InputError) -> R | InputError:
        if isinstance(image, InputError):
            return image
        try:
            return function(numbers[place], image, read(cases[numbers[place]], image))
        except InputError as error:
            return error

    results = imap_images(with_mask, [cases[number] for number in numbers])
    # If the caller stops early, the threads must end before their masks' files are closed.
    with label_map_reader() as read, contextlib.closing(results):
        for place, result in results:
            yield numbers[place], result


def checked_masks(
    cases: Sequence[Case], poses: Pose, mirror: int | None, report: Callable[[Progress], None]
) -> TrainingMasks:
    """Reads every mask that the cases name.

    Raises:
      InputError: naming each one that is missing, empty or not at its box, or a structure that
        has no mirror image across the box axis `mirror`.
    """
    numbers = [number for number, case in enumerate(cases) if case.mask is not None]
    statistics, problems = {}, []

    def summarise(number: int, image: Image, mask: LabelMap) -> MaskStatistics:
        own = mask_statistics(mask, image, poses[number])
        if (abs(own.all_points) <= 0.5).all(1).mean() < _LEAST_IN_BOX:
            raise InputError(
                f"{cases[number].name}: its mask lies outside its box; check that they belong "
                "together, and the mask's orientation"
            )
        return own

    for count, (number, result) in enumerate(imap_masks(summarise, cases, numbers), 1):
        report(Progress("reading masks", count / len(numbers)))
        if isinstance(result, InputError):
            problems.append(str(result))
        else:
            statistics[number] = result
    if problems:
        problems.append("correct these masks, clear their `mask` cells, or give `boxes_only=True`")
    raise_if_any(problems)
    statistics = dict(sorted(statistics.items()))
    masks = TrainingMasks(*_united([own.structures for own in statistics.values()]), statistics)
    warn_of([*_misplaced(cases, masks), *_odd_structures(cases, masks)], "masks look wrong")
    return masks._replace(swaps=_swaps(masks, mirror))


def _swaps(masks: TrainingMasks, mirror: int | None) -> tuple[int, ...]:
    points = collections.defaultdict(list)
    for own in masks.statistics.values():
        for structure, some in own.points.items():
            points[masks.numbers[structure] - 1].append(some)
    swaps, held = list(range(len(masks.structures))), list(points)
    if mirror is not None:
        names = [masks.structures[index].name for index in held]
        partners = mirror_partners([np.concatenate(points[n]) for n in held], names, mirror)
        for index, partner in zip(held, partners, strict=True):
            swaps[index] = held[partner]
    return tuple(swaps)


def _united(
    lists: Sequence[tuple[Structure, ...]],
) -> tuple[tuple[Structure, ...], dict[Structure, int]]:
    """Structures are the same if their names are. One without a name goes by its value."""
    counts = collections.Counter(structure for own in lists for structure in own)
    common_first = [structure for structure, _ in counts.most_common()]
    named = [structure for structure in common_first if structure.name != str(structure.value)]
    if all(len(own) == 1 for own in lists):  # as where some masks are 0/1 and others 0/255
        return ((named or common_first)[0],), dict.fromkeys(counts, 1)

    names = {structure.value: structure.name for structure in reversed(named)}
    keys = {one: (one.name if one in named else names.get(one.value, one.name)) for one in counts}
    united: dict[str, Structure] = {}
    for structure in common_first:
        taken = {other.value for other in united.values()}
        value = next(v for v in itertools.count(structure.value) if v not in taken)
        united.setdefault(keys[structure].lower(), Structure(keys[structure], value))
    if len(united) > MAX_STRUCTURES:
        raise InputError(
            f"the masks hold {len(united)} structures in all, and the limit is {MAX_STRUCTURES}; "
            "pick or merge some in `mask_values`, or give `boxes_only=True`"
        )
    order = sorted(united, key=lambda key: united[key].value)
    numbers = {structure: order.index(key.lower()) + 1 for structure, key in keys.items()}
    return tuple(united[key] for key in order), numbers


def _odd_structures(cases: Sequence[Case], masks: TrainingMasks) -> Iterator[str]:
    names = sorted({one.name.lower() for one in masks.numbers if one.name != str(one.value)})
    if len(masks.structures) == 1 and len(names) > 1:
        yield (
            f"each mask has one structure, so all are taken for {masks.structures[0].name}, "
            f"although they are called {', '.join(names)}"
        )
    for structure, own_cases in zip(masks.structures, masks.holders, strict=True):
        if len(own_cases) < _RARE * len(masks.statistics):
            example = f", such as that of {cases[own_cases[0]].name}" if own_cases else ""
            yield (
                f"the structure {structure.name} is in only {len(own_cases)} masks{example}; "
                "if that is a slip, pick the structures in `mask_values`"
            )


def _misplaced(cases: Sequence[Case], masks: TrainingMasks) -> Iterator[str]:
    centroids = np.array([own.all_points.mean(0) for own in masks.statistics.values()])
    gaps = abs(centroids - np.median(centroids, 0))
    is_far = (gaps > np.maximum(_FAR_SIDES, _FAR_SPREADS * 1.48 * np.median(gaps, 0))).any(1)
    for number in itertools.compress(masks.statistics, is_far):
        yield f"{cases[number].name}: its mask lies elsewhere in its box than the others; check it"


class Regions(NamedTuple):
    """Images and masks around their boxes.

    Attributes:
      cases: the numbers of those that fitted into memory.
      origins: of their working frames, in the world.
      images: see `MaskSet`.
      masks: see `MaskSet`.
      pose: see `MaskSet`.
    """

    cases: np.ndarray
    origins: np.ndarray
    images: Region
    masks: Region
    pose: Pose


def training_regions(
    cases: Sequence[Case],
    poses: Pose,
    numbers: Sequence[int],
    masks: TrainingMasks,
    stage: LocalStage,
    plan: GridPlan,
    report: Callable[[Progress], None],
) -> Regions:
    """The regions of the cases with these numbers. `plan.spacing` is the patch's usual step."""

    def cut(number: int, image: Image, mask: LabelMap) -> tuple[np.ndarray, Region, Region, Pose]:
        origin, step = work_origin(image), plan.spacing * plan.scale(image.field_of_view)
        pose = dataclasses.replace(poses[number], center=poses[number].center - origin)
        bins = bins_of(image.voxels.shape, image.affine, step)
        box = stage.patch.box(pose, bins.voxel_from_work)
        region = region_around(image, bins, dataclasses.replace(box, size=_REGION_WIDTH * box.size))
        low, high = stage.window or own_window(region.voxels, plan.quantiles)
        levels = (region.voxels - low) * (STORED_ONE / max(high - low, 1e-30))
        region = region._replace(voxels=levels.clip(0, 2**16 - 1).round().astype(np.uint16))

        labels = thinned(windowed(mask.numbers), step / 2)
        renumbered = np.array([0, *(masks.numbers[own] for own in mask.structures)], np.uint8)
        affine = np.linalg.inv(labels.affine)[:-1]
        affine[:, -1] += affine[:, :-1] @ origin
        return origin, region, Region.of(renumbered[labels.voxels], affine), pose

    kept, size, shuffled = {}, 0, np.random.default_rng(0).permutation(numbers).tolist()
    for number, result in imap_masks(cut, cases, shuffled):
        if isinstance(result, InputError):
            raise result
        kept[number], size = result, size + result[1].voxels.size + result[2].voxels.size
        report(Progress("preparing masks", len(kept) / len(numbers)))
        if size > REGION_VOXELS and len(kept) < len(numbers):
            warnings.warn(
                f"the boundary learns from {len(kept)} of the {len(numbers)} masks, chosen at "
                "random, since more would not fit into its share of memory",
                stacklevel=1,
            )
            break
    origins, images, labels, boxes = zip(*kept.values(), strict=True)
    joined = Region.joined(images), Region.joined(labels)
    return Regions(np.array([*kept]), np.array(origins), *joined, stack(boxes))
