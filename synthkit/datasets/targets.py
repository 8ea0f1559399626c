"""From events to the arrays that a model is trained on, and back.

Frame k covers `[k * hop, (k + 1) * hop)`, and is active where an event covers its centre. A last frame that
the audio only partly fills is centred on that part. An event too short to cover any centre takes the frame
that it lies in, so none is lost. With the rounding `outwards`, a frame is active where an event touches it.
"""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synthkit.clip import Clip, Event
from synthkit.dsp.frame_grid import ROUNDING, covered_frames, touched_frames
from synthkit.dsp.frame_grid import frame_count as frame_count
from synthkit.errors import SynthkitError, check_choice, unknown
from synthkit.formats.directions import direction_rows, folded
from synthkit.plan import Seconds
from synthkit.spatial import unit_vectors

Rounding = Literal["centres", "outwards"]
TRACKS = 3
"""Of multi-ACCDOA, as in DCASE's baselines."""
_FRAMES_OF = {"centres": covered_frames, "outwards": touched_frames}


def check_whole_numbers(least: int, **values: object) -> None:
    """Refuse an argument that is not None and not a whole number from `least` up."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, int | np.integer) and value >= least):
            raise SynthkitError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_seconds(**values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, int | float | np.floating | np.integer) and 0 < value < math.inf):
            raise SynthkitError(f"the {name} must be a positive number of seconds, not {value!r}")


def check_rounding(rounding: object) -> None:
    check_choice("rounding", rounding, Rounding)


def _by_weight(events: Iterable[Event]) -> list[Event]:
    try:
        return sorted(events, key=attrgetter("weight"))
    except (AttributeError, TypeError):
        raise SynthkitError(f"give a list of Event(label, onset, offset), not {events!r:.60}") from None


def _column(label: str, classes: Sequence[str]) -> int:
    try:
        return classes.index(label)
    except ValueError:
        raise SynthkitError(unknown("class", label, classes)) from None


def frame_targets(
    events: Iterable[Event],
    classes: Sequence[str],
    duration: Seconds,
    hop: Seconds,
    frames: int | None = None,
    *,
    rounding: Rounding = "centres",
) -> NDArray[np.float32]:
    """Turn events into a matrix of frame targets.

    Where events of one clip overlap, the heaviest counts. Those of clips that were mixed differ in `layer`, and add up.

    Args:
        events: The events, such as `clip.events`.
        classes: The label of each column.
        duration: The clip's length in seconds.
        hop: Seconds from frame to frame.
        frames: A number of frames to cut or pad the end to, so that it fits a model's output.
        rounding: "centres" marks the frames whose centre an event covers. "outwards" marks every frame that it
            touches, as DESED_task's encoder does.

    Returns:
        Targets from 0 to 1, shaped (frames, classes).

    Raises:
        SynthkitError: If an event's label is not among the classes, or a number is out of range.

    Example:
        >>> sk.datasets.frame_targets([sk.Event("dog", 1, 3)], ["cat", "dog"], duration=4, hop=1).T.tolist()
        [[0.0, 0.0, 0.0, 0.0], [0.0, 1.0, 1.0, 0.0]]
    """
    check_seconds(duration=duration, hop=hop)
    check_whole_numbers(1, frames=frames)
    check_rounding(rounding)
    shape = (frames or frame_count(duration, hop), len(classes))
    layers: dict[int, NDArray[np.float32]] = {}
    for event in _by_weight(events):
        if event.layer not in layers:
            layers[event.layer] = np.zeros(shape, np.float32)
        rows = _FRAMES_OF[rounding](event.onset, event.offset, duration, hop)
        layers[event.layer][rows, _column(event.label, classes)] = event.weight
    if len(layers) == 1:
        return layers.popitem()[1]
    return np.minimum(sum(layers.values(), np.zeros(shape, np.float32)), 1)


def accdoa_targets(
    events: Iterable[Event],
    classes: Sequence[str],
    duration: Seconds,
    hop: Seconds,
    frames: int | None = None,
    *,
    tracks: int = TRACKS,
    front_only: bool = False,
    rounding: Rounding = "centres",
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Turn events with directions into multi-ACCDOA targets (Shimada et al., 2022).

    In each frame, the sources of a class fill its tracks from the first, the heaviest and then the earliest first.
    Any further ones are left out. So a loss must try each order of the tracks, as ADPIT does.

    Args:
        events: The events, such as `clip.events`. Those without a direction are left out.
        classes: The label of each column.
        duration: The clip's length in seconds.
        hop: Seconds from frame to frame.
        frames: A number of frames to cut or pad the end to.
        tracks: How many sources of one class a frame can hold. 1 gives plain ACCDOA.
        front_only: For stereo, as in DCASE 2025: elevation is ignored, and the rear is mirrored to the front.
        rounding: As in `frame_targets`.

    Returns:
        Vectors shaped (frames, tracks, classes, 3), with x ahead, y to the left and z up. Each is as long as its
        event's weight, and zero in an empty track. Also their distances in metres, shaped (frames, tracks,
        classes), which are 0 where they are unknown.

    Raises:
        SynthkitError: If an event's label is not among the classes, or a number is out of range.

    Example:
        >>> dog = sk.Event("dog", 1, 2, direction=sk.Direction(90, distance=3))
        >>> vectors, distances = sk.datasets.accdoa_targets([dog], ["dog"], duration=2, hop=1)
        >>> vectors[1, 0, 0].round(3).tolist(), distances[:, 0, 0].tolist()
        ([0.0, 1.0, 0.0], [0.0, 3.0])
    """
    check_seconds(duration=duration, hop=hop)
    check_whole_numbers(1, frames=frames, tracks=tracks or 0)
    check_rounding(rounding)
    ranked = sorted(_by_weight(events), key=lambda event: (-event.weight, event.onset))
    rows = direction_rows(ranked, classes, duration, hop, _FRAMES_OF[rounding])
    cells = rows.frame * len(classes) + rows.label
    track = np.arange(len(cells)) - np.searchsorted(cells, cells)
    shape = (frames or frame_count(duration, hop), tracks, len(classes))
    vectors, distances = np.zeros((*shape, 3), np.float32), np.zeros(shape, np.float32)
    kept = (track < tracks) & (rows.frame < shape[0])
    places, (azimuth, elevation, metres) = (
        (rows.frame[kept], track[kept], rows.label[kept]),
        rows.points[kept].T,
    )
    units = unit_vectors(folded(azimuth), 0) if front_only else unit_vectors(azimuth, elevation)
    vectors[places] = units * rows.weight[kept, None]
    distances[places] = np.nan_to_num(metres)
    return vectors, distances


def weak_targets(events: Iterable[Event], classes: Sequence[str]) -> NDArray[np.float32]:
    """Turn events into each class's presence anywhere in the clip. Weights combine as in `frame_targets`.

    Args:
        events: The events, such as `clip.events`.
        classes: The label of each target.

    Returns:
        Targets from 0 to 1, shaped (classes,).

    Raises:
        SynthkitError: If an event's label is not among the classes.

    Example:
        >>> sk.datasets.weak_targets([sk.Event("dog", 1, 3, weight=0.5)], ["cat", "dog"]).tolist()
        [0.0, 0.5]
    """
    targets = [0.0] * len(classes)
    heaviest = {(event.label, event.layer): event.weight for event in _by_weight(events)}
    for (label, _), weight in sorted(heaviest.items()):
        targets[_column(label, classes)] += weight
    return np.array([min(target, 1) for target in targets], np.float32)


def known_frames(clip: Clip, hop: Seconds, frames: int | None = None) -> NDArray[np.bool_]:
    """Find the frames that have strong labels: those inside the clip that touch no unreviewed span.

    Args:
        clip: The clip. If its supervision is not "strong", no frame is known.
        hop: Seconds from frame to frame.
        frames: A number of frames to cut or pad the end to.

    Returns:
        A mask for the frame loss, shaped (frames,).

    Raises:
        SynthkitError: If the hop is not a positive number.

    Example:
        >>> sk.datasets.known_frames(sk.Clip(np.zeros(24000), 8000, unreviewed=[(2, 3)]), hop=1).tolist()
        [True, True, False]
    """
    check_seconds(hop=hop)
    filled = frame_count(clip.duration, hop)
    known = np.zeros(frames or filled, np.bool_)
    if clip.supervision == "strong":
        known[:filled] = True
        for start, end in clip.unreviewed:
            known[math.floor(start / hop + ROUNDING) : frame_count(end, hop)] = False
    return known


def events_from_frames(
    scores: ArrayLike,
    classes: Sequence[str],
    hop: Seconds,
    duration: Seconds = math.inf,
    threshold: ArrayLike = 0.5,
) -> list[Event]:
    """Turn each run of active frames into an event.

    Args:
        scores: Shaped (frames, classes).
        classes: The label of each column.
        hop: Seconds from frame to frame.
        duration: The clip's length in seconds, at which events are cut.
        threshold: The least score of an active frame: one number, or one for each class.

    Returns:
        The events, in order of onset.

    Raises:
        SynthkitError: If the scores or the thresholds do not fit the classes, or the hop is not a positive number.

    Example:
        >>> sk.datasets.events_from_frames([[0.1], [0.9], [0.8], [0.2]], ["dog"], hop=0.5)
        [Event(label='dog', onset=0.5, offset=1.5, weight=1.0)]
    """
    check_seconds(hop=hop)
    scores = np.asarray(scores)
    if np.shape(threshold)[-1:] not in ((), (1,), (len(classes),)):
        raise SynthkitError(f"give one threshold, or one for each of the {len(classes)} classes")
    if scores.ndim != 2 or scores.shape[1] != len(classes):
        raise SynthkitError(f"scores must be shaped (frames, {len(classes)} classes), not {scores.shape}")
    active = scores >= np.asarray(threshold)
    if duration < math.inf:
        active = active[: frame_count(duration, hop)]
    columns, edges = np.nonzero(np.diff(active.T, prepend=False, append=False))
    runs = sorted(zip(edges[::2].tolist(), edges[1::2].tolist(), columns[::2].tolist(), strict=True))
    return [Event(classes[column], first * hop, min(stop * hop, duration)) for first, stop, column in runs]
