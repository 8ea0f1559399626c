"""Transforms that mix in another clip: block mixing, mixup and splicing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator
from pydantic.json_schema import SkipJsonSchema

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.editing import CUT_FADE, Length, OnSpan
from synthkit.augment.stems import scaled
from synthkit.augment.timeline import Piece, fit, rearranged, summed, window, without_span
from synthkit.clip import Clip, to_samples
from synthkit.distributions import Distribution, OrNone, Within, as_distribution, between
from synthkit.errors import SynthkitError
from synthkit.plan import Drawn, Seconds


def _as_clips(value: Any) -> Any:
    # Only the first is looked at, since the sequence may render each clip on demand.
    if value is None or (isinstance(value, Sequence) and value and isinstance(value[0], Clip)):
        return value
    raise ValueError("must be a sequence of clips; a recipe takes them from the clip's own split")


class WithPartner(Transform):
    partners: SkipJsonSchema[Annotated[Sequence[Clip] | None, PlainValidator(_as_clips)]] = Field(
        default=None, exclude=True, repr=False
    )
    """In Python, the clips to draw from. A recipe or a dataset supplies those of the clip's own split."""

    @property
    def _needs_partners(self) -> bool:
        return True

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        places = (
            range(len(self.partners))
            if self.partners
            else context.partner_places or range(len(context.partners))
        )
        if not (count := len(places)):
            raise SynthkitError(f"{self.name} needs other clips: pass `partners=[...]`")
        own = None if self.partners or count == 1 else context.own_index
        partner = places.start + int(rng.random() * (count - (own is not None)))
        return {"partner": partner + (own is not None and partner >= own), **super().draw(rng, context)}

    def partner(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        """Cropped or padded at its end to the clip's length."""
        return fit((self.partners or context.partners)[drawn["partner"]], clip.samples)


class BlockMix(WithPartner):
    """Add another clip whole or, with `block`, two blocks of this one. A class is active where it is in either.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> other = sk.Clip(np.cos(np.arange(16000) / 4), 8000, [sk.Event("hum", 0, 2)])
        >>> step = sk.augment.BlockMix(partners=[other])
        >>> [event.label for event in step(clip, np.random.default_rng(0)).events]
        ['hum', 'beep']
    """

    block: OrNone[Length] = None
    """Seconds, and at most half the clip. The result is the sum of two such blocks that do not overlap."""

    @property
    def _needs_partners(self) -> bool:
        return self.block is None

    @property
    def sets_duration(self) -> bool:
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
    """A weighted sum with another clip. Labels get the same weights, and the scene is the heavier clip's.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> other = sk.Clip(np.cos(np.arange(16000) / 4), 8000, [sk.Event("hum", 0, 2)])
        >>> step = sk.augment.Mixup(weight=0.7, partners=[other])
        >>> {event.label: event.weight for event in step(clip, np.random.default_rng(0)).events}
        {'hum': 0.3, 'beep': 0.7}
    """

    weight: Annotated[Distribution, Within(0, 1)] = as_distribution({"beta": [0.2, 0.2]})
    """The share of the clip's own amplitude; the partner has the rest."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        weight, partner = drawn["weight"], self.partner(clip, drawn, context)
        mixed = summed(_weighted(clip, weight), _weighted(partner, round(1 - weight, 12)), weights_add=True)
        return mixed if weight >= 0.5 else mixed.changed(scene=partner.scene)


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
    """Seconds."""

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        start, end = self.span(clip, drawn)
        fade = min(to_samples(CUT_FADE, clip.sample_rate), (end - start) // 2)
        fade_in, fade_out = fade * (start > 0), fade * (end < clip.samples)
        # The clip fades out under the partner's fade in, and the other way round.
        kept = without_span(clip, start + fade_in, end - fade_out, fade)
        inserted = rearranged(
            self.partner(clip, drawn, context), [Piece(start, end, start, fade_in, fade_out)], clip.samples
        )
        return summed(kept, inserted)
