"""Keeping compiled programs between runs of the command line."""

import contextlib
import platform

_MOST_BYTES = 2**29


def keep_compiled_programs() -> None:
    """In a private folder of the user, unless JAX has been given a folder or told to keep none.

    The cache holds machine code, so nobody else may write to it, and each host has its own.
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
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
