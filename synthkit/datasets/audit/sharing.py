"""Finding sources that two splits use."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from synthkit.banks.copies import families
from synthkit.banks.scan import Heard
from synthkit.datasets.audit.findings import Breach
from synthkit.plan import Seconds
from synthkit.workers import Workers


@dataclass(slots=True)
class _Use:
    """One split's use of a source: how far it reaches, and the clips that reach so far."""

    name: str
    start: tuple[Seconds, str]
    end: tuple[Seconds, str]


class Uses:
    def __init__(self) -> None:
        self._uses: dict[Hashable, dict[str, _Use]] = {}

    def add(
        self, key: Hashable, name: str, split: str, clip: str, start: Seconds = 0.0, end: Seconds = math.inf
    ) -> None:
        """Sources with one `key` are the same. Splits may share one only if they keep to their own parts."""
        use = self._uses.setdefault(key, {}).setdefault(split, _Use(name, (start, clip), (end, clip)))
        use.start, use.end = min(use.start, (start, clip)), max(use.end, (end, clip))

    def copy_breaches(self, files: Mapping[Any, Heard], workers: Workers) -> Iterator[Breach]:
        """Sources that splits share as copies of any kind. `files` has the file of each key that has one."""
        keys = [key for key in files if key in self._uses]
        for family in families([files[key] for key in keys], workers):
            firsts: dict[str, tuple[int, _Use]] = {}
            for at in family:
                for split, use in self._uses[keys[at]].items():
                    firsts.setdefault(split, (at, use))
            for (split, (at, use)), (other_split, (other_at, other)) in combinations(firsts.items(), 2):
                if at != other_at:
                    copy = f"({other.start[1]}, as its copy {other.name})"
                    cause = f"{use.name} is in {split!r}, and in {other_split!r} too {copy}"
                    yield Breach("splits", use.end[1], cause)

    def breaches(self) -> Iterator[Breach]:
        for splits in self._uses.values():
            ordered = sorted(splits.items(), key=lambda each: each[1].start)
            for (split, use), (other_split, other) in combinations(ordered, 2):
                if other.start[0] < use.end[0]:
                    alias = "" if other.name == use.name else f", as {other.name}"
                    cause = (
                        f"{use.name} is in {split!r}, and in {other_split!r} too ({other.start[1]}{alias})"
                    )
                    yield Breach("splits", use.end[1], cause)
