"""Rendering one event as far as it goes without a room or a level, and finding its labels."""

from typing import NamedTuple

import numpy as np

from synthkit.augment import Context
from synthkit.augment.timeline import fit
from synthkit.clip import ERASED, Audio, Clip, Event, to_gain, to_samples
from synthkit.dsp.activity import FRAME_RATE, Envelope, active_spans, envelope
from synthkit.dsp.mix import LOOP_CROSSFADE, fade, looped
from synthkit.dsp.stretch import pitch_ratio, warp
from synthkit.formats.audio import fitted
from synthkit.plan import EventPlan, Seconds
from synthkit.recipe.labels import LabelSettings
from synthkit.recipe.scenes import Pool
from synthkit.scenes.supply import Readable

Span = tuple[str, Seconds, Seconds]

_UNLABELLED = ""
"""Stands for a distractor's label while its steps are applied, to tell whether it survives them."""


class DryEvent(NamedTuple):
    audio: Audio
    """Mono, if it comes from a bank."""
    spans: list[Span]
    """Its labels, timed from its own start."""


def dry_event(
    event: EventPlan,
    source: Readable,
    pool: Pool | None,
    labelling: LabelSettings,
    rate: int,
    context: Context,
) -> DryEvent | None:
    """None if pitch, resampling or a step has erased it."""
    audio = _warped(event, source, rate)
    samples, fade_out = to_samples(event.duration, rate), to_samples(event.fade_out, rate)
    if not event.steps:
        audio = fitted(audio, samples)
    fade(audio, min(to_samples(event.fade_in, rate), audio.shape[1]), min(fade_out, audio.shape[1]))
    power = envelope(audio, rate)
    if not power.sum() > _recorded_power(event, source) * to_gain(ERASED) ** 2:
        return None
    spans = _spans(event, power, audio.shape[1] / rate, labelling.of(event.label))
    if pool and event.steps:
        alone = Clip(audio, rate, [Event(*span) for span in spans], isolated=event.calls is None)
        alone = fit(pool.chain.replay(alone, event.steps, context), samples)
        audio, spans = alone.audio.copy(), [(each.label, each.onset, each.offset) for each in alone.events]
        # A step may have left noise or a tail running at the end.
        fade(audio, 0, fade_out)
    return DryEvent(audio, [span for span in spans if span[0] != _UNLABELLED]) if spans else None


def _warped(event: EventPlan, source: Readable, rate: int) -> Audio:
    """The excerpt after pitch and stretch, in an array of its own."""
    audio = source.read(event.source_time, to_samples(event.source_duration, rate), rate)
    if event.loop_to:
        audio = looped(audio, to_samples(event.loop_to, rate), to_samples(LOOP_CROSSFADE, rate))
    if event.pitch or event.stretch != 1:
        return warp(audio, rate, event.stretch, pitch_ratio(event.pitch))[0]
    return audio.copy()


def _recorded_power(event: EventPlan, source: Readable) -> float:
    """The sum of its envelope, if nothing of the excerpt were lost."""
    growth = event.stretch * (event.loop_to / event.source_duration or 1)
    return float(source.powers(event.source_time, event.source_duration).sum()) * growth


def _spans(event: EventPlan, power: Envelope, duration: Seconds, rules: LabelSettings) -> list[Span]:
    own = [(0.0, duration)]
    if event.calls == ():
        return []
    if event.labelling == "activity":
        own = active_spans(_in_calls(event, power), rules.threshold, rules.min_gap)
    label = _UNLABELLED if event.labelling == "none" else event.label
    spans = [(label, onset, offset) for onset, offset in own]
    for other, start, end in event.co_labels:
        # The further labels of a whole file have no times of their own.
        times = [(start * event.stretch, end * event.stretch)] if event.source.region else own
        spans += [(other, onset, offset) for onset, offset in times]
    return [(name, onset, min(offset, duration)) for name, onset, offset in spans if onset < duration]


def _in_calls(event: EventPlan, power: Envelope) -> Envelope:
    """The envelope, with silence in place of the source's ambience."""
    if event.calls is None:
        return power
    kept, scale = np.zeros(len(power)), event.stretch * FRAME_RATE
    for onset, offset in event.calls:
        frames = slice(round(onset * scale), max(round(offset * scale), round(onset * scale) + 1))
        kept[frames] = power[frames]
    return kept
