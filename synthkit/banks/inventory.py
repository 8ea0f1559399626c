"""Describing a folder of sounds as a manifest, and comparing a folder with one."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from posixpath import dirname

from synthkit.banks.listing import audio_files, composed, folder_labels
from synthkit.banks.manifest import MANIFEST_FORMAT, Manifest, ManifestFile, stays_inside
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.labels import match_recordings
from synthkit.formats.tables import MEASURES, read_table
from synthkit.runtime.workers import in_parallel

Rows = dict[str, list[dict[str, str]]]
"""A table's rows by audio file."""


@dataclass(frozen=True, slots=True)
class Differences:
    """How a folder departs from a manifest. False if it does not."""

    missing: list[str]
    changed: list[str]
    extra: list[str]
    relabelled: list[str]

    def __bool__(self) -> bool:
        return bool(self.missing or self.changed or self.extra or self.relabelled)

    def __str__(self) -> str:
        kinds = ((kind, getattr(self, kind)) for kind in ("missing", "changed", "extra", "relabelled"))
        return "\n".join(f"{len(files)} {kind}: {some_of(files)}" for kind, files in kinds if files)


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


def _table_rows(path: Path, files: list[str]) -> Rows:
    table = read_table(path, ["path"])
    rows: Rows = {}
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
    files = _listing(folder)
    if not files:
        raise SynthkitError(f"{folder}: holds no audio files")
    if odd := [name for name in files if not stays_inside(name)]:
        raise SynthkitError(
            f"{folder}: rename these, which Windows would take for other paths: {some_of(odd)}"
        )
    own_name = folder.resolve().name
    if table:
        rows = _table_rows(table, list(files))
    else:
        labels = folder_labels(map(dirname, files), folder.resolve())
        rows = {name: [{"label": labels[dirname(name)].label}] for name in files}
    checksums = in_parallel(checksum, files.values(), None, threads=True)
    return Manifest(
        format=MANIFEST_FORMAT,
        name=re.sub(r"\W+", "_", own_name)[:100] or "bank",
        licence=licence,
        credit=credit,
        files=tuple(
            ManifestFile(path=name, checksum=digest, rows=tuple(rows.get(name, ())))
            for name, digest in zip(files, checksums, strict=True)
        ),
    )


def verify_bank(manifest: Manifest, folder: Path, table: Path | None = None) -> Differences:
    """Compare a folder's audio with a manifest, and its labels too if a table is given."""
    if manifest.archive:
        raise SynthkitError(
            f"{manifest.name} has a checksum for its archive only, which `synthkit fetch --from` checks"
        )
    files = _listing(folder)
    expected = {composed(file.path): file for file in manifest.files}
    present = [name for name in expected if name in files]
    intact = in_parallel(
        lambda name: checksum(files[name], expected[name].checksum) == expected[name].checksum,
        present,
        None,
        threads=True,
    )
    changed = [name for name, same in zip(present, intact, strict=True) if not same]
    relabelled = []
    if table:
        rows = _table_rows(table, list({**files, **expected}))
        relabelled = [
            name
            for name, file in expected.items()
            if sorted(map(_ordered, rows.get(name, ()))) != sorted(map(_ordered, file.rows))
        ]
    missing, extra = sorted(expected.keys() - files.keys()), sorted(files.keys() - expected.keys())
    return Differences(missing, changed, extra, relabelled)


def _ordered(row: dict[str, str]) -> list[tuple[str, str]]:
    return sorted(row.items())
