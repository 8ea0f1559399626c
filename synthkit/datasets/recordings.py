"""The user's own recordings and their labels. Only headers are read until a span is asked for."""

import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from synthkit.augment.erasure import after_resampling
from synthkit.banks.bank import free_stretches, gaps_between, labelled_stretch, merge_intervals
from synthkit.banks.catalog import Catalog
from synthkit.banks.listing import audio_files
from synthkit.banks.phrases import Interval
from synthkit.clip import Clip, Event, NotFiniteError, Supervision
from synthkit.datasets.sources import ClipSource
from synthkit.errors import SynthkitError, first_problem, some_of, unknown
from synthkit.formats.audio import AudioInfo, UnusableAudioError, audio_info, read_span, with_channels
from synthkit.formats.columns import ColumnMap, mapping_columns
from synthkit.formats.cuts import Cuts, is_cuts
from synthkit.formats.labels import (
    Reader,
    Spellings,
    events_within,
    match_recordings,
    read_annotations,
    read_label_files,
    read_weak_weights,
    recording_name,
)
from synthkit.formats.labels.rows import LIKELY, Annotations
from synthkit.plan import Seconds
from synthkit.recipe.recordings import RecordingsSettings
from synthkit.spatial import Direction, MicrophoneArray, channels_of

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
    unreviewed: tuple[Interval, ...] = ()
    scene: str | None = None
    unknown: tuple[Event, ...] = ()
    """Where the labels say that nobody knows whether a class sounds. Outside events, this is also `unreviewed`."""
    unlabelled: Sequence[Interval] = ()
    """Its start and its end, if they are far from any label and the settings do not say what was reviewed."""
    array: MicrophoneArray | None = None

    @property
    def duration(self) -> Seconds:
        return self.info.duration

    @property
    def reviewed(self) -> list[Interval]:
        return _gaps(self.unreviewed, self.duration)

    @property
    def directions(self) -> list[Direction]:
        return [event.direction for event in self.events if event.direction]

    @cached_property
    def _event_times(self) -> NDArray[np.float64]:
        return np.array([[event.onset for event in self.events], [event.offset for event in self.events]])

    def events_in(self, start: Seconds, duration: Seconds) -> list[Event]:
        """Cut to a span, with their times from its start."""
        onsets, offsets = np.clip(self._event_times - start, 0, duration)
        inside = np.flatnonzero(offsets - onsets > _ROUNDING)
        spans = zip(inside, onsets[inside].tolist(), offsets[inside].tolist(), strict=True)
        return [
            self.events[at].part(start + onset, start + offset, onset, offset) for at, onset, offset in spans
        ]

    def read(
        self,
        start: Seconds = 0.0,
        duration: Seconds | None = None,
        sample_rate: int | None = None,
        channels: int | None = None,
    ) -> Clip:
        """A span with the labels that fall in it, and without the DC offset; by default the whole file."""
        sample_rate = sample_rate or self.info.sample_rate
        duration = max(min(duration or self.duration, self.duration - start), 1 / sample_rate)
        to_read = None if self.array == "foa" else channels
        audio = read_span(self.path, start, duration, sample_rate, to_read, "measured")
        audio = with_channels(audio, channels or len(audio), self.array)
        length = audio.shape[1] / sample_rate
        events = self.events_in(start, length)
        spans = ((max(begin - start, 0.0), min(end - start, length)) for begin, end in self.unreviewed)
        unreviewed = [(begin, end) for begin, end in spans if end - begin > _ROUNDING]
        array = self.array
        if len(audio) != self.info.channels:  # nothing is left of a spatial image
            array, events = (
                None,
                [replace(each, direction=None) if each.direction else each for each in events],
            )
        try:
            clip = Clip(audio, sample_rate, events, self.scene, self.supervision, unreviewed, array=array)
        except NotFiniteError:
            cause = f"holds NaN or infinite samples between {start:.1f} and {start + duration:.1f} s"
            raise UnusableAudioError(self.path, cause) from None
        at_own_rate = partial(self.read, start, duration, None, channels)
        return after_resampling(clip, self.info.sample_rate, at_own_rate)


class Recordings(ClipSource):
    """Whole recordings with their labels, as `load_recordings` opens them.

    Each clip is one of `files`, at its own rate. `RecordingWindows` cuts them up.
    """

    def __init__(
        self, settings: RecordingsSettings, read: Reader = read_annotations, catalog: Catalog | None = None
    ) -> None:
        self.settings, self.split = settings, settings.split
        self.place = settings.audio or f"bank {settings.bank!r}"
        """How messages name them."""
        self.files: list[Recording] = list(
            bank_recordings(settings, catalog) if settings.bank else _read(settings, read)
        )
        if not self.files:
            raise SynthkitError(f"{self.place}: no recording has a span that is labelled and reviewed")
        if array := settings.array:
            for file in (file for file in self.files if file.info.channels != channels_of(array)):
                cause = f"has {file.info.channels} channel(s), and its `array` has {channels_of(array)}"
                raise SynthkitError(f"{file.path}: {cause}")
            self.array, self.files = array, [replace(file, array=array) for file in self.files]
        self.classes = classes_of([self])
        self.channels = max(file.info.channels for file in self.files)
        self.scenes = sorted({file.scene for file in self.files if file.scene})

    def __len__(self) -> int:
        return len(self.files)

    def clip(self, index: int, epoch: int = 0) -> Clip:
        return self.files[index].read(channels=self.channels)

    @cached_property
    def sample_rate(self) -> int:  # type: ignore[override]
        """The rate of all the files, if they have one."""
        rates = sorted({file.info.sample_rate for file in self.files})
        if len(rates) > 1:
            raise SynthkitError(
                f"{self.place}: the files have rates of {some_of(rates)} Hz; give a `sample_rate`"
            )
        return rates[0]

    def for_training(self) -> "Recordings":
        """With the audio far from a recording's labels masked, since its events may only lack their labels."""
        narrowed = copy(self)
        narrowed.files = [
            replace(file, unreviewed=_united([*file.unreviewed, *file.unlabelled], file.duration))
            for file in self.files
        ]
        return narrowed

    def check_classes(self, classes: Sequence[str]) -> None:
        """Refuse a label that a model of these classes could not learn or be scored on."""
        if strangers := [label for label in self.classes if label not in classes]:
            others = f" (also {some_of(map(repr, strangers[1:]))})" if strangers[1:] else ""
            raise SynthkitError(
                f"{self.settings.labels or self.place}: {unknown('class', strangers[0], classes)}{others} "
                "Add it to the classes, or list it under the recordings' `rename` or `ignore`."
            )


def classes_of(sets: Iterable[Recordings]) -> list[str]:
    """Sorted, but first those that direction tables give as numbers, so that a model's tables number them alike."""
    labels, numbers = set[str](), dict[str, int]()
    for each in sets:
        labels |= (own := {event.label for file in each.files for event in file.events})
        if any(file.directions for file in each.files):
            for given, label in ({label: label for label in own} | each.settings.rename).items():
                if given.isdecimal():
                    numbers[label] = min(int(given), numbers.get(label, int(given)))
    return sorted(labels, key=lambda label: (label not in numbers, numbers.get(label, 0), label))


def load_recordings(
    audio: str | os.PathLike[str], labels: str | os.PathLike[str] | None = None, **settings: Any
) -> Recordings:
    """Open your own recordings and their labels. Only the headers of the audio files are read.

    Args:
        audio: A recording, a folder of them, or a manifest of lhotse's cuts, which has its own labels.
        labels: A table of events, or a folder with a label file for each recording. None means unlabelled audio.
        **settings: Any other key of a recipe's `recordings` section, such as `split`, `reviewed` or `rename`.

    Returns:
        The recordings, for `SoundscapeDataset`, `RecordingWindows` or `check_splits`.

    Raises:
        SynthkitError: If a setting is wrong, a file cannot be read, or the labels do not fit the audio.

    Example:
        >>> import pathlib, soundfile
        >>> soundfile.write("night.wav", np.zeros(24000), 8000)
        >>> _ = pathlib.Path("night.txt").write_text("0.5\\t1.5\\towl")
        >>> sk.datasets.load_recordings("night.wav", "night.txt")[0].events
        [Event(label='owl', onset=0.5, offset=1.5, weight=1.0)]
    """
    return Recordings(checked_settings(audio=audio, labels=labels, **settings))


def checked_settings(**settings: Any) -> RecordingsSettings:
    try:
        return RecordingsSettings.model_validate(settings)
    except ValidationError as error:
        raise SynthkitError(f"{settings['audio']}: {first_problem(error)}") from None


def _gaps(spans: Iterable[Interval], duration: Seconds) -> list[Interval]:
    """The parts of a recording that no span covers."""
    return gaps_between(merge_intervals(spans), 0.0, duration)


def _united(spans: Iterable[Interval], duration: Seconds) -> tuple[Interval, ...]:
    return tuple(_gaps(_gaps(spans, duration), duration))


def _spans(events: Iterable[Event]) -> list[Interval]:
    return [(event.onset, event.offset) for event in events]


def _strong(path: Path, names: list[str], read: Reader, columns: ColumnMap) -> Annotations:
    files = read_label_files(path, columns, read)
    labels = files.labels
    rows_name_files = any(row.file for rows in labels.values() for row in rows)
    if len(names) == len(labels) == 1 and path.is_file() and not rows_name_files:
        # One recording and one label file belong together, whatever they are called.
        return {names[0]: labels.popitem()[1]}
    matched, spellings = match_recordings(labels, names, path), Spellings(names if files.unread else ())
    for file, cause in files.unread.items():
        if (fits := spellings.files_for(recording_name(file))) and fits[0] not in matched:
            raise SynthkitError(
                f"{path / file}: may hold the labels of {fits[0]}, which has no others, but {cause}; "
                "save them as a table, or move the file away"
            )
    return matched


def bank_recordings(settings: RecordingsSettings, catalog: Catalog | None) -> Iterator[Recording]:
    """The reviewed parts of a bank's files in one split."""
    if not catalog or not (bank := catalog.banks[settings.bank or ""]).index.annotated:
        raise SynthkitError(f"bank {settings.bank!r}: recordings need a recipe's bank that has annotations")
    label_of = bank.index.label_of
    # A call that `where` leaves out is no source, but it is still a call of its class.
    wanted = {
        label_of(row) for file in bank.probes for each, row in file.annotations if each not in file.unwanted
    }
    for file, probe in bank.probes.items():
        end, rows = probe.info.duration, file.annotations
        doubts = [each for each, _ in rows if not each.is_sure]
        usable = free_stretches(doubts, bank.reviewed(file))
        unreviewed = _united([*_gaps(usable, end), *_gaps(catalog.spans(file, settings.split), end)], end)
        marks = (
            Event(label_of(row), each.onset, min(each.offset, end), band=each.band)
            for each, row in rows
            if each.is_sure and label_of(row) in wanted and each.onset < end
        )
        recording = Recording(
            file.file, file.path, probe.info, "strong", _as_classes(marks, settings), unreviewed
        )
        if recording.reviewed:
            yield replace(recording, scene=settings.scene)


def _read(settings: RecordingsSettings, read: Reader) -> Iterator[Recording]:
    audio = settings.audio
    assert audio
    if not audio.exists():
        raise SynthkitError(f"{audio}: no such recording or folder")
    paths = {name: audio / name for name in audio_files(audio)} if audio.is_dir() else {audio.name: audio}
    if is_cuts(audio):
        cuts = Cuts(audio)
        paths = {name: cuts.folder / name for name in cuts.names}
    if not (names := list(paths)):
        raise SynthkitError(f"{audio}: holds no audio files")
    if settings.labels is None or settings.supervision == "none":
        for name, path in paths.items():
            yield Recording(name, path, audio_info(path), "none", scene=settings.scene)
        return
    weak, strong, reviewed = {}, {}, None
    with mapping_columns(settings.columns, settings.labels) as columns:
        if settings.supervision == "weak":
            tags = {name: [*own.items()] for name, own in read_weak_weights(settings.labels, columns).items()}
            weak = match_recordings(tags, names, settings.labels)
        else:
            strong = _strong(settings.labels, names, read, columns)
        if isinstance(settings.reviewed, Path):
            reviewed = _strong(settings.reviewed, names, read, columns)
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
        info, rows, cut = audio_info(path), strong.get(name, []), settings.past_end == "cut"
        end = info.duration
        marks = events_within(rows, end, cut)
        marks += [Event(label, 0, end, weight) for label, weight in weak.get(name, [])]
        doubts = events_within((replace(row, unknown=False) for row in rows if row.unknown), end, cut)
        masked = _spans(mark for mark in marks if mark.label in settings.unreviewed_labels)
        if reviewed is not None:
            masked += _gaps(_spans(events_within(reviewed.get(name, []), end, cut)), end)
        if not _gaps(masked, end):
            continue
        events, unknown = _as_classes(marks, settings), _as_classes(doubts, settings)
        if unknown:
            # A mask hides every class, and few-shot tables say UNK for the others wherever one class is POS.
            sure = _spans(event for event in events if event.weight >= LIKELY)
            masked += _gaps([*sure, *_gaps(_spans(unknown), end)], end)
        scenes = {row.scene for row in rows if row.scene}
        scene = settings.scene or (next(iter(scenes)) if len(scenes) == 1 else None)
        unreviewed = _united(masked, end)
        ends = () if settings.reviewed or weak else _gaps([labelled_stretch(marks + doubts, end)], end)
        yield Recording(name, path, info, settings.supervision, events, unreviewed, scene, unknown, ends)


def _as_classes(marks: Iterable[Event], settings: RecordingsSettings) -> tuple[Event, ...]:
    return tuple(
        replace(mark, label=settings.rename.get(mark.label, mark.label))
        for mark in sorted(marks, key=lambda mark: mark.onset)
        if mark.label not in settings.ignore + settings.unreviewed_labels
    )
