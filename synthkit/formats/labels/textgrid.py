"""Praat's TextGrid, in its long and its short text form.

Both hold the same numbers and quoted texts in the same order, and all else in them is comment. Every count is
checked, so that a file that was cut short is an error.
"""

import codecs
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from synthkit.errors import SynthkitError
from synthkit.plan import Seconds
from synthkit.runtime.files import read_text, taking_apart

_TOKEN = re.compile(r'"((?:[^"]|"")*+)"|![^\n]*|(?<![^\s=])([-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?)(?!\S)')
_TIMES_PER_ENTRY = {"IntervalTier": 2, "TextTier": 1}


class Tier(NamedTuple):
    name: str
    entries: list[tuple[int, Seconds, Seconds, str]]
    """The number, start, end and text of each interval or point that has a text."""


def read_tiers(path: Path) -> list[Tier]:
    with taking_apart(path, "a whole TextGrid saved as a text file"):
        # Praat saves as UTF-16 as soon as a text is not ASCII.
        content = path.read_bytes() if path.is_file() else b""
        is_wide = content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE))
        text = unicodedata.normalize("NFC", content.decode("utf-16") if is_wide else read_text(path))
        tokens = [match for match in _TOKEN.finditer(text) if match.lastindex][::-1]

        def take(kind: int) -> str:
            if not tokens or tokens[-1].lastindex != kind:
                line = text.count("\n", 0, tokens[-1].start() if tokens else None) + 1
                raise ValueError(f"expected {'a quoted text' if kind == 1 else 'a number'} on line {line}")
            return tokens.pop()[kind].replace('""', '"').strip()

        if not take(1).startswith("ooTextFile") or take(1) != "TextGrid":
            raise SynthkitError(f"{path}: not a TextGrid; in Praat, choose 'Save as text file'")
        *_, count = (take(2) for _ in range(3))
        tiers = []
        for _ in range(int(count)):
            kind, name, _, _, size = take(1), take(1), take(2), take(2), take(2)
            tiers.append(Tier(name, []))
            for number in range(1, int(size) + 1):
                times = [float(take(2)) for _ in range(_TIMES_PER_ENTRY[kind])]
                if label := take(1):
                    tiers[-1].entries.append((number, times[0], times[-1], label))
        if tokens:
            raise ValueError("it holds more than its counts say")
    return tiers
