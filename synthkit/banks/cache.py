"""The cache on disk, and its arrays: files that processes map and so share.

An entry's name covers everything that its value depends on, so entries never go stale, and any may be deleted.
"""

import hashlib
import mmap
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from synthkit.banks.cache_size import note_added
from synthkit.cache_place import cache_folder
from synthkit.clip import Audio
from synthkit.errors import SynthkitError
from synthkit.formats.files import write_whole

_RECENT = 60
"""Seconds within which another use of an entry is not worth noting."""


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
    return cache_folder() / kind / name[:2] / f"{name}.f32"


def mapped_array(path: Path, channels: int) -> Audio | None:
    """A read-only, memory-mapped array, if the cache has it. The map closes with the array."""
    try:
        with path.open("rb", buffering=0) as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            _note_use(path, os.fstat(file.fileno()))
    except (OSError, ValueError):  # missing, or left empty by a power cut
        return None
    return np.frombuffer(mapped, np.float32).reshape(channels, -1)


def cached_array(path: Path, channels: int, compute: Callable[[], Audio]) -> Audio:
    """A read-only array, which is computed and stored if the cache lacks it."""
    if (audio := mapped_array(path, channels)) is not None:
        return audio
    audio = np.ascontiguousarray(compute(), dtype=np.float32)
    with naming_the_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_whole(path, audio.data)
        except PermissionError:
            # Windows cannot replace the same audio that another process has just written and mapped.
            if not path.exists():
                raise
        note_added(audio.nbytes)
    audio.flags.writeable = False
    return audio


def copy_cached(path: Path, start: int, out: Audio, compute: Callable[[], Audio]) -> None:
    """Fill `out` from an array's sample `start` on, and with silence past its end.

    For a part that will not soon be needed again, this is quicker than making a map and taking it down.
    """
    try:
        with path.open("rb", buffering=0) as file:
            _note_use(path, status := os.fstat(file.fileno()))
            length = status.st_size // (len(out) * out.itemsize)
            count = min(max(length - start, 0), out.shape[1])
            for channel, row in enumerate(out):
                file.seek((channel * length + start) * out.itemsize)
                if not length or file.readinto(row[:count].data) != count * out.itemsize:
                    raise EOFError
    except (OSError, EOFError):
        part = cached_array(path, len(out), compute)[:, start : start + out.shape[1]]
        out[:, : (count := part.shape[1])] = part
    out[:, count:] = 0


def _note_use(path: Path, status: os.stat_result) -> None:
    if status.st_mtime < time.time() - _RECENT:
        with suppress(OSError):
            os.utime(path)
