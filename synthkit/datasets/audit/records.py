"""A generated dataset's plans, and whether its tables, text files and JAMS repeat them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import orjson

from synthkit.clip import Event, table_events
from synthkit.datasets.audit.clip_checks import SAME_TIME, check_same_labels, read_label_file
from synthkit.datasets.audit.findings import Audit, Findings, Violation
from synthkit.datasets.mixing import mixed_by
from synthkit.datasets.reader import plan_in
from synthkit.errors import SynthkitError
from synthkit.formats.labels import read_durations, read_labels, read_weak
from synthkit.formats.tables import read_table
from synthkit.plan import Plan, Seconds, clip_id
from synthkit.runtime.files import read_json
from synthkit.store.layout import PLANS, Layout


@dataclass(frozen=True, slots=True)
class Record:
    """One line of the plans."""

    data: dict[str, Any]
    plan: Plan
    labels: list[Event]
    gain: float
    recordings: list[str]
    """The independent recording of each labelled event."""


def read_records(layout: Layout, split: str, count: int) -> Iterator[Record | str]:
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
                record = Record(data, plan_in(data), labels, float(data["gain"]), recordings)
            except (ValueError, KeyError, TypeError):
                yield f"{path}:{index + 1}: the plan is {'damaged' if line else 'missing'}"
            else:
                fits = record.plan.id == clip_id(split, index) and 0 < record.gain <= 1
                yield record if fits else f"{path}:{index + 1}: is not this clip's plan"


def _read_scenes(path: Path) -> dict[str, str]:
    return {row.cells["path"]: row.cells["scene"] for row in read_table(path, ("path", "scene")).rows}


_READERS: dict[str, Callable[[Path], Mapping[str, Any]]] = {
    ".tsv": read_labels,
    "_weak.tsv": read_weak,
    "_durations.tsv": read_durations,
    "_scenes.tsv": _read_scenes,
}


class Tables:
    """One split's tables. What is wrong with a table as a whole goes straight into the audit."""

    def __init__(self, layout: Layout, split: str, count: int, originals: int, audit: Audit) -> None:
        self._layout, self._split, self._count, self._originals = layout, split, count, originals
        self._rows: dict[str, Mapping[str, Any]] = {}
        names = {layout.audio(split, index).name for index in range(count)}
        for ending, read in _READERS.items():
            path = layout.table(split, ending)
            try:
                self._rows[ending] = read(path)
            except SynthkitError as error:
                audit.breaches.append(Violation("files", path.name, str(error)))
            else:
                audit.breaches += [
                    Violation("files", name, f"{path.name} lists it, and the split has no such clip")
                    for name in self._rows[ending]
                    if name not in names
                ]

    def check(self, found: Findings, record: Record, duration: Seconds) -> None:
        name, events = self._layout.audio(self._split, record.plan.index).name, table_events(record.labels)
        classes = sorted({event.label for event in events})
        for ending, rows in self._rows.items():
            table, row = self._layout.table(self._split, ending).name, rows.get(name)
            if row is None:
                found.breach("agreement", f"{table} does not list it")
            elif ending == ".tsv":
                check_same_labels(found, table, row, "the plan", events)
            elif ending == "_weak.tsv" and sorted(row) != classes:
                found.breach("agreement", f"{table} has {row}, where the plan has {classes}")
            elif ending == "_durations.tsv" and abs(row - duration) > SAME_TIME:
                found.breach("agreement", f"{table} has {row:g} s, and the clip lasts {duration:g} s")
            elif ending == "_scenes.tsv" and (scene := self._scene_of(record.plan)) and row != scene.strip():
                found.breach("agreement", f"{table} has {row!r}, where the plan has {scene!r}")

    def _scene_of(self, plan: Plan) -> str | None:
        """After mixup it may be a partner's. None if that one's plan is damaged."""
        versions = self._count // self._originals
        original = mixed_by(plan.steps, plan.index // versions).scene_from
        return plan.scene if original == plan.index // versions else self._scenes.get(original * versions)

    @cached_property
    def _scenes(self) -> dict[int, str]:
        records = read_records(self._layout, self._split, self._count)
        return {each.plan.index: each.plan.scene for each in records if isinstance(each, Record)}


def check_text(found: Findings, path: Path, record: Record) -> None:
    check_same_labels(found, path.name, read_label_file(path), "the plan", table_events(record.labels))


def check_jams(found: Findings, path: Path, record: Record) -> Seconds:
    """Gives the duration that it states, which unlike the plan's is that after augmentation."""
    document, plan = read_json(path), record.plan
    try:
        placed, tagged = (layer["data"] for layer in document["annotations"][:2])
        labels = [
            Event(each["value"], each["time"], each["time"] + each["duration"], each["confidence"])
            for each in tagged
        ]
        events = [each for each in placed if each["value"]["role"] == "foreground"]
        extents = [Event(e["value"]["label"], e["time"], e["time"] + e["duration"]) for e in events]
        values = [
            [
                each["value"][key]
                for key in ("source_file", "source_time", "pitch_shift", "time_stretch", "snr")
            ]
            for each in events
        ]
        own_record, duration = document["sandbox"]["synthkit"], float(document["file_metadata"]["duration"])
    except (ValueError, KeyError, TypeError) as error:
        raise SynthkitError(f"{path}: damaged: {error!r}") from None
    check_same_labels(found, path.name, labels, "the plan", record.labels)
    planned = [Event(event.label, event.onset, event.onset + event.duration) for event in plan.events]
    check_same_labels(found, f"the scene in {path.name}", extents, "the plan", planned)
    for stated, event in zip(values, plan.events, strict=False):
        snr = event.level - (event.level_by == "absolute") * plan.background_loudness
        if stated != (expected := [event.source.file, event.source_time, event.pitch, event.stretch, snr]):
            cause = f"gives source, time, pitch, stretch and SNR as {stated}, and the plan as {expected}"
            found.breach("agreement", f"{path.name} {cause}")
    if sorted(label.weight for label in labels) != sorted(label.weight for label in record.labels):
        found.breach("agreement", f"{path.name} does not have the plan's weights")
    if own_record != record.data:
        found.breach("agreement", f"the plan in {path.name} is not the one in {plan.split}{PLANS}")
    return duration
