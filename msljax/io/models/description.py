"""Converting a detector to JSON plus named arrays, and back.

The JSON describes every object that the detector is built from, under the names in `schema.py`, so
a stored model does not depend on what its recipe would build today. A user's own function, module
or pytree is recorded only as a placeholder, which the code given to `load` replaces. The arrays of
such a pytree are stored like any others.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from msljax.errors import InputError
from msljax.io.models.schema import SCHEMA

_TAGS = {record.cls: tag for tag, record in SCHEMA.items()}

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
    if type(value) not in _TAGS:
        children, structure = _one_level(value)
        is_code = jax.tree_util.treedef_is_leaf(structure)
        return {"custom": True} | ({} if is_code else {"children": describe(children, arrays)})
    tag = _TAGS[type(value)]
    keys = SCHEMA[tag].attributes.items()
    return {"part": tag} | {key: describe(getattr(value, name), arrays) for key, name in keys}


def has_own_code(value: Any) -> bool:
    """Whether the value holds code of the user's, which cannot be stored."""
    paths = jax.tree.leaves_with_path(describe(value, {}))
    return any(path[-1] == jax.tree_util.DictKey("custom") for path, _ in paths)


def rebuild(form: Any, arrays: Mapping[str, np.ndarray], custom: OwnCode) -> Any:
    """The inverse of `describe`. The user's own code is taken from `custom`."""

    def build(form: Any, stage: str, field: str, given: Any) -> Any:
        """`given` is what the user's code has in this place."""
        match form:
            case list():
                items = given if isinstance(given, tuple | list) else [None] * len(form)
                return tuple(build(f, stage, field, g) for f, g in zip(form, items, strict=True))
            case {"part": tag, **fields}:
                stage = str(fields["name"]) if tag in ("Stage", "LocalStage") else stage
                own, (cls, attributes) = custom.get(stage, {}), SCHEMA[tag]
                forms = {attributes[str(key)]: item for key, item in fields.items()}
                values = {
                    name: build(item, stage, name, getattr(given, name, own.get(name)))
                    for name, item in forms.items()
                }
                return cls(**values)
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
