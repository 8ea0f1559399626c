"""What an audit checked, measured and found, and which sources each split uses."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Any, Literal, Self

from synthkit.banks.copies import copy_groups
from synthkit.banks.scan import FingerprintedFile
from synthkit.plan import Decibels, Seconds
from synthkit.runtime.workers import Workers

Check = Literal["files", "agreement", "clipping", "splits", "stems", "snr", "polyphony", "labels", "replay"]

CHECKS: dict[Check, str] = {
    "files": "Every clip is present and whole",
    "agreement": "Tables, text files and JAMS agree",
    "clipping": "Nothing clips",
    "splits": "No source is in two splits",
    "stems": "Stems sum to the mix",
    "snr": "Levels are as stated",
    "polyphony": "Polyphony is within its limit",
    "labels": "Labels are true to the sound",
    "replay": "Rendering again gives the same clip",
}


@dataclass(frozen=True, slots=True)
class Violation:
    """One breach: the check that found it, the clip, and the cause in words."""

    check: Check
    clip: str
    """Or the file, if the breach is of no one clip."""
    cause: str


@dataclass
class Audit:
    """What `audit` checked, measured and found. `to_data` gives the same as the command's `--json`."""

    generator: Literal["synthkit", "scaper"]
    clips: int = 0
    checked: Counter[Check] = field(default_factory=Counter)
    """How many clips each check was made on."""
    not_applicable: set[Check] = field(default_factory=set)
    """What the dataset does not promise, such as that its only split shares nothing with another."""
    breaches: list[Violation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be checked, and why."""
    level_errors: list[Decibels] = field(default_factory=list, repr=False)
    polyphony: Counter[int] = field(default_factory=Counter)
    labelled: Seconds = 0.0
    silent: Seconds = 0.0
    directions: int = 0
    """In spatial audio, how many directions were compared with their sound."""

    @property
    def not_checked(self) -> list[Check]:
        """The checks that apply, and could be made on no clip."""
        settled = self.not_applicable.union(each.check for each in self.breaches)
        return [name for name in CHECKS if not self.checked[name] and name not in settled]

    @property
    def passed(self) -> bool:
        """Whether every check that applies was made, and found no problem."""
        return not self.breaches and not self.not_checked

    def breach(self, check: Check, file: str, cause: str) -> None:
        self.breaches.append(Violation(check, file, cause))

    def to_data(self) -> dict[str, Any]:
        counts, errors = Counter(each.check for each in self.breaches), list(map(abs, self.level_errors))
        return {
            "passed": self.passed,
            "generator": self.generator,
            "clips": self.clips,
            "checks": {name: {"clips": self.checked[name], "breaches": counts[name]} for name in CHECKS},
            "not_checked": self.not_checked,
            "not_applicable": [name for name in CHECKS if name in self.not_applicable],
            "measured": {
                "events": len(errors),
                "mean_snr_error": fmean(errors) if errors else None,
                "worst_snr_error": max(errors, default=None),
                "clips_by_polyphony": {str(most): clips for most, clips in sorted(self.polyphony.items())},
                "labelled_seconds": self.labelled,
                "silent_share": self.silent / self.labelled if self.labelled else None,
                **({"directions": self.directions} if self.directions else {}),
            },
            "breaches": [asdict(each) for each in self.breaches],
            "notes": self.notes,
        }


@dataclass(slots=True)
class _SplitUse:
    """One split's use of a source: how far it reaches, and the clips that reach so far."""

    key: Hashable
    name: str
    split: str
    start: tuple[Seconds, str]
    end: tuple[Seconds, str]

    def shared_with(self, other: Self, alias: str) -> Violation:
        cause = f"{self.name} is in {self.split!r}, and in {other.split!r} too ({other.start[1]}{alias})"
        return Violation("splits", self.end[1], cause)


class SourceUses:
    def __init__(self) -> None:
        self._uses: dict[Hashable, dict[str, _SplitUse]] = {}

    def add(
        self, key: Hashable, name: str, split: str, clip: str, start: Seconds = 0.0, end: Seconds = math.inf
    ) -> None:
        """Sources with one `key` are the same. Splits may share one only if they keep to their own parts."""
        new = _SplitUse(key, name, split, (start, clip), (end, clip))
        use = self._uses.setdefault(key, {}).setdefault(split, new)
        use.start, use.end = min(use.start, new.start), max(use.end, new.end)

    def copy_breaches(self, files: Mapping[Any, FingerprintedFile], workers: Workers) -> Iterator[Violation]:
        """Sources that splits share as copies of any kind. `files` has the file of each key that has one."""
        keys = [key for key in files if key in self._uses]
        for family in copy_groups([files[key] for key in keys], workers):
            firsts: dict[str, _SplitUse] = {}
            for use in (use for at in family for use in self._uses[keys[at]].values()):
                firsts.setdefault(use.split, use)
            for use, other in combinations(firsts.values(), 2):
                if use.key != other.key:
                    yield use.shared_with(other, f", as its copy {other.name}")

    def breaches(self) -> Iterator[Violation]:
        for splits in self._uses.values():
            for use, other in combinations(sorted(splits.values(), key=lambda use: use.start), 2):
                if other.start[0] < use.end[0]:
                    yield use.shared_with(other, "" if other.name == use.name else f", as {other.name}")
