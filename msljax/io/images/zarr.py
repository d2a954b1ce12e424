"""Zarr arrays and OME-Zarr images, in Zarr 2 or 3, through tensorstore."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.imaging.image import MAX_VOXELS
from msljax.io.images.opened import Opened, millimetres

SUFFIXES = (".ome.zarr", ".zarr")

_OME_VERSIONS = "0.1", "0.2", "0.3", "0.4", "0.5"
_COLLECTIONS = "bioformats2raw.layout", "plate", "well", "labels"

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
    ome = attributes.get("ome", attributes)
    if scales := ome.get("multiscales"):
        _check_version(ome, scales[0])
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
    if any(not {"scale", "translation"} & set(t) for t in transforms if "path" in t and scales):
        raise InputError("its scale is stored in an array, which is not read", "unsupported")
    if _is_group(path):
        layout = next((f" ({name})" for name in _COLLECTIONS if name in ome), "")
        message = f"it is a Zarr group{layout} and no image; name the image or array inside it"
        raise InputError(message, "unsupported")
    driver = "zarr3" if (path / "zarr.json").exists() else "zarr"
    store: dict[str, Any] = {"driver": driver, "kvstore": {"driver": "file", "path": f"{path}/"}}
    array: Any = tensorstore.open(store, read=True).result()

    rank = array.rank
    if not axes:
        axes = _plain_axes(attributes, array.domain.labels)
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]
    # Outside the OME standard, units are found under other names, and beside the axes.
    beside = attributes.get("units") or attributes.get("unit") or ""
    units = [beside] * rank if isinstance(beside, str) else ([""] * rank + beside)[-rank:]
    axes = [
        axis | {"unit": axis.get("unit") or axis.get("units") or unit}
        for axis, unit in zip(axes, units, strict=True)
    ]
    names = ["t" if axis.get("type") == "time" else axis["name"].lower() for axis in axes]
    lengths = dict(zip(names, array.shape, strict=True))
    if not {"x", "y"} <= set(names) or any(lengths[n] > 1 for n in set(names) - set("txyz")):
        raise InputError(f"its axes {lengths} are not one channel in x, y, z and t", "unsupported")

    in_space = [axis for name, axis in zip(names, axes, strict=True) if name in ("x", "y", "z")]
    if len({bool(axis["unit"]) for axis in in_space if lengths[axis["name"].lower()] > 1}) > 1:
        raise InputError("only some of its axes have a unit; give each one", "unsupported")

    shape = tuple(lengths.get(name, 1) for name in "xyz")
    frames = lengths.get("t", 1)
    if frames > 1 and (chunks := array.chunk_layout.read_chunk.shape)[names.index("t")] > 1:
        # Frames share their chunks, so the chunks of one frame are kept for the next.
        sides = zip(names, array.shape, chunks, strict=True)
        held = math.prod(chunk if n == "t" else side + chunk - 1 for n, side, chunk in sides)
        cache = {"total_bytes_limit": 2 * min(held, MAX_VOXELS) * array.dtype.numpy_dtype.itemsize}
        store |= {"context": {"cache_pool": cache}, "recheck_cached_data": False}
        array = tensorstore.open(store, read=True).result()

    def voxels(frame: int) -> np.ndarray:
        index = tuple(slice(None) if n in "xyz" else frame * (n == "t") for n in names)
        order = np.argsort([name for name in names if name in "xyz"])
        return np.asarray(array[index].read().result()).transpose(order)

    return Opened(shape, frames, voxels, _affine(names, axes, transforms))


def _plain_axes(attributes: dict[str, Any], labels: tuple[str, ...]) -> list[dict[str, Any]]:
    """The axes that an array's attributes list. Names that mean nothing give way to the usual."""
    rank = len(labels)
    lists = (attributes.get(key) for key in ("axes", "_ARRAY_DIMENSIONS", "axis_names"))
    given = next(filter(None, lists), labels)
    if len(given) != rank:
        raise InputError(f"it names {len(given)} axes, but has {rank}; name each", "unsupported")
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in given]
    if {"x", "y"} <= {str(axis.get("name")).lower() for axis in axes}:
        return axes
    usual = ("tzyx" if rank < 5 else "tczyx")[-rank:]
    return [axis | {"name": name} for axis, name in zip(axes, usual, strict=True)]


def _check_version(ome: dict[str, Any], scales: dict[str, Any]) -> None:
    """Later versions keep their units elsewhere, and microns would pass for millimetres."""
    version = str(ome.get("version") or scales.get("version") or "")
    is_known = not version or version.removesuffix("-dev") in _OME_VERSIONS
    if not is_known or "coordinateSystems" in scales or "coordinateSystems" in ome:
        what = "with coordinate systems" if is_known else f"of version {version}"
        message = f"OME-Zarr {what} is not read; save it as version 0.4 or 0.5"
        raise InputError(message, "unsupported")


def _is_group(path: Path) -> bool:
    if (path / "zarr.json").exists():
        return bool(json.loads((path / "zarr.json").read_bytes()).get("node_type") == "group")
    return (path / ".zgroup").exists()


def _attributes(path: Path) -> dict[str, Any]:
    if (path / "zarr.json").exists():
        return dict(json.loads((path / "zarr.json").read_bytes()).get("attributes", {}))
    return dict(json.loads((path / ".zattrs").read_bytes())) if (path / ".zattrs").exists() else {}


def _affine(names: list[str], axes: list[Any], transforms: list[Any]) -> np.ndarray | None:
    step, origin = np.ones(len(names)), np.zeros(len(names))
    for transform in transforms:
        scale = np.asarray(transform.get("scale", 1), float)
        step, origin = step * scale, origin * scale + transform.get("translation", 0)
    if not any("scale" in transform for transform in transforms):
        return None  # a unit alone is no spacing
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
