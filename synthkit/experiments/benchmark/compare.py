"""Scores with 95% intervals, and their differences between conditions and between systems.

Cells with the same clips are weighed by the same resamples of clips and source recordings, so what they have in
common drops out of a difference. Each resample also moves by the standard error between seeds, times a draw from
Student's t: there are too few seeds to resample.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from synthkit.experiments.benchmark.systems import Cell
from synthkit.metrics import Provenance, count_events, count_intersections, count_segments
from synthkit.metrics.counts import (
    DCASE,
    always_on_f1,
    class_mean,
    psds_presets,
    rates,
    ratio,
    resampled_totals,
)
from synthkit.metrics.intervals import RESAMPLES, Json, Resampler, interval, number, sources_by_class
from synthkit.metrics.psd_roc import Detections, PsdRoc
from synthkit.metrics.segments import on_grid, segments_until
from synthkit.metrics.spans import Floats, Spans

METRICS = {
    "segment_f1": "Segment F1",
    "event_f1": "Event F1",
    "intersection_f1": "Intersection F1",
    "segment_macro_f1": "Macro segment F1",
    "event_macro_f1": "Macro event F1",
    "intersection_macro_f1": "Macro intersection F1",
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "segment_precision": "Segment precision",
    "segment_recall": "Segment recall",
    "segment_error_rate": "Segment error rate",
}
_KINDS = ("segment", "event", "intersection")


class _Score(NamedTuple):
    values: Floats
    """Shaped (seeds, 1 + resamples)."""
    units: int
    """How many independent recordings or clips it rests on. With one, it has no interval."""


_Scores = dict[str | None, dict[str, _Score]]
"""By class, and then by metric. None stands for all the classes."""


def compare(conditions: Sequence[Sequence[Cell]], baseline: int, systems: int = 1) -> list[Json]:
    """The scores of one factor: all its conditions for the first system, then all for the next, and so on.

    Each has one cell for each seed, in the same order. `baseline` counts among the conditions of one system.
    """
    cells, count = [cell for own in conditions for cell in own], len(conditions) // systems
    clips = (clip for cell in cells for clip in (*cell.found, *(each.events for each in cell.truth)))
    placed = {label for own in conditions for each in own[0].truth for label, _ in each.recordings}
    classes = sorted({event.label for clip in clips for event in clip} | placed) or ["event"]
    resamplers = list(_resamplers([own[0] for own in conditions[:count]], classes))
    rows: dict[int, Json] = {}
    bases: list[_Scores] = []
    # The baseline comes first, so that only its resamples and one more condition's are held.
    for at in sorted(range(count), key=lambda at: at != baseline):
        facts = _facts(conditions[at][0], conditions[baseline][0], classes)
        scores = [_replicates(own, classes, resamplers[at]) for own in conditions[at::count]]
        bases = bases or scores
        for system, own in enumerate(scores):
            others = (bases[system] if at != baseline else None, scores[0] if system else None)
            by_class = {label: _row(label, own, *others) for label in own}
            rows[system * count + at] = facts | by_class.pop(None) | {"per_class": by_class}
    return [rows[at] for at in sorted(rows)]


def _resamplers(conditions: Sequence[Cell], classes: Sequence[str]) -> Iterator[Resampler]:
    """The synthetic conditions share one. Each set of real recordings has its own, with other draws."""
    uses: dict[str, list[tuple[str, str]]] = {}
    for each in (each for cell in conditions for each in cell.truth if each.recording is None):
        uses.setdefault(each.name, []).extend(each.recordings)
    resamplers: dict[str | None, Resampler] = {}
    for cell in conditions:
        if (key := cell.truth[0].recording and cell.truth[0].sounds) not in resamplers:
            if key:
                recordings = {each.name: str(each.recording) for each in cell.truth}
                names, provenance = list(recordings), Provenance("real", recordings)
            else:
                # Names come in the order of their index, also if one condition has more clips than another.
                sources = {name: sources_by_class(own) for name, own in uses.items()}
                names, provenance = list(sources), Provenance("synthetic", sources=sources)
            seed = int(key, 16) if key else 0
            resamplers[key] = Resampler(names, classes, provenance, RESAMPLES, seed)
        yield resamplers[key]


def _replicates(cells: Sequence[Cell], classes: Sequence[str], resampler: Resampler) -> _Scores:
    reference, durations = _reference(cells[0], classes)
    counts = []
    for cell in cells:
        estimate = Spans.of(cell.found, classes)
        counts += [
            count_segments(reference, estimate, DCASE, durations),
            count_events(reference, estimate, DCASE),
            count_intersections(reference, estimate, DCASE),
        ]
    totals = resampled_totals(counts, len(classes), resampler)
    overall, by_class = dict[str, Floats](), dict[str, Floats]()
    for at, kind in enumerate(_KINDS):
        own = totals[at :: len(_KINDS)]
        overall |= {f"{kind}_{rate}": values for rate, values in rates(own.sum(axis=2)).items()}
        by_class[f"{kind}_f1"] = rates(own)["f1"]
        overall[f"{kind}_macro_f1"] = class_mean(by_class[f"{kind}_f1"])
    for name, settings in psds_presets(DCASE).items():
        areas = np.full((len(cells), totals.shape[1], 1 + len(classes)), np.nan)
        for row, cell in zip(areas, cells, strict=True):
            if cell.scores:
                detections = partial(_detections, cell, classes)
                roc = PsdRoc(reference, durations, len(classes), resampler, detections, settings)
                row[:] = resampler.replicate(roc.areas)
        overall[name], by_class[name] = areas[..., 0], areas[..., 1:]
    scores: _Scores = {None: {name: _Score(overall[name], 2) for name in METRICS}}
    for at, units in enumerate(resampler.independent(reference.clip, reference.label).tolist()):
        scores[classes[at]] = {name: _Score(values[..., at], units) for name, values in by_class.items()}
    return scores


def _reference(cell: Cell, classes: Sequence[str]) -> tuple[Spans, Floats]:
    durations = np.array([each.duration for each in cell.truth])
    return Spans.of((each.events for each in cell.truth), classes), durations


def _detections(cell: Cell, classes: Sequence[str], label: int) -> Detections:
    """A class that the system does not score is never found."""
    if classes[label] in (scored := cell.scores[0].classes):
        return Detections.from_scores(cell.scores, label, scored.index(classes[label]))
    return Detections.from_operating_points([Spans.of([], classes)], label)


def _row(label: str | None, scores: _Scores, baseline: _Scores | None, first_system: _Scores | None) -> Json:
    def less(other: _Scores | None) -> Json | None:
        if other is None:
            return None
        return {name: _estimate(name, own, other[label][name]) for name, own in scores[label].items()}

    values = {name: _estimate(name, own) for name, own in scores[label].items()}
    return {"scores": values, "differences": less(baseline), "system_differences": less(first_system)}


def _estimate(metric: str, score: _Score, less: _Score | None = None) -> Json:
    (values, units), most = score, math.inf if metric.endswith("error_rate") else 1.0
    if less:
        shared = min(values.shape[1], less.values.shape[1])  # a single recording has no resamples
        values, units = values[:, :shared] - less.values[:, :shared], min(units, less.units)
    seeds, mean = values[:, 0], values.mean(axis=0)
    if len(seeds) > 1:
        mean[1:] += seeds.std(ddof=1) / math.sqrt(len(seeds)) * _students_t(len(seeds) - 1, len(mean) - 1)
    return {
        "value": number(mean[0]),
        "interval": interval(mean.clip(-most if less else 0, most), units),
        "per_seed": [number(each) for each in seeds],
    }


@cache
def _students_t(freedom: int, draws: int) -> Floats:
    return np.random.default_rng(0).standard_t(freedom, draws)


def _facts(cell: Cell, baseline: Cell, classes: Sequence[str]) -> Json:
    """What the condition's clips turned out to be."""
    same = sum(one.sounds == other.sounds for one, other in zip(cell.truth, baseline.truth, strict=False))
    reference, durations = _reference(cell, classes)
    active = on_grid(reference, DCASE.segment, durations)
    mean_active = ratio(active.duration.sum(), len(np.unique(active.label)))
    segments = segments_until(durations, DCASE.segment).sum()
    sources = sources_by_class(use for each in cell.truth for use in each.recordings)
    return {
        "audio": "real" if cell.truth[0].recording else "synthetic",
        "clips": len(cell.truth),
        "recordings": {label: len(sources[label]) for label in sorted(sources)},
        "always_on_segment_f1": number(always_on_f1(mean_active, segments)),
        "labels": sum(len(each.events) for each in cell.truth),
        "lost_events": sum(each.lost for each in cell.truth),
        "mean_polyphony": fmean(each.polyphony for each in cell.truth),
        "paired_share": same / max(len(cell.truth), len(baseline.truth)),
    }
