"""Auditing a dataset that `generate` wrote: whether its files are whole, and agree with its plans."""

import hashlib
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse, islice, repeat, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from synthkit.augment.checked import SMEAR, find_move
from synthkit.banks.copies import fingerprinted_files
from synthkit.clip import Clip, Event, table_events, to_samples
from synthkit.datasets.audit.checks import SAME_TIME, Findings, read_shaped
from synthkit.datasets.audit.findings import Audit, SourceUses, Violation
from synthkit.datasets.audit.rendering import Rerenderer, StemChecker, Stems, stems_in
from synthkit.datasets.reader import plan_in
from synthkit.datasets.replay.stored_plans import stored_recipe
from synthkit.datasets.soundscapes import open_catalog
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.audio.parts import read_at
from synthkit.formats.directions import direction_table
from synthkit.formats.jams import scaper_document
from synthkit.formats.labels import read_durations, read_labels, read_weak
from synthkit.formats.scaper import scaper_layer, scaper_sounds
from synthkit.formats.tables import read_table
from synthkit.plan import BackgroundPlan, EventPlan, Plan, Seconds, clip_id
from synthkit.recipe.labels import LabelSettings
from synthkit.runtime.files import read_json, read_text, taking_apart
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import Workers, in_parallel
from synthkit.store.index import Index
from synthkit.store.layout import CREDITS, INDEX, OFFSETS, PARQUET, PLANS, RECIPE, STEM_NAME, Layout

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
                audit.breach("files", name, f"{path.name} lists it, but the split has no such clip")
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
                found.check_same_labels({table: row, "the plan": events})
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
    with taking_apart(path, "a complete JAMS file"):
        scene, tags = document["annotations"][:2]
        labels = [
            Event(each["value"], each["time"], each["time"] + each["duration"], each["confidence"])
            for each in tags["data"]
        ]
        stated, planned = map(_foreground, (scene, scaper_layer(scaper_document(record.plan))))
        own_record, duration = document["sandbox"]["synthkit"], float(document["file_metadata"]["duration"])
    found.check_same_labels({path.name: labels, "the plan": record.labels})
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
        paths["csv"] = loose.directions(*place)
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


_Checked = tuple[Findings, Clip | None, bytes | None]
"""With the clip if it is whole, and a hash of its audio if no other split may have that. Only the clips that are
rendered again keep their audio.
"""


def audit_generated(
    folder: Path, index: Index, sample: int, overrides: Mapping[str, Any], workers: Workers
) -> Audit:
    audit, uses = Audit("synthkit"), SourceUses()
    with taking_apart(folder / INDEX, "a whole index"):
        dataset = _GeneratedDataset(folder, index)
    audit.clips = sum(dataset.counts.values())
    if not index.get("complete"):
        audit.breach("files", INDEX, "the dataset is incomplete: writing it was interrupted")
        return audit
    for name in RECIPE, CREDITS:
        if not (folder / name).is_file():
            audit.breach("files", name, "is missing")
    for split, count in dataset.counts.items():
        for each in read_records(dataset.layout, split, count):
            if isinstance(each, ClipRecord):
                dataset.stem_checker.learn_from(each.plan)
                dataset.note_uses(each, uses)
                audit.checked["splits"] += dataset.keeps_splits_apart
    if not dataset.keeps_splits_apart:
        audit.not_applicable.add("splits")
    replay, banks = None, []
    try:
        if sample:
            recipe = stored_recipe(folder / RECIPE, overrides)
            catalog = open_catalog(recipe, workers)
            banks = [bank for name, bank in catalog.banks.items() if name in dataset.undivided]
            replay = Rerenderer(folder, index, recipe, catalog, workers)
        else:
            audit.notes.append("No clip was rendered again, as the sample is 0.")
    except SynthkitError as error:
        if overrides:
            raise
        audit.notes.append(f"No clip was rendered again: {error}")
    with progress_bar("Auditing", audit.clips, workers.progress) as advance:
        for split, count in dataset.counts.items():
            chosen = _spread(count, -(-sample * count // audit.clips))
            for found, clip, digest in dataset.checked_clips(split, chosen, audit, workers.jobs):
                if digest:
                    uses.add(digest, "the same audio", split, found.clip)
                if replay and clip and clip.plan:
                    if not clip.plan.steps:
                        with found.reading():
                            replay.check_sources(found, clip.plan, clip.events)
                    if clip.plan.index in chosen:
                        replay.check(found, clip, dataset.stem_checker)
                found.add_to(audit)
                advance(1)
    audit.breaches += uses.breaches()
    if banks and dataset.keeps_splits_apart:
        files = {(own.bank, own.file): file for own, file in fingerprinted_files(banks).items()}
        audit.breaches += uses.copy_breaches(files, workers)
    audit.notes += dataset.notes()
    if dataset.layout.spatial_classes is not None:
        audit.notes.append(f"{audit.directions:,} direction(s) were compared with their sound.")
    return audit


def _spread(count: int, wanted: int) -> set[int]:
    """Clips from all over a split. A fixed stride could meet only the originals among augmented copies."""
    return set(sorted(range(count), key=lambda index: index * 0.6180339887498949 % 1)[:wanted])


def _check_timing(found: Findings, mix: Clip, stems: Stems) -> None:
    """Labels are judged on the sources' stems, so the steps that left a residual must not have moved the sound."""
    sources = mix.changed(audio=mix.audio - sum(stem.read() for stem in stems["residual"]))
    if (move := find_move(sources, mix)) and move.of_labels(sources, mix.duration) > SMEAR:
        found.breach("labels", f"a step has {move}, but did not move the labels")


class _GeneratedDataset:
    def __init__(self, folder: Path, index: Index) -> None:
        settings = index["settings"]
        self.layout = Layout.of_dataset(folder, index)
        self.counts = {split: int(count) for split, count in index["counts"].items() if count}
        limits = {name: scene.get("max_polyphony") for name, scene in settings["scenes"].items()}
        self.stem_checker = StemChecker(LabelSettings.model_validate(settings["labels"]), limits)
        self._classes, self._has_stems = set(index["classes"]), settings["output"]["stems"]
        self._rate, self._channels = index["sample_rate"], index["channels"]
        banks = settings["banks"]
        self._divided_by = {name: banks[name]["split"].get("by") for name in index["bank_fingerprints"]}
        self.undivided = {name for name, by in self._divided_by.items() if by not in ("shared", "time")}
        """The banks in which each file belongs to one split."""
        self.keeps_splits_apart = len(self.counts) > 1 and set(self._divided_by.values()) != {"shared"}

    def note_uses(self, record: ClipRecord, uses: SourceUses) -> None:
        plan = record.plan
        add = partial(uses.add, split=plan.split, clip=plan.id)
        for source in plan.sources():
            if source.bank in self.undivided:
                add((source.bank, source.file), f"{source.file} of bank {source.bank!r}")
        labelled = (event for event in plan.events if event.labelling != "none")
        for event, recording in zip(labelled, record.recordings, strict=False):
            if event.source.bank in self.undivided:
                add(recording, f"the recording {recording!r}")
        parts: list[BackgroundPlan | EventPlan] = [*plan.backgrounds, *plan.events]
        for part in parts:
            if part.source and self._divided_by.get(part.source.bank) == "time":
                name = f"a part of {part.source.file} of bank {part.source.bank!r}"
                end = part.source_time + part.source_duration
                add((part.source.bank, part.source.file), name, start=part.source_time, end=end)

    def checked_clips(
        self, split: str, chosen: set[int], audit: Audit, jobs: int | None
    ) -> Iterator[_Checked]:
        count, per_tar = self.counts[split], self.layout.clips_per_tar
        tables = SplitTables(self.layout, split, count, audit)
        records = enumerate(read_records(self.layout, split, count))

        def check(members: dict[str, Members], numbered: tuple[int, ClipRecord | str]) -> _Checked:
            index, record = numbered
            found = Findings(clip_id(split, index))
            if isinstance(record, str):
                found.breach("files", record)
                return found, None, None
            own = members.get(found.clip, {})
            with as_files(self.layout, record.plan, own, found) as layout:
                if (duration := self._check_labels(found, layout, record)) is None:
                    return found, None, None
                tables.check(found, record, duration, own)
                if (clip := self._check_audio(found, layout, record, duration)) is None:
                    return found, None, None
            may_recur = not clip.audio.any() or "shared" in self._divided_by.values()
            digest = None if may_recur else hashlib.sha256(clip.audio.data).digest()
            return found, clip if index in chosen else clip.changed(audio=None), digest

        for first in range(0, count, per_tar or count):
            members = tar_members(self.layout.tar(split, first), split, audit) if per_tar else {}
            yield from in_parallel(partial(check, members), islice(records, per_tar), jobs, threads=True)

    def _check_labels(self, found: Findings, layout: Layout, record: ClipRecord) -> Seconds | None:
        """Returns the clip's duration, if its plan or its JAMS gives it."""
        plan, duration = record.plan, None
        with found.reading():
            text = layout.annotation(plan.split, plan.index, ".txt")
            found.check_label_file(text, "the plan", table_events(record.labels))
        with found.reading():
            duration = check_jams(found, layout.annotation(plan.split, plan.index, ".jams"), record)
        if not plan.steps and duration is not None and abs(duration - plan.duration) > SAME_TIME:
            found.breach("agreement", f"its JAMS lasts {duration:g} s, and its plan {plan.duration:g} s")
        if (most := self.stem_checker.polyphony.get(plan.scene)) and plan.polyphony > most:
            cause = f"its plan places {plan.polyphony} events at once, and max_polyphony is {most}"
            found.breaches.append(Violation("polyphony", found.clip, cause))
        for label in record.labels:
            if label.label not in self._classes:
                found.breach("agreement", f"{label.label!r} is not one of the classes in {INDEX}")
        duration = duration if plan.steps else plan.duration
        if (classes := self.layout.spatial_classes) is not None and duration:
            with found.reading():
                path = layout.directions(plan.split, plan.index)
                wanted = direction_table(record.labels, classes, duration, plan.array).decode().splitlines()
                for own, other in zip_longest(read_text(path).splitlines(), wanted, fillvalue="no more rows"):
                    if own != other:
                        found.breach("agreement", f"{path.name} has {own[:60]}, where the plan has {other}")
                        break
        return duration

    def _check_audio(
        self, found: Findings, layout: Layout, record: ClipRecord, duration: Seconds
    ) -> Clip | None:
        plan, samples, clip = record.plan, to_samples(duration, self._rate), None
        found.check_ends(record.labels, duration)
        with found.reading():
            audio = read_shaped(layout.audio(plan.split, plan.index), self._rate, self._channels, samples)
            clip = Clip(audio, self._rate, record.labels, gain=record.gain, plan=plan)
            found.check_clipping(audio, self._rate)
            if self._has_stems:
                own = layout.stem_files(plan.split, plan.index, record.data)
                stems = stems_in(layout.stems(plan.split, plan.index), own, plan, samples)
                self.stem_checker.check(found, clip, stems)
                if stems["residual"] and record.labels:
                    _check_timing(found, clip, stems)
        return clip

    def notes(self) -> Iterator[str]:
        shared = [name for name, by in self._divided_by.items() if by == "shared"]
        if shared and len(self.counts) > 1:
            yield f"Every split may use all of {some_of(map(repr, shared))}, as the recipe says `split: shared`."
        if self.layout.parquet:
            yield "The Parquet tables are only checked to exist."
        if self.stem_checker.by_extent:
            classes = some_of(map(repr, sorted(self.stem_checker.by_extent)), 5)
            yield (
                f"The recipe lets labels of {classes} contain silence, "
                "so silence is measured but not reported as a problem."
            )
