"""Taking labels off sounds that a step has removed.

An event is compared with itself before the step: in its own stem if the clip has stems, and else in the mix. There
its level decides if it is clearly louder than its surroundings, before and after. Else `band_tracking` measures it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from synthkit.augment.band_tracking import (
    BandTracker,
    Counts,
    EventPowers,
    Span,
    event_frames,
    medians,
    polyphony,
)
from synthkit.augment.frames import is_sound, moved_part
from synthkit.clip import ERASED, Clip, Event, Stem
from synthkit.dsp.activity import FRAME_RATE, Envelope, Values, band_edges, envelope, runs
from synthkit.dsp.jit import inlined, kernel
from synthkit.plan import Band, Hertz

Losses = tuple[float, list[Span]]
"""The share of an event's power that is left, and the parts of it that are gone."""
Gains = Callable[[Values], Values]
"""A step's factor of amplitude at each frequency in hertz."""

_KEPT_POWER = 10 ** (ERASED / 10)
_INAUDIBLE = 1e-5
"""A sound with less of its power left is gone, whatever has become of its background."""
_SHORTEST_CUT = 15
"""Frames. Shorter gaps are closed in labels anyway."""
_SHORTEST_REMAINDER = 3
"""Frames. A tone's edges click, and a click passes any filter."""
_DRIFT = 2
"""Frames by which a stretch may move a sound."""
_DEEP = 0.2
"""Of amplitude."""
_AROUND = 50
"""Frames."""


def without_erased(
    before: Clip, after: Clip, stretch: float = 0.0, ratio: float = 1.0, gains: Gains | None = None
) -> Clip:
    """`after`, less the events and the parts of them that are gone. Its events are already at their new times.

    The step multiplied times by `stretch` and frequencies by `ratio`. A stretch of 0 means that nothing has moved.
    It may have changed the sample rate. Its `gains`, if they are known, spare the analysis by bands where it
    cuts nothing deeply.
    """
    if not any(map(is_sound, after.events)) or after.supervision != "strong":
        return after
    rate, count = after.sample_rate, math.ceil(after.duration * FRAME_RATE)
    pairs = zip(before.stems, after.stems, strict=False)
    stems = {new.origin: (old, new) for old, new in pairs if new.origin is not None}
    frames = event_frames(after.events, count)
    envelopes = envelope(before.audio, before.sample_rate), envelope(after.audio, rate)
    mix = _aligned(*envelopes, count, stretch)
    sounding = polyphony(np.array(frames), count)
    floors = _typical(mix[0], sounding), _typical(mix[1], sounding)
    allowance = _allowance(floors[1] / floors[0] if floors[0] else 1.0)
    remainders, tracker, cut = [], None, None
    judged: dict[int | None, tuple[Envelope, Envelope]] = {}
    for event, (start, end) in zip(after.events, frames, strict=True):
        if not is_sound(event):
            remainders.append([event])
            continue
        least = _KEPT_POWER / event.remaining / allowance
        if event.origin in stems:
            if event.origin not in judged:
                old, new = (_stem_envelope(stem, rate) for stem in stems[event.origin])
                judged[event.origin] = _aligned(old, new, count, stretch)
            kept, cuts = _losses(*judged[event.origin], sounding[:0], (0.0, 0.0), (start, end), least)
            remainders.append(_remainder(event, kept * allowance, cuts))
            continue
        box = event.band and (event.band[0] / ratio, event.band[1] / ratio)
        if by_bands := box or not (before.isolated or _is_clear(*mix, sounding, start, end)):
            if cut is None:
                probes = _probes(before.sample_rate)
                cut = (probes if gains is None else probes[gains(probes) < _DEEP]).tolist()
            by_bands = _may_lie_in(cut, box, before.sample_rate)
        if by_bands:
            tracker = tracker or BandTracker(before, after, ratio)
            was = Event(event.label, event.onset / (stretch or 1), event.offset / (stretch or 1), band=box)
            kept, cuts = _band_losses(tracker.track(was, event), start, end, least, False)
        elif box:
            kept, cuts = 1 / allowance, []
        else:
            kept, cuts = _losses(*mix, sounding, floors, (start, end), least)
        remainders.append(_remainder(event, kept * allowance, cuts))
    return _with_remainders(after, remainders)


@cache
def _probes(sample_rate: int) -> Values:
    """Six to the octave."""
    return np.asarray(np.geomspace(sample_rate / 4096, sample_rate / 2, 67))


def _may_lie_in(cut: list[Hertz], box: Band | None, sample_rate: int) -> bool:
    """Whether an event may have sound at a cut frequency.

    Without a box, the lowest bands do not count, since ambience is loudest there. Nor does the edge of hearing.
    """
    if box:
        return any(box[0] / 1.13 <= frequency <= box[1] * 1.13 for frequency in cut)
    lowest = band_edges(sample_rate)[2]
    return any(lowest < frequency and not 18_000 < frequency <= 24_000 for frequency in cut)


def after_resampling(clip: Clip, old_rate: int, original: Callable[[], Clip]) -> Clip:
    """Less the events that lay above its Nyquist frequency. `original` gives it at `old_rate`, if that is needed."""
    rate = clip.sample_rate
    is_safe = rate >= old_rate or all(event.band and event.band[1] < 0.45 * rate for event in clip.events)
    return clip if is_safe or clip.supervision != "strong" else without_erased(original(), clip)


def without_erased_by_unknown(before: Clip, after: Clip, origins: Sequence[Event | None]) -> Clip:
    """The same after a step that may have done anything: added noise, or changed the pitch.

    `origins` has each event as it was before the step, or None for one that cannot be traced.
    """
    if after.supervision != "strong":
        return after
    tracker, remainders = BandTracker(before, after), []
    # After a residual, a stem no longer holds what is left of its source.
    are_true = not any(stem.role == "residual" for stem in before.stems)
    stems = {stem.origin: stem for stem in before.stems if are_true and stem.origin is not None}
    frames = event_frames(after.events, math.ceil(after.duration * FRAME_RATE))
    for old, event, (start, end) in zip(origins, after.events, frames, strict=True):
        if old is None or old.remaining != event.remaining or not is_sound(event):
            remainders.append([event])
            continue
        powers = tracker.track(old, event, None if old.origin is None else stems.get(old.origin))
        # What every band has lost is the step's gain, which erases nothing.
        allowance = _allowance(min(powers.fall, powers.best * _KEPT_POWER * 10))
        kept, cuts = _band_losses(powers, start, end, _KEPT_POWER / event.remaining / allowance, True)
        if event.band and powers.elsewhere.sum() > powers.new.sum():
            event = replace(event, band=None)
        remainders.append(_remainder(event, min(kept * allowance, 1.0), cuts))
    return _with_remainders(after, remainders)


def _with_remainders(clip: Clip, remainders: list[list[Event]]) -> Clip:
    events = [event for parts in remainders for event in parts]
    return clip.changed(events=events, erased=clip.erased + remainders.count([]))


def _allowance(fall: float) -> float:
    """A sound that fell no further than its background did is as audible as before."""
    return min(max(_KEPT_POWER / (0.1 * fall + 1e-12), 1), _KEPT_POWER / _INAUDIBLE)


def _band_losses(powers: EventPowers, start: int, end: int, least: float, may_move: bool) -> Losses:
    """As `_losses`. With `may_move`, sound that has appeared in other bands counts as the event's."""
    old, new = powers.old, powers.new + powers.elsewhere if may_move else powers.new
    had, has = old.sum(), new.sum()
    if not had:
        return 1.0, []
    # Noise that the step added must not pass for what is left of the event.
    if has < least * had or has < min(2 * powers.ambience, 0.01 * min(powers.fall, 1) * had):
        return 0.0, []
    least, scale = min(least, _KEPT_POWER), (end - start) / len(old)
    gone = ((old > 1e-3 * old.max()) & (new < least * old)) | (powers.overall < _INAUDIBLE**2)
    cuts = [(start + round(first * scale), start + round(last * scale)) for first, last in runs(gone, 1.0)]
    return has / had, [(first, last) for first, last in cuts if last - first >= _SHORTEST_CUT]


def _stem_envelope(stem: Stem, sample_rate: int) -> Envelope:
    lead = np.zeros(round(stem.start * FRAME_RATE / sample_rate))
    return np.concatenate([lead, envelope(stem.audio, sample_rate)])


def _remainder(event: Event, kept: float, cuts: list[Span]) -> list[Event]:
    """What is left of an event that has kept this share of its power."""
    if not kept:
        return []
    if abs((left := min(event.remaining * kept, 1.0)) - event.remaining) > 0.1 * event.remaining:
        event = replace(event, remaining=float(f"{left:.2g}"))
    if not cuts:
        return [event]
    edges = [event.onset, *(frame / FRAME_RATE for cut in cuts for frame in cut), event.offset]
    parts = zip(edges[::2], edges[1::2], strict=True)
    return [moved_part(event, a, b, a, b) for a, b in parts if (b - a) * FRAME_RATE >= _SHORTEST_REMAINDER]


@kernel
def _aligned(before: Envelope, after: Envelope, count: int, stretch: float) -> tuple[Envelope, Envelope]:
    """Both envelopes on the new time axis. A stretch of 0 means that nothing has moved at all."""
    old, new = np.zeros(count), np.zeros(count)
    drift = _DRIFT if stretch else 0
    for frame in range(count):
        source = int((frame + 0.5) / stretch) if stretch else frame
        old[frame] = before[source] if source < len(before) else 0.0
        for near in range(max(frame - drift, 0), min(frame + drift + 1, len(after))):
            new[frame] = max(new[frame], after[near])
    return old, new


@kernel
def _is_clear(before: Envelope, after: Envelope, sounding: Counts, start: int, end: int) -> bool:
    """Whether an event is well above its surroundings before the step and after it, or has next to none."""
    own = left = loudest = 0.0
    for frame in range(start, end):
        own, left, loudest = own + before[frame], left + after[frame], max(loudest, before[frame])
    old, new = _surroundings(before, sounding, start, end), _surroundings(after, sounding, start, end)
    return loudest > 5000 * old or (own >= 8 * old * (end - start) and left >= 8 * new * (end - start))


@inlined
def _surroundings(power: Envelope, sounding: Counts, start: int, end: int) -> float:
    """The mean of the nearest unlabelled frames, on the side where that is higher."""
    level = 0.0
    for frame, step in ((start - 1, -1), (end, 1)):
        around, seen, last = 0.0, 0, frame + 100 * _AROUND * step
        while 0 <= frame < len(power) and seen < _AROUND and frame != last:
            if sounding[frame] == 0:
                around, seen = around + power[frame], seen + 1
            frame += step
        level = max(level, around / max(seen, 1))
    return level


@kernel
def _losses(
    before: Envelope, after: Envelope, sounding: Counts, floors: tuple[float, float], span: Span, least: float
) -> Losses:
    """A share under `least` counts as 0. `sounding` is empty for a stem, in which the event is alone."""
    (old_floor, new_floor), (start, end) = floors, span
    in_mix = len(sounding) > 0
    alone, loudest = 0, 0.0
    for frame in range(start, end):
        alone += in_mix and sounding[frame] == 1
        loudest = max(loudest, before[frame])
    # In a mix, the frames at its edges may hold a neighbour that a stretch has moved.
    margin = _DRIFT if in_mix and end - start >= 4 * _DRIFT else 0
    old = new = count = 0.0
    gone = np.zeros(max(end - start, 0), np.bool_)
    for frame in range(start, end):
        audible = before[frame] > max(4 * old_floor, 1e-3 * loudest)
        gone[frame - start] = audible and after[frame] < min(least, _KEPT_POWER) * before[frame]
        if start + margin <= frame < end - margin and (alone < 4 * _DRIFT or sounding[frame] == 1):
            old, new, count = old + before[frame] - old_floor, new + after[frame] - new_floor, count + 1
    cuts = [(start + first, start + last) for first, last in runs(gone, 1.0) if last - first >= _SHORTEST_CUT]
    if old <= 3 * count * old_floor:
        return 1.0, cuts
    # The floor is only an estimate, so a remainder that is small beside both it and the event counts as 0.
    return 0.0 if new < least * old + min(0.5 * count * new_floor, 0.03 * old) else new / old, cuts


@kernel
def _typical(power: Envelope, sounding: Counts) -> float:
    """The median of up to about 64 of the unlabelled frames."""
    free = power[sounding == 0]
    stride = len(free) // 64 + 1
    return float(medians(free[stride - 1 :: stride].copy().reshape(-1, 1))[0])
