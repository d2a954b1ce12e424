"""Progress on stderr, and tables of figures as text."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import rich.console
import rich.progress

from msljax.errors import with_flags
from msljax.progress import Progress

_SECONDS_BETWEEN_LINES = 15
_ENOUGH_TO_JUDGE = 0.03
_STATISTICS = {"mean": "mean", "std": "std", "median": "median", "worst10": "worst 10%"}


def say(message: str) -> None:
    """Tells the user something that is not a result."""
    print(with_flags(message), file=sys.stderr, flush=True)


def say_backend() -> None:
    """Names the device that JAX computes on."""
    device = jax.devices()[0]
    kind = "" if device.device_kind == device.platform else f" ({device.device_kind})"
    say(f"backend: {device.platform}{kind}")


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """A bar with the time left on a terminal, and a line now and then in a log."""
    console = rich.console.Console(stderr=True)
    columns = "{task.description}", rich.progress.BarColumn(), "{task.fields[state]}"
    began = printed = time.monotonic()
    first = last = Progress("", math.inf)

    with rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        row = bar.add_task("starting", total=1, state="")

        def show(progress: Progress) -> None:
            nonlocal began, printed, first, last
            now = time.monotonic()
            if progress.task == last.task and last.done <= progress.done < min(last.done + 1e-3, 1):
                return  # thousands of images a second would each redraw the bar
            if progress.done < last.done:  # a new phase; its first piece may include compiling
                began, first = now, progress
            state = f"{progress.done:.0%}"
            if (gained := progress.done - first.done) >= _ENOUGH_TO_JUDGE and progress.done < 1:
                if progress.items:
                    state += f", {gained * progress.items / (now - began):.1f} images/s"
                state += f", about {duration((now - began) * (1 - progress.done) / gained)} left"
            bar.update(row, description=progress.task, completed=progress.done, state=state)
            if bar.disable and (
                progress.task != last.task or now - printed > _SECONDS_BETWEEN_LINES
            ):
                say(f"{progress.task}: {state}")
                printed = now
            last = progress

        yield show


def duration(seconds: float) -> str:
    """As people say it."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def error_table(summary: Mapping[str, Any]) -> str:
    """The figures of `msljax.evaluate`."""
    unit = summary["unit"]
    rows = {
        f"{n} ({'deg' if n == 'angle' else unit})": summary[n]
        for n in ("center", "corner", "angle", "size")
    }
    rows |= {f"landmark {name} ({unit})": row for name, row in summary["landmarks"].items()}
    for name, figures in summary.get("structures", {}).items():
        titles = {"dice": "Dice", "surface": f"surface ({unit})", "hd95": f"hd95 ({unit})"}
        rows |= {f"structure {name}: {titles[k]}": figures[k] for k in titles if k in figures}
        rows |= {f"structure {name}: {title}": row for title, row in figures["measures"].items()}
    width = max(map(len, rows))
    lines = ["error".ljust(width) + "".join(f"{title:>11}" for title in _STATISTICS.values())]
    for name, row in rows.items():
        decimals = 3 if name.endswith(": Dice") else 2
        cells = "".join(f"{row[key]:11.{decimals}f}" for key in _STATISTICS)
        bias = f"   bias {row['bias_percent']:+.1f}%" if "bias_percent" in row else ""
        lines.append(name.ljust(width) + cells + bias)
    unanswered = f" ({summary['unanswered']} without an answer)" if summary["unanswered"] else ""
    return "\n".join([*lines, f"misses: {summary['misses']} of {summary['cases']}{unanswered}"])
