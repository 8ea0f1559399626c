"""One system's events and scores on one condition's clips, kept on disk beside the truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter

from synthkit.clip import Clip, Event, table_events
from synthkit.errors import SynthkitError
from synthkit.experiments.benchmark.grid import Condition, digest
from synthkit.experiments.benchmark.systems import Predictor
from synthkit.formats.scores import FrameScores
from synthkit.metrics.truth import require_names, score_classes
from synthkit.plan import Seconds
from synthkit.runtime.files import writing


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


@dataclass(frozen=True, slots=True)
class Cell:
    truth: list[ClipTruth]
    found: list[list[Event]]
    scores: Sequence[FrameScores] = ()
    """Of every clip, or of none."""


_LABELS = TypeAdapter(tuple[list[ClipTruth], list[list[Event]], list[str]])


def _write_cell(path: Path, cell: Cell) -> None:
    """As JSON, scores would take five times the space."""
    classes = list(cell.scores[0].classes) if cell.scores else []
    arrays = {"labels": np.frombuffer(_LABELS.dump_json((cell.truth, cell.found, classes)), np.uint8)}
    if cell.scores:
        arrays["frames"] = np.array([len(each.values) for each in cell.scores])
        arrays["values"] = np.concatenate([each.values for each in cell.scores])
        arrays["edges"] = np.concatenate([each.edges for each in cell.scores])
    path.parent.mkdir(exist_ok=True)
    with writing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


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


def fill_cell(path: Path, condition: Condition, predict: Predictor) -> None:
    """The system gets only the audio. One clip is held at a time, or as many as it takes at once."""
    truth: list[ClipTruth] = []

    def unlabelled() -> Iterator[Clip]:
        for clip in condition.clips:
            plan = clip.plan
            assert plan
            excerpts = sorted((e.label, e.source.file, e.source_time, e.source_duration) for e in plan.events)
            own = ClipTruth(
                name=plan.id,
                duration=clip.duration,
                events=table_events(clip.events),
                recordings=condition.clips.recordings(plan.index),
                sounds=digest(excerpts),
                polyphony=plan.polyphony,
                lost=plan.unplaced + clip.erased,
            )
            truth.append(own)
            yield Clip(clip.audio, clip.sample_rate, supervision="none")

    answers = list(predict(condition, unlabelled()))
    scores = {each.name: own for each, (_, own) in zip(truth, answers, strict=True) if own is not None}
    if scores:
        require_names((each.name for each in truth), f"clips of {condition.file_name}", scores, "scores")
        score_classes(scores)
    _write_cell(path, Cell(truth, [events for events, _ in answers], list(scores.values())))
