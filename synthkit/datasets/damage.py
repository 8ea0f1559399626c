"""Finding the files of an output that were lost, emptied, zeroed or cut short since they were written.

An unfinished output must end in the bytes of an undisturbed run, so any change counts. A finished one may hold the
user's corrections, so there only a file that is no longer whole counts.
"""

import os
import tarfile
from collections.abc import Iterable, Mapping
from io import FileIO
from pathlib import Path

import soundfile

_END = 1024
"""Bytes that are read of each end of a file."""


def sizes_of(folder: Path, files: Iterable[str]) -> dict[str, int]:
    """In bytes, by each file's path within the folder."""
    return {file: os.stat(f"{folder}/{file}").st_size for file in files}  # noqa: PTH116 - a Path costs more


def are_unchanged(folder: Path, sizes: Mapping[str, int], since: int) -> bool:
    """Whether files are as they were when their `sizes` were noted, at the file time `since` in nanoseconds."""
    try:
        for name, size in sizes.items():
            with FileIO(f"{folder}/{name}") as file:
                status = os.fstat(file.fileno())
                if status.st_size != size or status.st_mtime_ns > since or file.read(1) == b"\0":
                    return False
    except OSError:
        return False
    return True


def is_damaged(path: Path, written: int | None = None) -> bool:
    """Whether a file is missing or not whole. Text needs the size that was `written`, since it may be empty."""
    try:
        with FileIO(path) as file:
            size, head = os.fstat(file.fileno()).st_size, file.read(_END)
            file.seek(max(size - _END, 0))
            tail = file.read(_END)
    except OSError:
        return not path.is_dir()
    if not any(head):
        return bool(size) or written != 0
    match path.suffix:
        case ".wav":
            return size < 8 + int.from_bytes(head[20:28] if head[:4] == b"RF64" else head[4:8], "little")
        case ".flac":
            return not _has_its_last_sample(path)
        case ".tar":
            return bool(size % tarfile.RECORDSIZE) or any(tail)
        case ".jams" | ".json" | ".jsonl":
            return not tail.rstrip().endswith(b"}")
        case ".parquet":
            return not tail.endswith(b"PAR1")
        case ".txt" | ".tsv" | ".csv" | ".yaml":
            return not tail[-1] or (size < (written or 0) and not tail.endswith(b"\n"))
    return False


def _has_its_last_sample(path: Path) -> bool:
    try:
        return len(soundfile.read(path, start=-1)[0]) == 1
    except soundfile.SoundFileError:
        return False
