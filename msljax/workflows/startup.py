"""What a process of msljax's own sets before it imports JAX."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def collect_garbage_rarely() -> None:
    """Shortens the start, since importing JAX makes many objects and little garbage."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
