"""What a worker does for `augment_files`: change a recording, and write its files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from posixpath import splitext
from typing import Any

import orjson

from synthkit.augment.stems import below_full_scale
from synthkit.clip import Clip, Event, Mark, merge_overlaps, table_events
from synthkit.datasets.augmenter import Augmenter
from synthkit.datasets.recordings import Recording
from synthkit.datasets.soundscapes import LazyClips
from synthkit.distributions import random_stream
from synthkit.dsp.mix import peak
from synthkit.errors import SynthkitError
from synthkit.formats.audio import AudioInfo, write_audio
from synthkit.formats.jams import marked_document, read_marks
from synthkit.formats.labels.rows import LIKELY, UNKNOWN
from synthkit.formats.labels.writing import label_lines, strong_rows, tsv_row, weak_row
from synthkit.plan import Seconds
from synthkit.recipe import Recipe
from synthkit.runtime.files import write_whole
from synthkit.runtime.workers import Workers
from synthkit.store.layout import TABLE_HEADERS
from synthkit.store.listed_output import Outcome, total_of


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    folder: Path
    recordings: list[Recording]
    jams: dict[str, Path]

    @cached_property
    def is_soft(self) -> bool:
        return any(event.weight < 1 for each in self.recordings for event in each.events)

    @cached_property
    def has_weight_column(self) -> bool:
        return self.is_soft or any(each.unknown for each in self.recordings)

    @property
    def tables(self) -> dict[str, str]:
        """With their headers."""
        strong = TABLE_HEADERS[".tsv"]
        return {
            "metadata/labels.tsv": strong.replace("\n", "\tweight\n") if self.has_weight_column else strong,
            "metadata/weak.tsv": TABLE_HEADERS["_weak.tsv"],
            "metadata/durations.tsv": TABLE_HEADERS["_durations.tsv"],
            "metadata/steps.jsonl": "",
        }

    def names(self, recording: Recording) -> list[str]:
        """Of its outputs, without an ending."""
        stem = splitext(recording.name)[0]
        return [stem, *(f"{stem}_aug{copy + 1}" for copy in range(self.recipe.augment.copies))]

    def files(self, name: str) -> tuple[str, str, str]:
        return (
            f"audio/{name}.{self.recipe.output.format}",
            f"annotations/{name}.txt",
            f"annotations/{name}.jams",
        )

    def augmenter(self, info: AudioInfo, workers: Workers) -> Augmenter:
        shortest = min(each.duration for each in self.recordings)
        longest = max(
            each.duration
            for each in self.recordings
            if (each.info.sample_rate, each.info.channels) == (info.sample_rate, info.channels)
        )

        def for_channels(channels: int) -> Augmenter:
            form = self.recipe.audio.model_copy(
                update={"sample_rate": info.sample_rate, "channels": channels}
            )
            recipe = self.recipe.model_copy(update={"audio": form})
            return Augmenter(recipe, bank_split(recipe), workers=workers, shortest=shortest, longest=longest)

        try:
            return for_channels(info.channels)
        except SynthkitError:
            # Where no room has enough channels, a mono one serves them all. Any other mistake is raised again.
            return for_channels(1)


def bank_split(recipe: Recipe) -> str:
    """Whose part of the banks is used."""
    return (recipe.augment.splits or ("train",))[0]


@dataclass
class _Partners(LazyClips):
    """The recordings in the form of the one that they are mixed into, read only as far as that lasts."""

    recordings: list[Recording] = field(repr=False)
    info: AudioInfo
    duration: Seconds

    def __len__(self) -> int:
        return len(self.recordings)

    def clip(self, index: int) -> Clip:
        recording = self.recordings[index]
        clip = recording.read(0, self.duration, self.info.sample_rate, self.info.channels)
        return clip.changed(marks=_unknown_marks(recording, clip.duration))


def _unknown_marks(recording: Recording, duration: Seconds) -> list[Mark]:
    """As marks they follow the audio in time and keep their class, which is their note."""
    inside = (each for each in recording.unknown if each.onset < duration)
    return [Mark(each.onset, min(each.offset, duration), each.label) for each in inside]


def augment_recordings(job: Job, indices: Sequence[int]) -> Iterator[Outcome]:
    augmenters: dict[tuple[int, int], Augmenter] = {}
    for index in indices:
        info = job.recordings[index].info
        if (form := (info.sample_rate, info.channels)) not in augmenters:
            augmenters[form] = job.augmenter(info, Workers(1))
        yield total_of(_augment_recording(job, augmenters[form], index))


def _augment_recording(job: Job, augmenter: Augmenter, index: int) -> list[Outcome]:
    recording = job.recordings[index]
    path = job.jams.get(recording.name)
    document, marks = read_marks(path, recording.duration) if path else ({}, [])
    marks += _unknown_marks(recording, recording.duration)
    original, names, outputs = recording.read().changed(marks=marks), job.names(recording), []
    if job.recipe.augment.copies:
        kept = below_full_scale(original) if peak(original.audio) > 1 else original
        outputs.append(_write(job, names.pop(0), kept, recording, document))
    partners = _Partners(job.recordings, recording.info, recording.duration)
    for copy, name in enumerate(names):
        # By name, so that adding a recording leaves the others' draws as they were.
        rng = random_stream(job.recipe.seed, "augment", recording.name, copy)
        steps = augmenter.plan_among_all(rng, partners, index, copy)
        lengths = accumulate(
            augmenter.chain.resolve(steps),
            lambda length, step: step[0].duration_after(length, step[1]),
            initial=recording.duration,
        )
        partners.duration = max(lengths)
        outputs.append(
            _write(job, name, augmenter.apply(original, steps, partners, None), recording, document)
        )
    return outputs


def _weighed(filename: str, events: Sequence[Event], unknown: Sequence[Event]) -> tuple[str, str]:
    """A recording's own label file and its rows of the table, with a last column of weights."""
    pairs = [*((each, each.weight) for each in events), *((each, UNKNOWN) for each in unknown)]
    pairs.sort(key=lambda pair: pair[0].onset)
    rows = [(float(event.onset), float(event.offset), event.label, weight) for event, weight in pairs]
    in_table = "".join(tsv_row(filename, *row) for row in rows) or tsv_row(filename, "", "", "", "")
    return "".join(tsv_row(*row) for row in rows), in_table


def _write(job: Job, name: str, clip: Clip, recording: Recording, document: dict[str, Any]) -> Outcome:
    audio, text, jams = job.files(name)
    filename, events = audio.removeprefix("audio/"), clip.events if job.is_soft else table_events(clip.events)
    doubts = [mark for mark in clip.marks if isinstance(mark.note, str) and mark.onset < mark.offset]
    unknown = merge_overlaps(Event(mark.note, mark.onset, mark.offset) for mark in doubts)
    lines, strong = (
        _weighed(filename, events, unknown)
        if job.has_weight_column
        else (label_lines(events), strong_rows(filename, events))
    )
    record = {
        "filename": filename,
        "recording": recording.name,
        "scene": clip.scene,
        "duration": clip.duration,
        "steps": clip.steps,
        "partners": [job.recordings[s.drawn["partner"]].name for s in clip.steps if "partner" in s.drawn],
        "gain": clip.gain,
        "erased": clip.erased,
        "labels": clip.events,
    } | ({"soft": True} if job.is_soft else {})
    own_labels = {event.label for event in recording.events}
    write_audio(job.folder / audio, clip.audio, clip.sample_rate, job.recipe.output.bit_depth)
    write_whole(job.folder / text, lines.encode())
    write_whole(job.folder / jams, orjson.dumps(marked_document(document, clip, own_labels, record, unknown)))
    rows = (
        strong,
        weak_row(filename, sorted({event.label for event in events if event.weight >= LIKELY})),
        tsv_row(filename, clip.duration),
        orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE).decode(),
    )
    counts = {"files": 1, "seconds": clip.duration, "events": len(clip.events), "erased": clip.erased}
    return dict(zip(job.tables, rows, strict=True)), counts | {"scaled": int(clip.gain != 1)}
