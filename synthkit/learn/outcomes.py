"""Where a model fails on a held-out set: its recall by SNR and by polyphony, and its worst clips.

Hits and false alarms are those of the `intersection` scores, event by event.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from synthkit.clip import Clip, Event, to_samples
from synthkit.learn.decisions import decide
from synthkit.learn.detector import Design, Detector
from synthkit.learn.held_out import HeldOut, Labelled
from synthkit.learn.scoring import Heard, provenance_of
from synthkit.metrics import Provenance, Spans, count_intersections
from synthkit.metrics.counts import FALSE_ALARMS, MISSES, ratio
from synthkit.metrics.intervals import RESAMPLES, Json, Resampler, estimate
from synthkit.metrics.spans import Flags, Floats, Integers
from synthkit.plan import Decibels, Seconds

OUTCOMES = "outcomes.json"
_WORST_CLIPS = 6
_EXCERPT: Seconds = 30
"""A longer clip is judged by its worst stretch of this length, so that length alone does not make it worst."""
_LEAD_IN: Seconds = 1
_SNR_STEP: Decibels = 3
_MOST_SNR_BINS = 12
_ROUNDING: Seconds = 1e-6


def outcomes_of(model: Detector, held_out: HeldOut, heard: Heard) -> Json:
    found, _ = decide(heard.scores, model.decisions)
    durations = [float(scores.edges[-1]) for scores in heard.scores]
    return outcomes(heard.labels, found, durations, model.design.classes, provenance_of(held_out, heard))


def outcomes(
    labels: Sequence[Labelled],
    found: Sequence[Sequence[Event]],
    durations: Sequence[Seconds],
    classes: Sequence[str],
    provenance: Provenance,
) -> Json:
    reference = Spans.of((known.events for known in labels), classes).merged()
    detected = Spans.of(found, classes).merged()
    table = count_intersections(reference, detected).table
    missed, false = table[: len(reference), MISSES] > 0, table[len(reference) :, FALSE_ALARMS] > 0
    references, detections = (spans.events(len(labels), classes) for spans in (reference, detected))
    references = [_with_origins(events, known) for events, known in zip(references, labels, strict=True)]
    snr = np.array([_snr(e, known) for events, known in zip(references, labels, strict=True) for e in events])
    polyphony = np.array([most for events in references for most in _polyphonies(events)], float)
    resampler = Resampler([known.name for known in labels], classes, provenance, RESAMPLES)

    judged = zip(_judged(references, missed), _judged(detections, false), durations, strict=True)
    excerpts = {index: _worst_excerpt(*clip) for index, clip in enumerate(judged)}
    worst = sorted(excerpts, key=lambda index: [-excerpts[index][key] for key in ("errors", "seconds")])
    return {
        "recall_by_snr": _recall_by(snr, _snr_bins(snr), ~missed, reference, resampler),
        "recall_by_polyphony": _recall_by(polyphony, polyphony, ~missed, reference, resampler),
        "worst": [
            {"index": index, "name": labels[index].name, **excerpts[index]}
            for index in worst[:_WORST_CLIPS]
            if excerpts[index]["errors"]
        ],
    }


def excerpt_of(held_out: HeldOut, design: Design, worst: Json) -> Clip:
    """The audio of one entry of `worst`, as the model heard it."""
    known, sound = held_out.example(worst["index"], design)
    first, end = (to_samples(worst[edge], design.sample_rate) for edge in ("start", "end"))
    return Clip(
        sound.read(first, max(end - first, 1)), design.sample_rate, scene=known.scene, plan=known.plan
    )


def _judged(clips: list[list[Event]], wrong: Flags) -> list[list[tuple[Event, bool]]]:
    verdicts = iter(wrong.tolist())
    return [[(event, next(verdicts)) for event in events] for events in clips]


def _snr(event: Event, known: Labelled) -> Decibels:
    """NaN in a recording, without a background, and for an event of a clip that was mixed in."""
    if known.plan is None or event.origin is None or event.origin >= len(known.plan.events):
        return math.nan
    snr = known.plan.snr(known.plan.events[event.origin])
    return math.nan if snr is None else snr


def _with_origins(merged: list[Event], known: Labelled) -> list[Event]:
    """Where sounds of one class overlap, their one reference is put down to the loudest."""
    start = attrgetter("label", "onset")
    parts = sorted((each for each in known.instances if not math.isnan(_snr(each, known))), key=start)
    traced = []
    for event in merged:
        first, end = (bisect_left(parts, (event.label, at), key=start) for at in (event.onset, event.offset))
        loudest = max(parts[first:end], key=lambda part: _snr(part, known), default=event)
        traced.append(replace(event, origin=loudest.origin))
    return traced


def _polyphonies(events: list[Event]) -> list[int]:
    """For each, the most references at one time while it lasts, counting itself."""
    onsets, offsets = sorted(e.onset for e in events), sorted(e.offset - _ROUNDING for e in events)
    sounding = [bisect_right(onsets, time) - bisect_right(offsets, time) for time in onsets]
    return [
        max([1, *sounding[bisect_left(onsets, event.onset) : bisect_left(onsets, event.offset - _ROUNDING)]])
        for event in events
    ]


def _snr_bins(snr: Floats) -> Floats:
    known = snr[np.isfinite(snr)]
    steps = math.ceil(np.ptp(known) / _SNR_STEP / _MOST_SNR_BINS) if len(known) else 1
    return np.floor(snr / (_SNR_STEP * max(steps, 1)))


def _recall_by(
    values: Floats, bins: Floats, hit: Flags, reference: Spans, resampler: Resampler
) -> list[Json]:
    """A row for each bin, `at` the mean of its values. Events whose value is NaN take no part."""
    known = np.isfinite(values)
    if not known.any():
        return []
    spans, hit = reference.take(known), hit[known]
    numbers: Integers = np.unique(bins[known], return_inverse=True)[1]
    cells = resampler.cells(spans.clip, spans.label)

    def recalls(weights: Floats) -> Floats:
        return ratio(np.bincount(numbers, weights[cells] * hit), np.bincount(numbers, weights[cells]))

    rows = []
    for number, replicates in enumerate(resampler.replicate(recalls).T):
        own = numbers == number
        independent = resampler.independent(spans.clip[own], spans.label[own])[spans.label[own]].max()
        units = min(int(independent), len(np.unique(cells[own])))
        rows.append(
            {"at": float(values[known][own].mean()), "events": int(own.sum())} | estimate(replicates, units)
        )
    return rows


def _worst_excerpt(
    references: list[tuple[Event, bool]], detections: list[tuple[Event, bool]], duration: Seconds
) -> Json:
    """Its `references` and `detections` are pairs of an event and whether it is a miss or a false alarm."""
    onsets = sorted(event.onset for event, wrong in references + detections if wrong)
    starts = (max(min(onset - _LEAD_IN, duration - _EXCERPT), 0.0) for onset in onsets)
    start = max(
        starts, key=lambda at: bisect_left(onsets, at + _EXCERPT) - bisect_left(onsets, at), default=0.0
    )
    end = min(start + _EXCERPT, duration)
    shown = {
        side: [(event, wrong) for event, wrong in judged if event.onset < end and event.offset > start]
        for side, judged in (("references", references), ("detections", detections))
    }
    errors = [event for side in shown.values() for event, wrong in side if wrong]
    seconds = sum(min(event.offset, end) - max(event.onset, start) for event in errors)
    return {"start": start, "end": end, "errors": len(errors), "seconds": seconds, **shown}
