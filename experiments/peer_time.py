"""Prints the U-Net peer's time for one image in ms: the network alone, in its faster runtime.

    python -m experiments.peer_time --set=lv4ch

Needs the `peer` extra. The time does not depend on the weights, so none are loaded.
"""

import io
import os
import statistics
import timeit
import warnings

import onnxruntime
import torch
from absl import app, flags
from monai.networks.nets import UNet

# Output channels, the median input shape on the set's val part, and strides.
NETWORKS = {
    "lv4ch": (5, (128, 128), [2] * 4),
    "hc18": (2, (160, 112), [2] * 4),
    "mandible": (2, (64, 112, 128), [2] * 4),
    "acdc": (4, (80, 96, 16), [(2, 2, 1), (2, 2, 1), 2, 2]),
}

SET = flags.DEFINE_enum("set", None, list(NETWORKS), "The benchmark set.", required=True)


def main(_: list[str]) -> None:
    """Times PyTorch and ONNX Runtime."""
    channels, shape, strides = NETWORKS[SET.value]
    widths = (16, 32, 64, 128, 256)
    network = UNet(len(shape), 1, channels, widths, strides, num_res_units=2, norm="batch").eval()
    image = torch.rand(1, 1, *shape)
    with torch.inference_mode():
        eager = timeit.repeat(lambda: network(image), number=1, repeat=21)

    exported, options = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, image, exported, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = os.cpu_count()
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    compiled = timeit.repeat(lambda: session.run(None, {"x": image.numpy()}), number=1, repeat=21)
    print(f"{1e3 * min(map(statistics.median, (eager, compiled))):.2f}")


if __name__ == "__main__":
    app.run(main)
