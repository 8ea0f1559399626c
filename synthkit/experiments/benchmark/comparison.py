"""The scores of one factor's conditions, with 95% intervals and paired differences.

All conditions are weighed by the same resamples of clips and source recordings, so what they have in common
drops out of a difference. Each resample also moves by the standard error between seeds, times a draw from
Student's t: there are too few seeds to resample.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from synthkit.experiments.benchmark.cells import Cell
from synthkit.metrics import Provenance, count_events, count_intersections, count_segments
from synthkit.metrics.counts import DCASE, psds_presets, rates, ratio, resampled_totals
from synthkit.metrics.intervals import RESAMPLES, Json, Resampler, interval, number, sources_by_class
from synthkit.metrics.psd_roc import PsdRoc
from synthkit.metrics.segments import always_on_f1, on_grid, segments_until
from synthkit.metrics.spans import Floats, Spans
from synthkit.metrics.sweep import Detections

METRICS = {
    "segment_f1": "Segment F1",
    "event_f1": "Event F1",
    "intersection_f1": "Intersection F1",
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "segment_precision": "Segment precision",
    "segment_recall": "Segment recall",
    "segment_error_rate": "Segment error rate",
}


def compare(conditions: Sequence[Sequence[Cell]], baseline: int) -> list[Json]:
    """Each condition has one cell for each seed, in the same order."""
    cells = [cell for own in conditions for cell in own]
    uses: dict[str, list[tuple[str, str]]] = {}
    for known in (known for own in conditions for known in own[0].truth):
        uses.setdefault(known.name, []).extend(known.recordings)
    sources = {name: sources_by_class(own) for name, own in uses.items()}
    labels = {
        e.label for cell in cells for clip in (*cell.found, *(k.events for k in cell.truth)) for e in clip
    }
    classes = sorted(labels.union(*sources.values())) or ["event"]
    # Names come in the order of their index, also if one condition has more clips than another.
    resampler = Resampler(list(sources), classes, Provenance("synthetic", sources=sources), RESAMPLES)
    scores = [_replicates(own, classes, resampler) for own in conditions]
    return [
        _facts(own[0], conditions[baseline][0], classes)
        | {
            "scores": {name: _estimate(score[name], 0, _most(name)) for name in METRICS},
            "differences": None
            if number == baseline
            else {
                name: _estimate(score[name] - scores[baseline][name], -_most(name), _most(name))
                for name in METRICS
            },
        }
        for number, (own, score) in enumerate(zip(conditions, scores, strict=True))
    ]


def _most(metric: str) -> float:
    return math.inf if metric.endswith("error_rate") else 1.0


def _replicates(cells: Sequence[Cell], classes: Sequence[str], resampler: Resampler) -> Mapping[str, Floats]:
    """Each metric, shaped (seeds, 1 + resamples)."""
    reference, durations = _reference(cells[0], classes)
    counts = []
    for cell in cells:
        estimate = Spans.of(cell.found, classes)
        counts += [
            count_segments(reference, estimate, DCASE, durations),
            count_events(reference, estimate, DCASE),
            count_intersections(reference, estimate, DCASE),
        ]
    pooled = rates(resampled_totals(counts, len(classes), resampler).sum(axis=2))
    kinds = ("segment", "event", "intersection")
    found = {
        f"{kind}_{rate}": pooled[rate][at :: len(kinds)] for at, kind in enumerate(kinds) for rate in pooled
    }
    for name, settings in psds_presets(DCASE).items():
        found[name] = np.full_like(found["segment_f1"], np.nan)
        for row, cell in zip(found[name], cells, strict=True):
            if cell.scores:
                detections = partial(_detections, cell, classes)
                roc = PsdRoc(reference, durations, len(classes), resampler, detections, settings)
                row[:] = resampler.replicate(roc.areas)[:, 0]
    return found


def _reference(cell: Cell, classes: Sequence[str]) -> tuple[Spans, Floats]:
    durations = np.array([known.duration for known in cell.truth])
    return Spans.of((known.events for known in cell.truth), classes), durations


def _detections(cell: Cell, classes: Sequence[str], label: int) -> Detections:
    """A class that the system does not score is never found."""
    if classes[label] in (scored := cell.scores[0].classes):
        return Detections.from_scores(cell.scores, label, scored.index(classes[label]))
    return Detections.from_operating_points([Spans.of([], classes)], label)


def _estimate(values: Floats, least: float, most: float) -> Json:
    seeds, mean = values[:, 0], values.mean(axis=0)
    if len(seeds) > 1:
        error = seeds.std(ddof=1) / math.sqrt(len(seeds))
        mean[1:] += error * np.random.default_rng(0).standard_t(len(seeds) - 1, len(mean) - 1)
    return {
        "value": number(mean[0]),
        "interval": interval(mean.clip(least, most), units=2),
        "per_seed": [number(each) for each in seeds],
    }


def _facts(cell: Cell, baseline: Cell, classes: Sequence[str]) -> Json:
    """What the condition's clips turned out to be."""
    same = sum(one.sounds == other.sounds for one, other in zip(cell.truth, baseline.truth, strict=False))
    reference, durations = _reference(cell, classes)
    active = on_grid(reference, DCASE.segment, durations)
    mean_active = ratio(active.duration.sum(), len(np.unique(active.label)))
    sources = sources_by_class(use for known in cell.truth for use in known.recordings)
    return {
        "clips": len(cell.truth),
        "recordings": {label: len(sources[label]) for label in sorted(sources)},
        "always_on_segment_f1": number(
            always_on_f1(mean_active, segments_until(durations, DCASE.segment).sum())
        ),
        "labels": sum(len(known.events) for known in cell.truth),
        "lost_events": sum(known.lost for known in cell.truth),
        "mean_polyphony": fmean(known.polyphony for known in cell.truth),
        "paired_share": same / max(len(cell.truth), len(baseline.truth)),
    }
