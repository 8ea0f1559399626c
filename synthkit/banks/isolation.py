"""Sources without their recording's ambience: where that is measured, and how the result is cached."""

import math
from dataclasses import fields
from functools import cached_property, lru_cache, partial
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synthkit.banks.cache import array_path, cached_array, entry_name
from synthkit.banks.index import BankFile
from synthkit.banks.scan import PIECE
from synthkit.banks.sources import Source
from synthkit.clip import Audio, to_samples
from synthkit.dsp.activity import FRAME_RATE, Envelope, envelope
from synthkit.dsp.band_snr import Spans
from synthkit.dsp.calls import band_envelopes, find_calls
from synthkit.dsp.isolation import isolated
from synthkit.dsp.loudness import band_limited
from synthkit.formats.audio import fitted, read_span, resampled
from synthkit.plan import Seconds

Times = NDArray[np.float64]
"""Rows of a start and an end, in seconds."""

_METHOD = 3
"""Part of each cache entry's name. Raise it when the result of isolation changes."""
_WANTED: Seconds = 2.0
_WANTED_SAMPLES = 8192
"""So much ambience is measured, or as much as the sound is long."""
_REACH = 5
"""It is sought within this multiple of that length."""
_LEAST_SAMPLES = 1024
_CLEARANCE: Seconds = 0.05
"""Sounds ring on past their labels. For a short label it is a quarter of the label's length."""


def clear_of(sounds: ArrayLike, duration: Seconds) -> Times:
    """The stretches of a recording that are clear of these sounds, in order."""
    times = np.array(sounds, float).reshape(-1, 2)
    lengths = times[:, 1] - times[:, 0]
    margins = np.where(lengths > 0, np.minimum(lengths / 4, _CLEARANCE), _CLEARANCE)
    order = np.argsort(times[:, 0] - margins)
    starts, ends = (times[:, 0] - margins)[order], np.maximum.accumulate((times[:, 1] + margins)[order])
    gaps = np.stack([np.append(0, ends), np.append(starts, duration)], axis=1).clip(0, duration)
    return gaps[gaps[:, 1] > gaps[:, 0]]


def surroundings(gaps: Times, start: Seconds, end: Seconds, sample_rate: int) -> tuple[int, int, Spans]:
    """The first and the last sample to read for a sound, and the nearest ambience, counted from that first one."""
    wanted = max(_WANTED, _WANTED_SAMPLES / sample_rate, min(end - start, _REACH * _WANTED))
    farthest = _REACH * wanted
    near = gaps[np.searchsorted(gaps[:, 1], start - farthest) : np.searchsorted(gaps[:, 0], end + farthest)]
    if ((near[:, 0] <= start) & (near[:, 1] >= end)).any():
        # A decoy lies in a gap, and is no part of the ambience around it.
        near = np.concatenate([near.clip(max=start), near.clip(min=end)])
    for reach in np.geomspace(wanted / 2, farthest, 6).tolist():
        cut = near.clip(start - reach, end + reach)
        if np.diff(cut).sum() >= 0.99 * wanted:
            break
    free = [(to_samples(a, sample_rate), to_samples(b, sample_rate)) for a, b in cut.tolist() if a < b]
    # The windows at the sound's edges need audio on both sides.
    first = max(min([to_samples(start - wanted / 2, sample_rate), *(a for a, _ in free)]), 0)
    last = max([to_samples(end + wanted / 2, sample_rate), *(b for _, b in free)])
    return first, last, [(a - first, b - first) for a, b in free]


def or_own_pauses(free: Spans, samples: Audio, start: int, end: int, sample_rate: int) -> Spans:
    """The free spans, or if they are too short, the sound's own pauses. A steady sound has none."""
    if sum(b - a for a, b in free) >= _LEAST_SAMPLES:
        return free
    calls = find_calls(band_envelopes(samples[start:end], sample_rate), sample_rate)
    gaps = clear_of([call[:2] for call in calls], (end - start) / sample_rate).tolist() if calls else []
    return [(start + to_samples(a, sample_rate), start + to_samples(b, sample_rate)) for a, b in gaps]


@lru_cache(maxsize=256)
def _unlabelled(recording: BankFile, duration: Seconds) -> Times:
    return clear_of([(each.onset, each.offset) for each, _ in recording.annotations], duration)


class IsolatedSource(Source):
    """It is isolated at the recording's own rate, so that `powers` still tells what resampling has erased."""

    def powers(self, start: Seconds, duration: Seconds) -> Envelope:
        first = (start - self.span.start) * FRAME_RATE
        first, last = max(math.floor(first + 0.1), 0), math.ceil(first + duration * FRAME_RATE - 0.1)
        size, pieces = PIECE * FRAME_RATE, self.span.pieces(self._own_rate)
        parts = [
            self._envelope(piece)[max(first - piece * size, 0) : last - piece * size]
            for piece in range(min(first // size, pieces - 1), min(last // size + 1, pieces))
        ]
        return np.concatenate(parts, dtype=np.float64)

    @property
    def _own_rate(self) -> int:
        return self.span.probe.info.sample_rate

    def _envelope(self, piece: int) -> Audio:
        if piece not in self._envelopes:
            path = array_path("audio", entry_name("envelope", self._path(piece, self._own_rate, 1).name))
            self._envelopes[piece] = cached_array(path, 1, partial(self._measured, piece))[0].copy()
        return self._envelopes[piece]

    @cached_property
    def _envelopes(self) -> dict[int, Audio]:
        return {}

    def _measured(self, piece: int) -> Audio:
        key = piece, self._own_rate, 1
        audio = cached_array(self._path(*key), 1, partial(self._decode, *key))
        return envelope(audio, self._own_rate).astype(np.float32)[None]

    @cached_property
    def _gaps(self) -> Times:
        span, duration = self.span, self.span.probe.info.duration
        if not span.region:
            calls = [call[:2] for call in self.scan.calls or ()]
            return clear_of(calls or [(0, duration)], duration)
        return _unlabelled(self.recording, duration)

    def _piece(self, piece: int) -> tuple[Seconds, Seconds]:
        start = self.span.start + piece * PIECE
        return start, min(start + PIECE, self.span.start + self.span.duration)

    def _path(self, piece: int, sample_rate: int, channels: int) -> Path:
        around = surroundings(self._gaps, *self._piece(piece), self._own_rate)
        plain = super()._path(piece, sample_rate, channels).name
        return array_path("audio", entry_name("isolated", _METHOD, plain, self.span.probe.stamp, around))

    def _decode(self, piece: int, sample_rate: int, channels: int) -> Audio:
        assert channels == 1, "events are mono"
        span, rate, (start, end) = self.span, self._own_rate, self._piece(piece)
        left = max(to_samples(span.duration, sample_rate), 1) - piece * PIECE * sample_rate
        count = min(left, PIECE * sample_rate)
        if sample_rate != rate:
            # A second of the neighbouring pieces hides the resampler's edges.
            before, after = min(piece, 1), min(span.start + span.duration - end, 1)
            own = self.read(start - before, max(to_samples(before + end - start + after, rate), 1), rate)
            return fitted(resampled(own, rate, sample_rate)[:, before * sample_rate :], count)
        first, last, free = surroundings(self._gaps, start, end, rate)
        last = min(last, span.probe.info.frames)
        path, offsets = Path(span.probe.location), self.scan.offsets
        audio = self.with_channels(
            read_span(path, first / rate, (last - first) / rate, rate, offsets=offsets), 1
        )
        # Only the region itself is known to be free of damage.
        audio = np.nan_to_num(audio, posinf=0, neginf=0)
        if span.band:
            audio = band_limited(audio, rate, span.band)
        samples, at = np.ascontiguousarray(audio[0]), to_samples(start, rate) - first
        free = or_own_pauses(free, samples, at, at + count, rate)
        return fitted(isolated(samples, rate, at, at + count, free, span.band)[None], count)


_isolated: WeakKeyDictionary[Source, IsolatedSource] = WeakKeyDictionary()


def without_ambience(source: Source) -> IsolatedSource:
    """The same object each time, since it keeps what it has read."""
    if source not in _isolated:
        _isolated[source] = IsolatedSource(*(getattr(source, each.name) for each in fields(source)))
    return _isolated[source]
