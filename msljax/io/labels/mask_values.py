"""The text of `mask_values`, which picks, names and merges a mask's structures.

Commas separate structures. Each is `NAME=` if it is given a name, and then its values, segment
names or colours, joined by `+`. So "rv=1,lv=2+3" and "Left lung,Tumour" are two structures each.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msljax.errors import InputError

_FORM = "write it as in 2,3 or rv=1,lv=2+3"


class Selection(NamedTuple):
    """One structure of `mask_values`.

    Attributes:
      name: as it was given, or else made of the words. It is safe in a column's title.
      words: the values, segment names or colours that are merged into it.
    """

    name: str
    words: tuple[str, ...]


def parse_mask_values(text: str, segment_names: Iterable[str] = ()) -> list[Selection]:
    """The structures in the order of the text. One that is simply repeated counts once.

    Args:
      text: it may be empty.
      segment_names: each is read as one word, even if it holds a comma, `+` or `=`.

    Raises:
      InputError: the text is malformed, or uses a name or a value for two structures.
    """
    selections: list[Selection] = []
    name, words = "", list[str]()
    for word, separator in _tokens(text, segment_names):
        if separator == "=" and word and not (name or words):
            name = word
        elif separator != "=" and word:
            words.append(word)
        elif separator in ("=", "+") or name or words:
            raise InputError(f"`mask_values`: cannot read {text!r}; {_FORM}")
        if separator in (",", "") and words:
            selections.append(Selection(safe_name(name or "_".join(words)), tuple(words)))
            name, words = "", []
    selections = list(dict.fromkeys(selections))
    # Without the mask, a repeated word may be a piece of two segments' names, such as LV in LV+RV.
    used = (word for selection in selections for word in dict.fromkeys(selection.words))
    if word := _repeated(filter(str.isdecimal, used)):
        raise InputError(f"`mask_values`: {word} is in two structures of {text!r}; keep it in one")
    if name := _repeated(selection.name for selection in selections):
        raise InputError(f"`mask_values`: {text!r} names two structures {name}; merge them with +")
    return selections


def words_of(text: str, segment_names: Iterable[str] = ()) -> list[str]:
    """The values, segment names or colours of all structures, which together are the object."""
    return [word for one in parse_mask_values(text, segment_names) for word in one.words]


def safe_name(text: str) -> str:
    """A name of letters, digits, `_` and `-`, which can stand in a title and in `mask_values`."""
    return re.sub(r"[^\w-]+", "_", text).strip("_") or "structure"


def _tokens(text: str, segment_names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each word with the separator after it, which is empty at the end."""
    whole = sorted((name.strip() for name in segment_names), key=len, reverse=True)
    word = "|".join([*map(re.escape, whole), "[^,+=]*"])
    for match in re.finditer(rf"\s*({word})\s*([,+=]|\Z)", text, re.IGNORECASE):
        # A column of numbers with empty cells comes back from pandas with "2.0" for "2".
        yield re.sub(r"^(-?\d+)\.0+$", r"\1", match[1].strip()), match[2]


def _repeated(words: Iterable[str]) -> str:
    """The first word that occurs twice in any capitalisation, or ""."""
    seen = set()
    for word in words:
        if word.lower() in seen:
            return word
        seen.add(word.lower())
    return ""
