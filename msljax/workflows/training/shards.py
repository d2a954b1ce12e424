"""The training cases' working grids: in memory, or else cached on the disk and read in shards."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from msljax.cases import Case
from msljax.errors import InputError, raise_if_any
from msljax.geometry import Pose
from msljax.imaging import Grid, GridPlan, Image, concatenate, prepare, work_origin
from msljax.methods import Fingerprint
from msljax.progress import Progress
from msljax.stages import Shards, TrainingSet
from msljax.workflows.image_mapping import imap_images, reading_order

SHARD_VOXELS = 400_000_000
"""Working voxels (bytes) that are in memory, and on the device, at once."""

_LEAST_IN_A_SHARD = 100  # an image over its share of that is cut to a window around its object
_SHUFFLED_FROM = 500  # cases; recipes may take the first few hundred as a sample of all
_CHUNK = 2**24


@contextlib.contextmanager
def training_shards(
    cases: Sequence[Case],
    fingerprint: Fingerprint,
    plan: GridPlan,
    report: Callable[[Progress], None],
    scratch: Path | None = None,
) -> Iterator[Shards]:
    """Plain grids and their labels. A cache goes under `scratch`, or among the temporary files."""
    shuffled = np.arange(len(cases))
    if len(cases) > _SHUFFLED_FROM:
        shuffled = np.random.default_rng(0).permutation(shuffled)
    # The frames of a cine are read together, and shuffled again within their shard.
    order = shuffled[reading_order([cases[number] for number in shuffled.tolist()])]
    origins = np.zeros_like(fingerprint.pose.center)
    grids, first, size = _prepared(cases, order, fingerprint, plan, origins, report), [], 0
    while size <= SHARD_VOXELS and (grid := next(grids, None)):
        first.append(grid)
        size += grid.voxels.size
    as_read = np.array_split(order, -(-len(cases) // len(first)))
    ranks = np.argsort(shuffled)
    shuffles = [np.argsort(ranks[part]) for part in as_read]
    parts = [part[shuffle] for part, shuffle in zip(as_read, shuffles, strict=True)]
    # Equal counts let all shards share their compiled programs; a shorter one repeats a case.
    members = [np.resize(part, len(parts[0])) for part in parts]

    def on_device(number: int, grid: Grid) -> TrainingSet:
        own, true = members[number], fingerprint.pose[members[number]]
        pose = Pose(true.center - origins[own], true.rotation, true.size)
        grid = grid[np.arange(len(own)) % len(parts[number])]
        data = TrainingSet(
            grid, pose, fingerprint.landmarks[own] - origins[own, None], fingerprint.symmetry
        )
        placed: TrainingSet = jax.device_put(data)
        return placed

    if len(parts) == 1:
        next(grids, None)  # raises what was found wrong
        data = on_device(0, concatenate([first[n] for n in shuffles[0]]))
        first.clear()
        yield Shards(members, lambda _: data)
        return

    import tensorstore

    grids = itertools.chain((first.pop(0) for _ in range(len(first))), grids)
    with tempfile.TemporaryDirectory(prefix="msljax-grids-", dir=scratch) as folder:
        metadata = {
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1, _CHUNK]}}
        }
        store = {"driver": "file", "path": folder}
        spec = {
            "driver": "zarr3",
            "kvstore": store,
            "metadata": metadata,
            "context": {"file_io_sync": False},
        }
        cache = tensorstore.open(
            spec, create=True, dtype="uint8", shape=[len(parts), 2**31]
        ).result()
        tables, longest = [], 0
        for number, shuffle in enumerate(shuffles):
            own = list(itertools.islice(grids, len(shuffle)))
            whole = concatenate([own[n] for n in shuffle])
            own.clear()
            try:
                cache[number, : whole.voxels.size].write(whole.voxels).result()
            except ValueError as error:
                raise InputError(
                    f"cannot cache the training images in {folder}: {error}"
                ) from error
            tables.append(dataclasses.replace(whole, voxels=np.zeros(0, np.uint8)))
            longest = max(longest, whole.voxels.size)
            del whole
        next(grids, None)

        def load(number: int) -> TrainingSet:
            voxels = cache[number, :longest].read().result()
            return on_device(number, dataclasses.replace(tables[number], voxels=voxels))

        yield Shards(members, load)


def _prepared(
    cases: Sequence[Case],
    order: np.ndarray,
    fingerprint: Fingerprint,
    plan: GridPlan,
    origins: np.ndarray,
    report: Callable[[Progress], None],
) -> Iterator[Grid]:
    """Each case's grid in a reading order, noting its origin. Problems are raised at the end."""
    centers, plan = np.asarray(fingerprint.pose.center), dataclasses.replace(plan, raster=None)
    share, problems = SHARD_VOXELS // min(len(cases), _LEAST_IN_A_SHARD), []

    def working(place: int, image: Image | InputError) -> Grid:
        if isinstance(image, InputError):
            raise image
        number = order[place]
        origins[number] = work_origin(image)
        try:
            return prepare(image, plan, around=centers[number], max_voxels=share)
        except InputError as error:
            problems.append(f"{cases[number].name}: {error}; correct or remove its row")
            return Grid.placeholder(fingerprint.dim)

    for count, (_, grid) in enumerate(imap_images(working, [cases[n] for n in order]), 1):
        report(Progress("preparing images", count / len(cases)))
        yield grid
    raise_if_any(sorted(problems))
