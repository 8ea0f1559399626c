"""Each class's settings, and the events and scores that they give."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from synthkit.clip import Event
from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.scores import FrameScores
from synthkit.metrics.spans import Floats, Integers, Spans
from synthkit.metrics.truth import score_classes
from synthkit.plan import Seconds
from synthkit.postprocessing.boxes import (
    CLIP,
    FIRST,
    FRAMES,
    OFFSET,
    ONSET,
    PEAK,
    TOTAL,
    Boxes,
    Frames,
    new_state,
    scan,
)
from synthkit.settings import Settings

ROUNDING: Seconds = 1e-6
LONGEST_FILTER = 1001
SCORE = 3
"""The column of an event's confidence, after `CLIP`, `ONSET` and `OFFSET`."""


class PostProcessing(Settings):
    """How one class's scores become events. The keys apply in this order.

    Example:
        >>> boxes = sk.postprocessing.PostProcessing(step=3, merge_ratio=2, threshold=0.4)
        >>> boxes.step
        3
    """

    median: int = Field(default=1, ge=1, le=LONGEST_FILTER)
    """Frames in the median filter; odd."""
    step: int = Field(default=0, ge=0, le=LONGEST_FILTER)
    """Frames in each half of the step filter that finds sound event bounding boxes. 0 thresholds each frame."""
    merge_difference: float = Field(default=0.0, ge=0, le=1)
    """Two boxes are merged if the lowest score between them is less than this below their highest."""
    merge_ratio: float = Field(default=1.0, ge=1)
    """They are also merged if their highest score is less than this many times that lowest score."""
    threshold: float = Field(default=0.5, ge=0, le=1)
    """A frame is active if its score is above this, and a box if its mean score is."""
    interpolate: bool = False
    """Whether onsets and offsets may lie between the edges of frames."""
    gap: Seconds = Field(default=0.0, ge=0)
    """Seconds. Shorter gaps between events are filled."""
    shortest: Seconds = Field(default=0.0, ge=0)
    """Seconds. Shorter events are dropped."""

    @property
    def merging(self) -> tuple[float, float]:
        """The difference and the ratio. Boxes with no dip between them are always one."""
        return (max(self.merge_difference, ROUNDING), self.merge_ratio) if self.step else (0.0, 1.0)


class ClassScores:
    """One class's scores in many recordings, end to end, so that settings are tried on all at once."""

    def __init__(self, recordings: Sequence[FrameScores], label: int) -> None:
        self.label = label
        lengths = np.array([len(scores.values) for scores in recordings])
        self._values = np.concatenate([scores.values[:, label] for scores in recordings]).astype(float)
        self._onset = np.concatenate([scores.edges[:-1] for scores in recordings])
        self._offset = np.concatenate([scores.edges[1:] for scores in recordings])
        self._clip = np.repeat(np.arange(len(lengths)), lengths)
        self._ends = lengths.cumsum() - 1
        self._starts = self._ends + 1 - lengths
        self._last = np.zeros(len(self._values), np.bool_)
        self._last[self._ends] = True
        self._filtered: dict[int, Floats] = {1: self._values}
        self._latest: dict[object, Boxes] = {}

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

    def frames(self, median: int, step: int, threshold: float) -> Frames:
        """For the step filter, scores are 0 beyond a recording's ends."""
        score = self.filtered(median)
        margin = _above_neighbours(score, self._ends, step) if step else score - threshold
        return Frames(score, margin, self._onset, self._offset, self._last)

    def boxes(self, settings: PostProcessing) -> Boxes:
        bar = settings.median, settings.step, 0.0 if settings.step else settings.threshold
        if (key := (bar, settings.interpolate, settings.merging)) not in self._latest:
            self._latest = {
                key: scan(self.frames(*bar), new_state(), settings.interpolate, *settings.merging)
            }
        return self._latest[key]

    def events(self, settings: PostProcessing) -> Floats:
        return long_enough(joined(confident(self.boxes(settings), settings), settings), settings)

    def spans(self, settings: PostProcessing) -> Spans:
        rows = self.events(settings)
        return Spans(
            rows[:, CLIP].astype(int), np.full(len(rows), self.label), rows[:, ONSET], rows[:, OFFSET]
        )

    def scores(self, settings: PostProcessing) -> Floats:
        """What the threshold is applied to: the filtered scores, or each box's confidence in all of its frames."""
        if not settings.step:
            return self.filtered(settings.median)
        boxes = self.boxes(settings)
        levels = np.zeros(2 * len(boxes) + 1)
        levels[1::2] = boxes[:, TOTAL] / boxes[:, FRAMES]
        edges = np.column_stack((boxes[:, FIRST], boxes[:, FIRST] + boxes[:, FRAMES])).ravel()
        return np.repeat(levels, np.diff(edges.astype(int), prepend=0, append=len(self._values)))


@kernel
def _above_neighbours(score: Floats, ends: Integers, step: int) -> Floats:
    margin, start = np.empty(len(score)), 0
    for end in ends:
        for at in range(start, end + 1):
            earlier = score[at - step] if at - step >= start else 0.0
            later = score[at + step] if at + step <= end else 0.0
            margin[at] = score[at] - (earlier + later) / 2
        start = end + 1
    return margin


def confident(boxes: Boxes, settings: PostProcessing) -> Floats:
    """Rows of clip, onset, offset and confidence, for the boxes that pass the threshold."""
    score = boxes[:, TOTAL] / boxes[:, FRAMES] if settings.step else boxes[:, PEAK]
    kept = score > settings.threshold
    return np.column_stack((boxes[kept, :SCORE], score[kept]))


def joined(rows: Floats, settings: PostProcessing) -> Floats:
    """With short gaps filled. A joined event has the highest confidence of its parts."""
    if not settings.gap or len(rows) < 2:
        return rows
    earlier, later = rows[:-1], rows[1:]
    far = later[:, ONSET] >= earlier[:, OFFSET] + (settings.gap - ROUNDING)
    first = np.flatnonzero(np.append(True, far | (later[:, CLIP] != earlier[:, CLIP])))
    merged: Floats = np.maximum.reduceat(rows, first)
    merged[:, ONSET] = rows[first, ONSET]
    return merged


def long_enough(rows: Floats, settings: PostProcessing) -> Floats:
    kept: Floats = rows[rows[:, OFFSET] - rows[:, ONSET] >= settings.shortest - ROUNDING]
    return kept


def as_event(label: str, row: Sequence[float]) -> Event:
    return Event(label, row[ONSET], row[OFFSET], attributes={"score": row[SCORE]})


def shared_classes(recordings: Sequence[FrameScores]) -> Sequence[str]:
    if not isinstance(recordings, Sequence) or {type(each) for each in recordings} != {FrameScores}:
        raise SynthkitError("the scores must be a list with the FrameScores of one or more recordings")
    return score_classes({f"recording {number}": each for number, each in enumerate(recordings)})


def postprocess(
    recordings: Sequence[FrameScores], settings: Mapping[str, PostProcessing]
) -> tuple[list[list[Event]], list[FrameScores]]:
    """Turn frame scores into events. For files of scores, see `sk.postprocess`.

    Args:
        recordings: Each recording's scores, from 0 to 1.
        settings: Each class's settings, for example from `tune`.

    Returns:
        Each recording's events in order of onset, with their confidence as `attributes["score"]`. Also each
        recording's scores as the threshold meets them, for PSDS: filtered, or with each box's confidence.

    Raises:
        SynthkitError: If the recordings differ in their classes, or a class has no settings.

    Example:
        >>> scores = sk.metrics.FrameScores.regular(np.array([[0, 0, 0.5, 1, 0, 0]]).T, 0.5, ["dog"])
        >>> ((event,),), _ = sk.postprocessing.postprocess([scores], {"dog": sk.postprocessing.PostProcessing(step=2)})
        >>> event.onset, event.offset, event.attributes
        (1.0, 2.0, {'score': 0.75})
    """
    classes = shared_classes(recordings)
    if missing := [name for name in classes if name not in settings]:
        raise SynthkitError(f"the post-processing has no settings for {some_of(map(repr, missing))}")
    events: list[list[Event]] = [[] for _ in recordings]
    lengths = [len(each.values) for each in recordings]
    values = np.empty((sum(lengths), len(classes)), np.float32)
    for label, name in enumerate(classes):
        column = ClassScores(recordings, label)
        values[:, label] = column.scores(settings[name])
        for row in column.events(settings[name]).tolist():
            events[int(row[CLIP])].append(as_event(name, row))
    parts = np.split(values, np.cumsum(lengths[:-1], dtype=int))
    scores = [FrameScores(part, raw.edges, classes) for part, raw in zip(parts, recordings, strict=True)]
    return [sorted(found, key=lambda event: event.onset) for found in events], scores
