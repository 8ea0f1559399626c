"""Frame scores and events for audio of any length, from overlapping windows.

Windows start on the grid of output frames and are blended into one row of scores before anything is decided,
so an event that crosses a window's edge stays whole. Only one batch of audio is in memory at a time.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from posixpath import splitext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from synthkit.banks.listing import audio_files
from synthkit.clip import Audio, Clip, Event, to_samples
from synthkit.dsp.offset import LONGEST_READ_WHOLE
from synthkit.errors import SynthkitError
from synthkit.formats.audio import audio_info, fitted, read_span, resampled, with_channels, without_offsets
from synthkit.formats.labels.writing import STRONG_HEADER, label_lines, strong_rows, tsv_row
from synthkit.formats.scores import FrameScores
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.dropouts import BACKGROUND, without_dropouts
from synthkit.models.postprocessing import postprocess
from synthkit.plan import Hertz, Seconds
from synthkit.runtime.progress import progress_bar

OVERLAP = 0.25
"""The share of a window that the next one hears again."""
_BATCH_SAMPLES = 2_000_000
_READ_SAMPLES = 400_000
"""Enough that seeking costs little, and few enough to stay in the CPU's cache."""


@dataclass(frozen=True, slots=True)
class AudioReader:
    """A recording at the model's rate and channel count, without its DC offset.

    `read` takes a first sample and a count.
    """

    name: str
    duration: Seconds
    read: Callable[[int, int], Audio]

    @classmethod
    def of_file(cls, path: Path, config: ModelConfig) -> "AudioReader":
        return cls.of_span(path, 0, audio_info(path).duration, config)

    @classmethod
    def of_span(cls, path: Path, start: Seconds, end: Seconds, config: ModelConfig) -> "AudioReader":
        rate = config.sample_rate

        def read(first: int, count: int) -> Audio:
            begin = (to_samples(start, rate) + first) / rate
            return read_span(path, begin, count / rate, rate, config.channels, "measured")

        return cls(str(path), end - start, read)

    @classmethod
    def of_clip(cls, clip: Clip, config: ModelConfig, name: str = "the clip") -> "AudioReader":
        audio = with_channels(without_offsets(clip.audio, clip.sample_rate), config.channels)
        audio = resampled(audio, clip.sample_rate, config.sample_rate)
        return cls(name, clip.duration, lambda first, count: fitted(audio[:, first:], count))


@dataclass(frozen=True, slots=True)
class Prediction:
    scores: FrameScores | None
    """None from a model of scenes alone."""
    scene: str | None
    """The scene that most frames vote for. None if the vote is tied, or the model knows no scenes."""


@dataclass(frozen=True, slots=True)
class _Window:
    recording: int
    duration: Seconds
    frames: int
    """Of the whole recording."""
    start: int
    audio: Audio
    sounding: NDArray[np.bool_]
    """False for the frames in which nothing was recorded."""


def predict_frames(
    model: Detector, sounds: Iterable[AudioReader], advance: Callable[[Seconds], None] = lambda seconds: None
) -> Iterator[Prediction]:
    """One prediction for each sound, in order. `advance` is told the seconds of audio as they are heard."""
    classes, scenes = model.config.classes, model.config.scenes
    for _, scored in groupby(_scored(model, _windows(model, sounds)), key=lambda pair: pair[0].recording):
        heard = 0
        for window, values in scored:
            if not heard:
                total = np.zeros((window.frames, values.shape[1]), np.float32)
                weights = np.zeros((window.frames, 1), np.float32)
            values[~window.sounding, : len(classes)] = 0
            # Frames near a window's edge lack context, so they count for least.
            ramp = np.arange(1, len(values) + 1, dtype=np.float32)[:, None]
            taper, end = np.minimum(ramp, ramp[::-1]), window.start + len(values)
            total[window.start : end] += taper * values
            weights[window.start : end] += taper
            advance((end - heard) / window.frames * window.duration)
            heard = end
        total /= weights
        edges = np.append(np.arange(window.frames) * model.hop, window.duration)
        yield Prediction(
            FrameScores(total[:, : len(classes)].clip(0, 1), edges, classes) if classes else None,
            majority(total[:, len(classes) :], scenes) if scenes else None,
        )


def majority(scores: NDArray[np.float32], names: list[str]) -> str | None:
    votes = np.bincount(scores.argmax(axis=1), minlength=len(names))
    return names[votes.argmax()] if (votes == votes.max()).sum() == 1 else None


def _windows(model: Detector, sounds: Iterable[AudioReader]) -> Iterator[_Window]:
    rate, hop = model.config.sample_rate, model.hop_samples
    length = math.ceil(to_samples(model.config.window, rate) / hop)
    context = math.ceil(BACKGROUND / model.hop)
    for number, sound in enumerate(sounds):
        samples = max(to_samples(sound.duration, rate), 1)
        frames = math.ceil(samples / hop)
        last = max(frames - length, 0)
        # A short recording is read at once, so that finding its offset takes no second decoding.
        ahead = frames if sound.duration <= LONGEST_READ_WHOLE else _READ_SAMPLES // hop
        held, first, stop = np.empty((model.config.channels, 0), np.float32), 0, 0
        for start in (*range(0, last, max(round(length * (1 - OVERLAP)), 1)), last):
            end = min(start + length, frames)
            begin, needed = max(start - context, 0), min(end + context, frames)
            if needed > stop:
                # What the last window heard is kept, so that nothing is decoded or resampled twice.
                more = min(max(needed - stop, ahead), frames - stop)
                fresh = _finite(sound, stop * hop, more * hop, rate)
                held = np.concatenate((held[:, (begin - first) * hop :], fresh), axis=1)
                first, stop = begin, stop + more
            around = held[:, (begin - first) * hop : (needed - first) * hop]
            recorded = min(needed * hop, samples) - begin * hop
            window = slice((start - begin) * hop, (end - begin) * hop)
            audio, sounding = without_dropouts(around, recorded, window, rate, hop)
            yield _Window(number, sound.duration, frames, start, audio, sounding)


def _finite(sound: AudioReader, first: int, count: int, rate: int) -> Audio:
    audio = sound.read(first, count)
    if not (finite := np.isfinite(audio)).all():
        # To the second below, since resampling spreads one bad sample over its neighbours.
        at = (first + finite.all(axis=0).argmin()) // rate
        raise SynthkitError(f"{sound.name}: holds NaN or infinite samples after {at} s")
    return audio


def _scored(model: Detector, windows: Iterator[_Window]) -> Iterator[tuple[_Window, NDArray[np.float32]]]:
    """Each window with its event and scene probabilities, side by side."""
    model.eval()
    for size, alike in groupby(windows, key=lambda window: window.audio.size):
        while batch := list(islice(alike, max(_BATCH_SAMPLES // size, 1))):
            audio = torch.from_numpy(np.stack([window.audio for window in batch]))
            with torch.inference_mode():
                values = torch.cat(probabilities(model, audio.to(model.head.weight.device)), dim=2)
            yield from zip(batch, values.cpu().numpy(), strict=True)


def probabilities(model: Detector, audio: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Of events and of scenes. A constant signal has no level to be relative to, and holds no event."""
    logits = model(audio)
    sounding = (
        (audio.amax(dim=2, keepdim=True) - audio.amin(dim=2, keepdim=True)).amax(dim=1, keepdim=True) > 0
    ).float()
    return logits.events.sigmoid() * sounding, logits.scenes.softmax(dim=2)


_DECIDED_TOGETHER: Seconds = 600
"""Deciding costs about as much for one short recording as for many."""


@dataclass(frozen=True, slots=True)
class Detection:
    """What a model finds in one recording."""

    duration: Seconds
    events: list[Event]
    scores: FrameScores | None
    """After the median filters. None from a model of scenes alone."""
    scene: str | None

    def peak(self, event: Event) -> float:
        """The highest score within an event."""
        assert self.scores is not None
        first, stop = self.scores.edges.searchsorted([event.onset, event.offset])
        return float(self.scores.values[first:stop, self.scores.classes.index(event.label)].max())


def detect(model: Detector, audio: Clip | str | os.PathLike[str]) -> Detection:
    """The events in a clip, or in a file of any length, rate and channel count."""
    config = model.config
    sound = (
        AudioReader.of_clip(audio, config)
        if isinstance(audio, Clip)
        else AudioReader.of_file(Path(audio), config)
    )
    return _decided(model, [sound], list(predict_frames(model, [sound])))[0]


def detect_files(
    model: Detector, files: Mapping[str, Path], progress: bool = False
) -> Iterator[tuple[str, Detection]]:
    """Every file's header is checked before the first is heard."""
    sounds = [AudioReader.of_file(path, model.config) for path in files.values()]
    with progress_bar("Seconds heard", sum(sound.duration for sound in sounds), progress) as advance:
        predictions = predict_frames(model, sounds, advance)
        found = (
            detection
            for group in _groups(sounds)
            for detection in _decided(model, group, list(islice(predictions, len(group))))
        )
        yield from zip(files, found, strict=True)


def _groups(sounds: Iterable[AudioReader]) -> Iterator[list[AudioReader]]:
    group: list[AudioReader] = []
    seconds = 0.0
    for sound in sounds:
        group.append(sound)
        if (seconds := seconds + sound.duration) >= _DECIDED_TOGETHER:
            yield group
            group, seconds = [], 0.0
    if group:
        yield group


def _decided(
    model: Detector, sounds: Sequence[AudioReader], predictions: Sequence[Prediction]
) -> list[Detection]:
    pairs = list(zip(sounds, predictions, strict=True))
    if not (scores := [each.scores for each in predictions if each.scores is not None]):
        return [Detection(sound.duration, [], None, heard.scene) for sound, heard in pairs]
    return [
        Detection(sound.duration, events, filtered, heard.scene)
        for (sound, heard), events, filtered in zip(
            pairs, *postprocess(scores, model.postprocessing), strict=True
        )
    ]


def named_files(paths: Iterable[Path]) -> dict[str, Path]:
    """A file goes by its name, and one found in a folder by its path within that folder."""
    files: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise SynthkitError(f"{path}: no such recording or folder")
        found = {path.name: path}
        if path.is_dir():
            found = {name: path / name for name in audio_files(path, outputs=True)}
        if not found:
            raise SynthkitError(f"{path}: holds no audio files")
        for name, file in found.items():
            if not files.setdefault(name, file).samefile(file):
                raise SynthkitError(
                    f"{files[name]} and {file} would both be listed as {name!r}; name a folder that holds both"
                )
    return files


HEADERS = {"desed": STRONG_HEADER, "scenes": tsv_row("filename", "scene_label")}
"""Of the forms that list all recordings in one table."""
ENDINGS = {"audacity": ".txt", "raven": ".Table.1.selections.txt"}
"""Of the forms that have a file for each recording."""

_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Score"),
)


def table_text(form: str, name: str, found: Detection, band: tuple[Hertz, Hertz]) -> str:
    """One recording's part. Raven's boxes span `band`, since a model does not say where in it a sound lies."""
    if form == "desed":
        return strong_rows(name, found.events)
    if form == "scenes":
        return tsv_row(name, found.scene or "")
    if form == "audacity":
        return label_lines(found.events)
    rows = (
        tsv_row(number, "Spectrogram 1", 1, event.onset, event.offset, *band, event.label, found.peak(event))
        for number, event in enumerate(found.events, 1)
    )
    return tsv_row(*_RAVEN_COLUMNS) + "".join(rows)


def as_data(found: Detection) -> dict[str, Any]:
    events = [
        {"label": event.label, "onset": event.onset, "offset": event.offset, "score": found.peak(event)}
        for event in found.events
    ]
    return {"duration": found.duration, "scene": found.scene, "events": events}


def files_for(names: Iterable[str], folder: Path, ending: str) -> dict[str, Path]:
    """Where each recording's own table goes."""
    if folder.is_file():
        raise SynthkitError(f"{folder}: is a file; name a folder, which gets a table for each recording")
    owners: dict[Path, str] = {}
    for name in names:
        path = folder / (splitext(name)[0] + ending)
        if owners.setdefault(path, name) != name:
            raise SynthkitError(f"{owners[path]!r} and {name!r} would both be written to {path}; rename one")
    return {name: path for path, name in owners.items()}
