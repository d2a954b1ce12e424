"""One self-contained HTML page for looking over labels or detections."""

import base64
import collections
import importlib.resources
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import PIL.Image
from matplotlib.figure import Figure

from msljax.errors import InputError
from msljax.imaging import Case, Detection
from msljax.io.files import PathLike, check_output, write_whole
from msljax.io.images import image_of
from msljax.io.naming import case_stem, common_root
from msljax.io.table_reader import read_cases
from msljax.progress import Progress
from msljax.workflows.checks import check_labels
from msljax.workflows.evaluation import case_errors, matched, summarise
from msljax.workflows.threads import map_ahead
from msljax.workflows.training_cases import usable_labels
from msljax.workflows.views import COLOURS, View, views_of

_SIDE = {2: 256, 3: 160}
_JPEG_QUALITY = 70
_CORRECTED = 2.0  # sorts a box without a confidence after every other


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
      table: of labels, which are then checked, or of detections.
      output: the HTML file.
      truth: a table of labels to measure the detections against.
      undirected: any relabelling of a box's axes is the same box.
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
    root = common_root(Path(str(case.image)).parent for case in cases)
    rows = [_row(case, root) for case in cases]
    labels: dict[int, Case] = {}
    if truth is not None:
        true, found = matched(truth, table)
        summary = summarise(true, found, undirected=undirected)
        errors = case_errors(true, found, undirected)
        numbers = {case.key: number for number, case in enumerate(cases)}
        for label, answer, error, is_miss in zip(
            true, found, errors["corner"], errors["is_miss"], strict=True
        ):
            if answer is not None:
                labels[numbers[answer.key]] = label
                rows[numbers[answer.key]] |= {"error": round(error, 2), "miss": bool(is_miss)}
    elif not isinstance(cases[0], Detection):
        _check(cases, rows, undirected or any(case.undirected for case in cases), progress)

    order = sorted(range(len(rows)), key=lambda number: _urgency(rows[number]))
    drawn = [number for number in order if rows[number]["status"] != "error" or cases[number].pose][
        :pictures
    ]

    def draw(number: int) -> dict[str, Any]:
        return _pictures(cases[number], labels.get(number))

    for count, (number, more) in enumerate(zip(drawn, map_ahead(draw, drawn), strict=True), 1):
        rows[number] |= more
        if progress:
            progress(Progress("drawing", count / len(drawn)))

    source = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True).render(
        title=Path(table).name,
        rows=[rows[number] for number in order],
        counts=collections.Counter(row["status"] for row in rows),
        drawn=len(drawn),
        summary=summary,
        plots=summary and _plots(rows, summary["unit"]),
        colours=COLOURS,
    )
    write_whole(Path(output), page.encode())


def _row(case: Case, root: Path) -> dict[str, Any]:
    row: dict[str, Any] = {"name": case_stem(case, root, ()), "status": case.status or "label"}
    notes = [case.columns.get("note", "")]
    if isinstance(case, Detection):
        row["confidence"] = case.confidence
        notes += [case.reason, case.message]
    if case.pose is not None:
        row["size"] = " × ".join(f"{side:.3g}" for side in case.pose.size)
    elif not case.status:
        row["status"] = "no box"
    elif case.status in ("absent", "error"):
        row["confidence"] = 0
    if notes[0] and not case.status:
        row["status"] = "review"
    return row | {"group": case.group, "notes": [note for note in notes if note]}


def _check(
    cases: Sequence[Case],
    rows: list[dict[str, Any]],
    undirected: bool,
    progress: Callable[[Progress], None] | None,
) -> None:
    """Adds what training would say about the labels to their rows."""
    if not any(case.pose and case.status in ("", "ok") for case in cases):
        return
    labels, by_case = usable_labels(cases, least=1), dict(zip(cases, rows, strict=True))
    for finding in check_labels(labels, undirected=undirected, progress=progress)[1]:
        row = by_case[labels.cases[finding.case]]
        row["notes"].append(finding.message)
        row["status"] = "error" if finding.is_error or row["status"] == "error" else "review"


def _urgency(row: dict[str, Any]) -> tuple[float, ...]:
    confidence = _CORRECTED if row.get("confidence") is None else row["confidence"]
    return (
        -row.get("error", -1),
        row["status"] != "error",
        row["status"] in ("ok", "label"),
        confidence,
    )


def _pictures(case: Case, truth: Case | None) -> dict[str, Any]:
    cases = {"found" if isinstance(case, Detection) or truth else "true": case}
    try:
        image = image_of(case)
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


def _plots(rows: list[dict[str, Any]], unit: str) -> str:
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
