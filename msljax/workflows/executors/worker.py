"""The program of a worker process. It reads a function, then tasks, and writes their results.

It is run by its path, since its package imports JAX, which must come after the set-up in `main`.
"""

import os
import pickle
import queue
import sys
import threading
import traceback

from msljax.workflows.startup import collect_garbage_rarely


def main() -> None:
    """Serves the parent until it closes the pipe or dies."""
    collect_garbage_rarely()
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints is no reply
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(messages,), daemon=True).start()
    function = None
    while True:
        result = error = None
        try:
            if function is None:
                function = pickle.loads(messages.get())
            else:
                result = function(pickle.loads(messages.get()))
        except Exception as raised:
            raised.add_note(f"In a worker process:\n{traceback.format_exc()}")
            error = raised
        pickle.dump((result, error), replies)
        replies.flush()


def _listen(messages: queue.SimpleQueue[bytes]) -> None:
    """Also ends the process, even in the middle of a task, so that it never outlives its parent."""
    try:
        while True:
            messages.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
