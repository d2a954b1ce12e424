"""Finds an anatomical object's directed box and landmarks in 2D and 3D medical images.

Names are imported on first use, so the command line answers `--help` without loading JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msljax.errors import InputError as InputError
    from msljax.geometry import Pose as Pose
    from msljax.imaging import Case as Case
    from msljax.imaging import Detection as Detection
    from msljax.imaging import Image as Image
    from msljax.imaging import crop as crop
    from msljax.imaging import resample as resample
    from msljax.io.images import read_image as read_image
    from msljax.io.model_folder import load as load
    from msljax.io.model_folder import save as save
    from msljax.io.table_reader import read_cases as read_cases
    from msljax.io.table_writer import write_cases as write_cases
    from msljax.methods import Model as Model
    from msljax.workflows.detection import detect as detect
    from msljax.workflows.drawing import plot as plot
    from msljax.workflows.evaluation import evaluate as evaluate
    from msljax.workflows.inspection import survivors as survivors
    from msljax.workflows.labelling import label as label
    from msljax.workflows.report import report as report
    from msljax.workflows.streaming import detect_all as detect_all
    from msljax.workflows.training import train as train

__version__ = "0.4.0"

_HOMES = {
    "Case": "imaging",
    "Detection": "imaging",
    "Image": "imaging",
    "InputError": "errors",
    "Model": "methods",
    "Pose": "geometry",
    "crop": "imaging",
    "label": "workflows.labelling",
    "plot": "workflows.drawing",
    "report": "workflows.report",
    "resample": "imaging",
    "detect": "workflows.detection",
    "detect_all": "workflows.streaming",
    "evaluate": "workflows.evaluation",
    "load": "io.model_folder",
    "read_cases": "io.table_reader",
    "read_image": "io.images",
    "save": "io.model_folder",
    "survivors": "workflows.inspection",
    "train": "workflows.training",
    "write_cases": "io.table_writer",
}
_LAYERS = ("classifiers", "features", "geometry", "imaging", "methods", "rankboost", "stages")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _LAYERS:
        return importlib.import_module(f"msljax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'msljax' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"msljax.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, *_LAYERS, "__version__"]
