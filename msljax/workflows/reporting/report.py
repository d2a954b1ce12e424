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
from msljax.imaging.structures import LabelMap
from msljax.io.files import PathLike, check_output, write_whole
from msljax.io.labels.structures import LabelMapReader, label_map_reader
from msljax.io.naming import case_stem, common_root
from msljax.io.tables.reader import read_cases
from msljax.progress import Progress
from msljax.workflows.image_mapping import map_images
from msljax.workflows.labels.checks import check_labels
from msljax.workflows.labels.label_set import usable_labels
from msljax.workflows.reporting.evaluation import case_errors, summarise, summarise_masks
from msljax.workflows.reporting.mask_errors import measure_label_map
from msljax.workflows.reporting.mask_evaluation import MaskComparison, compare_masks
from msljax.workflows.reporting.matching import matched
from msljax.workflows.reporting.views import COLOURS, View, label_maps_of, views_of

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
        comparisons = compare_masks(true, found, progress)
        summary |= summarise_masks(comparisons.values())
        for case, label in labels.items():
            if comparison := comparisons.get(label):
                notes = rows[case]["notes"] + _notes([comparison.problem], [case, label])
                rows[case] |= _compared(comparison) | {"notes": notes}
    else:
        _check(rows, undirected, progress)
        _check_masks(rows, progress)

    order = sorted(rows, key=lambda case: _urgency(rows[case]))
    drawn = [case for case in order if case.status != "error"][:pictures]

    with label_map_reader() as read_found, label_map_reader() as read_true:

        def read(case: Case, image: Image) -> LabelMap:
            return (read_found if case in rows else read_true)(case, image)

        def draw(number: int, image: Image | InputError) -> dict[str, Any]:
            return _pictures(image, drawn[number], labels.get(drawn[number]), read)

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
        row["measures"] = [f"{title} {size:.4g}" for title, size in case.measures.items()]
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


def _check_masks(
    rows: dict[Case, dict[str, Any]], progress: Callable[[Progress], None] | None
) -> None:
    """Adds the measures of each label's mask to its row, or else why it cannot be used."""
    cases = [case for case in rows if case.mask is not None and not isinstance(case, Detection)]
    with label_map_reader() as read:

        def check(number: int, image: Image | InputError) -> None:
            row = rows[cases[number]]
            if isinstance(image, InputError):  # the check of the labels says so
                return
            try:
                label_map = read(cases[number], image)
            except InputError as error:
                row |= {
                    "status": "error",
                    "notes": row["notes"] + _notes([str(error)], [cases[number]]),
                }
                return
            sizes = zip(label_map.structures, measure_label_map(label_map), strict=True)
            row["measures"] = [
                f"{structure.name}: " + ", ".join(f"{t} {size:.4g}" for t, size in own.items())
                for structure, own in sizes
            ]

        map_images(check, cases, progress, "reading masks")


def _compared(comparison: MaskComparison) -> dict[str, Any]:
    """A line for each structure, and the lowest Dice to sort by."""
    agreements, measures = comparison.agreements, comparison.measures
    lines = []
    for name in dict.fromkeys([*agreements, *measures]):
        facts = [f"Dice {agreements[name].dice:.3f}"] if name in agreements else []
        for title, (true, found) in measures.get(name, {}).items():
            facts.append(f"{title} {found:.4g} (true {true:.4g})")
        lines.append(f"{name}: {', '.join(facts)}")
    row: dict[str, Any] = {"measures": lines} if lines else {}
    if agreements:
        row["dice"] = round(min(one.dice for one in agreements.values()), 4)
    return row


def _notes(problems: Iterable[str], cases: Iterable[Case]) -> list[str]:
    """Problems with these cases' masks, without the folders, since the page may be passed on."""
    files = [file for case in cases for file in (case.mask, case.image) if isinstance(file, Path)]
    notes = [problem for problem in problems if problem]
    for file in files:
        notes = [note.replace(str(file), file.name) for note in notes]
    return notes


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


def _pictures(
    image: Image | InputError, case: Case, truth: Case | None, read: LabelMapReader
) -> dict[str, Any]:
    is_found = case is not truth and (truth or isinstance(case, Detection))
    cases = {"found" if is_found else "true": case} | ({"true": truth} if truth else {})
    try:
        if isinstance(image, InputError):
            raise image
        label_maps, problems = label_maps_of(image, cases, read)
        views = views_of(image, cases, _SIDE[image.dim], label_maps)
    except InputError as error:
        return {"undrawn": case.without_name(str(error))}
    return {
        "views": [_encoded(view) for view in views],
        "undrawn": "; ".join(_notes(problems, cases.values())),
    }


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
    outlines = {
        role: [line.round(1).ravel().tolist() for line in lines]
        for role, lines in view.outlines.items()
    }
    picture = {"jpeg": jpeg, "side": len(view.pixels), "name": view.name}
    return picture | {"overlays": overlays, "outlines": outlines}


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
