"""Checking the cases that training is given, and splitting them by group."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Sequence

import jax
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from msljax.cases import Case
from msljax.errors import InputError, raise_if_any
from msljax.geometry import Pose, stack
from msljax.imaging import Unit

MIN_CASES = 10
"""Fewer cannot both train a model and say how good it is."""

_ROTATION_TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Labels:
    """The cases that can be trained on, and their labels as arrays.

    Attributes:
      cases: those with a box and a status of "" or "ok".
      skipped: how many others there were.
      pose: their boxes.
      landmark_names: every name that occurs.
      landmarks: `[cases, names, dim]`, NaN where not labelled.
    """

    cases: list[Case]
    skipped: int
    pose: Pose
    landmark_names: tuple[str, ...]
    landmarks: np.ndarray

    @property
    def undirected(self) -> bool:
        """Whether some box has no direction. The others' directions then cannot be learned."""
        return any(case.undirected for case in self.cases)


def usable_labels(given: Iterable[Case], least: int = MIN_CASES) -> Labels:
    """Selects the cases to train on and checks their labels, without opening an image."""
    everything = list(given)
    cases, poses = [], []
    for case in everything:
        if case.pose is not None and case.status in ("", "ok"):
            cases.append(case)
            poses.append(jax.tree.map(lambda part: np.asarray(part, float), case.pose))
    if len(cases) < least:
        raise InputError(
            f"training needs at least {least} cases with a box and a status that is empty or "
            f"ok, and got {len(cases)} of {len(everything)}; label more images"
        )

    dim = poses[0].center.size
    counts = collections.Counter(case.key for case in cases)
    problems = []
    for case, pose in zip(cases, poses, strict=True):
        if counts[case.key] > 1:
            problems.append(f"{case.name}: labelled more than once; keep one row")
        if problem := _label_problem(case, pose, dim):
            problems.append(f"{case.name}: {problem}")
    raise_if_any(list(dict.fromkeys(problems)))

    names = tuple(dict.fromkeys(name for case in cases for name in case.landmarks))
    points_by_case = [
        [case.landmarks.get(n, np.full(dim, np.nan)) for n in names] for case in cases
    ]
    landmarks = np.reshape(points_by_case, (len(cases), len(names), dim))
    return Labels(cases, len(everything) - len(cases), stack(poses), names, landmarks)


def _label_problem(case: Case, pose: Pose, dim: int) -> str | None:
    vectors = [pose.center, pose.size, *case.landmarks.values()]
    if (
        dim not in (2, 3)
        or pose.rotation.shape != (dim, dim)
        or any(v.shape != (dim,) for v in vectors)
    ):
        return "each case needs one box and its landmarks, all 2D or all 3D"
    if not (np.isfinite([pose.center, pose.size]).all() and (pose.size > 0).all()):
        return "the box needs a finite centre and sizes above 0"
    gram = pose.rotation.T @ pose.rotation
    if (
        not np.allclose(gram, np.eye(dim), atol=_ROTATION_TOLERANCE)
        or np.linalg.det(pose.rotation) < 0
    ):
        return "the box's rotation must be orthonormal with determinant +1"
    return None


def common_unit(cases: Sequence[Case], units: Sequence[Unit]) -> Unit:
    """The one unit of all images."""
    if len(set(units)) > 1:
        raise InputError(
            f"{cases[units.index('px')].name} and {units.count('px') - 1} more have no spacing, "
            f"but {units.count('mm')} images do; fill the `spacing` column in every row"
        )
    return units[0]


def group_numbers(cases: Sequence[Case], digests: Sequence[bytes] = ()) -> np.ndarray:
    """Numbers from 0, equal for cases that are tied together by group, file or voxels."""
    first: dict[Hashable, int] = {}
    links = [
        (index, first.setdefault(tie, index))
        for index, case in enumerate(cases)
        for tie in (case.key[:2], case.group, *digests[index : index + 1])
        if tie is not None and tie != ""
    ]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (len(cases),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])


def held_out(labels: Labels, share: float, seed: int, digests: Sequence[bytes] = ()) -> np.ndarray:
    """Marks about `share` of the cases for validation, never dividing `group_numbers`."""
    count, group_of = len(labels.cases), group_numbers(labels.cases, digests)
    groups = group_of.max() + 1
    held = np.zeros(count, bool)
    labelled = np.isfinite(labels.landmarks).all(-1)
    for group in np.random.default_rng(seed).permutation(groups):
        trial = held | (group_of == group)
        if trial.sum() <= count / 2 and labelled[~trial].any(0).all():
            held = trial
        if held.sum() >= share * count:
            break
    if not held.any():
        raise InputError(
            f"no group can be held out for validation, out of {groups}; "
            "label more patients, or check the `group` column"
        )
    return held


def check_parts(
    labels: Labels, parts: Sequence[Sequence[int]], used: np.ndarray, ranked: np.ndarray
) -> None:
    """Raises `InputError` unless there are cases for each part's detector and for the ranker."""
    if not ranked.size:
        raise InputError("`parts=` needs groups left over for the ranker; label more patients")
    for part in parts:
        count = np.isfinite(labels.landmarks[used][:, list(part)]).all((1, 2)).sum()
        if count < MIN_CASES / 2:
            name = "+".join(labels.landmark_names[number] for number in part)
            raise InputError(f"`parts=`: {name} is labelled in {count} training cases; label more")
