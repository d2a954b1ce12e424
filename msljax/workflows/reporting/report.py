"""One self-contained HTML page for looking over labels or detections."""

import base64
import collections
import importlib.resources
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import PIL.Image
from matplotlib.figure import Figure

from msljax.cases import Case, Detection
from msljax.errors import InputError
from msljax.imaging import Image
from msljax.io.files import PathLike, check_output, write_whole
from msljax.io.naming import case_stem, common_root
from msljax.io.tables.reader import read_cases
from msljax.progress import Progress
from msljax.workflows.image_mapping import map_images
from msljax.workflows.labels.checks import check_labels
from msljax.workflows.labels.label_set import usable_labels
from msljax.workflows.reporting.evaluation import case_errors, summarise
from msljax.workflows.reporting.matching import matched
from msljax.workflows.reporting.views import COLOURS, View, views_of

_SIDE = {2: 256, 3: 160}
_JPEG_QUALITY = 70
_CORRECTED = 2.0  # sorts a box without a confidence after every other
_NO_DETECTION = {"status": "no detection", "notes": ["the table has no row for this label"]}


def report(
    table: PathLike,
    output: PathLike,
    *,
    truth: PathLike | None = None,
    undirected: bool = False,
    pictures: int = 1000,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> None:
    """Writes the page. Every row is listed: the worst, least confident or suspect ones first.

    Args:
      table: of labels or detections. Without `truth`, the rows that training would use are checked.
      output: the HTML file.
      truth: a table of labels to measure the detections against.
      undirected: any relabelling of a box's axes is the same box, even if no table says so.
      pictures: how many of the first rows get their overlay. This bounds the page's size.
      overwrite: replace an existing file.
      progress: called after each image.

    Raises:
      InputError: a table is bad or empty, or the output may not be written.
    """
    check_output(Path(output), overwrite)
    cases, summary = read_cases(table), None
    if not cases:
        raise InputError(f"{table} has no rows")
    undirected = undirected or any(case.undirected for case in cases)
    true, found = ([], []) if truth is None else matched(truth, table, answers=cases)
    unanswered = [label for label, answer in zip(true, found, strict=True) if answer is None]
    root = common_root(Path(str(case.image)).parent for case in (*cases, *unanswered))
    rows = {case: _row(case, root) for case in cases}
    rows |= {label: _row(label, root) | _NO_DETECTION for label in unanswered}
    labels: dict[Case, Case] = {}
    if true:
        summary = summarise(true, found, undirected=undirected)
        errors = case_errors(true, found, undirected)
        for label, answer, error, is_miss in zip(
            true, found, errors["corner"], errors["is_miss"], strict=True
        ):
            rows[answer or label] |= {"error": round(error, 2), "miss": bool(is_miss)}
            labels[answer or label] = label
    else:
        _check(rows, undirected, progress)

    order = sorted(rows, key=lambda case: _urgency(rows[case]))
    drawn = [case for case in order if case.status != "error"][:pictures]

    def draw(number: int, image: Image | InputError) -> dict[str, Any]:
        return _pictures(image, drawn[number], labels.get(drawn[number]))

    for case, more in zip(drawn, map_images(draw, drawn, progress, "drawing"), strict=True):
        rows[case] |= more

    source = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True).render(
        title=Path(table).name,
        rows=[rows[case] for case in order],
        counts=collections.Counter(row["status"] for row in rows.values()),
        drawn=len(drawn),
        summary=summary,
        plots=summary and _plots(rows.values(), summary["unit"]),
        colours=COLOURS,
    )
    write_whole(Path(output), page.encode())


def _row(case: Case, root: Path) -> dict[str, Any]:
    row: dict[str, Any] = {"name": case_stem(case, root, ()), "status": case.status or "label"}
    notes = [case.columns.get("note", "")]
    if isinstance(case, Detection):
        row["confidence"] = None if case.pose is None else case.confidence
        notes += [case.reason, case.message]
    if case.pose is not None:
        row["size"] = " × ".join(f"{side:.3g}" for side in case.pose.size)
    elif not case.status:
        row["status"] = "no box"
    if notes[0] and not case.status:
        row["status"] = "review"
    return row | {"group": case.group, "notes": [note for note in notes if note]}


def _check(
    rows: dict[Case, dict[str, Any]], undirected: bool, progress: Callable[[Progress], None] | None
) -> None:
    """Adds what training would say about the labels to their rows."""
    if not any(case.pose and case.status in ("", "ok") for case in rows):
        return
    labels = usable_labels(rows, least=1)
    for finding in check_labels(labels, undirected=undirected, progress=progress)[1]:
        row = rows[labels.cases[finding.case]]
        row["notes"].append(finding.message)
        if finding.is_error:
            row |= {"status": "error", "confidence": None}
        elif row["status"] != "error":
            row["status"] = "review"


def _urgency(row: dict[str, Any]) -> tuple[float, ...]:
    confidence = _CORRECTED if row.get("confidence") is None else row["confidence"]
    return (
        row["status"] != _NO_DETECTION["status"],
        -row.get("error", -1),
        row["status"] != "error",
        row["status"] != "absent",
        row["status"] in ("ok", "label"),
        confidence,
    )


def _pictures(image: Image | InputError, case: Case, truth: Case | None) -> dict[str, Any]:
    is_found = case is not truth and (truth or isinstance(case, Detection))
    cases = {"found" if is_found else "true": case}
    try:
        if isinstance(image, InputError):
            raise image
        views = views_of(image, cases | ({"true": truth} if truth else {}), _SIDE[image.dim])
    except InputError as error:
        return {"undrawn": case.without_name(str(error))}
    return {"views": [_encoded(view) for view in views]}


def _encoded(view: View) -> dict[str, Any]:
    PIL.Image.fromarray(view.pixels).save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    overlays = [
        {
            "role": overlay.role,
            "lines": [line.round(1).ravel().tolist() for line in overlay.lines],
            "points": overlay.points.round(1).tolist(),
        }
        for overlay in view.overlays
    ]
    jpeg = base64.b64encode(file.getvalue()).decode()
    return {"jpeg": jpeg, "side": len(view.pixels), "name": view.name, "overlays": overlays}


def _plots(rows: Iterable[dict[str, Any]], unit: str) -> str:
    """The errors' distribution, and the errors against the confidence, as a PNG in base 64."""
    figure = Figure(figsize=(9, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    scored, label = [row for row in rows if "error" in row], f"corner error ({unit})"
    errors = [row["error"] for row in scored]
    left.ecdf(errors)
    left.set(xlim=(0, None), xlabel=label, ylabel="share of cases within it")
    confidence = np.array([row.get("confidence") for row in scored], float)
    right.scatter(confidence, errors, 8, ["C3" if row["miss"] else "C0" for row in scored])
    right.set(ylim=(0, None), xlim=(-0.03, 1.03), xlabel="confidence (red: misses)", ylabel=label)
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return base64.b64encode(file.getvalue()).decode()
