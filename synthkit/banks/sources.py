"""Sources: the stretches of a bank's recordings that a clip can draw from, and the choice of an excerpt."""

import math
import os
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from operator import itemgetter
from pathlib import Path
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from synthkit.banks.cache import cached_array, copy_cached, mapped_array
from synthkit.banks.index import BankFile, Columns
from synthkit.banks.scan import PIECE, STEPS_PER_DECIBEL, Scan, Span, file_stamp
from synthkit.clip import Audio, to_samples
from synthkit.distributions import random_stream
from synthkit.dsp.activity import FRAME_RATE, Envelope, runs
from synthkit.dsp.calls import Calls
from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError
from synthkit.formats.audio import fitted, resampled
from synthkit.plan import Hertz, Seconds, SourceRef

_SOUND_WITHIN = 20
"""An excerpt holds sound if it comes within this many decibels of its source's loudest frame."""
_SOUND_HELD: Seconds = 0.05
"""How much of that sound it holds at least, so that a fade cannot take it all."""
_CALL_HELD = 0.9
"""The share of a call that an excerpt holds, or fills. With less, the excerpt would be mostly ambience."""

_MAPPED_BYTES = 256 << 20
_MOST_MAPS = min(os.sysconf("SC_OPEN_MAX") // 4, 1024) if os.name == "posix" else 256
"""Each map holds a file open. Its pages are shared with every other process that reads them."""


def _map_size(audio: Audio) -> int:
    """Small maps are counted as larger than they are, so that the limit on bytes also limits their number."""
    return max(audio.nbytes, _MAPPED_BYTES // _MOST_MAPS)


@dataclass(eq=False)
class Source:
    ref: SourceRef
    label: str
    recording: BankFile
    columns: Columns
    span: Span
    scan: Scan
    start: Seconds
    end: Seconds
    """The part of the recording that may be used, which is less than the span in a split by time."""
    co_labels: tuple[tuple[str, Seconds, Seconds], ...] = ()
    lowest: Sequence[Hertz] = ()
    """In a phrase or a window, the lowest frequency of each label's box, or 0."""

    @property
    def is_run(self) -> bool:
        """Whether it is a phrase or a window, which has no label of its own: `co_labels` are all that it holds."""
        return bool(self.lowest)

    @property
    def duration(self) -> Seconds:
        return self.end - self.start

    def part(self, start: Seconds, end: Seconds) -> "Source | None":
        """The same source, kept to a part of its recording; None if that part is silent."""
        part = replace(self, start=max(start, self.start), end=min(end, self.end))
        return part if part.duration > 0 and len(part.sounds) else None

    @cached_property
    def sounds(self) -> NDArray[np.float64]:
        """Where in the recording the source is near its loudest: rows of a start and an end.

        In a phrase or a window, these are the whole events of its class.
        """
        if self.is_run:
            own = (each[1:] for each in self.co_labels if each[0] == self.label)
            inside = [(a, b) for a, b in own if self.start - 1e-6 <= a and b <= self.end + 1e-6]
            return np.array(inside, float).reshape(-1, 2)
        first = math.ceil(round((self.start - self.span.start) * FRAME_RATE, 6))
        last = math.ceil(round((self.end - self.span.start) * FRAME_RATE, 6))
        below = np.frombuffer(self.scan.envelope, np.uint8)[first:last]
        # A part that is far below the rest of its recording is a pause, and holds no sound of its own.
        limit = min(int(below.min(initial=255)), 2 * _SOUND_WITHIN * STEPS_PER_DECIBEL)
        origin = self.span.start + first / FRAME_RATE
        found = runs(below <= limit + _SOUND_WITHIN * STEPS_PER_DECIBEL, 1.0)
        times: NDArray[np.float64] = origin + np.array(found).reshape(-1, 2) / FRAME_RATE
        return times.clip(max=self.end)

    def calls_within(self, start: Seconds, end: Seconds) -> Calls:
        """Those of the recording's calls that sound between these times."""
        calls = self.scan.calls or []
        first = bisect_right(calls, start, key=itemgetter(1))
        return calls[first : bisect_left(calls, end, key=itemgetter(0))]

    @cached_property
    def calls(self) -> NDArray[np.float64]:
        """Where the source stands out clearly from its ambience: rows of a start and an end."""
        times = np.array([call[:2] for call in self.calls_within(self.start, self.end) if call[3]], float)
        return times.reshape(-1, 2).clip(self.start, self.end)

    def excerpt_start(self, duration: Seconds, fraction: float, on_call: bool = False) -> Seconds:
        """Of all the excerpts of this length that hold sound, or a call, the start of the one at `fraction`."""
        sounds, share = self.calls if on_call else self.sounds, _CALL_HELD * (on_call or self.is_run)
        return _start_holding(sounds, share, float(self.start), self.end - duration, duration, fraction)

    def powers(self, start: Seconds, duration: Seconds) -> Envelope:
        """The envelope's frames that lie within an excerpt, at the recording's own rate."""
        first = (start - self.span.start) * FRAME_RATE
        last = first + duration * FRAME_RATE
        to_the_end = last >= self.span.duration * FRAME_RATE - 0.1
        return self.scan.powers(math.ceil(first - 0.1), math.ceil(last) if to_the_end else math.floor(last))

    def read(self, start: Seconds, samples: int, sample_rate: int, channels: int = 1) -> Audio:
        """A read-only excerpt: with the file's channels if it has just `channels`, and else mono."""
        channels = channels if channels == self.span.probe.info.channels else 1
        first = max(to_samples(start, sample_rate) - to_samples(self.span.start, sample_rate), 0)
        pieces = self.span.pieces(sample_rate)
        # Mapping a file verifies all of it, which would cost more than a short excerpt does.
        if pieces > 1 or self.span.duration * sample_rate > max(2**20, 4 * samples):
            return self._copied(first, samples, pieces, sample_rate, channels)
        return fitted(self._whole(sample_rate, channels)[:, first : first + samples], samples)

    @cached(LRUCache(_MAPPED_BYTES, _map_size), key=lambda *arguments: arguments, lock=Lock())
    def _whole(self, sample_rate: int, channels: int) -> Audio:
        key = (0, sample_rate, channels)
        return cached_array(self._path(*key), channels, partial(self._decode, *key))

    def _copied(self, first: int, samples: int, pieces: int, sample_rate: int, channels: int) -> Audio:
        """From a long recording, whose pieces are too many to keep mapped."""
        audio, size, done = np.empty((channels, samples), np.float32), PIECE * sample_rate, 0
        while done < samples:
            piece = min((first + done) // size, pieces - 1)
            end = samples if piece == pieces - 1 else (piece + 1) * size - first
            if (key := (piece, sample_rate, channels)) not in self._paths:
                self._paths[key] = self._path(*key)
            copy_cached(
                self._paths[key], first + done - piece * size, audio[:, done:end], partial(self._decode, *key)
            )
            done = end
        audio.flags.writeable = False
        return audio

    @cached_property
    def _paths(self) -> dict[tuple[int, int, int], Path]:
        return {}

    def _path(self, piece: int, sample_rate: int, channels: int) -> Path:
        return self.span.cache_path(self.scan, piece, sample_rate, channels)

    def _decode(self, piece: int, sample_rate: int, channels: int) -> Audio:
        if (audio := self._from_own_rate(sample_rate)) is None:
            audio = self.span.read_piece(piece, sample_rate, self.scan.offsets)
        return self.with_channels(audio, channels)

    def with_channels(self, audio: Audio, channels: int) -> Audio:
        """What was just decoded, with so many channels."""
        probe = self.span.probe
        if file_stamp(probe.location) != probe.stamp:
            raise SynthkitError(f"{Path(probe.location)}: changed while it was in use; start again")
        if len(audio) == channels:
            return audio
        return (
            audio.mean(axis=0, keepdims=True) if self.scan.channel is None else audio[None, self.scan.channel]
        )

    def _from_own_rate(self, sample_rate: int) -> Audio | None:
        """Just what decoding a short file would give, if a scan or another use has left it in the cache."""
        span, info = self.span, self.span.probe.info
        if span.region or span.pieces(max(info.sample_rate, sample_rate)) > 1:
            return None
        kept = mapped_array(span.cache_path(self.scan, 0, info.sample_rate, info.channels), info.channels)
        samples = max(to_samples(span.duration, sample_rate), 1)
        return None if kept is None else fitted(resampled(kept, info.sample_rate, sample_rate), samples)


@kernel
def _start_holding(
    sounds: NDArray[np.float64],
    share: float,
    earliest: Seconds,
    latest: Seconds,
    duration: Seconds,
    fraction: float,
) -> Seconds:
    ranges = np.empty((len(sounds), 2))
    reached = -math.inf
    total = 0.0
    for at in range(len(sounds)):
        start, end = sounds[at, 0], sounds[at, 1]
        # A sound shorter than what must be held is held whole, and clear of the fades.
        held = max(min(_SOUND_HELD, (duration + end - start) / 2), share * min(duration, end - start))
        low = max(min(max(start + held - duration, earliest), latest), reached)
        reached = max(min(end - held, latest), low)
        ranges[at, 0], ranges[at, 1] = low, reached
        total += reached - low
    left = fraction * total
    for at in range(len(ranges)):
        low, high = ranges[at, 0], ranges[at, 1]
        if left <= high - low:
            return max(float(low + left), earliest)
        left -= high - low
    return max(reached, earliest)


MOSTLY = 0.75
_PAUSE = 1e-6
"""A frame this far below its recording's greatest power holds no sound."""
_LULL = 0.01
"""Nor does a part this far below its excerpt's mean power."""
_PARTS = 8
_TRIES = 16


def background_excerpt(
    source: Source, duration: Seconds, fraction: float, least_sound: float = MOSTLY
) -> tuple[Seconds, Seconds]:
    """The start and the length of an excerpt of which more than the share `least_sound` is sound.

    It is shorter than `duration` if the source has none so long, and is then to be looped. It is not sought near
    the loudest, as an event is: one slam would be in every clip.
    """
    for _ in range(_TRIES):
        start = source.start + fraction * max(source.duration - duration, 0)
        if _sound_share(source.powers(start, duration), source.scan.peak * _PAUSE) > least_sound:
            return start, duration
        fraction = random_stream(fraction).random()
    if least_sound:
        starts, frames = _longest_excerpts(source, math.floor(duration * FRAME_RATE), least_sound)
        if len(starts):
            length = duration if frames == math.floor(duration * FRAME_RATE) else frames / FRAME_RATE
            return min(float(starts[int(fraction * len(starts))]), source.end - length), length
    return source.excerpt_start(duration, fraction), duration


@lru_cache(maxsize=64)
def _longest_excerpts(source: Source, frames: int, least_sound: float) -> tuple[NDArray[np.float64], int]:
    """The starts and the frames of those that have enough sound, shortened until there are any."""
    powers, pause = source.powers(source.start, source.duration), source.scan.peak * _PAUSE
    first = math.ceil((source.start - source.span.start) * FRAME_RATE - 0.1)
    while frames and not len(found := _sounding_starts(powers, frames, pause, least_sound)):
        frames = frames * 3 // 4
    return source.span.start + (first + found) / FRAME_RATE if frames else np.empty(0), frames


@kernel
def _sounding_starts(powers: Envelope, frames: int, pause: float, least_sound: float) -> NDArray[np.int64]:
    found = [0][:0]
    for start in range(0, len(powers) - frames + 1, frames // _PARTS + 1):
        if _sound_share(powers[start : start + frames], pause) > least_sound:
            found.append(start)
    return np.array(found)


@kernel
def _sound_share(powers: Envelope, pause: float) -> float:
    # Lulls are judged by parts and not by frames, so that a clock may tick all through an excerpt.
    means, counts = np.zeros(_PARTS), np.zeros(_PARTS)
    for part in range(_PARTS):
        own = powers[part * len(powers) // _PARTS : (part + 1) * len(powers) // _PARTS]
        total, count = 0.0, 0
        for power in own:
            total, count = total + power, count + (power > pause)
        means[part], counts[part] = total / max(len(own), 1), count
    mean = sound = 0.0
    for part in range(_PARTS):
        mean += means[part] / _PARTS
    for part in range(_PARTS):
        sound += counts[part] * (means[part] > _LULL * mean)
    return sound / max(len(powers), 1)
