"""Transforms that edit the timeline: crop, pad, shift and silence."""

from typing import Annotated

import numpy as np

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.timeline import Piece, rearranged, window, without_span
from synthkit.clip import Clip, to_samples
from synthkit.distributions import Distribution, OrNone, Value, Within, between, fixed
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.plan import Drawn, Seconds

LONGEST: Seconds = 4 * 3600
Length = Annotated[Distribution, Within(0.001, LONGEST)]
CUT_FADE: Seconds = 0.005
"""A cut inside a clip is faded, or its click would mark it."""
_ROUNDING: Seconds = 1e-4
"""About a sample at the lowest rates."""


class OnSpan(Transform):
    duration: Length
    """Seconds."""
    start: OrNone[Annotated[Distribution, Within(0)]] = None
    """Seconds, truncated to where the span fits. By default anywhere."""

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        # A fraction, since the clip's length is not known until earlier steps have been applied.
        return {"duration": self.duration.draw(rng), "place": rng.random()}

    def span(self, clip: Clip, drawn: Drawn) -> tuple[int, int]:
        """The first sample and the end. A `start` at which the span cannot fit cuts it short."""
        rate = clip.sample_rate
        length = min(max(to_samples(drawn["duration"], rate), 1), clip.samples)
        room = clip.samples - length
        if self.start is None:
            first = int(drawn["place"] * (room + 1))
        else:
            latest = (room + 0.49) / rate
            start = (
                self.start.at(drawn["place"], high=latest) if self.start.mass(0, latest) else self.start.at(0)
            )
            first = min(to_samples(start, rate), clip.samples)
        return first, min(first + length, clip.samples)


class Crop(OnSpan):
    """Keep a span of the clip. An event that is cut keeps its remaining part. A shorter clip stays whole.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Crop(duration=1, start=1)
        >>> step(clip, np.random.default_rng(0)).events
        [Event(label='beep', onset=0.0, offset=0.5, weight=1.0)]
    """

    @property
    def sets_duration(self) -> bool:
        return True

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        kept = float(min(duration, drawn["duration"]))
        if self.start is None or self.start.mass(0, duration - kept):
            return kept
        return min(kept, max(duration - self.start.at(0), 0.0))

    def _check_duration(self, shortest: Seconds, key: Key) -> None:
        if self.start and shortest - (start := self.start.at(0)) < _ROUNDING:
            cause = f"is {start:g} s at the earliest, and a clip can end at {shortest:g} s before this step"
            raise SettingError((*key, "start"), cause)

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        start, end = self.span(clip, drawn)
        if start == end:
            raise SynthkitError(f"crop: `start` is never before the end of a clip of {clip.duration:g} s")
        return window(clip, start, end - start)


class Pad(Transform):
    """Add silence up to a duration. A longer clip stays as it is.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Pad(duration=4, before=0.5)
        >>> step(clip, np.random.default_rng(0)).events
        [Event(label='beep', onset=1.5, offset=2.5, weight=1.0)]
    """

    duration: Length
    """Seconds."""
    before: Annotated[Distribution, Within(0, 1)] = fixed(0)
    """The share of the silence that goes before the clip."""

    @property
    def sets_duration(self) -> bool:
        return True

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        return float(max(duration, drawn["duration"]))

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        missing = max(to_samples(drawn["duration"], clip.sample_rate) - clip.samples, 0)
        return window(clip, -to_samples(drawn["before"], missing), clip.samples + missing)


class Shift(Transform):
    """Move the clip in time by any number of samples, so also by less than a feature frame.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Shift(seconds=1)
        >>> [(event.onset, event.offset) for event in step(clip, np.random.default_rng(0)).events]
        [(0.0, 0.5), (1.5, 2.0)]
    """

    seconds: Value = between(-1, 1)
    """Above 0 is later."""
    wrap: bool = True
    """What leaves one end enters at the other, and an event across the edge becomes two. Else silence enters."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        shift, samples = to_samples(drawn["seconds"], clip.sample_rate), clip.samples
        if not self.wrap:
            return window(clip, -shift, samples)
        shift %= samples
        return rearranged(
            clip, [Piece(samples - shift, samples, 0), Piece(0, samples - shift, shift)], samples
        )


class Silence(OnSpan):
    """Silence a span, and take its labels away. An event around it becomes two.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Silence(duration=0.5, start=0.75)
        >>> [(event.onset, event.offset) for event in step(clip, np.random.default_rng(0)).events]
        [(0.5, 0.75), (1.25, 1.5)]
    """

    duration: Length = between(0.1, 1)
    """Seconds."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        return without_span(clip, *self.span(clip, drawn), to_samples(CUT_FADE, clip.sample_rate))
