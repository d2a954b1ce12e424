"""The tags and keys of a stored model, and the classes and attributes that they stand for.

The tags and keys are the file format. Classes and attributes are free to change their names: after
renaming one, write `stored_key="new_name"` here, and stored models load as before. A new key needs
a new format version, and a default or a migration in `manifest.py` for the models that lack it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msljax import classifiers, features, geometry, imaging, model, rankboost, stages


class Record(NamedTuple):
    """A stored class, and the attribute that each of its stored keys holds."""

    cls: type
    attributes: Mapping[str, str]


def _record(cls: type, keys: str, /, **renamed: str) -> Record:
    """`keys` lists, with spaces between them, the keys whose attributes have the same name."""
    return Record(cls, {key: key for key in keys.split()} | renamed)


SCHEMA: dict[str, Record] = {
    "AxisNaming": _record(geometry.AxisNaming, "by_size rotation"),
    "Boosted": _record(stages.Boosted, "features tree prior"),
    "Boundary": _record(
        model.Boundary, "stage refinement offsets is_expected structures spacing calibration"
    ),
    "Calibration": _record(
        model.Calibration,
        "usual weights bias most_outside least_confidence most_confidence size_range",
    ),
    "Candidates": _record(stages.Candidates, "pose landmarks score history"),
    "Detector": _record(
        model.Detector,
        "start stages cluster_radius undirected looks sure_score",
        places="box_landmarks",
    ),
    "FullSpace": _record(stages.FullSpace, "positions rotations sizes"),
    "GridPlan": _record(
        imaging.GridPlan, "spacing window quantiles field_of_view zoom_exponent scale_range raster"
    ),
    "Haar": _record(features.Haar, "corner cell taps weights"),
    "Intensities": _record(features.Intensities, "level linear side"),
    "LocalPatches": _record(classifiers.LocalPatches, "shape patch stride widths joint"),
    "LocalStage": _record(stages.LocalStage, "name patch trunk outputs window params"),
    "Neighbours": _record(stages.Neighbours, "offsets"),
    "Network": _record(
        stages.Network,
        "features trunk standardise points step_unit shear_unit landmark_mean "
        "landmark_unit variables",
        turn_doubt="rotation_variance_factor",
    ),
    "Orientations": _record(stages.Orientations, "rotations"),
    "Part": _record(model.Part, "landmarks grid_plan detector limits", place="center_in_box"),
    "PartModel": _record(model.PartModel, "parts ranker"),
    "Patch": _record(stages.Patch, "shape axes center size on_slices"),
    "Pose": _record(geometry.Pose, "center rotation size"),
    "Positions": _record(stages.Positions, "steps counts phase"),
    "Ranker": _record(rankboost.Ranker, "feature alpha z"),
    "RasterPlan": _record(imaging.RasterPlan, "angles_deg level"),
    "Refinement": _record(model.Refinement, "regression step_trust landmark_trust"),
    "Regression": _record(model.Regression, "mean spread weights bias"),
    "Sieve": _record(stages.Sieve, "evaluator chunk", room="capacity", floor="threshold"),
    "SizeRange": _record(model.SizeRange, "low high median spread field_of_view undirected"),
    "Sizes": _record(stages.Sizes, "sizes"),
    "SparseMLP": _record(classifiers.SparseMLP, "widths activation"),
    "Stage": _record(
        stages.Stage, "name space evaluator keep pool separation passes inherit chunk sieves knows"
    ),
    "Steerable": _record(features.Steerable, "point level kind direction"),
    "Steps": _record(stages.Steps, "steps"),
    "Structure": _record(imaging.Structure, "name value"),
    "Template": _record(model.Template, "features points", shades="intensities", edges="gradients"),
    "Tree": _record(classifiers.Tree, "threshold weight bias share children softness"),
    "UNet": _record(classifiers.UNet, "widths blocks in_plane"),
}
"""The records by their tags. Loading a model constructs no other class."""
