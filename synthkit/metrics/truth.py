"""A test set, checked and numbered once, and what a reader of its scores should know about it."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain
from numbers import Real
from pathlib import PurePath

import numpy as np

from synthkit.clip import Event
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.scores import FrameScores
from synthkit.metrics.counts import SUBSTITUTIONS, Counts, class_mean, rates, resampled_totals
from synthkit.metrics.intervals import UNSTATED, Json, Provenance, Resampler, estimate, interval, number
from synthkit.metrics.spans import Floats, Spans, labels_of, require_mapping, require_type
from synthkit.plan import Seconds

Labels = Mapping[str, Sequence[Event]]
"""The events of each clip, by the clip's name."""
Durations = Mapping[str, Seconds]
Scores = Mapping[str, FrameScores]

_F1 = ("f1", "precision", "recall")
_ERRORS = ("error_rate", "deletion_rate", "insertion_rate")
_COUNTS = ("hits", "misses", "false_alarms")


def require_names(names: Iterable[str], where: str, among: Collection[str], among_where: str) -> None:
    """Refuse clips that the other side lacks, and show how that side spells its names."""
    if missing := [name for name in names if name not in among]:
        by_stem = {PurePath(str(name)).stem.lower(): name for name in sorted(among)}
        nearest = get_close_matches(PurePath(str(missing[0])).stem.lower(), by_stem, n=1, cutoff=0)
        raise SynthkitError(
            f"the {where} name {some_of(map(repr, missing), 3)}, which the {among_where} lack"
            + (f"; the nearest name there is {by_stem[nearest[0]]!r}" if nearest else "")
        )


def labels_in(*sides: Labels) -> set[str]:
    return set(labels_of(chain.from_iterable(events for side in sides for events in side.values())))


def score_classes(scores: Scores) -> list[str]:
    """The classes, which all clips must list alike."""
    classes = next((clip.classes for clip in scores.values()), ())
    for name, clip in scores.items():
        if clip.classes != classes:
            raise SynthkitError(
                f"the scores of {name!r} are for {some_of(clip.classes)}, "
                f"but those of {next(iter(scores))!r} are for {some_of(classes)}"
            )
    return list(classes)


class GroundTruth:
    """The clips are those that the references or the durations name, sorted."""

    def __init__(
        self,
        references: Labels,
        durations: Durations | None,
        classes: Sequence[str],
        provenance: Provenance,
        resamples: int,
    ) -> None:
        require_type(Provenance, provenance=provenance)
        require_mapping(Real, durations=durations or {})
        self.names = sorted({*references, *(durations or ())})
        if not self.names:
            raise SynthkitError("the references name no clips, so there is nothing to score")
        if len(set(classes)) < len(classes):
            raise SynthkitError(f"the classes repeat a name: {some_of(classes)}")
        self.classes, self.audio = list(classes), provenance.audio
        self.durations = None if durations is None else _checked(durations, self.names)
        self.notes: list[str] = []
        if unlabelled := [name for name in self.names if name not in references]:
            self.notes.append(
                "These clips are only in the table of durations, "
                f"so they count as having no events: {some_of(unlabelled, 3)}."
            )
        self.spans = self.numbered(references, "references")
        if provenance.recordings:
            require_names(self.names, "references", provenance.recordings, "recordings")
        if provenance.sources:
            require_names(filter(references.get, self.names), "references", provenance.sources, "sources")
        self.resampler = Resampler(self.names, self.classes, provenance, resamples)
        self.independent = self.resampler.independent(self.spans.clip, self.spans.label)
        self.most_independent = int(self.independent.max(initial=0))
        """If no class has two independent units, the overall scores have no interval either."""

    @classmethod
    def for_scores(
        cls,
        references: Labels,
        scores: Scores,
        durations: Durations | None,
        provenance: Provenance = UNSTATED,
        resamples: int = 0,
    ) -> "GroundTruth":
        """Every clip must have scores. Without durations, a clip ends where its scores end."""
        require_mapping(Sequence, references=references)
        require_mapping(FrameScores, scores=scores)
        require_mapping(Real, durations=durations or {})
        clips = {*references, *(durations or ())}
        require_names(scores, "scores", clips, "references")
        require_names(sorted(clips), "references or durations", scores, "scores")
        if durations is None:
            durations = {name: float(clip.edges[-1]) for name, clip in scores.items()}
        return cls(references, durations, score_classes(scores), provenance, resamples)

    def numbered(self, events: Labels, side: str = "estimates") -> Spans:
        require_names(events, side, set(self.names), "references")
        spans = Spans.of((events.get(name, ()) for name in self.names), self.classes)
        if self.durations is not None and (late := np.sum(spans.onset >= self.durations[spans.clip])):
            self.notes.append(f"{late} of the {side} start after their clip's end; check the durations.")
        return spans

    def describe(self) -> Json:
        """The part of a result that says what the scores rest on."""
        count = len(self.classes)
        events = np.bincount(self.spans.label, minlength=count)
        clips = np.bincount(np.unique(self.spans.clip * count + self.spans.label) % count, minlength=count)
        recordings = self.independent.tolist() if self.resampler.unit == "recordings" else [None] * count
        rows = zip(self.classes, events.tolist(), clips.tolist(), recordings, strict=True)
        return {
            "audio": self.audio,
            "clips": len(self.names),
            "hours": None if self.durations is None else float(self.durations.sum() / 3600),
            "classes": {label: {"events": e, "clips": c, "recordings": r} for label, e, c, r in rows},
            "resampling": {"unit": self.resampler.unit, "resamples": self.resampler.resamples, "level": 0.95},
            "notes": list(self.notes),
        }

    def summary(self, overall: Floats, per_class: Floats) -> Json:
        """A score with its interval, overall and for each class, from `Resampler.replicate`."""
        own = dict(zip(self.classes, map(estimate, per_class.T, self.independent), strict=True))
        return estimate(overall, self.most_independent) | {"per_class": own}

    def sections(self, counts: Mapping[str, Counts]) -> Json:
        """The rates of each way of counting, with their intervals, overall and for each class."""
        totals = resampled_totals(list(counts.values()), len(self.classes), self.resampler)
        pairs = zip(counts, totals, strict=True)
        return {name: self._section(own, errors=name in ("segment", "event")) for name, own in pairs}

    def _section(self, totals: Floats, errors: bool) -> Json:
        overall = totals.sum(axis=1)
        totals[:, :, SUBSTITUTIONS] = 0  # Within one class, nothing can be mistaken for another.
        names = _F1 + _ERRORS if errors else _F1
        micro, by_class = rates(overall), rates(totals)
        pooled = micro if errors else {name: micro[name] for name in names}
        pooled |= {f"macro_{name}": class_mean(by_class[name]) for name in names}
        per_class = {
            label: _row({name: by_class[name][:, index] for name in names}, totals[0, index], units)
            for index, (label, units) in enumerate(zip(self.classes, self.independent, strict=True))
        }
        section = _row(pooled, overall[0], self.most_independent)
        if errors:
            section["substitutions"] = round(overall[0, SUBSTITUTIONS])
        return section | {"per_class": per_class}


def _row(replicates: Mapping[str, Floats], counts: Floats, units: int) -> Json:
    headline = [name for name in replicates if name.removeprefix("macro_") in (*_F1, "error_rate")]
    return {
        **{name: number(values[0]) for name, values in replicates.items()},
        **{name: round(count) for name, count in zip(_COUNTS, counts, strict=False)},
        "intervals": {name: interval(replicates[name], units) for name in headline},
    }


def _checked(durations: Durations, names: Sequence[str]) -> Floats:
    require_names(names, "references", durations, "durations")
    for name, duration in durations.items():
        if not 0 < duration < math.inf:
            raise SynthkitError(f"the duration of {name!r} is {duration}; it must be a number above 0")
    return np.array([durations[name] for name in names], float)
