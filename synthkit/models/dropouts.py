"""Keeping a model from taking a recorder's dropouts for events.

Where a signal stands still, at zero or at any other value, nothing was recorded. To a model, a background that
stops dead and starts again is as striking as any event, so such a gap is filled with a mirror image of the
background beside it. Events in digital silence are left as they are.
"""

import math

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.jit import inlined, kernel
from synthkit.plan import Seconds

BACKGROUND: Seconds = 6.0
"""A sound that lasts so long is a background, however long the gaps beside it are."""
_SHORTEST: Seconds = 0.005
STILL = 1e-5
"""As a share of the peak. Resampling leaves a ripple on a constant."""
_SMEARED: Seconds = 0.02
"""Resampling and lossy coding spread a gap's edge this far into the sound."""
_SAME_FLOOR = 4.0
"""As a ratio of powers: how much a background may change during a gap."""
_BRIDGED: Seconds = 0.5
"""An event may go on through a shorter gap."""
_MARGIN: Seconds = 0.2
"""A model may place a short event this far into the silence around it."""

Gaps = NDArray[np.int64]
"""A row for each, with its first sample and its end."""


def without_dropouts(
    audio: Audio, recorded: int, window: slice, rate: int, hop: int
) -> tuple[Audio, NDArray[np.bool_]]:
    """A window of the audio with its dropouts filled, and which of its frames of `hop` samples can hold an event.

    The audio reaches `BACKGROUND` seconds beyond the window, where the recording does. Its samples from
    `recorded` on are padding.
    """
    filled = audio[:, window]
    sounding = np.ones(filled.shape[1] // hop, np.bool_)
    gaps = _still_runs(audio, recorded, max(round(_SHORTEST * rate), 16))
    if len(gaps):
        # Resampling makes a click of a constant that is not zero, at each end of the recording.
        if gaps[0, 0] < _SMEARED * rate and abs(audio[:, gaps[0, 0]]).max() > STILL:
            gaps[0, 0] = 0
        if gaps[-1, 1] > recorded - _SMEARED * rate and abs(audio[:, gaps[-1, 1] - 1]).max() > STILL:
            gaps[-1, 1] = recorded
        _fill(filled := filled.copy(), sounding, audio, gaps, recorded, window.start, rate, hop)
    return filled, sounding


@inlined
def _alike(audio: Audio, one: int, other: int, tolerance: float) -> bool:
    channel = 0
    while channel < len(audio) and abs(audio[channel, one] - audio[channel, other]) <= tolerance:
        channel += 1
    return channel == len(audio)


@kernel
def _still_runs(audio: Audio, samples: int, shortest: int) -> Gaps:
    """Only one sample in `shortest` is looked at, unless its neighbours are like it."""
    tolerance = 0.0
    for row in audio:
        for at in range(0, samples, shortest):
            tolerance = max(tolerance, STILL * abs(row[at]))
    found, count, end = np.empty((samples // shortest + 1, 2), np.int64), 0, 0
    for at in range(0, samples, shortest):
        if at >= end:
            start, before, end = at, end, at + 1
            while start > before and _alike(audio, start - 1, at, tolerance):
                start -= 1
            while end < samples and _alike(audio, end, at, tolerance):
                end += 1
            if end - start >= shortest:
                found[count, 0], found[count, 1] = start, end
                count += 1
    return found[:count]


@inlined
def _sound_before(gaps: Gaps, gap: int, recorded: int, rate: int) -> tuple[int, bool]:
    """The length of the sound that ends at a gap, or after the last one; and whether it could be a background.

    It must be long beside the gaps around it: most of all beside one at an end of the recording, which may be
    padding, and least if the sound itself runs to an end.
    """
    length = (gaps[gap, 0] if gap < len(gaps) else recorded) - (gaps[gap - 1, 1] if gap else 0)
    enough = 0.0
    for beside in range(max(gap - 1, 0), min(gap + 1, len(gaps))):
        start, end = gaps[beside, 0], gaps[beside, 1]
        enough += (end - start) * (3 if start == 0 or end == recorded else 2 if 0 < gap < len(gaps) else 0.5)
    # Under a second, it is more likely one beep of a series, unless the gaps are tiny.
    return length, length >= min(max(enough, rate), 5 * enough + rate / 20, BACKGROUND * rate)


@inlined
def _floor(audio: Audio, start: int, end: int, rate: int) -> float:
    """The lower quartile of the power of the steps from sample to sample, which rumble hardly moves."""
    blocks = max((end - start) * 20 // rate, 1)
    size, powers = (end - start) // blocks, np.zeros(blocks)
    for block in range(blocks):
        for row in audio:
            for at in range(start + block * size + 1, start + (block + 1) * size):
                powers[block] += (row[at] - row[at - 1]) ** 2
    return float(np.sort(powers)[blocks // 4] / size)


@inlined
def _mirrored(distance: int, length: int) -> int:
    """How far into a sound lies the sample that is copied to a distance beyond its edge."""
    turn = distance % (2 * length)
    return min(turn, 2 * length - 1 - turn)


@kernel
def _fill(
    filled: Audio,
    sounding: NDArray[np.bool_],
    audio: Audio,
    gaps: Gaps,
    recorded: int,
    first: int,
    rate: int,
    hop: int,
) -> None:
    """`filled` is a copy of `audio` from `first` on. It and `sounding` are changed in place."""
    for gap in range(len(gaps)):
        start, end = gaps[gap, 0], gaps[gap, 1]
        before, from_left = _sound_before(gaps, gap, recorded, rate)
        after, from_right = _sound_before(gaps, gap + 1, recorded, rate)
        if (from_left or from_right) and before and after and max(before, after) < BACKGROUND * rate:
            change = _floor(audio, start - before, start, rate) / _floor(audio, end, end + after, rate)
            if not 1 / _SAME_FLOOR <= change <= _SAME_FLOOR:
                from_left = from_right = False
        if end - start >= _BRIDGED * rate or not (before or after):
            margin = int(_MARGIN * rate)
            low = start + margin * (before > 0 and not from_left)
            high = end - margin * (after > 0 and not from_right) + hop * (end == recorded)
            sounding[max(-((first - low) // hop), 0) : max((high - first) // hop, 0)] = False
        if not (from_left or from_right):
            continue
        smeared = int(_SMEARED * rate)
        start, end = start - smeared * from_left, end + smeared * from_right
        for at in range(max(start, first), min(end, first + filled.shape[1])):
            # The two images fade into each other at a constant power.
            share = (at - start + 0.5) / (end - start) if from_left and from_right else 1.0 * from_right
            left = start - 1 - _mirrored(at - start, before - 2 * smeared) if from_left else at
            right = end + _mirrored(end - 1 - at, after - 2 * smeared) if from_right else at
            for channel in range(len(audio)):
                filled[channel, at - first] = (
                    math.sqrt(1 - share) * audio[channel, left] + math.sqrt(share) * audio[channel, right]
                )
