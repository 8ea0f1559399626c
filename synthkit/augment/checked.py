"""Holding the user's own steps to their word: the audio is checked after each, and the labels put right."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from synthkit.augment.erasure import without_erased_by_unknown
from synthkit.augment.stems import filtered, with_residual
from synthkit.augment.timeline import Piece, rearranged, reversed_clip, window
from synthkit.augment.timing import Move, agreement, find_move
from synthkit.clip import Audio, Clip, Event, to_samples
from synthkit.dsp.activity import FRAME_RATE, frame_energy
from synthkit.dsp.mix import peak
from synthkit.errors import SynthkitError
from synthkit.plan import Seconds

_CERTAIN = 0.6
"""The agreement with which a move is followed."""
SMEAR: Seconds = 0.1
"""A room can make a sound seem so much later than it starts."""


def processed(clip: Clip, process: Callable[[Audio], Audio], linear: bool, name: str) -> Clip:
    """After a step that gives only audio."""

    def checked(audio: Audio) -> Audio:
        view = audio.view()
        view.flags.writeable = False
        result = np.array(process(view), np.float32, order="C", ndmin=2)
        if result.shape != audio.shape:
            raise SynthkitError(
                f"the step {name!r} turned audio shaped {audio.shape} into {result.shape}; "
                "labels can only follow a change of length if the transform defines `apply`"
            )
        _refuse_not_finite(result, name)
        return result

    if linear:
        return _with_true_labels(clip, filtered(clip, checked, clip.samples, may_erase=False), name)
    return _with_true_labels(clip, clip.changed(audio=checked(clip.audio)), name)


def applied(before: Clip, after: object, name: str) -> Clip:
    """After a step that gives a whole clip. Where it has moved labels, their new times are taken on trust."""
    if not isinstance(after, Clip):
        raise SynthkitError(f"the step {name!r} must return a Clip from `apply`, not {type(after).__name__}")
    after = after.changed(audio=np.ascontiguousarray(np.atleast_2d(after.audio), np.float32))
    _refuse_not_finite(after.audio, name)
    if after.events == before.events:
        return _with_true_labels(before, after, name)
    return without_erased_by_unknown(before, after, _origins(before, after))


def _refuse_not_finite(audio: Audio, name: str) -> None:
    if not np.isfinite(peak(audio)):
        raise SynthkitError(f"the step {name!r} gave NaN or infinite samples")


def _origins(before: Clip, after: Clip) -> list[Event | None]:
    """Each event as it was: itself if it is unchanged, or else the only one that it can be."""
    unchanged, new = set(before.events), set(after.events)
    gone: dict[tuple[str, int | None], list[Event]] = {}
    for event in before.events:
        if event not in new:
            gone.setdefault((event.label, event.origin), []).append(event)
    counts = Counter((event.label, event.origin) for event in after.events if event not in unchanged)

    def origin(event: Event) -> Event | None:
        if event in unchanged:
            return event
        olds = gone.get(key := (event.label, event.origin), [])
        # One of another length may have been cut, and then its frames no longer pair up.
        scale = (event.offset - event.onset) / (olds[0].offset - olds[0].onset) if olds else 0
        is_whole = math.isclose(scale, 1, rel_tol=0.01)
        return olds[0] if len(olds) == counts[key] == 1 and is_whole else None

    return [origin(event) for event in after.events]


def _with_true_labels(before: Clip, after: Clip, name: str) -> Clip:
    """`after` still has the labels of `before`."""
    has_own_stems = after.stems is not before.stems
    is_timed = (before.events and before.supervision == "strong") or before.marks or before.unreviewed
    if is_timed and (move := find_move(before, after)) and (moved := _followed(before, after, move, name)):
        before = moved
        events = moved.events if moved.supervision == "strong" else after.events
        after = after.changed(events=events, marks=moved.marks, unreviewed=moved.unreviewed)
    if not has_own_stems and after.audio.shape == before.audio.shape:
        after = after.changed(stems=with_residual(before, after.audio, name).stems)
    return without_erased_by_unknown(before, after, before.events)


def _followed(before: Clip, after: Clip, move: Move, name: str) -> Clip | None:
    """`before`, moved as the step has moved it. None if that is not certain, and its labels hold anyway."""
    if move.factor == 1:
        clip = reversed_clip(before) if move.is_reversed else before
        delay, samples = _exact_delay(clip, after, move.delay), to_samples(after.duration, clip.sample_rate)
        candidates = [window(clip, -delay, samples)]
        if samples == clip.samples and (turn := delay % samples):
            pieces = [Piece(samples - turn, samples, 0), Piece(0, samples - turn, turn)]
            candidates.append(rearranged(clip, pieces, samples))
        scores = [agreement(each, after) for each in candidates]
        best = candidates[scores.index(max(scores))]
        # If a part has gone elsewhere, a second move is left to find.
        if max(scores) > _CERTAIN and not find_move(best, after):
            return best
    if move.of_labels(before, after.duration) <= SMEAR:
        return None
    raise SynthkitError(
        f"the step {name!r} has {move}, and left the labels where they were. Move time with a built-in step, "
        "such as `shift` or `time_stretch`, or with a transform whose `apply` moves the events too"
    )


def _exact_delay(before: Clip, after: Clip, delay: Seconds) -> int:
    """In samples: within a frame of `delay`, where the waveform around the sharpest change fits best."""
    rough, reach = to_samples(delay, before.sample_rate), before.sample_rate // FRAME_RATE
    first, last = max(reach - rough, 0), min(before.samples, after.samples - rough - reach)
    if after.sample_rate != before.sample_rate or last - first < reach:
        return rough
    energy = frame_energy(before.audio[:1, first:last], float(reach))
    centre = first + reach * int(np.abs(np.diff(energy, prepend=energy[0])).argmax())
    first, last = max(centre - 10 * reach, first), min(centre + 10 * reach, last)
    old = before.audio[0, first:last].astype(np.float64)
    new = after.audio[0, first + rough - reach : last + rough + reach].astype(np.float64)
    fits = np.correlate(new, old) ** 2 / (np.correlate(new**2, np.ones(len(old))) + 1e-300)
    return rough - reach + int(fits.argmax()) if fits.any() else rough
