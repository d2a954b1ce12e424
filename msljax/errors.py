"""The one exception that bad input raises."""

from collections.abc import Sequence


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
