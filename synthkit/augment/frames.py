"""Matrices of frame targets as parts, which follow the audio as events do, and keep their soft values.

A part knows the cells of the matrix that it stands for. However often it is moved and cut, the new matrix is read
from the old one only once, at the centres of the new frames. Parts are the rows of a table, so that compiled loops
can move those of a whole batch. For a transform's `apply`, they become the events of a clip.
"""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter, is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import ERASED, Clip, Event, to_gain, unchecked_event
from synthkit.dsp.jit import inlined, kernel
from synthkit.errors import SynthkitError, unknown
from synthkit.plan import Seconds

Matrices = NDArray[np.floating[Any]]
"""Shaped (items, frames, classes)."""
Parts = NDArray[Any]
"""A table of `PART`."""
Row = tuple[Any, ...]
"""One part, as `tolist` gives it."""

PART = np.dtype(
    [(name, np.int64) for name in ("owner", "layer", "source", "column")]
    + [(name, np.float64) for name in ("start", "end", "onset", "offset", "weight", "remaining")]
)
"""`owner` is an item of the batch. The cells are one `column` of the matrix `source`, between two places that count
frames; they run backwards if `end` is less than `start`. The other fields are those of an `Event`."""

ALL = -1
"""In place of a column."""
_ONES = -1
"""The source of an event that came from no matrix."""
_CELLS, _CARRIER = "cells of a target matrix", "all columns of a target matrix"
_attributes = attrgetter("attributes")
_ROUNDING = 1e-6
"""In frames."""
_AUDIBLE, _HIGHEST_FLOOR = to_gain(ERASED), 0.2
"""A target is a sound if it is so far above its column's least value, which label smoothing may have raised."""


def is_sound(event: Event) -> bool:
    """False for one that only carries targets through time, and that no filter can erase."""
    return event.label != _CARRIER


def moved_part(event: Event, first: Seconds, last: Seconds, onset: Seconds, offset: Seconds) -> Event:
    """What an event has from `first` to `last`, at new times. It is reversed if `last` is the earlier one."""
    if not (event.attributes and (cells := event.attributes.get(_CELLS))):
        return event.part(first, last, onset, offset)
    source, column, start, end = cells
    start, end = cells_between(start, end, event.onset, event.offset, first, last)
    rest = event.weight, event.origin, event.layer, event.remaining, event.band
    return unchecked_event(event.label, onset, offset, *rest, {_CELLS: (source, column, start, end)}, None)


@inlined
def cells_between(
    start: float, end: float, onset: Seconds, offset: Seconds, first: Seconds, last: Seconds
) -> tuple[float, float]:
    """The `start` and `end` of what a part has from `first` to `last`."""
    pace = (end - start) / (offset - onset)
    return start + pace * (first - onset), start + pace * (last - onset)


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


def checked_matrices(targets: NDArray[Any]) -> Matrices:
    """As float32, or float64 if they are that."""
    if targets.dtype.kind not in "fiub":
        raise SynthkitError(f"targets must be numbers, not {targets.dtype}")
    values: Matrices = np.ascontiguousarray(targets, np.float64 if targets.dtype.char == "d" else np.float32)
    if not _are_shares(values):
        raise SynthkitError(f"targets must lie from 0 to 1, not from {values.min():g} to {values.max():g}")
    return values


@kernel
def _are_shares(matrices: Matrices) -> bool:
    values, are_inside = matrices.ravel(), True
    for at in range(len(values)):
        are_inside &= (values[at] >= 0) & (values[at] <= 1)
    return are_inside


def in_type(matrices: Matrices, dtype: np.dtype[Any]) -> NDArray[Any]:
    """In the type that the caller's targets had."""
    result = matrices.astype(dtype, copy=False)
    if dtype.kind != "f" and (result != matrices).any():
        raise SynthkitError(f"mixup makes soft targets, so they must be floating point, not {dtype}")
    return result


@kernel
def whole_parts(matrices: Matrices, hop: Seconds, duration: Seconds) -> tuple[Parts, Matrices]:
    """One part for each matrix, and their sources."""
    parts = np.empty(len(matrices), PART)
    for item in range(len(matrices)):
        _fill(parts[item], item, item, ALL, 0.0, duration / hop, 0.0, duration)
    return parts, matrices


@kernel
def sound_parts(matrices: Matrices, hop: Seconds, duration: Seconds) -> tuple[Parts, Matrices]:
    """One part for each run of a class, and one for what is left of its matrix, in the order of the items.

    Their sources are the matrices, and then the matrices without those runs.
    """
    items, frames, columns = matrices.shape
    sources, runs = np.empty((2 * items, frames, columns), matrices.dtype), [(0, 0, 0, 0)][:0]
    for item in range(items):
        _copy(matrices[item], sources[item])
        _copy(matrices[item], sources[items + item])
        rest, has_rest = sources[items + item], False
        for column in range(columns):
            least, greatest = rest[0, column], rest[0, column]
            for frame in range(frames):
                least, greatest = min(least, rest[frame, column]), max(greatest, rest[frame, column])
            floor, start = min(least, _HIGHEST_FLOOR), 0
            for frame in range(frames + 1 if greatest else 0):
                if frame < frames and rest[frame, column] > floor + _AUDIBLE:
                    rest[frame, column] = floor
                    continue
                if start < frame and start + _ROUNDING < duration / hop:
                    runs.append((item, column, start, frame))
                start = frame + 1
                has_rest |= frame < frames and rest[frame, column] > 0
        if has_rest:
            runs.append((item, ALL, 0, math.ceil(duration / hop) + 1))
    parts = np.empty(len(runs), PART)
    for at in range(len(runs)):
        item, column, start, stop = runs[at]
        source, end = item + items * (column == ALL), min(stop, duration / hop)
        _fill(parts[at], item, source, column, float(start), end, start * hop, min(stop * hop, duration))
    return parts, sources


@inlined
def _copy(old: Matrices, new: Matrices) -> None:
    values, copies = old.ravel(), new.ravel()
    for at in range(len(values)):
        copies[at] = values[at]


@inlined
def _fill(
    part: Any, owner: int, source: int, column: int, start: float, end: float, onset: Seconds, offset: Seconds
) -> None:
    part.owner, part.layer, part.source, part.column = owner, 0, source, column
    part.start, part.end, part.onset, part.offset = start, end, onset, offset
    part.weight = part.remaining = 1.0


def events_of(rows: Iterable[Row]) -> list[Event]:
    return [
        unchecked_event(
            _CARRIER if column == ALL else str(column),
            onset,
            offset,
            weight,
            None,
            layer,
            remaining,
            None,
            {_CELLS: (source, column, start, end)},
            None,
        )
        for _, layer, source, column, start, end, onset, offset, weight, remaining in rows
    ]


def rows_of(events: Iterable[Event], owner: int = 0, classes: Sequence[str] | None = None) -> list[Row]:
    """`classes` places the events that came from no matrix."""
    return [
        (
            owner,
            event.layer,
            *(event.attributes.get(_CELLS) or _cells_of_label(event.label, classes)),
            event.onset,
            event.offset,
            event.weight,
            event.remaining,
        )
        for event in events
    ]


def _cells_of_label(label: str, classes: Sequence[str] | None) -> tuple[int, int, float, float]:
    if classes is None:
        raise SynthkitError(f"a step added the event {label!r}; give `classes=`, the label of each column")
    if label not in classes:
        raise SynthkitError(unknown("class", label, classes))
    return _ONES, classes.index(label), 0.0, 1.0


def are_unchanged(before: Clip, after: Clip) -> bool:
    """Whether the targets that a clip's events stand for are as they were."""
    old, new = before.events, after.events
    if before.audio.shape[1] != after.audio.shape[1] or old != new:
        return False
    return old is new or all(map(is_, map(_attributes, old), map(_attributes, new)))


def frames_after(frames: int, hop: Seconds, before: Seconds, after: Seconds) -> int:
    """How many frames the targets have once their audio has another duration."""
    return max(frames + math.ceil(after / hop - _ROUNDING) - math.ceil(before / hop - _ROUNDING), 1)


@kernel
def targets_of(
    parts: Parts, sources: Matrices, items: int, frames: int, hop: Seconds, duration: Seconds
) -> Matrices:
    """The new matrices. Where parts overlap, the highest value counts. Those of mixup's clips add up."""
    shape, layers = (items, frames, sources.shape[2]), 1
    for at in range(len(parts)):
        layers = max(layers, parts[at].layer + 1)
    out = np.zeros(shape, sources.dtype)
    for layer in range(layers):
        own = np.zeros(shape, sources.dtype) if layer else out
        for at in range(len(parts)):
            if parts[at].layer == layer:
                _write(own, parts[at], sources, hop, duration / hop)
        total, added = out.ravel(), own.ravel()
        for at in range(len(total) if layer else 0):
            total[at] = min(total[at] + added[at], np.float32(1))
    return out


@inlined
def _write(out: Matrices, part: Any, sources: Matrices, hop: Seconds, filled: float) -> None:
    """Times count frames here, of which the audio has `filled`. A sound that covers no centre takes its own frame."""
    onset, offset, start, end, weight = part.onset / hop, part.offset / hop, part.start, part.end, part.weight
    first_row = min(int(min(start, end) + _ROUNDING), sources.shape[1] - 1)
    last_row = min(max(math.ceil(max(start, end) - _ROUNDING) - 1, first_row), sources.shape[1] - 1)
    pace, middle = (end - start) / (offset - onset), (onset + offset) / 2
    owner, source, column = part.owner, part.source, part.column
    for is_fallback in range(1 if column == ALL else 2):
        is_written = False
        for frame in range(int(onset), min(math.ceil(offset - _ROUNDING), out.shape[1])):
            time = middle if is_fallback else (frame + min(frame + 1, filled)) / 2 + _ROUNDING
            if frame == int(middle) if is_fallback else onset <= time < offset:
                row, is_written = min(max(int(start + pace * (time - onset)), first_row), last_row), True
                if column == ALL:
                    for at in range(out.shape[2]):
                        out[owner, frame, at] = max(out[owner, frame, at], weight * sources[source, row, at])
                else:
                    value = 1.0 if source == _ONES else sources[source, row, column]
                    out[owner, frame, column] = max(out[owner, frame, column], weight * value)
        if is_written:
            return
