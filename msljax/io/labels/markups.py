"""3D Slicer's markups: ROIs and points, in `.mrk.json` and `.fcsv` files."""

import contextlib
import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msljax.errors import InputError
from msljax.geometry import Pose
from msljax.imaging import Image
from msljax.io.images.opened import millimetres
from msljax.io.labels.itk_geometry import itk_from_world

SUFFIXES = (".mrk.json", ".fcsv")

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)
_LPS = np.array([-1.0, -1, 1])
_SYSTEMS = {"RAS": np.ones(3), "0": np.ones(3), "LPS": _LPS, "1": _LPS}
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_DEFINED = "2"  # Slicer adds this code after the columns that it names
_THICKNESS = 1.0  # of a 2D box's ROI
_UNDIRECTED = "undirected box"  # the label of such an ROI's control point
_VERDICT = re.compile(r"msljax: (\w+)\b.*Detected at:((?: -?\d+\.\d+)+)")
_UNMOVED_MM = 0.005  # above the rounding of the record, and below any move by hand


class SlicerView(NamedTuple):
    """An image's dimension, and the 4 × 4 matrix from its world to Slicer's RAS coordinates."""

    dim: int
    patient_from_world: np.ndarray


class Markups(NamedTuple):
    """Boxes and named points, in an image's world coordinates.

    Attributes:
      boxes: of the ROIs.
      points: each with its label.
      status: of a detection whose box no one has corrected or accepted, and else empty.
      undirected: whether the box was detected as such.
      unmoved: the labels of the detected points that no one has moved.
    """

    boxes: list[Pose]
    points: list[tuple[str, np.ndarray]]
    status: str = ""
    undirected: bool = False
    unmoved: frozenset[str] = frozenset()


def as_slicer_places(image: Image, source: object) -> SlicerView:
    """Where Slicer shows an image that it reads from `source`."""
    return SlicerView(image.dim, itk_from_world(image, source))


def read_markups(path: Path, image: Image | SlicerView) -> Markups:
    """The ROIs, and the points that are placed. On a 2D image they are projected onto its plane."""
    text = path.read_text("utf-8-sig")
    entries = [_fcsv(text)] if path.suffix.lower() == ".fcsv" else json.loads(text)["markups"]
    back, found = np.linalg.inv(image.patient_from_world), Markups([], [])
    for entry in entries:
        system, unit = str(entry.get("coordinateSystem", "LPS")), entry.get("coordinateUnits", "mm")
        if system.upper() not in _SYSTEMS:
            raise InputError(f"its coordinate system is {system}; save it in LPS or RAS")
        scale = millimetres(unit if isinstance(unit, str) else unit[0])
        to_ras = np.diag([*scale * _SYSTEMS[system.upper()], 1])
        matrix, to_lps = back @ to_ras, np.diag([*_LPS, 1]) @ to_ras
        points = [
            p
            for p in entry.get("controlPoints", [])
            if p.get("positionStatus", "defined") == "defined"
        ]
        if entry["type"] == "Fiducial":
            for point in points:
                position = (matrix @ [*point["position"], 1])[: image.dim]
                found.points.append((point.get("label", "").strip(), position))
                if _status_if_unmoved(point, to_lps[:3] @ [*point["position"], 1]):
                    found = found._replace(unmoved=found.unmoved | {found.points[-1][0]})
        elif (
            entry["type"] == "ROI" and (points or "center" in entry) and any(entry.get("size", ()))
        ):
            center = entry["center"] if "center" in entry else points[0]["position"]
            # Without an orientation, the box lies on the RAS axes.
            axes = np.reshape(entry.get("orientation", np.diag(_SYSTEMS[system.upper()])), (3, 3))
            roi = np.array(center), axes, np.array(entry["size"])
            found.boxes.append(_moved(matrix, *roi, image.dim))
            if points and points[0].get("label") == _UNDIRECTED:
                found = found._replace(undirected=True)
            if points and (
                status := _status_if_unmoved(points[0], _record(_moved(to_lps, *roi, 3)))
            ):
                found = found._replace(status=status)
    return found


def is_unedited_detection(path: Path) -> bool:
    """Whether a file holds a detected box that no one has corrected or accepted."""
    with contextlib.suppress(Exception):  # reading it as a label will name the cause
        is_json = path.name.lower().endswith(".mrk.json")
        return is_json and bool(read_markups(path, SlicerView(3, np.eye(4))).status)
    return False


def _status_if_unmoved(point: Mapping[str, Any], now: np.ndarray) -> str:
    """The status in a control point's description, if what it records is as it is now."""
    if not (verdict := _VERDICT.search(point.get("description") or "")):
        return ""
    then = np.array(verdict[2].split(), float)
    return verdict[1] if then.shape == now.shape and abs(now - then).max() < _UNMOVED_MM else ""


def markups_text(
    image: Image | SlicerView,
    pose: Pose,
    landmarks: Mapping[str, np.ndarray],
    *,
    status: str = "",
    reason: str = "",
    undirected: bool = False,
) -> str:
    """A `.mrk.json` file with the box as an ROI and the landmarks as points, in LPS.

    A detection's status goes into the descriptions of the control points, since Slicer drops the
    fields that its schema lacks. They also record the box and the points, so that `read_markups`
    can tell whether someone has corrected them.
    """
    matrix, dim = np.diag([*_LPS, 1]) @ image.patient_from_world, image.dim
    axes = np.eye(3)
    axes[:dim, :dim] = pose.rotation
    center, size = np.r_[pose.center, 0][:3], np.r_[pose.size, _THICKNESS][:3]
    box = _moved(matrix, center, axes, size, 3)

    def point(label: str, position: Any) -> dict[str, Any]:
        return {
            "label": label,
            "position": np.asarray(position).tolist(),
            "positionStatus": "defined",
        }

    common = {"coordinateSystem": "LPS", "coordinateUnits": "mm", "locked": False}
    roi: dict[str, Any] = {
        "roiType": "Box",
        "center": box.center.tolist(),
        "orientation": box.rotation.ravel().tolist(),
        "size": box.size.tolist(),
        "controlPoints": [point(_UNDIRECTED if undirected else "box", box.center)],
    }
    points = [point(n, matrix[:3] @ [*np.r_[p, 0][:3], 1]) for n, p in landmarks.items()]
    if status:
        advice = f" ({reason}). Correct the box, or delete this text to accept it"
        verdict = status + advice if status == "review" else status
        roi["controlPoints"][0]["description"] = _description(verdict, _record(box))
        for own in points:
            own["description"] = _description(status, own["position"])
    entries = [{"type": "ROI", "name": "box", **common, **roi}]
    if points:
        entries.append({"type": "Fiducial", "name": "landmarks", **common, "controlPoints": points})
    return json.dumps({"@schema": _SCHEMA, "markups": entries}, indent=1)


def _record(box: Pose) -> np.ndarray:
    """The centre and the three sides as vectors, which any move, turn or resizing changes."""
    return np.r_[box.center, (box.rotation * box.size).ravel()]


def _description(verdict: str, record: Iterable[float]) -> str:
    return f"msljax: {verdict}. Detected at: {' '.join(f'{number:.3f}' for number in record)}"


def _moved(
    matrix: np.ndarray, center: np.ndarray, axes: np.ndarray, size: np.ndarray, dim: int
) -> Pose:
    """A 3D box under an affine map, as a box of `dim` axes.

    Unequal pixel sides would shear it. It then keeps its x axis and its area, which the inverse map
    undoes exactly.
    """
    axes = matrix[:3, :3] @ axes
    if dim == 2:
        kept = np.delete(np.arange(3), abs(axes[2] / np.linalg.norm(axes, axis=0)).argmax())
        axes, size = axes[:2, kept], size[kept]
    rotation, triangle = np.linalg.qr(axes)
    rotation *= np.sign(triangle.diagonal())
    rotation[:, -1] *= np.sign(np.linalg.det(rotation))
    size = abs(triangle.diagonal()) * size
    if not (np.isfinite(size) & (size > 0)).all():
        raise InputError("its ROI has no extent along an axis; draw it again")
    return Pose((matrix @ [*center, 1])[:dim], rotation, size)


def _fcsv(text: str) -> dict[str, Any]:
    """As the entry that a `.mrk.json` would hold. Old files name no system, and are RAS."""
    lines = text.splitlines()
    pairs = (line[1:].partition("=") for line in lines if line.startswith("#"))
    header = {name.strip().lower(): value.strip() for name, _, value in pairs}
    names = header.get("columns", _FCSV_COLUMNS).split(",")

    def points() -> Iterator[dict[str, Any]]:
        for cells in csv.reader(
            line for line in lines if line.strip() and not line.startswith("#")
        ):
            row = dict(zip([*names, "status"], cells, strict=False))
            if (row.get("status") or _DEFINED) == _DEFINED:
                yield {"label": row["label"], "position": [float(row[axis]) for axis in "xyz"]}

    system = header.get("coordinatesystem", "RAS")
    return {"type": "Fiducial", "coordinateSystem": system, "controlPoints": list(points())}
