"""An acoustic fingerprint, which survives lossy coding, resampling, gain and trimming.

It is a list of landmarks. Each lies on a peak of the sound's power, and so moves with the sound wherever a copy was
cut. It notes the strongest frequency in each of 16 bands, at the peak and a moment later. Spectra are taken only at
the landmarks, which is why this costs far less than decoding does.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from synthkit.dsp.jit import kernel
from synthkit.plan import Seconds

Samples = NDArray[np.float32]

BANDS, BINS = 16, 15
"""Bins are 12.5 Hz apart, so the bands reach from 200 to 3200 Hz, which a copy at 8 kHz still holds."""
LANDMARK = np.dtype([("time", "<u4"), ("level", "i1"), ("main", "u1"), ("peaks", "u1", BANDS)])
"""Milliseconds, decibels, the first frame's strongest bin of all, and a byte for each band.

Each half of that byte is one frame's strongest bin in the band, counted from 1, or 0 if it has no peak.
"""

_FIRST_BIN = 16
_FRAME: Seconds = 0.08
_LATER: Seconds = 0.04
_HOP: Seconds = 0.002
_REACH = 20
"""In hops. A landmark is the highest point this far around it."""
_BESIDE = 30
"""In hops. The distance between the landmarks that fill the room around a lone one."""
_SMOOTHING = np.hanning(15)[1:-1].astype(np.float32)
_RANGE = 1e-5
"""A peak with less than this share of the strongest one's power is not kept by lossy coders."""
_LOWEST_RATE = 11_025
_BLOCK = 1024


def fingerprint(samples: Samples, sample_rate: float, start: Seconds = 0.0) -> bytes:
    """Of one channel, whose first sample is at the time `start`. Those of a recording's parts may be joined."""
    from scipy import fft

    while sample_rate >= 2 * _LOWEST_RATE:
        samples, sample_rate = _halved(samples), sample_rate / 2
    taps, window = _shapes(sample_rate)
    places, powers = _summits(samples, taps, _HOP * sample_rate)
    spectra = fft.rfft(_frames(samples, places, _LATER * sample_rate, window))
    found = np.empty(len(places), LANDMARK)
    found["time"] = np.rint(1000 * (start + places / sample_rate))
    found["level"] = np.rint(10 * np.log10(powers)).clip(-128, 127)
    found["main"], found["peaks"] = _strongest_bins(spectra)
    return found.tobytes()


@cache
def _shapes(sample_rate: float) -> tuple[Samples, Samples]:
    """A filter that passes the same band around 1 kHz at every rate, and the frames' window."""
    width = sample_rate / (2 * math.pi * 1000)
    steps = np.arange(-math.ceil(4 * width), math.ceil(4 * width) + 1) / width
    taps = steps * np.exp(-(steps**2) / 2) / width
    return taps.astype(np.float32), np.hanning(round(_FRAME * sample_rate)).astype(np.float32)


@kernel
def _halved(samples: Samples) -> Samples:
    """At half the rate. The seven samples at each end, which the filter would overrun, are just picked."""
    out = np.empty((len(samples) + 1) // 2, np.float32)
    for at in range(min(4, len(out))):
        out[at], out[-1 - at] = samples[2 * at], samples[2 * (len(out) - 1 - at)]
    # Set apart from the odd samples, the even ones can be read several at a time.
    even, odd = np.empty(_BLOCK + 7, np.float32), np.empty(_BLOCK + 7, np.float32)
    for first in range(4, len(out) - 4, _BLOCK):
        block, part = out[first : min(first + _BLOCK, len(out) - 4)], samples[2 * first - 7 :]
        for at in range(len(block) + 7):
            even[at], odd[at] = part[2 * at], part[2 * at + 1]
        for at in range(len(block)):
            block[at] = (
                np.float32(0.5) * odd[at + 3]
                + np.float32(0.3045) * (even[at + 3] + even[at + 4])
                - np.float32(0.0713) * (even[at + 2] + even[at + 5])
                + np.float32(0.0195) * (even[at + 1] + even[at + 6])
                - np.float32(0.0027) * (even[at] + even[at + 7])
            )
    return out


@kernel
def _filtered(samples: Samples, taps: Samples) -> Samples:
    """Without delay, and zero where the taps would overrun an end."""
    out = np.zeros(len(samples), np.float32)
    for first in range(0, len(samples) - len(taps) + 1, _BLOCK):
        count = min(_BLOCK, len(samples) - len(taps) + 1 - first)
        block = out[first + len(taps) // 2 :]
        for tap in range(len(taps)):
            shifted, weight = samples[first + tap :], taps[tap]
            for at in range(count):
                block[at] += weight * shifted[at]
    return out


@kernel
def _summits(samples: Samples, taps: Samples, hop: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Where the smoothed power peaks, in samples, and how high."""
    band = _filtered(samples, taps)
    hops = int(len(band) / hop)
    energy = np.zeros(hops + 2 * _REACH, np.float32)
    for at in range(hops):
        part, total = band[int(at * hop + 0.5) : int((at + 1) * hop + 0.5)], np.float32(0)
        for index in range(len(part)):
            total += part[index] * part[index]
        energy[_REACH + at] = total
    power = _filtered(energy, _SMOOTHING)
    summits, count = np.empty(hops), 0
    for at in range(_REACH, _REACH + hops):
        before, top, after = power[at - 1], power[at], power[at + 1]
        if before < top >= after:
            lowest, step = top, 1
            while step <= _REACH and power[at - step] < top >= power[at + step]:
                lowest, step = min(lowest, power[at - step], power[at + step]), step + 1
            # The ripple of a steady tone marks no moment.
            if step > _REACH and lowest < 0.95 * top < np.inf:
                between = 0.5 * (before - after) / ((before - top) + (after - top))
                summits[count], count = at + between, count + 1
    # A short sound has only one or two summits, so the room beside them is filled at fixed distances.
    places, heights, filled = np.empty(hops), np.empty(hops), 0
    for at in range(count):
        low = (summits[at - 1] + summits[at] + _BESIDE) / 2 if at else _REACH
        high = (summits[at] + summits[at + 1] - _BESIDE) / 2 if at + 1 < count else _REACH + hops - 1
        for step in range(-2, 4):
            place = summits[at] + step * _BESIDE
            if (step == 0 or low <= place <= high) and power[int(place)] > _RANGE * power[int(summits[at])]:
                places[filled], heights[filled] = (place - _REACH + 0.5) * hop, power[int(place)] / hop
                filled += 1
    return places[:filled], heights[:filled]


@kernel
def _frames(samples: Samples, places: NDArray[np.float64], later: float, window: Samples) -> Samples:
    """Two for each place. The first and last samples go on past the ends, so a DC offset makes no step there."""
    size = len(window)
    frames = np.empty((2 * len(places), size), np.float32)
    for row in range(len(frames)):
        first, frame = math.floor(places[row // 2] + row % 2 * later - size / 2 + 0.5), frames[row]
        if 0 <= first <= len(samples) - size:
            part = samples[first:]
            for at in range(size):
                frame[at] = part[at] * window[at]
        else:
            for at in range(size):
                frame[at] = samples[min(max(first + at, 0), len(samples) - 1)] * window[at]
    return frames


@kernel
def _strongest_bins(spectra: NDArray[np.complex64]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    mains, peaks = np.zeros(len(spectra) // 2, np.uint8), np.zeros((len(spectra) // 2, BANDS), np.uint8)
    power = np.zeros(BANDS * BINS + 2, np.float32)
    for row in range(len(spectra)):
        spectrum, strongest, highest = spectra[row, _FIRST_BIN - 1 :], np.float32(0), np.float32(0)
        for at in range(min(len(power), len(spectrum))):
            power[at] = spectrum[at].real ** 2 + spectrum[at].imag ** 2
            strongest = max(strongest, power[at])
        for band in range(BANDS):
            part, best, height = power[band * BINS :], 0, np.float32(_RANGE * strongest)
            for at in range(1, BINS + 1):
                # The spectrum of a click is flat, but for rounding.
                left, right = part[at - 1], part[at + 1]
                stands = (
                    (part[at] > left) & (part[at] >= right) & (part[at] > np.float32(0.51) * (left + right))
                )
                peak = part[at] * np.float32(stands)
                best, height = at if peak > height else best, max(peak, height)
            peaks[row // 2, band] |= best << 4 * (row % 2)
            if best and height > highest and row % 2 == 0:
                mains[row // 2], highest = band * BINS + best - 1, height
    return mains, peaks
