"""Flags and checks that several commands share."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

from absl import flags

from msljax.errors import InputError
from msljax.io.files import check_output, resolved


def define_spacing(options: flags.FlagValues) -> None:
    """Declares --spacing."""
    flags.DEFINE_float(
        "spacing", None, "mm per pixel, for files that hold none.", flag_values=options
    )
    flags.register_validator(
        "spacing", lambda mm: mm is None or 0 < mm < math.inf, "it must be above 0", options
    )


def check_file_output(
    output: Path, inputs: Iterable[str], overwrite: bool, suffix: str = ".csv"
) -> None:
    """Raises `InputError` now if the file may not or cannot be written later."""
    if output.is_dir() or str(resolved(output)) in map(os.path.realpath, inputs):
        raise InputError(f"--output={output} is a folder or an input; name a new file")
    if output.suffix.lower() != suffix:
        raise InputError(f"--output={output} must be a {suffix} file")
    check_output(output, overwrite)
