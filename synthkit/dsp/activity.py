"""The power of short frames, in all frequencies or by band, and the runs of frames that are loud enough."""

import math
import sys
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.jit import inlined, kernel
from synthkit.dsp.lanes import WIDTH, load, splat, total
from synthkit.plan import Decibels, Seconds

FRAME_RATE = 100
"""Envelope frames per second."""

_TINIEST = sys.float_info.min

Envelope = NDArray[np.float64]
Values = NDArray[np.float64]
Integers = NDArray[np.int64]


@inlined
def dot(samples: Audio, first: int, second: int, count: int) -> float:
    """The inner product of two stretches of one channel."""
    whole = count - count % WIDTH
    lanes = splat(0.0)
    for at in range(0, whole, WIDTH):
        lanes = lanes + load(samples, first + at) * load(samples, second + at)
    result = float(total(lanes))
    for at in range(whole, count):
        result += samples[first + at] * samples[second + at]
    return result


@kernel
def frame_energy(audio: Audio, hop: float) -> Envelope:
    """Sums of squares over all channels, in frames of `hop` samples. The last frame may be short."""
    samples = audio.shape[1]
    energy = np.zeros(math.ceil((samples - 0.5) / hop))
    for index in range(len(audio)):
        channel = audio[index]
        for frame in range(len(energy)):
            start = int(frame * hop + 0.5)
            energy[frame] += dot(channel, start, start, min(int((frame + 1) * hop + 0.5), samples) - start)
    return energy


def envelope(audio: Audio, sample_rate: int) -> Envelope:
    """Mean power in 10 ms frames counted from the start. A short last frame is padded with silence."""
    hop = sample_rate / FRAME_RATE
    return frame_energy(audio, hop) / hop


@kernel
def runs(mask: NDArray[np.bool_], min_gap: float) -> list[tuple[int, int]]:
    """The `[start, end)` of each run of true values, with gaps shorter than `min_gap` closed."""
    found = [(0, 0)][:0]
    for at in range(len(mask)):
        if mask[at]:
            if found and at - found[-1][1] < max(min_gap, 1):
                found[-1] = (found[-1][0], at + 1)
            else:
                found.append((at, at + 1))
    return found


def active_spans(power: Envelope, threshold: Decibels, min_gap: Seconds) -> list[tuple[Seconds, Seconds]]:
    """Where an envelope is within `threshold` of its loudest frame."""
    spans = _runs_within(power, 10 ** (-threshold / 10), round(float(min_gap) * FRAME_RATE, 6))
    return [(start / FRAME_RATE, end / FRAME_RATE) for start, end in spans]


@kernel
def _runs_within(power: Envelope, share: float, min_gap: float) -> list[tuple[int, int]]:
    floor, loud = _TINIEST, np.empty(len(power), np.bool_)
    for value in power:
        floor = max(floor, value * share)
    for at in range(len(power)):
        loud[at] = power[at] >= floor
    return runs(loud, min_gap)


_FRAME: Seconds = 0.032
_FEWEST_SAMPLES, _FEWEST_BINS = 64, 3
_FRAMES_AT_ONCE = 256


def frame_length(sample_rate: int) -> Seconds:
    return max(_FRAME, _FEWEST_SAMPLES / sample_rate)


@lru_cache
def band_edges(sample_rate: int) -> Values:
    """In hertz, from 0 to Nyquist. The lowest bands are wider, since a frame cannot resolve them."""
    edges, narrowest = [0.0], _FEWEST_BINS / frame_length(sample_rate)
    while (edge := max(edges[-1] + narrowest, edges[-1] * 2 ** (1 / 6))) < 0.45 * sample_rate:
        edges.append(edge)
    return np.array([*edges, sample_rate / 2])


def band_powers(audio: Audio, sample_rate: int, times: Values, edges: Values) -> Values:
    """Summed over the channels and shaped (times, bands). There is silence outside the audio and past Nyquist."""
    from scipy import fft

    window = _window(sample_rate)
    bins = np.minimum(np.ceil(edges * (len(window) / sample_rate)), len(window) // 2).astype(np.int64)
    powers = np.zeros((len(times), len(edges) - 1))
    for first in range(0, len(times), _FRAMES_AT_ONCE):
        part = slice(first, first + _FRAMES_AT_ONCE)
        for channel in audio:
            starts = (times[part] * sample_rate).astype(np.int64) - len(window) // 2
            spectra = fft.rfft(windowed_frames(channel, starts, window))
            _add_bands(spectra.view(np.float32), bins, powers[part])
    return powers


@lru_cache
def _window(sample_rate: int) -> Audio:
    """Scaled so that the bands add up to the mean square."""
    from scipy import fft

    window = np.hanning(fft.next_fast_len(round(frame_length(sample_rate) * sample_rate), real=True))
    return np.asarray(window / np.sqrt(len(window) * np.square(window).sum() / 2), np.float32)


@kernel
def windowed_frames(samples: Audio, starts: NDArray[np.int64], weights: Audio) -> Audio:
    """A row for each start. There is silence outside the samples."""
    frames = np.zeros((len(starts), len(weights)), np.float32)
    for frame in range(len(starts)):
        first, last = max(-starts[frame], 0), min(len(weights), len(samples) - starts[frame])
        if first < last:
            row, part, own = frames[frame, first:last], samples[starts[frame] + first :], weights[first:]
            for at in range(len(row)):
                row[at] = part[at] * own[at]
    return frames


@kernel
def _add_bands(spectra: Audio, bins: Integers, powers: Values) -> None:
    """`spectra` has real and imaginary parts in turn."""
    for frame in range(len(spectra)):
        for band in range(len(bins) - 1):
            part = spectra[frame, 2 * bins[band] : 2 * bins[band + 1]]
            powers[frame, band] += dot(part, 0, 0, len(part))
