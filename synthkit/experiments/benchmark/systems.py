"""What a benchmark scores. Those here need no torch."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from synthkit.banks.manifest import checksum
from synthkit.clip import END_TOLERANCE, Clip, Event
from synthkit.errors import SynthkitError, some_of
from synthkit.experiments.benchmark.grid import Condition, digest
from synthkit.formats.columns import ColumnChoice
from synthkit.formats.labels import events_within, match_recordings, read_labels
from synthkit.formats.labels.rows import detections
from synthkit.formats.python_file import Defined
from synthkit.formats.scores import FrameScores, read_scores
from synthkit.metrics.truth import require_names
from synthkit.plan import clip_id
from synthkit.store.layout import INDEX


class Answer(NamedTuple):
    """What a system finds in one clip. PSDS needs its `scores`."""

    events: Iterable[Event | tuple[str, float, float]]
    scores: FrameScores | None = None


Predictions = tuple[list[Event], FrameScores | None]
"""An `Answer` that has been checked."""
Listener = Callable[[Iterator[Clip]], Iterable[Predictions]]
"""Hears each clip, in order."""
Detect = Callable[[Clip], Answer | Iterable[Event | tuple[str, float, float]]]

_TABLE_ENDINGS = (".tsv", ".csv", ".txt", "")


@dataclass(frozen=True)
class Run:
    """One way in which a system meets a condition."""

    digest: str | None
    """Of all that decides its answers. None if that is not known, so that nothing can be kept."""
    prepare: Callable[[], Listener]
    seed: int | None = None
    model: str | None = None
    """The folder of the model that it trains."""


class System(Protocol):
    @property
    def name(self) -> str: ...

    def runs(self, condition: Condition) -> Sequence[Run]:
        """Checks all that can be checked before any work starts."""


@dataclass(frozen=True)
class Function:
    """A detector in Python: from a `Clip` with no labels to `Event`s, or tuples of label, onset and offset.

    To be scored by PSDS too, it gives an `Answer` of those and its frame scores.
    Its cells are kept only if it has a `version`, which must change whenever its answers would.
    """

    detect: Detect
    name: str = "your function"
    version: str | None = None

    @classmethod
    def from_file(cls, text: str) -> Self:
        """`FILE.py:NAME`. The file is run, and its content is the version."""
        named = Defined.parse(text)
        return cls(named.load(), f"{named.file.name}:{named.name}", checksum(named.file))

    def runs(self, condition: Condition) -> list[Run]:
        extract_features = partial(self._listen, condition)
        return [Run(digest(self.name, self.version) if self.version else None, lambda: extract_features)]

    def _listen(self, condition: Condition, clips: Iterator[Clip]) -> Iterator[Predictions]:
        for index, clip in enumerate(clips):
            where = f"{self.name}, on {clip_id(condition.clips.split, index)} of {condition.file_name},"
            answer = self.detect(clip)
            events, scores = answer if isinstance(answer, Answer) else Answer(answer)
            if not isinstance(events, Iterable):
                raise SynthkitError(f"{where} gave {type(events).__name__}; it must give a list of events")
            yield [_event(each, clip, where) for each in events], _checked_scores(scores, clip, where)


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


class Tables:
    """An outside system's events for exported clips: a table, or a folder of label files, for each condition.

    A folder `NAME.scores` beside it may hold the clips' frame scores. `columns` says what the tables' columns hold.
    """

    def __init__(self, folder: str | os.PathLike[str], columns: ColumnChoice = None) -> None:
        self.folder, self._columns = Path(folder), columns
        self.name = f"the tables in {self.folder.resolve().name}"
        if not self.folder.is_dir():
            raise SynthkitError(f"{folder}: no such folder of tables")

    def runs(self, condition: Condition) -> list[Run]:
        paths = [self.folder / (condition.file_name + ending) for ending in _TABLE_ENDINGS]
        if not (there := [path for path in paths if path.exists()]):
            raise SynthkitError(
                f"{paths[0]} is missing; it needs the events of the exported clips of that name. "
                "If the recipe has changed, export the clips again"
            )
        if len(there) > 1:
            raise SynthkitError(f"{some_of(there)} are for one condition; keep only one")
        if (there[0] / INDEX).exists():
            raise SynthkitError(f"{there[0]} holds the exported clips and their true labels, not a system's")
        clips, labels = condition.clips, read_labels(there[0], columns=self._columns)
        files = [f"{clip_id(clips.split, index)}.{clips.recipe.output.format}" for index in range(len(clips))]
        named = match_recordings(labels, files, there[0]) if any(labels.values()) else {}
        rows = [detections(named.get(file, [])) for file in files]
        scores_folder = self.folder / f"{condition.file_name}.scores"

        def extract_features(heard: Iterator[Clip]) -> Iterator[Predictions]:
            scores = _scores_in(scores_folder, files) if scores_folder.exists() else {}
            for clip, file, own in zip(heard, files, rows, strict=True):
                checked = _checked_scores(scores.get(file), clip, f"{scores_folder}, for {file},")
                yield events_within(own, clip.duration), checked

        events = [[(e.label, e.onset, e.offset) for e in own] for own in rows]
        frames = [(path.name, checksum(path)) for path in sorted(scores_folder.rglob("*.tsv"))]
        return [Run(digest(events, frames), lambda: extract_features)]


def _scores_in(folder: Path, files: Sequence[str]) -> dict[str, FrameScores]:
    matched = match_recordings({name: [own] for name, own in read_scores(folder).items()}, files, folder)
    require_names(files, "exported clips", matched, f"scores in {folder}")
    return {file: own for file, (own,) in matched.items()}
