"""A model's `model.json`: checking it, and bringing older formats up to date."""

import hashlib
import json
from pathlib import Path
from typing import Any

from msljax.errors import InputError
from msljax.io.files import PathLike
from msljax.model import LARGEST_SCORE

FORMAT_VERSION = 4
MANIFEST = "model.json"


def is_model(path: Path) -> bool:
    """Whether a folder holds a model, whole or not."""
    return (path / MANIFEST).is_file()


def read_manifest(path: PathLike) -> dict[str, Any]:
    """The content of `model.json`, once it and every file that it lists prove intact."""
    path = Path(path)
    if not is_model(path):
        raise InputError(f"{path} is not a model: it has no {MANIFEST}; check the path")

    def damaged(what: str) -> InputError:
        return InputError(f"{path} is damaged: {what}; copy the model again, or train it again")

    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if (version := manifest["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this msljax reads up to {FORMAT_VERSION}; "
                "upgrade msljax"
            )
        if manifest["checksum"] != checksum(manifest):
            raise damaged(f"{MANIFEST} was changed")
        for name, stored in manifest["sha256"].items():
            if not (path / name).is_file() or digest((path / name).read_bytes()) != stored:
                raise damaged(f"{name} is missing or was changed")
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(f"it cannot be read ({type(error).__name__}: {error})") from error
    return _migrated(dict(manifest))


def _migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest in today's format.

    Keys that are not added here have defaults under which an earlier model is unchanged.
    """
    manifest = {"axis_naming": None, "boundary": None, "own_code_responses": []} | manifest
    if manifest["format_version"] < 2:
        manifest = _with_calibration(manifest)
    if manifest["format_version"] < 4:
        parts = manifest["part_model"]["parts"] if manifest["part_model"] else []
        for owner in (manifest, *parts):
            _declare_what_is_known(owner["detector"]["stages"])
    return manifest


def _declare_what_is_known(stages: list[dict[str, Any]]) -> None:
    """Adds `Stage.knows`, which up to format 3 followed from a stage's place in the search.

    The second stage found the orientation, or the third in a search that began with a scan.
    """
    order = ["position"] * (2 if stages[0].get("name") == "scan" else 1) + ["orientation"]
    for stage, knows in zip(stages, order + ["pose"] * len(stages), strict=False):
        stage["knows"] = knows


def _with_calibration(manifest: dict[str, Any]) -> dict[str, Any]:
    """In format 1, the confidence was the last stage's probability, and `ok` began at ½."""
    calibration = {
        "part": "Calibration",
        "usual": [LARGEST_SCORE] * 2,
        "weights": [0.0, 1.0],
        "bias": LARGEST_SCORE,
        "most_outside": 1.0,
        "least_confidence": 0.5,
    }
    return {"calibration": calibration, "template": None, "part_model": None} | manifest


def digest(content: bytes) -> str:
    """The SHA-256 of a file."""
    return hashlib.sha256(content).hexdigest()


def checksum(manifest: dict[str, Any]) -> str:
    """The SHA-256 of everything else in the manifest, and so of the whole model."""
    rest = {name: value for name, value in manifest.items() if name != "checksum"}
    return digest(json.dumps(rest, sort_keys=True).encode())
