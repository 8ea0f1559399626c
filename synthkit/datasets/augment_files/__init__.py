"""A recipe's `augment` steps, applied to recordings that the user labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from posixpath import splitext
from typing import Any, Literal

from synthkit.banks.cache import entry_name
from synthkit.banks.manifest import checksum
from synthkit.clip import MOST_SAMPLES
from synthkit.datasets.augment_files.worker import Job, augment_recordings, bank_split
from synthkit.datasets.recordings import Recording, Recordings
from synthkit.errors import SettingError, SynthkitError
from synthkit.formats.audio import why_unwritable
from synthkit.formats.columns import ColumnChoice, ColumnMap
from synthkit.formats.jams import read_marks
from synthkit.formats.labels import Spellings, read_annotations
from synthkit.formats.labels.kinds import NoEventsError
from synthkit.formats.labels.rows import Annotation
from synthkit.plan import Seconds
from synthkit.recipe import Recipe
from synthkit.recipe.recordings import RecordingsSettings
from synthkit.runtime.workers import Workers
from synthkit.store.listed_output import Task, refuse_clashes, write_listed
from synthkit.store.recipes import deciding_settings


@dataclass
class Augmented:
    """What `augment_files` wrote."""

    recordings: int = 0
    files: int = 0
    seconds: Seconds = 0.0
    events: int = 0
    erased: int = 0
    scaled: int = 0


def augment_files(
    recipe: Recipe,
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
) -> Augmented:
    """Augment a recording or a folder of them, each at its own rate and with its own channels.

    `columns` says what the columns of the label tables hold, as in `{"path": "clip"}`.
    """
    ColumnMap(columns or {})  # its mistakes are then ours, not Pydantic's
    given = {"unlisted": unlisted, "past_end": past_end, "columns": columns or {}}
    settings = RecordingsSettings.model_validate({"audio": Path(audio), "labels": Path(labels), **given})
    folder, workers = Path(out).absolute(), Workers(jobs, progress)
    _refuse_nesting(folder, [Path(audio), Path(labels)])
    recordings = Recordings(settings, _events_if_any).files
    if not recipe.scenes and "splits" not in recipe.model_fields_set:
        # With no other splits, nothing of the banks is held back.
        recipe = recipe.model_copy(update={"splits": {bank_split(recipe): 0}})
    job = Job(recipe, folder, recordings, _jams_files(Path(labels), recordings))
    _check(job)
    tasks = [
        Task(
            index,
            [file for name in job.names(each) for file in job.files(name)],
            each.info.frames * each.info.channels * (1 + recipe.augment.copies),
        )
        for index, each in enumerate(recordings)
    ]
    work, inputs = partial(augment_recordings, job), [*recipe.paths(), *(each.path for each in recordings)]
    counts = write_listed(
        folder / "augment.json",
        _identity(job, workers),
        job.tables,
        tasks,
        work,
        overwrite,
        workers,
        inputs=inputs,
        recipe=recipe,
    )
    return Augmented(len(recordings), **counts)


def _refuse_nesting(folder: Path, inputs: Sequence[Path]) -> None:
    for given in inputs:
        if folder.resolve().is_relative_to(given.resolve()) or given.resolve().is_relative_to(
            folder.resolve()
        ):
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


def _check(job: Job) -> None:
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
        if cause := why_unwritable(recipe.output.format, each.info.sample_rate, each.info.channels):
            raise SynthkitError(f"{each.path}: {cause}; set `output.format` to wav")
        if each.name in job.jams:
            read_marks(job.jams[each.name], each.duration)


def _identity(job: Job, workers: Workers) -> dict[str, Any]:
    """All that decides the output. Opening the steps finds their mistakes, and fills the caches that workers share."""
    forms = {(each.info.sample_rate, each.info.channels): each.info for each in job.recordings}
    *_, catalog = (job.augmenter(info, workers).context.catalog for info in forms.values())
    paths = [*(each.path for each in job.recordings), *job.jams.values()]
    checksums = dict(zip(paths, workers.map("Reading", checksum, paths, threads=True), strict=True))
    recordings = {}
    for each in job.recordings:
        jams = checksums[job.jams[each.name]] if each.name in job.jams else None
        labels = entry_name(each.events, each.unreviewed, each.scene, jams, *each.unknown)
        recordings[each.name] = {"audio": checksums[each.path], "labels": labels}
    banks = catalog.fingerprints if catalog else {}
    return deciding_settings(job.recipe) | {"bank_fingerprints": banks, "recordings": recordings}
