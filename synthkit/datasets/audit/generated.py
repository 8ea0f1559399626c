"""Auditing a dataset that `generate` wrote."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from synthkit.augment.checked import SMEAR
from synthkit.augment.timing import find_move
from synthkit.banks.copies import fingerprinted_files
from synthkit.banks.scan import FingerprintedFile
from synthkit.clip import Clip, to_samples
from synthkit.datasets.audit.clip_checks import SAME_TIME, check_clipping, read_shaped, spelled
from synthkit.datasets.audit.findings import Audit, Findings, Uses, Violation
from synthkit.datasets.audit.promises import Promises, Stems, stems_in
from synthkit.datasets.audit.records import Record, Tables, check_jams, check_text, read_records
from synthkit.datasets.audit.replay import Replay
from synthkit.datasets.audit.tars import batches
from synthkit.datasets.soundscapes import open_catalog
from synthkit.errors import SynthkitError, some_of
from synthkit.plan import BackgroundPlan, EventPlan, clip_id
from synthkit.recipe import load_recipe
from synthkit.recipe.labels import LabelSettings
from synthkit.runtime.files import taking_apart
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import Workers, in_parallel
from synthkit.store.index import Index, layout_of
from synthkit.store.layout import CREDITS, INDEX, PARQUET, RECIPE, Layout, read_index

_Checked = tuple[Findings, Record | None, bytes | None]
"""With the clip's record if its audio is whole, and a hash of that audio if no other split may have it."""


def audit_generated(folder: Path, sample: int, overrides: Mapping[str, Any], workers: Workers) -> Audit:
    index, audit, uses = read_index(folder), Audit("synthkit"), Uses()
    with taking_apart(folder / INDEX, "a whole index"):
        dataset = _Generated(folder, index)
    audit.clips = sum(dataset.counts.values())
    if not index.get("complete"):
        audit.breaches.append(
            Violation("files", INDEX, "the dataset is incomplete: writing it was interrupted")
        )
        return audit
    audit.breaches += [
        Violation("files", name, "is missing") for name in (RECIPE, CREDITS) if not (folder / name).is_file()
    ]
    for each in dataset.records():
        dataset.promises.learn_from(each.plan)
        dataset.note_uses(each, uses)
        audit.checked["splits"] += dataset.keeps_splits_apart
    if not dataset.keeps_splits_apart:
        audit.not_applicable.add("splits")
    replay = None
    if not sample:
        audit.notes.append("No clip was rendered again, as the sample is 0.")
    try:
        replay = Replay(folder, index, overrides, workers) if sample else None
    except SynthkitError as error:
        if overrides:
            raise
        audit.notes.append(f"No clip was rendered again: {error}")
    with progress_bar("Auditing", audit.clips, workers.progress) as advance:
        for split, count in dataset.counts.items():
            chosen = _spread(count, -(-sample * count // audit.clips))
            for layout, (found, record, digest) in dataset.checked_clips(split, audit, workers.jobs):
                if record and digest:
                    uses.add(digest, "the same audio", split, found.clip)
                if replay and record and not record.plan.steps:
                    with found.reading():
                        replay.check_sources(found, record.plan, record.labels)
                if replay and record and record.plan.index in chosen:
                    replay.check(found, record, layout, dataset.promises)
                audit.add(found)
                advance(1)
    audit.breaches += uses.breaches()
    if sample and dataset.keeps_splits_apart:
        audit.breaches += uses.copy_breaches(_bank_files(folder, overrides, workers), workers)
    audit.notes += dataset.notes()
    return audit


def _bank_files(
    folder: Path, overrides: Mapping[str, Any], workers: Workers
) -> dict[tuple[str, str], FingerprintedFile]:
    """By bank and name, the files that one split must have alone. None if the banks are no longer there."""
    try:
        banks = open_catalog(load_recipe(folder / RECIPE, overrides), workers).banks.values()
    except SynthkitError:
        return {}
    heard = fingerprinted_files([bank for bank in banks if bank.settings.split.by not in ("shared", "time")])
    return {(recording.bank, recording.file): file for recording, file in heard.items()}


def _spread(count: int, wanted: int) -> set[int]:
    """Clips from all over a split. A fixed stride could meet only the originals among augmented copies."""
    return set(sorted(range(count), key=lambda index: index * 0.6180339887498949 % 1)[:wanted])


def _check_timing(found: Findings, mix: Clip, stems: Stems) -> None:
    """Labels are judged on the sources' stems, so the steps that left a residual must not have moved the sound."""
    sources = mix.changed(audio=mix.audio - sum(stem.read() for stem in stems["residual"]))
    if (move := find_move(sources, mix)) and move.of_labels(sources, mix.duration) > SMEAR:
        found.breach("labels", f"a step has {move}, and left the labels where they were")


class _Generated:
    def __init__(self, folder: Path, index: Index) -> None:
        settings = index["settings"]
        self.layout = layout_of(folder, index)
        self.counts = {split: int(count) for split, count in index["counts"].items() if count}
        self._originals = {split: int(settings["splits"][split]) for split in self.counts}
        self.promises = Promises(
            LabelSettings.model_validate(settings["labels"]),
            {name: scene.get("max_polyphony") for name, scene in settings["scenes"].items()},
        )
        self._classes, self._has_stems = set(index["classes"]), settings["output"]["stems"]
        self._rate, self._channels = index["sample_rate"], index["channels"]
        self._divided_by = {
            name: settings["banks"][name]["split"].get("by") for name in index["bank_fingerprints"]
        }
        self.keeps_splits_apart = len(self.counts) > 1 and set(self._divided_by.values()) != {"shared"}

    def records(self) -> Iterator[Record]:
        for split, count in self.counts.items():
            yield from (each for each in read_records(self.layout, split, count) if isinstance(each, Record))

    def note_uses(self, record: Record, uses: Uses) -> None:
        plan = record.plan
        add = partial(uses.add, split=plan.split, clip=plan.id)
        whole = {name for name, by in self._divided_by.items() if by not in ("shared", "time")}
        for source in plan.sources():
            if source.bank in whole:
                add((source.bank, source.file), f"{source.file} of bank {source.bank!r}")
        labelled = (event for event in plan.events if event.labelling != "none")
        for event, recording in zip(labelled, record.recordings, strict=False):
            if event.source.bank in whole:
                add(recording, f"the recording {recording!r}")
        parts: list[BackgroundPlan | EventPlan] = [*plan.backgrounds, *plan.events]
        for part in parts:
            if part.source and self._divided_by.get(part.source.bank) == "time":
                name = f"a part of {part.source.file} of bank {part.source.bank!r}"
                end = part.source_time + part.source_duration
                add((part.source.bank, part.source.file), name, start=part.source_time, end=end)

    def checked_clips(self, split: str, audit: Audit, jobs: int | None) -> Iterator[tuple[Layout, _Checked]]:
        """Each with where its files are for now."""
        count = self.counts[split]
        tables = Tables(self.layout, split, count, self._originals[split], audit)
        records = read_records(self.layout, split, count)
        if self.layout.parquet and not (events := self.layout.table(split, PARQUET)).is_file():
            audit.breaches.append(Violation("files", events.name, "is missing"))
        for batch in batches(self.layout, split, count, audit):
            check = partial(self._check_clip, batch.layout, tables, split)
            for each in in_parallel(check, zip(batch.indices, records, strict=False), jobs, threads=True):
                batch.locate(each[0])
                yield batch.layout, each

    def _check_clip(
        self, layout: Layout, tables: Tables, split: str, numbered: tuple[int, Record | str]
    ) -> _Checked:
        index, record = numbered
        found = Findings(clip_id(split, index))
        if isinstance(record, str):
            found.breach("files", record)
            return found, None, None
        plan, duration = record.plan, None
        with found.reading():
            check_text(found, layout.annotation(split, index, ".txt"), record)
        with found.reading():
            duration = check_jams(found, layout.annotation(split, index, ".jams"), record)
        if not plan.steps:
            if duration is not None and abs(duration - plan.duration) > SAME_TIME:
                found.breach("agreement", f"its JAMS lasts {duration:g} s, and its plan {plan.duration:g} s")
            duration = plan.duration
        if duration is None:
            return found, None, None
        tables.check(found, record, duration)
        self._check_plan(found, record, duration)
        samples, audio = to_samples(duration, self._rate), None
        with found.reading():
            audio = read_shaped(layout.audio(split, index), self._rate, self._channels, samples)
            check_clipping(found, audio, self._rate)
            if self._has_stems:
                own = layout.stem_files(split, index, record.data)
                stems = stems_in(layout.stems(split, index), own, plan, samples)
                self.promises.check(found, plan, record.labels, record.gain, audio, stems)
                if stems["residual"] and record.labels:
                    _check_timing(found, Clip(audio, self._rate).changed(events=record.labels), stems)
        if audio is None:
            return found, None, None
        may_recur = not audio.any() or "shared" in self._divided_by.values()
        return found, record, None if may_recur else hashlib.sha256(audio.data).digest()

    def _check_plan(self, found: Findings, record: Record, duration: float) -> None:
        plan = record.plan
        if (most := self.promises.polyphony.get(plan.scene)) and plan.polyphony > most:
            cause = f"its plan places {plan.polyphony} events at once, and max_polyphony is {most}"
            found.breaches.append(Violation("polyphony", found.clip, cause))
        for label in record.labels:
            if label.offset > duration + SAME_TIME:
                found.breach("labels", f"the label {spelled(label)} passes the clip's end at {duration:g} s")
            if label.label not in self._classes:
                found.breach("agreement", f"{label.label!r} is not one of the classes in {INDEX}")

    def notes(self) -> Iterator[str]:
        shared = [name for name, by in self._divided_by.items() if by == "shared"]
        if shared and len(self.counts) > 1:
            yield f"Every split may use all of {some_of(map(repr, shared))}, as the recipe says `split: shared`."
        if self.layout.parquet:
            yield "The Parquet tables are looked for, but not read."
        if self.promises.by_extent:
            classes = some_of(map(repr, sorted(self.promises.by_extent)), 5)
            yield f"The recipe lets labels of {classes} hold silence, so that is measured and is no breach."
