"""Dividing recordings between splits, so that none is in two, across all banks.

A unit is a set of files that count as one recording, and it goes to one split whole.
An automatic split places a unit by the hash of its group or its audio, so adding files moves no old ones. The
exception is a label so small that the hashes leave a split without it: that split borrows the nearest unit, and
only such loans can change as files come. `split.pin` makes a loan permanent.

Where the recipe puts one unit in two splits, and says itself that it is one, that is a mistake. Where only names,
columns or fingerprints show it, as in some published folds, the split that is most held out keeps its files, and
the others are left out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from synthkit.banks.bank import Bank
from synthkit.banks.copies import Copy, DisjointSet, copies_in
from synthkit.banks.index import BankFile, same_value
from synthkit.banks.listing import by_key, matching
from synthkit.banks.scan import Probe, Scan
from synthkit.banks.sources import Source
from synthkit.distributions import stable_hash
from synthkit.errors import SettingError, unknown
from synthkit.plan import Seconds
from synthkit.runtime.workers import Workers

_GROUP, _LINK = "\0", "\1"
"""Before the key of a group, and of a link. The least key names a unit, so a group does and not one of its files."""
_Edge = tuple[str, str, str]
"""The kind of a bond, and the two keys that it joins."""


@dataclass(slots=True, eq=False)
class Unit:
    """One independent recording."""

    name: str
    recordings: list[BankFile]
    split: str | None = None
    position: float | None = None
    """From 0 to 1, if the split is automatic."""
    borrowed: bool = False
    bonds: frozenset[str] = frozenset()
    """What joined its files: `identical`, `group`, `columns`, `names` or `audio`."""


def _units(
    banks: Sequence[Bank], copies: Sequence[Copy]
) -> tuple[dict[BankFile, Unit], list[list[BankFile]]]:
    """Each recording's unit; and the sets of recordings that are surely one, by their group or their hashes."""
    identities = {recording: probe.identity for bank in banks for recording, probe in bank.probes.items()}
    joined, bonds, linked = DisjointSet[str](), list[tuple[str, str]](), set[str]()

    def join(links: Iterable[_Edge]) -> None:
        for kind, key, identity in links:
            # A group's first file only takes its name.
            is_new = key[0] in (_GROUP, _LINK) and key not in linked
            linked.add(key)
            if (joined.join(key, identity) and not is_new) or key == identity:
                bonds.append((identity, kind))

    first_with: dict[str, Probe] = {}
    for probe in (probe for bank in banks for probe in bank.probes.values()):
        content = probe.whole.content if isinstance(probe.whole, Scan) else probe.identity
        if (twin := first_with.setdefault(content, probe)).location != probe.location:
            join([("identical", twin.identity, probe.identity)])
    join(("group", _GROUP + each.group, identity) for each, identity in identities.items() if each.group)
    by_root = joined.sets(identities)
    certain = [recordings for recordings in by_root.values() if len(recordings) > 1]
    # A recording that is divided by time is in every split, so it binds no other to one.
    timed = {bank.name for bank in banks if bank.settings.split.by == "time"}
    with_links = [each for each in identities if each.links and each.bank not in timed]
    pairs = [(one, other) for one, other, *_ in copies if timed.isdisjoint((one.bank, other.bank))]
    if with_links or pairs:
        join((kind, _LINK + key, identities[each]) for each in with_links for kind, key in each.links)
        join(("audio", identities[one], identities[other]) for one, other in pairs)
        by_root = joined.sets(identities)
    units = {root: Unit(root.lstrip(_GROUP + _LINK), recordings) for root, recordings in by_root.items()}
    for identity, kind in bonds:
        units[joined.root(identity)].bonds |= {kind}
    return {recording: unit for unit in units.values() for recording in unit.recordings}, certain


_HELD_OUT_SHARE = 0.2
_TIME_GAP: Seconds = 1.0
_TIME_GAP_SHARE = 0.05
_RANKS = {"train": 0, "test": 2}
Stratum = tuple[str, ...]


def _shares(bank: Bank, splits: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Each split's part of the range from 0 to 1. `test` is last, so it keeps its part when `validate` comes."""
    fractions = bank.settings.split.fractions
    if not fractions:
        main = "train" if "train" in splits else min(splits, key=lambda name: name == "test")
        others = [name for name in splits if name != main]
        held_out = min(_HELD_OUT_SHARE, 0.6 / max(len(others), 1))
        fractions = {main: 1 - held_out * len(others)} | dict.fromkeys(others, held_out)
    for split in splits:
        if split not in fractions:
            raise SettingError((*bank.index.key, "split", "fractions"), f"gives split {split!r} no share")
    fractions = fractions | dict.fromkeys(_official(bank), 0.0)
    if not any(fractions.values()):
        raise SettingError((*bank.index.key, "split", "official"), "leaves no split for the other files")
    # In a fixed order, so that rewriting the recipe's lines moves no file.
    fractions = dict(sorted(fractions.items(), key=lambda share: (_RANKS.get(share[0], 1), share[0])))
    parts, start = {}, 0.0
    for split, fraction in fractions.items():
        parts[split] = (start, start := round(start + fraction / sum(fractions.values()), 12))
    return parts


def _official(bank: Bank) -> dict[str, list[str]]:
    """The patterns of each official split that the bank has."""
    found: dict[str, list[str]] = {}
    for split, patterns in bank.settings.split.official.items():
        for pattern in patterns:
            with suppress(SettingError):
                matching([recording.file for recording in bank.index.recordings], [pattern], ())
                found.setdefault(split, []).append(pattern)
    return found


def time_part(share: tuple[float, float], duration: Seconds) -> tuple[Seconds, Seconds]:
    """A split's part of a recording, with a gap between it and its neighbours."""
    margin = _gap(duration) / 2
    return share[0] * duration + margin * (share[0] > 0), share[1] * duration - margin * (share[1] < 1)


def _gap(duration: Seconds) -> Seconds:
    return min(_TIME_GAP, _TIME_GAP_SHARE * duration)


class Division:
    """The unit of each recording. A unit's split binds its recordings, but for shared and time-split ones."""

    def __init__(self, banks: Sequence[Bank], splits: Sequence[str], workers: Workers) -> None:
        self._methods = methods = {bank.name: bank.settings.split.by for bank in banks}
        self._stated = dict(stated for bank in banks for stated in _stated_splits(bank, splits))
        self.shares = {
            bank.name: _shares(bank, splits) for bank in banks if methods[bank.name] in ("auto", "time")
        }
        self.left_out: dict[BankFile, str] = {}
        """The recordings that no split may use, because another split has their audio, each with the cause."""
        self.copies = copies = copies_in(banks, workers)
        self.units, certain = _units(banks, copies)
        for recordings in certain:
            self._refuse_leaks(recordings)
        claims = [(recording, split) for recording, split in self._stated.items() if recording in self.units]
        self._settle([*claims, *self._claims_by_time(copies)])
        for recording in self.left_out:
            del self.units[recording]
        turns = {bank.name: bank.settings.split.rotate * _HELD_OUT_SHARE for bank in banks}
        for recording, unit in self.units.items():
            if unit.split is None and methods[recording.bank] == "auto":
                unit.position = (stable_hash("split", unit.name) / 2**64 - turns[recording.bank]) % 1
                unit.split = _split_at(unit.position, self.shares[recording.bank])
        self._lend_to_empty_splits([bank for bank in banks if methods[bank.name] == "auto"], splits)
        # A fold that no split lists is left out, even if the rest of its unit is in use.
        for bank in banks:
            for recording in bank.probes.keys() - self._stated.keys() if bank.settings.split.folds else ():
                self.units.pop(recording, None)

    def _refuse_leaks(self, recordings: list[BankFile]) -> None:
        timed = [recording for recording in recordings if self._methods[recording.bank] == "time"]
        fixed = [recording for recording in recordings if recording in self._stated]
        free = [recording for recording in recordings if self._methods[recording.bank] == "auto"]
        for other in (*fixed, *free, *timed) if timed else ():
            if self._methods[other.bank] != "time" or self.shares[other.bank] != self.shares[timed[0].bank]:
                raise _leak(
                    timed[0], other, "are not split in the same way; give both banks the same `split: time`"
                )
        for other in fixed:
            if (own := self._stated[other]) != (first := self._stated[fixed[0]]):
                cause = f"are in the splits {first!r} and {own!r}; move one, or `exclude` it"
                raise _leak(fixed[0], other, cause)

    def _claims_by_time(self, copies: list[Copy]) -> Iterator[tuple[BankFile, str]]:
        """A cut from a recording that is divided by time can only be in the split of the part that it came from."""
        methods, shares, left_out, cuts = self._methods, self.shares, self.left_out, []
        for first, second, shift, (one, other) in copies:
            # The whole is the one that is divided by time; of two, the longer.
            swap = (methods[second.bank] == "time", other) > (methods[first.bank] == "time", one)
            whole, cut = (second, first) if swap else (first, second)
            length, start, end = (other, -shift, one - shift) if swap else (one, shift, other + shift)
            if methods[whole.bank] != "time" or methods[cut.bank] == "shared":
                continue
            is_trimmed = max(abs(start), abs(end - length)) > _gap(end - start)
            if methods[cut.bank] != "time":
                cuts.append((whole, cut, length, start, end))
            elif is_trimmed or shares[cut.bank] != shares[whole.bank]:
                left_out[cut] = f"shares audio with {whole.path}, which is split at different times"
        for whole, cut, length, start, end in (each for each in cuts if each[0] not in left_out):
            times = {split: time_part(share, length) for split, share in shares[whole.bank].items()}
            met = [split for split, (low, high) in times.items() if max(low, start) < min(high, end)]
            if len(met) > 1:
                left_out[cut] = f"shares audio with the parts of {whole.path} in {met[0]!r} and {met[1]!r}"
            elif met:
                yield cut, met[0]

    def _settle(self, claims: list[tuple[BankFile, str]]) -> None:
        """Give each unit the most held-out split that one of its recordings must be in."""
        keepers: dict[Unit, BankFile] = {}
        ranks = {split: (-_RANKS.get(split, 1), split) for _, split in claims}
        for recording, split in sorted(claims, key=lambda claim: ranks[claim[1]]):
            if (unit := self.units[recording]).split is None:
                unit.split, keepers[unit] = split, recording
            elif unit.split != split:
                cause = f"is from the same recording as {keepers[unit].path}, which is in the split {unit.split!r}"
                self.left_out.setdefault(recording, f"{cause} and not in {split!r}")

    def _lacks_a_label(self, sources: Sequence[Source], splits: Sequence[str]) -> bool:
        """Whether some split does. In a large bank none does, and this is far quicker than lending."""
        pairs = {(s.label, unit.split) for s in sources if (unit := self.units.get(s.recording))}
        return any((label, split) not in pairs for label, _ in pairs for split in splits)

    def _lend_to_empty_splits(self, banks: Sequence[Bank], splits: Sequence[str]) -> None:
        pools = {(bank.name, role): sources for bank in banks for role, sources in bank.sources.items()}
        if not any(self._lacks_a_label(sources, splits) for sources in pools.values()):
            return
        members: dict[Stratum, dict[Unit, None]] = {}
        for pool, sources in pools.items():
            for source in sources:
                for key in ((*pool, source.label), pool) if source.recording in self.units else ():
                    members.setdefault(key, {})[self.units[source.recording]] = None
        members = {stratum: units for stratum, units in members.items() if len(units) >= len(splits)}
        strata_of = by_key((unit, stratum) for stratum, units in members.items() for unit in units)
        counts = {stratum: Counter(unit.split for unit in units) for stratum, units in members.items()}
        for stratum, split in product(sorted(members, key=lambda each: (len(members[each]), each)), splits):
            start, end = self.shares[stratum[0]][split]
            if counts[stratum][split] or start == end:
                continue
            spare = [
                (max(start - unit.position, unit.position - end, 0), unit.name, unit)
                for unit in members[stratum]
                if unit.position is not None and all(counts[own][unit.split] > 1 for own in strata_of[unit])
            ]
            if spare:
                nearest = min(spare, key=lambda choice: choice[:2])[2]
                for own in strata_of[nearest]:
                    counts[own].update({nearest.split: -1, split: 1})
                nearest.split, nearest.borrowed = split, True


def _leak(first: BankFile, second: BankFile, cause: str) -> SettingError:
    bond = f"of one group ({first.group})" if first.group and first.group == second.group else "one recording"
    message = f"{first.path} and {second.path} are {bond}, but {cause}"
    return SettingError(("banks", second.bank, "split"), message)


def _split_at(position: float, parts: dict[str, tuple[float, float]]) -> str:
    for split, (_, end) in parts.items():
        if position <= end:
            return split
    return split


def _stated_splits(bank: Bank, splits: Sequence[str]) -> Iterator[tuple[BankFile, str]]:
    settings, key = bank.settings.split, (*bank.index.key, "split")
    if not (settings.pin or settings.official or settings.folds):
        return
    by_file = {recording.file: recording for recording in bank.index.recordings}
    pinned: dict[str, str] = {}
    for name, pins in (("pin", settings.pin), ("official", _official(bank))):
        for split, patterns in pins.items():
            if split not in {*splits, "train", "validate", "validation", "test"}:
                raise SettingError((*key, name, split), unknown("split", split, splits))
            for file in sorted(matching(by_file, patterns, (*key, name, split))):
                if pinned.setdefault(file, split) != split:
                    raise SettingError((*key, name, split), f"{file} is also pinned to {pinned[file]!r}")
                yield by_file[file], split
    if not settings.folds:
        return
    column = bank.index.column(settings.by, (*key, "by"))
    present = {same_value(recording.columns[column]) for recording in by_file.values()}
    places = [(same_value(value), split) for split, values in settings.folds.items() for value in values]
    split_of: dict[str, str] = {}
    for place, (value, split) in enumerate(places):
        if split not in splits and (value not in present or value in split_of):
            raise SettingError((*key, split), unknown("key", split, [*splits, *type(settings).model_fields]))
        if value not in present:
            raise SettingError((*key, split), unknown(settings.by, value, present))
        if value in split_of:
            cause = f"{settings.by} {value} is listed twice; splits may not share it"
            raise SettingError((*key, split), cause)
        split_of[value] = places[(place - settings.rotate) % len(places)][1]
    numbered = all(value.isascii() and value.isdigit() for value in split_of)
    for recording in by_file.values():
        if (value := same_value(recording.columns[column])) in split_of:
            yield recording, split_of[value]
        elif not value or (numbered and not re.fullmatch("-?[0-9]+", value)):
            cause = f"has the {settings.by} {value!r}, which is not a valid value; correct it, or `exclude` the file"
            raise SettingError((*key, "by"), f"{recording.path} {cause}")
