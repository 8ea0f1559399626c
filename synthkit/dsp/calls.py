"""Telling the calls in a recording from its ambience: hiss, rain, traffic, or whatever goes on behind them.

A call is any sound that stands out, such as a bark or a knock. Each band of a sixth of an octave has its own noise
floor, so a call is found even if it stands out only in its band. "Contrast" is a band's power over its floor.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.dsp.activity import FRAME_RATE, band_powers, frame_length, runs
from synthkit.dsp.jit import inlined, kernel
from synthkit.plan import Hertz, Seconds

Values = NDArray[np.float32]
Places = NDArray[np.int64]
Calls = list[tuple[Seconds, Seconds, Hertz, bool]]
"""Each call's onset and offset, the lowest frequency at which it stands out, and whether it is among the clearest.

The others could be sounds of the ambience, so no excerpt relies on them.
"""


def _ratio(decibels: float) -> float:
    return math.pow(10, decibels / 10)


_SHORTEST = 40
"""Frames. A shorter recording has no room for both a call and an ambience."""
_FLOOR_REACH = _ratio(9)
"""A band's floor is the mean of all that lies less than this above the floor."""
_SOUNDING, _CANDIDATE, _CERTAIN, _CLICK = _ratio(7), _ratio(11.5), _ratio(13), _ratio(20)
"""The contrast at a call's edges; at the peak of any call; of the main call; and of one that is not held."""
_ABRUPT = _ratio(11)
"""How far a call stands above the moment before or after it. A wave or a passing car swells more slowly."""
_LOUD = _ratio(12)
"""Over the ambience in all bands together."""
_CORE = _ratio(-9)
_EVEN = 1.5
"""Decibels by which plain noise wavers, at most."""
_LEAST_ENERGY = 0.15
"""Calls have at least this share of the energy that the ambience has in their band, in the whole recording."""


class _Candidates(NamedTuple):
    """Sounds that stand out, a column for each property."""

    start: Places
    end: Places
    """The frames of its core, which is within 9 dB of its peak."""
    frame: Places
    band: Places
    """Where its peak is."""
    held: Places
    """How many single frames are near its peak."""
    contrast: Values
    """At its peak."""
    rise: Values
    fall: Values
    """Its mean contrast over that of the moment before it, and after it."""
    loudness: Values
    power: Values
    """All the power at that time, and only that which stands out, as multiples of the ambience's."""


@cache
def _edges(sample_rate: int) -> NDArray[np.float64]:
    """In hertz. The lowest bands are two bins wide, and the bin at 0 Hz is left out."""
    step = 1 / frame_length(sample_rate)
    edges = [step / 2]
    while (edge := max(edges[-1] + 2 * step, edges[-1] * 1.125)) < sample_rate / 2:
        edges.append(edge)
    return np.array(edges)


def band_envelopes(samples: Values, sample_rate: int) -> Values:
    """The power of one channel, with a row for each 10 ms frame and a column for each band."""
    duration, margin = len(samples) / sample_rate, 0.55 * frame_length(sample_rate)
    times = (np.arange(math.ceil(round(duration * FRAME_RATE, 6))) + 0.5) / FRAME_RATE
    # A frame at either end is moved inwards, since the step to silence would show in every band.
    inside = times.clip(margin, duration - margin)
    return band_powers(samples[None], sample_rate, inside, _edges(sample_rate)).astype(np.float32)


def find_calls(powers: Values, sample_rate: int) -> Calls | None:
    """The calls in a recording, from its `band_envelopes`.

    The result is None for a steady sound, in which nothing stands out. It is empty if the recording has no ambience
    to leave out: it is short, its pauses are silent, or it has no pause.
    """
    energy = powers.sum(axis=1)
    if not (peak := energy.max(initial=0)):
        return []
    # Files are often padded with digital silence, which says nothing of their noise.
    recorded = np.flatnonzero(energy > peak * _ratio(-80))
    frames = np.arange(recorded[0] + 2, recorded[-1] - 1)
    audible = np.flatnonzero(np.convolve(energy < peak * _ratio(-45), np.ones(5))[2:-2] == 0)
    if len(audible) < 0.95 * len(frames):
        # A dropout or a dithered tail lies under the noise floor, and would be taken for it.
        if calls := _calls_among(powers, audible, sample_rate, must_be_plain=True):
            return calls
        if np.count_nonzero(energy[frames] < peak * _ratio(-60)) > len(frames) / 10:
            return []
    return _calls_among(powers, frames, sample_rate, must_be_plain=False)


def _calls_among(powers: Values, frames: Places, sample_rate: int, must_be_plain: bool) -> Calls | None:
    """In some of the frames. With `must_be_plain`, only even noise on both sides of a call is an ambience."""
    if len(frames) < _SHORTEST + FRAME_RATE * must_be_plain:
        return []
    powers = powers[frames] / powers.max()
    smooth = _moving_mean(powers)
    floor = _floor(smooth)
    raw, contrast = powers / floor, smooth / floor
    highest = contrast.max(axis=1)
    if len(quiet := np.flatnonzero(highest < _CANDIDATE)) < 10:
        return []
    if highest.max() < _CERTAIN:
        return None
    order = np.argsort(-highest, kind="stable")[: len(highest) - len(quiet)]
    places, measures = _candidates(contrast, raw, floor / floor.sum(), order)
    found = _Candidates(*places, *measures)
    wavering = _wavering(contrast[quiet[:: len(quiet) // 100 + 1]][:, floor > floor.sum() * _ratio(-30)])
    if not (chosen := _chosen(found, raw, wavering < _EVEN)):
        return None
    main, kept = chosen
    cores = np.stack([found.start, found.end], axis=1)
    lowest = _grown(contrast, raw, cores[kept])
    sounding = lowest < len(floor)

    pause = np.count_nonzero(~sounding) / FRAME_RATE
    stands_alone = min(found.rise[main], found.fall[main]) > _LOUD and pause > 1
    if wavering > _EVEN + 0.8 * pause and not stands_alone:
        # What was taken for an ambience is short and uneven, so it is more likely the softer part of the sound.
        return []
    around = frames[max(found.start[main] - 15, 0) : found.end[main] + 15]
    if must_be_plain and not (wavering < _EVEN and pause > 1 and np.ptp(around) < len(around)):
        return []
    passed_over = np.count_nonzero(~sounding[found.frame])
    crackles = found.held[main] < 6 and passed_over > len(powers) / FRAME_RATE
    thumps = found.band[main] < 3 and found.held[main] < 25 and found.loudness[main] < _ratio(14)
    # In a long recording, something always happens.
    least = _LEAST_ENERGY * len(powers) * min(max(len(powers) / (20 * FRAME_RATE), 1), 5)
    if crackles or (thumps and wavering > _EVEN) or highest[sounding].sum() < least:
        return None
    hertz, spans = _edges(sample_rate).round().tolist(), runs(sounding, 1.0)
    times = (frames / FRAME_RATE).tolist()
    energies = np.add.reduceat(highest * sounding, [start for start, _ in spans])
    return [
        (times[start], round(times[end - 1] + 1 / FRAME_RATE, 2), hertz[lowest[start:end].min()], clear)
        for (start, end), clear in zip(spans, (energies > energies.max() / 20).tolist(), strict=True)
    ]


def _moving_mean(powers: Values) -> Values:
    """Over five frames."""
    padded = np.concatenate([powers[2:0:-1], powers, powers[-2:-4:-1]])
    pairs = padded[:-1] + padded[1:]
    mean: Values = (pairs[:-3] + pairs[2:-1] + padded[4:]) / np.float32(5)
    return mean


def _low_block(powers: Values, frames: int, share: float) -> Values:
    """For each band, the mean of the block of frames that `share` of all blocks lie under."""
    frames = min(frames, len(powers))
    blocks = powers[: len(powers) // frames * frames].reshape(-1, frames, powers.shape[1]).mean(axis=1)
    low: Values = np.sort(blocks, axis=0)[int(share * len(blocks))]
    return low


def _floor(smooth: Values) -> Values:
    floor = _risen(smooth, _low_block(smooth, 5, 0.1))
    # Wind thumps in the lowest band, and a band that is nearly empty is no place to hear a call.
    floor[0] *= _ratio(5)
    floor += floor.sum() * np.float32(_ratio(-42)) + np.float32(1e-9)
    return floor


@kernel
def _risen(smooth: Values, floor: Values) -> Values:
    """The floor rises through a swell, whose levels leave no gap, and stops below a call."""
    for _ in range(6):
        totals, counts = np.zeros(len(floor), np.float32), np.zeros(len(floor), np.float32)
        for frame in range(len(smooth)):
            row = smooth[frame]
            for band in range(len(floor)):
                inside = np.float32(row[band] <= floor[band] * np.float32(_FLOOR_REACH))
                totals[band] += inside * row[band]
                counts[band] += inside
        for band in range(len(floor)):
            floor[band] = totals[band] / max(counts[band], 1)
    # Lossy coders switch their highest bands on and off.
    for band in range(len(floor) // 2, len(floor)):
        floor[band] = max(floor[band], 0.4 * floor[band - 1])
    return floor


def _wavering(contrast: Values) -> float:
    """Decibels by which the typical band departs from its mean."""
    levels = 10 * np.log10(contrast + np.float32(0.01))
    spreads = np.sort(np.abs(levels - levels.mean(axis=0)).mean(axis=0))
    return float(spreads[len(spreads) // 2]) if len(spreads) else 0.0


@inlined
def _highest(row: Values, weights: Values) -> float:
    highest = 0.0
    for band in range(len(row)):
        highest = max(highest, row[band] * weights[band])
    return highest


@inlined
def _mean_highest(contrast: Values, weights: Values, start: int, end: int) -> float:
    """NaN outside the recording."""
    total, count = 0.0, 0.0
    for frame in range(max(start, 0), min(end, len(contrast))):
        total, count = total + _highest(contrast[frame], weights), count + 1
    return (total + 1e-9 * count) / count


@inlined
def _own_bands(contrast: Values, start: int, end: int, least: float) -> Values:
    """1 for each band that reaches `least` in these frames, and 0 for the others."""
    weights = np.zeros(contrast.shape[1], np.float32)
    for frame in range(start, end):
        for band in range(len(weights)):
            weights[band] = max(weights[band], np.float32(contrast[frame, band] >= least))
    return weights


@kernel
def _candidates(contrast: Values, raw: Values, shares: Values, order: Places) -> tuple[Places, Values]:
    """Each frame of `order` that no earlier core holds is the peak of another."""
    taken, near = np.zeros(len(contrast), np.bool_), np.zeros(len(shares), np.float32)
    places, measures, count = np.empty((5, len(order)), np.int64), np.empty((5, len(order)), np.float32), 0
    for frame in order:
        if taken[frame]:
            continue
        best = 0
        for band in range(len(shares)):
            best = band if contrast[frame, band] > contrast[frame, best] else best
        for band in range(len(shares)):
            near[band] = abs(band - best) <= 3
        peak, start, end = np.float64(contrast[frame, best]), frame, frame + 1
        least = max(peak * _CORE, 1.25 * _SOUNDING)
        while start > 0 and not taken[start - 1] and _highest(contrast[start - 1], near) > least:
            start -= 1
        while end < len(taken) and not taken[end] and _highest(contrast[end], near) > least:
            end += 1
        own, held, loudness, power = _own_bands(contrast, start, end, peak / 4), 0, 0.0, 0.0
        for at in range(start, end):
            taken[at], total, above = True, 0.0, 0.0
            held += _highest(raw[at], own) > max(peak * _CORE, _ABRUPT)
            for band in range(len(shares)):
                total += contrast[at, band] * shares[band]
                above += contrast[at, band] * shares[band] * (contrast[at, band] > _SOUNDING)
            loudness, power = max(loudness, total), max(power, above)
        level = _mean_highest(contrast, own, start, end)
        rise = level / _mean_highest(contrast, own, start - 14, start - 4)
        fall = level / _mean_highest(contrast, own, end + 4, end + 14)
        # At an end of the recording, the other side stands for both.
        rise, fall = fall if math.isnan(rise) else rise, rise if math.isnan(fall) else fall
        for column, place in enumerate((start, end, frame, best, held)):
            places[column, count] = place
        for column, measure in enumerate((peak, rise, fall, loudness, power)):
            measures[column, count] = measure
        count += 1
    return places[:, :count], measures[:, :count]


def _chosen(found: _Candidates, raw: Values, even: bool) -> tuple[int, NDArray[np.bool_]] | None:
    """The main call, and all the candidates that are calls. The others are the ambience's own sounds."""
    held, loud = found.held >= 6, found.loudness > _LOUD
    abrupt = (np.maximum(found.rise, found.fall) > _ABRUPT) | (even & (found.contrast > _ratio(15)))
    distinct = abrupt & (held | loud | (found.contrast > _CLICK))
    main = int(np.argmax(distinct * found.power * np.where(held, 1, 0.1)))
    if not distinct[main] or found.contrast[main] < _CERTAIN:
        return None
    # Beside a loud call, a faint sound is a call only if it is too long and too sharp to be a chance of the ambience.
    plain = (np.minimum(found.rise, found.fall) > _ABRUPT) & (found.end - found.start >= (8 if even else 40))
    faint = held & (plain | ~loud[main])
    kept = loud | (distinct & (faint | (found.power > found.power[main] / _LOUD)))
    # Crickets or a train's wheels repeat all the time, and so do not stand out from the mean of a longer block.
    rare = found.contrast > _CANDIDATE * _low_block(raw, 80, 0.25)[found.band]
    if rare[main]:
        alike = (abs(found.band - found.band[main]) < 3) & (found.contrast > found.contrast[main] / 30)
        kept &= rare | alike | (found.power > 0.4 * found.power[main])
    return main, kept


def _grown(contrast: Values, raw: Values, cores: Places) -> Places:
    """For each frame of a call its lowest band, and for other frames the number of bands.

    A call goes on until it sinks into what the ambience reaches far from all calls.
    """
    far = np.ones(len(contrast), np.bool_)
    for start, end in cores.tolist():
        far[max(start - 30, 0) : end + 50] = False
    ambience = contrast[far] if far.any() else np.zeros_like(contrast[:1])
    return _grown_to(contrast, raw, cores, 2 * (ambience.mean(axis=0) + 3 * ambience.std(axis=0)))


@kernel
def _grown_to(contrast: Values, raw: Values, cores: Places, reach: Values) -> Places:
    bands = len(reach)
    lowest, everywhere = np.full(len(contrast), bands), np.ones(bands, np.float32)
    for core in range(len(cores)):
        start, end, peak = cores[core, 0], cores[core, 1], 0.0
        for frame in range(start, end):
            peak = max(peak, _highest(contrast[frame], everywhere))
        weights = _own_bands(contrast, start, end, max(math.sqrt(2 * peak), peak / 300))
        low = bands
        for band in range(bands):
            low = min(low, band) if weights[band] else low
            weights[band] /= max(_SOUNDING, min(reach[band], peak / 5))
        while start > 0 and lowest[start - 1] == bands and _highest(contrast[start - 1], weights) > 1:
            start -= 1
        while end < len(contrast) and lowest[end] == bands and _highest(contrast[end], weights) > 1:
            end += 1
        # Smoothing has widened it.
        while start < end and _highest(raw[start], weights) < 1:
            start += 1
        while start < end and _highest(raw[end - 1], weights) < 1:
            end -= 1
        for frame in range(start, end):
            lowest[frame] = min(lowest[frame], low)
    return lowest
