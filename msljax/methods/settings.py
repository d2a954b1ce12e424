"""Nested settings dataclasses as flat `stage.field` names, for listing and overriding."""

import dataclasses
import difflib
import math
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from msljax.errors import InputError

T = TypeVar("T")


def setting(default: Any = dataclasses.MISSING, *, low: float = 0, high: float = math.inf) -> Any:
    """A dataclass field whose overrides must lie from `low` to `high`."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def choice(*words: str) -> Any:
    """A dataclass field that is one of some words, by default the first."""
    return dataclasses.field(default=words[0], metadata={"choices": words})


def flattened(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Every setting by its dotted name."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            flat |= flattened(value, f"{prefix}{field.name}.")
        else:
            flat[prefix + field.name] = value
    return flat


def overridden(settings: T, changes: Mapping[str, Any]) -> T:
    """The settings with some changed. A value may be text, as typed on a command line.

    `{"fine": {"keep": 3}}` is the same as `{"fine.keep": 3}`.

    Raises:
      InputError: a name is unknown, or a value is of the wrong kind or out of range.
    """
    known = flattened(settings)
    for name, value in changes.items():
        if isinstance(value, Mapping):
            settings = overridden(settings, {f"{name}.{part}": value[part] for part in value})
            continue
        if name not in known:
            hint = "".join(f"did you mean {n}? " for n in difflib.get_close_matches(name, known, 1))
            raise InputError(
                f"unknown setting {name!r}; {hint}"
                "a trained model's `settings` lists them all, as does `msljax info MODEL`"
            )
        settings = _replaced(settings, name.split("."), name, value)
    return settings


def as_text(value: Any) -> str:
    """A value in the form that `overridden` reads."""
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def _replaced(settings: Any, path: list[str], name: str, value: Any) -> Any:
    field = next(field for field in dataclasses.fields(settings) if field.name == path[0])
    if path[1:]:
        new = _replaced(getattr(settings, field.name), path[1:], name, value)
    else:
        new = _parsed(as_text(value), field.type, field.metadata, name)
    return dataclasses.replace(settings, **{field.name: new})


def _parsed(text: str, kind: Any, rules: Mapping[str, Any], name: str) -> Any:
    if typing.get_origin(kind) is tuple:
        item = typing.get_args(kind)[0]
        return tuple(_parsed(part, item, rules, name) for part in text.split(","))
    if kind is str:
        if text not in rules["choices"]:
            raise InputError(f"{name} is one of {', '.join(rules['choices'])}, not {text!r}")
        return text
    low, high = rules.get("range", (0, math.inf))
    try:
        number = kind(text)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and low <= number <= high):
        what = "a whole number" if kind is int else "a number"
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} takes {what} {limits}, not {text!r}")
    return number
