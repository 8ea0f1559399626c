"""The stretches in which one class's scores stand above a bar, found in one pass that can stop and go on.

With a fixed bar, that is thresholding. Sound event bounding boxes (Ebbers et al., 2024) run from each maximum of a
step filter to its next minimum. The filter's output is the mean of the next n scores less that of the last n, so it
falls exactly where a score exceeds the mean of the two that are n frames away. That mean is then the bar.
"""

from typing import NamedTuple

import numpy as np

from synthkit.dsp.jit import inlined, kernel
from synthkit.metrics.spans import Flags, Floats

Boxes = Floats
"""A row for each box, in order of time, with the columns below. Frames are counted over all recordings."""
CLIP, ONSET, OFFSET, FIRST, FRAMES, TOTAL, PEAK, LOW = range(8)
BOX, GAP, RUN, BEFORE = range(4)
"""The rows of a scan's state: a box that may still grow, the gap after it, the run after that, and the last frame.

That frame's `ONSET` is its centre, and its `TOTAL` is its margin.
"""
_PARTS = 16
"""An edge lies on one of so many parts of a frame, so that rounding errors in the scores do not move it."""


class Frames(NamedTuple):
    """One class's frames. `margin` is each score less its bar, and `last` marks the end of a recording."""

    score: Floats
    margin: Floats
    onset: Floats
    offset: Floats
    last: Flags


def new_state() -> Floats:
    return np.zeros((4, 8))


@inlined
def _begin(part: Floats, before: Floats, onset: float) -> None:
    part[CLIP], part[ONSET], part[FIRST] = before[CLIP], onset, before[FIRST]
    part[TOTAL], part[PEAK], part[LOW] = 0.0, -np.inf, np.inf


@inlined
def _close_run(state: Floats, offset: float) -> None:
    """The run joins the box before it, or becomes the box."""
    if state[BOX, FRAMES]:
        state[BOX, FRAMES] += state[GAP, FRAMES] + state[RUN, FRAMES]
        state[BOX, TOTAL] += state[GAP, TOTAL] + state[RUN, TOTAL]
        state[BOX, PEAK] = max(state[BOX, PEAK], state[GAP, PEAK], state[RUN, PEAK])
    else:
        for column in range(8):
            state[BOX, column] = state[RUN, column]
    state[BOX, OFFSET] = offset
    state[GAP, FRAMES] = state[RUN, FRAMES] = 0


@kernel
def scan(frames: Frames, state: Floats, interpolate: bool, difference: float, ratio: float) -> Boxes:
    """The boxes that these frames complete. `state` is changed in place, so that the next call goes on from here."""
    found, count = np.empty((len(frames.score) + 1, 8)), 0
    before, gap, run = state[BEFORE], state[GAP], state[RUN]
    for at in range(len(frames.score)):
        score, margin, edge = frames.score[at], frames.margin[at], frames.onset[at]
        centre, active = (edge + frames.offset[at]) / 2, margin > 0
        if active != (run[FRAMES] > 0):
            if interpolate and before[FRAMES]:
                # Never on a frame's centre, where two edges could meet.
                part = min(max(round(_PARTS * before[TOTAL] / (before[TOTAL] - margin)), 1), _PARTS - 1)
                edge = before[ONSET] + part / _PARTS * (centre - before[ONSET])
            if not active:
                _close_run(state, edge)
            _begin(run if active else gap, before, edge)
        row = RUN if active else GAP
        state[row, FRAMES] += 1
        state[row, TOTAL] += score
        state[row, PEAK], state[row, LOW] = max(state[row, PEAK], score), min(state[row, LOW], score)
        # A gap only gets deeper, so a box is complete as soon as the gap after it is too deep to be closed.
        if state[BOX, FRAMES]:
            peak = max(state[BOX, PEAK], run[PEAK]) if active else state[BOX, PEAK]
            if peak - gap[LOW] >= difference and peak >= ratio * gap[LOW]:
                count = _emit(state, found, count)
        before[ONSET], before[OFFSET], before[TOTAL], before[FRAMES] = centre, frames.offset[at], margin, 1
        before[FIRST] += 1
        if frames.last[at]:
            count = _end_recording(state, found, count)
    return found[:count].copy()


@kernel
def at_end(state: Floats) -> Boxes:
    """The box that the end of the recording completes, if there is one."""
    found = np.empty((1, 8))
    return found[: _end_recording(state, found, 0)]


def open_run(state: Floats) -> Boxes:
    """The run that is still going on, if there is one, as far as it surely reaches."""
    run = state[RUN : RUN + bool(state[RUN, FRAMES])].copy()
    run[:, OFFSET] = state[BEFORE, ONSET]
    return run


def earliest_onset(state: Floats) -> float:
    """No box that is still to come starts before this."""
    return float(state[next((row for row in (BOX, RUN) if state[row, FRAMES]), BEFORE), ONSET])


@inlined
def _end_recording(state: Floats, found: Boxes, count: int) -> int:
    if state[RUN, FRAMES]:
        _close_run(state, state[BEFORE, OFFSET])
    state[BEFORE, FRAMES] = 0
    state[BEFORE, CLIP] += 1
    return _emit(state, found, count) if state[BOX, FRAMES] else count


@inlined
def _emit(state: Floats, found: Boxes, count: int) -> int:
    for column in range(8):
        found[count, column] = state[BOX, column]
    state[BOX, FRAMES] = 0
    return count + 1
