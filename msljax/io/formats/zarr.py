"""Zarr arrays and OME-Zarr images, in Zarr 2 or 3, through tensorstore."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.io.formats.opened import Opened, millimetres

SUFFIXES = (".ome.zarr", ".zarr")

# The world's x, y and z are taken for RAS, unless an axis names its anatomical direction.
_DIRECTIONS = {
    f"{start}-to-{end}": sign * np.eye(3)[axis]
    for axis, ends in enumerate(
        [("left", "right"), ("posterior", "anterior"), ("inferior", "superior")]
    )
    for sign, (start, end) in ((1, ends), (-1, ends[::-1]))
}


def is_zarr(path: Path) -> bool:
    """Whether a folder is a store, whatever its name."""
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def open_zarr(path: Path) -> Opened:
    """The finest level. A plain array's attributes may hold a `scale` and a `translation`."""
    import tensorstore

    attributes = _attributes(path)
    axes, transforms = None, [attributes]
    if scales := attributes.get("ome", attributes).get("multiscales"):
        finest = scales[0]["datasets"][0]
        if not (level := (path / finest["path"]).resolve()).is_relative_to(path.resolve()):
            raise InputError("its image lies outside the store", "unsupported")
        path, axes = level, scales[0].get("axes")
        transforms = [
            t for own in (finest, scales[0]) for t in own.get("coordinateTransformations", [])
        ]
    if unknown := {t.get("type", "scale") for t in transforms} - {
        "identity",
        "scale",
        "translation",
    }:
        raise InputError(f"its {unknown.pop()} transform is not read; save NIfTI", "unsupported")
    driver = "zarr3" if (path / "zarr.json").exists() else "zarr"
    store = {"driver": driver, "kvstore": {"driver": "file", "path": f"{path}/"}}
    array = tensorstore.open(store, read=True).result()

    rank = array.rank
    if not axes:
        named = attributes.get("_ARRAY_DIMENSIONS") or array.domain.labels
        axes = named if {"x", "y"} <= set(named) else ("tzyx" if rank < 5 else "tczyx")[-rank:]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]
    names = ["t" if axis.get("type") == "time" else axis["name"].lower() for axis in axes]
    lengths = dict(zip(names, array.shape, strict=True))
    if not {"x", "y"} <= set(names) or any(lengths[n] > 1 for n in set(names) - set("txyz")):
        raise InputError(f"its axes {lengths} are not one channel in x, y, z and t", "unsupported")

    def voxels(frame: int) -> np.ndarray:
        index = tuple(slice(None) if n in "xyz" else frame * (n == "t") for n in names)
        order = np.argsort([name for name in names if name in "xyz"])
        return np.asarray(array[index].read().result()).transpose(order)

    shape = tuple(lengths.get(name, 1) for name in "xyz")
    return Opened(shape, lengths.get("t", 1), voxels, _affine(names, axes, transforms))


def _attributes(path: Path) -> dict[str, Any]:
    if (path / "zarr.json").exists():
        return dict(json.loads((path / "zarr.json").read_bytes()).get("attributes", {}))
    return dict(json.loads((path / ".zattrs").read_bytes())) if (path / ".zattrs").exists() else {}


def _affine(names: list[str], axes: list[Any], transforms: list[Any]) -> np.ndarray | None:
    step, origin = np.ones(len(names)), np.zeros(len(names))
    for transform in transforms:
        scale = np.asarray(transform.get("scale", 1), float)
        step, origin = step * scale, origin * scale + transform.get("translation", 0)
    affine, is_known = np.eye(4), False
    for number, (name, axis) in enumerate(zip(names, axes, strict=True)):
        if name in ("x", "y", "z"):
            own = "xyz".index(name)
            direction = _DIRECTIONS.get(
                (axis.get("orientation") or {}).get("value", ""), np.eye(3)[own]
            )
            direction = direction * millimetres(axis.get("unit") or "")
            affine[:3, own] = step[number] * direction
            affine[:3, 3] += origin[number] * direction
            is_known |= bool(axis.get("unit") or step[number] != 1)
    return affine if is_known else None
