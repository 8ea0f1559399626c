"""A generated dataset's plans, and whether its tables, JAMS and tar shards agree with them."""

import re
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, filterfalse, repeat, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from synthkit.clip import Event, table_events
from synthkit.datasets.audit.checks import SAME_TIME, check_same_labels
from synthkit.datasets.audit.findings import Audit, Findings
from synthkit.datasets.reader import plan_in
from synthkit.errors import SynthkitError
from synthkit.formats.audio.parts import read_at
from synthkit.formats.jams import scaper_document
from synthkit.formats.labels import read_durations, read_labels, read_weak
from synthkit.formats.scaper import scaper_layer, scaper_sounds
from synthkit.formats.tables import read_table
from synthkit.plan import Plan, Seconds, clip_id
from synthkit.runtime.files import read_json, read_text, taking_apart
from synthkit.store.layout import OFFSETS, PARQUET, PLANS, STEM_NAME, Layout

Members = dict[str, tarfile.TarInfo]
"""A clip's files in a tar, by what follows the clip's id in their names."""


@dataclass(frozen=True, slots=True)
class ClipRecord:
    """One line of the plans."""

    data: dict[str, Any]
    plan: Plan
    labels: list[Event]
    gain: float
    recordings: list[str]
    """The independent recording of each labelled event."""


def read_records(layout: Layout, split: str, count: int) -> Iterator[ClipRecord | str]:
    """Each clip's record, or else why it has none."""
    path = layout.table(split, PLANS)
    if not path.is_file():
        yield from repeat(f"{path}: is missing", count)
        return
    with path.open("rb") as lines:
        for index, line in zip(range(count), chain(lines, repeat(b"")), strict=False):
            try:
                data = orjson.loads(line)
                labels = [Event(**label) for label in data["labels"]]
                recordings = [str(name) for _, name in data["recordings"]]
                record = ClipRecord(data, plan_in(data), labels, float(data["gain"]), recordings)
            except (ValueError, KeyError, TypeError):
                yield f"{path}:{index + 1}: the plan is {'damaged' if line else 'missing'}"
            else:
                fits = record.plan.id == clip_id(split, index) and 0 < record.gain <= 1
                yield record if fits else f"{path}:{index + 1}: is not this clip's plan"


def _read_scenes(path: Path) -> dict[str, str]:
    return {row.cells["path"]: row.cells["scene"] for row in read_table(path, ("path", "scene")).rows}


def _read_offsets(path: Path) -> dict[str, str]:
    return dict(line.partition("\t")[::2] for line in read_text(path).splitlines()[1:])


_READERS: dict[str, Callable[[Path], Mapping[str, Any]]] = {
    ".tsv": read_labels,
    "_weak.tsv": read_weak,
    "_durations.tsv": read_durations,
    "_scenes.tsv": _read_scenes,
}


class SplitTables:
    """One split's tables. What is wrong with a table as a whole goes straight into the audit."""

    def __init__(self, layout: Layout, split: str, count: int, audit: Audit) -> None:
        self._layout, self._split = layout, split
        self._rows: dict[str, Mapping[str, Any]] = {}
        names = {layout.audio(split, index).name for index in range(count)}
        for ending, read in (_READERS | ({OFFSETS: _read_offsets} if layout.clips_per_tar else {})).items():
            path = layout.table(split, ending)
            try:
                self._rows[ending] = read(path)
            except SynthkitError as error:
                audit.breach("files", path.name, str(error))
            for name in filterfalse(names.__contains__, self._rows.get(ending, ())):
                audit.breach("files", name, f"{path.name} lists it, and the split has no such clip")
        if layout.parquet and not (events := layout.table(split, PARQUET)).is_file():
            audit.breach("files", events.name, "is missing")

    def check(self, found: Findings, record: ClipRecord, duration: Seconds, members: Members) -> None:
        plan, events = record.plan, table_events(record.labels)
        name, classes = self._layout.audio(self._split, plan.index).name, sorted({e.label for e in events})
        # After mixup the scene may be a partner's, which format 1 did not record.
        scene = record.data.get("scene_label", None if plan.steps else plan.scene)
        own = members.get(self._layout.audio_format)
        tar = own and self._layout.tar(self._split, plan.index).name
        for ending, rows in self._rows.items():
            table, row = self._layout.table(self._split, ending).name, rows.get(name)
            if row is None:
                found.breach("agreement", f"{table} does not list it")
            elif ending == ".tsv":
                check_same_labels(found, {table: row, "the plan": events})
            elif ending == "_weak.tsv" and sorted(row) != classes:
                found.breach("agreement", f"{table} has {row}, where the plan has {classes}")
            elif ending == "_durations.tsv" and abs(row - duration) > SAME_TIME:
                found.breach("agreement", f"{table} has {row:g} s, and the clip lasts {duration:g} s")
            elif ending == "_scenes.tsv" and scene and row != scene.strip():
                found.breach("agreement", f"{table} has {row!r}, where the plan has {scene!r}")
            elif ending == OFFSETS and own and row != f"{tar}\t{own.offset_data}\t{own.size}":
                found.breach("agreement", f"{table} misplaces it")


def check_jams(found: Findings, path: Path, record: ClipRecord) -> Seconds:
    """Returns the duration that the file states, which unlike the plan's is that after augmentation."""
    document = read_json(path)
    with taking_apart(path, "a whole JAMS file"):
        scene, tags = document["annotations"][:2]
        labels = [
            Event(each["value"], each["time"], each["time"] + each["duration"], each["confidence"])
            for each in tags["data"]
        ]
        stated, planned = map(_foreground, (scene, scaper_layer(scaper_document(record.plan))))
        own_record, duration = document["sandbox"]["synthkit"], float(document["file_metadata"]["duration"])
    check_same_labels(found, {path.name: labels, "the plan": record.labels})
    for one, other in zip_longest(stated, planned, fillvalue="no more"):
        if one != other:
            found.breach("agreement", f"the scene in {path.name} has {one}, where the plan has {other}")
    if sorted(label.weight for label in labels) != sorted(label.weight for label in record.labels):
        found.breach("agreement", f"{path.name} does not have the plan's weights")
    if own_record != record.data:
        found.breach("agreement", f"the plan in {path.name} is not the one in {record.plan.split}{PLANS}")
    return duration


def _foreground(layer: Any) -> list[dict[str, Any]]:
    keys = ("label", "time", "duration", "source_file", "source_time", "pitch_shift", "time_stretch", "snr")
    return [{key: each[key] for key in keys} for each in scaper_sounds(layer) if each["role"] == "foreground"]


def tar_members(path: Path, split: str, audit: Audit) -> dict[str, Members]:
    """The whole members of a shard, by clip."""
    members: dict[str, Members] = {}
    try:
        with tarfile.open(path, "r:") as tar:
            size = path.stat().st_size
            for member in (each for each in tar if each.isfile() and each.offset_data + each.size <= size):
                # A split's name may hold dots.
                number, _, ending = member.name.removeprefix(f"{split}_").partition(".")
                members.setdefault(f"{split}_{number}", {})[ending] = member
    except (OSError, tarfile.TarError) as error:
        audit.breach("files", path.name, f"missing or damaged: {error}")
    return members


@contextmanager
def as_files(layout: Layout, plan: Plan, members: Members, found: Findings) -> Iterator[Layout]:
    """Where a clip's files are. A clip in a tar is unpacked for the while, so that the same checks serve."""
    if not layout.clips_per_tar:
        yield layout
        return
    place = plan.split, plan.index
    with TemporaryDirectory(prefix="synthkit-audit-") as folder:
        loose, tar = Layout(Path(folder), layout.audio_format), layout.tar(*place)
        # Only a member with one of our names is written, and never to a path of its own choosing.
        paths = {ending: loose.annotation(*place, f".{ending}") for ending in ("txt", "jams")}
        paths |= {name: loose.stems(*place) / name for name in filter(STEM_NAME.fullmatch, members)}
        for ending, path in (paths | {layout.audio_format: loose.audio(*place)}).items():
            if member := members.get(ending):
                path.parent.mkdir(parents=True, exist_ok=True)
                with tar.open("rb") as file:
                    path.write_bytes(read_at(file, member.offset_data, member.size))
        yield loose
    # Messages name the tar, and not the folder that it was unpacked into.
    unpacked = re.compile(re.escape(folder) + r"([/\\][^/\\]+){2}[/\\]")
    found.breaches = [replace(b, cause=unpacked.sub(lambda _: f"{tar}:", b.cause)) for b in found.breaches]
