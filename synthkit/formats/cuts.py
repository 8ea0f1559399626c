"""lhotse's manifests of cuts, read as a table with a row for each supervision. lhotse itself is not needed."""

import gzip
import json
import math
import os
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from synthkit.errors import SynthkitError
from synthkit.formats.columns import ColumnMap, claims
from synthkit.formats.tables import Header, Table, table_of
from synthkit.plan import Seconds
from synthkit.runtime.files import taking_apart

_ROUNDING: Seconds = 0.001
_OURS = ("path", "onset", "offset", "duration", "present")
_STANDARD = ("text", "speaker", "gender", "language")
_ADVICE = "write the cuts as plain files with `cuts.save_audios(FOLDER).to_file(NEW_MANIFEST)`"


def is_cuts(path: object) -> bool:
    return str(path).lower().endswith((".jsonl", ".jsonl.gz"))


class _Place(int):
    """A line of the manifest, which messages show with the number of one of its rows."""

    row = 0

    def __format__(self, _: str) -> str:
        return f"{int(self)}, item {self.row}" if self.row > 1 else str(int(self))


@dataclass
class _File:
    line: int
    duration: Seconds
    cells: dict[str, str]
    """The custom fields of its first cut."""
    cuts: list[tuple[Seconds, Seconds]] = field(default_factory=list)
    supervisions: dict[object, tuple[int, Seconds, Seconds, dict[str, str]]] = field(default_factory=dict)
    """Each once, though several cuts may hold it."""

    def gaps(self) -> Iterator[tuple[Seconds, Seconds]]:
        reached = 0.0
        for start, end in (*sorted(self.cuts), (self.duration, self.duration)):
            if start - reached > _ROUNDING:
                yield reached, start
            reached = max(reached, end)

    @property
    def is_one_sound(self) -> bool:
        spans = (offset - onset for _, onset, offset, _ in self.supervisions.values())
        return not any(self.gaps()) and all(span > self.duration - _ROUNDING for span in spans)


class Cuts:
    """The audio files that a manifest's cuts lie in, named from the `folder` that holds them all."""

    def __init__(self, path: Path) -> None:
        self.path, self._by_source = path, dict[str, _File]()
        for line, cut in _objects(path):
            with taking_apart(Path(f"{path}:{line}"), "one of lhotse's cuts"):
                self._add(line, cut)
        if not self._by_source:
            raise SynthkitError(f"{path}: holds no cuts")
        root = self._root
        places = [os.path.normpath(root / source) for source in self._by_source]
        self.folder = Path(os.path.commonpath(map(os.path.dirname, places)))
        self.names = [
            place.removeprefix(str(self.folder)).lstrip(os.sep).replace(os.sep, "/") for place in places
        ]

    @cached_property
    def _root(self) -> Path:
        """lhotse's relative paths start where its script ran, which is usually a folder above the manifest."""
        first = next((source for source in self._by_source if not Path(source).is_absolute()), "")
        return next((each for each in self.path.absolute().parents if (each / first).exists()), Path.cwd())

    def _add(self, line: int, cut: dict[str, Any]) -> None:
        if cause := _why_unreadable(cut):
            raise SynthkitError(f"{self.path}:{line}: {cause}")
        recording, start, own = cut["recording"], _seconds(cut["start"]), _cells(cut.get("custom"))
        new = _File(line, _seconds(recording["duration"]), own)
        file = self._by_source.setdefault(os.fspath(recording["sources"][0]["source"]), new)
        file.cuts.append((start, round(start + _seconds(cut["duration"]), 6)))
        for each in cut.get("supervisions") or ():
            onset = round(start + _seconds(each["start"]), 6)
            offset = round(onset + _seconds(each["duration"]), 6)
            cells = own | _cells({key: each.get(key) for key in _STANDARD}) | _cells(each.get("custom"))
            # lhotse's recipe for AudioSet lists the classes in this way.
            listed = [{"label": label} for label in cells.pop("audio_event", "").split(";") if label]
            for label in listed or [{}]:
                key = (each.get("id"), round(onset, 3), *label.values())
                file.supervisions.setdefault(key, (line, max(onset, 0.0), offset, label | cells))

    def _rows(self, timed: bool) -> Iterator[tuple[int, dict[str, str]]]:
        for name, file in zip(self.names, self._by_source.values(), strict=True):
            rows = list(file.supervisions.values())
            for line, onset, offset, cells in rows:
                yield (
                    line,
                    {"path": name} | cells | ({"onset": str(onset), "offset": str(offset)} if timed else {}),
                )
            cells = {"path": name} | (rows[0][3] if rows else file.cells)
            if not rows:
                yield file.line, cells | ({"onset": "", "offset": ""} if timed else {})
            # What no cut covers may hold any sound.
            for onset, offset in file.gaps():
                yield file.line, cells | {"onset": str(onset), "offset": str(offset), "present": "unknown"}

    def table(self, mapping: ColumnMap, timed: bool = False) -> Table:
        """Unless `timed`, it has no times if every file is a single sound, as in a folder of sounds."""
        files = self._by_source.values()
        timed = timed or not all(file.is_one_sound and len(file.supervisions) < 2 for file in files)
        rows = list(self._rows(timed))
        names = list(dict.fromkeys(name for _, cells in rows for name in cells))
        roles = {name: role for name, role in mapping.by_name.items() if name in names}
        if all(claim.role != "label" for claim in claims(names, False, roles).values()):
            roles.setdefault("text", "label")
        body, counts = [], dict[int, int]()
        for line, cells in rows:
            place = _Place(line)
            place.row = counts[line] = counts.get(line, 0) + 1
            body.append((place, [cells.get(name, "yes" * (name == "present")) for name in names]))
        table = table_of(self.path, body, Header(0, ",", names, names), mapping, roles)
        # The format itself says which recording and when, so no other field can change that.
        read = {"present": "present", "weight": "weight", "label": "label"}
        table.said = {column: read.get(column, "ignore") for column in table.columns} | table.said
        for row in table.rows if timed and "label" in table.columns else ():
            if not row.cells["onset"] or row.cells.get("present") == "unknown":
                row.cells["label"] = ""
        return table


def _objects(path: Path) -> Iterator[tuple[int, Any]]:
    line = 0
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for line, text in enumerate(file, 1):
                if text.strip():
                    yield line, json.loads(text)  # not orjson, since lhotse may write NaN in a custom field
    except (ValueError, RecursionError) as error:
        raise SynthkitError(f"{path}:{max(line, 1)}: not a line of JSON in UTF-8: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise SynthkitError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _why_unreadable(cut: dict[str, Any]) -> str | None:
    if "sources" in cut or "recording_id" in cut:
        return (
            "this is a manifest of recordings or supervisions; join them with `lhotse.CutSet.from_manifests`"
        )
    if cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
        return f"a {cut['type']} is not a part of an audio file; {_ADVICE}"
    if not (recording := cut.get("recording")):
        return "the cut has no recording"
    source, *others = recording["sources"]
    if others or source["type"] != "file":
        return f"the cut's audio is not one file on this machine; {_ADVICE}"
    if changes := {each["name"] for each in recording.get("transforms") or ()} - {"Resample"}:
        return f"lhotse changes the cut's audio as it loads it ({', '.join(sorted(changes))}); {_ADVICE}"
    if set(source["channels"]) != set(used if isinstance(used := cut["channel"], list) else [used]):
        return f"the cut has only some of its file's channels; {_ADVICE}"
    return None


def _seconds(value: Any) -> Seconds:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{value!r:.40} is not a number of seconds")
    return float(value)


def _cells(fields: dict[str, Any] | None) -> dict[str, str]:
    """Those that a table can hold."""
    return {
        key.lower(): unicodedata.normalize("NFC", str(value)).strip()
        for key, value in (fields or {}).items()
        if isinstance(value, str | int | float) and key.lower() not in _OURS
    }
