"""From events to the arrays that a model is trained on, and back.

Frame k covers `[k * hop, (k + 1) * hop)`, and is active where an event covers its centre. A last frame that
the audio only partly fills is centred on that part. An event too short to cover any centre takes the frame
that it lies in, so none is lost.
"""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synthkit.clip import Clip, Event
from synthkit.errors import SynthkitError, unknown
from synthkit.plan import Seconds

_ROUNDING = 1e-6
"""In frames: 0.14 s holds 7 frames of 0.02 s, though the quotient is a little more."""
_WEIGHT = attrgetter("weight")


def frame_count(duration: Seconds, hop: Seconds) -> int:
    """How many frames it takes to cover a duration."""
    if not 0 < hop < math.inf:
        raise SynthkitError(f"the hop must be a positive number of seconds, not {hop}")
    return max(math.ceil(duration / hop - _ROUNDING), 1)


def _frames_of(onset: Seconds, offset: Seconds, duration: Seconds, hop: Seconds) -> slice:
    if onset >= duration:
        return slice(0, 0)
    last = frame_count(duration, hop) - 1
    last_centre = (last * hop + duration) / 2

    def centres_before(time: Seconds) -> int:
        return last + 1 if time > last_centre else min(math.ceil(time / hop - 0.5 - _ROUNDING), last)

    first, stop = centres_before(onset), centres_before(offset)
    if first == stop:
        first = min(math.floor((onset + offset) / 2 / hop), last)
        stop = first + 1
    return slice(first, stop)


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
) -> NDArray[np.float32]:
    """Targets from 0 to 1, shaped (frames, classes). `frames` cuts or pads the end to fit a model's output.

    Where events of one clip overlap, the heaviest counts. Those of clips that were mixed differ in `layer`, and add up.
    """
    shape = (frames or frame_count(duration, hop), len(classes))
    layers: dict[int, NDArray[np.float32]] = {}
    for event in sorted(events, key=_WEIGHT):
        if event.layer not in layers:
            layers[event.layer] = np.zeros(shape, np.float32)
        rows = _frames_of(event.onset, event.offset, duration, hop)
        layers[event.layer][rows, _column(event.label, classes)] = event.weight
    if len(layers) == 1:
        return layers.popitem()[1]
    return np.minimum(sum(layers.values(), np.zeros(shape, np.float32)), 1)


def weak_targets(events: Iterable[Event], classes: Sequence[str]) -> NDArray[np.float32]:
    """Each class's presence anywhere in the clip, from 0 to 1. Weights combine as in `frame_targets`."""
    targets = [0.0] * len(classes)
    heaviest = {(event.label, event.layer): event.weight for event in sorted(events, key=_WEIGHT)}
    for (label, _), weight in sorted(heaviest.items()):
        targets[_column(label, classes)] += weight
    return np.array([min(target, 1) for target in targets], np.float32)


def known_frames(clip: Clip, hop: Seconds, frames: int | None = None) -> NDArray[np.bool_]:
    """The frames that have strong labels: those inside the clip that touch no unreviewed span."""
    filled = frame_count(clip.duration, hop)
    known = np.zeros(frames or filled, np.bool_)
    if clip.supervision == "strong":
        known[:filled] = True
        for start, end in clip.unreviewed:
            known[math.floor(start / hop + _ROUNDING) : frame_count(end, hop)] = False
    return known


def events_from_frames(
    scores: ArrayLike,
    classes: Sequence[str],
    hop: Seconds,
    duration: Seconds = math.inf,
    threshold: ArrayLike = 0.5,
) -> list[Event]:
    """The runs of frames that score at least `threshold` (one, or one per class), in order of onset."""
    scores = np.asarray(scores)
    if scores.ndim != 2 or scores.shape[1] != len(classes):
        raise SynthkitError(f"scores must be shaped (frames, {len(classes)} classes), not {scores.shape}")
    active = scores >= np.asarray(threshold)
    if duration < math.inf:
        active = active[: frame_count(duration, hop)]
    columns, edges = np.nonzero(np.diff(active.T, prepend=False, append=False))
    runs = sorted(zip(edges[::2].tolist(), edges[1::2].tolist(), columns[::2].tolist(), strict=True))
    return [Event(classes[column], first * hop, min(stop * hop, duration)) for first, stop, column in runs]
