"""Which recordings must stay together: those that share a file's bytes, its decoded audio, or a group."""

from collections.abc import Sequence
from dataclasses import dataclass

from synthkit.banks.bank import Bank
from synthkit.banks.index import Recording
from synthkit.banks.spans import Scan

_GROUP = "\0"
"""Before a group's name. The least key names a unit, so a group does and not one of its files."""


@dataclass(slots=True, eq=False)
class Unit:
    """One independent recording."""

    name: str
    recordings: list[Recording]
    split: str | None = None
    position: float | None = None
    """From 0 to 1, if the split is automatic."""
    borrowed: bool = False


def units_of(banks: Sequence[Bank]) -> dict[Recording, Unit]:
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while key in parent:
            above = parent[key]
            parent[key] = parent.get(above, above)
            key = above
        return key

    def join(first: str, second: str) -> None:
        least, other = sorted((root(first), root(second)))
        if least != other:
            parent[other] = least

    first_with: dict[str, str] = {}
    for bank in banks:
        for recording, probe in bank.probes.items():
            if recording.group:
                join(_GROUP + recording.group, probe.identity)
            if isinstance(probe.whole, Scan):
                twin = first_with.setdefault(probe.whole.content, probe.identity)
                if twin != probe.identity:
                    join(twin, probe.identity)
    by_name: dict[str, Unit] = {}
    units = {}
    for bank in banks:
        for recording, probe in bank.probes.items():
            if unit := by_name.get(name := root(probe.identity)):
                unit.recordings.append(recording)
            else:
                unit = by_name[name] = Unit(name.removeprefix(_GROUP), [recording])
            units[recording] = unit
    return units
