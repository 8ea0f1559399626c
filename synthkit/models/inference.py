"""Scores for audio of any length, from overlapping windows.

Windows start on the grid of output frames and are blended into one row of scores before anything is decided,
so an event that crosses a window's edge stays whole. Only one batch of audio is in memory at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from synthkit.clip import Audio, Clip, to_samples
from synthkit.dsp.offset import LONGEST_READ_WHOLE
from synthkit.errors import SynthkitError
from synthkit.formats.audio import audio_info, fitted, read_span, resampled, with_channels, without_offsets
from synthkit.formats.scores import FrameScores
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.dropouts import BACKGROUND, without_dropouts
from synthkit.plan import Seconds

OVERLAP = 0.25
"""The share of a window that the next one hears again."""
_BATCH_SAMPLES = 2_000_000
_READ_SAMPLES = 400_000
"""Enough that seeking costs little, and few enough to stay in the CPU's cache."""


@dataclass(frozen=True, slots=True)
class Sound:
    """A recording at the model's rate and channel count, without its DC offset.

    `read` takes a first sample and a count.
    """

    name: str
    duration: Seconds
    read: Callable[[int, int], Audio]

    @classmethod
    def of_file(cls, path: Path, design: ModelConfig) -> "Sound":
        return cls.of_span(path, 0, audio_info(path).duration, design)

    @classmethod
    def of_span(cls, path: Path, start: Seconds, end: Seconds, design: ModelConfig) -> "Sound":
        rate = design.sample_rate

        def read(first: int, count: int) -> Audio:
            begin = (to_samples(start, rate) + first) / rate
            return read_span(path, begin, count / rate, rate, design.channels, "measured")

        return cls(str(path), end - start, read)

    @classmethod
    def of_clip(cls, clip: Clip, design: ModelConfig, name: str = "the clip") -> "Sound":
        audio = with_channels(without_offsets(clip.audio, clip.sample_rate), design.channels)
        audio = resampled(audio, clip.sample_rate, design.sample_rate)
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
    model: Detector, sounds: Iterable[Sound], advance: Callable[[Seconds], None] = lambda seconds: None
) -> Iterator[Prediction]:
    """One prediction for each sound, in order. `advance` is told the seconds of audio as they are heard."""
    classes, scenes = model.design.classes, model.design.scenes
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


def _windows(model: Detector, sounds: Iterable[Sound]) -> Iterator[_Window]:
    rate, hop = model.design.sample_rate, model.hop_samples
    length = math.ceil(to_samples(model.design.window, rate) / hop)
    context = math.ceil(BACKGROUND / model.hop)
    for number, sound in enumerate(sounds):
        samples = max(to_samples(sound.duration, rate), 1)
        frames = math.ceil(samples / hop)
        last = max(frames - length, 0)
        # A short recording is read at once, so that finding its offset takes no second decoding.
        ahead = frames if sound.duration <= LONGEST_READ_WHOLE else _READ_SAMPLES // hop
        held, first, stop = np.empty((model.design.channels, 0), np.float32), 0, 0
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


def _finite(sound: Sound, first: int, count: int, rate: int) -> Audio:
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
