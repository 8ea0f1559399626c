"""Getting the bank that a manifest describes: by download, or from a copy that the user has."""

import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, BinaryIO

import requests
from filelock import FileLock

from synthkit import __version__
from synthkit.banks.manifest import FetchedBank, Manifest, checksum, load_manifest, stays_inside, verify_bank
from synthkit.errors import SynthkitError
from synthkit.runtime.files import PARTIAL_SUFFIX, checked_path
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import in_parallel

_MAX_GROWTH = 1000
"""Unpacked size over packed size. Audio stays far below it."""
RETRY_WAITS = (1.0, 2.0, 4.0)
"""Seconds before each new attempt. An attempt that gets further starts the list again."""
TIMEOUT = 30.0
"""Seconds for which a server may be silent before the attempt is given up."""
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": f"synthkit/{__version__}"}
"""Some archives, such as Zenodo, have refused the User-Agent that `requests` sends."""
_WORTH_RETRYING = {408, 416, 429, 500, 502, 503, 504}
_CONNECTIONS = 4


def fetch(
    manifest: str | Path | Manifest, source: str | Path | None = None, *, progress: bool = False
) -> FetchedBank:
    """Download a sound bank and verify its checksums, so that a recipe's bank can name its `manifest`.

    It goes into `$SYNTHKIT_DATA`, by default the user's data folder. Calling it again resumes or repairs it.

    If the connection is lost, or the server is silent for 30 seconds, the download is retried from where it
    stopped. Requests have the User-Agent `synthkit/VERSION`. A download with the wrong checksum is deleted. An
    archive needs disk space for itself and its contents, and is deleted after unpacking. It is refused if it holds
    a link, a device or a path outside its folder, or if it unpacks to more than 1,000 times its size.

    Nothing is written into a folder that is given as `source`. Each of its files is verified if the manifest has
    its checksum. UrbanSound8K has a checksum only for its archive, so a folder of it is only checked for missing
    files.

    Args:
        manifest: `esc10`, `urbansound8k`, or the file of a manifest.
        source: A copy to use instead of downloading: the bank's archive, or a folder, which is used in place.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The bank's folder and table, and its licence and credit.

    Raises:
        SynthkitError: If the download fails, or the files are not those of the manifest.

    Example:
        >>> import os, soundfile
        >>> os.makedirs("sounds/dog")
        >>> soundfile.write("sounds/dog/a.wav", np.ones(100), 8000)
        >>> written = sk.manifest("sounds", "sounds.json", licence="CC0")
        >>> sk.fetch("sounds.json", "sounds").licence
        'CC0'
    """
    manifest = manifest if isinstance(manifest, Manifest) else load_manifest(manifest)
    copy = checked_path(source).absolute() if source else None
    if copy and not copy.exists():
        raise SynthkitError(f"{source}: no such file or folder")
    try:
        manifest.home.mkdir(parents=True, exist_ok=True)
        with FileLock(manifest.home / ".lock"):
            if not copy and (known := manifest.fetched()):
                # A copy that has since been damaged is downloaded again.
                with suppress(SynthkitError):
                    return _obtain(manifest, known.folder, progress)
            return _obtain(manifest, copy, progress)
    except OSError as error:
        cause = f"{error}; SYNTHKIT_DATA chooses another place"
        raise SynthkitError(f"cannot store the bank in {manifest.home}: {cause}") from None


def _obtain(manifest: Manifest, source: Path | None, progress: bool) -> FetchedBank:
    unpacked = manifest.home / "files"
    if not (archive := manifest.archive):
        if source and ((found := verify_bank(manifest, source)).missing or found.changed):
            raise SynthkitError(f"{source} is not a copy of {manifest.name}:\n{found}")
        return manifest.record(source or _download_files(manifest, unpacked, progress))
    if not source:
        packed = unpacked.with_name("archive")
        with progress_bar("megabytes", archive.megabytes, progress) as advance:
            download(archive.url, archive.checksum, packed, lambda size: advance(size / 1e6))
        _unpack(packed, unpacked)
        packed.unlink()
    elif source.is_dir():
        return manifest.record(source if (source / archive.table).is_file() else source / archive.folder)
    elif (own := checksum(source, archive.checksum)) != archive.checksum:
        cause = "it is incomplete, or a different file"
        raise SynthkitError(f"{source} has checksum {own}, not {archive.checksum}; {cause}")
    elif source.resolve().is_relative_to(unpacked.resolve()):
        raise SynthkitError(f"{source} lies in the folder that unpacking it would replace; move it out first")
    else:
        _unpack(source, unpacked)
    return manifest.record(unpacked / archive.folder)


def _download_files(manifest: Manifest, folder: Path, progress: bool) -> Path:
    wanted = [(file.url, file.checksum, folder / file.path) for file in manifest.files if file.url]
    if len(wanted) < len(manifest.files):
        raise SynthkitError(
            f"{manifest.name} does not give a URL for every file; point to a copy of it with --from FOLDER"
        )
    with progress_bar(f"{manifest.name}, files", len(wanted), progress) as advance:
        for _ in in_parallel(lambda task: download(*task), wanted, _CONNECTIONS, threads=True):
            advance(1)
    return folder


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each file's name and size, and its contents unless it is a link or a device."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tarred:
            for member in (each for each in tarred if not each.isdir()):
                yield member.name, member.size, tarred.extractfile(member) if member.isfile() else None
        return
    with zipfile.ZipFile(archive) as zipped:
        for entry in (each for each in zipped.infolist() if not each.is_dir()):
            is_link = stat.S_ISLNK(entry.external_attr >> 16)
            yield entry.filename, entry.file_size, None if is_link else zipped.open(entry)


def _unpack(archive: Path, folder: Path) -> None:
    """Replace `folder` with the archive's plain files, all or none."""
    # tarfile's `data` filter needs Python 3.11.4, allows inner links and any size, and does not cover zip files.
    allowance, refusal = _MAX_GROWTH * archive.stat().st_size, f"{archive}: refused, since"
    with TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        (staged := Path(scratch, "files")).mkdir()
        try:
            for name, size, contents in _members(archive):
                if not stays_inside(name):
                    raise SynthkitError(f"{refusal} its member {name!r} points outside the folder")
                if contents is None:
                    raise SynthkitError(f"{refusal} its member {name!r} is a link or a device")
                if (allowance := allowance - size) < 0:
                    raise SynthkitError(f"{refusal} it unpacks to over {_MAX_GROWTH} times its size")
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                with contents, (staged / name).open("wb") as file:
                    shutil.copyfileobj(contents, file)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise SynthkitError(f"{archive}: not a complete tar or zip file: {error}") from None
        shutil.rmtree(folder, ignore_errors=True)
        staged.replace(folder)


def download(url: str, expected: str, path: Path, advance: Callable[[int], None] = lambda size: None) -> None:
    """Make `path` hold the file with the `expected` checksum. `advance` is told each change in the bytes held."""
    if path.is_file() and checksum(path, expected) == expected:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with partial.open("ab") as file:
        waits, furthest = iter(RETRY_WAITS), file.tell()
        advance(furthest)
        while error := _append_rest(url, file, advance):
            if file.tell() > furthest:
                waits, furthest = iter(RETRY_WAITS), file.tell()
            is_final = error.response is not None and error.response.status_code not in _WORTH_RETRYING
            if is_final or (wait := next(waits, None)) is None:
                raise SynthkitError(
                    f"{url}: the download failed ({error}); run the command again to resume it"
                )
            time.sleep(wait)
    if (found := checksum(partial, expected)) != expected:
        partial.unlink()
        raise SynthkitError(
            f"{url}: the download has checksum {found}, not the manifest's {expected}, so it was deleted; "
            "if that happens again, the server's file has changed"
        )
    partial.replace(path)


def _append_rest(
    url: str, file: BinaryIO, advance: Callable[[int], None]
) -> requests.RequestException | None:
    """One attempt, which gives its error if it fails."""
    headers = _HEADERS | ({"Range": f"bytes={file.tell()}-"} if file.tell() else {})
    try:
        with requests.get(url, headers=headers, timeout=TIMEOUT, stream=True) as response:
            # Start again if the server ignores the range or refuses it.
            if response.status_code in (HTTPStatus.OK, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
                advance(-file.tell())
                file.truncate(file.seek(0))
            response.raise_for_status()
            for chunk in response.iter_content(1 << 16):
                advance(file.write(chunk))
    except requests.RequestException as error:
        return error
    return None
