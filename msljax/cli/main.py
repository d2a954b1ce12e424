"""Dispatches to a command, and turns a user's mistake into one message and an exit status."""

import collections
import contextlib
import importlib
import itertools
import os
import sys
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from absl import flags

import msljax
from msljax.errors import InputError, with_flags
from msljax.workflows.startup import collect_garbage_rarely

COMMANDS = ("demo", "label", "train", "detect", "evaluate", "report", "info")

_HELP = {"-h", "-help", "--help", "--helpfull"}
_FAILED, _INTERRUPTED = 2, 130


def launch() -> NoReturn:
    """The `msljax` program: `main` in a process of its own."""
    collect_garbage_rarely()
    status = main()
    # Every output is closed by now. Taking JAX's programs apart would add a tenth to a short run.
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if all was done, 1 if some rows are errors, and 2 if nothing could be done."""
    words = list(sys.argv[1:] if argv is None else argv)
    if words == ["--version"]:
        print(f"msljax {msljax.__version__}")
        return 0
    if not words or words[0] in {"help", *_HELP}:
        print(_overview(), file=sys.stdout if words else sys.stderr)
        return 0 if words else _FAILED
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _run(words[0], words[1:])
    except flags.Error as error:
        print(f"error: {error}; see `msljax {words[0]} --help`", file=sys.stderr)
    except InputError as error:
        print(textwrap.indent(with_flags(str(error)), "error: "), file=sys.stderr)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        print(f"error: out of memory{cause}; free some, or raise its limit", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED
    return _FAILED


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"warning: {with_flags(str(message))}", file=sys.stderr)


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"msljax.cli.{name}")


def _run(name: str, words: list[str]) -> int:
    if name not in COMMANDS:
        raise InputError(f"there is no command {name!r}; choose from: {', '.join(COMMANDS)}")
    command, options = _command(name), flags.FlagValues()
    command.define(options)
    if _HELP & set(words):
        print(_help(command, options))
        return 0
    arguments = options([name, *words])[1:]
    _refuse_repeats(words, options)
    if len(arguments) not in command.ARGUMENTS:
        raise InputError(f"got {len(arguments)} arguments; the usage is: msljax {command.USAGE}")
    for required in getattr(command, "REQUIRED", ()):
        if not options[required].value:
            raise InputError(f"--{required} is required; the usage is: msljax {command.USAGE}")
    return int(command.run(arguments, options))


def _refuse_repeats(words: list[str], options: flags.FlagValues, where: str = "") -> None:
    """A repeated flag keeps only its last value, which is wanted just to override a flag file."""
    counts: collections.Counter[str] = collections.Counter()
    rest = itertools.takewhile(lambda word: word != "--", words)
    for word in rest:
        name, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or (name in options and options[name].boolean):
            continue
        if name == "flagfile":
            file = Path(value if equals else next(rest)).expanduser()
            lines = [line.strip() for line in file.read_text().splitlines()]
            own = [line for line in lines if not line.lstrip("-").startswith("flagfile")]
            _refuse_repeats(own, options, f" in {file}")
        elif name in options and not isinstance(options[name], flags.MultiFlag):
            counts[name] += 1
    for name, count in counts.items():
        if count > 1:
            is_list = isinstance(options[name].parser, flags.BaseListParser)
            remedy = "give it once" + (", with commas between its values" if is_list else "")
            raise InputError(f"--{name} is given {count} times{where}; {remedy}")


def _overview() -> str:
    lines = [f"  {name:<10}{_command(name).__doc__}" for name in COMMANDS]
    return "\n".join(
        [
            "msljax finds an anatomical object's box and landmarks in 2D and 3D medical images.\n",
            "usage: msljax COMMAND [ARGUMENTS] [FLAGS]\n",
            *lines,
            "\n`msljax COMMAND --help` lists a command's flags.",
        ]
    )


def _help(command: ModuleType, options: flags.FlagValues) -> str:
    entries = {name: options[name].help for name in options}
    entries["flagfile"] = "Read more flags from this file, one on each line."
    lines = [
        textwrap.fill(f"  --{name:<14}{text}", 100, subsequent_indent=" " * 18)
        for name, text in entries.items()
    ]
    return "\n".join([f"{command.__doc__}\n\nusage: msljax {command.USAGE}\n", *lines])
