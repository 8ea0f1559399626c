"""The cache on disk: its size limit, its arrays, which processes map and so share, and its database of small results.

An entry's name covers everything that its value depends on, so entries never go stale, and any may be deleted.
A power cut can leave an entry cut short or with zeros in it, so none is used before it has been verified.

An array's file holds its samples, channel after channel, and then its seal: the running sum of the samples' bits at
the start of each block and at the end, and a hash of the entry's name and length. So a part can be verified by itself.
"""

import hashlib
import math
import mmap
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import FileIO
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError
from synthkit.runtime.cache_place import cache_folder
from synthkit.runtime.files import PARTIAL_SUFFIX, write_whole
from synthkit.runtime.workers import Result, Task, Workers

_KINDS = {
    "audio": "audio",
    "rooms": "rooms",
    "embeddings": "embeddings",
    "scans": "scans.sqlite*",
    "starter": "starter-*",
    "compiled": "compiled",
}
"""All that synthkit puts in the folder."""
_LIMITED = ("audio", "rooms", "embeddings")
_DEFAULT_GB = 20
_SLACK = 0.1
_LEDGER = "added"
_DISK_BLOCK = 4096
_ABANDONED = 3600
"""Seconds after which a half-written file is taken for a killed process's."""


def _size_limit() -> int:
    """In bytes, for decoded audio, room responses and embeddings."""
    text = os.environ.get("SYNTHKIT_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return round(float(text) * 1e9)
    raise SynthkitError(
        f"SYNTHKIT_CACHE_GB is {text!r}; it must be a number of gigabytes above 0, such as 20"
    )


def _note_added(size: int) -> None:
    """Trim the cache each time that a tenth of its limit has been added, by all processes together."""
    ledger, limit = cache_folder() / _LEDGER, _size_limit()
    # The ledger's length is the count, since appending needs no lock.
    with ledger.open("ab", buffering=0) as file:
        file.write(bytes(math.ceil(size / _DISK_BLOCK)))
        if file.tell() * _DISK_BLOCK < _SLACK * limit:
            return
        file.truncate(0)
    # What was used longest ago is removed. A process that has a file mapped keeps its content.
    kept, most = 0, (1 - _SLACK) * limit
    files = [each for kind in _LIMITED for each in _files(kind)]
    for path, status in sorted(files, key=lambda each: -each[1].st_mtime):
        if path.name.endswith(PARTIAL_SUFFIX):
            is_spare = status.st_mtime < time.time() - _ABANDONED
        else:
            kept += status.st_size
            is_spare = kept > most
        if is_spare:
            with suppress(OSError):
                path.unlink()


def _files(kind: str) -> Iterator[tuple[Path, os.stat_result]]:
    for top in cache_folder().glob(_KINDS[kind]):
        inside = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
        for path in inside if top.is_dir() else [top]:
            with suppress(FileNotFoundError):  # another process removed it
                yield path, path.stat()


@dataclass(frozen=True)
class CacheUsage:
    """Where the cache is, and how much it holds."""

    folder: str
    limit: int
    """In bytes, for decoded audio, room responses and embeddings together."""
    bytes: dict[str, int]
    """Of each kind: `audio`, `rooms`, `embeddings`, `scans`, `starter` and `compiled`."""


def cache(*, clear: bool = False) -> CacheUsage:
    """Measure the cache on disk, or empty it.

    The environment variable `SYNTHKIT_CACHE` sets its place, and `SYNTHKIT_CACHE_GB` its limit.

    It holds the scans of the banks' files, decoded audio, room responses and embeddings. Any number of runs may
    share it, and a scan that was stopped continues. Every entry is verified before use, and made again if it is
    damaged. A changed source is noticed by its size and its times of change.

    Audio is decoded when a clip first needs it, a minute at a time, into files that all workers share. A sample
    takes 4 bytes, so an hour of mono audio at 44.1 kHz takes 635 MB. In a bank of up to 100 MB, the scan keeps what
    it decoded of short FLAC, Ogg and MP3 files, at their own rate and with all their channels. Regions and decoys
    are read by seeking, so the rest of their recording is not decoded.

    The limit covers decoded audio, room responses and embeddings, and the least recently used are removed first.
    Scans take about 0.4 MB for an hour of audio, and are not removed. If the home folder is read-only, the cache is
    `synthkit-cache-UID` in the temporary folder. Compiled code goes there too if the installation is also
    read-only.

    Args:
        clear: Whether to empty it first. Your banks and datasets stay.

    Returns:
        Its folder, its limit and its size.

    Raises:
        SynthkitError: If `SYNTHKIT_CACHE_GB` is not a number above 0.

    Example:
        >>> sorted(sk.cache().bytes)
        ['audio', 'compiled', 'embeddings', 'rooms', 'scans', 'starter']
    """
    limit = _size_limit()
    # First the mark of a whole starter bank, so that a kill cannot leave it on half of one.
    for pattern in ("starter-*/finished", _LEDGER, *_KINDS.values()) if clear else ():
        for path in list(cache_folder().glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    sizes = {kind: sum(status.st_size for _, status in _files(kind)) for kind in _KINDS}
    return CacheUsage(str(cache_folder()), limit, sizes)


_RECENT = 60
"""Seconds within which another use of an entry is not worth noting."""
_BLOCK = 2048
"""Samples."""
_MOST_REMEMBERED = 100_000

_verified: set[tuple[str, int, int]] = set()
"""The names, sizes and times of change of the files that this process has verified whole."""


@contextmanager
def naming_the_cache() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.DatabaseError) as error:
        raise SynthkitError(
            f"{cache_folder()}: the cache cannot be used ({error}); "
            "delete it, or set SYNTHKIT_CACHE to another folder"
        ) from None


def entry_name(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def array_path(kind: str, name: str) -> Path:
    return cache_folder() / kind / name[:2] / f"{name}.sealed.f32"


def cached_file(name: str, content: bytes) -> Path:
    """A file among the decoded audio. It is written again only if it is missing or damaged."""
    path = cache_folder() / "audio" / name
    with naming_the_cache():
        with suppress(FileNotFoundError):
            if path.read_bytes() == content:
                return path
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
        _note_added(len(content))
    return path


def mapped_array(path: Path, channels: int) -> Audio | None:
    """A read-only, memory-mapped array, if the cache has it undamaged. The map closes with the array."""
    try:
        with FileIO(path) as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            _note_use(path, os.fstat(file.fileno()))
            status = os.fstat(file.fileno())  # noting the use may have changed its times
        samples = np.frombuffer(mapped, np.float32, _samples_in(len(mapped)))
    except (OSError, ValueError):
        return None
    if (state := (path.name, status.st_size, status.st_ctime_ns)) not in _verified:
        if mapped[samples.nbytes :] != _seal(path, samples):
            return None
        if len(_verified) >= _MOST_REMEMBERED:
            _verified.clear()
        _verified.add(state)
    return samples.reshape(channels, -1)


def cached_array(path: Path, channels: int, compute: Callable[[], Audio]) -> Audio:
    """A read-only array, which is computed and stored if the cache lacks it."""
    if (audio := mapped_array(path, channels)) is not None:
        return audio
    audio = np.ascontiguousarray(compute(), dtype=np.float32)
    audio.flags.writeable = False
    seal = _seal(path, audio.reshape(-1))
    with naming_the_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_whole(path, audio.data, seal)
        except PermissionError:
            # Windows cannot replace the same audio that another process has just written and mapped.
            if not path.exists():
                raise
        _note_added(audio.nbytes + len(seal))
    return audio


def copy_cached(path: Path, start: int, out: Audio, compute: Callable[[], Audio]) -> None:
    """Fill `out` from an array's sample `start` on, and with silence past its end.

    For a part that will not soon be needed again, this is quicker than making a map and taking it down.
    """
    try:
        with FileIO(path) as file:
            _note_use(path, status := os.fstat(file.fileno()))
            file.seek((total := _samples_in(status.st_size)) * out.itemsize)
            seal = file.readall()
            if not seal.endswith(_signature(path, total)):
                raise ValueError
            sums, length = memoryview(seal).cast("Q"), total // len(out)
            count = min(max(length - start, 0), out.shape[1])
            for channel, row in enumerate(out if count else ()):
                _read_verified(file, sums, total, channel * length + start, row[:count])
    except (OSError, ValueError):
        part = cached_array(path, len(out), compute)[:, start : start + out.shape[1]]
        out[:, : (count := part.shape[1])] = part
    out[:, count:] = 0


def _read_verified(file: FileIO, sums: memoryview, total: int, start: int, out: Audio) -> None:
    """Fill `out`, and raise `ValueError` unless the blocks that it lies in have their sum."""
    end = start + len(out)
    first, last = start // _BLOCK, -(-end // _BLOCK)
    before = start - first * _BLOCK
    edges = np.empty(before + min(last * _BLOCK, total) - end, np.float32)
    file.seek(first * _BLOCK * out.itemsize)
    read = sum(file.readinto(part.data) or 0 for part in (edges[:before], out, edges[before:]))
    found = _sum(edges.view(np.uint32)) + _sum(out.view(np.uint32))
    if read != edges.nbytes + out.nbytes or found != sums[last] - sums[first]:
        raise ValueError


def _samples_in(size: int) -> int:
    """In a file of so many bytes. Raises `ValueError` if no array's file has that size."""
    samples = size // 4 - 4 - 2 * -(-(size - 16) // (4 * _BLOCK + 8))
    if samples < 0 or size != 4 * samples + 8 * (-(-samples // _BLOCK) + 2):
        raise ValueError
    return samples


def _seal(path: Path, samples: Audio) -> bytes:
    return _running_sums(samples.view(np.uint32)).tobytes() + _signature(path, len(samples))


def _signature(path: Path, samples: int) -> bytes:
    return hashlib.blake2b(f"{path.name} {samples}".encode(), digest_size=8).digest()


@kernel
def _sum(words: NDArray[np.uint32]) -> int:
    """It cannot overflow, so any zeros in place of sound lower it. A CRC would take several times as long."""
    total = 0
    for at in range(len(words)):
        total += words[at]
    return total


@kernel
def _running_sums(words: NDArray[np.uint32]) -> NDArray[np.int64]:
    sums = np.zeros(-(-len(words) // _BLOCK) + 1, np.int64)
    for block in range(len(sums) - 1):
        sums[block + 1] = sums[block] + _sum(words[block * _BLOCK : (block + 1) * _BLOCK])
    return sums


def _note_use(path: Path, status: os.stat_result) -> None:
    if status.st_mtime < time.time() - _RECENT:
        with suppress(OSError):
            os.utime(path)


_RESULTS_PER_COMMIT = 64
_NAMES_PER_QUERY = 500
_WORTH_PROCESSES = 2000
"""So many files are mostly short, and for those the time is spent in Python, which threads cannot share."""
_DATABASE = "scans.sqlite"
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError)
"""The second comes of a message that quotes a damaged schema."""
_NO_DAMAGE = ("SQLITE_BUSY", "SQLITE_FULL")


class Computed(NamedTuple):
    """What a task of `cached_results` gives."""

    value: bytes
    is_lasting: bool = True
    """False if it may differ next time, so that it is not stored."""
    extras: tuple[tuple[bytes, bytes], ...] = ()
    """The names and values of other results that came of the same work, which are stored too."""


def cached_results(
    title: str,
    compute: Callable[[Task], Computed],
    tasks: Sequence[Task],
    names: Sequence[bytes],
    workers: Workers,
) -> list[bytes]:
    """One result per task. Missing ones are computed in parallel, and stored as they come."""
    if not tasks:
        return []
    found = _in_database(partial(_read, names))
    if missing := {name: task for name, task in zip(names, tasks, strict=True) if name not in found}:
        threads = len(missing) < _WORTH_PROCESSES
        computed = workers.map(title, compute, list(missing.values()), threads=threads)
        results = zip(missing, computed, strict=True)
        while batch := list(islice(results, _RESULTS_PER_COMMIT)):
            _in_database(partial(_store, batch))
            found.update((name, result.value) for name, result in batch)
    return [found[name] for name in names]


def _read(names: Sequence[bytes], database: sqlite3.Connection) -> dict[bytes, bytes]:
    found = {}
    for start in range(0, len(names), _NAMES_PER_QUERY):
        some = names[start : start + _NAMES_PER_QUERY]
        query = f"SELECT name, result, crc FROM checked WHERE name IN ({','.join('?' * len(some))})"
        for name, result, crc in database.execute(query, some):
            if isinstance(name, bytes) and isinstance(result, bytes) and crc == _crc(name, result):
                found[name] = result
    return found


def _store(results: Sequence[tuple[bytes, Computed]], database: sqlite3.Connection) -> None:
    lasting = [pair for name, own in results if own.is_lasting for pair in ((name, own.value), *own.extras)]
    rows = [(name, value, _crc(name, value)) for name, value in lasting]
    with database:
        database.executemany("INSERT OR REPLACE INTO checked VALUES (?, ?, ?)", rows)


def _crc(name: bytes, result: bytes) -> int:
    return zlib.crc32(result, zlib.crc32(name))


def _in_database(action: Callable[[sqlite3.Connection], Result]) -> Result:
    """If the database fails, an empty one takes its place."""
    path = cache_folder() / _DATABASE

    def attempt() -> Result:
        with closing(sqlite3.connect(path, timeout=600)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(
                "CREATE TABLE IF NOT EXISTS checked (name BLOB PRIMARY KEY, result BLOB, crc INT)"
            )
            return action(database)

    with naming_the_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(*_DAMAGE):
            return attempt()
        from filelock import FileLock

        with FileLock(f"{path}.lock"):
            try:
                return attempt()  # another process may have replaced it by now
            except _DAMAGE as error:
                if getattr(error, "sqlite_errorname", None) in _NO_DAMAGE:
                    raise
            for name in (f"{_DATABASE}-journal", _DATABASE):
                path.with_name(name).unlink(missing_ok=True)
            return attempt()
