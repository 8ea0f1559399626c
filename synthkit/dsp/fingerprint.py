"""Acoustic fingerprints, which survive lossy coding, resampling, gain and trimming, and the search for matching ones.

A fingerprint is a list of landmarks. Each lies on a peak of the power, and so moves with the sound wherever a copy was
cut. It notes the strongest frequency in each of 16 bands, at the peak and a moment later. Spectra are taken only at
the landmarks, which is why this costs far less than decoding does.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.dsp.jit import inlined, kernel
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
            # The ripple of a steady tone landmarks no moment.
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
                is_top = (part[at] > left) & (part[at] >= right)
                peak = part[at] * np.float32(is_top & (part[at] > np.float32(0.51) * (left + right)))
                best, height = at if peak > height else best, max(peak, height)
            peaks[row // 2, band] |= best << 4 * (row % 2)
            if best and height > highest and row % 2 == 0:
                mains[row // 2], highest = band * BINS + best - 1, height
    return mains, peaks


Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_NEIGHBOURS = 4
"""How many landmarks after it in the index each is compared with. So a common key costs no more than a rare one."""
_SAME_MOMENT, _NEAR = 20, 100
"""In milliseconds. A landmark counts only if the other fingerprint has one near, since a part may be missing."""
_SAMPLED = 100
"""The most landmarks of each fingerprint that are compared, spread over the overlap."""
_LOUD, _AUDIBLE = 10, 40
"""Decibels under the loudest landmark that is compared."""
_SAME_LEVEL, _ANOTHER_SOUND = 6, 20
"""Decibels by which two copies may differ here and there; and by which a sound that only one has stands out."""
_ALIKE = 0.4
"""The share of their peaks that two landmarks of one sound have in common at least. By chance it is under 0.1."""
_FEW = 6
"""So many peaks in common say little."""
_EVIDENCE = 26
"""How many different peaks must agree. A tone or a beep has fewer, however long it lasts."""
_LAST_BIT = -88
"""In decibels. Below it, the last bit of 16 flickers in a few ways that many recordings share."""
_STEADY = 0.6
"""A hum agrees as well out of step as in step. Copies must do no better out of step than this share."""
_SPARSE, _DETUNED = 24, 0.15
"""Where there are so few peaks, this share may just miss. More do in two like whistles, but not in copies."""
_TUNE = -1
"""In place of a band: the index of the strongest bins of landmarks in a row."""
_NOTES, _IN_TIME = 8, 5
"""How many different notes of a tune must agree, and within how many milliseconds."""


class _Landmarks(NamedTuple):
    """The landmarks of all fingerprints, one after another."""

    starts: Integers
    times: NDArray[np.uint32]
    levels: NDArray[np.int8]
    mains: Bytes
    peaks: Bytes


def matches(fingerprints: Sequence[bytes]) -> list[tuple[int, int, Seconds]]:
    """Pairs of places in the list whose audio is the same where it overlaps, and when the second starts in the first.

    Of many copies, enough pairs are given to connect them all. Time and memory follow the number of landmarks.
    """
    records = np.frombuffer(b"".join(fingerprints), LANDMARK)
    starts = np.cumsum([0, *map(len, fingerprints)]) // LANDMARK.itemsize
    landmarks = _Landmarks(starts, *(records[name].copy() for name in ("time", "level", "main", "peaks")))
    del records
    found: dict[tuple[int, int], Seconds] = {}
    known = np.full((len(fingerprints), 16), -1, np.int32)
    # An index for every other band, since one part of the spectrum that a coder has left alone must be enough.
    for band in (*range(0, BANDS, 2), _TUNE):
        index = _entries(landmarks, band)
        index.sort()
        for first, second, shift in _verified(index, band == _TUNE, landmarks, known):
            found.setdefault((first, second), shift / 1000)
    return [(*pair, shift) for pair, shift in sorted(found.items())]


@kernel
def _entries(landmarks: _Landmarks, band: int) -> Integers:
    """A key of four bytes above each landmark's number, so that sorting brings like landmarks together."""
    peaks, mains = landmarks.peaks, landmarks.mains
    entries, count = np.empty(len(peaks), np.int64), 0
    for at in range(len(peaks) - 3 * (band == _TUNE)):
        key = 0
        for step in range(4):
            byte = mains[at + step] if band == _TUNE else peaks[at, (band + step) % BANDS]
            key = key << 8 | byte
        if key >> 16 and (band != _TUNE or key >> 24 != key >> 16 & 255):
            entries[count], count = key << 31 | at, count + 1
    return entries[:count]


@kernel
def _verified(
    index: Integers, by_tune: bool, landmarks: _Landmarks, known: NDArray[np.int32]
) -> list[tuple[int, int, int]]:
    """`known` holds each fingerprint's latest matches, which need no second look."""
    found = [(0, 0, 0)][:0]
    starts, times, levels, _, peaks = landmarks
    for at in range(len(index)):
        for later in range(at + 1, min(at + 1 + _NEIGHBOURS, len(index))):
            # The keys' first two bytes must be the same, and of a tune the first three.
            if (index[later] ^ index[at]) >> (39 if by_tune else 47):
                break
            one, other = index[at] & 2**31 - 1, index[later] & 2**31 - 1
            one, other = min(one, other), max(one, other)
            shift, gain = np.int64(times[one]) - times[other], np.int64(levels[one]) - levels[other]
            if by_tune:
                if abs(np.int64(times[one + 1]) - times[other + 1] - shift) > _IN_TIME:
                    continue
            elif not _alike(*_in_common(peaks, one, other)):
                continue
            first = _last_until(starts, 0, len(starts), one)
            second = _last_until(starts, 0, len(starts), other)
            if first == second or known[first, second % known.shape[1]] == second:
                continue
            if by_tune:
                same = _same_tune(landmarks, first, second, shift, gain)
                same = same and _same_tune(landmarks, second, first, -shift, -gain)
            else:
                same = _same_audio(landmarks, first, second, shift, gain)
            if same:
                known[first, second % known.shape[1]] = second
                found.append((first, second, shift))
    return found


@inlined
def _last_until(values: NDArray[np.integer], start: int, end: int, limit: int) -> int:
    """The last place from `start` to before `end` whose value is at most the limit, or else `start`."""
    while end - start > 1:
        middle = (start + end) // 2
        start, end = (middle, end) if values[middle] <= limit else (start, middle)
    return start


@inlined
def _overlap(landmarks: _Landmarks, own: int, theirs: int, later: int) -> tuple[int, int]:
    """The range of one fingerprint's landmarks that another spans, in which they are so much later."""
    times, start, end = landmarks.times, landmarks.starts[own], landmarks.starts[own + 1]
    first, last = times[landmarks.starts[theirs]] - later, times[landmarks.starts[theirs + 1] - 1] - later
    return _last_until(times, start, end, first), _last_until(times, start, end, last + _SAME_MOMENT) + 1


@inlined
def _in_common(peaks: Bytes, one: int, other: int) -> tuple[int, int, int]:
    """How many peaks two landmarks share, and how many each has."""
    same = own = theirs = 0
    for band in range(BANDS):
        for half in (15, 240):
            a, b = peaks[one, band] & half, peaks[other, band] & half
            same, own, theirs = same + ((a == b) & (a > 0)), own + (a > 0), theirs + (b > 0)
    return same, own, theirs


@inlined
def _alike(same: int, own: int, theirs: int) -> bool:
    """Where only one of them has a peak, it may be a coder's noise, or too faint for the coder."""
    return same >= 2 and same >= _ALIKE * min(own, theirs)


@kernel
def _same_audio(landmarks: _Landmarks, first: int, second: int, shift: int, gain: int) -> bool:
    """Whether the two agree all through their overlap, in the quiet parts and in the loud ones.

    Two recordings with one jingle, or two different calls over one ambience, do not.
    """
    starts, times, levels, mains, peaks = landmarks
    seen = np.zeros((BANDS, BINS + 1), np.bool_)
    compared = np.empty((_SAMPLED, 3), np.int64)
    in_step = out_of_step = detuned = 0
    needed = _EVIDENCE
    for own, theirs, later, louder in ((first, second, -shift, -gain), (second, first, shift, gain)):
        start, end, count, loudest = starts[theirs], starts[theirs + 1], 0, -128
        foreign = shared = -256
        low, high = _overlap(landmarks, own, theirs, later)
        stride = (high - low) // _SAMPLED + 1
        for place in range(low, high, stride):
            one = place
            for rival in range(place + 1, min(place + min(stride, 8), high)):
                one = rival if levels[rival] > levels[one] else one
            moment, level = times[one] + later, levels[one] + louder
            before = _last_until(times, start, end, moment)
            after = min(before + 1, end - 1)
            other = after if times[after] - moment < moment - times[before] else before
            if abs(times[other] - moment) > _NEAR or moment < times[start] - _SAME_MOMENT:
                continue
            between = moment - 2 * _NEAR < times[before] < moment < times[after] < moment + 2 * _NEAR
            if between and level > max(levels[before], levels[after]) + _ANOTHER_SOUND:
                foreign = max(foreign, levels[one])
            same, mine, yours = _in_common(peaks, one, other)
            together = abs(times[other] - moment) <= _SAME_MOMENT
            as_loud = abs(level - levels[other]) <= _SAME_LEVEL
            alike = together and as_loud and _alike(same, mine, yours)
            pair, main = peaks[other, mains[one] // BINS], mains[one] % BINS + 1
            compared[count, 0], compared[count, 1] = levels[one], alike
            compared[count, 2] = as_loud and min(abs((pair & 15) - main), abs((pair >> 4) - main)) <= 1
            count, loudest = count + 1, max(loudest, levels[one])
            for band in range(BANDS if together else 0):
                for half in (0, 4):
                    a, b = peaks[one, band] >> half & 15, peaks[other, band] >> half & 15
                    seen[band, a] |= alike and a == b
                    detuned += min(mine, yours) <= _SPARSE and min(a, b) > 0 and 0 < abs(a - b) <= 2
            if alike:
                beside = other + 1 if other + 1 < end else max(other - 1, start)
                in_step += same
                # Two recordings may well have the same beep.
                shared = max(shared, levels[one]) if same > _FEW else shared
                out_of_step += _in_common(peaks, one, beside)[0] * (beside != other)
        if foreign > shared:
            return False
        needed = 4 * _EVIDENCE if loudest < _LAST_BIT else needed
        for test, depth in ((1, _AUDIBLE), (2, _LOUD)):
            passed = total = 0
            for at in range(count):
                if compared[at, 0] >= loudest - depth:
                    passed, total = passed + compared[at, test], total + 1
            if 3 * passed < total:
                return False
    evidence = 0
    for band in range(BANDS):
        for peak in range(1, BINS + 1):
            evidence += seen[band, peak]
    return evidence >= needed and out_of_step < _STEADY * in_step and detuned < _DETUNED * in_step


@kernel
def _same_tune(landmarks: _Landmarks, first: int, second: int, shift: int, gain: int) -> bool:
    """Whether two whistles, which have too few peaks to tell by, rise and fall exactly alike."""
    starts, times, levels, mains, _ = landmarks
    low, high = _overlap(landmarks, first, second, -shift)
    notes = np.zeros(BANDS * BINS, np.bool_)
    compared = agreed = different = turns = last = direction = 0
    loudest = -128
    for one in range(low, high, (high - low) // (8 * _SAMPLED) + 1):
        loudest = max(loudest, levels[one])
    for one in range(low, high, (high - low) // _SAMPLED + 1):
        if levels[one] < loudest - _ANOTHER_SOUND:
            continue
        moment = times[one] - shift
        other = _last_until(times, starts[second], starts[second + 1], moment + _IN_TIME)
        main, level = int(np.int64(mains[one])), levels[one] - gain
        compared += 1
        together = abs(times[other] - moment) <= _IN_TIME
        if together and abs(levels[other] - level) <= 2 and mains[other] == main:
            agreed, different, notes[main] = agreed + 1, different + (not notes[main]), True
            if abs(main - last) > 2:
                turns, direction, last = turns + ((main - last) * direction < 0), main - last, main
    return 2 * agreed >= compared and different >= _NOTES and turns >= _NOTES // 2
