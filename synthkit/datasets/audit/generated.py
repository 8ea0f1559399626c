"""Auditing a dataset that `generate` wrote."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from synthkit.augment.checked import SMEAR
from synthkit.augment.timing import find_move
from synthkit.banks.copies import fingerprinted_files
from synthkit.clip import Clip, table_events, to_samples
from synthkit.datasets.audit.checks import (
    SAME_TIME,
    check_clipping,
    check_ends,
    check_same_labels,
    read_label_file,
    read_shaped,
)
from synthkit.datasets.audit.findings import Audit, Findings, SourceUses, Violation
from synthkit.datasets.audit.records import (
    ClipRecord,
    Members,
    SplitTables,
    as_files,
    check_jams,
    read_records,
    tar_members,
)
from synthkit.datasets.audit.rendering import Rerenderer, StemChecker, Stems, stems_in
from synthkit.datasets.replay.stored_plans import stored_recipe
from synthkit.datasets.soundscapes import open_catalog
from synthkit.errors import SynthkitError, some_of
from synthkit.plan import BackgroundPlan, EventPlan, Seconds, clip_id
from synthkit.recipe.labels import LabelSettings
from synthkit.runtime.files import taking_apart
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import Workers, in_parallel
from synthkit.store.index import Index, layout_of
from synthkit.store.layout import CREDITS, INDEX, RECIPE, Layout, read_index

_Checked = tuple[Findings, Clip | None, bytes | None]
"""With the clip if it is whole, and a hash of its audio if no other split may have that. Only the clips that are
rendered again keep their audio.
"""


def audit_generated(folder: Path, sample: int, overrides: Mapping[str, Any], workers: Workers) -> Audit:
    index, audit, uses = read_index(folder), Audit("synthkit"), SourceUses()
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
                audit.add(found)
                advance(1)
    audit.breaches += uses.breaches()
    if banks and dataset.keeps_splits_apart:
        files = {(own.bank, own.file): file for own, file in fingerprinted_files(banks).items()}
        audit.breaches += uses.copy_breaches(files, workers)
    audit.notes += dataset.notes()
    return audit


def _spread(count: int, wanted: int) -> set[int]:
    """Clips from all over a split. A fixed stride could meet only the originals among augmented copies."""
    return set(sorted(range(count), key=lambda index: index * 0.6180339887498949 % 1)[:wanted])


def _check_timing(found: Findings, mix: Clip, stems: Stems) -> None:
    """Labels are judged on the sources' stems, so the steps that left a residual must not have moved the sound."""
    sources = mix.changed(audio=mix.audio - sum(stem.read() for stem in stems["residual"]))
    if (move := find_move(sources, mix)) and move.of_labels(sources, mix.duration) > SMEAR:
        found.breach("labels", f"a step has {move}, and left the labels where they were")


class _GeneratedDataset:
    def __init__(self, folder: Path, index: Index) -> None:
        settings = index["settings"]
        self.layout = layout_of(folder, index)
        self.counts = {split: int(count) for split, count in index["counts"].items() if count}
        self.stem_checker = StemChecker(
            LabelSettings.model_validate(settings["labels"]),
            {name: scene.get("max_polyphony") for name, scene in settings["scenes"].items()},
        )
        self._classes, self._has_stems = set(index["classes"]), settings["output"]["stems"]
        self._rate, self._channels = index["sample_rate"], index["channels"]
        self._divided_by = {
            name: settings["banks"][name]["split"].get("by") for name in index["bank_fingerprints"]
        }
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
            rows = read_label_file(text := layout.annotation(plan.split, plan.index, ".txt"))
            check_same_labels(found, {text.name: rows, "the plan": table_events(record.labels)})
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
        return duration if plan.steps else plan.duration

    def _check_audio(
        self, found: Findings, layout: Layout, record: ClipRecord, duration: Seconds
    ) -> Clip | None:
        plan, samples, clip = record.plan, to_samples(duration, self._rate), None
        check_ends(found, record.labels, duration)
        with found.reading():
            audio = read_shaped(layout.audio(plan.split, plan.index), self._rate, self._channels, samples)
            clip = Clip(audio, self._rate, record.labels, gain=record.gain, plan=plan)
            check_clipping(found, audio, self._rate)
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
            yield "The Parquet tables are looked for, but not read."
        if self.stem_checker.by_extent:
            classes = some_of(map(repr, sorted(self.stem_checker.by_extent)), 5)
            yield f"The recipe lets labels of {classes} hold silence, so that is measured and is no breach."
