"""Following one event through a step, band by band, in a mix.

The event is what stands out above the ambience on both sides of it, inside its box if it has one. Each such frame
and band is compared with itself after the step.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.augment.frames import is_sound
from synthkit.clip import Clip, Event, Stem
from synthkit.dsp.activity import FRAME_RATE, Values, band_edges, band_powers, frame_length
from synthkit.dsp.jit import kernel
from synthkit.plan import Band, Seconds

Counts = NDArray[np.int64]
Span = tuple[int, int]
"""The first frame and the end."""

_CLEARANCE = 3
"""Frames beside a label that may still hold its sound."""
_AMBIENCE_FRAMES, _FEWEST = 16, 4
"""On each side."""
_STRIDE = 4
_SPREADS = 2.0
"""A sound stands out if it passes the ambience by so many times the ambience's own spread."""
_CODEC_EDGE = (10_000, 24_001)
_FAINTEST = 1e-8
"""Of the strongest band's power."""
_CHANCE, _CERTAIN = 0.25, 20
"""A band with less than this share of the greatest prominence is a gust, unless it has so many times enough."""


class EventPowers(NamedTuple):
    """An event's power in each of its frames, which divide it evenly."""

    old: Values
    new: Values
    elsewhere: Values
    """In bands that did not have it before, as after a change of pitch."""
    overall: Values
    """The gain of the whole frame."""
    ambience: float
    """How much of the sum of `new` the ambience would give by itself."""
    fall: float
    """The gain of the ambience, or of the band that lost least if that is lower."""
    best: float
    """The gain of the band that lost least."""


def event_frames(events: Sequence[Event], count: int) -> list[Span]:
    return [
        (math.floor(e.onset * FRAME_RATE), min(math.ceil(e.offset * FRAME_RATE), count))
        if is_sound(e)
        else (0, 0)
        for e in events
    ]


@kernel
def polyphony(events: Counts, count: int) -> Counts:
    """How many events each frame has."""
    sounding = np.zeros(count, np.int64)
    for index in range(len(events)):
        for frame in range(events[index, 0], events[index, 1]):
            sounding[frame] += 1
    return sounding


class BandTracker:
    """Follows events through a step that multiplied frequencies by `ratio`."""

    def __init__(self, before: Clip, after: Clip, ratio: float = 1.0) -> None:
        self._before, self._after, self._ratio = before, after, ratio
        self._edges, count = band_edges(before.sample_rate), math.ceil(before.duration * FRAME_RATE)
        self._sounding = polyphony(
            np.array(event_frames(before.events, count), np.int64).reshape(-1, 2), count
        )
        self._free = _free_frames(self._sounding)

    def track(self, old: Event, new: Event, stem: Stem | None = None) -> EventPowers:
        """`old` is the event before the step, and `stem` its sound then, if that is known."""
        before, after, rate = self._before, self._after, self._before.sample_rate
        length = old.offset - old.onset
        count = math.ceil(length / frame_length(rate) * 1.25)
        times, left, alone = _times(self._sounding, self._free, old.onset, old.offset, count)
        mix = band_powers(before.audio, rate, times, self._edges)
        moved = new.onset + (times - old.onset) * ((new.offset - new.onset) / length)
        result = band_powers(after.audio, after.sample_rate, moved, self._edges * self._ratio)
        if stem:
            own = band_powers(stem.audio, rate, times[:count] - stem.start / rate, self._edges)
            shares = np.minimum(own / (mix[:count] + 1e-300), 1)
        else:
            shares = _shares(mix, count, left, alone | bool(old.band), self._edges, *self._bands_in(old.band))
        return EventPowers(*_compared(mix, result, shares))

    def _bands_in(self, box: Band | None) -> tuple[int, int]:
        """Those that lie wholly inside, or else the one around its middle."""
        last = len(self._edges) - 1
        if box is None:
            return 0, last
        low, high = int(self._edges.searchsorted(box[0])), int(self._edges.searchsorted(box[1], "right")) - 1
        middle = min(int(self._edges.searchsorted(sum(box) / 2)), last)
        return (low, high) if low < high else (middle - 1, middle)


@kernel
def _free_frames(sounding: Counts) -> Counts:
    free = np.ones(len(sounding), np.bool_)
    for frame in range(len(sounding)):
        if sounding[frame] or frame == 0 or frame == len(sounding) - 1:
            free[max(frame - _CLEARANCE, 0) : frame + _CLEARANCE + 1] = False
    return np.nonzero(free)[0]


@kernel
def _times(
    sounding: Counts, free: Counts, onset: Seconds, offset: Seconds, count: int
) -> tuple[Values, int, NDArray[np.bool_]]:
    """Of the event's frames, then of the ambience's; how many of those come before it; where it sounds alone."""
    times, alone = np.empty(count + 2 * _AMBIENCE_FRAMES), np.empty(count, np.bool_)
    for at in range(count):
        times[at] = onset + (at + 0.5) * (offset - onset) / count
        frame, alone[at] = int(times[at] * FRAME_RATE), True
        for events in sounding[max(frame - _CLEARANCE, 0) : frame + _CLEARANCE + 1]:
            alone[at] &= events <= 1
    if alone.sum() < max(_FEWEST, count / 3):
        # The events that cover it are its ambience.
        alone[:] = True
        first, last, reach = int(onset * FRAME_RATE), int(offset * FRAME_RATE), _AMBIENCE_FRAMES * _STRIDE
        near = range(max(first - reach, _CLEARANCE), min(last + reach, len(sounding) - _CLEARANCE))
        free = np.array([frame for frame in near if not first - _CLEARANCE <= frame <= last + _CLEARANCE])
    following = int(np.searchsorted(free, onset * FRAME_RATE))
    stride, done, left = min(len(free) // (2 * _AMBIENCE_FRAMES) + 1, _STRIDE), count, 0
    for side in (-1, 1):
        left = done - count
        for step in range(_AMBIENCE_FRAMES):
            at = following + side * step * stride - (side < 0)
            if 0 <= at < len(free):
                times[done] = (free[at] + 0.5) / FRAME_RATE
                done += 1
    return times[:done], left, alone


@kernel
def _ranked(rows: Values) -> Values:
    """Each column in order. For a few rows, exchanging whole rows' values is much faster than sorting each column."""
    ranked = rows.copy()
    for last in range(1, len(ranked)):
        for at in range(last, 0, -1):
            for column in range(ranked.shape[1]):
                one, other = ranked[at - 1, column], ranked[at, column]
                ranked[at - 1, column], ranked[at, column] = min(one, other), max(one, other)
    return ranked


@kernel
def medians(rows: Values) -> Values:
    """Of each column of a few rows; 0 of none."""
    return _ranked(rows)[len(rows) // 2] if len(rows) else np.zeros(rows.shape[1])


@kernel
def _shares(
    mix: Values, count: int, left: int, alone: NDArray[np.bool_], edges: Values, low: int, high: int
) -> Values:
    """How much of each frame and band is the event."""
    shares, prominence = np.zeros((count, mix.shape[1])), np.zeros(mix.shape[1])
    faintest = max(_FAINTEST * max(mix[:count].flat), 1e-300)
    around, before, after = (
        _ranked(mix[count:]),
        medians(mix[count : count + left]),
        medians(mix[count + left :]),
    )
    frames = len(around)
    for band in range(mix.shape[1]):
        own = mix[:count, band]
        # What is labelled from end to end has no ambience, and all of it stands out.
        level = spread = 0.0
        if frames >= _FEWEST:
            sides = before[band] * (left >= _FEWEST), after[band] * (frames - left >= _FEWEST)
            level = max(around[frames // 2, band], sides[0], sides[1])
            spread = around[int(0.8 * frames), band] - around[int(0.2 * frames), band]
        level = max(level, faintest)
        # Even steady noise spreads, and the more so in a narrow band.
        least_spread = level * math.sqrt(4 / 3 * edges[1] / (edges[band + 1] - edges[band]))
        spread = max(min(spread, 3 * level), least_spread)
        # A codec's upper edge opens for moments, and then not far above the band under it.
        may_flicker, active = _CODEC_EDGE[0] < edges[band + 1] < _CODEC_EDGE[1], 0
        for frame in range(count if low <= band < high else 0):
            excess = (own[frame] - level) / spread - _SPREADS
            if alone[frame] and excess > 0 and not (may_flicker and own[frame] < 3 * mix[frame, band - 1]):
                shares[frame, band] = 1 - level / own[frame]
                prominence[band] += excess
                active += 1
        if may_flicker and active < count / 10:
            prominence[band] = 0
    most, enough = max(prominence), 1 + math.sqrt(count) / 2
    for band in range(low, high):
        if most < max(enough, count / 4):
            # Nothing stands out, so the event may be in any band: each has the same weight.
            shares[:, band] = faintest / max(sum(mix[:count, band]), faintest)
        elif prominence[band] < min(max(enough, _CHANCE * most), _CERTAIN * enough):
            shares[:, band] = 0
    return shares


@kernel
def _compared(
    mix: Values, result: Values, shares: Values
) -> tuple[Values, Values, Values, Values, float, float, float]:
    count, bands = shares.shape
    old, new, elsewhere, overall = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count)
    old_floors, floors, had, has = (
        medians(mix[count:]),
        medians(result[count:]),
        np.zeros(bands),
        np.zeros(bands),
    )
    old_floor = new_floor = best = ambience = 0.0
    for band in range(bands):
        old_floor, new_floor = old_floor + old_floors[band], new_floor + floors[band]
        had[band], has[band] = sum(mix[:count, band]), sum(result[:count, band])
    strongest = max(had)
    for band in range(bands):
        if had[band] > _FAINTEST * strongest:
            best = max(best, has[band] / had[band])
    fall = min(new_floor / old_floor, best) if old_floor else best
    for frame in range(count):
        total = 1e-300
        for band in range(bands):
            share, now = shares[frame, band], result[frame, band]
            old[frame] += share * mix[frame, band]
            new[frame] += share * now
            ambience += share * floors[band]
            near = max(mix[max(frame - 1, 0), band], mix[frame, band], mix[min(frame + 1, count - 1), band])
            elsewhere[frame] += max(now - 8 * (floors[band] + near * max(fall, 1.0)), 0.0)
            total, overall[frame] = total + mix[frame, band], overall[frame] + now
        overall[frame] = (overall[frame] + 1e-300) / total
    return old, new, elsewhere, overall, ambience, fall, best
