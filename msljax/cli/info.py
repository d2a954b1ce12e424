"""Describe a model, an image or a case table."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path

from absl import flags

import msljax
from msljax.errors import with_flags

USAGE = "info MODEL|IMAGE|TABLE"
ARGUMENTS = range(1, 2)

_IMAGES_SHOWN = 20


def define(options: flags.FlagValues) -> None:
    """Declares the flags."""
    flags.DEFINE_bool("undirected", False, "A table's boxes have no direction to check.", options)


def run(arguments: list[str], options: flags.FlagValues) -> int:
    """Prints the description."""
    from msljax.io.inputs import images_in, is_table
    from msljax.io.models.manifest import is_model

    path = Path(arguments[0])
    if is_table(path):
        lines = _table(path, options.undirected)
    elif path.is_dir() and (is_model(path) or not any(images_in(path))):
        lines = _model(path)
    else:
        lines = _image(path)
    print(with_flags("\n".join(lines).lstrip()))
    return 0


def _numbers(values: Iterable[float], separator: str = " × ") -> str:
    return separator.join(f"{value:.5g}" for value in values)


def _model(path: Path) -> Iterator[str]:
    from msljax.cli.display import error_table
    from msljax.io.models.manifest import read_manifest
    from msljax.methods.settings import as_text
    from msljax.workflows.training.validation import validation_warning

    model = read_manifest(path)
    plan, unit = model["grid_plan"], model["unit"]
    yield f"model: {model['method']}, {model['dim']}D, in {unit}, format {model['format_version']}"
    yield f"landmarks: {', '.join(model['landmark_names']) or 'none'}"
    boundary = model["boundary"] or {}
    structures = [f"{own['name']}={own['value']}" for own in boundary.get("structures", ())]
    yield f"structures: {', '.join(structures) or 'none'}"
    yield f"seed: {model['seed']}"
    yield from (f"{name}: {value}" for name, value in model["options"].items())
    zoom = ", following the field of view" if plan["zoom_exponent"] else ""
    yield f"working spacing: {plan['spacing']:.3g} {unit}{zoom}"
    yield f"intensity window: {_numbers(plan['window'] or (), ' to ') or 'from each image'}"
    yield f"ok from a confidence of: {(boundary or model)['calibration']['least_confidence']:.2f}"
    stages = [*model["detector"]["stages"], *([boundary["stage"]] if boundary else [])]
    yield f"stages: {', '.join(stage['name'] for stage in stages)}"
    yield f"\nOn held-out cases:\n{error_table(model['validation'])}"
    if warning := validation_warning(model["validation"]):
        yield f"warning: {warning}"
    yield "\nSettings, for `train --set=NAME=VALUE`:"
    yield from (f"  {name}={as_text(value)}" for name, value in model["settings"].items())


def _image(path: Path) -> Iterator[str]:
    from msljax.io.inputs import images_in

    cases = list(images_in(path))
    for case in cases[:_IMAGES_SHOWN]:
        if case.image != path or case.series:
            yield f"\n{case.name}" + (f", series {case.series}" if case.series else "")
        try:
            yield from _header(case)
        except msljax.InputError as error:
            if len(cases) == 1:
                raise
            yield f"error: {case.without_name(str(error))}"
    if len(cases) > _IMAGES_SHOWN:
        yield f"\nand {len(cases) - _IMAGES_SHOWN} more images"


def _header(case: "msljax.Case") -> Iterator[str]:
    import numpy as np

    from msljax.io.images.reading import frame_count

    image = msljax.read_image(str(case.image), series=case.series, frame=0)
    yield f"image: {image.dim}D, {_numbers(image.voxels.shape)}, {image.voxels.dtype}"
    yield f"frames: {frame_count(str(case.image), case.series)}"
    if image.unit == "mm":
        yield f"spacing: {_numbers(image.spacing)} mm"
    else:
        yield "spacing: not in the file; give it in the table's `spacing` column or with --spacing"
    yield f"field of view: {_numbers(image.field_of_view)} {image.unit}"
    yield f"values: {_numbers([np.nanmin(image.voxels), np.nanmax(image.voxels)], ' to ')}"
    yield "affine (world from voxel):"
    yield np.array2string(image.affine, precision=4, suppress_small=True)


def _table(path: Path, undirected: bool) -> Iterator[str]:
    import numpy as np

    from msljax.workflows.labels.checks import check_labels, described
    from msljax.workflows.labels.label_set import usable_labels

    cases = msljax.read_cases(path)
    sizes = np.array([case.pose.size for case in cases if case.pose is not None])
    yield f"table: {len(cases)} rows, {len(sizes)} with a box"
    yield f"masks: in {sum(case.mask is not None for case in cases)} rows"
    yield f"groups: {len({case.group for case in cases} - {None})}"
    for axis, sides in zip("xyz", sizes.T, strict=False):
        yield f"size_{axis}: {sides.min():.1f} to {sides.max():.1f}, median {np.median(sides):.1f}"
    for name, count in collections.Counter(n for case in cases for n in case.landmarks).items():
        yield f"landmark {name}: in {count} rows"
    for status, count in collections.Counter(case.status for case in cases if case.status).items():
        yield f"status {status}: {count} rows"
    missing = [case.name for case in cases if not Path(str(case.image)).exists()]
    yield f"missing images: {len(missing)}" + "".join(f", such as {name}" for name in missing[:1])
    if any(case.pose and case.status in ("", "ok") for case in cases):
        labels = usable_labels(cases, least=1)
        findings = check_labels(labels, undirected=undirected)[1]
        yield f"labels to check: {len(findings)}"
        for finding, line in zip(findings, described(labels, findings), strict=True):
            yield f"  {'error' if finding.is_error else 'warning'}: {line}"
