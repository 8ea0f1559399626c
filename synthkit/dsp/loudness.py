"""Integrated loudness (ITU-R BS.1770) and band-limited RMS.

The weighting filters and the count of blocks follow pyloudnorm, so that levels mean what they do in Scaper.
Every channel has weight 1, since channels here are microphones and not loudspeakers.
"""

import math
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio, to_gain, to_samples
from synthkit.dsp.activity import Envelope, frame_energy
from synthkit.dsp.biquads import biquad, butterworth, filter_zero_phase
from synthkit.dsp.jit import kernel
from synthkit.dsp.lanes import WIDTH, columns, splat, store
from synthkit.plan import Band, Decibels

_SHORTEST = 0.5
_HOP = 0.1
_HOPS_PER_BLOCK = 4
_OFFSET = -0.691
_ABSOLUTE_GATE = -70.0
_SETTLING = 0.05
"""Seconds after which the weighting filters have forgotten their state, to about 80 dB."""
_CHUNK = 256


@lru_cache
def _k_weighting(sample_rate: int) -> NDArray[np.float32]:
    """The shelf's b0, b1, b2, a1 and a2; then the leak of the high-pass, which is two equal first-order sections."""
    shelf = biquad("high_shelf", 1500, sample_rate, q=math.sqrt(0.5), gain=4)[0]
    gain, *_, twice_pole, _ = biquad("high_pass", 38, sample_rate, q=0.5)[0]
    return np.array([*shelf[:3] * gain, *shelf[4:], 1 + twice_pole / 2], np.float32)


@kernel
def _weighted_energy(audio: Audio, samples: int, weighting: Audio, hop: float, settling: int) -> Envelope:
    """`frame_energy` of the first `samples`, K-weighted.

    Each lane filters its own part of a channel. The parts overlap, so that the filters settle before they count.
    """
    energy, stride = np.zeros(math.ceil((samples - 0.5) / hop)), (samples - settling) // WIDTH
    stride -= (stride + samples) % 4
    steps = samples - (WIDTH - 1) * stride
    b0, b1, b2 = splat(weighting[0]), splat(weighting[1]), splat(weighting[2])
    a1, a2, leak, tiny = splat(weighting[3]), splat(weighting[4]), splat(weighting[5]), splat(1e-12)
    sums, frames = np.zeros((_CHUNK + 1, WIDTH), np.float32), np.empty(WIDTH, np.int64)
    for channel in range(len(audio)):
        frames[:] = 0
        first = second = low = lower = splat(0.0)
        for chunk in range(0, steps, _CHUNK):
            count, running = min(_CHUNK, steps - chunk), splat(0.0)
            for at in range(0, count, 4):
                values = columns(audio, channel * audio.shape[1] + chunk + at, stride)
                for step in range(4):
                    once = values[step] - low
                    twice = once - lower
                    low, lower = low + leak * once, lower + leak * twice
                    weighted = b0 * twice + first
                    first, second = b1 * twice + second - a1 * weighted, b2 * twice - a2 * weighted
                    running = running + weighted * weighted
                    store(sums, (at + step + 1) * WIDTH, running)
            # States would decay through silence into denormals, which are slow. This rounds them to zero.
            low, lower = low + tiny - tiny, lower + tiny - tiny
            first, second = first + tiny - tiny, second + tiny - tiny
            for lane in range(WIDTH):
                origin, start = lane * stride + chunk, max(steps - stride - chunk, 0) if lane else 0
                while start < count:
                    edge = int((frames[lane] + 1) * hop + 0.5) - origin
                    end = max(min(edge, count), start)
                    energy[frames[lane]] += sums[end, lane] - sums[start, lane]
                    frames[lane] += edge <= end
                    start = end
    return energy


@kernel
def _gated_power(hops: Envelope, gate: float) -> float:
    """The mean power of the blocks above `gate` and within 10 dB of the mean of those."""
    mean = 0.0
    for _ in range(2):
        power, count = 0.0, 0
        for start in range(len(hops) - _HOPS_PER_BLOCK + 1):
            block = (hops[start] + hops[start + 1] + hops[start + 2] + hops[start + 3]) / _HOPS_PER_BLOCK
            if block > max(gate, mean / 10):
                power += block
                count += 1
        mean = power / max(count, 1)
    return mean


@kernel
def _power_before_gain(hops: Envelope, gate: float) -> float:
    """The gated power, when the absolute gate is the share `gate` of that power itself."""
    power = _gated_power(hops, 0.0)
    while gate < 1:
        gated = _gated_power(hops, power * gate)
        if not gated > power:
            break
        power = gated
    return power


def _power(level: Decibels) -> float:
    return math.pow(10, (level - _OFFSET) / 10)


class Meter:
    """Audio, or its first `samples`, whose loudness can be asked at any gain. It is filtered once, if asked."""

    def __init__(self, audio: Audio, sample_rate: int, samples: int | None = None) -> None:
        self.audio = audio[:, :samples]
        self._whole, self._sample_rate = audio, sample_rate

    @cached_property
    def _hops(self) -> Envelope:
        """K-weighted power per 100 ms. Short audio is repeated whole until it lasts 0.5 s."""
        audio, samples, rate = self._whole, self.audio.shape[1], self._sample_rate
        if (repeats := math.ceil(max(to_samples(_SHORTEST, rate), 4 * WIDTH) / samples)) > 1:
            audio, samples = np.concatenate([self.audio] * repeats, axis=1), samples * repeats
        blocks = round((samples / rate - _HOPS_PER_BLOCK * _HOP) / (_HOPS_PER_BLOCK * _HOP / 4)) + 1
        # Numba would compile the kernel once more for audio that can be written to.
        audio = np.ascontiguousarray(audio).view()
        audio.flags.writeable = False
        settling = to_samples(_SETTLING, rate)
        energy = _weighted_energy(audio, samples, _k_weighting(rate), _HOP * rate, settling)
        return energy[: blocks + _HOPS_PER_BLOCK - 1] / (_HOP * rate)

    def loudness(self, gain: float = 1.0) -> Decibels:
        """LUFS, or minus infinity for silence. Audio wholly below the -70 LUFS gate is measured without it."""
        hops = self._hops * gain**2
        power = _gated_power(hops, _power(_ABSOLUTE_GATE)) or _gated_power(hops, 0.0)
        return _OFFSET + 10 * math.log10(power) if power else -math.inf

    def gain_to(self, target: Decibels) -> float:
        """The factor after which the audio measures `target` LUFS, or 0 if it is silent.

        Which blocks pass the absolute gate depends on the factor itself, so it is found by iteration. The result
        does not depend on the audio's own scale.
        """
        wanted = _power(target)
        power = _power_before_gain(self._hops, to_gain(min(_ABSOLUTE_GATE - target, 0)) ** 2)
        return math.sqrt(wanted / power) if power else 0.0


def loudness(audio: Audio, sample_rate: int) -> Decibels:
    return Meter(audio, sample_rate).loudness()


def band_limited(audio: Audio, sample_rate: int, band: Band) -> Audio:
    """Keep a band without delay: 6 dB down at its edges, and 96 dB more per octave."""
    return filter_zero_phase(audio, butterworth(band, sample_rate, order=8))


def rms(audio: Audio, sample_rate: int, band: Band | None = None) -> float:
    """The root mean square over all channels, of the frequencies within `band` if one is given."""
    if band is None:
        energy = frame_energy(np.ascontiguousarray(audio), 4096.0).sum()
        return math.sqrt(energy / audio.size)
    from scipy import fft

    # A filter's skirts would let the far stronger rumble of real backgrounds into a narrow band.
    size = fft.next_fast_len(audio.shape[1], real=True)
    low, high = (edge * size / sample_rate for edge in band)
    inside = fft.rfft(audio, size)[:, math.ceil(low) : math.floor(high) + 1]
    return math.sqrt(2 * np.square(np.abs(inside)).sum(dtype=np.float64) / size / audio.size)
