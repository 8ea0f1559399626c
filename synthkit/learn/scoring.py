"""A model's scores on held-out audio."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from synthkit.formats.scores import FrameScores
from synthkit.learn.decisions import decide
from synthkit.learn.detector import Design, Detector
from synthkit.learn.held_out import HeldOut, Labelled, RealSet
from synthkit.learn.inference import Prediction, Sound, predict
from synthkit.metrics import Provenance, evaluate, evaluate_scenes, evaluate_tags
from synthkit.metrics.intervals import Json
from synthkit.metrics.ranking import rank_segments
from synthkit.metrics.truth import Truth
from synthkit.plan import Seconds
from synthkit.progress import progress_bar

_WATCHED: Seconds = 2400
"""About how much of the validate split is scored at each check during training."""
_WATCHED_PIECE: Seconds = 60


@dataclass(frozen=True)
class Heard:
    """Labels and predictions, clip by clip."""

    labels: list[Labelled]
    predictions: list[Prediction]

    @classmethod
    def of(cls, model: Detector, examples: Iterable[tuple[Labelled, Sound]]) -> "Heard":
        labels = []

        def sounds() -> Iterator[Sound]:
            for known, sound in examples:
                labels.append(known)
                yield sound

        return cls(labels, list(predict(model, sounds())))

    @property
    def scores(self) -> list[FrameScores]:
        return [each.scores for each in self.predictions if each.scores is not None]

    @property
    def scenes(self) -> list[tuple[Labelled, str | None]]:
        """The clips whose scene is known, each with the model's vote."""
        pairs = zip(self.labels, self.predictions, strict=True)
        return [(known, found.scene) for known, found in pairs if known.scene]


def hear(model: Detector, held_out: HeldOut, title: str = "", progress: bool = False) -> Heard:
    with progress_bar(title, len(held_out), progress) as advance:

        def examples() -> Iterator[tuple[Labelled, Sound]]:
            for index in range(len(held_out)):
                yield held_out.example(index, model.design)
                advance(1)

        return Heard.of(model, examples())


def watched_examples(held_out: HeldOut, design: Design) -> list[tuple[Labelled, Sound]]:
    """An evenly spread part of a set, small enough to score often."""
    if isinstance(held_out, RealSet) and held_out.seconds > _WATCHED:
        held_out = held_out.in_pieces(_WATCHED_PIECE)
    count = min(max(round(len(held_out) * _WATCHED / held_out.seconds), 1), len(held_out))
    return [held_out.example(number * len(held_out) // count, design) for number in range(count)]


def merit(model: Detector, heard: Heard) -> float:
    """What checkpoints are compared by: segment mAP, scene accuracy or their mean. It needs no threshold."""
    parts = []
    if model.design.classes:
        references = {known.name: known.events for known in heard.labels}
        scores = dict(zip(references, heard.scores, strict=True))
        ranked = rank_segments(Truth.for_scores(references, scores, None), scores, 1.0)
        parts.append(ranked["average_precision"]["value"] or 0.0)
    if model.design.scenes and heard.scenes:
        parts.append(np.mean([known.scene == found for known, found in heard.scenes]))
    return float(np.mean(parts)) if parts else 0.0


def provenance_of(held_out: HeldOut, heard: Heard) -> Provenance:
    if held_out.audio == "real":
        return Provenance("real", recordings={known.name: known.recording for known in heard.labels})
    return Provenance("synthetic", sources={known.name: known.sources for known in heard.labels})


def score(model: Detector, held_out: HeldOut, heard: Heard) -> Json:
    """The result of `synthkit.metrics.evaluate`, or of `evaluate_tags` for weak labels, plus `scenes`."""
    labels, classes = heard.labels, model.design.classes
    names = [known.name for known in labels]
    provenance = provenance_of(held_out, heard)
    result: Json = {"audio": held_out.audio, "clips": len(labels)}
    if classes:
        events, scores = decide(heard.scores, model.decisions)
        if held_out.weak:
            # Shifted so that each class's own threshold falls on 0.5; the ranking stays as it is.
            shifts = np.array([0.5 - model.decisions[name].threshold for name in classes])
            peaks = [dict(zip(classes, each.values.max(axis=0) + shifts, strict=True)) for each in scores]
            tags = {known.name: [event.label for event in known.events] for known in labels}
            result = evaluate_tags(tags, dict(zip(names, peaks, strict=True)), provenance=provenance)
        else:
            result = evaluate(
                {known.name: known.events for known in labels},
                dict(zip(names, events, strict=True)),
                {name: float(each.edges[-1]) for name, each in zip(names, scores, strict=True)},
                # Audio with no event shows false alarms, but it has no PSDS.
                scores=dict(zip(names, scores, strict=True)) if any(k.events for k in labels) else None,
                classes=classes,
                provenance=provenance,
            )
    if model.design.scenes and heard.scenes:
        result["scenes"] = evaluate_scenes(
            {known.name: known.scene or "" for known, _ in heard.scenes},
            {known.name: found for known, found in heard.scenes},
            provenance=Provenance(held_out.audio, {known.name: known.recording for known in labels}),
        )
    return result
