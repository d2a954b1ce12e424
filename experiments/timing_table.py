"""Times every feature in Python and on the command line, on a small input and on ten times that.

    python -m experiments.timing_table [--output=runs/timing --rows=REGEX]

The inputs are phantoms. Training has the tests' short settings and is timed once, compiling
included. Everything else is the better of two runs, and commands keep their compiled programs.
"""

import functools
import re
import timeit
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from absl import app, flags, logging

import msljax
from experiments.commands import command, keeping_programs, python
from experiments.printing import print_table
from experiments.timing_inputs import CASES, FORMATS, VOXELS, write_inputs
from msljax.io.images.reading import image_of
from msljax.methods.settings import as_text
from tests.quick_settings import SETTINGS

OUTPUT = flags.DEFINE_string("output", "runs/timing", "For inputs and models, which are reused.")
ROWS = flags.DEFINE_string("rows", "", "Only rows whose title has this pattern.")

_FACTORS = (1, 10)
_MODELS = [(method, 2) for method in SETTINGS] + [("auto", 3)]
_STARTS = 7


class Row(NamedTuple):
    """A feature, the input that grows, and its work in Python and as a command's words."""

    title: str
    grows: str
    call: Callable[[], object]
    words: tuple[object, ...]


def model_path(method: str, dim: int, factor: int = 1) -> Path:
    """Where the training rows leave a model. Those of the small inputs serve all other rows."""
    return Path(OUTPUT.value) / str(factor) / f"{method}-{dim}D.model"


@functools.cache
def model(method: str, dim: int) -> msljax.Model:
    """That model."""
    return msljax.load(model_path(method, dim))


def as_flags(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Nested settings for the command line."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from as_flags(value, f"{prefix}{name}.")
        else:
            yield f"--set={prefix}{name}={as_text(value)}"


def training_row(folder: Path, method: str, dim: int) -> Row:
    """Training, with nothing compiled."""
    table, path = folder / f"{dim}D.csv", model_path(method, dim, int(folder.name))

    def train() -> None:
        jax.clear_caches()
        msljax.train(table, method=method, settings=SETTINGS[method])

    words = "train", table, f"--model={path}", f"--method={method}", "--overwrite"
    words += tuple(as_flags(SETTINGS[method]))
    return Row(f"train `{method}`, {dim}D", f"{CASES[dim]} cases", train, words)


def detection_row(title: str, grows: str, table: Path, method: str = "auto", dim: int = 2) -> Row:
    """From the files of a table to their detections."""
    words = "detect", table, f"--model={model_path(method, dim)}", "--overwrite"
    words += (f"--output={table.with_suffix(f'.{method}.csv')}",)

    def detect() -> None:
        list(msljax.detect_all(model(method, dim), msljax.read_cases(table)))

    return Row(title, grows, detect, words)


def rows(folder: Path) -> Iterator[Row]:
    """All rows for one size of input. Later ones use what earlier ones wrote."""
    voxels = {dim: f"{count / 1e6:g} M voxels" for dim, count in VOXELS.items()}
    cases = {dim: f"{count} cases" for dim, count in CASES.items()}
    for method, dim in _MODELS:
        yield training_row(folder, method, dim)
    for method, dim in _MODELS:
        title = f"detect `{method}`, {dim}D"
        yield detection_row(title, cases[dim], folder / f"{dim}D.csv", method, dim)
        if method != "auto":
            yield detection_row(title, voxels[dim], folder / "png.csv", method)
    for dim, suffixes in FORMATS.items():
        for suffix in suffixes:
            table = folder / f"{suffix}.csv"
            yield detection_row(f"read and detect {suffix}", voxels[dim], table, dim=dim)

    for grows, name, dim in (cases[2], "2D", 2), (voxels[3], "nii", 3):
        table, found = folder / f"{name}.csv", folder / f"{name}.auto.csv"

        def crop(found: Path = found) -> None:
            for case in msljax.read_cases(found):
                msljax.crop(image_of(case), case.pose)

        words = *detection_row("", "", table, dim=dim).words, f"--crops={folder / 'crops' / name}"
        yield Row("crops", grows, crop, words)
        page = folder / "report.html"
        report = functools.partial(msljax.report, found, page, truth=table, overwrite=True)
        words = "report", found, f"--truth={table}", f"--output={page}", "--overwrite"
        yield Row("report", grows, report, words)

    pairs = {
        cases[2]: (folder / "2D", folder / "masks"),
        voxels[3]: (folder / "volume", folder / "volume-mask"),
    }
    for grows, pair in pairs.items():
        words = "label", *pair, f"--output={folder / 'labelled.csv'}", "--overwrite"
        yield Row("label", grows, functools.partial(msljax.label, *pair), words)
    tables = folder / "2D.csv", folder / "2D.auto.csv"
    evaluate = functools.partial(msljax.evaluate, *tables)
    yield Row("evaluate", cases[2], evaluate, ("evaluate", *tables))
    path = model_path("auto", 2, int(folder.name))
    yield Row("load; `info`", cases[2], functools.partial(msljax.load, path), ("info", path))


def seconds(row: Row) -> tuple[float, float]:
    """In Python and as a command."""
    trains = row.words[0] == "train"
    repeat, kept = (1, {}) if trains else (2, keeping_programs(Path(OUTPUT.value)))
    whole = min(command(*row.words, **kept).seconds for _ in range(repeat))
    return min(timeit.repeat(row.call, number=1, repeat=repeat)), whole


def print_starts(folder: Path) -> None:
    """The times of whole processes that have next to nothing to do, taken by turns."""
    starts = {
        "`import jax`": ("-c", "import jax"),
        "`import msljax`": ("-c", "import msljax"),
        "`msljax --help`": ("-m", "msljax", "--help"),
    }
    for dim, more in (2, ["--spacing=1.6"]), (3, []):
        file = min((folder / f"{dim}D").iterdir())
        words = "detect", file, f"--model={model_path('auto', dim)}", "--overwrite", *more
        title = f"A second `msljax detect`, one {''.join(file.suffixes)}"
        starts[title] = "-m", "msljax", *words, f"--output={folder / 'one.csv'}"
    kept = keeping_programs(Path(OUTPUT.value))
    turns = [[python(*words, **kept).seconds for words in starts.values()] for _ in range(_STARTS)]
    times = [min(own) for own in zip(*turns, strict=True)]
    table = [(title, time, time / times[0]) for title, time in zip(starts, times, strict=True)]
    print_table(["Start-up", "s", "× `import jax`"], table)


def main(_: list[str]) -> None:
    """Prints the seconds for the small and the large input, and their ratio."""
    logging.set_verbosity(logging.WARNING)  # Orbax is talkative
    folders, table = [Path(OUTPUT.value).resolve() / str(factor) for factor in _FACTORS], []
    for folder in folders:
        if not folder.exists():
            write_inputs(folder, int(folder.name))
    for small, large in zip(*map(rows, folders), strict=True):
        if re.search(ROWS.value, small.title):
            times = zip(seconds(small), seconds(large), strict=True)
            cells = [
                f"{first:.3g} → {second:.3g} ({second / first:.1f} ×)" for first, second in times
            ]
            table.append([small.title, small.grows, *cells])
    print_table(["Feature", "The small input", "Python, s", "Command, s"], table)
    if re.search(ROWS.value, "start-up"):
        print_starts(folders[0])


if __name__ == "__main__":
    app.run(main)
