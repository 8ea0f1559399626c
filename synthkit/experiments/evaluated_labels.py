"""From what label files say to the events that are scored: points, soft labels and unknown spans."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from synthkit.clip import Event
from synthkit.errors import some_of
from synthkit.formats.label_rows import LIKELY, UNNAMED_CLASS, Annotation, Annotations, detections
from synthkit.formats.scores import FrameScores
from synthkit.metrics.intersection import is_covered, overlap
from synthkit.metrics.spans import Flags, Spans
from synthkit.metrics.truth import Labels, labels_in

_ON_UNKNOWN = 0.3
"""The share of a detection that must lie on unknown spans; DCASE's few-shot task asks for this much overlap."""


class Reference:
    """The true events, and the rules that bring a system's output in line with them. `notes` say what they did."""

    def __init__(self, annotations: Annotations) -> None:
        self.notes: list[str] = []
        rows = _rows(annotations)
        self._is_soft = any(row.weight < 1 for row in rows)
        self.events = self._events(
            {name: detections(own, LIKELY) for name, own in annotations.items()}, "references"
        )
        self._unknown = {name: [row for row in own if row.unknown] for name, own in annotations.items()}
        self._note(
            [row for row in rows if row.weight < LIKELY],
            f"references weigh under {LIKELY}, and are no events",
        )

    def estimates(self, annotations: Annotations, threshold: float | None) -> Labels:
        """Beside soft references, a detector's confidence is held to their threshold too."""
        threshold = LIKELY if threshold is None and self._is_soft else threshold
        kept = {name: detections(own, threshold) for name, own in annotations.items()}
        least = LIKELY if threshold is None else threshold
        weak, counted = ([row for row in _rows(side) if row.weight < least] for side in (annotations, kept))
        self._note(
            counted, f"estimates score under {least:g} and count as detections, unless --threshold is set"
        )
        self._note(
            [] if counted else weak, f"estimates weigh under the threshold, {least:g}, and are no detections"
        )
        classes = labels_in(self.events)
        if len(classes) == 1 and {row.label for row in _rows(kept)} == {UNNAMED_CLASS} != classes:
            (label,) = classes
            kept = {name: [replace(row, label=label) for row in own] for name, own in kept.items()}
            self.notes.append(f"The estimates name no class, and are taken to be of the only one, {label!r}.")
        events = self._events(kept, "estimates")
        if not any(self._unknown.values()):
            return events
        names = sorted(labels_in(events, self.events))
        spans = Spans.of(events.values(), names)
        forgiven = self._on_unknown(spans, list(events), names)
        what = "estimates lie where the references say unknown, and are not scored"
        self._note([row for row, out in zip(_rows(kept), forgiven, strict=True) if out], what)
        return dict(zip(events, spans.take(~forgiven).events(len(events), names), strict=True))

    def scores(self, scores: Mapping[str, FrameScores]) -> Mapping[str, FrameScores]:
        """With the lowest score of all in the frames that are unknown, so that they raise no false alarm."""
        if not any(self._unknown.values()):
            return scores
        self.notes.append("Frames where the references say unknown are given the lowest score.")
        lowest, masked = min(each.values.min() for each in scores.values()), dict(scores)
        for name, own in scores.items():
            if self._unknown.get(name):
                classes = list(dict.fromkeys([*own.classes, *labels_in({name: self.events[name]})]))
                frame, label = np.indices(own.values.shape).reshape(2, -1)
                frames = Spans(np.zeros_like(frame), label, own.edges[frame], own.edges[frame + 1])
                unknown = self._on_unknown(frames, [name], classes).reshape(own.values.shape)
                masked[name] = replace(own, values=np.where(unknown, lowest, own.values))
        return masked

    def _on_unknown(self, spans: Spans, clips: list[str], classes: list[str]) -> Flags:
        """Which lie on unknown spans of their class, and on no true event of it."""

        def unknown_in(clip: str) -> list[Event]:
            rows = self._unknown.get(clip, ())
            pairs = ((row, label) for row in rows for label in classes if row.label in (label, UNNAMED_CLASS))
            return [_event(replace(row, label=label)) for row, label in pairs]

        unknown = Spans.of(map(unknown_in, clips), classes).merged()
        true = Spans.of((self.events.get(clip, ()) for clip in clips), classes).merged()
        on_nothing: Flags = overlap(spans, true) == 0
        return is_covered(spans, unknown, _ON_UNKNOWN) & on_nothing

    def _events(self, annotations: Annotations, side: str) -> Labels:
        points = [row for row in _rows(annotations) if row.onset == row.offset]
        self._note(points, f"{side} have no length, and count in all scores but intersection and PSDS")
        return {name: list(map(_event, rows)) for name, rows in annotations.items()}

    def _note(self, rows: list[Annotation], what: str) -> None:
        if rows:
            self.notes.append(f"{len(rows):,} of the {what}: {some_of((row.where for row in rows), 3)}.")


def _rows(annotations: Mapping[str, Iterable[Annotation]]) -> list[Annotation]:
    return [row for rows in annotations.values() for row in rows]


def _event(row: Annotation) -> Event:
    return Event(row.label, row.onset, max(row.offset, math.nextafter(row.onset, math.inf)))
