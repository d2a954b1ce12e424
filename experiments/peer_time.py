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
BATCH = flags.DEFINE_integer("batch", 0, "Time batches of this size, on a GPU if there is one.")


def batched_ms(network: UNet, shape: tuple[int, ...]) -> float:
    """PyTorch's time for each image of a batch in device memory, in half precision on a GPU."""
    has_gpu, torch.backends.cudnn.benchmark = torch.cuda.is_available(), True
    place = ("cuda", torch.half) if has_gpu else ("cpu", torch.float)
    network, images = network.to(*place), torch.rand(BATCH.value, 1, *shape).to(*place)
    with torch.inference_mode():
        times = timeit.repeat(lambda: network(images).flatten()[0].item(), number=1, repeat=10)
    return 1e3 * min(times) / BATCH.value


def main(_: list[str]) -> None:
    """Times PyTorch and ONNX Runtime."""
    channels, shape, strides = NETWORKS[SET.value]
    widths = (16, 32, 64, 128, 256)
    network = UNet(len(shape), 1, channels, widths, strides, num_res_units=2, norm="batch").eval()
    if BATCH.value:
        print(f"{batched_ms(network, shape):.5f}")
        return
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
