"""Choosing each class's post-processing on labelled recordings.

One setting is chosen for all classes together, and a class then departs from it only for a gain that its number of
examples can prove. All lengths that are tried follow the lengths of the labelled events.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.formats.scores import FrameScores
from synthkit.metrics import Criteria, Spans, count_events, count_intersections, count_segments
from synthkit.metrics.counts import DCASE, FALSE_ALARMS, HITS, MISSES, PSDS1
from synthkit.metrics.false_alarms import alarms_in
from synthkit.metrics.spans import Floats
from synthkit.plan import Seconds
from synthkit.postprocessing.events import (
    LONGEST_FILTER,
    ROUNDING,
    ClassScores,
    PostProcessing,
    shared_classes,
)
from synthkit.recipe.training import TuneSettings

Objective = Callable[[PostProcessing], float]
Grid = Sequence[Sequence[Mapping[str, Any]]]
"""For each choice, such as the threshold, the changes that are tried."""
Method = tuple[PostProcessing, Grid]
"""Where a search starts, and what it tries."""
Found = tuple[float, PostProcessing]

_F1_THRESHOLDS = [0.02, *(round(0.05 * step, 2) for step in range(1, 20))]
_BUDGET_THRESHOLDS = [1.0, *(1 / (1 + np.exp(-np.arange(16, -5, -0.25)))).tolist()]
_MEDIANS = (0, 0.12, 0.25, 0.45, 0.7, 1.2)
_STEPS = (0.08, 0.16, 0.24, 0.32, 0.48, 0.7)
_GAPS = (0, 0.08, 0.15, 0.3, 0.6, 1.0)
_SHORTEST = (0, 0.1, 0.2, 0.35, 0.6)
"""These four are shares of the median length of an event."""
_MERGES = [
    *({"merge_difference": value, "merge_ratio": 1.0} for value in (0.05, 0.15, 0.3)),
    *({"merge_difference": 0.0, "merge_ratio": value} for value in (1.2, 1.5, 2.0, 3.0, 5.0)),
]
_BOX_FRAMES = 8
"""If events are shorter on average, the frames at their edges decide the mean scores, which then rank them badly."""
_COLLAR = 1 / 3
"""As a share of the median length, up to DCASE's collar."""
_TIMING_WEIGHT = 0.2
"""Segments cannot tell where in them an event starts, so the F1s that can get a small weight too."""
_CLOSE = Criteria(dtc=PSDS1.dtc, gtc=PSDS1.gtc)
_THRESHOLD_PENALTY = 0.05
"""F1 charged per unit of distance from the common threshold, however many examples there are.

They often come from a few recordings, and a threshold fitted closely to those does badly on other audio.
"""
_PROOF = 1.0
"""A change must gain as much F1 as this many examples are worth."""
_THRESHOLD_CHANGE = 0.2
"""Moving the threshold so far counts as one change."""


def tune(
    scores: Sequence[FrameScores],
    references: Sequence[Sequence[Event]],
    hop: Seconds | None = None,
    settings: TuneSettings = TuneSettings(),  # noqa: B008 - it is immutable
) -> dict[str, PostProcessing]:
    """Choose each class's post-processing. A class with no reference gets what suits all classes.

    Args:
        scores: Each recording's frame scores, from 0 to 1. They may come from several folds of a cross-validation.
        references: Each recording's true events, in the same order.
        hop: The length of a frame in seconds. By default it is taken from the scores.
        settings: What to choose for, as in the recipe's `train.tune`.

    Returns:
        The settings of each class, for `postprocess`.

    Raises:
        SynthkitError: If the two lists differ in length, or a reference is of a class that has no scores.

    Example:
        >>> scores = sk.metrics.FrameScores.regular(np.tile([0, 0.3, 0.3, 0], 9)[:, None], 1.0, ["dog"])
        >>> truth = [sk.Event("dog", at, at + 2) for at in range(1, 36, 4)]
        >>> sk.postprocessing.tune([scores], [truth])["dog"].threshold
        0.2
    """
    classes = shared_classes(scores)
    if len(references) != len(scores):
        raise SynthkitError(
            f"there are scores of {len(scores)} recordings, and references of {len(references)}"
        )
    hop = hop or float(np.median(np.concatenate([np.diff(each.edges) for each in scores])))
    spans = Spans.of(references, classes).merged()
    parts = [(ClassScores(scores, label), spans.take(spans.label == label)) for label in range(len(classes))]
    length = _median_length(spans, 12 * hop)

    if spans.duration.sum() < _BOX_FRAMES * hop * len(spans) and not settings.method:
        settings = settings.model_copy(update={"method": "threshold"})

    def methods(reference: Spans) -> list[Method]:
        return _methods(_median_length(reference, length), hop, settings)

    if settings.false_alarms_per_hour is not None:
        allowed = settings.false_alarms_per_hour * sum(each.edges[-1] for each in scores) / 3600
        chosen = [
            _within_budget(column, reference, allowed, methods(reference)) for column, reference in parts
        ]
        return dict(zip(classes, chosen, strict=True))

    criteria = Criteria(
        settings.segment or DCASE.segment, settings.collar or min(max(_COLLAR * length, hop), DCASE.collar)
    )
    counts = [cache(partial(_counts, *part, settings, criteria)) for part in parts]
    thresholds = [{"threshold": value} for value in _F1_THRESHOLDS if value >= (settings.min_threshold or 0)]

    def search(members: Sequence[int], examples: int, anchor: PostProcessing, method: Method) -> Found:
        def objective(candidate: PostProcessing) -> float:
            return _f1(np.sum([counts[member](candidate) for member in members], axis=0))

        # One order of the choices can end where a high threshold does the work of a filter; the other avoids that.
        penalised, (plain, grid) = _penalised(objective, anchor, examples), method
        tries = (anchor, [thresholds, *grid]), (plain, [*grid, thresholds])
        return _best(_coordinate_search(penalised, *each) for each in tries)

    everyone = range(len(classes))
    common = _best(search(everyone, len(spans), method[0], method) for method in methods(spans))[1]
    tuned = {}
    for label, (_, reference) in enumerate(parts):
        # The calls of one bout fill the same few segments, so they are one example.
        examples = len(reference.merged(DCASE.segment) if settings.f1 == "segment" else reference)
        method = next(each for each in methods(reference) if bool(each[0].step) == bool(common.step))
        tuned[classes[label]] = search([label], examples, common, method)[1] if examples else common
    return tuned


def untuned(references: Sequence[Sequence[Event]], classes: Sequence[str]) -> dict[str, PostProcessing]:
    """For a model that no new example has tested. Such examples will score lower than its own, and less steadily."""
    spans = Spans.of(references, classes)
    lengths = (_median_length(spans.take(spans.label == label), 0) for label in range(len(classes)))
    return {
        name: PostProcessing(threshold=0.4, median=3, shortest=round(length / 3, 4), interpolate=True)
        for name, length in zip(classes, lengths, strict=True)
    }


def threshold_for_rare_events(
    scores: Sequence[FrameScores], references: Sequence[Sequence[Event]], unlabelled: Floats
) -> float:
    """The threshold that suits audio in which events may be far rarer than in the labelled recordings.

    `unlabelled` holds the `segment_peaks` of that audio. Recall squared, over the share of it that is detected, is
    proportional to recall times precision there (Lee and Liu, 2003), and needs none of its labels.
    """
    positives = []
    for own, events in zip(scores, references, strict=True):
        peaks, last = segment_peaks(own), math.ceil(own.edges[-1] / DCASE.segment)
        cells = {
            (segment, own.classes.index(event.label))
            for event in events
            for segment in range(
                int(event.onset / DCASE.segment), min(math.ceil(event.offset / DCASE.segment), last)
            )
        }
        positives += [peaks[cell] for cell in cells]
    # Ten detections are added, so that a threshold which leaves almost none cannot win by chance.
    return max(
        _F1_THRESHOLDS, key=lambda at: np.mean(np.array(positives) > at) ** 2 / ((unlabelled > at).sum() + 10)
    )


def segment_peaks(scores: FrameScores) -> Floats:
    """Each class's highest score in each segment, shaped (segments, classes)."""
    starts = np.arange(math.ceil(scores.edges[-1] / DCASE.segment)) * DCASE.segment
    return np.maximum.reduceat(scores.values, scores.edges.searchsorted(starts, "right") - 1).astype(float)


def _best(found: Iterable[Found]) -> Found:
    return max(found, key=itemgetter(0))


def _median_length(spans: Spans, otherwise: Seconds) -> Seconds:
    return float(np.median(spans.duration)) if len(spans) else otherwise


def _methods(length: Seconds, hop: Seconds, settings: TuneSettings) -> list[Method]:
    """Thresholding and boxes, as far as the settings allow them, for events of this length."""

    def tried(key: str, values: Sequence[Any]) -> list[dict[str, Any]]:
        return [{key: value} for value in sorted(set(values))]

    def frames(share: float) -> int:
        return min(max(round(share * length / hop), 1), LONGEST_FILTER)

    first = max(settings.min_threshold or 0, 0.5)
    wait = np.inf if settings.max_delay is None else settings.max_delay + ROUNDING
    sizes = (frames(share) // 2 * 2 + 1 for share in _MEDIANS)
    medians = tried("median", [size for size in (3, *sizes) if size // 2 * hop <= wait])
    gaps = tried("gap", [round(share * length, 4) for share in _GAPS])
    shortest = tried("shortest", [round(share * length, 4) for share in _SHORTEST])
    edges, plain = tried("interpolate", [False, True]), PostProcessing(threshold=first, interpolate=True)
    if settings.max_delay is not None:
        # With a minimum duration, an onset could stay in doubt for a whole gap.
        return [(plain, [medians, gaps, edges])]
    # Filling gaps between boxes would make each wait for the end of the next one, which may be all of a silence.
    steps = tried("step", [frames(share) for share in _STEPS])
    start = PostProcessing(threshold=first, step=frames(0.24), merge_ratio=2, interpolate=True)
    methods: dict[str, Method] = {
        "threshold": (plain, [medians, gaps, shortest, edges]),
        "boxes": (start, [steps, _MERGES, medians, shortest, edges]),
    }
    return [method for name, method in methods.items() if settings.method in (None, name)]


def _penalised(objective: Objective, start: PostProcessing, examples: int) -> Objective:
    def penalised(candidate: PostProcessing) -> float:
        distance = abs(candidate.threshold - start.threshold)
        keys = {key.partition("_")[0] for key, value in candidate if value != getattr(start, key)}
        changes = len(keys - {"threshold"}) + distance / _THRESHOLD_CHANGE
        return objective(candidate) - _THRESHOLD_PENALTY * distance - _PROOF * changes / max(examples, 1)

    return penalised


def _coordinate_search(objective: Objective, best: PostProcessing, grid: Grid) -> Found:
    """Make one choice at a time until nothing improves. Ties change nothing, so a filter is added only if it helps."""
    before = None
    while best != before:
        before = best
        for changes in grid:
            best = max([best, *(best.model_copy(update=change) for change in changes)], key=objective)
    return objective(best), best


def _counts(
    column: ClassScores,
    reference: Spans,
    settings: TuneSettings,
    criteria: Criteria,
    candidate: PostProcessing,
) -> Floats:
    """A row of hits, misses and false alarms for each kind of F1 in the objective."""
    counters = {
        "segment": ((count_segments, criteria), (count_events, criteria), (count_intersections, _CLOSE)),
        "event": ((count_events, criteria),),
        "intersection": ((count_intersections, criteria), (count_events, criteria)),
    }[settings.f1]
    estimate = column.spans(candidate)
    return np.array([count(reference, estimate, own).total for count, own in counters])


def _f1(counts: Floats) -> float:
    f1s = (
        2 * counts[:, HITS] / np.maximum(2 * counts[:, HITS] + counts[:, MISSES] + counts[:, FALSE_ALARMS], 1)
    )
    return float(f1s[0] + _TIMING_WEIGHT * f1s[1:].sum())


def _within_budget(
    column: ClassScores, reference: Spans, allowed: float, methods: Sequence[Method]
) -> PostProcessing:
    @cache
    def lowered(filters: PostProcessing) -> Found:
        """Lower the threshold until the budget breaks, and keep the highest one that finds the most."""
        best = (-1.0, filters)
        for threshold in _BUDGET_THRESHOLDS:
            candidate = filters.model_copy(update={"threshold": threshold})
            estimate = column.spans(candidate)
            counts = count_intersections(reference, estimate)
            alarms = counts.table[len(reference) :, FALSE_ALARMS] @ alarms_in(estimate)
            if alarms > allowed + 1e-9:
                break
            if counts.total[HITS] > best[0] or not len(reference):
                best = (counts.total[HITS], candidate)
        return best

    found = (_coordinate_search(lambda filters: lowered(filters)[0], *method) for method in methods)
    return lowered(_best(found)[1])[1]
