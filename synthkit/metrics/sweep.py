"""Hits and false alarms at every threshold at once, with no grid (after Ebbers et al., 2022).

A clip of n frames has at most n distinct detections of a class over all thresholds. Each appears when the
threshold falls below its lowest score, and vanishes into a longer one below the score of a neighbouring
frame. So each is judged once, and running sums give the counts at every threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthkit.dsp.jit import kernel
from synthkit.formats.scores import FrameScores
from synthkit.metrics.intersection import hit_changes
from synthkit.metrics.spans import Flags, Floats, Integers, Spans


@dataclass(frozen=True, slots=True, eq=False)
class Detections:
    """Every detection of one class. Each exists for thresholds in `[vanishes, appears)`."""

    spans: Spans
    appears: Floats
    vanishes: Floats

    @classmethod
    def from_scores(cls, clips: Sequence[FrameScores], label: int, column: int | None = None) -> "Detections":
        """`column` is where the scores have the class, if that is not its number."""
        column = label if column is None else column
        starts = np.cumsum([0, *(len(clip.values) for clip in clips)])
        values = np.concatenate([clip.values[:, column] for clip in clips], dtype=float)
        edges = np.concatenate([clip.edges for clip in clips])
        clip, onset, offset, appears, vanishes = _level_runs(values, edges, starts)
        return cls(Spans(clip, np.full(len(clip), label), onset, offset), appears, vanishes)

    @classmethod
    def from_operating_points(cls, points: Sequence[Spans], label: int) -> "Detections":
        """Each point stands for one threshold, and its detections vanish at the next."""
        own = [point.take(point.label == label) for point in points]
        appears = np.repeat(np.arange(len(own), dtype=float), [len(spans) for spans in own])
        return cls(Spans.joined(own), appears, appears - 1)


@dataclass(frozen=True, slots=True, eq=False)
class Steps:
    """Below `level`, a clip's hits and its cost in false alarms change by these amounts. Levels fall."""

    level: Floats
    clip: Integers
    hits: Floats
    cost: Floats

    def totals(self, cell: Integers, weights: Floats, limit: float = np.inf) -> tuple[Floats, Floats, Floats]:
        """The level, hits and cost after each distinct level at which the cost is within `limit`."""
        return _running_totals(self.level, self.hits, self.cost, cell, weights, limit)


def sweep(detections: Detections, cost: Floats, relevant: Flags, targets: Spans, gtc: float) -> Steps:
    """Lower the threshold past every detection. Those that are `relevant` may hit `targets`."""
    level = np.concatenate((detections.appears, detections.vanishes))
    order = np.argsort(-level)
    order = order[level[order] > -np.inf]
    rows = order % max(len(cost), 1)
    signs = np.where(order < len(cost), 1.0, -1.0)
    hits = np.zeros(len(rows))
    useful = relevant[rows]
    hits[useful] = hit_changes(detections.spans, targets, gtc, rows[useful], signs[useful])
    return Steps(*_net_changes(level[order], detections.spans.clip[rows], hits, signs * cost[rows]))


@kernel
def _level_runs(
    values: Floats, edges: Floats, starts: Integers
) -> tuple[Integers, Floats, Floats, Floats, Floats]:
    clips = np.empty(len(values), np.int64)
    onset, offset, appears, vanishes = np.empty((4, len(values)))
    # The runs that are still open: where each began, and its lowest score. Scores rise up the stack.
    began, lowest = np.empty(len(values) + 1, np.int64), np.full(len(values) + 1, -np.inf)
    found = 0
    for clip in range(len(starts) - 1):
        top = 0
        for frame in range(starts[clip], starts[clip + 1] + 1):
            value = values[frame] if frame < starts[clip + 1] else -np.inf
            first = frame
            while lowest[top] > value:
                first = began[top]
                clips[found] = clip
                # Each earlier clip has one edge more than it has frames.
                onset[found], offset[found] = edges[first + clip], edges[frame + clip]
                appears[found], vanishes[found] = lowest[top], max(lowest[top - 1], value)
                found += 1
                top -= 1
            if value > lowest[top]:
                top += 1
                began[top], lowest[top] = first, value
    return clips[:found], onset[:found], offset[:found], appears[:found], vanishes[:found]


@kernel
def _net_changes(
    level: Floats, clip: Integers, hits: Floats, cost: Floats
) -> tuple[Floats, Integers, Floats, Floats]:
    """Add up neighbours of one level and clip, in place. Most cancel: a detection just grew by a frame."""
    kept = 0
    for row in range(len(level)):
        if kept and level[row] == level[kept - 1] and clip[row] == clip[kept - 1]:
            hits[kept - 1] += hits[row]
            cost[kept - 1] += cost[row]
        else:
            level[kept], clip[kept], hits[kept], cost[kept] = level[row], clip[row], hits[row], cost[row]
            kept += 1
        if hits[kept - 1] == 0 and cost[kept - 1] == 0:
            kept -= 1
    return level[:kept].copy(), clip[:kept].copy(), hits[:kept].copy(), cost[:kept].copy()


@kernel
def _running_totals(
    level: Floats, hits: Floats, cost: Floats, cell: Integers, weights: Floats, limit: float
) -> tuple[Floats, Floats, Floats]:
    levels, hit_totals, cost_totals = np.empty((3, len(level) + 1))
    levels[0], hit_totals[0], cost_totals[0] = np.inf, 0.0, 0.0
    found, hit_total, cost_total = 1, 0.0, 0.0
    for row in range(len(level)):
        hit_total += weights[cell[row]] * hits[row]
        cost_total += weights[cell[row]] * cost[row]
        if cost_total <= limit and (row + 1 == len(level) or level[row + 1] != level[row]):
            levels[found], hit_totals[found], cost_totals[found] = level[row], hit_total, cost_total
            found += 1
    return levels[:found], hit_totals[:found], cost_totals[:found]
