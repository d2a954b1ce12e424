"""The structures that make up an object's mask, and the names of their measures."""

from collections.abc import Sequence
from typing import NamedTuple

from msljax.imaging.image import Image, Unit

MM3_PER_ML = 1000

MAX_STRUCTURES = 32
"""Each is an output channel of the network, so time and memory grow with their number."""


class Structure(NamedTuple):
    """A part of an object's mask.

    Attributes:
      name: from `mask_values` or its segment, or else its value as text.
      value: what a label map holds there. Of merged values, it is the first.
    """

    name: str
    value: int


class LabelMap(NamedTuple):
    """A mask whose structures have been picked and merged.

    Attributes:
      numbers: in 8 bits, 0 for the background and n for `structures[n - 1]`. It lies on the mask's
        own grid, and its affine leads into the world of the image that it labels.
      structures: those that the mask holds or that `mask_values` names.
    """

    numbers: Image
    structures: tuple[Structure, ...]


def measure_names(structures: Sequence[Structure], dim: int, unit: Unit) -> list[list[str]]:
    """For each structure, the column of its volume, or those of its area and its perimeter."""
    forms = {
        (2, "mm"): ["area{}_mm2", "perimeter{}_mm"],
        (2, "px"): ["area{}_px", "perimeter{}_px"],
        (3, "mm"): ["volume{}_ml"],
        (3, "px"): ["volume{}_px"],
    }[dim, unit]
    infixes = [f"_{own.name}" * (len(structures) > 1) for own in structures]
    return [[form.format(infix) for form in forms] for infix in infixes]
