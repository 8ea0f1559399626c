"""The systems that a benchmark scores, and the cells that keep their answers on disk. It needs no torch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter

from synthkit.banks.manifest import checksum
from synthkit.clip import END_TOLERANCE, Clip, Event, table_events
from synthkit.errors import SynthkitError, some_of
from synthkit.experiments.benchmark.grid import Condition, digest
from synthkit.experiments.benchmark.real import LISTING, RealClips
from synthkit.formats.columns import ColumnChoice
from synthkit.formats.labels import events_within, match_recordings, read_labels
from synthkit.formats.labels.rows import detections
from synthkit.formats.python_file import Defined
from synthkit.formats.scores import FrameScores, read_scores
from synthkit.metrics.truth import require_names, score_classes
from synthkit.plan import Seconds, clip_id
from synthkit.runtime.files import writing
from synthkit.store.layout import INDEX


class Answer(NamedTuple):
    """What a detector finds in one clip.

    Args:
        events: `Event`s, or tuples of label, onset and offset in seconds.
        scores: Its frame scores, which PSDS needs.
    """

    events: Iterable[Event | tuple[str, float, float]]
    scores: FrameScores | None = None


Answers = Iterable[tuple[list[Event], FrameScores | None]]
"""Checked, for each of a condition's clips in order."""
Predictor = Callable[[Condition, Iterator[Clip]], Answers]
Detect = Callable[[Clip], Answer | Iterable[Event | tuple[str, float, float]]]

_TABLE_ENDINGS = (".tsv", ".csv", ".txt", "")


@dataclass(frozen=True)
class Run:
    """A system as it is scored on a condition. One that is trained has a run for each seed."""

    digest: str
    """Of all that is known to decide its answers."""
    prepare: Callable[[], Predictor]
    seed: int | None = None
    model: str | None = None
    """The folder of the model that it trains."""
    is_kept: bool = True
    """False if its answers may change while its digest does not."""

    def cell_path(self, folder: Path, condition: Condition) -> Path:
        return folder / "cells" / f"{digest(condition.clips_digest, self.digest)}.npz"


class System(NamedTuple):
    name: str
    runs: Callable[[Condition], Sequence[Run]]
    """It checks all that can be checked before any work starts."""


@dataclass(frozen=True)
class Function:
    """A detector in Python: from a `Clip` with no labels to `Event`s, or tuples of label, onset and offset.

    To be scored by PSDS too, it gives an `Answer` of those and its frame scores.

    Args:
        detect: The function.
        name: What the report calls it.
        version: Text that you change whenever its answers would change. Only with it is finished work kept.
    """

    detect: Detect
    name: str = "your function"
    version: str | None = None


def function_system(detector: Detect | Function | str, name: str | None = None) -> System:
    """For `FILE.py:NAME`, the file's content is the version. `name` tells it from a benchmark's other systems."""
    if isinstance(detector, str):
        named = Defined.parse(detector)
        detector = Function(named.load(), f"{named.file.name}:{named.name}", checksum(named.file))
    function = detector if isinstance(detector, Function) else Function(detector)
    if not callable(function.detect):
        raise SynthkitError(f"a detector is a function or FILE.py:NAME, not {function.detect!r:.60}")

    def predict(condition: Condition, clips: Iterator[Clip]) -> Answers:
        for index, clip in enumerate(clips):
            where = f"{name or function.name}, on {clip_id(condition.clips.split, index)} of {condition.file_name},"
            answer = function.detect(clip)
            events, scores = answer if isinstance(answer, Answer) else Answer(answer)
            if not isinstance(events, Iterable):
                raise SynthkitError(f"{where} gave {type(events).__name__}; it must give a list of events")
            yield [_event(each, clip, where) for each in events], _checked_scores(scores, clip, where)

    run = Run(
        digest(function.name, function.version, *filter(None, [name])),
        lambda: predict,
        is_kept=bool(function.version),
    )
    return System(function.name, lambda _: [run])


def _checked_scores(scores: object, clip: Clip, where: str) -> FrameScores | None:
    if scores is not None and not isinstance(scores, FrameScores):
        raise SynthkitError(f"{where} gave scores as {type(scores).__name__}; they must be FrameScores")
    if scores is not None and scores.edges[-2] > clip.duration + END_TOLERANCE:
        raise SynthkitError(
            f"{where} has frames up to {scores.edges[-1]:g} s, in a clip of {clip.duration:g} s; check their hop"
        )
    return scores


def _event(given: Any, clip: Clip, where: str) -> Event:
    try:
        label, onset, offset = (given.label, given.onset, given.offset) if isinstance(given, Event) else given
        if not isinstance(label, str):
            raise TypeError
        return Event(str(label), float(onset), min(float(offset), clip.duration))
    except (TypeError, ValueError):
        raise SynthkitError(
            f"{where} gave {str(given)[:80]}; an event is a label, an onset and a later offset, "
            f"in seconds within the clip's {clip.duration:g}"
        ) from None


def outside_system(folder: Path, columns: ColumnChoice) -> System:
    """An outside system's events for exported clips: a table, or a folder of label files, for each condition.

    A folder `NAME.scores` beside it may hold the clips' frame scores. `columns` says what the tables' columns hold.
    """
    if not folder.is_dir():
        raise SynthkitError(f"{folder}: no such folder of tables")
    return System(f"the tables in {folder.resolve().name}", partial(_runs_of_tables, folder, columns))


def _runs_of_tables(folder: Path, columns: ColumnChoice, condition: Condition) -> list[Run]:
    paths = [folder / (condition.file_name + ending) for ending in _TABLE_ENDINGS]
    if not (there := [path for path in paths if path.exists()]):
        raise SynthkitError(
            f"{paths[0]} is missing; it needs the events of the exported clips of that name. "
            "If the recipe has changed, export the clips again"
        )
    if len(there) > 1:
        raise SynthkitError(f"{some_of(there)} are for one condition; keep only one")
    if any((there[0] / marker).exists() for marker in (INDEX, LISTING)):
        raise SynthkitError(f"{there[0]} holds the exported clips and their true labels, not a system's")
    clips, labels = condition.clips, read_labels(there[0], columns=columns)
    ending = "wav" if isinstance(clips, RealClips) else clips.recipe.output.format
    files = [f"{clip_id(clips.split, index)}.{ending}" for index in range(len(clips))]
    named = match_recordings(labels, files, there[0]) if any(labels.values()) else {}
    rows = [detections(named.get(file, [])) for file in files]
    scores_folder = folder / f"{condition.file_name}.scores"

    def predict(_: Condition, audio: Iterator[Clip]) -> Answers:
        scores = {}
        if scores_folder.exists():
            tables = {name: [own] for name, own in read_scores(scores_folder).items()}
            scores = {file: own for file, (own,) in match_recordings(tables, files, scores_folder).items()}
            require_names(files, "exported clips", scores, f"scores in {scores_folder}")
        for clip, file, own in zip(audio, files, rows, strict=True):
            checked = _checked_scores(scores.get(file), clip, f"{scores_folder}, for {file},")
            yield events_within(own, clip.duration), checked

    events = [[(e.label, e.onset, e.offset) for e in own] for own in rows]
    frames = [(path.name, checksum(path)) for path in sorted(scores_folder.rglob("*.tsv"))]
    return [Run(digest(events, frames), lambda: predict)]


@dataclass(frozen=True, slots=True)
class ClipTruth:
    """The truth about one clip."""

    name: str
    duration: Seconds
    events: list[Event]
    recordings: list[tuple[str, str]]
    sounds: str
    """A digest of the placed excerpts, to tell whether two conditions have the same."""
    polyphony: int
    lost: int
    """Events that did not fit, or were erased."""
    recording: str | None = None
    """The file that a real clip was cut from."""


@dataclass(frozen=True, slots=True)
class Cell:
    truth: list[ClipTruth]
    found: list[list[Event]]
    scores: Sequence[FrameScores] = ()
    """Of every clip, or of none."""


_LABELS = TypeAdapter(tuple[list[ClipTruth], list[list[Event]], list[str]])


def read_cell(path: Path) -> Cell:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            truth, found, classes = _LABELS.validate_json(arrays["labels"].tobytes())
            if not classes:
                return Cell(truth, found)
            values = np.split(arrays["values"], arrays["frames"].cumsum()[:-1])
            edges = np.split(arrays["edges"], (arrays["frames"] + 1).cumsum()[:-1])
            return Cell(truth, found, [FrameScores(*own, classes) for own in zip(values, edges, strict=True)])
    except (BadZipFile, EOFError, KeyError, ValueError):
        raise SynthkitError(f"{path}: damaged; delete it, and it will be made again") from None


def _truth(condition: Condition, index: int, clip: Clip) -> ClipTruth:
    clips, events = condition.clips, table_events(clip.events)
    known = clip_id(clips.split, index), clip.duration, events
    if isinstance(clips, RealClips):
        file = clips.spans[index][0].name
        changes = sorted(change for each in events for change in ((each.onset, 1), (each.offset, -1)))
        polyphony = max(accumulate(change for _, change in changes), default=0)
        return ClipTruth(
            *known, [(each.label, file) for each in events], condition.clips_digest, polyphony, 0, file
        )
    plan = clip.plan
    assert plan
    excerpts = sorted((e.label, e.source.file, e.source_time, e.source_duration) for e in plan.events)
    return ClipTruth(
        *known, clips.recordings(index), digest(excerpts), plan.polyphony, plan.unplaced + clip.erased
    )


def fill_cell(path: Path, condition: Condition, predict: Predictor) -> None:
    """The system gets only the audio. One clip is held at a time, or as many as it takes at once."""
    truth: list[ClipTruth] = []

    def unlabelled() -> Iterator[Clip]:
        for index, clip in enumerate(condition.clips):
            truth.append(_truth(condition, index, clip))
            yield Clip(clip.audio, clip.sample_rate, supervision="none")

    answers = list(predict(condition, unlabelled()))
    scores = {each.name: own for each, (_, own) in zip(truth, answers, strict=True) if own is not None}
    if scores:
        require_names((each.name for each in truth), f"clips of {condition.file_name}", scores, "scores")
        score_classes(scores)
    frames, found = list(scores.values()), [events for events, _ in answers]
    labels = _LABELS.dump_json((truth, found, list(frames[0].classes) if frames else []))
    arrays = {"labels": np.frombuffer(labels, np.uint8)}
    if frames:  # as JSON, they would take five times the space
        arrays["frames"] = np.array([len(each.values) for each in frames])
        arrays["values"] = np.concatenate([each.values for each in frames])
        arrays["edges"] = np.concatenate([each.edges for each in frames])
    path.parent.mkdir(exist_ok=True)
    with writing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
