"""From frame scores to events: a median filter, a threshold, gap filling and a minimum duration."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from synthkit.clip import Event
from synthkit.formats.scores import FrameScores
from synthkit.metrics.spans import Floats, Spans
from synthkit.plan import Seconds
from synthkit.settings import Settings

_ROUNDING: Seconds = 1e-6


class PostProcessing(Settings):
    """How one class's scores become events, in the order in which the parts apply."""

    median: int = Field(1, ge=1, le=1001)
    """Frames in the median filter; odd."""
    threshold: float = Field(0.5, ge=0, le=1)
    """A frame is active if its score is above this."""
    gap: Seconds = Field(0.0, ge=0)
    """Shorter gaps between events are filled."""
    shortest: Seconds = Field(0.0, ge=0)
    """Shorter events are dropped."""


class Track:
    """One class's scores in many recordings, end to end, so that a decision is tried on all at once."""

    def __init__(self, recordings: Sequence[FrameScores], label: int) -> None:
        self.label = label
        lengths = np.array([len(scores.values) for scores in recordings])
        self._values = np.concatenate([scores.values[:, label] for scores in recordings]).astype(float)
        self._onset = np.concatenate([scores.edges[:-1] for scores in recordings])
        self._offset = np.concatenate([scores.edges[1:] for scores in recordings])
        self._clip = np.repeat(np.arange(len(lengths)), lengths)
        self._ends = lengths.cumsum() - 1
        self._starts = self._ends + 1 - lengths
        self._filtered: dict[int, Floats] = {1: self._values}

    def filtered(self, median: int) -> Floats:
        """Each recording's first and last scores are held beyond its ends."""
        if median not in self._filtered:
            from scipy.ndimage import median_filter

            reach = median // 2
            repeats = np.ones(len(self._values), np.int64)
            repeats[self._starts] += reach
            repeats[self._ends] += reach
            places = np.arange(len(self._values)) + (2 * self._clip + 1) * reach
            self._filtered[median] = median_filter(np.repeat(self._values, repeats), median)[places]
        return self._filtered[median]

    def spans(self, decision: PostProcessing) -> Spans:
        active = self.filtered(decision.median) > decision.threshold
        continued = np.append(False, active[:-1] & active[1:])
        continued[self._starts] = False
        first = np.flatnonzero(active & ~continued)
        last = np.flatnonzero(active & ~np.append(continued[1:], False))
        runs = Spans(
            self._clip[first], np.full(len(first), self.label), self._onset[first], self._offset[last]
        )
        joined = runs.merged(decision.gap - _ROUNDING)
        return joined.take(joined.duration >= decision.shortest - _ROUNDING)

    def per_recording(self, median: int) -> list[Floats]:
        return np.split(self.filtered(median), self._starts[1:])


def decide(
    recordings: Sequence[FrameScores], decisions: Mapping[str, PostProcessing]
) -> tuple[list[list[Event]], list[FrameScores]]:
    """Each recording's events, in order of onset, and its scores after the median filters."""
    classes, spans, columns = recordings[0].classes, [], []
    for label, name in enumerate(classes):
        track = Track(recordings, label)
        spans.append(track.spans(decisions[name]))
        columns.append(track.per_recording(decisions[name].median))
    events = Spans.joined(spans).events(len(recordings), classes)
    filtered = [
        FrameScores(np.column_stack(values).astype(np.float32), scores.edges, scores.classes)
        for scores, *values in zip(recordings, *columns, strict=True)
    ]
    return [sorted(found, key=lambda event: event.onset) for found in events], filtered
