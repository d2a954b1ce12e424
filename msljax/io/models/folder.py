"""The model folder: `model.json`, and the Orbax checkpoint that it names.

A save adds a checkpoint under a new name and then replaces `model.json` in one rename, so at every
moment the folder holds a whole model.
"""

import json
import shutil
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from msljax.errors import InputError
from msljax.io.files import PathLike, check_output, flush, resolved, scratch_beside
from msljax.io.models.description import OwnCode, describe, rebuild
from msljax.io.models.interrupts import uninterrupted
from msljax.io.models.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    checksum,
    digest,
    is_model,
    read_manifest,
)
from msljax.io.models.own_code import check_responses, responses
from msljax.model import Model, TrainingRecord
from msljax.stages import Network

if TYPE_CHECKING:
    from msljax.methods import Recipe

_WEIGHTS_PREFIX = "weights-"
_WEIGHTS_GLOB = _WEIGHTS_PREFIX + "[0-9a-f]" * 32
_RECORD = ("method", "seed", "options", "settings", "validation")
_HOST_PARTS = ("grid_plan", "calibration", "axis_naming")
_DEVICE_PARTS = ("detector", "part_model", "template", "boundary")


def check_destination(path: PathLike, overwrite: bool) -> None:
    """Raises `InputError` now if `save` would refuse the path later."""
    real, path = resolved(path), Path(path)
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    is_ours = any(path.glob(_WEIGHTS_GLOB)) or (
        is_model(path) and b'"format": "msljax"' in (path / MANIFEST).read_bytes()
    )
    if path.exists() and not is_empty_folder and not is_ours:
        raise InputError(f"{path} exists and is not a model, so it is kept; choose another name")
    check_output(real, overwrite or is_empty_folder)


def save(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Writes a model folder. If this is interrupted, an earlier model there stays whole.

    Raises:
      InputError: the path is taken and `overwrite` is false, or it cannot be written.
    """
    check_destination(path, overwrite)
    path = Path(path).resolve()
    arrays: dict[str, np.ndarray] = {}
    weights = _WEIGHTS_PREFIX + uuid.uuid4().hex
    manifest = {
        "format": "msljax",
        "format_version": FORMAT_VERSION,
        **{name: getattr(model.record, name) for name in _RECORD},
        "unit": model.unit,
        "dim": model.dim,
        "landmark_names": model.landmark_names,
        **{name: describe(getattr(model, name), arrays) for name in _HOST_PARTS + _DEVICE_PARTS},
        "own_code_responses": responses([getattr(model, n) for n in _DEVICE_PARTS], model.dim),
        "weights": weights,
    }
    with scratch_beside(path) as scratch:
        draft = scratch / "model"
        draft.mkdir()
        write_arrays(draft / weights, arrays)
        files = sorted(file for file in draft.rglob("*") if file.is_file())
        manifest["sha256"] = {
            f.relative_to(draft).as_posix(): digest(f.read_bytes()) for f in files
        }
        manifest["checksum"] = checksum(manifest)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        for file in [*files, draft / MANIFEST]:
            flush(file)

        if not path.exists():
            draft.rename(path)
            return
        earlier = list(path.glob(_WEIGHTS_GLOB))
        (draft / weights).rename(path / weights)
        (draft / MANIFEST).replace(path / MANIFEST)
        for folder in earlier:
            shutil.rmtree(folder)


def load(path: PathLike, *, method: "Recipe | None" = None, custom: OwnCode | None = None) -> Model:
    """Reads a model folder. Nothing that the folder names is imported or run.

    Args:
      path: the folder.
      method: the recipe that it was trained with, if that held code of your own.
      custom: your own code in stages that you built by hand, as in
        `{"scale": {"evaluator": Mine(None)}}`. A pytree gives its class and static fields, and the
        model gives its arrays.

    Raises:
      InputError: the model is missing, damaged or of a newer format, or your code is not the code
        that it was saved with.
    """
    return model_in(
        path, read_manifest(path), {**(method.custom if method else {}), **(custom or {})}
    )


def model_in(path: PathLike, manifest: dict[str, Any], custom: OwnCode) -> Model:
    """The model of a folder whose manifest has been read."""
    arrays = read_arrays(Path(path) / manifest["weights"])
    try:
        parts = {name: rebuild(manifest[name], arrays, custom) for name in _DEVICE_PARTS}
        for stage in parts["detector"].stages:
            if stage.name in custom and isinstance(stage.evaluator, Network):
                _check_shapes(stage.name, stage.evaluator)
        check_responses([*parts.values()], manifest["dim"], manifest["own_code_responses"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return Model(
        record=TrainingRecord(**{name: manifest[name] for name in _RECORD}),
        unit=manifest["unit"],
        landmark_names=tuple(manifest["landmark_names"]),
        **{name: rebuild(manifest[name], arrays, {}) for name in _HOST_PARTS},
        **jax.device_put(parts),
    )


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Writes a new Orbax checkpoint."""
    with uninterrupted():
        import orbax.checkpoint as ocp

        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(path.resolve(), arrays)
    for marker in path.rglob("commit_success.txt"):
        marker.write_text("Saved.\n")  # Orbax notes the path here, which may name a person


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The inverse of `write_arrays`."""
    with uninterrupted():
        import orbax.checkpoint as ocp

        with ocp.PyTreeCheckpointer() as checkpointer:
            return dict(checkpointer.restore(path.resolve()))


def _check_shapes(stage: str, network: Network) -> None:
    fresh = jax.eval_shape(network.initialised, jax.random.key(0))
    wanted, stored = (jax.tree.map(np.shape, n.variables["params"]) for n in (fresh, network))
    if wanted != stored:
        raise InputError(
            f"the recipe's {stage} stage has parameters of shapes {wanted}, but the model's has "
            f"{stored}; give the recipe that it was trained with"
        )
