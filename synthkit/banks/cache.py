"""The cache on disk, and its arrays: files that processes map and so share.

An entry's name covers everything that its value depends on, so entries never go stale, and any may be deleted.
A power cut can leave an entry cut short or with zeros in it, so none is used before it has been verified.

An array's file holds its samples, channel after channel, and then its seal: the running sum of the samples' bits at
the start of each block and at the end, and a hash of the entry's name and length. So a part can be verified by itself.
"""

import hashlib
import mmap
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from synthkit.banks.cache_size import note_added
from synthkit.cache_place import cache_folder
from synthkit.clip import Audio
from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError
from synthkit.formats.files import write_whole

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
        note_added(audio.nbytes + len(seal))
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
