"""A model as detection runs it. Once its programs are compiled, that needs no weights or Flax."""

import math
import threading
import weakref
from collections.abc import Callable, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from msljax.errors import InputError
from msljax.imaging import Grid, GridPlan, Image, Unit, prepare
from msljax.model import Calibration
from msljax.workflows.inference.programs import HEAVY, Programs

if TYPE_CHECKING:
    from msljax.model import Model

_FEW = 200  # fewer images do not repay a second compilation
_LANES = {"cpu": {2: 8, 3: 1}, "accelerator": {2: 256, 3: 32}}
_UNIT_REMEDIES = {
    "mm": "the model works in mm and the image has no spacing; give it with --spacing "
    "(in Python, where the image is read or made)",
    "px": "the model works in pixels and the image is in mm; train with a `spacing` column, "
    "or detect on pictures without --spacing",
}


class Outline(NamedTuple):
    """What the host has to know of a model; see `Model`."""

    dim: int
    unit: Unit
    landmark_names: tuple[str, ...]
    grid_plans: tuple[GridPlan, ...]
    calibration: Calibration | None
    final_boxes: int
    undirected: bool
    is_chiral: bool

    @classmethod
    def of(cls, model: "Model") -> "Outline":
        """The outline of a model."""
        most = model.detector.stages[-1].keep
        facts = model.dim, model.unit, model.landmark_names, model.grid_plans, model.calibration
        return cls(*facts, most, model.options["undirected"], model.is_chiral)

    def grids(self, image: Image) -> Sequence[Grid]:
        """The working grids, or an `InputError` if the image is blank or does not suit."""
        if image.dim != self.dim:
            raise InputError(
                f"the image is {image.dim}D and the model is {self.dim}D; use a {image.dim}D model",
                "wrong_dimension",
            )
        if image.unit != self.unit:
            raise InputError(_UNIT_REMEDIES[self.unit], "wrong_unit")
        return [prepare(image, plan) for plan in self.grid_plans]

    def batch_size(self, count: float) -> int:
        """How many images to compute at once, out of `count`."""
        lanes = _LANES["cpu" if jax.default_backend() == "cpu" else "accelerator"][self.dim]
        if self.final_boxes >= HEAVY:
            lanes = math.ceil(lanes / 16)
        return 1 if count < _FEW else lanes * jax.local_device_count()


class Runner(NamedTuple):
    """A model's outline, its programs, and a function that gives the model itself."""

    outline: Outline
    programs: Programs
    model: Callable[[], "Model"]


# By detector: the part model and the template that were compiled with it, and the programs.
_PROGRAMS: MutableMapping[Any, tuple[Any, Programs]] = weakref.WeakKeyDictionary()
_KNOWN: MutableMapping["Model", tuple[Outline, Programs]] = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


def runner_of(model: "Model") -> Runner:
    """Programs live as long as the detector, and serve models that differ only in their records.

    Raises:
      InputError: it is not a model.
    """
    if not hasattr(model, "detector"):
        raise InputError(f"expected a Model, not {type(model).__name__}; use msljax.load(path)")
    with _LOCK:
        if model not in _KNOWN:
            _KNOWN[model] = Outline.of(model), _programs_of(model)
        return Runner(*_KNOWN[model], lambda: model)


def _programs_of(model: "Model") -> Programs:
    companions = model.part_model, model.template, model.axis_naming
    known = _PROGRAMS.get(model.detector)
    if known is None or known[0] != companions:
        copy = model.on_host()  # so that the programs do not keep their own key alive
        known = _PROGRAMS[model.detector] = companions, Programs(model.dim, lambda: copy)
    return known[1]
