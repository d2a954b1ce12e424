"""A detector as JSON plus named arrays.

The description lists the parts that the detector is built from, so a stored model does not depend
on what its recipe would build today. Only the classes in `PARTS` are ever constructed. A user's
own function, module or pytree is recorded as a gap, which the code given to `load` fills.
A pytree's arrays are stored like any others.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from msljax import classifiers, features, model, rankboost, stages
from msljax.errors import InputError
from msljax.geometry import AxisNaming, Pose
from msljax.imaging import GridPlan, RasterPlan
from msljax.model import SizeRange

PARTS: dict[str, type] = {
    "AxisNaming": AxisNaming,
    "Boosted": stages.Boosted,
    "Calibration": model.Calibration,
    "Candidates": stages.Candidates,
    "Detector": model.Detector,
    "FullSpace": stages.FullSpace,
    "GridPlan": GridPlan,
    "Haar": features.Haar,
    "Intensities": features.Intensities,
    "LocalPatches": classifiers.LocalPatches,
    "Neighbours": stages.Neighbours,
    "Network": stages.Network,
    "Orientations": stages.Orientations,
    "Part": model.Part,
    "PartModel": model.PartModel,
    "Pose": Pose,
    "Positions": stages.Positions,
    "Ranker": rankboost.Ranker,
    "RasterPlan": RasterPlan,
    "Sieve": stages.Sieve,
    "SizeRange": SizeRange,
    "Sizes": stages.Sizes,
    "SparseMLP": classifiers.SparseMLP,
    "Stage": stages.Stage,
    "Steerable": features.Steerable,
    "Steps": stages.Steps,
    "Template": model.Template,
    "Tree": classifiers.Tree,
}
"""By the names in stored models. These names and the classes' fields are the file format."""

_NAMES = {part: name for name, part in PARTS.items()}

OwnCode: TypeAlias = Mapping[str, Mapping[str, Any]]
"""A user's functions, modules and pytrees, by the name of their stage and of their field."""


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
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (tuple, list):
        return [describe(item, arrays) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: describe(value[key], arrays) for key in sorted(value)}}
    if type(value) not in _NAMES:
        children, structure = _one_level(value)
        is_code = jax.tree_util.treedef_is_leaf(structure)
        return {"custom": True} | ({} if is_code else {"children": describe(children, arrays)})
    # Flax adds `parent` and `name` to every module.
    skipped = ("parent", "name") if hasattr(value, "parent") else ()
    names = [field.name for field in dataclasses.fields(value) if field.name not in skipped]
    return {"part": _NAMES[type(value)]} | {n: describe(getattr(value, n), arrays) for n in names}


def has_own_code(value: Any) -> bool:
    """Whether the value's description has a gap."""
    paths = jax.tree.leaves_with_path(describe(value, {}))
    return any(path[-1] == jax.tree_util.DictKey("custom") for path, _ in paths)


def rebuild(form: Any, arrays: Mapping[str, np.ndarray], custom: OwnCode) -> Any:
    """The inverse of `describe`. Gaps are filled from `custom`."""

    def build(form: Any, stage: str, field: str, given: Any) -> Any:
        """`given` is what the user's code has in this place."""
        match form:
            case list():
                items = given if isinstance(given, tuple | list) else [None] * len(form)
                return tuple(build(f, stage, field, g) for f, g in zip(form, items, strict=True))
            case {"part": part, **fields}:
                stage = str(fields["name"]) if part == "Stage" else stage
                own = custom.get(stage, {})
                values = {
                    str(n): build(item, stage, str(n), getattr(given, str(n), own.get(str(n))))
                    for n, item in fields.items()
                }
                return PARTS[part](**values)
            case {"array": name}:
                return arrays[name]
            case {"empty": shape}:
                return np.zeros(shape, np.float32)
            case {"dict": items}:
                own = given if isinstance(given, Mapping) else {}
                return {key: build(item, stage, field, own.get(key)) for key, item in items.items()}
            case {"custom": _} if given is None:
                raise InputError(
                    f"its {stage} stage has `{field}` of your own, whose code a model cannot hold; "
                    "load it in Python with msljax.load(path, method=recipe), or with "
                    f"custom={{{stage!r}: {{{field!r}: ...}}}}"
                )
            case {"custom": _, "children": stored}:
                children, structure = _one_level(given)
                if jax.tree_util.treedef_is_leaf(structure) or len(children) != len(stored):
                    raise InputError(
                        f"the `{field}` of its {stage} stage is a pytree with {len(stored)} "
                        "children; give an instance of that class, with any values in them"
                    )
                return structure.unflatten(build(stored, stage, field, children))
            case {"custom": _}:
                return given
        return form

    return build(form, "", "", None)


def _one_level(node: Any) -> tuple[list[Any], Any]:
    """A pytree's direct children, and the structure that puts them together again."""
    return jax.tree.flatten(node, is_leaf=lambda child: child is not node)
