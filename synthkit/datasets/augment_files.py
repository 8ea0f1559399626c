"""A recipe's `augment` steps, applied to recordings that the user labelled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from posixpath import splitext
from typing import Any, Literal

import orjson

from synthkit.augment.stems import below_full_scale
from synthkit.banks.cache import entry_name
from synthkit.banks.manifest import checksum
from synthkit.clip import MOST_SAMPLES, Clip, Event, Mark, merge_overlaps, table_events
from synthkit.datasets.recordings import Recording, Recordings, checked_settings
from synthkit.datasets.sources import Augmenter, Partners
from synthkit.distributions import random_stream
from synthkit.dsp.mix import peak
from synthkit.errors import SettingError, SynthkitError
from synthkit.formats.audio import why_unwritable, write_audio
from synthkit.formats.columns import ColumnChoice
from synthkit.formats.directions import direction_table
from synthkit.formats.jams import jams_files_in, marked_document, read_marks
from synthkit.formats.labels import Spellings, read_annotations
from synthkit.formats.labels.kinds import NoEventsError
from synthkit.formats.labels.rows import LIKELY, UNKNOWN, Annotation
from synthkit.formats.labels.writing import label_lines, strong_rows, tsv_row, weak_row
from synthkit.plan import Seconds
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.runtime.files import checked_path, write_whole
from synthkit.runtime.workers import Workers
from synthkit.store.layout import TABLE_HEADERS
from synthkit.store.listed_output import Outcome, Task, refuse_clashes, total_of, write_listed
from synthkit.store.recipes import deciding_settings


@dataclass
class AugmentSummary:
    """What `augment_files` wrote."""

    recordings: int
    """How many were read."""
    files: int
    """How many audio files were written."""
    seconds: Seconds
    """Their total length."""
    events: int
    erased: int
    """How many events were dropped because a step left nothing of them."""
    scaled: int
    """How many files were scaled down so that they do not clip."""


def augment_files(
    recipe: RecipeLike,
    audio: str | Path,
    labels: str | Path,
    out: str | Path,
    *,
    unlisted: Literal["error", "empty", "skip"] = "error",
    past_end: Literal["error", "cut"] = "error",
    columns: Mapping[str, str | Sequence[str]] | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> AugmentSummary:
    """Apply a recipe's `augment` steps to your own recordings, and write them with labels that follow the audio.

    Each recording keeps its own rate and channels. A run that was stopped goes on when it is called again.

    Each recording is held in memory whole, and its DC offset is removed. A stretched recording keeps all its sound.
    The random draws depend on the seed and the recording's name, and not on the number of workers. A recording that
    is mixed into another is first given that one's rate, channels and length. Banks of noise or rooms are used
    whole, unless the recipe has `splits` or `scenes`: then only their part for `train` is used, or for the first of
    `augment.splits`. `augment.json` lists the files that were written, and only those are ever replaced.

    In `annotations/NAME.txt`, overlapping labels of one class are merged. `annotations/NAME.jams` keeps each label,
    with its mixup weight. If the input has weights or unknown spans, the `.txt` files and `metadata/labels.tsv` get
    a last column, `weight`, with a number or `UNK`, and JAMS has it as the confidence. Such soft labels are not
    merged, and `metadata/weak.tsv` lists the classes that reach 0.5. A point label becomes an event of 1 ms. Other
    columns, such as Raven's frequencies, are not kept. `metadata/durations.tsv` has the durations, and
    `metadata/steps.jsonl` has each file's recording, scene, drawn values, mixing partners and gain.

    A recording's own JAMS file keeps its annotations, their order and its metadata. Its first `tag_*` or
    `segment_*` annotation holds the events. If it has none, or the events came from another file, a `tag_open`
    annotation is put first. A recording that is mixed in brings only its events. The annotations change as follows:

    - All times follow every stretch, shift, crop and splice, and `tempo` follows the stretch.
    - `pitch_hz`, `pitch_midi`, `pitch_contour`, `note_hz` and `note_midi` follow the pitch.
    - `chord`, `chord_harte`, `chord_roman`, `key_mode` and `pitch_class` move by the nearest whole number of
      semitones. muda estimates the tuning to decide this instead.

    Args:
        recipe: A `Recipe`, or anything that `load_recipe` takes. It must have `augment.steps`.
        audio: A recording, or a folder of them.
        labels: A label file with times, or a folder of them.
        out: The folder to write.
        unlisted: What a recording that the labels never name is: an "error", "empty" of events, or one to "skip".
        past_end: Whether labels that run past the end of their audio are an "error", or are "cut".
        columns: What the columns of the label tables hold, as in `{"path": "clip"}`.
        jobs: The number of worker processes. By default, one for each core.
        overwrite: Whether to replace the files of an earlier run in `out`.
        progress: Whether to show a progress bar.

    Returns:
        The counts of what was written.

    Raises:
        SynthkitError: If the recipe, the audio or the labels have a mistake, or `out` holds something else.

    Example:
        >>> import pathlib, soundfile
        >>> soundfile.write("night.wav", np.sin(np.arange(16000)) / 9, 8000)
        >>> _ = pathlib.Path("night.txt").write_text("0.5\\t1.5\\towl")
        >>> recipe = {"augment": {"copies": 2, "steps": ["gain"]}}
        >>> sk.augment(recipe, "night.wav", "night.txt", "more", jobs=1).files
        3
    """
    recipe, audio, labels = load_recipe(recipe), checked_path(audio), checked_path(labels)
    given = {
        "unlisted": unlisted,
        "past_end": past_end,
        "columns": columns or {},
        "array": recipe.audio.array,
    }
    settings = checked_settings(audio=audio, labels=labels, **given)
    folder, workers = checked_path(out).absolute(), Workers(jobs, progress)
    for path in audio, labels:
        if folder.resolve().is_relative_to(path.resolve()) or path.resolve().is_relative_to(folder.resolve()):
            raise SynthkitError(
                f"the output {folder} and the input {path} must not be inside "
                "each other, because a second run would read or replace the files of the first"
            )
    recordings = Recordings(settings, _events_if_any).files
    if not settings.array and any(each.directions for each in recordings):
        raise SynthkitError(
            f"{labels}: has directions, so the steps must know what recorded the audio; "
            "set `audio.array`, as in --set audio.array=foa"
        )
    job = _AugmentJob(recipe, folder, recordings, _jams_files(labels, recordings))
    job.check()
    listing, inputs = folder / "augment.json", [*recipe.paths(), *(each.path for each in recordings)]
    identity, tasks = job.identity(workers), list(job.tasks())
    counts = write_listed(
        listing, identity, job.tables, tasks, job.run, overwrite, workers, inputs=inputs, recipe=job.recipe
    )
    return AugmentSummary(len(recordings), **counts)


def _events_if_any(path: Path, recording: str, columns: ColumnChoice) -> dict[str, list[Annotation]]:
    """A JAMS file of only beats or chords has no events, and is still worth keeping in step."""
    try:
        return read_annotations(path, recording, columns)
    except NoEventsError:
        return {recording: []}


def _jams_files(labels: Path, recordings: list[Recording]) -> dict[str, Path]:
    names = [recording.name for recording in recordings]
    spellings = Spellings(names)
    if labels.is_file():
        # It labels one recording, so any others were left unlisted.
        fits = names if len(names) == 1 else spellings.files_for(labels.stem)
        return dict.fromkeys(fits, labels) if labels.suffix.lower() == ".jams" else {}
    found = jams_files_in(labels)
    pairs = ((spellings.files_for(splitext(path.relative_to(labels).as_posix())[0]), path) for path in found)
    return {files[0]: path for files, path in pairs if len(files) == 1}


def _numbered_classes(recordings: list[Recording]) -> list[str]:
    """Empty if no event has a direction. A class that a direction table gave as a number keeps that number."""
    labels = {event.label for each in recordings for event in each.events if event.direction}
    if labels and all(map(str.isdecimal, labels)):
        return list(map(str, range(max(map(int, labels)) + 1)))
    return sorted(labels)


def _form(recording: Recording) -> tuple[int, int]:
    return recording.info.sample_rate, recording.info.channels


def _unknown_marks(recording: Recording, duration: Seconds) -> list[Mark]:
    """As marks they follow the audio in time and keep their class, which is their note."""
    inside = (each for each in recording.unknown if each.onset < duration)
    return [Mark(each.onset, min(each.offset, duration), each.label) for each in inside]


class _AugmentJob:
    """What is read, and what is written where. Each worker gets a copy, and calls `run`."""

    def __init__(self, recipe: Recipe, folder: Path, files: list[Recording], jams: dict[str, Path]) -> None:
        self.split = (recipe.augment.splits or ("train",))[0]
        """Whose part of the banks is used."""
        if not recipe.scenes and "splits" not in recipe.model_fields_set:
            # With no other splits, nothing of the banks is held back.
            recipe = recipe.model_copy(update={"splits": {self.split: 0}})
        self.recipe, self.folder, self.recordings, self.jams = recipe, folder, files, jams
        self.is_soft = any(event.weight < 1 for each in files for event in each.events)
        self.has_weight_column = self.is_soft or any(each.unknown for each in files)
        strong = TABLE_HEADERS[".tsv"]
        self.tables = {
            "metadata/labels.tsv": strong.replace("\n", "\tweight\n") if self.has_weight_column else strong,
            "metadata/weak.tsv": TABLE_HEADERS["_weak.tsv"],
            "metadata/durations.tsv": TABLE_HEADERS["_durations.tsv"],
            "metadata/steps.jsonl": "",
        }
        """With their headers."""
        self.spatial_classes = _numbered_classes(files)

    def names(self, recording: Recording) -> list[str]:
        """Of its outputs, without an ending."""
        stem = splitext(recording.name)[0]
        return [stem, *(f"{stem}_aug{copy + 1}" for copy in range(self.recipe.augment.copies))]

    def files(self, name: str) -> list[str]:
        ending, directions = self.recipe.output.format, [f"spatial/{name}.csv"] * bool(self.spatial_classes)
        return [f"audio/{name}.{ending}", f"annotations/{name}.txt", f"annotations/{name}.jams", *directions]

    def augmenter(self, form: tuple[int, int], workers: Workers) -> Augmenter:
        """For the recordings with this sample rate and channel count."""
        shortest = min(each.duration for each in self.recordings)
        longest = max(each.duration for each in self.recordings if _form(each) == form)
        for_form = partial(Augmenter, self.recipe, self.split, durations=(shortest, longest))
        try:
            return for_form(form=form, workers=workers)
        except SynthkitError:
            # Where no room has enough channels, a mono one serves them all. Any other mistake is raised again.
            return for_form(form=(form[0], 1), workers=workers)

    def partners(self, recording: Recording, duration: Seconds) -> Partners:
        """The recordings in the form of the one that they are mixed into, read only as far as that lasts."""

        def read(index: int) -> Clip:
            clip = self.recordings[index].read(0, duration, *_form(recording))
            return clip.changed(marks=_unknown_marks(self.recordings[index], clip.duration))

        return Partners(len(self.recordings), read)

    def check(self) -> None:
        """Find what would stop the work halfway."""
        with self.recipe.locating_errors():
            if not self.recipe.augment.steps:
                raise SettingError(("augment",), "needs `steps`, as in `augment: {steps: [pitch_shift]}`")
            for _, key in self.recipe.augment.chain.needing_partners(("augment",)):
                if len(self.recordings) == 1:
                    raise SettingError(key, "mixes in another recording, but only one was given")
        refuse_clashes((name, each.path) for each in self.recordings for name in self.names(each))
        for each in self.recordings:
            if each.info.frames * each.info.channels > MOST_SAMPLES:
                raise SynthkitError(f"{each.path}: has over {MOST_SAMPLES:,} samples; cut it into parts")
            if cause := why_unwritable(self.recipe.output.format, *_form(each)):
                raise SynthkitError(f"{each.path}: {cause}; set `output.format` to wav")
            if each.name in self.jams:
                read_marks(self.jams[each.name], each.duration)

    def identity(self, workers: Workers) -> dict[str, Any]:
        """All that decides the output. Opening the steps finds their mistakes, and fills the workers' caches."""
        augmenters = [self.augmenter(form, workers) for form in dict.fromkeys(map(_form, self.recordings))]
        paths = [*(each.path for each in self.recordings), *self.jams.values()]
        checksums = dict(zip(paths, workers.map("Reading", checksum, paths, threads=True), strict=True))
        recordings = {}
        for each in self.recordings:
            jams = checksums[self.jams[each.name]] if each.name in self.jams else None
            labels = entry_name(
                each.events, each.unreviewed, each.scene, jams, *each.unknown, *each.directions
            )
            recordings[each.name] = {"audio": checksums[each.path], "labels": labels}
        banks = catalog.fingerprints if (catalog := augmenters[-1].context.catalog) else {}
        return deciding_settings(self.recipe) | {"bank_fingerprints": banks, "recordings": recordings}

    def tasks(self) -> Iterator[Task[int]]:
        for index, each in enumerate(self.recordings):
            files = [file for name in self.names(each) for file in self.files(name)]
            yield Task(index, files, each.info.frames * each.info.channels * (1 + self.recipe.augment.copies))

    def run(self, indices: Sequence[int]) -> Iterator[Outcome]:
        augmenter = cache(partial(self.augmenter, workers=Workers(1)))
        for index in indices:
            yield total_of(self.augment(augmenter(_form(self.recordings[index])), index))

    def augment(self, augmenter: Augmenter, index: int) -> list[Outcome]:
        recording = self.recordings[index]
        path = self.jams.get(recording.name)
        document, marks = read_marks(path, recording.duration) if path else ({}, [])
        marks += _unknown_marks(recording, recording.duration)
        original, names, outputs = recording.read().changed(marks=marks), self.names(recording), []
        if self.recipe.augment.copies:
            kept = below_full_scale(original) if peak(original.audio) > 1 else original
            outputs.append(self.write(names.pop(0), kept, recording, document))
        for copy, name in enumerate(names):
            # By name, so that adding a recording leaves the others' draws as they were.
            rng = random_stream(self.recipe.seed, "augment", recording.name, copy)
            steps = augmenter.plan(rng, self.partners(recording, recording.duration), index, copy)
            after = partial(augmenter.chain.duration_after_steps, recording.duration)
            longest = max(after(steps[:done]) for done in range(len(steps) + 1))
            changed = augmenter.apply(original, steps, self.partners(recording, longest), None)
            outputs.append(self.write(name, changed, recording, document))
        return outputs

    def label_texts(self, filename: str, events: Sequence[Event], unknown: list[Event]) -> tuple[str, str]:
        """A recording's own label file, and its rows of the table."""
        if not self.has_weight_column:
            return label_lines(events), strong_rows(filename, events)
        pairs = [*((each, each.weight) for each in events), *((each, UNKNOWN) for each in unknown)]
        pairs.sort(key=lambda pair: pair[0].onset)
        rows = [(float(event.onset), float(event.offset), event.label, weight) for event, weight in pairs]
        in_table = "".join(tsv_row(filename, *row) for row in rows) or tsv_row(filename, "", "", "", "")
        return "".join(tsv_row(*row) for row in rows), in_table

    def write(self, name: str, clip: Clip, recording: Recording, document: dict[str, Any]) -> Outcome:
        audio, text, jams, *directions = self.files(name)
        filename = audio.removeprefix("audio/")
        events = clip.events if self.is_soft else table_events(clip.events)
        doubts = [mark for mark in clip.marks if isinstance(mark.note, str) and mark.onset < mark.offset]
        unknown = merge_overlaps(Event(mark.note, mark.onset, mark.offset) for mark in doubts)
        lines, strong = self.label_texts(filename, events, unknown)
        record = {
            "filename": filename,
            "recording": recording.name,
            "scene": clip.scene,
            "duration": clip.duration,
            "steps": clip.steps,
            "partners": [self.recordings[s.partner].name for s in clip.steps if s.partner is not None],
            "gain": clip.gain,
            "erased": clip.erased,
            "labels": [event.to_data() for event in clip.events],
        } | ({"soft": True} if self.is_soft else {})
        marked = marked_document(document, clip, {event.label for event in recording.events}, record, unknown)
        write_audio(self.folder / audio, clip.audio, clip.sample_rate, self.recipe.output.bit_depth)
        write_whole(self.folder / text, lines.encode())
        write_whole(self.folder / jams, orjson.dumps(marked))
        for table in directions:
            content = direction_table(clip.events, self.spatial_classes, clip.duration, clip.array)
            write_whole(self.folder / table, content)
        rows = (
            strong,
            weak_row(filename, sorted({event.label for event in events if event.weight >= LIKELY})),
            tsv_row(filename, clip.duration),
            orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE).decode(),
        )
        counts = {"files": 1, "seconds": clip.duration, "events": len(clip.events), "erased": clip.erased}
        return dict(zip(self.tables, rows, strict=True)), counts | {"scaled": int(clip.gain != 1)}
