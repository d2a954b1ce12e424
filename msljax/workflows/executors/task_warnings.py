"""Recording the warnings of tasks that run side by side on a worker's threads.

`warnings.catch_warnings` swaps the state of the whole process, so overlapping uses take each
other's warnings and restore the wrong state. Here all running tasks share one use of it.
"""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

Recorded: TypeAlias = tuple[str, type[Warning]]
"""A warning's text, and its nearest built-in category, which any process can unpickle."""

_lock = threading.Lock()
_catching = contextlib.ExitStack()
_by_thread: dict[int, list[Recorded]] = {}


@contextlib.contextmanager
def recorded_warnings() -> Iterator[list[Recorded]]:
    """Gathers this thread's warnings in place of showing them."""
    thread = threading.get_ident()
    with _lock:
        if not _by_thread:
            _catching.enter_context(warnings.catch_warnings(action="always", category=UserWarning))
            warnings.showwarning = functools.partial(_record, warnings.showwarning)
        _by_thread[thread] = []
    try:
        yield _by_thread[thread]
    finally:
        with _lock:
            del _by_thread[thread]
            if not _by_thread:
                _catching.close()


def _record(
    show: Callable[..., None], message: Warning | str, category: type[Warning], *origin: Any
) -> None:
    if (recorded := _by_thread.get(threading.get_ident())) is None:
        show(message, category, *origin)
    else:
        built_in = next(base for base in category.__mro__ if base.__module__ == "builtins")
        recorded.append((str(message), built_in))
