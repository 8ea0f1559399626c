"""From a plan to a clip with its labels. Nothing is drawn here."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Literal, NamedTuple, Protocol

import numpy as np

from synthkit.augment import Context
from synthkit.augment.stems import CEILING, below_full_scale
from synthkit.augment.timeline import fit
from synthkit.banks.isolation import without_ambience
from synthkit.banks.sources import Source
from synthkit.clip import (
    ERASED,
    Audio,
    Clip,
    Event,
    Stem,
    joined_direction,
    merge_attributes,
    to_gain,
    to_samples,
)
from synthkit.dsp.activity import FRAME_RATE, Envelope, active_spans, envelope
from synthkit.dsp.band_snr import background_spectrum, band_ratio, event_spectrum, power_within
from synthkit.dsp.diffuse import diffuse_recording, diffused
from synthkit.dsp.loudness import Meter, loudness, rms
from synthkit.dsp.mix import LOOP_CROSSFADE, add_into, fade, looped, peak
from synthkit.dsp.noise import continued, noise
from synthkit.dsp.panning import with_direct_sound
from synthkit.dsp.stretch import pitch_ratio, warp
from synthkit.errors import SynthkitError
from synthkit.formats.audio import fitted, with_channels
from synthkit.plan import BackgroundPlan, EventPlan, Plan, Seconds, SourceRef, Trajectory
from synthkit.recipe import Recipe
from synthkit.recipe.labels import LabelSettings
from synthkit.rooms import ROOMS, RenderContext, SpatialRoom


class Readable(Protocol):
    def read(self, start: Seconds, samples: int, sample_rate: int, channels: int = 1) -> Audio: ...

    def powers(self, start: Seconds, duration: Seconds) -> Envelope:
        """Before resampling, to tell whether that has erased the sound."""


class SourceProvider(Protocol):
    def source(self, ref: SourceRef) -> Readable: ...


Span = tuple[str, Seconds, Seconds]

_UNLABELLED = ""
"""Stands for a distractor's label while its steps are applied, to tell whether it survives them."""


def _warped(event: EventPlan, source: Readable, rate: int) -> Audio:
    """The excerpt after pitch and stretch, in an array of its own."""
    audio = source.read(event.source_time, to_samples(event.source_duration, rate), rate)
    if event.loop_to:
        audio = looped(audio, to_samples(event.loop_to, rate), to_samples(LOOP_CROSSFADE, rate))
    if event.pitch or event.stretch != 1:
        return warp(audio, rate, event.stretch, pitch_ratio(event.pitch))[0]
    return audio.copy()


def _spans(event: EventPlan, power: Envelope, duration: Seconds, rules: LabelSettings) -> list[Span]:
    own = [] if event.labelling == "inner" else [(0.0, duration)]
    if event.calls == ():
        return []
    if event.labelling == "activity":
        if event.calls:
            # The source's ambience counts as silence.
            kept, scale = np.zeros(len(power)), event.stretch * FRAME_RATE
            for onset, offset in event.calls:
                frames = slice(round(onset * scale), max(round(offset * scale), round(onset * scale) + 1))
                kept[frames] = power[frames]
            power = kept
        own = active_spans(power, rules.threshold, rules.min_gap)
    label = _UNLABELLED if event.labelling == "none" else event.label
    spans = [(label, onset, offset) for onset, offset in own]
    for other, start, end in event.co_labels:
        # The further labels of a whole file have no times of their own.
        times = [(start * event.stretch, end * event.stretch)] if event.source.region else own
        spans += [(other, onset, offset) for onset, offset in times]
    return [(name, onset, min(offset, duration)) for name, onset, offset in spans if onset < duration]


KeptStems = Literal["none", "foreground", "all"]

_MOST_MIXES = 3
_HEADROOM = 0.99
_KEPT_EVENTS = 48
"""Events held for a second mix. A clip with more renders them again, so that memory stays bounded."""


class _Track(NamedTuple):
    """A background layer, or an event in its room, before its level is set."""

    audio: Audio
    meter: Meter
    """It leaves out the room's tail, and what a layer has past the plan's end."""
    spans: list[Span]
    """Its labels, timed from its own start."""


_Events = Callable[[int], _Track | None]


class Renderer:
    def __init__(self, recipe: Recipe, catalog: SourceProvider, context: Context) -> None:
        self._recipe, self._catalog, self._context = recipe, catalog, context

    def render(self, plan: Plan, stems: KeptStems = "none", length: int = 0, may_clip: bool = False) -> Clip:
        """The clip before its `steps`. A greater `length` in samples lets the background and the room go on."""
        length = max(length, to_samples(plan.duration, plan.sample_rate))
        layers = [self._background(plan, length, layer) for layer in plan.backgrounds]
        events = lru_cache(_KEPT_EVENTS)(partial(self._event, plan, length))
        mixed = partial(_mixed, plan, layers, events, stems, length)
        # Loudness ignores what is under -70 LUFS, so scaling a loud mix down would change its SNRs by up to
        # a decibel. It is mixed again instead, with the events' levels set at the new scale.
        scale = 1.0
        for _ in range(_MOST_MIXES - 1):
            clip = mixed(scale)
            if may_clip or (highest := peak(clip.audio)) <= CEILING:
                return clip
            scale *= CEILING / highest * _HEADROOM
        return below_full_scale(mixed(scale))

    def _background(self, plan: Plan, length: int, layer: BackgroundPlan) -> _Track:
        rate, channels = plan.sample_rate, plan.channels
        if drawn := layer.noise:
            audio = noise(drawn.colour, rate, drawn.seed, drawn.position, channels, length)
            audio = diffused(audio, plan.array, rate) if plan.array else audio
        else:
            assert layer.source
            count = to_samples(layer.source_duration, rate)
            audio = self._catalog.source(layer.source).read(layer.source_time, count, rate, channels)
            if count < length and layer.continued is not None:
                audio, count = continued(audio, length, rate, layer.continued, layer.loop_phase), length
            elif count < length:
                audio = looped(audio, length, to_samples(LOOP_CROSSFADE, rate), layer.loop_phase)
            if plan.array:
                audio = diffuse_recording(audio, plan.array, rate, count)
            audio = with_channels(audio, channels)
        return _Track(audio, Meter(audio, rate, to_samples(plan.duration, rate)), [])

    def _event(self, plan: Plan, length: int, number: int) -> _Track | None:
        """None if pitch, resampling or a step has erased it."""
        event, rate = plan.events[number], plan.sample_rate
        source, samples = self._catalog.source(event.source), to_samples(event.duration, rate)
        if event.isolated and isinstance(source, Source):
            source = without_ambience(source)
        audio, fade_out = _warped(event, source, rate), to_samples(event.fade_out, rate)
        if not event.steps:
            audio = fitted(audio, samples)
        fade(audio, min(to_samples(event.fade_in, rate), audio.shape[1]), min(fade_out, audio.shape[1]))
        power = envelope(audio, rate)
        # The sum of its envelope, if nothing of the excerpt were lost.
        recorded = float(source.powers(event.source_time, event.source_duration).sum())
        recorded *= event.stretch * (event.loop_to / event.source_duration or 1)
        if not power.sum() > recorded * to_gain(ERASED) ** 2:
            return None
        spans = _spans(event, power, audio.shape[1] / rate, self._recipe.labels.of(event.label))
        if event.steps:
            chain = self._recipe.scenes[plan.scene].events[event.pool].chain
            alone = Clip(audio, rate, [Event(*span) for span in spans], isolated=event.calls is None)
            alone = fit(chain.replay(alone, event.steps, self._context), samples)
            audio, spans = alone.audio.copy(), [(e.label, e.onset, e.offset) for e in alone.events]
            # A step may have left noise or a tail running at the end.
            fade(audio, 0, fade_out)
        if not spans:
            return None
        if plan.room or plan.array:
            audio = self._in_room(audio, plan, event, length - to_samples(event.onset, rate))
        audio = with_channels(audio, plan.channels)
        return _Track(audio, Meter(audio, rate, samples), [span for span in spans if span[0] != _UNLABELLED])

    def _in_room(self, dry: Audio, plan: Plan, event: EventPlan, samples: int) -> Audio:
        context = RenderContext(plan.sample_rate, plan.channels, self._context.catalog)
        room, position = ROOMS.named(plan.room.kind) if plan.room else None, event.position
        if not (plan.array or isinstance(position, Trajectory)):
            assert room and plan.room
            return room.render(dry, plan.room, position, context, samples)
        if not (
            plan.array and isinstance(position, Trajectory) and issubclass(room or SpatialRoom, SpatialRoom)
        ):
            raise SynthkitError(
                f"the plan {plan.id} is damaged: its array, its room and its positions do not agree"
            )
        if plan.room and room and issubclass(room, SpatialRoom):
            return room.render_path(dry, plan.room, position, plan.array, context, samples)
        return with_direct_sound(None, dry, plan.array, position, plan.sample_rate, samples)


def _mixed(
    plan: Plan, layers: list[_Track], events: _Events, stems: KeptStems, length: int, scale: float
) -> Clip:
    """The whole clip has the factor `scale`."""
    rate, shift = plan.sample_rate, 20 * math.log10(scale)
    pairs = list(zip(plan.backgrounds, layers, strict=True))
    gains = [track.meter.gain_to(layer.loudness) * scale for layer, track in pairs]
    mix = layers[0].audio * np.float32(gains[0]) if layers else np.zeros((plan.channels, length), np.float32)
    kept = []
    for number, (layer, track) in enumerate(pairs):
        if number:
            add_into(mix, track.audio, 0, gains[number])
        if stems == "all":
            kept.append(Stem("background", layer.label, 0, track.audio * np.float32(gains[number])))

    # Events are measured against the background as it is before any of them joins the mix.
    background = mix[:, : to_samples(plan.duration, rate)]
    level = layers[0].meter.loudness(gains[0]) if len(layers) == 1 else loudness(background, rate)
    level = level if math.isfinite(level) else plan.background_loudness + shift
    bands = {event.snr_band for event in plan.events if event.level_by == "rms"}
    band_levels = {band: rms(background, rate, band) for band in bands}
    spectrum = background_spectrum(background) if any(e.level_by == "band" for e in plan.events) else None

    def gain_for(event: EventPlan, meter: Meter, spans: list[Span]) -> float:
        """The factor that gives the event its level; 0 if there is nothing of it to measure."""
        if event.level_by == "gain":
            return to_gain(event.level + shift)
        if event.level_by == "band" and spectrum is not None:
            sound = event_spectrum(meter.audio, rate, (span[1:] for span in spans))
            if (
                event.snr_band
                and power_within(sound, rate, event.snr_band) <= sound.sum() * to_gain(ERASED) ** 2
            ):
                return 0.0
            ratio = band_ratio(sound, spectrum, rate, event.snr_band)
            return to_gain(event.level) / math.sqrt(ratio) if ratio > 0 else 0.0
        if event.level_by != "rms":
            return meter.gain_to(event.level + (shift if event.level_by == "absolute" else level))
        own = rms(meter.audio, rate, event.snr_band)
        if own <= rms(meter.audio, rate) * to_gain(ERASED):
            return 0.0
        return to_gain(event.level) * band_levels[event.snr_band] / own

    placed: list[EventPlan] = []
    labels: list[Event] = []
    for number, event in enumerate(plan.events):
        if not (wet := events(number)) or not (gain := gain_for(event, wet.meter, wet.spans)):
            continue
        start, origin = to_samples(event.onset, rate), len(placed)
        add_into(mix, wet.audio, start, gain)
        if stems != "none":
            kept.append(Stem("foreground", event.label, start, wet.audio * np.float32(gain), origin))
        path = event.position.direction(event.duration) if isinstance(event.position, Trajectory) else None
        for label, first, last in wet.spans:
            onset, offset = event.onset + first, min(event.onset + last, plan.duration)
            if onset < offset:
                direction = path and path.part(
                    first / event.duration, (offset - event.onset) / event.duration
                )
                labels.append(Event(label, onset, offset, origin=origin, direction=direction))
        placed.append(event)

    labels.sort(key=lambda label: label.onset)
    erased = len(plan.events) - len(placed)
    rendered = replace(plan, events=tuple(placed)) if erased else plan
    return Clip(
        mix, rate, labels, plan.scene, stems=kept, gain=scale, erased=erased, plan=rendered, array=plan.array
    )


_ROUNDING = 1e-9
"""Labels lie on a 10 ms grid, so a gap often equals the limit but for the last bit."""


def cleaned_up(clip: Clip, settings: LabelSettings) -> Clip:
    """Merge and extend a finished clip's labels, class by class, as DESED does."""
    if not settings.clean_up and not settings.per_class:
        return clip
    events: list[Event] = []
    # Labels that mixup has weighted stay with those of the clip that they came from.
    latest: dict[tuple[object, ...], int] = {}
    for event in sorted(clip.events, key=lambda event: event.onset):
        if not (rules := settings.of(event.label).clean_up):
            events.append(event)
            continue
        if event.offset - event.onset < rules.min_duration:
            offset = min(event.onset + rules.min_duration, clip.duration)
            onset = max(min(event.onset, offset - rules.min_duration), 0.0)
            event = event.part(onset, offset, onset, offset)
        # Two sources have no common direction, so only the labels of one are joined.
        source = (event.layer, event.origin) if event.direction else None
        kind = (event.label, event.weight, event.layer if event.weight < 1 else 0, source)
        previous = events[latest[kind]] if kind in latest else None
        if previous and (
            event.onset - previous.offset < rules.merge_gap - _ROUNDING
            or event.onset - previous.onset < rules.merge_onsets - _ROUNDING
        ):
            joined = previous.moved(min(previous.onset, event.onset), max(previous.offset, event.offset))
            attributes = merge_attributes(previous.attributes, event.attributes)
            events[latest[kind]] = replace(
                joined, attributes=attributes, direction=joined_direction([previous, event])
            )
        else:
            latest[kind] = len(events)
            events.append(event)
    return clip.changed(events=sorted(events, key=lambda event: event.onset))
