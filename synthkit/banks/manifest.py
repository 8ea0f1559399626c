"""Manifests, which list a bank's files: reading, writing and verifying one, and finding the fetched bank."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from pathlib import Path, PureWindowsPath
from posixpath import dirname
from typing import Annotated, Self

from platformdirs import user_data_path
from pydantic import AfterValidator, Field, ValidationError, model_validator

from synthkit.banks.listing import audio_files, composed, folder_labels
from synthkit.errors import (
    SynthkitError,
    check_format_version,
    first_problem,
    shell_command,
    some_of,
    unknown,
)
from synthkit.formats.labels import match_recordings
from synthkit.formats.labels.writing import tsv_row
from synthkit.formats.tables import MEASURES, read_table
from synthkit.runtime.files import bundled, checked_path, read_json, read_text, write_whole
from synthkit.runtime.output import check_output_files
from synthkit.runtime.workers import in_parallel
from synthkit.settings import Settings, as_text

MANIFEST_FORMAT = 1
_FOLDER_NOTE, _TABLE = "folder.txt", "table.tsv"
"""In `Manifest.home`. The first says where the audio is, and marks the bank as fetched."""
_CELL = re.compile(r"\{([^{}]+)\}")


def stays_inside(path: str) -> bool:
    """Whether a relative path stays in its folder on any system."""
    # Windows splits at both kinds of slash and knows drives, so it is the stricter judge.
    parsed = PureWindowsPath(path)
    return not (parsed.anchor or ".." in parsed.parts or "\0" in path)


def _inside(path: str) -> str:
    if not stays_inside(path):
        raise ValueError(f"{path!r} points outside the bank's folder")
    return path


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name := str(as_text(name))):
        raise ValueError(
            f"names a folder, so use up to 100 letters, digits, `_`, `-` and `.`, and no spaces; not {name!r:.60}"
        )
    return name


InnerPath = Annotated[str, AfterValidator(_inside)]
Url = Annotated[str, Field(pattern=r"^https?://")]
Checksum = Annotated[str, Field(pattern=r"^(sha256:[0-9a-f]{64}|md5:[0-9a-f]{32})$")]


class ManifestFile(Settings):
    """One audio file."""

    path: Annotated[InnerPath, Field(min_length=1)]
    checksum: Checksum
    url: Url | None = None
    rows: tuple[dict[str, str], ...] = ()
    """Its rows in the bank's table, without the path: one for a clip, several for regions."""


class ManifestArchive(Settings):
    """A tar or zip file that holds a whole bank and its own table."""

    url: Url
    checksum: Checksum
    megabytes: Annotated[int, Field(gt=0)]
    """Roughly, for the progress bar."""
    folder: InnerPath = ""
    """The bank's folder within the archive."""
    table: InnerPath
    """Within that folder."""
    columns: dict[str, str]
    """Our table's columns, `path` among them. `{name}` stands for a cell of the archive's table."""

    def rows_in(self, folder: Path) -> list[dict[str, str]]:
        """Our rows, from those of the table that came with the archive."""
        needed = {name.lower() for template in self.columns.values() for name in _CELL.findall(template)}
        table = read_table(folder / self.table, sorted(needed))

        def filled(template: str, cells: dict[str, str]) -> str:
            return _CELL.sub(lambda match: cells[table.column(match[1])], template)

        rows = [{name: filled(text, row.cells) for name, text in self.columns.items()} for row in table.rows]
        paths = (row["path"] for row in rows)
        if missing := [path for path in paths if not (stays_inside(path) and (folder / path).is_file())]:
            names = some_of(missing, 5)
            raise SynthkitError(f"{folder} lacks {len(missing)} of the files in {self.table}: {names}")
        return rows


class Manifest(Settings):
    format: int
    name: Annotated[str, AfterValidator(_folder_name)]
    licence: str = ""
    credit: str = ""
    files: tuple[ManifestFile, ...] = ()
    archive: ManifestArchive | None = None

    @model_validator(mode="after")
    def _check_contents(self) -> Self:
        if bool(self.files) == bool(self.archive):
            raise ValueError("give either `files` or `archive`")
        if self.archive and "path" not in self.archive.columns:
            raise ValueError("`archive.columns` needs `path`")
        if len({file.path for file in self.files}) < len(self.files):
            raise ValueError("a path is listed twice; give one entry several `rows` instead")
        return self

    @property
    def home(self) -> Path:
        """Where a fetched copy is kept. Banks that share a name but not their contents do not meet."""
        contents = self.model_dump_json(include={"files": True, "archive": True}, exclude_defaults=True)
        data = Path(os.environ.get("SYNTHKIT_DATA") or user_data_path("synthkit", False))
        digest = hashlib.sha256(contents.encode()).hexdigest()[:8]
        return data.expanduser().absolute() / f"{self.name}-{digest}"

    def fetched(self) -> "FetchedBank | None":
        home = self.home
        if not (home / _FOLDER_NOTE).is_file():
            return None
        folder = home / read_text(home / _FOLDER_NOTE)
        return FetchedBank(self.name, folder, home / _TABLE, self.licence, self.credit)

    def record(self, folder: Path) -> "FetchedBank":
        """Write the bank's table, and note that its audio is in this folder."""
        home, defaults = self.home, {"author": self.credit, "licence": self.licence}
        listed = [{"path": file.path, **row} for file in self.files for row in file.rows]
        rows = self.archive.rows_in(folder) if self.archive else listed
        columns = list(dict.fromkeys(["path", *(name for row in rows for name in row), *defaults]))
        lines = (tsv_row(*(row.get(name) or defaults.get(name, "") for name in columns)) for row in rows)
        write_whole(home / _TABLE, (tsv_row(*columns) + "".join(lines)).encode())
        # A folder of our own is noted as relative, so that the data folder can move.
        noted = folder.relative_to(home) if folder.is_relative_to(home) else folder
        write_whole(home / _FOLDER_NOTE, str(noted).encode())
        return FetchedBank(self.name, folder, home / _TABLE, self.licence, self.credit)


@dataclass(frozen=True, slots=True)
class FetchedBank:
    """Where a fetched bank is, and the terms on which it may be used."""

    name: str
    folder: Path
    table: Path
    """Has `path`, relative to `folder`, and what is known of label, fold, recording, author, licence."""
    licence: str
    credit: str


def built_in_manifests() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("assets_manifest").glob("*.json"))}


def load_manifest(name_or_path: str | os.PathLike[str]) -> Manifest:
    """Read a built-in manifest by its name, or any other by its path."""
    built_in = built_in_manifests()
    path = built_in.get(str(name_or_path)) or checked_path(name_or_path)
    if not path.suffix and not path.is_file():
        raise SynthkitError(unknown("manifest", name_or_path, built_in))
    data = read_json(path)
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int) or version < 1:
        raise SynthkitError(
            f'{path}: not a manifest: it has no `format` number, which is written `"format": 1`'
        )
    check_format_version(path, version, MANIFEST_FORMAT)
    try:
        return Manifest.model_validate(data)
    except ValidationError as error:
        raise SynthkitError(f"{path}: {first_problem(error)}") from None


def save_manifest(manifest: Manifest, path: Path) -> None:
    """Write JSON with one audio file a line, so that two manifests compare well."""
    data = manifest.model_dump(exclude_defaults=True)
    files = ",\n".join(f"    {json.dumps(file, ensure_ascii=False)}" for file in data.pop("files", ()))
    text = json.dumps(data, indent=2, ensure_ascii=False)
    if files:
        text = text.removesuffix("\n}") + f',\n  "files": [\n{files}\n  ]\n}}'
    try:
        write_whole(path, f"{text}\n".encode())
    except OSError as error:
        raise SynthkitError(f"{path}: cannot be written: {error.strerror}") from None


def locate(name_or_path: str) -> FetchedBank:
    """The folder and the table of a fetched bank."""
    manifest = load_manifest(name_or_path)
    location = manifest.fetched()
    if location and location.folder.is_dir():
        return location
    state = f"is no longer in {location.folder}" if location else "has not been fetched"
    command = shell_command("synthkit", "fetch", name_or_path)
    download = f"run `{command}`, or " if manifest.archive or manifest.files[0].url else ""
    raise SynthkitError(
        f"the bank {manifest.name!r} {state}: {download}point to a copy with `{command} --from PATH`"
    )


@dataclass(frozen=True, slots=True)
class WrittenManifest:
    """The result of writing a manifest."""

    manifest: str
    """Its file."""
    files: int
    """How many audio files it lists."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """How a folder differs from a manifest. The lists hold paths within the folder."""

    same: bool
    missing: list[str]
    changed: list[str]
    extra: list[str]
    relabelled: list[str]
    """The files whose rows in the table differ, if a table was given."""

    def __str__(self) -> str:
        kinds = ((kind, getattr(self, kind)) for kind in ("missing", "changed", "extra", "relabelled"))
        return "\n".join(f"{len(files)} {kind}: {some_of(files)}" for kind, files in kinds if files)


def manifest(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    verify: str | Path | None = None,
    table: str | Path | None = None,
    licence: str = "",
    credit: str = "",
) -> WrittenManifest | Comparison:
    """Write a bank's manifest, or verify the bank against one. Give either `out` or `verify`.

    A manifest is a JSON file with these keys. It has either `files` or `archive`.

    - `format`: 1. A higher number is refused.
    - `name`: letters, digits, `_`, `.` and `-`.
    - `licence`, `credit`: shown by `fetch`. They fill `licence` and `author` in rows that have none.
    - `files[].path`, `.checksum`: the path relative to the bank's folder, and `sha256:DIGITS` or `md5:DIGITS`.
    - `files[].url`: HTTP or HTTPS. If every file has one, the bank can be downloaded.
    - `files[].rows`: the file's rows in the bank's table. A clip has one, and a file with regions has several.
    - `archive.url`, `.checksum`, `.megabytes`: a tar or zip file, and its approximate size.
    - `archive.folder`, `.table`: the bank's folder in the archive, and its table in that folder.
    - `archive.columns`: a template for each column of the bank's table, in which `{name}` is a cell of the
      archive's table.

    Args:
        folder: A folder of sounds.
        out: The manifest to write, which must not exist.
        verify: The manifest to compare the folder with: its file, or the name of a built-in one.
        table: The bank's table, to record or compare too. Without one, files are labelled by their folders.
        licence: The licence to record.
        credit: Whom to credit.

    Returns:
        With `out`, a `WrittenManifest`. With `verify`, a `Comparison`.

    Raises:
        SynthkitError: If the folder, the table or the manifest cannot be used.

    Example:
        >>> import os, soundfile
        >>> os.makedirs("sounds/dog")
        >>> soundfile.write("sounds/dog/a.wav", np.ones(100), 8000)
        >>> sk.manifest("sounds", "sounds.json", licence="CC0").files
        1
        >>> sk.manifest("sounds", verify="sounds.json").same
        True
    """
    folder, table = checked_path(folder), checked_path(table) if table else None
    if verify and not out:
        return verify_bank(load_manifest(verify), folder, table)
    if verify or not out:
        raise SynthkitError("give either -o FILE, to write a manifest, or --verify MANIFEST")
    check_output_files([out := checked_path(out)], None)
    save_manifest(described := describe_bank(folder, table, licence, credit), out)
    return WrittenManifest(str(out), len(described.files))


def checksum(path: Path, like: str = "sha256:") -> str:
    """A file's checksum as `algorithm:digits`, by the algorithm of another checksum."""
    algorithm = like.partition(":")[0]
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    except OSError as error:
        raise SynthkitError(f"{path}: cannot be read: {error.strerror}") from None
    return f"{algorithm}:{digest.hexdigest()}"


def _listing(folder: Path) -> dict[str, Path]:
    """Audio files under names that are spelled alike on every system."""
    if not folder.is_dir():
        raise SynthkitError(f"{folder}: not a folder")
    return {composed(name): folder / name for name in audio_files(folder)}


def _table_rows(path: Path, files: list[str]) -> dict[str, list[dict[str, str]]]:
    table = read_table(path, ["path"])
    rows: dict[str, list[dict[str, str]]] = {}
    for row in table.rows:
        cells = {
            name: repr(table.number(row, name)) if name in MEASURES else text
            for name, text in row.cells.items()
            if text and name != "path"
        }
        rows.setdefault(row.cells["path"], []).append(cells)
    return match_recordings(rows, files, path)


def describe_bank(folder: Path, table: Path | None = None, licence: str = "", credit: str = "") -> Manifest:
    """A manifest of a folder's audio. Without a table, files are labelled as a bank labels them."""
    if not (files := _listing(folder)):
        raise SynthkitError(f"{folder}: holds no audio files")
    if odd := [name for name in files if not stays_inside(name)]:
        raise SynthkitError(
            f"{folder}: rename these, whose names are not valid paths on Windows: {some_of(odd)}"
        )
    if table:
        rows = _table_rows(table, list(files))
    else:
        labels = folder_labels(map(dirname, files), folder.resolve())
        rows = {name: [{"label": labels[dirname(name)].label}] for name in files}
    checksums = zip(files, in_parallel(checksum, files.values(), None, threads=True), strict=True)
    listed = tuple(ManifestFile(path=n, checksum=own, rows=tuple(rows.get(n, ()))) for n, own in checksums)
    name = re.sub(r"\W+", "_", folder.resolve().name)[:100] or "bank"
    return Manifest(format=MANIFEST_FORMAT, name=name, licence=licence, credit=credit, files=listed)


def verify_bank(manifest: Manifest, folder: Path, table: Path | None = None) -> Comparison:
    """Compare a folder's audio with a manifest, and its labels too if a table is given."""
    if manifest.archive:
        raise SynthkitError(
            f"{manifest.name} has a checksum for its archive only, which `synthkit fetch --from` checks"
        )
    files = _listing(folder)
    expected = {composed(file.path): file for file in manifest.files}
    present = [name for name in expected if name in files]

    def is_changed(name: str) -> bool:
        return checksum(files[name], expected[name].checksum) != expected[name].checksum

    changed = list(compress(present, in_parallel(is_changed, present, None, threads=True)))
    relabelled = []
    if table:
        rows = _table_rows(table, list({**files, **expected}))
        relabelled = [n for n, file in expected.items() if _ordered(rows.get(n, ())) != _ordered(file.rows)]
    missing, extra = sorted(expected.keys() - files.keys()), sorted(files.keys() - expected.keys())
    return Comparison(not (missing or changed or extra or relabelled), missing, changed, extra, relabelled)


def _ordered(rows: Iterable[dict[str, str]]) -> list[list[tuple[str, str]]]:
    return sorted(sorted(row.items()) for row in rows)
