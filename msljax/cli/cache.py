"""Keeping compiled programs between runs of the command line."""

import contextlib
import platform
from pathlib import Path

_MOST_BYTES = 2**29


def cache_folder() -> Path | None:
    """A private folder of the user, unless JAX has been given a folder or told to keep none.

    It holds machine code, so nobody else may write to it, and each host has its own.
    """
    import jax
    import platformdirs

    given = jax.config.values
    if not given["jax_enable_compilation_cache"]:
        return None
    if named := given["jax_compilation_cache_dir"]:
        return None if "://" in named else Path(named)
    with contextlib.suppress(OSError):  # without a home to write to, programs are compiled anew
        root = platformdirs.user_cache_path("msljax")
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        root.chmod(0o700)  # fails if the folder is another user's
        return root / f"compiled-{platform.node()}"
    return None


def keep_compiled_programs() -> None:
    """Has JAX keep what it compiles in `cache_folder`."""
    import jax

    if not jax.config.values["jax_compilation_cache_dir"] and (folder := cache_folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
