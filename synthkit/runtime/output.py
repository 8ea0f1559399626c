"""Output folders and files: nothing of the user's is overwritten, and the work of two runs is never mixed."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from errno import EDQUOT, EFBIG, ENOSPC
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock, Timeout

from synthkit.errors import SynthkitError, some_of
from synthkit.runtime.files import PARTIAL_SUFFIX, is_damaged, read_json, write_json

Marker = dict[str, Any]
"""The content of the JSON file that says what a folder holds."""

UNFINISHED = ".synthkit-unfinished"
"""The folder in which a job keeps its progress."""
_LOCK = ".synthkit-lock"
_HALF_WRITTEN = re.compile(rf"\..+\.\d+-\d+{re.escape(PARTIAL_SUFFIX)}")


@dataclass
class OutputDir:
    """A folder that one job owns. A marker file in it says what it holds, so that the job can resume.

    A kind of output is a subclass with a `noun` and `files`. Most jobs then need only `open`.

    Args:
        path: The folder.
        marker: The name of the marker file.
        overwrite: Whether to remove the output that the folder holds, and start again.
        inputs: The files and folders that the job reads. Removing any of them is refused. It is read once.
        keep: Files of an earlier output that overwriting leaves in place.
    """

    path: Path
    marker: str
    overwrite: bool = False
    inputs: Iterable[Path] = ()
    keep: Collection[Path] = ()

    noun: ClassVar[str] = "run"
    """What messages call the output."""

    def __post_init__(self) -> None:
        _require_flag(self.overwrite)

    def is_marker(self, data: Marker) -> bool:
        """Whether a file with the marker's name was written by this kind of job."""
        return data.get("generator") == "synthkit"

    def identity(self, marker: Marker) -> Any:
        """The part of a marker that decides the output, and so must be the same for the job to resume."""
        return marker.get("settings")

    def files(self, marker: Marker) -> Iterable[Path]:
        """The files of the output that a marker describes, and each folder after its files."""
        return ()

    def in_the_way(self, old: Marker, new: Marker) -> Iterable[Path]:
        """The user's files that lie where only the new output has one."""
        return ()

    def abandon(self, old: Marker) -> None:
        """Before an output's files are removed, make sure that it cannot pass for finished."""
        if old.get("complete"):
            self.write(old | {"complete": False})

    @contextmanager
    def open(self, new: Marker) -> Iterator[Marker]:
        """Lock the folder and `prepare` it, and remove what a killed job left half written."""
        with self.lock():
            found = self.prepare(new)
            self.remove_half_written()
            yield found

    @contextmanager
    def lock(self, *, wait: bool = False, other_marker: str | None = None) -> Iterator[None]:
        """Make the folder and lock it. It must be empty, or have a marker."""
        _refuse_a_file(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        with explaining_a_full_disk(self.path), locked(self.path / _LOCK, None if wait else busy(self.path)):
            held = sorted(path.name for path in self.path.glob("[!.]*"))
            if held and not any((self.path / name).exists() for name in (self.marker, other_marker) if name):
                raise SynthkitError(
                    f"{self.path} contains files that this command did not write ({some_of(held, 5)}); "
                    "choose a new or empty folder"
                )
            yield

    def prepare(self, new: Marker) -> Marker:
        """Resume the output in the locked folder, or start the `new` one. Returns the marker that then stands."""
        if old := self.check(new):
            if not self.overwrite:
                return old
            self.refuse_to_cover(self.in_the_way(old, new))
            self._refuse_losing_inputs(old)
            self.abandon(old)
            self.remove_half_written()
            remove_own(path for path in self.files(old) if path not in self.keep)
        self.forget_progress()
        self.write(new)
        return new

    def check(self, new: Marker) -> Marker | None:
        """The marker that is there. Unless overwriting, one of another output than `new` is refused."""
        if (old := self.read()) and not self.overwrite:
            self.refuse_another(old, new)
        return old

    def read(self) -> Marker | None:
        if not (file := self.path / self.marker).exists():
            return None
        if not isinstance(data := read_json(file), dict) or not self.is_marker(data):
            raise SynthkitError(f"{file} was not written by synthkit; choose a new or empty folder")
        return data

    def write(self, marker: Marker) -> None:
        write_json(self.path / self.marker, marker)

    def refuse_another(self, old: Marker, new: Marker, note: str = "") -> None:
        if lines := some_of(_differences(self.identity(old), self.identity(new), ""), 8, "\n  "):
            raise SynthkitError(
                f"{self.path} holds another {self.noun}:\n  {lines}\n"
                f"{note}Choose another folder, or pass --overwrite"
            )

    def refuse_losses(self, files: Iterable[Path], is_lost: Callable[[Path], bool] = is_damaged) -> None:
        """Check a finished output. Writing it again unasked would undo the user's corrections to other files."""
        if lost := some_of((path.relative_to(self.path) for path in files if is_lost(path)), 5):
            raise SynthkitError(
                f"{self.path} has missing or damaged files ({lost}); pass --overwrite to write it all again"
            )

    def refuse_to_cover(self, theirs: Iterable[Path]) -> None:
        if names := some_of((path.relative_to(self.path) for path in theirs), 5):
            raise SynthkitError(
                f"{self.path} contains files that synthkit did not write and would now overwrite "
                f"({names}); move them, or choose another folder"
            )

    def _refuse_losing_inputs(self, old: Marker) -> None:
        top = self.path.resolve()
        # A bank's folder may hold an output, whose files are then no part of the bank.
        inside = {
            self.path / real.relative_to(top): given
            for given in self.inputs
            if (real := Path(os.path.realpath(given))).is_relative_to(top)
        }
        for path in filter(Path.is_file, self.files(old)) if inside else ():
            if path not in self.keep and (read := [each for each in (path, *path.parents) if each in inside]):
                raise SynthkitError(
                    f"{inside[read[0]]} is an input of this command, and --overwrite would remove {path}; "
                    "choose another folder"
                )

    def forget_progress(self) -> None:
        # A shard that is still running may hold a file here, and will remove the rest itself.
        shutil.rmtree(self.path / UNFINISHED, ignore_errors=True)

    def remove_half_written(self) -> None:
        pending = [str(self.path)]
        while pending:
            # Not os.walk, which holds all the names of a folder at once.
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if _HALF_WRITTEN.fullmatch(entry.name):
                        remove_own([Path(entry.path)])
                    elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                        pending += [entry.path] * os.access(entry.path, os.R_OK)


def check_output_files(
    paths: Iterable[Path], overwrite: bool | None, *, inputs: Iterable[Path] = (), signature: bytes = b""
) -> None:
    """Refuse to write single files over a folder, over an input, or unasked over anything else.

    Args:
        paths: The files that will be written.
        overwrite: Whether existing files may be replaced. None if the command has no such option.
        inputs: The files that the command reads. They are recognised under any name or link.
        signature: Bytes that show a file to be this command's earlier output, which may be replaced unasked.
    """
    _require_flag(overwrite)
    paths = list(paths)
    for folder in {path.parent for path in paths}:
        _refuse_a_file(folder)
    existing = [path for path in paths if path.exists()]
    read = {_inode(path): path for path in inputs if path.exists()} if existing else {}
    for path in existing:
        if path.is_dir():
            raise SynthkitError(f"{path} is a folder; name a file to write")
        if given := read.get(_inode(path)):
            raise SynthkitError(
                f"{given} is an input of this command, and its output would replace it; choose another output"
            )
        if not overwrite and not (signature and signature in path.read_bytes()):
            cause = "was not written by synthkit" if signature else "already exists"
            remedy = "delete it" if overwrite is None else "pass --overwrite"
            raise SynthkitError(f"{path} {cause}; choose another output, or {remedy}")


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _require_flag(overwrite: object) -> None:
    if overwrite not in (True, False, None):  # "no" would count as true
        raise SynthkitError(f"overwrite must be True or False, not {overwrite!r}")


def _refuse_a_file(folder: Path) -> None:
    if file := next(
        (each for each in (folder, *folder.parents) if each.exists() and not each.is_dir()), None
    ):
        raise SynthkitError(f"{file} is a file; the output needs a folder")


def _differences(old: Any, new: Any, key: str) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for part in {**old, **new}:
            yield from _differences(old.get(part), new.get(part), f"{key}.{part}".lstrip("."))
    elif old != new:
        yield f"{key} was {str(old)[:60]}, and is now {str(new)[:60]}"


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
    return f"another synthkit process is writing to {folder}"


def remove_own(paths: Iterable[Path]) -> None:
    """Remove files, and folders if that has left them empty."""
    for path in paths:
        if path.is_dir():
            with suppress(OSError):
                path.rmdir()
        else:
            path.unlink(missing_ok=True)


@contextmanager
def explaining_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (ENOSPC, EDQUOT, EFBIG):
            raise
        raise SynthkitError(
            f"{folder}: cannot be written ({error.strerror}). Free some disk space, then run the same command to finish"
        ) from None
