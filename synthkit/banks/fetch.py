"""Getting the bank that a manifest describes: by download, or from a copy that the user has."""

import re
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, BinaryIO

from filelock import FileLock

from synthkit import __version__
from synthkit.banks.manifest import (
    BankLocation,
    Manifest,
    ManifestArchive,
    checksum,
    fetched_location,
    record_location,
    stays_inside,
    verify_bank,
)
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.labels.writing import tsv_row
from synthkit.formats.tables import read_table
from synthkit.runtime.files import PARTIAL_SUFFIX
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import in_parallel

_MAX_GROWTH = 1000
"""Unpacked size over packed size. Audio stays far below it."""

Member = tuple[str, int, IO[bytes] | None]
"""Name, size, and contents unless it is a link or a device."""


def _members(archive: Path) -> Iterator[Member]:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tarred:
            for member in tarred:
                if not member.isdir():
                    yield member.name, member.size, tarred.extractfile(member) if member.isfile() else None
        return
    with zipfile.ZipFile(archive) as zipped:
        for entry in zipped.infolist():
            if not entry.is_dir():
                is_link = stat.S_ISLNK(entry.external_attr >> 16)
                yield entry.filename, entry.file_size, None if is_link else zipped.open(entry)


def unpack(archive: Path, folder: Path) -> None:
    """Replace `folder` with the archive's plain files, all or none."""
    allowance = _MAX_GROWTH * archive.stat().st_size
    with TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        staged = Path(scratch, "files")
        staged.mkdir()
        try:
            for name, size, contents in _members(archive):
                if not stays_inside(name):
                    raise SynthkitError(
                        f"{archive}: refused, since its member {name!r} points outside the folder"
                    )
                if contents is None:
                    raise SynthkitError(
                        f"{archive}: refused, since its member {name!r} is a link or a device"
                    )
                if (allowance := allowance - size) < 0:
                    raise SynthkitError(
                        f"{archive}: refused, since it unpacks to over {_MAX_GROWTH} times its size"
                    )
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                with contents, (staged / name).open("wb") as file:
                    shutil.copyfileobj(contents, file)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise SynthkitError(f"{archive}: not a whole tar or zip file: {error}") from None
        shutil.rmtree(folder, ignore_errors=True)
        staged.replace(folder)


RETRY_WAITS = (1.0, 2.0, 4.0)
"""Seconds before each new attempt. An attempt that gets further starts the list again."""
TIMEOUT = 30.0
"""Seconds for which a server may be silent before the attempt is given up."""
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": f"synthkit/{__version__}"}
"""Some archives, such as Zenodo, have refused the User-Agent that `requests` sends."""
_WORTH_RETRYING = {408, 416, 429, 500, 502, 503, 504}


@dataclass
class _Appender:
    """What pooch writes to."""

    file: BinaryIO
    report: Callable[[int], None]

    def start(self, response: Any, **_: object) -> None:
        # Start again if the server ignores the range or refuses it.
        if response.status_code in (HTTPStatus.OK, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
            self.file.seek(0)
            self.file.truncate()

    def write(self, chunk: bytes) -> None:
        self.file.write(chunk)
        self.report(self.file.tell())

    def flush(self) -> None:
        self.file.flush()


def download(url: str, expected: str, path: Path, report: Callable[[int], None] = lambda size: None) -> None:
    """Make `path` hold the file with the `expected` checksum. `report` is told the bytes held so far."""
    if path.is_file() and checksum(path, expected) == expected:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with partial.open("ab") as file:
        _complete(url, _Appender(file, report))
    if (found := checksum(partial, expected)) != expected:
        partial.unlink()
        raise SynthkitError(
            f"{url}: the download has checksum {found}, not the manifest's {expected}, so it was deleted; "
            "if that happens again, the server's file has changed"
        )
    partial.replace(path)


def _complete(url: str, appender: _Appender) -> None:
    from pooch import HTTPDownloader

    waits, furthest = iter(RETRY_WAITS), appender.file.tell()
    while True:
        held = appender.file.tell()
        headers = _HEADERS | ({"Range": f"bytes={held}-"} if held else {})
        try:
            HTTPDownloader(
                chunk_size=1 << 16, headers=headers, timeout=TIMEOUT, hooks={"response": appender.start}
            )(url, appender, None)
            return
        except OSError as error:  # the errors of requests are among these
            if appender.file.tell() > furthest:
                waits, furthest = iter(RETRY_WAITS), appender.file.tell()
            status = getattr(getattr(error, "response", None), "status_code", None)
            wait = next(waits, None)
            if wait is None or (status and status not in _WORTH_RETRYING):
                raise SynthkitError(
                    f"{url}: the download failed ({error}); run the command again to carry on from here"
                ) from None
            time.sleep(wait)


_CONNECTIONS = 4
_CELL = re.compile(r"\{([^{}]+)\}")


def fetch(manifest: Manifest, source: Path | None = None, *, progress: bool = False) -> BankLocation:
    """Download a bank, or take it from `source`: its archive, or a folder, which is then used in place."""
    if source and not source.exists():
        raise SynthkitError(f"{source}: no such file or folder")
    home = manifest.home
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / ".lock"):
            if not source and (known := fetched_location(manifest)):
                # A copy that has since been damaged is downloaded again.
                with suppress(SynthkitError):
                    return _obtain(manifest, known.folder, progress)
            return _obtain(manifest, source.absolute() if source else None, progress)
    except OSError as error:
        raise SynthkitError(
            f"cannot store the bank in {home}: {error}; SYNTHKIT_DATA chooses another place"
        ) from None


def _obtain(manifest: Manifest, source: Path | None, progress: bool) -> BankLocation:
    if manifest.archive:
        folder = _archive_folder(manifest.archive, manifest.home, source, progress)
        rows = _archive_rows(manifest.archive, folder)
    else:
        folder = _verified_copy(manifest, source) if source else _download_files(manifest, progress)
        rows = [{"path": file.path, **row} for file in manifest.files for row in file.rows]
    return record_location(manifest, folder, _table_text(rows, manifest))


def _table_text(rows: Sequence[dict[str, str]], manifest: Manifest) -> str:
    defaults = {"author": manifest.credit, "licence": manifest.licence}
    columns = list(dict.fromkeys(["path", *(name for row in rows for name in row), *defaults]))
    lines = (tsv_row(*(row.get(name) or defaults.get(name, "") for name in columns)) for row in rows)
    return tsv_row(*columns) + "".join(lines)


def _verified_copy(manifest: Manifest, folder: Path) -> Path:
    differences = verify_bank(manifest, folder)
    if differences.missing or differences.changed:
        raise SynthkitError(f"{folder} is not a copy of {manifest.name}:\n{differences}")
    return folder


def _download_files(manifest: Manifest, progress: bool) -> Path:
    folder = manifest.home / "files"
    wanted = [(file.url, file.checksum, folder / file.path) for file in manifest.files if file.url]
    if len(wanted) < len(manifest.files):
        raise SynthkitError(
            f"{manifest.name} does not give a URL for every file; point to a copy of it with --from FOLDER"
        )
    with progress_bar(f"{manifest.name}, files", len(wanted), progress) as advance:
        for _ in in_parallel(lambda task: download(*task), wanted, _CONNECTIONS, threads=True):
            advance(1)
    return folder


def _archive_folder(archive: ManifestArchive, home: Path, source: Path | None, progress: bool) -> Path:
    if source and source.is_dir():
        return source if (source / archive.table).is_file() else source / archive.folder
    if source and (found := checksum(source, archive.checksum)) != archive.checksum:
        raise SynthkitError(
            f"{source} has checksum {found}, not {archive.checksum}; it is cut short or another file"
        )
    if source and source.resolve().is_relative_to((home / "files").resolve()):
        raise SynthkitError(f"{source} lies in the folder that unpacking it would replace; move it out first")
    packed = source or _download_archive(archive, home / "archive", progress)
    unpack(packed, home / "files")
    if not source:
        packed.unlink()
    return home / "files" / archive.folder


def _download_archive(archive: ManifestArchive, path: Path, progress: bool) -> Path:
    shown = 0.0
    with progress_bar("megabytes", archive.megabytes, progress) as advance:

        def report(size: int) -> None:
            nonlocal shown
            advance(size / 1e6 - shown)
            shown = size / 1e6

        download(archive.url, archive.checksum, path, report)
    return path


def _archive_rows(archive: ManifestArchive, folder: Path) -> list[dict[str, str]]:
    """Our rows, from those of the table that came with the archive."""
    needed = {name.lower() for template in archive.columns.values() for name in _CELL.findall(template)}
    table = read_table(folder / archive.table, sorted(needed))

    def filled(template: str, cells: dict[str, str]) -> str:
        return _CELL.sub(lambda match: cells[table.column(match[1])], template)

    rows = [
        {name: filled(template, row.cells) for name, template in archive.columns.items()}
        for row in table.rows
    ]
    paths = (row["path"] for row in rows)
    if missing := [path for path in paths if not (stays_inside(path) and (folder / path).is_file())]:
        raise SynthkitError(
            f"{folder} lacks {len(missing)} of the files in {archive.table}: {some_of(missing, 5)}"
        )
    return rows
