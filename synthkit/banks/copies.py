"""Which files hold the same audio, though re-encoded, resampled, scaled, trimmed or made stereo."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import orjson

from synthkit.banks.bank import Bank, merge_intervals
from synthkit.banks.cache import Computed, cached_results
from synthkit.banks.index import BankFile
from synthkit.banks.listing import by_key
from synthkit.banks.phrases import Interval
from synthkit.banks.scan import FingerprintedFile, fingerprints
from synthkit.dsp.fingerprint import matches
from synthkit.plan import Seconds
from synthkit.runtime.workers import Workers

_OPENING: Interval = (0.0, 30.0)
_MARGIN: Seconds = 1.0
_Key = TypeVar("_Key", str, int)
_Member = TypeVar("_Member")


class Copy(NamedTuple):
    first: BankFile
    second: BankFile
    shift: Seconds
    """When the second starts in the first."""
    durations: tuple[Seconds, Seconds]


class DisjointSet(Generic[_Key]):
    """Keys in sets, each of which is known by its least key. SciPy's has no such rule, and is slow to import."""

    def __init__(self) -> None:
        self._parent: dict[_Key, _Key] = {}

    def root(self, key: _Key) -> _Key:
        parent = self._parent
        while key in parent:
            above = parent[key]
            parent[key] = parent.get(above, above)
            key = above
        return key

    def join(self, first: _Key, second: _Key) -> bool:
        """Whether they were apart."""
        least, other = sorted((self.root(first), self.root(second)))
        if least != other:
            self._parent[other] = least
        return least != other

    def sets(self, keys: Mapping[_Member, _Key]) -> dict[_Key, list[_Member]]:
        """Given things with their keys, the things of each set, by its root."""
        return by_key((self.root(key), member) for member, key in keys.items())


def _copies_among(files: Sequence[FingerprintedFile], workers: Workers) -> list[tuple[int, int, Seconds]]:
    """Pairs of places in the list, and when the second starts in the first. Of many copies, enough to connect them."""
    if len(files) < 2:
        return []
    text = "\0".join([f"{location} {stamp} {parts}" for location, stamp, parts in files])
    name = b"copies " + hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()
    (found,) = cached_results("Finding copies", partial(_search, workers), [files], [name], Workers(1))
    return [(first, second, shift) for first, second, shift in orjson.loads(found)]


def copy_groups(files: Sequence[FingerprintedFile], workers: Workers) -> list[list[int]]:
    """The places in the list of each set of files that copies connect."""
    joined = DisjointSet[int]()
    for first, second, _ in _copies_among(files, workers):
        joined.join(first, second)
    return [group for group in joined.sets({at: at for at in range(len(files))}).values() if len(group) > 1]


def _search(workers: Workers, files: Sequence[FingerprintedFile]) -> Computed:
    prints = fingerprints(files, workers)
    # In an order of their own, so that the result does not depend on the files' names.
    order = sorted(range(len(prints)), key=prints.__getitem__)
    found = matches([prints[at] for at in order])
    return Computed(orjson.dumps([(order[first], order[second], shift) for first, second, shift in found]))


def fingerprinted_files(banks: Collection[Bank]) -> dict[BankFile, FingerprintedFile]:
    """What is compared of each recording, but for those that the recipe exempts.

    Of a recording that is read by seeking, that is its opening and the regions in use. No other part can leak.
    """
    files = {}
    for bank in banks:
        exempt = bank.index.ungrouped("audio")
        pools = bank.sources.values() if bank.index.annotated or bank.settings.reviewed else ()
        used = by_key((s.recording, (max(s.start - _MARGIN, 0.0), s.end + _MARGIN)) for s in chain(*pools))
        for recording, probe in bank.probes.items():
            if recording.file not in exempt:
                parts = None if probe.whole else tuple(merge_intervals([_OPENING, *used.get(recording, ())]))
                files[recording] = FingerprintedFile(probe.location, probe.stamp, parts)
    return files


def copies_in(banks: Sequence[Bank], workers: Workers) -> list[Copy]:
    """Those that are not the very same audio, which their hashes show."""
    files = fingerprinted_files(banks)
    recordings, probes = list(files), {bank.name: bank.probes for bank in banks}
    copies = []
    for first, second, shift in _copies_among(list(files.values()), workers):
        one, other = (probes[recordings[at].bank][recordings[at]] for at in (first, second))
        if one.identity != other.identity:
            durations = one.info.duration, other.info.duration
            copies.append(Copy(recordings[first], recordings[second], shift, durations))
    return copies
