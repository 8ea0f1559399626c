"""Examining a bank's files and regions once, and finding the results in the cache from then on."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import orjson

from synthkit.banks.examine import Facts, examine_file, examine_region, fingerprint_parts
from synthkit.banks.results import Passing, WithExtras, cached_results
from synthkit.banks.spans import Probe, Scan, Span
from synthkit.formats.audio import AudioInfo, UnreadableAudioError, UnusableAudioError
from synthkit.plan import Seconds
from synthkit.workers import Workers

Task = TypeVar("Task")

_SMALL_BANK = 100_000_000
"""Bytes of files. Of a larger bank, a run may use too little for its decoded audio to be worth keeping."""


class Heard(NamedTuple):
    """A file, and the stretches of it that its fingerprint covers."""

    location: str
    stamp: str
    parts: tuple[tuple[Seconds, Seconds], ...] | None = None
    """By default all of it."""

    @classmethod
    def of(cls, location: str) -> "Heard":
        return cls(location, file_stamp(location))


def file_stamp(location: str) -> str:
    """Changes whenever the file does, even if its size and modification time are put back."""
    try:
        status = os.stat(location)  # noqa: PTH116 - a Path costs more than the call
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def probe_files(
    files: Sequence[tuple[str, bool]], workers: Workers, calls: bool = False
) -> list[Probe | str]:
    """For each file's location, and whether to scan all of it: its probe, or what is wrong with it.

    With `calls`, the scans tell the calls from the ambience.
    """
    stamps = [file_stamp(location) for location, _ in files]
    names = [
        f"scan {location} {stamp} {whole} {whole and calls}".encode("utf-8", "surrogatepass")
        for (location, whole), stamp in zip(files, stamps, strict=True)
    ]
    keep = sum(int(stamp.partition(" ")[0] or 0) for stamp in stamps) <= _SMALL_BANK
    results = cached_results("Scanning files", partial(_stored_file, keep, calls), files, names, workers)
    probes: list[Probe | str] = []
    info_of = cache(AudioInfo)
    for (location, _), stamp, stored in zip(files, stamps, results, strict=True):
        text, _, envelope = stored.partition(b"\n")
        if isinstance(facts := orjson.loads(text), str):
            probes.append(facts)
        else:
            identity, rate, channels, frames, whole = facts
            info = info_of(rate, channels, frames)
            probes.append(Probe(location, stamp, identity, info, whole and _scan(whole, envelope)))
    return probes


def scan_regions(spans: Sequence[Span], workers: Workers) -> list[Scan | str]:
    """For each span, its scan or what is wrong with it."""
    names = [os.fsencode(f"part {s.probe.location} {s.probe.stamp} {s.region} {s.band}") for s in spans]
    results = cached_results("Scanning regions", partial(_stored, examine_region), spans, names, workers)
    parts = (stored.partition(b"\n") for stored in results)
    return [_scan(orjson.loads(text), envelope) for text, _, envelope in parts]


def fingerprints(files: Sequence[Heard], workers: Workers) -> list[bytes]:
    """Those of scanned files are in the cache already, in rows of their own that a warm start need not load."""
    return cached_results("Taking fingerprints", _fingerprint, files, list(map(_name_of, files)), workers)


def _name_of(file: Heard) -> bytes:
    return f"fingerprint {file.location} {file.stamp} {file.parts}".encode("utf-8", "surrogatepass")


def _fingerprint(file: Heard) -> bytes:
    return fingerprint_parts(Path(file.location), file.parts or [(0.0, math.inf)])


def _stored_file(keep: bool, calls: bool, file: tuple[str, bool]) -> bytes:
    heard, prints = Heard.of(file[0]), list[bytes]()
    stored = _stored(partial(examine_file, keep=keep, prints=prints, calls=calls), file)
    if not prints or isinstance(stored, Passing):
        return stored
    result = WithExtras(stored)
    result.extras = {_name_of(heard): b"".join(prints)}
    return result


def _stored(examine: Callable[[Task], Facts], task: Task) -> bytes:
    """A line of JSON, with the facts or the cause that there are none, and then the envelope."""
    try:
        facts, envelope = examine(task)
    except UnusableAudioError as error:
        kind = Passing if isinstance(error, UnreadableAudioError) else bytes
        return kind(orjson.dumps(error.cause) + b"\n")
    return orjson.dumps(facts) + b"\n" + envelope


def _scan(facts: Any, envelope: bytes) -> Scan | str:
    return facts if isinstance(facts, str) else Scan.from_facts(facts, envelope)
