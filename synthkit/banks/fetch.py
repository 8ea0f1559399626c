"""Getting the bank that a manifest describes: by download, or from a copy that the user has."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from synthkit.banks.archives import unpack
from synthkit.banks.download import download
from synthkit.banks.inventory import checksum, verify_bank
from synthkit.banks.manifest import (
    BankLocation,
    Manifest,
    ManifestArchive,
    fetched_location,
    record_location,
    stays_inside,
)
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.labels import tsv_row
from synthkit.formats.tables import read_table
from synthkit.progress import progress_bar
from synthkit.workers import in_parallel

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
