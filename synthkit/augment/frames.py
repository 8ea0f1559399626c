"""A matrix of frame targets as events, so that it follows the audio as any labels do, and keeps its soft values.

Each such event knows the cells of the matrix that it stands for. However often it is moved and cut, the new matrix
is read from the old one only once, at the centres of the new frames.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import ERASED, Clip, Event, to_gain
from synthkit.dsp.jit import kernel
from synthkit.errors import SynthkitError, unknown
from synthkit.plan import Seconds

Matrix = NDArray[np.floating[Any]]
"""Shaped (frames, classes)."""

_CELLS = "cells of a target matrix"
_ALL = -1
_ROUNDING = 1e-6
"""In frames."""
_AUDIBLE, _HIGHEST_FLOOR = to_gain(ERASED), 0.2
"""A target is a sound if it is so far above its column's least value, which label smoothing may have raised."""


class Cells(NamedTuple):
    """One column of a matrix, or all of them, between two places that count frames. Backwards if `end` is less."""

    matrix: Matrix
    column: int
    start: float
    end: float


def is_sound(event: Event) -> bool:
    """False for one that only carries targets through time, and that no filter can erase."""
    return not (event.attributes and (cells := event.attributes.get(_CELLS)) and cells.column == _ALL)


def moved_part(event: Event, first: Seconds, last: Seconds, onset: Seconds, offset: Seconds) -> Event:
    """What an event has from `first` to `last`, at new times. It is reversed if `last` is the earlier one."""
    if not (event.attributes and (cells := event.attributes.get(_CELLS))):
        return event.moved(onset, offset)
    pace = (cells.end - cells.start) / (event.offset - event.onset)
    start, end = cells.start + pace * (first - event.onset), cells.start + pace * (last - event.onset)
    rest = event.weight, event.origin, event.layer, event.remaining, event.band
    return Event(event.label, onset, offset, *rest, {_CELLS: Cells(cells.matrix, cells.column, start, end)})


def checked_hop(shape: Sequence[int], duration: Seconds, hop: Seconds | None, classes: int | None) -> Seconds:
    """The seconds from frame to frame of targets whose shape ends in (frames, classes)."""
    frames, columns = shape[-2:]
    if not frames or not columns or classes not in (None, columns):
        raise SynthkitError(f"targets must end in (frames, {classes or 'classes'}), not {tuple(shape)}")
    if hop is None:
        if frames <= columns and not classes:
            raise SynthkitError(
                f"targets shaped {tuple(shape)} may have their classes before their frames. If so, transpose "
                "them. If the frames do come first, give `hop=`, the seconds from one frame to the next"
            )
        return duration / frames
    if not (isinstance(hop, int | float | np.number) and 0 < hop < math.inf):
        raise SynthkitError(f"the hop must be a positive number of seconds, not {hop!r}")
    # Windows and pooling cost a model a few frames at the end.
    if abs(frames - duration / hop) > 2 + 0.02 * frames:
        raise SynthkitError(
            f"targets shaped {tuple(shape)} have {frames} frames, but {duration:g} s hold {duration / hop:.0f} "
            f"frames of {hop:g} s; the frames must come before the classes"
        )
    return float(hop)


def checked_matrix(targets: NDArray[Any]) -> Matrix:
    """As float32, or float64 if it is that."""
    if targets.dtype.kind not in "fiub":
        raise SynthkitError(f"targets must be numbers, not {targets.dtype}")
    matrix: Matrix = np.ascontiguousarray(targets, np.float64 if targets.dtype == np.float64 else np.float32)
    if not _are_shares(matrix.reshape(-1)):
        raise SynthkitError(f"targets must lie from 0 to 1, not from {matrix.min():g} to {matrix.max():g}")
    return matrix


@kernel
def _are_shares(values: Matrix) -> bool:
    inside = 0
    for at in range(len(values)):
        inside += (values[at] >= 0) & (values[at] <= 1)
    return inside == len(values)


def in_type(matrix: Matrix, dtype: np.dtype[Any]) -> NDArray[Any]:
    """In the type that the caller's targets had."""
    result = matrix.astype(dtype, copy=False)
    if dtype.kind != "f" and (result != matrix).any():
        raise SynthkitError(f"mixup makes soft targets, so they must be floating point, not {dtype}")
    return result


def events_of(matrix: Matrix, hop: Seconds, duration: Seconds, by_sound: bool) -> list[Event]:
    """One event for the whole matrix. With `by_sound`, one for each run of a class, and one for what is left."""
    frames, events = duration / hop, []
    if by_sound:
        runs, rest, has_rest = _sounds(matrix)
        for column, start, stop in runs.tolist():
            if (end := min(stop, frames)) > start + _ROUNDING:
                cells = {_CELLS: Cells(matrix, column, float(start), float(end))}
                events.append(Event(str(column), start * hop, min(stop * hop, duration), attributes=cells))
        if not has_rest:
            return events
        matrix = rest
    return [*events, Event("", 0.0, duration, attributes={_CELLS: Cells(matrix, _ALL, 0.0, frames)})]


@kernel
def _sounds(matrix: Matrix) -> tuple[NDArray[np.int64], Matrix, bool]:
    """The column, the first frame and the end of each run; the matrix without them; whether that holds anything."""
    frames, columns = matrix.shape
    runs, rest = np.empty((columns * (frames + 1) // 2, 3), np.int64), matrix.copy()
    count, has_rest = 0, False
    for column in range(columns):
        floor = _HIGHEST_FLOOR
        for frame in range(frames):
            floor = min(floor, matrix[frame, column])
        start = 0
        for frame in range(frames + 1):
            if frame < frames and matrix[frame, column] > floor + _AUDIBLE:
                rest[frame, column] = floor
                continue
            if start < frame:
                runs[count, 0], runs[count, 1], runs[count, 2] = column, start, frame
                count += 1
            start = frame + 1
            has_rest |= frame < frames and matrix[frame, column] > 0
    return runs[:count], rest, has_rest


def are_unchanged(before: Clip, after: Clip) -> bool:
    """Whether the targets that a clip's events stand for are as they were."""
    old, new = before.events, after.events
    return before.audio.shape[1] == after.audio.shape[1] and (
        old is new
        or (old == new and all(a.attributes is b.attributes for a, b in zip(old, new, strict=True)))
    )


def frames_after(frames: int, hop: Seconds, before: Seconds, after: Seconds) -> int:
    """How many frames the targets have once their audio has another duration."""
    return max(frames + math.ceil(after / hop - _ROUNDING) - math.ceil(before / hop - _ROUNDING), 1)


def write_targets(out: Matrix, clip: Clip, hop: Seconds, classes: Sequence[str] | None = None) -> None:
    """Fill a matrix of zeros from the clip's events. `classes` places those that came from no matrix.

    Where events overlap, the highest value counts. Those of mixup's clips add up.
    """
    layers, frames = {0: out}, clip.duration / hop
    for event in clip.events:
        cells = event.attributes.get(_CELLS) or _cells_of_label(event.label, classes, out)
        if event.layer not in layers:
            layers[event.layer] = np.zeros_like(out)
        _write(
            layers[event.layer], frames, event.onset / hop, event.offset / hop, float(event.weight), *cells
        )
    for layer in list(layers.values())[1:]:
        np.minimum(out + layer, 1, out=out)


def _cells_of_label(label: str, classes: Sequence[str] | None, out: Matrix) -> Cells:
    if classes is None:
        raise SynthkitError(f"a step added the event {label!r}; give `classes=`, the label of each column")
    if label not in classes:
        raise SynthkitError(unknown("class", label, classes))
    return Cells(np.ones_like(out[:1]), classes.index(label), 0.0, 1.0)


@kernel
def _write(
    out: Matrix,
    frames: float,
    onset: float,
    offset: float,
    weight: float,
    matrix: Matrix,
    column: int,
    start: float,
    end: float,
) -> None:
    """Times count frames, of which the audio fills `frames`. A sound that covers no centre takes its own frame."""
    low, high = (0, out.shape[1]) if column == _ALL else (column, column + 1)
    first_row = int(min(start, end) + _ROUNDING)
    last_row = min(max(math.ceil(max(start, end) - _ROUNDING) - 1, first_row), len(matrix) - 1)
    pace, middle = (end - start) / (offset - onset), (onset + offset) / 2
    for is_fallback in range(1 if column == _ALL else 2):
        is_written = False
        for frame in range(int(onset), min(math.ceil(offset - _ROUNDING), len(out))):
            time = middle if is_fallback else (frame + min(frame + 1, frames)) / 2 + _ROUNDING
            if frame == int(middle) if is_fallback else onset <= time < offset:
                row, is_written = min(max(int(start + pace * (time - onset)), first_row), last_row), True
                values, written = matrix[row, low:high], out[frame, low:high]
                for at in range(high - low):
                    written[at] = max(written[at], weight * values[at])
        if is_written:
            return
