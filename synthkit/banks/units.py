"""Which recordings must stay together: those that share a group or audio, or whose names or columns are kin."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from synthkit.banks.bank import Bank
from synthkit.banks.copies import Copy
from synthkit.banks.index import Recording
from synthkit.banks.spans import Probe, Scan

_GROUP, _KIN = "\0", "\1"
"""Before a group's name. The least key names a unit, so a group does and not one of its files."""
Link = tuple[str, str, str]
"""The kind of a bond, and the two keys that it joins."""


@dataclass(slots=True, eq=False)
class Unit:
    """One independent recording."""

    name: str
    recordings: list[Recording]
    split: str | None = None
    position: float | None = None
    """From 0 to 1, if the split is automatic."""
    borrowed: bool = False
    bonds: frozenset[str] = frozenset()
    """What joined its files: `identical`, `group`, `columns`, `names` or `audio`."""


class Joined:
    """Keys in sets, each of which is known by its least key."""

    def __init__(self) -> None:
        self._parent: dict[str, str] = {}

    def root(self, key: str) -> str:
        parent = self._parent
        while key in parent:
            above = parent[key]
            parent[key] = parent.get(above, above)
            key = above
        return key

    def join(self, first: str, second: str) -> bool:
        """Whether they were apart."""
        least, other = sorted((self.root(first), self.root(second)))
        if least != other:
            self._parent[other] = least
        return least != other


def units_of(
    banks: Sequence[Bank], copies: Sequence[Copy]
) -> tuple[dict[Recording, Unit], list[list[Recording]]]:
    """Each recording's unit; and the sets of recordings that are surely one, by their group or their hashes."""
    identities = {recording: probe.identity for bank in banks for recording, probe in bank.probes.items()}
    joined, bonds, linked = Joined(), list[tuple[str, str]](), set[str]()

    def join(links: Iterable[Link]) -> None:
        for kind, key, identity in links:
            # A group's first file only takes its name.
            is_new = key[0] in (_GROUP, _KIN) and key not in linked
            linked.add(key)
            if (joined.join(key, identity) and not is_new) or key == identity:
                bonds.append((identity, kind))

    def members() -> dict[str, list[Recording]]:
        found: dict[str, list[Recording]] = {}
        for recording, identity in identities.items():
            found.setdefault(joined.root(identity), []).append(recording)
        return found

    join(_certain_links(banks))
    by_root = members()
    certain = [recordings for recordings in by_root.values() if len(recordings) > 1]
    if inferred := list(_inferred_links(banks, copies, identities)):
        join(inferred)
        by_root = members()
    units = {}
    for root, recordings in by_root.items():
        unit = Unit(root.lstrip(_GROUP + _KIN), recordings)
        for recording in recordings:
            units[recording] = unit
    for identity, kind in bonds:
        units[by_root[joined.root(identity)][0]].bonds |= {kind}
    return units, certain


def _certain_links(banks: Sequence[Bank]) -> Iterator[Link]:
    first_with: dict[str, Probe] = {}
    for bank in banks:
        for probe in bank.probes.values():
            twin = first_with.setdefault(
                probe.whole.content if isinstance(probe.whole, Scan) else probe.identity, probe
            )
            if twin.location != probe.location:
                yield "identical", twin.identity, probe.identity
    for bank in banks:
        for recording, probe in bank.probes.items():
            if recording.group:
                yield "group", _GROUP + recording.group, probe.identity


def _inferred_links(
    banks: Sequence[Bank], copies: Sequence[Copy], identities: dict[Recording, str]
) -> Iterator[Link]:
    """A recording that is divided by time is in every split, so it binds no other to one."""
    timed = {bank.name for bank in banks if bank.settings.split.by == "time"}
    for recording, identity in identities.items():
        if recording.kin and recording.bank not in timed:
            yield from ((kind, _KIN + key, identity) for kind, key in recording.kin)
    for copy in copies:
        if timed.isdisjoint((copy.first.bank, copy.second.bank)):
            yield "audio", identities[copy.first], identities[copy.second]
