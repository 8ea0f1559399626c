"""Moving time. A transform says once which pieces go where, and audio, events and stems follow."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from synthkit.augment.frames import moved_part
from synthkit.augment.stems import each_stem
from synthkit.clip import Audio, Clip, Event, Mark, Stem, Supervision
from synthkit.dsp.jit import inlined, kernel
from synthkit.errors import SynthkitError
from synthkit.plan import Seconds

__all__ = [
    "Piece",
    "fit",
    "rearranged",
    "rescaled",
    "reversed_clip",
    "rotated",
    "summed",
    "window",
    "without_span",
]


class Piece(NamedTuple):
    """Samples `start` to `end` of the old clip, which begin at `to` in the new one."""

    start: int
    end: int
    to: int
    fade_in: int = 0
    fade_out: int = 0


def rearranged(clip: Clip, pieces: Sequence[Piece], samples: int) -> Clip:
    """A clip of `samples` made of pieces in order, which do not overlap there, with silence between them."""
    rate = clip.sample_rate
    pieces = [piece for piece in pieces if piece.start < piece.end]
    events, unreviewed, marks = [], [], []
    for start, end, to, _, _ in pieces:
        first, last, shift = start / rate, end / rate, (to - start) / rate
        for event in clip.events:
            if not shift and first <= event.onset and event.offset <= last:
                events.append(event)
            elif event.offset > first and event.onset < last:
                low, high, onset, offset = moved_span(
                    event.onset, event.offset, start, end, to, rate, samples
                )
                if low < high:
                    events.append(moved_part(event, low, high, onset, offset))
        for onset, offset in clip.unreviewed:
            if onset < last and first < offset:
                unreviewed.append((max(onset, first) + shift, min(offset, last) + shift))
        for mark in clip.marks:
            onset, offset = max(mark.onset, first), min(mark.offset, last)
            if onset < offset or first <= mark.onset < last:
                marks.append(
                    mark._replace(onset=onset - first + to / rate, offset=offset - first + to / rate)
                )

    def follow(stem: Stem) -> tuple[Audio, int]:
        inside = [piece for piece in pieces if piece.start < stem.end and stem.start < piece.end]
        low = min((max(piece.start, stem.start) - piece.start + piece.to for piece in inside), default=0)
        high = max((min(piece.end, stem.end) - piece.start + piece.to for piece in inside), default=0)
        return _assembled(stem.audio, stem.start, inside, low, high), low

    audio = _assembled(clip.audio, 0, pieces, 0, samples)
    stems = clip.stems and each_stem(clip.stems, follow)
    return clip.changed(audio=audio, events=events, unreviewed=unreviewed, stems=stems, marks=marks)


@inlined
def moved_span(
    onset: Seconds, offset: Seconds, start: int, end: int, to: int, rate: int, samples: int
) -> tuple[Seconds, Seconds, Seconds, Seconds]:
    """The part of a label that lies in a piece, and its times in the new clip. Less than a sample is no part."""
    first, last, shift, shortest = start / rate, end / rate, (to - start) / rate, 0.999 / rate
    if start >= end or offset - shortest < first or onset + shortest > last:
        return 0.0, 0.0, 0.0, 0.0
    low, high = onset if onset > first else first, offset if offset < last else last
    onset, offset = onset + shift if onset > first else to / rate, high + shift
    return low, high, onset, offset if offset < samples / rate else samples / rate


def _assembled(audio: Audio, origin: int, pieces: Sequence[Piece], low: int, high: int) -> Audio:
    """Samples `low` to `high` of the new clip, from audio that began at `origin` in the old one."""
    out = np.empty((len(audio), high - low), np.float32)
    done = 0
    for start, end, to, fade_in, fade_out in pieces:
        first, last = max(start, origin), min(end, origin + audio.shape[1])
        at = first - start + to - low
        if done < at:
            out[:, done:at] = 0
        done = at + last - first
        out[:, at:done] = audio[:, first - origin : last - origin]
        if fade_in or fade_out:
            _fade_cuts(out, at, done, to - low, to - low + end - start, fade_in, fade_out)
    if done < high - low:
        out[:, done:] = 0
    return out


@kernel
def _fade_cuts(out: Audio, first: int, last: int, start: int, end: int, fade_in: int, fade_out: int) -> None:
    """Fade a piece that lies from `start` to `end`, of which `out` has `first` to `last`."""
    for channel in range(len(out)):
        for at in range(first, min(start + fade_in, last)):
            out[channel, at] *= _equal_power((at - start + 0.5) / fade_in)
        for at in range(max(end - fade_out, first), last):
            out[channel, at] *= _equal_power((end - at - 0.5) / fade_out)


@inlined
def _equal_power(share: float) -> float:
    return math.sqrt(share * share * (3 - 2 * share))


def window(clip: Clip, start: int, samples: int) -> Clip:
    """`samples` of the clip from `start`, with silence wherever that lies outside it."""
    if start == 0 and samples == clip.samples:
        return clip
    piece = Piece(max(start, 0), min(start + samples, clip.samples), max(-start, 0))
    return rearranged(clip, [piece], samples)


@inlined
def shift_pieces(shift: int, samples: int, wrap: bool) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """The two pieces, as `(start, end, to)`, of a clip that is later by `shift` samples. One may be empty."""
    if wrap:
        cut = samples - shift % samples
        return (cut, samples, 0), (0, cut, samples - cut)
    shift = min(max(shift, -samples), samples)
    return (0, 0, 0), (max(-shift, 0), min(samples - shift, samples), max(shift, 0))


def rotated(clip: Clip, shift: int, wrap: bool = True) -> Clip:
    """Later by `shift` samples. What leaves one end enters at the other or, without `wrap`, silence does."""
    first, second = shift_pieces(shift, samples := clip.audio.shape[1], wrap)
    return rearranged(clip, [Piece(*first), Piece(*second)], samples)


def without_span(clip: Clip, start: int, end: int, fade: int) -> Clip:
    """Silent from `start` to `end`, with a fade of so many samples on the outside of each cut."""
    if start >= end:
        return clip
    return rearranged(clip, [Piece(0, start, 0, 0, fade), Piece(end, clip.samples, end, fade)], clip.samples)


def fit(clip: Clip, samples: int) -> Clip:
    """Cropped, or padded with silence, at its end."""
    return window(clip, 0, samples)


def reversed_clip(clip: Clip) -> Clip:
    """Played backwards."""
    end = clip.duration
    return clip.changed(
        audio=clip.audio[:, ::-1].copy(),
        events=[
            moved_part(e, e.offset, e.onset, max(end - e.offset, 0.0), end - e.onset)
            for e in reversed(clip.events)
        ],
        unreviewed=[(end - offset, end - onset) for onset, offset in reversed(clip.unreviewed)],
        marks=[m._replace(onset=end - m.offset, offset=end - m.onset) for m in reversed(clip.marks)],
        stems=each_stem(clip.stems, lambda stem: (stem.audio[:, ::-1].copy(), clip.samples - stem.end)),
    )


def rescaled(clip: Clip, audio: Audio, stems: Sequence[Stem], ratio: float = 1.0) -> Clip:
    """With audio that is the clip's own at another pace, and at `ratio` times its frequencies."""
    factor, duration = audio.shape[1] / clip.samples, audio.shape[1] / clip.sample_rate
    events = [
        e.moved(e.onset * factor, min(e.offset * factor, duration))
        for e in clip.events
        if e.onset * factor < duration
    ]
    if ratio != 1:
        events = [replace(e, band=(e.band[0] * ratio, e.band[1] * ratio)) if e.band else e for e in events]
    unreviewed = [(onset * factor, offset * factor) for onset, offset in clip.unreviewed]
    marks = [
        Mark(m.onset * factor, min(m.offset * factor, duration), m.note, m.stretch * factor, m.ratio * ratio)
        for m in clip.marks
    ]
    return clip.changed(audio=audio, events=events, stems=stems, unreviewed=unreviewed, marks=marks)


_WEAKEST_FIRST: tuple[Supervision, ...] = ("none", "weak", "strong")


def summed(clip: Clip, other: Clip, *, weights_add: bool = False) -> Clip:
    """Two clips of one length, added. The result has the weaker supervision of the two.

    Its labels are the union. With `weights_add`, the soft targets of a class that is in both are summed.
    """
    if (other.sample_rate, other.channels) != (clip.sample_rate, clip.channels):
        raise SynthkitError(
            f"cannot mix a clip of {clip.channels} channel(s) at {clip.sample_rate} Hz "
            f"with one of {other.channels} at {other.sample_rate} Hz"
        )
    if other.array != clip.array:
        raise SynthkitError(
            f"cannot mix a clip whose array is {clip.array} with one whose array is {other.array}"
        )
    sources: list[Event | Stem] = [*clip.events, *clip.stems]
    taken = [each.origin + 1 for each in sources if each.origin is not None]
    first_free = max([len(clip.plan.events) if clip.plan else 0, *taken])
    layers = max((event.layer + 1 for event in clip.events), default=0) if weights_add else 0

    def renumbered(origin: int | None) -> int | None:
        return None if origin is None else first_free + origin

    joining = (replace(e, origin=renumbered(e.origin), layer=layers + e.layer) for e in other.events)
    stems = list(clip.stems)
    if stems or other.stems:
        stems = stems or [Stem("residual", "clip", 0, clip.audio)]
        added = other.stems or [Stem("residual", "partner", 0, other.audio)]
        stems += [replace(stem, origin=renumbered(stem.origin)) for stem in added]
    return clip.changed(
        audio=clip.audio + other.audio,
        events=sorted([*clip.events, *joining], key=lambda event: event.onset),
        unreviewed=[*clip.unreviewed, *other.unreviewed],
        marks=[*clip.marks, *other.marks],
        supervision=min(clip.supervision, other.supervision, key=_WEAKEST_FIRST.index),
        stems=stems,
    )
