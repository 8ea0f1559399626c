"""Transforms that cut a clip, move it in time, or mix it with another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PlainValidator
from pydantic.json_schema import SkipJsonSchema

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.stems import scaled
from synthkit.augment.timeline import Piece, fit, rearranged, rotated, summed, window, without_span
from synthkit.clip import Clip, to_samples
from synthkit.distributions import Distribution, OrNone, Within, as_distribution, between, fixed
from synthkit.dsp.jit import inlined
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.plan import Drawn, Seconds

LONGEST: Seconds = 4 * 3600
Length = Annotated[Distribution, Within(0.001, LONGEST)]
CUT_FADE: Seconds = 0.005
"""A cut inside a clip is faded, or its click would mark it."""
_ROUNDING: Seconds = 1e-4
"""About a sample at the lowest rates."""


class OnSpan(Transform):
    keeps_directions = True
    duration: Length
    """The length of the span in seconds."""
    start: OrNone[Annotated[Distribution, Within(0)]] = None
    """The start of the span in seconds. The distribution is truncated to the times at which the span fits. By
    default, anywhere."""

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
            fits = self.start.mass(0, latest)
            start = self.start.at(drawn["place"], high=latest) if fits else self.start.at(0)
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

    sets_duration = True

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
    """Add silence until the clip has a given length. A longer clip is not changed.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Pad(duration=4, before=0.5)
        >>> step(clip, np.random.default_rng(0)).events
        [Event(label='beep', onset=1.5, offset=2.5, weight=1.0)]
    """

    keeps_directions = True
    sets_duration = True
    duration: Length
    """The length of the padded clip in seconds."""
    before: Annotated[Distribution, Within(0, 1)] = fixed(0)
    """The share of the silence that goes before the clip."""

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        return float(max(duration, drawn["duration"]))

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        missing = max(to_samples(drawn["duration"], clip.sample_rate) - clip.samples, 0)
        return window(clip, -to_samples(drawn["before"], missing), clip.samples + missing)


class Shift(Transform):
    """Move the clip and its labels in time. The shift can be any number of samples, even less than a feature frame.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Shift(seconds=1)
        >>> [(event.onset, event.offset) for event in step(clip, np.random.default_rng(0)).events]
        [(0.0, 0.5), (1.5, 2.0)]
    """

    keeps_directions = True
    seconds: Annotated[Distribution, Within(-1e6, 1e6)] = between(-1, 1)
    """The shift in seconds. A positive value moves the sound later."""
    wrap: bool = True
    """Whether audio that leaves one end of the clip comes back at the other end, instead of silence. An event that
    then crosses the edge becomes two events."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        return rotated(clip, to_samples(drawn["seconds"], clip.sample_rate), self.wrap)


class Silence(OnSpan):
    """Replace a span with silence, and remove its labels. An event that continues on both sides becomes two events.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Silence(duration=0.5, start=0.75)
        >>> [(event.onset, event.offset) for event in step(clip, np.random.default_rng(0)).events]
        [(0.5, 0.75), (1.25, 1.5)]
    """

    duration: Length = between(0.1, 1)
    """The length of the span in seconds."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        return without_span(clip, *self.span(clip, drawn), to_samples(CUT_FADE, clip.sample_rate))


def _as_clips(value: Any) -> Any:
    # Only the first is looked at, since the sequence may render each clip on demand.
    if value is None or (isinstance(value, Sequence) and value and isinstance(value[0], Clip)):
        return value
    raise ValueError("must be a sequence of clips; a recipe takes them from the clip's own split")


class WithPartner(Transform):
    keeps_directions = True
    _needs_partners: ClassVar[bool] = True
    partners: SkipJsonSchema[Annotated[Sequence[Clip] | None, PlainValidator(_as_clips)]] = Field(
        default=None, exclude=True, repr=False
    )
    """In Python, the clips to draw from. A recipe or a dataset supplies those of the clip's own split."""

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        among = self.partners or context.partner_places or context.partners
        places = among if isinstance(among, range) else range(len(among))
        if not (count := len(places)):
            raise SynthkitError(f"{self.name} needs other clips: pass `partners=[...]`")
        own = None if self.partners or count == 1 else context.own_index
        partner = places.start + int(rng.random() * (count - (own is not None)))
        return {"partner": partner + (own is not None and partner >= own), **super().draw(rng, context)}

    def partner(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        """The clip that was drawn, cropped or padded at its end to the length of `clip`."""
        return fit((self.partners or context.partners)[drawn["partner"]], clip.samples)


class BlockMix(WithPartner):
    """Add another clip to this one or, with `block`, add two blocks of this clip together. The result has the
    labels of both.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> other = sk.Clip(np.cos(np.arange(16000) / 4), 8000, [sk.Event("hum", 0, 2)])
        >>> step = sk.augment.BlockMix(partners=[other])
        >>> [event.label for event in step(clip, np.random.default_rng(0)).events]
        ['hum', 'beep']
    """

    block: OrNone[Length] = None
    """The length of a block in seconds, and at most half the clip. The result is the sum of two blocks that do not
    overlap."""

    @property
    def _needs_partners(self) -> bool:  # type: ignore[override]
        return self.block is None

    @property
    def sets_duration(self) -> bool:  # type: ignore[override]
        return self.block is not None

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        return float(min(drawn["block"], duration / 2)) if self.block else duration

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        if self.block is None:
            return super().draw(rng, context)
        return {"block": self.block.draw(rng), "places": sorted(rng.random(2).tolist())}

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        if self.block is None:
            return summed(clip, self.partner(clip, drawn, context))
        length = max(min(to_samples(drawn["block"], clip.sample_rate), clip.samples // 2), 1)
        first, second = (int(place * (clip.samples - 2 * length + 1)) for place in drawn["places"])
        return summed(window(clip, first, length), window(clip, second + length, length))


class Mixup(WithPartner):
    """Make a weighted sum of this clip and another. The labels get the same weights, and the scene label is that of
    the clip with more weight.

    Label tables have no weights, so they leave out the events that it has made 25 dB fainter or more.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> other = sk.Clip(np.cos(np.arange(16000) / 4), 8000, [sk.Event("hum", 0, 2)])
        >>> step = sk.augment.Mixup(weight=0.7, partners=[other])
        >>> {event.label: event.weight for event in step(clip, np.random.default_rng(0)).events}
        {'hum': 0.3, 'beep': 0.7}
    """

    weight: Annotated[Distribution, Within(0, 1)] = as_distribution({"beta": [0.2, 0.2]})
    """The factor for this clip's amplitude. The other clip gets 1 minus this."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        weight, partner = drawn["weight"], self.partner(clip, drawn, context)
        mixed = summed(_weighted(clip, weight), _weighted(partner, rest_of(weight)), weights_add=True)
        return mixed if weight >= 0.5 else mixed.changed(scene=partner.scene)


@inlined
def rest_of(weight: float) -> float:
    """The partner's weight in a mixup, without the error of the subtraction."""
    return round(1 - weight, 12)


def _weighted(clip: Clip, weight: float) -> Clip:
    events = [replace(event, weight=event.weight * weight) for event in clip.events if event.weight * weight]
    return scaled(clip, weight).changed(events=events)


class Splice(WithPartner, OnSpan):
    """Replace a span, and its labels, with the same span of another clip.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> other = sk.Clip(np.cos(np.arange(16000) / 4), 8000, [sk.Event("hum", 0, 2)])
        >>> step = sk.augment.Splice(duration=1, start=1, partners=[other])
        >>> [(event.label, round(event.onset, 1)) for event in step(clip, np.random.default_rng(0)).events]
        [('beep', 0.5), ('hum', 1.0)]
    """

    duration: Length = between(1, 5)
    """The length of the span in seconds."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        start, end = self.span(clip, drawn)
        fade = min(to_samples(CUT_FADE, clip.sample_rate), (end - start) // 2)
        fade_in, fade_out = fade * (start > 0), fade * (end < clip.samples)
        # The clip fades out under the partner's fade in, and the other way round.
        kept = without_span(clip, start + fade_in, end - fade_out, fade)
        piece = Piece(start, end, start, fade_in, fade_out)
        return summed(kept, rearranged(self.partner(clip, drawn, context), [piece], clip.samples))
