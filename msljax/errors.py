"""The one exception that bad input raises."""

import re
from collections.abc import Sequence

_OPTION = re.compile(r"`(\w+)=([^`\s]*)`")


class InputError(ValueError):
    """A file, table, option or model that cannot be used. The message names cause and remedy.

    Attributes:
      reason: a stable code, written to the `reason` column of an `error` row.
    """

    def __init__(self, message: str, reason: str = "invalid_input") -> None:
        super().__init__(message)
        self.reason = reason


def raise_if_any(problems: Sequence[str]) -> None:
    """Raises one `InputError` with a line for each problem, so all can be mended at once."""
    if problems:
        raise InputError("\n".join(problems))


def with_flags(message: str) -> str:
    """A message for the command line: the library writes options as `name=` or `name=value`."""
    return _OPTION.sub(
        lambda m: f"--{m[1]}" + (f"={m[2]}" if m[2] not in ("", "True") else ""), message
    )
