"""Reading a user's file as text or JSON, and writing files so that a half-written one never has its final name.

A file that already holds the very bytes that are written is left untouched.
"""

import filecmp
import io
import json
import os
import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from synthkit.errors import SynthkitError


def checked_path(given: object) -> Path:
    """For the arguments of public functions."""
    if not isinstance(given, str | os.PathLike):
        raise SynthkitError(f"a file or a folder must be given as a str or a Path, not as {given!r:.60}")
    return Path(given)


def checked_paths(given: object) -> list[Path]:
    """For an argument that is one path or several."""
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return list(map(checked_path, several))


def bundled(name: str) -> Path:
    """A folder that ships with synthkit: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def read_text(path: Path) -> str:
    """Read UTF-8, with or without a byte-order mark. Every line ends in a plain newline."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SynthkitError(
            f"{path}:{line}: not UTF-8 text; save it again with the encoding UTF-8 (in Excel, 'CSV UTF-8')"
        ) from None
    except OSError as error:
        raise SynthkitError(f"{path}: cannot be read: {error.strerror}") from None


def read_json(path: Path) -> Any:
    """Read JSON as Python writes it, which for an unknown confidence in JAMS may be NaN."""
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise SynthkitError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise SynthkitError(f"{path}: not valid JSON: {error}") from None


@contextmanager
def taking_apart(path: Path, kind: str) -> Iterator[None]:
    """Within this, a document that is not shaped as `kind` should be is the file's fault."""
    try:
        yield
    except SynthkitError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SynthkitError(f"{path}: not {kind}: {cause}") from None


def write_json(path: Path, data: object) -> None:
    """Indented, for people to read."""
    write_whole(path, orjson.dumps(data, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


PARTIAL_SUFFIX = ".partial"

_TAR_RECORD = 10240
_END = 1024
"""Bytes that are read of each end of a file, to tell whether it is whole."""
_written: deque[Path] = deque(maxlen=64)
_numbers = count(secrets.randbits(32))
"""For half-written files. Process numbers alone repeat between machines that share a folder."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write, which becomes `path` if the block succeeds."""
    with _renamed(path) as partial:
        yield Path(partial)


@contextmanager
def _renamed(path: Path) -> Iterator[str]:
    """In strings, since making a `Path` takes as long as writing a small file."""
    final, name = os.fspath(path), path.name
    partial = f"{final.removesuffix(name)}.{name}.{os.getpid()}-{next(_numbers)}{PARTIAL_SUFFIX}"
    try:
        yield partial
        if _are_equal(partial, final):
            os.unlink(partial)  # noqa: PTH108
        else:
            os.replace(partial, final)  # noqa: PTH105
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


def _are_equal(partial: str, final: str) -> bool:
    try:
        return filecmp.cmp(final, partial, shallow=False)
    except OSError:  # Mostly there is none yet. In the cache, another process may remove it at any moment.
        return False


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Give a file to write, which becomes `path` if the block succeeds."""
    with _renamed(path) as partial, io.BufferedWriter(io.FileIO(partial, "w")) as file:
        yield file


def write_whole(path: Path, *parts: bytes | bytearray | memoryview) -> None:
    with writing(path) as file:
        file.writelines(parts)


def let_go(file: BinaryIO, path: Path) -> None:
    """Have a large file that is about to become `path` leave the page cache, once many more have been written.

    Else a dataset takes over all the memory, pushing out its own banks, and every write waits for fresh pages.
    The advice is given twice: the first time it starts the write to disk, and the second it frees the pages.
    """
    if not hasattr(os, "posix_fadvise"):
        return
    file.flush()
    _written.append(path)
    # It is only advice, and the older file may be gone.
    with suppress(OSError):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if len(_written) == _written.maxlen:
            with io.FileIO(_written[0]) as older:
                os.posix_fadvise(older.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sizes_of(folder: Path, files: Iterable[str]) -> dict[str, int]:
    """In bytes, by each file's path within the folder."""
    return {file: os.stat(f"{folder}/{file}").st_size for file in files}  # noqa: PTH116 - a Path costs more


def are_unchanged(folder: Path, sizes: Mapping[str, int], since: int) -> bool:
    """Whether files are as they were when their `sizes` were noted, at the file time `since` in nanoseconds.

    An unfinished output must end in the bytes of an undisturbed run, so there any change counts.
    """
    try:
        for name, size in sizes.items():
            with io.FileIO(f"{folder}/{name}") as file:
                status = os.fstat(file.fileno())
                if status.st_size != size or status.st_mtime_ns > since or file.read(1) == b"\0":
                    return False
    except OSError:
        return False
    return True


def is_damaged(path: Path, written: int | None = None) -> bool:
    """Whether a file is missing or not whole. A finished output may hold corrections, so other changes pass.

    Text needs the size that was `written`, since it may be empty.
    """
    try:
        with io.FileIO(path) as file:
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
            return bool(size % _TAR_RECORD) or any(tail)
        case ".jams" | ".json" | ".jsonl":
            return not tail.rstrip().endswith(b"}")
        case ".parquet":
            return not tail.endswith(b"PAR1")
        case ".txt" | ".tsv" | ".csv" | ".yaml":
            return not tail[-1] or (size < (written or 0) and not tail.endswith(b"\n"))
    return False


def _has_its_last_sample(path: Path) -> bool:
    import soundfile

    try:
        return len(soundfile.read(path, start=-1)[0]) == 1
    except soundfile.SoundFileError:
        return False
