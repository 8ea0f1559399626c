"""Whole results, as data that is ready for JSON."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import cast

import numpy as np

from synthkit.clip import Event
from synthkit.errors import SynthkitError, nearest, some_of
from synthkit.metrics.collar import count_events
from synthkit.metrics.counts import DCASE, Counts, Criteria, always_on_f1, class_mean, psds_presets, ratio
from synthkit.metrics.intersection import count_intersections
from synthkit.metrics.intervals import RESAMPLES, UNSTATED, Json, Provenance, estimate, number
from synthkit.metrics.psd_roc import always_on_psds, psds_of_scores
from synthkit.metrics.results import Evaluation, SceneResult, TaggingResult
from synthkit.metrics.segments import count_segments, count_tags, rank_clips, rank_segments, segments_until
from synthkit.metrics.seld import DCASE_SELD, SeldCriteria, has_directions, seld_scores
from synthkit.metrics.spans import Floats, Spans, require_mapping, require_type
from synthkit.metrics.truth import Durations, GroundTruth, Labels, Scores, labels_in, require_names


def evaluate(
    references: Labels,
    estimates: Labels,
    durations: Durations | None = None,
    *,
    scores: Scores | None = None,
    classes: Sequence[str] | None = None,
    criteria: Criteria = DCASE,
    seld: SeldCriteria | None = DCASE_SELD,
    provenance: Provenance = UNSTATED,
    resamples: int = RESAMPLES,
) -> Evaluation:
    """Score a system's events by segment, by event (with a collar), by intersection and as tags.

    Each kind of score has `f1`, `precision` and `recall` over all classes together, their means over classes
    (`macro_f1` and so on), the counts `hits`, `misses` and `false_alarms`, the `intervals`, and the same under
    `per_class`. A rate that the counts do not define, such as recall without references, is None. These are added:

    - `segment` and `event`: `error_rate`, the sum of `substitution_rate`, `deletion_rate` and `insertion_rate`. It
      can be above 1.
    - `segment`: `accuracy`, `specificity` and `balanced_accuracy`.
    - `segment` and `tagging`: with scores, `roc_area` and `average_precision`. Tagging uses each clip's highest
      score.
    - `segment` (with durations) and `tagging`: `always_on_f1` and `always_on_macro_f1`, the scores of a system that
      reports every class that has references at all times.
    - `intersection`: `false_alarms_per_hour`.

    `psds1` and `psds2` have `value`, `interval`, `per_class`, `settings`, and the `curve` at 101 points.
    `always_on` is the PSDS of a detector that is always on; for PSDS2, it scores 1 for a class that fills a tenth
    of every clip. `audio`, `clips`, `hours` and `classes` describe the test set, with each class's `events`,
    `clips` and independent `recordings`. `settings`, `resampling` and `notes` say how the scores were computed.

    Besides the differences that the guide to metrics lists, these are deliberate:

    - A detection that starts after its clip's end is a false alarm, with a note. psds_eval ignores it.
    - One class with perfect scores has a PSDS of 1. psds_eval gives 0.
    - A class with scores but no references takes no part in PSDS. sed_scores_eval refuses it.
    - A time on the edge of a segment stays out of the neighbouring one, despite rounding. For sed_eval, an onset at
      0.3 s is also in the 0.1 s segment before it.
    - An overlap that equals its threshold passes, within 10 ns. psds_eval compares floats, and sed_scores_eval
      rounds to 1 µs.
    - The ROC area uses trapezoids, so a tie counts half. sed_scores_eval has the same curve, but counts ties as
      wrong, and can lose more to an unstable sort.

    Two behaviours of sed_eval are kept, so that published figures can be compared. Collars compare plain floats, so
    rounding decides an error of exactly one collar. Substitutions are paired in the order listed, so the order can
    change the event error rate, but never F1.

    The limits are 20 million pairs of events that start within one collar, 200 million segment scores for the ROC
    area, 100,000 resamples, and segments of at least 1 ms. Larger input is refused.

    Args:
        references: The true events of each clip, by the clip's name.
        estimates: The system's events. A clip that is missing here has no detections.
        durations: Each clip's length in seconds. They add false alarms an hour, and end the segments.
        scores: Each clip's frame scores. They add `psds1`, `psds2`, ROC areas and average precision.
        classes: The classes in the order wanted. By default, those of the events, sorted.
        criteria: The length of a segment, the collar, and the shares for intersections.
        seld: How far off a direction may be. None leaves directions unscored.
        provenance: Where the audio came from, which decides what the intervals resample.
        resamples: How many resamples the 95% intervals use; 0 gives no intervals.

    Returns:
        The rates under `segment`, `event`, `intersection` and `tagging`, and what they rest on. If the events
        of both sides have directions, `seld` has the scores of detection with localisation.

    Raises:
        SynthkitError: If an argument has the wrong form, or names a clip that the references lack.

    Example:
        >>> references = {"a.wav": [sk.Event("dog", 1.0, 3.0)], "b.wav": [sk.Event("dog", 0.0, 2.0)]}
        >>> result = sk.metrics.evaluate(references, {"a.wav": [sk.Event("dog", 1.1, 3.0)]})
        >>> result["event"]["precision"], result["event"]["recall"]
        (1.0, 0.5)
    """
    require_type(Criteria, criteria=criteria)
    require_type(SeldCriteria, seld=seld or DCASE_SELD)
    require_mapping(Sequence, references=references, estimates=estimates)
    classes = sorted(labels_in(references, estimates)) if classes is None else classes
    truth = GroundTruth(references, durations, classes, provenance, resamples)
    reference, found = truth.spans, truth.numbered(estimates)
    _note_spellings(truth, found)
    segments = count_segments(reference, found, criteria, truth.durations)
    counts = {
        "segment": segments,
        "event": count_events(reference, found, criteria),
        "intersection": count_intersections(reference, found, criteria),
        "tagging": count_tags(reference, found),
    }
    result = truth.sections(counts)
    result["segment"] |= _accuracy(truth, found, segments, criteria)
    _add_always_on(result["tagging"], len(truth.names))
    if truth.durations is not None:
        _add_always_on(result["segment"], segments_until(truth.durations, criteria.segment).sum())
        if (result["segment"]["f1"] or 0) <= (result["segment"]["always_on_f1"] or -1):
            truth.notes.append(
                "The segment F1 is no better than that of a system that detects every class all the time."
            )
        for row in result["intersection"], *result["intersection"]["per_class"].values():
            row["false_alarms_per_hour"] = float(row["false_alarms"] * 3600 / truth.durations.sum())
    if seld and has_directions(references, estimates):
        result["seld"] = seld_scores(truth, references, estimates, seld)
    if scores is not None:
        scored = GroundTruth.for_scores(references, scores, durations, provenance, resamples)
        for name, settings in psds_presets(criteria).items():
            result[name] = psds_of_scores(scored, scores, settings)
            result[name]["always_on"] = always_on_psds(scored, settings)
        result["segment"] |= rank_segments(scored, scores, criteria.segment)
        result["tagging"] |= rank_clips(scored, (scores[name].values.max(axis=0) for name in scored.names))
    return cast(Evaluation, result | truth.describe() | {"settings": asdict(criteria)})


def evaluate_tags(
    references: Mapping[str, Collection[str]],
    scores: Mapping[str, Mapping[str, float]],
    threshold: float = 0.5,
    *,
    provenance: Provenance = UNSTATED,
    resamples: int = RESAMPLES,
) -> TaggingResult:
    """Score a system's clip scores against weak labels.

    Args:
        references: The classes that sound in each clip, by the clip's name.
        scores: Each clip's score for every class.
        threshold: A class is tagged where its score is above this.
        provenance: Where the audio came from, which decides what the intervals resample.
        resamples: How many resamples the 95% intervals use; 0 gives no intervals.

    Returns:
        Under `tagging`, the rates, the `roc_area` and the `average_precision` (mAP).

    Raises:
        SynthkitError: If the two sides name different clips, or a score is missing or not finite.

    Example:
        >>> scores = {"a": {"dog": 0.9}, "b": {"dog": 0.2}}
        >>> sk.metrics.evaluate_tags({"a": ["dog"], "b": []}, scores)["tagging"]["f1"]
        1.0
    """
    require_mapping(Collection, references=references)
    require_mapping(Mapping, scores=scores)
    require_names(scores, "scores", references, "references")
    require_names(references, "references", scores, "scores")
    classes = sorted({label for clip in scores.values() for label in clip})
    events = {name: [Event(label, 0, 1) for label in set(tags)] for name, tags in references.items()}
    truth = GroundTruth(events, None, classes, provenance, resamples)
    values = np.array([[scores[name].get(label, np.nan) for label in classes] for name in truth.names], float)
    if not classes or not (isinstance(threshold, int | float | np.number) and np.isfinite(threshold)):
        raise SynthkitError(
            f"tagging needs scores for at least one class and a finite threshold ({threshold})"
        )
    for clip, label in np.argwhere(~np.isfinite(values))[:1]:
        raise SynthkitError(
            f"the score of {truth.names[clip]!r} for {classes[label]!r} is missing or not finite"
        )
    clip, label = np.nonzero(values > threshold)
    counts = count_tags(truth.spans, Spans(clip, label, np.zeros(len(clip)), np.ones(len(clip))))
    tagging = truth.sections({"tagging": counts})["tagging"] | rank_clips(truth, values)
    _add_always_on(tagging, len(truth.names))
    return cast(TaggingResult, {"tagging": tagging, **truth.describe(), "settings": {"threshold": threshold}})


def evaluate_scenes(
    references: Mapping[str, str],
    estimates: Mapping[str, str | None],
    *,
    provenance: Provenance = UNSTATED,
    resamples: int = RESAMPLES,
) -> SceneResult:
    """Score one scene label for each clip.

    Args:
        references: Each clip's true scene, by the clip's name.
        estimates: The system's. A clip that is missing, or has None for a tied vote, is wrong and `undecided`.
        provenance: Where the audio came from. Give each clip's background as its recording.
        resamples: How many resamples the 95% intervals use; 0 gives no intervals.

    Returns:
        The `accuracy`, the `macro_accuracy` over scenes, and the `confusion` between them.

    Raises:
        SynthkitError: If the estimates name a clip that the references lack.

    Example:
        >>> result = sk.metrics.evaluate_scenes({"a": "park", "b": "bus"}, {"a": "park", "b": "park"})
        >>> result["accuracy"]["value"], result["confusion"]["bus"]
        (0.5, {'bus': 0, 'park': 1})
    """
    require_mapping(str, references=references)
    require_mapping(str | None, estimates=estimates)
    require_names(estimates, "estimates", references, "references")
    scenes = sorted({*references.values(), *(scene for scene in estimates.values() if scene is not None)})
    events = {name: [Event(scene, 0, 1)] for name, scene in references.items()}
    truth = GroundTruth(events, None, scenes, provenance, resamples)
    true, count = truth.spans.label, len(scenes)
    numbers: dict[str | None, int] = {scene: number for number, scene in enumerate(scenes)}
    guessed = np.array([numbers.get(estimates.get(name), count) for name in truth.names])
    confusion = np.zeros((count, count + 1), np.int64)
    np.add.at(confusion, (true, guessed), 1)
    cells = truth.resampler.cells(truth.spans.clip, true)

    def right_and_all(weights: Floats) -> Floats:
        return np.array([np.bincount(true, weights[cells] * kept, count) for kept in (true == guessed, 1)])

    right, total = np.moveaxis(truth.resampler.replicate(right_and_all), 1, 0)
    rows = dict(zip(scenes, confusion.tolist(), strict=True))
    result = {
        "accuracy": truth.summary(ratio(right.sum(axis=1), total.sum(axis=1)), ratio(right, total)),
        "macro_accuracy": estimate(class_mean(ratio(right, total)), truth.most_independent),
        "confusion": {scene: dict(zip(scenes, row[:-1], strict=True)) for scene, row in rows.items()},
        "undecided": {scene: row[-1] for scene, row in rows.items()},
    }
    return cast(SceneResult, result | truth.describe())


def _add_always_on(section: Json, segments: float) -> None:
    """What a system scores that calls every class active everywhere, leaving out classes with no references."""
    rows = section["per_class"].values()
    active = np.array([row["hits"] + row["misses"] for row in rows], float)
    per_class = always_on_f1(active, segments)
    for row, f1 in zip(rows, per_class, strict=True):
        row["always_on_f1"] = number(f1)
    section["always_on_f1"] = number(always_on_f1(ratio(active.sum(), np.count_nonzero(active)), segments))
    section["always_on_macro_f1"] = number(class_mean(per_class))


def _accuracy(truth: GroundTruth, found: Spans, counts: Counts, criteria: Criteria) -> Json:
    """The rates that also count rightly silent segments. Without durations, clips end with their events."""
    durations = truth.durations
    if durations is None:
        durations = np.zeros(len(truth.names))
        for spans in truth.spans, found:
            np.maximum.at(durations, spans.clip, spans.offset)
    decisions = segments_until(durations, criteria.segment).sum() * len(truth.classes)
    hits, misses, false_alarms, _ = counts.total
    silent = decisions - hits - misses
    specificity = ratio(silent - false_alarms, silent)
    return {
        "accuracy": number(ratio(decisions - misses - false_alarms, decisions)),
        "specificity": number(specificity),
        "balanced_accuracy": number((ratio(hits, hits + misses) + specificity) / 2),
    }


def _note_spellings(truth: GroundTruth, found: Spans) -> None:
    labelled = {truth.classes[label] for label in np.unique(truth.spans.label)}
    if extra := sorted({truth.classes[label] for label in np.unique(found.label)} - labelled):
        meant = nearest(extra[0], labelled)
        truth.notes.append(
            f"Only the estimates have {some_of(map(repr, extra))}: F1 is 0 there, also in the macro mean."
            + (f" The references have {meant!r}." if meant else "")
        )
    by_letters: dict[str, str] = {}
    for label in sorted(labelled):
        letters = re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", label).casefold())
        if (twin := by_letters.setdefault(letters, label)) != label:
            truth.notes.append(f"The references have both {twin!r} and {label!r}, which are scored apart.")
