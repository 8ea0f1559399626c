"""Claiming an output folder, so that nothing of the user's is overwritten and two runs cannot mix.

An unfinished output must end in the bytes of an undisturbed run, so any change counts. A finished one may hold the
user's corrections, so there only a file that is no longer whole counts.
"""

import os
import re
import tarfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from errno import EDQUOT, EFBIG, ENOSPC
from io import FileIO
from pathlib import Path
from typing import Any

import soundfile
from filelock import FileLock, Timeout

from synthkit.errors import SynthkitError, some_of
from synthkit.runtime.files import PARTIAL_SUFFIX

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


def refuse_different(folder: Path, what: str, old: Any, new: Any, note: str = "") -> None:
    """`old` and `new` are JSON data, and `what` is what the folder would then hold, such as "dataset"."""
    if differences := list(_differences(old, new, "")):
        lines = some_of(differences, 8, "\n  ")
        raise SynthkitError(
            f"{folder} holds another {what}:\n  {lines}\n{note}Choose another folder, or pass --overwrite"
        )


def _differences(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for part in {**old, **new}:
            yield from _differences(old.get(part), new.get(part), f"{key}.{part}".lstrip("."))
    elif old != new:
        yield f"{key} was {str(old)[:60]}, and is now {str(new)[:60]}"


UNFINISHED = ".synthkit-unfinished"
"""The folder in which a run keeps its progress."""
_LOCK = ".synthkit-lock"
_HALF_WRITTEN = re.compile(rf"\..+\.\d+-\d+{re.escape(PARTIAL_SUFFIX)}")


@contextmanager
def locked(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Hold a lock that other machines see and that ends with the process. Without a `refusal`, wait for it."""
    lock = FileLock(path, timeout=0 if refusal else -1)
    try:
        lock.acquire()
    except Timeout:
        raise SynthkitError(refusal) from None
    try:
        yield
    finally:
        # filelock tries again if the file that it won has been removed.
        with suppress(OSError):
            path.unlink()
        lock.release()


def busy(folder: Path) -> str:
    return f"another synthkit is writing to {folder}"


@contextmanager
def claimed_folder(folder: Path, markers: Collection[str], *, wait: bool = False) -> Iterator[None]:
    """Make the folder and lock it. It must be empty, or hold one of the `markers` that show it to be ours."""
    if folder.exists() and not folder.is_dir():
        raise SynthkitError(f"{folder} is a file; the output needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with explaining_a_full_disk(folder), locked(folder / _LOCK, None if wait else busy(folder)):
        held = sorted(path.name for path in folder.glob("[!.]*"))
        if held and not any((folder / marker).exists() for marker in markers):
            raise SynthkitError(
                f"{folder} holds files that are not this command's ({some_of(held, 5)}); choose a new or empty folder"
            )
        yield


def remove_own(paths: Iterable[Path]) -> None:
    """Remove files, and folders if that has left them empty."""
    for path in paths:
        if path.is_dir():
            with suppress(OSError):
                path.rmdir()
        else:
            path.unlink(missing_ok=True)


def half_written(folder: Path) -> list[Path]:
    """What a run that was killed left behind."""
    found, pending = [], [str(folder)]
    while pending:
        # Not os.walk, which holds all the names of a folder at once.
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                if _HALF_WRITTEN.fullmatch(entry.name):
                    found.append(Path(entry.path))
                elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    pending += [entry.path] * os.access(entry.path, os.R_OK)
    return found


@contextmanager
def explaining_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (ENOSPC, EDQUOT, EFBIG):
            raise
        raise SynthkitError(
            f"{folder}: cannot be written ({error.strerror}). Make room, and the same command will finish it"
        ) from None


def refuse_losses(folder: Path, own: Iterable[Path], is_lost: Callable[[Path], bool] = is_damaged) -> None:
    """Of a complete output. Writing it again unasked would undo any corrections made to the files that are left."""
    if lost := some_of((path.relative_to(folder) for path in own if is_lost(path)), 5):
        raise SynthkitError(
            f"{folder} has lost some of its files ({lost}), wholly or in part; "
            "pass --overwrite to write it all again"
        )


def refuse_losing_inputs(folder: Path, own: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Before the `own` files of a folder are removed. An input is a file, or a folder that is read whole."""
    top = folder.resolve()
    # A bank's folder may hold an output, whose files are then no part of the bank.
    inside = {
        folder / real.relative_to(top): given
        for given in inputs
        if (real := Path(os.path.realpath(given))).is_relative_to(top)
    }
    for path in filter(Path.is_file, own) if inside else ():
        if given := next(filter(None, map(inside.get, (path, *path.parents))), None):
            raise SynthkitError(
                f"{given} is an input of this command, and --overwrite would remove {path}; choose another folder"
            )


def refuse_to_cover(folder: Path, theirs: Iterable[Path]) -> None:
    if names := some_of((path.relative_to(folder) for path in theirs), 5):
        raise SynthkitError(
            f"{folder} holds files that synthkit did not write, where it now needs its own "
            f"({names}); move them, or choose another folder"
        )
