"""From a plan to a clip. Nothing is drawn here."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np

from synthkit.augment import Context
from synthkit.augment.stems import CEILING, below_full_scale
from synthkit.clip import Audio, Clip, Event, Stem, to_samples
from synthkit.dsp.loudness import Meter, loudness
from synthkit.dsp.mix import add_into, peak
from synthkit.formats.audio import with_channels
from synthkit.plan import EventPlan, Plan
from synthkit.recipe import Recipe
from synthkit.rooms.pool import response_for
from synthkit.scenes.backgrounds import layer_audio
from synthkit.scenes.dry import Span, dry_event
from synthkit.scenes.levels import BackgroundLevels
from synthkit.scenes.supply import Supply

KeptStems = Literal["none", "foreground", "all"]

_MOST_MIXES = 3
_HEADROOM = 0.99
_KEPT_EVENTS = 48
"""Events held for a second mix. A clip with more renders them again, so that memory stays bounded."""


class _Layer(NamedTuple):
    label: str
    audio: Audio
    meter: Meter
    gain: float

    def scaled(self, scale: float) -> Audio:
        return self.audio * np.float32(self.gain * scale)


class _Heard(NamedTuple):
    """An event in its room, before its level is set."""

    audio: Audio
    extent: Meter
    """Without the room's tail."""
    spans: list[Span]


class Renderer:
    def __init__(self, recipe: Recipe, catalog: Supply, context: Context) -> None:
        self._recipe, self._catalog, self._context = recipe, catalog, context

    def render(self, plan: Plan, stems: KeptStems = "none", length: int = 0, may_clip: bool = False) -> Clip:
        """The clip before its `steps`. A greater `length` in samples lets the background and the room go on."""
        rate, samples = plan.sample_rate, to_samples(plan.duration, plan.sample_rate)
        length = max(length, samples)
        layers = []
        for layer in plan.backgrounds:
            audio = layer_audio(layer, self._catalog, rate, plan.channels, length)
            meter = Meter(audio, rate, samples)
            layers.append(_Layer(layer.label, audio, meter, meter.gain_to(layer.loudness)))
        heard = lru_cache(_KEPT_EVENTS)(partial(self._heard, plan, length))
        if may_clip:
            return _mixed(plan, layers, heard, stems, length, 1.0)
        # Loudness ignores what is under -70 LUFS, so scaling a loud mix down would change its SNRs by up to
        # a decibel. It is mixed again instead, with the events' levels set at the new scale.
        scale = 1.0
        for _ in range(_MOST_MIXES - 1):
            clip = _mixed(plan, layers, heard, stems, length, scale)
            if (highest := peak(clip.audio)) <= CEILING:
                return clip
            scale *= CEILING / highest * _HEADROOM
        return below_full_scale(_mixed(plan, layers, heard, stems, length, scale))

    def _heard(self, plan: Plan, length: int, number: int) -> _Heard | None:
        event, rate = plan.events[number], plan.sample_rate
        source = self._catalog.source(event.source)
        pool = self._recipe.scenes[plan.scene].events[event.pool] if event.steps else None
        if not (dry := dry_event(event, source, pool, self._recipe.labels, rate, self._context)):
            return None
        audio = dry.audio
        if plan.room:
            response = response_for(plan.room, event.position, self._context.catalog, rate, plan.channels)
            audio = response.convolve(audio, length - to_samples(event.onset, rate))
        audio = with_channels(audio, plan.channels)
        return _Heard(audio, Meter(audio, rate, dry.audio.shape[1]), dry.spans)


def _mixed(
    plan: Plan,
    layers: list[_Layer],
    heard: Callable[[int], _Heard | None],
    stems: KeptStems,
    length: int,
    scale: float,
) -> Clip:
    rate = plan.sample_rate
    kept = [Stem("background", each.label, 0, each.scaled(scale)) for each in layers if stems == "all"]
    mix = layers[0].scaled(scale) if layers else np.zeros((plan.channels, length), np.float32)
    for layer in layers[1:]:
        add_into(mix, layer.audio, 0, layer.gain * scale)
    background = mix[:, : to_samples(plan.duration, rate)]
    level = (
        layers[0].meter.loudness(layers[0].gain * scale) if len(layers) == 1 else loudness(background, rate)
    )
    levels = BackgroundLevels(plan, background, level, scale)

    placed: list[EventPlan] = []
    labels: list[Event] = []
    for number, event in enumerate(plan.events):
        if not (sound := heard(number)) or not (gain := levels.gain_for(event, sound.extent)):
            continue
        start, origin = to_samples(event.onset, rate), len(placed)
        add_into(mix, sound.audio, start, gain)
        if stems != "none":
            kept.append(Stem("foreground", event.label, start, sound.audio * np.float32(gain), origin))
        for label, onset, offset in sound.spans:
            onset, offset = event.onset + onset, min(event.onset + offset, plan.duration)
            if onset < offset:
                labels.append(Event(label, onset, offset, origin=origin))
        placed.append(event)

    labels.sort(key=lambda label: label.onset)
    erased = len(plan.events) - len(placed)
    rendered = replace(plan, events=tuple(placed)) if erased else plan
    return Clip(mix, rate, labels, plan.scene, stems=kept, gain=scale, erased=erased, plan=rendered)
