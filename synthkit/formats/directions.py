"""DCASE's direction tables, which have a row for each source in each frame of 100 ms.

Classes are numbers from 0, angles are whole degrees, and distances are centimetres. The form of 2024 has no header:
`frame,class,source,azimuth,elevation,distance`. That of 2025 is for stereo, which cannot tell front from back or up
from down. It has the header `frame,class,source,azimuth,distance,onscreen`, and its azimuths lie within ±90.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import ERASED, Event, to_gain
from synthkit.dsp.frame_grid import covered_frames
from synthkit.errors import SynthkitError, check_choice, unknown
from synthkit.plan import Seconds
from synthkit.spatial import Floats, MicrophoneArray, wrapped

FRAME: Seconds = 0.1
DirectionForm = Literal["dcase2024", "dcase2025"]
STEREO_HEADER = "frame,class,source,azimuth,distance,onscreen\n"
MOST_CLASSES = 10_000
_LONGEST: Seconds = 1_000_000


class DirectionRows(NamedTuple):
    """A row for each source in each frame, in order of frame, class and source."""

    frame: NDArray[np.int64]
    label: NDArray[np.int64]
    source: NDArray[np.int64]
    points: Floats
    """Azimuth, elevation and metres at the frame's centre. An unknown distance is NaN."""
    weight: Floats


def direction_rows(
    events: Iterable[Event],
    classes: Sequence[str],
    duration: Seconds | None = None,
    hop: Seconds = FRAME,
    frames_of: Callable[[Seconds, Seconds, Seconds, Seconds], slice] = covered_frames,
) -> DirectionRows:
    """Of the events that have a direction and can be heard. Their sources are numbered in the order given."""
    numbers, sources = {label: number for number, label in enumerate(classes)}, dict[object, int]()
    parts = [np.empty((0, 7))]
    for at, event in enumerate(events):
        if event.direction is None or event.weight <= to_gain(ERASED):
            continue
        if event.label not in numbers:
            raise SynthkitError(unknown("class", event.label, classes))
        if event.offset > _LONGEST:
            raise SynthkitError(f"event {event.label!r} ends after {_LONGEST:,} s; give its times in seconds")
        span = frames_of(event.onset, event.offset, duration or event.offset + 2 * hop, hop)
        source = sources.setdefault(at if event.origin is None else (event.layer, event.origin), len(sources))
        frames = np.arange(span.start, span.stop)
        parts.append(part := np.empty((len(frames), 7)))
        part[:, 0], part[:, 1], part[:, 2], part[:, 6] = frames, numbers[event.label], source, event.weight
        part[:, 3:6] = event.direction_at((frames + 0.5) * hop)
    table = np.concatenate(parts)
    table = table[np.lexsort(table[:, 2::-1].T)]
    # Two short labels of one source may fall in one frame.
    table = table[np.diff(table[:, :3], axis=0, prepend=-1).any(axis=1)]
    frame, label, number = table[:, :3].T.astype(np.int64)
    return DirectionRows(frame, label, number, table[:, 3:6], table[:, 6])


def folded(azimuth: Floats) -> Floats:
    """With the directions behind mirrored to the front, as stereo hears them."""
    around = wrapped(azimuth)
    return np.where(np.abs(around) > 90, np.copysign(180, around) - around, around)


def form_for(array: MicrophoneArray | None) -> DirectionForm:
    return "dcase2025" if array == "stereo" else "dcase2024"


def direction_lines(
    events: Iterable[Event],
    classes: Sequence[str],
    duration: Seconds | None = None,
    form: DirectionForm = "dcase2024",
) -> str:
    """Write events as a table of DCASE's task 3. `read_labels` reads it back.

    A source has a row in each frame of 100 ms whose centre it covers. Events without a direction are left out.

    Args:
        events: The events, such as `clip.events`.
        classes: The labels, in the order of their numbers.
        duration: The clip's length in seconds, at which the frames end.
        form: "dcase2024" has elevations. "dcase2025" is for stereo: it mirrors the rear to the front, and its
            `onscreen` is always 0.

    Returns:
        The text of a CSV file. An unknown distance is written as 0.

    Raises:
        SynthkitError: If an event's label is not among the classes, or the form or the duration is wrong.

    Example:
        >>> dog = sk.Event("dog", 0.3, 0.5, direction=sk.Direction(120, 10, distance=2))
        >>> sk.formats.direction_lines([dog], ["cat", "dog"]).split()
        ['3,1,0,120,10,200', '4,1,0,120,10,200']
    """
    check_choice("form", form, DirectionForm)
    if duration is not None and not 0 < duration < math.inf:
        raise SynthkitError(f"the duration must be a positive number of seconds, not {duration!r}")
    rows = direction_rows(events, classes, duration)
    azimuth, elevation, distance = np.rint(np.nan_to_num(rows.points) * (1, 1, 100)).T
    header, values = "", (wrapped(azimuth), elevation, distance)
    if form == "dcase2025":
        header, values = STEREO_HEADER, (folded(azimuth), distance, np.zeros_like(distance))
    cells = np.column_stack((rows.frame, rows.label, rows.source, *values)).astype(np.int64)
    return header + ("%d,%d,%d,%d,%d,%d\n" * len(cells)) % tuple(cells.ravel().tolist())


def direction_table(
    events: Iterable[Event], classes: Sequence[str], duration: Seconds | None, array: MicrophoneArray | None
) -> bytes:
    """The file that goes with audio from this array."""
    return direction_lines(events, classes, duration, form_for(array)).encode()
