"""Looking inside a search."""

import jax

from msljax.imaging import Spacing, work_origin
from msljax.imaging.grid import padded
from msljax.io.images.reading import image_of
from msljax.model import Model, check_model
from msljax.stages import Candidates, search
from msljax.workflows.inference.detection import Source, as_case

_search = jax.jit(search)


def survivors(
    model: Model, image: Source, *, spacing: Spacing | None = None
) -> dict[str, Candidates]:
    """Each stage's candidates and scores by its name, in world coordinates.

    The arguments and errors are those of `detect`.
    """
    check_model(model)
    voxels = image_of(as_case(image, spacing))
    stages, grid = model.detector.stages, padded(model.grids(voxels)[0])
    found = jax.device_get(_search(stages, grid, model.detector.start))
    return {s.name: own.shifted(work_origin(voxels)) for s, own in zip(stages, found, strict=True)}
