"""Holding Ctrl-C back while something is written."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Delivers Ctrl-C only at the end. Orbax's threads would otherwise die with tracebacks."""
    if threading.current_thread() is not threading.main_thread():
        yield  # signals never reach this thread
        return
    received = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if received:
        signal.raise_signal(signal.SIGINT)
