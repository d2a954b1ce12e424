"""Describe a model, an image or a case table."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path

from absl import flags

import msljax

USAGE = "info MODEL|IMAGE|TABLE"
ARGUMENTS = range(1, 2)


def define(options: flags.FlagValues) -> None:
    """This command has no flags."""


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Prints the description."""
    from msljax.io.inputs import is_table

    path = Path(arguments[0])
    describe = _model if path.is_dir() else _table if is_table(path) else _image
    print("\n".join(describe(path)))
    return 0


def _numbers(values: Iterable[float], separator: str = " × ") -> str:
    return separator.join(f"{value:.5g}" for value in values)


def _model(path: Path) -> Iterator[str]:
    from msljax.cli.display import error_table
    from msljax.io.model_folder import read_manifest
    from msljax.methods.settings import as_text

    model = read_manifest(path)
    plan, unit = model["grid_plan"], model["unit"]
    yield f"model: {model['method']}, {model['dim']}D, in {unit}, format {model['format_version']}"
    yield f"landmarks: {', '.join(model['landmark_names']) or 'none'}"
    yield f"seed: {model['seed']}"
    yield from (f"{name}: {value}" for name, value in model["options"].items())
    zoom = ", following the field of view" if plan["zoom_exponent"] else ""
    yield f"working spacing: {plan['spacing']:.3g} {unit}{zoom}"
    yield f"intensity window: {_numbers(plan['window'] or (), ' to ') or 'from each image'}"
    yield f"stages: {', '.join(stage['name'] for stage in model['detector']['stages'])}"
    yield f"\nOn held-out cases:\n{error_table(model['validation'])}"
    yield "\nSettings, for `train --set=NAME=VALUE`:"
    yield from (f"  {name}={as_text(value)}" for name, value in model["settings"].items())


def _image(path: Path) -> Iterator[str]:
    import numpy as np

    from msljax.io.images import frame_count

    image = msljax.read_image(path, frame=0)
    yield f"image: {image.dim}D, {_numbers(image.voxels.shape)}, {image.voxels.dtype}"
    yield f"frames: {frame_count(path)}"
    if image.unit == "mm":
        yield f"spacing: {_numbers(image.spacing)} mm"
    else:
        yield "spacing: not in the file; give it in the table's `spacing` column or with --spacing"
    yield f"field of view: {_numbers(image.field_of_view)} {image.unit}"
    yield f"values: {_numbers([np.nanmin(image.voxels), np.nanmax(image.voxels)], ' to ')}"
    yield "affine (world from voxel):"
    yield np.array2string(image.affine, precision=4, suppress_small=True)


def _table(path: Path) -> Iterator[str]:
    import numpy as np

    cases = msljax.read_cases(path)
    sizes = np.array([case.pose.size for case in cases if case.pose is not None])
    yield f"table: {len(cases)} rows, {len(sizes)} with a box"
    yield f"groups: {len({case.group for case in cases} - {None})}"
    for axis, sides in zip("xyz", sizes.T, strict=False):
        yield f"size_{axis}: {sides.min():.1f} to {sides.max():.1f}, median {np.median(sides):.1f}"
    for name, count in collections.Counter(n for case in cases for n in case.landmarks).items():
        yield f"landmark {name}: in {count} rows"
    for status, count in collections.Counter(case.status for case in cases if case.status).items():
        yield f"status {status}: {count} rows"
    missing = [case.name for case in cases if not Path(str(case.image)).exists()]
    yield f"missing images: {len(missing)}" + "".join(f", such as {name}" for name in missing[:1])
