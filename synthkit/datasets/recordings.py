"""The user's own recordings and their labels. Only headers are read until a span is asked for."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from synthkit.banks.listing import audio_files
from synthkit.clip import Clip, Event, NotFiniteError, Supervision, merge_overlaps
from synthkit.errors import SynthkitError, first_problem, some_of, unknown
from synthkit.formats.audio import AudioInfo, UnusableAudioError, audio_info, read_span
from synthkit.formats.labels import Annotation, events_within, match_recordings, read_labels, read_weak
from synthkit.plan import Seconds
from synthkit.recipe.recordings import RecordingsSettings

Span = tuple[Seconds, Seconds]
LabelReader = Callable[[Path], dict[str, list[Annotation]]]
_ROUNDING: Seconds = 1e-6


@dataclass(frozen=True)
class Recording:
    """One file. With weak labels, each class has one event that lasts the whole file."""

    name: str
    """Relative to the folder of recordings."""
    path: Path
    info: AudioInfo
    supervision: Supervision
    events: tuple[Event, ...] = ()
    unreviewed: tuple[Span, ...] = ()
    scene: str | None = None

    @property
    def duration(self) -> Seconds:
        return self.info.duration

    @property
    def reviewed(self) -> list[Span]:
        return _gaps(self.unreviewed, self.duration)

    @cached_property
    def _event_times(self) -> NDArray[np.float64]:
        return np.array([[event.onset for event in self.events], [event.offset for event in self.events]])

    def read(
        self,
        start: Seconds = 0.0,
        duration: Seconds | None = None,
        sample_rate: int | None = None,
        channels: int | None = None,
    ) -> Clip:
        """A span with the labels that fall in it; by default the whole file as it is."""
        sample_rate = sample_rate or self.info.sample_rate
        duration = max(min(duration or self.duration, self.duration - start), 1 / sample_rate)
        audio = read_span(self.path, start, duration, sample_rate, channels)
        length = audio.shape[1] / sample_rate
        onsets, offsets = np.clip(self._event_times - start, 0, length)
        events = [
            Event(self.events[number].label, float(onsets[number]), float(offsets[number]))
            for number in np.flatnonzero(offsets - onsets > _ROUNDING)
        ]
        spans = ((max(begin - start, 0.0), min(end - start, length)) for begin, end in self.unreviewed)
        unreviewed = [(begin, end) for begin, end in spans if end - begin > _ROUNDING]
        try:
            return Clip(audio, sample_rate, events, self.scene, self.supervision, unreviewed)
        except NotFiniteError:
            cause = f"holds NaN or infinite samples between {start:.1f} and {start + duration:.1f} s"
            raise UnusableAudioError(self.path, cause) from None


class Recordings:
    """Iterate over it for each `Recording`. `RecordingWindows` cuts them up for training."""

    def __init__(self, settings: RecordingsSettings, read: LabelReader = read_labels) -> None:
        self.settings = settings
        self.files: list[Recording] = list(_read(settings, read))
        if not self.files:
            raise SynthkitError(f"{settings.audio}: no recording has a span that is labelled and reviewed")
        self.classes = sorted({event.label for file in self.files for event in file.events})
        self.scenes = sorted({file.scene for file in self.files if file.scene})

    def __iter__(self) -> Iterator[Recording]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    @property
    def events(self) -> dict[str, list[Event]]:
        return {file.name: list(file.events) for file in self.files}

    @property
    def durations(self) -> dict[str, Seconds]:
        return {file.name: file.duration for file in self.files}

    @property
    def sample_rate(self) -> int:
        """The rate of all the files, if they have one."""
        rates = sorted({file.info.sample_rate for file in self.files})
        if len(rates) > 1:
            raise SynthkitError(
                f"{self.settings.audio}: the files have rates of {some_of(rates)} Hz; give a `sample_rate`"
            )
        return rates[0]

    def check_classes(self, classes: Sequence[str]) -> None:
        """Refuse a label that a model of these classes could not learn or be scored on."""
        if strangers := [label for label in self.classes if label not in classes]:
            others = f" (also {some_of(map(repr, strangers[1:]))})" if strangers[1:] else ""
            raise SynthkitError(
                f"{self.settings.labels}: {unknown('class', strangers[0], classes)}{others} "
                "Add it to the classes, or list it under the recordings' `rename` or `ignore`."
            )


def load_recordings(
    audio: str | os.PathLike[str], labels: str | os.PathLike[str] | None = None, **settings: Any
) -> Recordings:
    """Open recordings without a recipe. The keywords are those of the recipe's `recordings` section."""
    try:
        checked = RecordingsSettings.model_validate({"audio": audio, "labels": labels, **settings})
    except ValidationError as error:
        raise SynthkitError(f"{audio}: {first_problem(error)}") from None
    return Recordings(checked)


def _gaps(spans: Iterable[Span], duration: Seconds) -> list[Span]:
    """The parts of a recording that no span covers."""
    merged = merge_overlaps(Event("", start, end) for start, end in spans)
    edges = [0.0, *(time for span in merged for time in (span.onset, span.offset)), duration]
    return [
        (start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end - start > _ROUNDING
    ]


def _paths(audio: Path) -> dict[str, Path]:
    if not audio.exists():
        raise SynthkitError(f"{audio}: no such recording or folder")
    if not audio.is_dir():
        return {audio.name: audio}
    if not (names := audio_files(audio)):
        raise SynthkitError(f"{audio}: holds no audio files")
    return {name: audio / name for name in names}


def _strong(path: Path, names: list[str], read: LabelReader) -> dict[str, list[Annotation]]:
    labels = read(path)
    rows_name_files = any(row.file for rows in labels.values() for row in rows)
    if len(names) == len(labels) == 1 and path.is_file() and not rows_name_files:
        # One recording and one label file belong together, whatever they are called.
        return {names[0]: labels.popitem()[1]}
    return match_recordings(labels, names, path)


def _read(settings: RecordingsSettings, read: LabelReader) -> Iterator[Recording]:
    paths = _paths(settings.audio)
    names = list(paths)
    if settings.labels is None or settings.supervision == "none":
        for name, path in paths.items():
            yield Recording(name, path, audio_info(path), "none", scene=settings.scene)
        return
    is_weak = settings.supervision == "weak"
    weak = match_recordings(read_weak(settings.labels), names, settings.labels) if is_weak else {}
    strong = {} if is_weak else _strong(settings.labels, names, read)
    reviewed = None if settings.reviewed is None else _strong(settings.reviewed, names, read)
    # A span that was reviewed and has no label has no event.
    listed = {*weak, *strong} if reviewed is None else set(reviewed)
    if reviewed is not None and (orphans := [name for name in strong if strong[name] and name not in listed]):
        raise SynthkitError(
            f"{settings.reviewed}: gives no reviewed span for {some_of(orphans, 5)}, "
            f"though {settings.labels.name} labels events there"
        )
    if reviewed is None and settings.unlisted == "error" and (rest := sorted(set(names) - listed)):
        raise SynthkitError(
            f"{settings.labels}: says nothing about {some_of(rest, 5)}; set `unlisted: empty` if such "
            "recordings hold no events, or `unlisted: skip` if they were not labelled"
        )
    for name, path in paths.items():
        if name not in listed and settings.unlisted != "empty":
            continue
        info, rows = audio_info(path), strong.get(name, [])
        marks = events_within(rows, info.duration, settings.past_end == "cut")
        marks += [Event(label, 0, info.duration) for label in weak.get(name, [])]
        masked = [(mark.onset, mark.offset) for mark in marks if mark.label in settings.unreviewed_labels]
        if reviewed is not None:
            spans = events_within(reviewed.get(name, []), info.duration, settings.past_end == "cut")
            masked += _gaps(((span.onset, span.offset) for span in spans), info.duration)
        if not (known := _gaps(masked, info.duration)):
            continue
        events = tuple(
            replace(mark, label=settings.rename.get(mark.label, mark.label))
            for mark in sorted(marks, key=lambda mark: mark.onset)
            if mark.label not in settings.ignore + settings.unreviewed_labels
        )
        scenes = {row.scene for row in rows if row.scene}
        scene = settings.scene or (next(iter(scenes)) if len(scenes) == 1 else None)
        unreviewed = tuple(_gaps(known, info.duration))
        yield Recording(name, path, info, settings.supervision, events, unreviewed, scene)
