"""Pitch shift and time stretch in one pass: splices change the length, and the pace of reading the pitch."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio, to_samples
from synthkit.dsp.jit import kernel
from synthkit.dsp.lanes import WIDTH, aligned
from synthkit.dsp.resample import ONE, Taps, margin_for, read_at, taps_for
from synthkit.dsp.splices import find_splices, search_margin
from synthkit.errors import SynthkitError

_MOST_SAMPLES = 2_000_000_000
"""Fixed-point positions overflow at 2**31 samples."""


def pitch_ratio(semitones: float) -> float:
    return math.pow(2, semitones / 12)


@dataclass(frozen=True, slots=True)
class Warp:
    """A linear map from a signal to its stretched and shifted self, so stems that follow it still sum."""

    ratio: float
    splices: NDArray[np.float64]
    samples: int
    """The length of the result."""

    def follow(self, audio: Audio, start: int = 0) -> tuple[Audio, int]:
        """Warp a part of the signal that begins at sample `start`. Returns the result and where it begins."""
        taps = taps_for(self.ratio)
        margin = margin_for(taps, self.ratio)
        begins, fades, offsets = self.splices[:, :3].T
        ends = np.append(begins[1:] + fades[1:], self.samples * self.ratio)
        first = np.maximum(start - taps.shape[1] - offsets, begins)
        last = np.minimum(start + audio.shape[1] + taps.shape[1] - offsets, ends)
        heard = first < last
        low = math.floor(first[heard].min(initial=self.samples * self.ratio) / self.ratio)
        high = min(math.ceil(last[heard].max(initial=0) / self.ratio), self.samples)
        padded = _padded(audio, margin)
        return _play(padded, margin, start, taps, self.ratio, self.splices, low, max(low, high)), low


def warp(audio: Audio, sample_rate: int, stretch: float, ratio: float) -> tuple[Audio, Warp]:
    """Make audio `stretch` times as long, with its frequencies multiplied by `ratio`."""
    samples = max(to_samples(audio.shape[1], stretch), 1)
    if max(audio.shape[1], samples * ratio) > _MOST_SAMPLES:
        raise SynthkitError(
            f"stretch and pitch handle up to {_MOST_SAMPLES:,} samples; cut the audio into parts"
        )
    taps = taps_for(ratio)
    # Reading slowly magnifies the drift, so the splices then come closer.
    millisecond = sample_rate / 1000 * min(max(ratio, 0.6), 1)
    margin = max(margin_for(taps, ratio), search_margin(millisecond))
    padded = _padded(audio, margin)
    if abs(stretch * ratio - 1) * audio.shape[1] < 1:
        splices = np.array([[0.0, 0.0, 0.0, 1.0]])
    else:
        splices = find_splices(_guide(padded), margin, stretch * ratio, millisecond)
    return _play(padded, margin, 0, taps, ratio, splices, 0, samples), Warp(ratio, splices, samples)


def _guide(padded: Audio) -> Audio:
    """The one channel on which splices are chosen: the sum, with any channel in opposite phase flipped."""
    guide: Audio = padded[0]
    for channel in padded[1:]:
        guide = guide + channel if (guide * channel).sum() >= 0 else guide - channel
    return guide


def _padded(audio: Audio, margin: int) -> Audio:
    padded = np.empty((audio.shape[0], audio.shape[1] + 2 * margin), np.float32)
    padded[:, :margin] = padded[:, -margin:] = 0
    padded[:, margin:-margin] = audio
    return padded


@kernel
def _play(
    padded: Audio,
    margin: int,
    origin: int,
    taps: Taps,
    ratio: float,
    splices: NDArray[np.float64],
    low: int,
    high: int,
) -> Audio:
    """Output samples `low` to `high`, of a signal whose part in `padded` begins at sample `origin`."""
    step = int(ratio * ONE + 0.5)
    channels, samples = len(padded), high - low
    out = aligned(channels * samples + WIDTH)
    leaving = np.empty(int(splices[-1, 1] / ratio) + 2 * WIDTH, np.float32)
    for channel in range(channels):
        row = out[channel * samples :]
        for splice in range(len(splices)):
            begin = math.ceil(splices[splice, 0] / ratio)
            start = max(begin, low)
            end = high
            if splice + 1 < len(splices):
                end = min(math.ceil(splices[splice + 1, 0] / ratio), high)
            if start >= end:
                continue
            base = start * step - origin * ONE
            position = base + math.floor(splices[splice, 2] * ONE)
            read_at(padded[channel], margin, taps, position, step, row[start - low :], end - start)
            fade = int(splices[splice, 1] / ratio)
            count = min(begin + fade, end) - start
            if count > 0:
                position = base + math.floor(splices[splice - 1, 2] * ONE)
                read_at(padded[channel], margin, taps, position, step, leaving, count)
                _crossfade(leaving[:count], row[start - low :], start - begin, fade, splices[splice, 3])
    return out[: channels * samples].reshape(channels, samples)


@kernel
def _crossfade(leaving: Audio, entering: Audio, done: int, length: int, similarity: float) -> None:
    """Fade into `entering` in place, keeping the power level however alike the two are."""
    one, scale, dip = np.float32(1), np.float32(1 / length), np.float32(2 * (1 - similarity))
    for at in range(len(leaving)):
        share = (np.float32(done + at) + np.float32(0.5)) * scale
        share = share * share * (np.float32(3) - share - share)
        mixed = leaving[at] + share * (entering[at] - leaving[at])
        entering[at] = mixed / np.sqrt(one - dip * share * (one - share))
