"""Which files hold the same audio, though re-encoded, resampled, scaled, trimmed or made stereo."""

import hashlib
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import orjson

from synthkit.banks.bank import Bank
from synthkit.banks.cache import cached_results
from synthkit.banks.index import BankFile
from synthkit.banks.scan import FingerprintedFile, fingerprints
from synthkit.dsp.fingerprint import matches
from synthkit.plan import Seconds
from synthkit.runtime.workers import Workers

_OPENING: Seconds = 30.0
_MARGIN: Seconds = 1.0


class Copy(NamedTuple):
    first: BankFile
    second: BankFile
    shift: Seconds
    """When the second starts in the first."""
    durations: tuple[Seconds, Seconds]


def copies_among(files: Sequence[FingerprintedFile], workers: Workers) -> list[tuple[int, int, Seconds]]:
    """Pairs of places in the list, and when the second starts in the first. Of many copies, enough to connect them."""
    if len(files) < 2:
        return []
    text = "\0".join([f"{location} {stamp} {parts}" for location, stamp, parts in files])
    name = b"copies " + hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()
    (found,) = cached_results("Finding copies", partial(_search, workers), [files], [name], Workers(1))
    return [(first, second, shift) for first, second, shift in orjson.loads(found)]


def copy_groups(files: Sequence[FingerprintedFile], workers: Workers) -> list[list[int]]:
    """The places in the list of each set of files that copies connect."""
    found: dict[int, list[int]] = {}
    for first, second, _ in copies_among(files, workers):
        small, large = sorted((found.setdefault(at, [at]) for at in (first, second)), key=len)
        if small is not large:
            large += small
            found |= dict.fromkeys(small, large)
    return [sorted(family) for at, family in sorted(found.items()) if at == family[0]]


def _search(workers: Workers, files: Sequence[FingerprintedFile]) -> bytes:
    prints = fingerprints(files, workers)
    # In an order of their own, so that the result does not depend on the files' names.
    order = sorted(range(len(prints)), key=prints.__getitem__)
    found = matches([prints[at] for at in order])
    return orjson.dumps([(order[first], order[second], shift) for first, second, shift in found])


def fingerprinted_files(banks: Collection[Bank]) -> dict[BankFile, FingerprintedFile]:
    """What is compared of each recording, but for those that the recipe exempts.

    Of a recording that is read by seeking, that is its opening and the regions in use. No other part can leak.
    """
    heard = {}
    for bank in banks:
        exempt = bank.index.ungrouped("audio")
        regions: dict[BankFile, set[tuple[Seconds, Seconds]]] = {}
        for sources in bank.sources.values() if bank.index.annotated or bank.settings.reviewed else ():
            for source in sources:
                regions.setdefault(source.recording, set()).add((source.start, source.end))
        for recording, probe in bank.probes.items():
            if recording.file not in exempt:
                parts = None if probe.whole else _around(regions.get(recording, ()))
                heard[recording] = FingerprintedFile(probe.location, probe.stamp, parts)
    return heard


def _around(regions: Collection[tuple[Seconds, Seconds]]) -> tuple[tuple[Seconds, Seconds], ...]:
    parts = [(0.0, _OPENING)]
    for start, end in sorted(regions):
        if start - _MARGIN > parts[-1][1]:
            parts.append((start - _MARGIN, end + _MARGIN))
        else:
            parts[-1] = parts[-1][0], max(parts[-1][1], end + _MARGIN)
    return tuple(parts)


def copies_in(banks: Sequence[Bank], workers: Workers) -> list[Copy]:
    """Those that are not the very same audio, which their hashes show."""
    heard = fingerprinted_files(banks)
    recordings, probes = list(heard), {bank.name: bank.probes for bank in banks}
    copies = []
    for first, second, shift in copies_among(list(heard.values()), workers):
        one, other = (probes[recordings[at].bank][recordings[at]] for at in (first, second))
        if one.identity != other.identity:
            durations = one.info.duration, other.info.duration
            copies.append(Copy(recordings[first], recordings[second], shift, durations))
    return copies
