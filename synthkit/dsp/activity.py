"""Where a sound is: power in short frames, and the runs of frames that are loud enough."""

import math
import sys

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
