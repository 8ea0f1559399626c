"""Finding the fingerprints that are of the same audio, through an index of their landmarks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.dsp.fingerprint import BANDS, BINS, LANDMARK
from synthkit.dsp.jit import inlined, kernel
from synthkit.plan import Seconds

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


class _Marks(NamedTuple):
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
    marks = _Marks(starts, *(records[name].copy() for name in ("time", "level", "main", "peaks")))
    del records
    found: dict[tuple[int, int], Seconds] = {}
    known = np.full((len(fingerprints), 16), -1, np.int32)
    # An index for every other band, since one part of the spectrum that a coder has left alone must be enough.
    for band in (*range(0, BANDS, 2), _TUNE):
        index = _entries(marks, band)
        index.sort()
        for first, second, shift in _verified(index, band == _TUNE, marks, known):
            found.setdefault((first, second), shift / 1000)
    return [(*pair, shift) for pair, shift in sorted(found.items())]


@kernel
def _entries(marks: _Marks, band: int) -> Integers:
    """A key of four bytes above each landmark's number, so that sorting brings like landmarks together."""
    peaks, mains = marks.peaks, marks.mains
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
    index: Integers, by_tune: bool, marks: _Marks, known: NDArray[np.int32]
) -> list[tuple[int, int, int]]:
    """`known` holds each fingerprint's latest matches, which need no second look."""
    found = [(0, 0, 0)][:0]
    starts, times, levels, _, peaks = marks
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
            first, second = (
                _last_until(starts, 0, len(starts), one),
                _last_until(starts, 0, len(starts), other),
            )
            if first == second or known[first, second % known.shape[1]] == second:
                continue
            if by_tune:
                same = _same_tune(marks, first, second, shift, gain)
                same = same and _same_tune(marks, second, first, -shift, -gain)
            else:
                same = _same_audio(marks, first, second, shift, gain)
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
def _overlap(marks: _Marks, own: int, theirs: int, later: int) -> tuple[int, int]:
    """The range of one fingerprint's landmarks that another spans, in which they are so much later."""
    times, start, end = marks.times, marks.starts[own], marks.starts[own + 1]
    first, last = times[marks.starts[theirs]] - later, times[marks.starts[theirs + 1] - 1] - later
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
def _same_audio(marks: _Marks, first: int, second: int, shift: int, gain: int) -> bool:
    """Whether the two agree all through their overlap, in the quiet parts and in the loud ones.

    Two recordings with one jingle, or two different calls over one ambience, do not.
    """
    starts, times, levels, mains, peaks = marks
    seen = np.zeros((BANDS, BINS + 1), np.bool_)
    compared = np.empty((_SAMPLED, 3), np.int64)
    in_step = out_of_step = detuned = 0
    needed = _EVIDENCE
    for own, theirs, later, louder in ((first, second, -shift, -gain), (second, first, shift, gain)):
        start, end, count, loudest = starts[theirs], starts[theirs + 1], 0, -128
        foreign = shared = -256
        low, high = _overlap(marks, own, theirs, later)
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
def _same_tune(marks: _Marks, first: int, second: int, shift: int, gain: int) -> bool:
    """Whether two whistles, which have too few peaks to tell by, rise and fall exactly alike."""
    starts, times, levels, mains, _ = marks
    low, high = _overlap(marks, first, second, -shift)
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
        if (
            abs(times[other] - moment) <= _IN_TIME
            and abs(levels[other] - level) <= 2
            and mains[other] == main
        ):
            agreed, different, notes[main] = agreed + 1, different + (not notes[main]), True
            if abs(main - last) > 2:
                turns, direction, last = turns + ((main - last) * direction < 0), main - last, main
    return 2 * agreed >= compared and different >= _NOTES and turns >= _NOTES // 2
