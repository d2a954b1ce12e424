"""Whether DICOM slices have one contrast and one phase, and so may make one volume."""

from collections.abc import Sequence

import numpy as np

from msljax.errors import InputError
from msljax.io.images.dicom.slices import Slice, Traits

_DRIFT = 0.2  # of an echo time, inversion time or b-value; scanners adjust them for each slice
_PHASE_DRIFT = 4  # in percent of a cycle, whose phases are reconstructed at least 5 apart
_LEAST_COUNTED = 3  # slices; a number that differs in each of so many counts the slices


def contrast_of(slices: Sequence[Slice]) -> np.ndarray:
    """The range of a series' contrasts, for `are_alike`."""
    rows = [
        (one.traits.echo_time, one.traits.b_value, one.traits.complex_component, one.inversion > 0)
        for one in slices
    ]
    return np.r_[np.min(rows, 0), np.max(rows, 0)]


def are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether numbers differ by no more than they drift within a volume."""
    return np.asarray(abs(first - second) <= _DRIFT * np.maximum(abs(first), abs(second)))


def has_inversions(places: Sequence[Sequence[Slice]]) -> bool:
    """Whether each position was imaged at several inversion times."""
    times = np.array([[one.inversion for one in place] for place in places])
    return not are_alike(times.min(1), times.max(1)).any()


def check_unmixed(frames: Sequence[Sequence[Slice]]) -> None:
    """Refuses a frame whose slices differ in echo, contrast or phase."""
    traits = np.array([[one.traits for one in frame] for frame in frames])
    for name, values in zip(Traits._fields, np.moveaxis(traits, -1, 0), strict=True):
        if name in ("echo_time", "b_value"):
            # Drift stays well below the step from one echo or b-value to the next.
            step = np.diff(np.unique(values[:, 0])).min(initial=np.inf)
            is_mixed = ~are_alike(values.min(1), values.max(1)) | (np.ptp(values, 1) > step / 2)
        elif name in ("cardiac_phase", "respiratory_phase"):
            is_mixed = np.ptp(values, 1) > _PHASE_DRIFT
        else:
            distinct = 1 + np.count_nonzero(np.diff(np.sort(values)), 1)
            is_mixed = (distinct > 1) & (distinct < max(values.shape[1], _LEAST_COUNTED))
        if is_mixed.any():
            frame, own = frames[is_mixed.argmax()], values[is_mixed.argmax()]
            raise InputError(
                f"slices are missing or mixed: {frame[own.argmin()].path.name} and "
                f"{frame[own.argmax()].path.name} would make one volume, but differ in "
                f"{name.replace('_', ' ')}; export the whole series again",
                "missing_slice",
            )
