"""The stored format is complete, and changes only on purpose."""

import dataclasses

import flax.linen as nn
import pytest
from helpers import STORED

from msljax.io.models.manifest import read_manifest
from msljax.io.models.schema import SCHEMA

# Changing this changes the file format; see msljax/io/models/schema.py.
KEYS = """
AxisNaming: by_size rotation;
Boosted: features prior tree;
Boundary: calibration is_expected offsets refinement spacing stage structures;
Calibration: bias least_confidence most_confidence most_outside size_range usual weights;
Candidates: history landmarks pose score;
Detector: cluster_radius looks places stages start sure_score undirected;
FullSpace: positions rotations sizes;
GridPlan: field_of_view quantiles raster scale_range spacing window zoom_exponent;
Haar: cell corner taps weights;
Intensities: level linear side;
LocalPatches: joint patch shape stride widths;
LocalStage: name outputs params patch trunk window;
Neighbours: offsets;
Network: features landmark_mean landmark_unit points shear_unit standardise step_unit trunk
  turn_doubt variables;
Orientations: rotations;
Part: detector grid_plan landmarks limits place;
PartModel: parts ranker;
Patch: axes center on_slices shape size;
Pose: center rotation size;
Positions: counts phase steps;
Ranker: alpha feature z;
RasterPlan: angles_deg level;
Refinement: landmark_trust regression step_trust;
Regression: bias mean spread weights;
Sieve: chunk evaluator floor room;
SizeRange: field_of_view high low median spread undirected;
Sizes: sizes;
SparseMLP: activation widths;
Stage: chunk evaluator inherit keep knows name passes pool separation sieves space;
Steerable: direction kind level point;
Steps: steps;
Structure: name value;
Template: edges features points shades;
Tree: bias children share softness threshold weight;
UNet: blocks in_plane widths;
"""


def test_the_stored_tags_and_keys_are_those_of_format_4():
    rows = (row.strip().split(":") for row in KEYS.split(";")[:-1])
    pinned = {tag: keys.split() for tag, keys in rows}
    assert {tag: sorted(record.attributes) for tag, record in SCHEMA.items()} == pinned


@pytest.mark.parametrize("tag", SCHEMA)
def test_every_field_of_a_stored_class_has_one_key(tag):
    cls, attributes = SCHEMA[tag]
    added_by_flax = {"parent", "name"} if issubclass(cls, nn.Module) else set()
    fields = cls._fields if issubclass(cls, tuple) else [f.name for f in dataclasses.fields(cls)]
    assert sorted(attributes.values()) == sorted(set(fields) - added_by_flax)


def test_the_stages_of_earlier_formats_learn_what_they_know():
    def known(owner):
        return [stage["knows"] for stage in owner["detector"]["stages"]]

    auto = read_manifest(STORED / "format3/auto_2d")
    assert known(auto) == ["position", "position", "orientation", "pose", "pose", "pose"]
    without_scan = read_manifest(STORED / "format1/auto_2d")
    assert known(without_scan) == ["position", "orientation", "pose", "pose", "pose"]
    msl = read_manifest(STORED / "format3/msl_parts")
    assert known(msl) == known(*msl["part_model"]["parts"]) == ["position", "orientation", "pose"]
