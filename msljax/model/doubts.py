"""Why a box needs a review: a stable reason, and a message that names the likely cause."""

from typing import NamedTuple

import numpy as np

from msljax.geometry import Pose
from msljax.imaging import Image
from msljax.model.answer import Answer
from msljax.model.calibration import Calibration, sigmoid
from msljax.model.size_range import SizeRange

_NEAR_ZERO = 0.1  # such a box means nothing, so where it lies and how large it is explain nothing
_CLEAR_PENALTY = 1.0  # in log odds; a smaller one does not make the size the likely cause
_PAST_A_FACE = 0.6  # in box sides from the centre: an image that ends before this ends at the box


class Doubt(NamedTuple):
    """What goes into the `reason` and `message` columns."""

    reason: str
    message: str


CUT_OFF = Doubt("cut_off", "the image's edge cuts off more of this box than of the training boxes")
MIRRORED = Doubt(
    "mirrored",
    "the object is found in this image's mirror image; check the order of its slices and the "
    "orientation in its header",
)
_MISSING_STRUCTURE = Doubt(
    "missing_structure", "the mask lacks a structure that the training masks have; check it"
)
_MASK_CUT_OFF = Doubt(
    "mask_cut_off",
    "a structure reaches farther from its box than in training, so its mask may end too early and "
    "its measures be too small; check it, or train with a larger `boundary.margin`",
)
_UNLIKE_TRAINING = Doubt("low_confidence", "this does not look like the training cases")
_POOR_MODEL = Doubt(
    "low_confidence", "the model missed many of its held-out cases; check its labels, and this box"
)


def doubt_about(calibration: Calibration, image: Image, answer: Answer) -> Doubt | None:
    """The likeliest cause for doubting an answer in world coordinates, or None if it is `ok`."""
    pose, _, features, confidence, outside, segmentation = answer
    if confidence >= _NEAR_ZERO and outside > calibration.most_outside:
        return CUT_OFF
    if confidence >= calibration.least_confidence:
        if segmentation and segmentation.is_incomplete:
            return _MISSING_STRUCTURE
        return _MASK_CUT_OFF if segmentation and segmentation.is_cut else None
    by_appearance, sizes = sigmoid(calibration.log_odds(features)), calibration.size_range
    looks_right = by_appearance >= calibration.least_confidence
    if sizes and by_appearance >= _NEAR_ZERO:
        penalty = sizes.penalty(pose.size, image.field_of_view)
        if penalty > (0 if looks_right else _CLEAR_PENALTY):
            return _about_size(sizes, image, pose)
    if looks_right:
        return _POOR_MODEL
    remedy = "check the box"
    if sizes and (zoom := sizes.unusual_zoom(image.field_of_view)):
        remedy = f"its field of view is {np.exp(zoom):.2g} times theirs, so check the spacing too"
    return _UNLIKE_TRAINING._replace(message=f"{_UNLIKE_TRAINING.message}; {remedy}")


def _about_size(sizes: SizeRange, image: Image, pose: Pose) -> Doubt:
    ratios, axis = sizes.ratios(np.asarray(pose.size)), sizes.short_axis(np.asarray(pose.size))
    if axis is not None:
        past_faces = pose.from_box(np.outer([-_PAST_A_FACE, _PAST_A_FACE], np.eye(pose.dim)[axis]))
        if not image.contains(past_faces).all():
            return Doubt(
                "truncated",
                f"the image ends at the box, whose {'xyz'[axis]} side is {ratios[axis]:.2g} times "
                "the usual; check for missing slices or a cropped image, and check the spacing",
            )
    sides = " × ".join(f"{ratio:.2g}" for ratio in ratios)
    return Doubt(
        "unusual_size",
        f"the box's sides are {sides} times the usual, which is outside the training range; "
        "check the image's spacing",
    )
