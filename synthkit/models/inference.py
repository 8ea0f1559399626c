"""Frame scores and events for recordings of any length. Only one batch of audio is in memory at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from synthkit.augment.arrays import MOST_CHANNELS, as_numpy, checked_rate
from synthkit.clip import Audio, Clip, Event, to_samples
from synthkit.dsp.activity import FRAME_RATE
from synthkit.dsp.offset import LONGEST_READ_WHOLE
from synthkit.errors import SynthkitError, unknown
from synthkit.formats.audio import (
    UnusableAudioError,
    audio_info,
    fitted,
    read_span,
    resampled,
    with_channels,
    without_offsets,
)
from synthkit.formats.scores import FrameScores
from synthkit.models.causal import CausalScorer, CausalStep, is_causal
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.windows import Blend, Values, Window, Windows
from synthkit.plan import Seconds
from synthkit.postprocessing import postprocess
from synthkit.postprocessing.events import ROUNDING
from synthkit.runtime.files import checked_path
from synthkit.spatial import Direction, angles_of

Owner = TypeVar("Owner")
_HIGHEST_RATE = 10_000_000
_BATCH_SAMPLES = 2_000_000
_POSTPROCESSED_TOGETHER: Seconds = 600
"""Post-processing costs about as much for one short recording as for many."""
_READ_SAMPLES = 400_000
"""Enough that seeking costs little, and few enough to stay in the CPU's cache."""


def why_not_located(config: ModelConfig, channels: int, array: object = None) -> str | None:
    """Other models take any channels. One that localises would give directions that mean nothing."""
    if config.array and channels != config.channels:
        return f"has {channels} channel(s), and the model needs the {config.channels} of the array {config.array}"
    if config.array and array not in (None, config.array):
        return f"is from the array {array}, and the model is for {config.array}"
    return None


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
        if config.array and (cause := why_not_located(config, audio_info(path).channels)):
            raise UnusableAudioError(path, cause)

        def read(first: int, count: int) -> Audio:
            begin = (to_samples(start, rate) + first) / rate
            return read_span(path, begin, count / rate, rate, config.channels, "measured")

        return cls(str(path), end - start, read)

    @classmethod
    def of_clip(cls, clip: Clip, config: ModelConfig, name: str = "the clip") -> Self:
        if cause := why_not_located(config, clip.channels, clip.array):
            raise SynthkitError(f"{name} {cause}")
        audio = with_channels(without_offsets(clip.audio, clip.sample_rate), config.channels, clip.array)
        audio = resampled(audio, clip.sample_rate, config.sample_rate)
        return cls(name, clip.duration, lambda first, count: fitted(audio[:, first:], count))


@dataclass(frozen=True, slots=True)
class Detection:
    """What a model finds in one recording.

    Attributes:
        duration: The length of the recording, in seconds.
        scores: Each class's frame scores as its threshold meets them: after the median filter, and with each
            bounding box's confidence in all of its frames. None from a model of scenes alone.
        scene: The scene that most frames vote for. None if the vote is tied, or the model knows no scenes.
        events: In order of onset, each with its confidence as `attributes["score"]`. If the model localises, each
            has a `direction` with a point for each frame.
        accdoa: If the model localises, each class's direction in each frame, shaped (frames, classes, 3). A vector
            is about as long as the class's probability, and has x ahead, y to the left and z up.
        distances: Their distances in metres, shaped (frames, classes).
    """

    duration: Seconds
    scores: FrameScores | None
    scene: str | None
    events: list[Event] = field(default_factory=list)
    accdoa: Values | None = None
    distances: Values | None = None


def device_named(name: str) -> torch.device:
    if name not in (devices := ("auto", "cpu", "cuda")):
        raise SynthkitError(unknown("device", name, devices))
    if name == "cuda" and not torch.cuda.is_available():
        raise SynthkitError("torch finds no CUDA device; use the CPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def detect(
    model: Detector, audio: Clip | str | os.PathLike[str] | ArrayLike, sample_rate: int | None = None
) -> Detection:
    """Find the events in one recording. To write tables for many, use `sk.detect`; for live audio, `Stream`.

    Args:
        model: A model from `load_model` or `train`.
        audio: An audio file or a clip; or an array or a tensor shaped (samples,) or (channels, samples). It may have
            any length, sample rate and channel count.
        sample_rate: The rate of an array or a tensor, in Hz.

    Returns:
        The events, the frame scores and the scene.

    Raises:
        SynthkitError: If the audio cannot be read, holds NaN or infinite samples, or lacks its sample rate.

    Example:
        >>> model = sk.models.Detector(sk.models.ModelConfig(classes=["dog"], sample_rate=8000))
        >>> found = sk.learn.detect(model, np.zeros(16000), sample_rate=16000)
        >>> found.events, found.scores.values.shape
        ([], (13, 1))
    """
    check_model(model)
    if not isinstance(audio, Clip | str | os.PathLike):
        audio = Clip(as_audio(audio), usable_rate(sample_rate))
    elif sample_rate is not None:
        raise SynthkitError("`sample_rate` is for arrays and tensors; a file or a clip has its own")
    if isinstance(audio, Clip):
        return next(detect_each(model, [AudioReader.of_clip(audio, model.config)]))
    return next(detect_each(model, [AudioReader.of_file(checked_path(audio), model.config)]))


def check_model(model: object) -> None:
    if not isinstance(model, Detector):
        raise SynthkitError(f"the model must be one from load_model or train, not {model!r:.60}")


def usable_rate(sample_rate: object) -> int:
    if not FRAME_RATE <= (rate := checked_rate(sample_rate)) <= _HIGHEST_RATE:
        raise SynthkitError(
            f"`sample_rate` is {rate:,} Hz; it must be from {FRAME_RATE} to {_HIGHEST_RATE:,}"
        )
    return rate


def as_audio(samples: object) -> Audio:
    """Shaped (channels, samples). Sound cards give integers, whose full scale is that of their type."""
    array = as_numpy(samples.detach() if isinstance(samples, torch.Tensor) else samples, "the audio")
    if array.dtype in (np.int16, np.int32):
        array = array / np.float32(-np.iinfo(array.dtype).min)
    if array.dtype.kind != "f":
        raise SynthkitError(f"the audio must hold floats, or integers of 16 or 32 bits, not {array.dtype}")
    if not (array.ndim == 1 or (array.ndim == 2 and len(array) <= MOST_CHANNELS)):
        raise SynthkitError(
            f"the audio must be shaped (samples,) or (channels, samples), not {array.shape}"
            + "; transpose it with .T" * (array.ndim == 2)
        )
    return np.atleast_2d(array.astype(np.float32, copy=False))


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
    return [
        replace(each, events=[_located(event, each) for event in events[at]], scores=scores[at])
        for at, each in enumerate(raw)
    ]


def _located(event: Event, found: Detection) -> Event:
    if found.accdoa is None or found.distances is None or found.scores is None:
        return event
    edges, label = found.scores.edges, found.scores.classes.index(event.label)
    first, stop = edges.searchsorted([event.onset + ROUNDING, event.offset - ROUNDING]).tolist()
    frames = np.arange(first - 1, max(stop, first)).clip(0, len(edges) - 2)
    shares = ((edges[frames] + edges[frames + 1]) / 2 - event.onset) / (event.offset - event.onset)
    azimuth, elevation = angles_of(found.accdoa[frames, label])
    metres = found.distances[frames, label].astype(float)
    direction = Direction(azimuth.round(1), elevation.round(1), metres.round(2), shares.clip(0, 1).round(8))
    return replace(event, direction=direction)


def predict_frames(
    model: Detector, readers: Iterable[AudioReader], advance: Callable[[Seconds], None] = lambda seconds: None
) -> Iterator[Detection]:
    """Each recording's raw scores and scene, without events. `advance` is given the seconds as they are scored."""
    classes, scenes = model.config.classes, model.config.scenes
    for (_, duration), scored in groupby(_settled(model, readers), key=lambda pair: pair[0]):
        parts = []
        for _, part in scored:
            parts.append(part)
            advance(len(part) * model.hop)
        total = np.concatenate(parts)
        advance(duration - len(total) * model.hop)
        edges = np.append(np.arange(len(total)) * model.hop, duration)
        votes, places = np.split(total[:, len(classes) :], [len(scenes)], axis=1)
        found = Detection(
            duration,
            FrameScores(total[:, : len(classes)], edges, classes) if classes else None,
            majority(votes, scenes) if scenes else None,
        )
        if model.config.array:
            vectors, distances = np.split(places, [3 * len(classes)], axis=1)
            found = replace(found, accdoa=vectors.reshape(len(total), -1, 3), distances=distances)
        yield found


def majority(scores: NDArray[np.float32], names: list[str]) -> str | None:
    votes = np.bincount(scores.argmax(axis=1), minlength=len(names))
    return names[votes.argmax()] if (votes == votes.max()).sum() == 1 else None


def _settled(model: Detector, readers: Iterable[AudioReader]) -> Iterator[tuple[tuple[int, Seconds], Values]]:
    """All scores in order, each part with its recording's number and duration."""
    if is_causal(model):
        step = CausalStep(model)
        for number, reader in enumerate(readers):
            scorer = CausalScorer(step)
            for piece in _pieces(reader, model.config.sample_rate):
                yield from (((number, reader.duration), part) for part in scorer.score(*piece))
        return

    def windows() -> Iterator[tuple[tuple[tuple[int, Seconds], Blend], Window]]:
        for number, reader in enumerate(readers):
            cutter, owner = Windows(model), ((number, reader.duration), Blend(model))
            for piece in _pieces(reader, model.config.sample_rate):
                yield from ((owner, window) for window in cutter.cut(*piece))

    # The windows of several recordings share a batch.
    for (recording, blend), window, values in _scored(model, windows()):
        yield recording, blend.add(window, values)


def _pieces(reader: AudioReader, rate: int) -> Iterator[tuple[Audio, bool]]:
    """A recording's audio, each piece with whether it is the last."""
    samples = max(to_samples(reader.duration, rate), 1)
    # A short recording is read at once, so that finding its offset takes no second decoding.
    size = samples if reader.duration <= LONGEST_READ_WHOLE else _READ_SAMPLES
    for first in range(0, samples, size):
        audio = reader.read(first, min(size, samples - first))
        if not (finite := np.isfinite(audio)).all():
            # To the second below, since resampling spreads one bad sample over its neighbours.
            at = (first + finite.all(axis=0).argmin()) // rate
            raise UnusableAudioError(Path(reader.name), f"holds NaN or infinite samples after {at} s")
        yield audio, first + size >= samples


def _scored(
    model: Detector, windows: Iterable[tuple[Owner, Window]]
) -> Iterator[tuple[Owner, Window, Values]]:
    if any(layer.training for layer in model.modules()):  # asking is ten times faster than setting
        model.eval()
    for size, alike in groupby(windows, key=lambda pair: pair[1].audio.size):
        while batch := list(islice(alike, max(_BATCH_SAMPLES // size, 1))):
            audio = torch.from_numpy(np.stack([window.audio for _, window in batch]))
            with torch.inference_mode():
                outputs = probabilities(model, audio.to(model.head.weight.device))
                values = torch.cat([each.flatten(2) for each in outputs], dim=2)
            yield from ((*pair, own) for pair, own in zip(batch, values.cpu().numpy(), strict=True))


class WindowScorer:
    """Scores one recording as its audio comes, as `CausalScorer` does for a causal model."""

    def __init__(self, model: Detector) -> None:
        self._model, self.windows, self._blend = model, Windows(model), Blend(model)

    def score(self, audio: Audio, last: bool) -> list[Values]:
        windows = ((self._blend, window) for window in self.windows.cut(audio, last))
        return [blend.add(window, values) for blend, window, values in _scored(self._model, windows)]


def probabilities(model: Detector, audio: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Of events and of scenes, and then any ACCDOA vectors and distances.

    A constant signal has no level to be relative to, and holds no event.
    """
    logits = model(audio)
    ranges = audio.amax(dim=2, keepdim=True) - audio.amin(dim=2, keepdim=True)
    sounding = (ranges.amax(dim=1, keepdim=True) > 0).float()
    events, scenes = logits.events.sigmoid() * sounding, logits.scenes.softmax(dim=2)
    if not model.config.array:
        return events, scenes
    return events, scenes, logits.directions[..., :3] * events[..., None], logits.directions[..., 3].exp()
