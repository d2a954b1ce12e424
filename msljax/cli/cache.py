"""Keeping compiled programs between runs of the command line, in JAX's persistent cache."""

import contextlib
import platform

_MOST_BYTES = 2**29
_LEAST_COMPILE_SECONDS = 0.2


def use_compilation_cache() -> None:
    """Gives JAX a private folder of the user's, unless it has one or was told to keep nothing.

    The folder holds machine code, so nobody else may write to it, and each host has its own.
    """
    import jax
    import platformdirs

    given = jax.config.values
    if given["jax_compilation_cache_dir"] or not given["jax_enable_compilation_cache"]:
        return
    with contextlib.suppress(OSError):  # without a home to write to, programs are compiled anew
        root = platformdirs.user_cache_path("msljax")
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        root.chmod(0o700)  # fails if the folder is another user's
        jax.config.update("jax_compilation_cache_dir", str(root / f"compiled-{platform.node()}"))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_COMPILE_SECONDS)
