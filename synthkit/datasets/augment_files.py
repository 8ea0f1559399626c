"""A recipe's `augment` steps, applied to recordings that the user labelled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from posixpath import splitext
from typing import Any, Literal

import orjson

from synthkit.augment.stems import below_full_scale
from synthkit.banks.cache import entry_name
from synthkit.banks.manifest import checksum
from synthkit.clip import MOST_SAMPLES, Clip, Event, Mark, merge_overlaps, table_events
from synthkit.datasets.augmenter import Augmenter, Partners
from synthkit.datasets.recordings import Recording, Recordings, checked_settings
from synthkit.distributions import random_stream
from synthkit.dsp.mix import peak
from synthkit.errors import SettingError, SynthkitError
from synthkit.formats.audio import why_unwritable, write_audio
from synthkit.formats.columns import ColumnChoice
from synthkit.formats.jams import marked_document, read_marks
from synthkit.formats.labels import Spellings, read_annotations
from synthkit.formats.labels.kinds import NoEventsError
from synthkit.formats.labels.rows import LIKELY, UNKNOWN, Annotation
from synthkit.formats.labels.writing import label_lines, strong_rows, tsv_row, weak_row
from synthkit.plan import Seconds
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.runtime.files import write_whole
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


@dataclass(frozen=True)
class _AugmentJob:
    """All that the workers need to know: what is read, and what is written where."""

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
        ending = self.recipe.output.format
        return f"audio/{name}.{ending}", f"annotations/{name}.txt", f"annotations/{name}.jams"

    def augmenter(self, form: tuple[int, int], workers: Workers) -> Augmenter:
        """For the recordings with this sample rate and channel count."""
        shortest = min(each.duration for each in self.recordings)
        longest = max(each.duration for each in self.recordings if _form(each) == form)
        for_form = partial(Augmenter, self.recipe, _bank_split(self.recipe), durations=(shortest, longest))
        try:
            return for_form(form, workers=workers)
        except SynthkitError:
            # Where no room has enough channels, a mono one serves them all. Any other mistake is raised again.
            return for_form((form[0], 1), workers=workers)

    def partners(self, recording: Recording, duration: Seconds) -> Partners:
        """The recordings in the form of the one that they are mixed into, read only as far as that lasts."""

        def read(index: int) -> Clip:
            clip = self.recordings[index].read(0, duration, *_form(recording))
            return clip.changed(marks=_unknown_marks(self.recordings[index], clip.duration))

        return Partners(len(self.recordings), read)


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
    recipe, given = load_recipe(recipe), {"unlisted": unlisted, "past_end": past_end}
    settings = checked_settings(audio=Path(audio), labels=Path(labels), columns=columns or {}, **given)
    folder, workers = Path(out).absolute(), Workers(jobs, progress)
    _refuse_nesting(folder, [Path(audio), Path(labels)])
    recordings = Recordings(settings, _events_if_any).files
    if not recipe.scenes and "splits" not in recipe.model_fields_set:
        # With no other splits, nothing of the banks is held back.
        recipe = recipe.model_copy(update={"splits": {_bank_split(recipe): 0}})
    job = _AugmentJob(recipe, folder, recordings, _jams_files(Path(labels), recordings))
    _check(job)
    tasks = []
    for index, each in enumerate(recordings):
        files = [file for name in job.names(each) for file in job.files(name)]
        tasks.append(Task(index, files, each.info.frames * each.info.channels * (1 + recipe.augment.copies)))
    work, inputs = partial(_augment_recordings, job), [*recipe.paths(), *(each.path for each in recordings)]
    listing, identity = folder / "augment.json", _identity(job, workers)
    counts = write_listed(
        listing, identity, job.tables, tasks, work, overwrite, workers, inputs=inputs, recipe=recipe
    )
    return AugmentSummary(len(recordings), **counts)


def _refuse_nesting(folder: Path, inputs: Sequence[Path]) -> None:
    for given in inputs:
        output, found = folder.resolve(), given.resolve()
        if output.is_relative_to(found) or found.is_relative_to(output):
            raise SynthkitError(
                f"the output {folder} and the input {given} must not lie one in the other, "
                "or a second run would read or replace the first one's files"
            )


def _events_if_any(path: Path, recording: str, columns: ColumnChoice) -> dict[str, list[Annotation]]:
    """A JAMS file of only beats or chords has no events, and is still worth keeping in step."""
    try:
        return read_annotations(path, recording, columns)
    except NoEventsError:
        return {recording: []}


def _jams_files(labels: Path, recordings: list[Recording]) -> dict[str, Path]:
    names = [recording.name for recording in recordings]
    if labels.is_file():
        # It labels one recording, so any others were left unlisted.
        fits = names if len(names) == 1 else Spellings(names).files_for(labels.stem)
        return dict.fromkeys(fits, labels) if labels.suffix.lower() == ".jams" else {}
    spellings = Spellings(names)
    found = [path for path in sorted(labels.rglob("[!.]*")) if path.suffix.lower() == ".jams"]
    pairs = ((spellings.files_for(splitext(path.relative_to(labels).as_posix())[0]), path) for path in found)
    return {files[0]: path for files, path in pairs if len(files) == 1}


def _check(job: _AugmentJob) -> None:
    """Find what would stop the work halfway."""
    recipe, recordings = job.recipe, job.recordings
    with recipe.locating_errors():
        if not recipe.augment.steps:
            raise SettingError(("augment",), "needs `steps`, as in `augment: {steps: [pitch_shift]}`")
        for _, key in recipe.augment.chain.needing_partners(("augment",)):
            if len(recordings) == 1:
                raise SettingError(key, "mixes in another recording, and only one was given")
    refuse_clashes((name, each.path) for each in recordings for name in job.names(each))
    for each in recordings:
        if each.info.frames * each.info.channels > MOST_SAMPLES:
            raise SynthkitError(f"{each.path}: has over {MOST_SAMPLES:,} samples; cut it into parts")
        if cause := why_unwritable(recipe.output.format, *_form(each)):
            raise SynthkitError(f"{each.path}: {cause}; set `output.format` to wav")
        if each.name in job.jams:
            read_marks(job.jams[each.name], each.duration)


def _identity(job: _AugmentJob, workers: Workers) -> dict[str, Any]:
    """All that decides the output. Opening the steps finds their mistakes, and fills the caches that workers share."""
    augmenters = [job.augmenter(form, workers) for form in dict.fromkeys(map(_form, job.recordings))]
    paths = [*(each.path for each in job.recordings), *job.jams.values()]
    checksums = dict(zip(paths, workers.map("Reading", checksum, paths, threads=True), strict=True))
    recordings = {}
    for each in job.recordings:
        jams = checksums[job.jams[each.name]] if each.name in job.jams else None
        labels = entry_name(each.events, each.unreviewed, each.scene, jams, *each.unknown)
        recordings[each.name] = {"audio": checksums[each.path], "labels": labels}
    banks = catalog.fingerprints if (catalog := augmenters[-1].context.catalog) else {}
    return deciding_settings(job.recipe) | {"bank_fingerprints": banks, "recordings": recordings}


def _bank_split(recipe: Recipe) -> str:
    """Whose part of the banks is used."""
    return (recipe.augment.splits or ("train",))[0]


def _form(recording: Recording) -> tuple[int, int]:
    return recording.info.sample_rate, recording.info.channels


def _unknown_marks(recording: Recording, duration: Seconds) -> list[Mark]:
    """As marks they follow the audio in time and keep their class, which is their note."""
    inside = (each for each in recording.unknown if each.onset < duration)
    return [Mark(each.onset, min(each.offset, duration), each.label) for each in inside]


def _augment_recordings(job: _AugmentJob, indices: Sequence[int]) -> Iterator[Outcome]:
    """In a worker."""
    augmenter = cache(partial(job.augmenter, workers=Workers(1)))
    for index in indices:
        yield total_of(_augment_recording(job, augmenter(_form(job.recordings[index])), index))


def _augment_recording(job: _AugmentJob, augmenter: Augmenter, index: int) -> list[Outcome]:
    recording = job.recordings[index]
    path = job.jams.get(recording.name)
    document, marks = read_marks(path, recording.duration) if path else ({}, [])
    marks += _unknown_marks(recording, recording.duration)
    original, names, outputs = recording.read().changed(marks=marks), job.names(recording), []
    if job.recipe.augment.copies:
        kept = below_full_scale(original) if peak(original.audio) > 1 else original
        outputs.append(_write(job, names.pop(0), kept, recording, document))
    for copy, name in enumerate(names):
        # By name, so that adding a recording leaves the others' draws as they were.
        rng = random_stream(job.recipe.seed, "augment", recording.name, copy)
        steps = augmenter.plan(rng, job.partners(recording, recording.duration), index, copy)
        after = partial(augmenter.chain.duration_after_steps, recording.duration)
        longest = max(after(steps[:done]) for done in range(len(steps) + 1))
        changed = augmenter.apply(original, steps, job.partners(recording, longest), None)
        outputs.append(_write(job, name, changed, recording, document))
    return outputs


def _rows_with_weights(filename: str, events: Sequence[Event], unknown: Sequence[Event]) -> tuple[str, str]:
    """A recording's own label file and its rows of the table, with a last column of weights."""
    pairs = [*((each, each.weight) for each in events), *((each, UNKNOWN) for each in unknown)]
    pairs.sort(key=lambda pair: pair[0].onset)
    rows = [(float(event.onset), float(event.offset), event.label, weight) for event, weight in pairs]
    in_table = "".join(tsv_row(filename, *row) for row in rows) or tsv_row(filename, "", "", "", "")
    return "".join(tsv_row(*row) for row in rows), in_table


def _write(
    job: _AugmentJob, name: str, clip: Clip, recording: Recording, document: dict[str, Any]
) -> Outcome:
    audio, text, jams = job.files(name)
    filename, events = audio.removeprefix("audio/"), clip.events if job.is_soft else table_events(clip.events)
    doubts = [mark for mark in clip.marks if isinstance(mark.note, str) and mark.onset < mark.offset]
    unknown = merge_overlaps(Event(mark.note, mark.onset, mark.offset) for mark in doubts)
    if job.has_weight_column:
        lines, strong = _rows_with_weights(filename, events, unknown)
    else:
        lines, strong = label_lines(events), strong_rows(filename, events)
    record = {
        "filename": filename,
        "recording": recording.name,
        "scene": clip.scene,
        "duration": clip.duration,
        "steps": clip.steps,
        "partners": [job.recordings[step.partner].name for step in clip.steps if step.partner is not None],
        "gain": clip.gain,
        "erased": clip.erased,
        "labels": [event.to_data() for event in clip.events],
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
