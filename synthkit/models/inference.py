"""Frame scores and events for audio of any length, from overlapping windows.

Windows start on the grid of output frames and are blended into one row of scores before post-processing,
so an event that crosses a window's edge stays whole. Only one batch of audio is in memory at a time.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from synthkit.clip import Audio, Clip, Event, to_samples
from synthkit.dsp.offset import LONGEST_READ_WHOLE
from synthkit.errors import SynthkitError, unknown
from synthkit.formats.audio import audio_info, fitted, read_span, resampled, with_channels, without_offsets
from synthkit.formats.scores import FrameScores
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.dropouts import BACKGROUND, without_dropouts
from synthkit.plan import Seconds
from synthkit.postprocessing import postprocess
from synthkit.runtime.files import checked_path

OVERLAP = 0.25
"""The share of a window that overlaps the next one."""
_BATCH_SAMPLES = 2_000_000
_POSTPROCESSED_TOGETHER: Seconds = 600
"""Post-processing costs about as much for one short recording as for many."""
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
    def of_file(cls, path: Path, config: ModelConfig, start: Seconds = 0, end: Seconds | None = None) -> Self:
        rate, end = config.sample_rate, audio_info(path).duration if end is None else end

        def read(first: int, count: int) -> Audio:
            begin = (to_samples(start, rate) + first) / rate
            return read_span(path, begin, count / rate, rate, config.channels, "measured")

        return cls(str(path), end - start, read)

    @classmethod
    def of_clip(cls, clip: Clip, config: ModelConfig, name: str = "the clip") -> Self:
        audio = with_channels(without_offsets(clip.audio, clip.sample_rate), config.channels)
        audio = resampled(audio, clip.sample_rate, config.sample_rate)
        return cls(name, clip.duration, lambda first, count: fitted(audio[:, first:], count))


@dataclass(frozen=True, slots=True)
class Detection:
    """What a model finds in one recording.

    Attributes:
        duration: The length of the recording, in seconds.
        scores: Each class's frame scores after its median filter. None from a model of scenes alone.
        scene: The scene that most frames vote for. None if the vote is tied, or the model knows no scenes.
        events: In order of onset.
    """

    duration: Seconds
    scores: FrameScores | None
    scene: str | None
    events: list[Event] = field(default_factory=list)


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


def device_named(name: str) -> torch.device:
    if name not in (devices := ("auto", "cpu", "cuda")):
        raise SynthkitError(unknown("device", name, devices))
    if name == "cuda" and not torch.cuda.is_available():
        raise SynthkitError("torch finds no CUDA device; use the CPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def detect(model: Detector, audio: Clip | str | os.PathLike[str]) -> Detection:
    """Find the events in one recording. To write tables for many, use `sk.detect`.

    Args:
        model: A model from `load_model` or `train`.
        audio: A clip, or an audio file of any length, sample rate and channel count.

    Returns:
        The events, the frame scores and the scene.

    Raises:
        SynthkitError: If the audio cannot be read, or holds NaN or infinite samples.

    Example:
        >>> model = sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000))
        >>> found = sk.learn.detect(model, sk.Clip(np.zeros((1, 16000), np.float32), 16000))
        >>> found.events, found.scores.values.shape
        ([], (13, 1))
    """
    if not isinstance(model, Detector):
        raise SynthkitError(f"the model must be one from load_model or train, not {model!r:.60}")
    if isinstance(audio, Clip):
        return next(detect_each(model, [AudioReader.of_clip(audio, model.config)]))
    return next(detect_each(model, [AudioReader.of_file(checked_path(audio), model.config)]))


def detect_each(
    model: Detector, readers: Sequence[AudioReader], advance: Callable[[Seconds], None] = lambda seconds: None
) -> Iterator[Detection]:
    """As `predict_frames`, and post-processed."""
    group, seconds = [], 0.0
    for number, prediction in enumerate(predict_frames(model, readers, advance), 1):
        group.append(prediction)
        seconds += prediction.duration
        if seconds >= _POSTPROCESSED_TOGETHER or number == len(readers):
            yield from postprocessed(model, group)
            group, seconds = [], 0.0


def postprocessed(model: Detector, raw: list[Detection]) -> list[Detection]:
    """With the scores filtered, and the events filled in."""
    if not model.config.classes:
        return raw
    events, scores = postprocess([each.scores for each in raw if each.scores], model.postprocessing)
    return [replace(each, events=events[at], scores=scores[at]) for at, each in enumerate(raw)]


def predict_frames(
    model: Detector, readers: Iterable[AudioReader], advance: Callable[[Seconds], None] = lambda seconds: None
) -> Iterator[Detection]:
    """Each recording's raw scores and scene, without events. `advance` is given the seconds as they are scored."""
    classes, scenes = model.config.classes, model.config.scenes
    for _, scored in groupby(_scored(model, _windows(model, readers)), key=lambda pair: pair[0].recording):
        done = 0
        for window, values in scored:
            if not done:
                total = np.zeros((window.frames, values.shape[1]), np.float32)
                weights = np.zeros((window.frames, 1), np.float32)
            values[~window.sounding, : len(classes)] = 0
            # Frames near a window's edge lack context, so they count for least.
            ramp = np.arange(1, len(values) + 1, dtype=np.float32)[:, None]
            taper, end = np.minimum(ramp, ramp[::-1]), window.start + len(values)
            total[window.start : end] += taper * values
            weights[window.start : end] += taper
            advance((end - done) / window.frames * window.duration)
            done = end
        total /= weights
        edges = np.append(np.arange(window.frames) * model.hop, window.duration)
        yield Detection(
            window.duration,
            FrameScores(total[:, : len(classes)].clip(0, 1), edges, classes) if classes else None,
            majority(total[:, len(classes) :], scenes) if scenes else None,
        )


def majority(scores: NDArray[np.float32], names: list[str]) -> str | None:
    votes = np.bincount(scores.argmax(axis=1), minlength=len(names))
    return names[votes.argmax()] if (votes == votes.max()).sum() == 1 else None


def _windows(model: Detector, readers: Iterable[AudioReader]) -> Iterator[_Window]:
    rate, hop = model.config.sample_rate, model.hop_samples
    length = math.ceil(to_samples(model.config.window, rate) / hop)
    context = math.ceil(BACKGROUND / model.hop)
    for number, reader in enumerate(readers):
        samples = max(to_samples(reader.duration, rate), 1)
        frames = math.ceil(samples / hop)
        last = max(frames - length, 0)
        # A short recording is read at once, so that finding its offset takes no second decoding.
        ahead = frames if reader.duration <= LONGEST_READ_WHOLE else _READ_SAMPLES // hop
        held, first, stop = np.empty((model.config.channels, 0), np.float32), 0, 0
        for start in (*range(0, last, max(round(length * (1 - OVERLAP)), 1)), last):
            end = min(start + length, frames)
            begin, needed = max(start - context, 0), min(end + context, frames)
            if needed > stop:
                # The audio of the last window is kept, so that nothing is decoded or resampled twice.
                more = min(max(needed - stop, ahead), frames - stop)
                fresh = reader.read(stop * hop, more * hop)
                if not (finite := np.isfinite(fresh)).all():
                    # To the second below, since resampling spreads one bad sample over its neighbours.
                    at = (stop * hop + finite.all(axis=0).argmin()) // rate
                    raise SynthkitError(f"{reader.name}: holds NaN or infinite samples after {at} s")
                held = np.concatenate((held[:, (begin - first) * hop :], fresh), axis=1)
                first, stop = begin, stop + more
            around = held[:, (begin - first) * hop : (needed - first) * hop]
            recorded = min(needed * hop, samples) - begin * hop
            window = slice((start - begin) * hop, (end - begin) * hop)
            audio, sounding = without_dropouts(around, recorded, window, rate, hop)
            yield _Window(number, reader.duration, frames, start, audio, sounding)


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
    ranges = audio.amax(dim=2, keepdim=True) - audio.amin(dim=2, keepdim=True)
    sounding = (ranges.amax(dim=1, keepdim=True) > 0).float()
    return logits.events.sigmoid() * sounding, logits.scenes.softmax(dim=2)
