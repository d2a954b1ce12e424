"""A detector as JSON plus named arrays.

The description lists the parts that the detector is built from, so a stored model does not depend
on what its recipe would build today. Only the classes in `PARTS` are ever constructed. A user's
own function or module is recorded as a gap, which the recipe given to `load` fills.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from msljax import classifiers, features, methods, rankboost, stages
from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import GridPlan, RasterPlan

PARTS: dict[str, type] = {
    "Boosted": stages.Boosted,
    "Calibration": methods.Calibration,
    "Candidates": stages.Candidates,
    "Detector": methods.Detector,
    "FullSpace": stages.FullSpace,
    "GridPlan": GridPlan,
    "Haar": features.Haar,
    "Intensities": features.Intensities,
    "LocalPatches": classifiers.LocalPatches,
    "Neighbours": stages.Neighbours,
    "Network": stages.Network,
    "Orientations": stages.Orientations,
    "Part": methods.Part,
    "PartModel": methods.PartModel,
    "Pose": Pose,
    "Positions": stages.Positions,
    "Ranker": rankboost.Ranker,
    "RasterPlan": RasterPlan,
    "Sieve": stages.Sieve,
    "Sizes": stages.Sizes,
    "SparseMLP": classifiers.SparseMLP,
    "Stage": stages.Stage,
    "Steerable": features.Steerable,
    "Steps": stages.Steps,
    "Template": methods.Template,
    "Tree": classifiers.Tree,
}
"""By the names in stored models. These names and the classes' fields are the file format."""

_NAMES = {part: name for name, part in PARTS.items()}


def describe(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The JSON form of a value. Its arrays are added to `arrays`."""
    if isinstance(value, np.ndarray | jax.Array):
        if not value.size:  # Orbax refuses these
            return {"empty": list(value.shape)}
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array": name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return [describe(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return {"dict": {key: describe(value[key], arrays) for key in sorted(value)}}
    if type(value) not in _NAMES:
        return {"custom": True}
    # Flax adds `parent` and `name` to every module.
    skipped = ("parent", "name") if hasattr(value, "parent") else ()
    names = [field.name for field in dataclasses.fields(value) if field.name not in skipped]
    return {"part": _NAMES[type(value)]} | {n: describe(getattr(value, n), arrays) for n in names}


def rebuild(
    form: Any,
    arrays: Mapping[str, np.ndarray],
    custom: Mapping[str, Mapping[str, Any]],
    stage: str = "",
    field: str = "",
) -> Any:
    """The inverse of `describe`. Gaps are filled from `custom`, by stage and field name."""
    match form:
        case list():
            return tuple(rebuild(item, arrays, custom, stage, field) for item in form)
        case {"part": part, **fields}:
            stage = str(fields["name"]) if part == "Stage" else stage
            values = {
                str(n): rebuild(item, arrays, custom, stage, str(n)) for n, item in fields.items()
            }
            return PARTS[part](**values)
        case {"array": name}:
            return arrays[name]
        case {"empty": shape}:
            return np.zeros(shape, np.float32)
        case {"dict": items}:
            return {key: rebuild(item, arrays, custom, stage, field) for key, item in items.items()}
        case {"custom": _}:
            if field not in custom.get(stage, {}):
                raise InputError(
                    f"its {stage} stage was trained with a `{field}` of your own, which a model "
                    "cannot hold; load it in Python with msljax.load(path, method=recipe)"
                )
            return custom[stage][field]
    return form
