"""Audio with the events in it.

Times are seconds from the clip's start, and an event covers `[onset, offset)`. Audio is float32, shaped
(channels, samples), with full scale at 1.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass, replace
from operator import not_
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

import synthkit
from synthkit.errors import SynthkitError, check_choice
from synthkit.plan import Band, Decibels, Plan, Seconds, Step
from synthkit.spatial import Direction, Floats, MicrophoneArray, checked_array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Audio = NDArray[np.float32]
Supervision = Literal["strong", "weak", "none"]

ERASED: Decibels = -25
"""A sound that has lost this much is taken to be gone, and keeps no label."""
END_TOLERANCE: Seconds = 0.1
"""How far a label may pass the end of its audio: rounding, a detector's last frame, or a codec's padding."""
MOST_SAMPLES = 1_000_000_000
"""In one clip, over all its channels."""


class NotFiniteError(SynthkitError):
    """Audio holds NaN or infinity, which one filter would spread over the whole clip."""


def to_samples(time: Seconds, sample_rate: float) -> int:
    """The one rule from seconds to samples: the nearest sample, halves going up."""
    return math.floor(time * sample_rate + 0.5)


def to_gain(level: Decibels) -> float:
    """The amplitude factor of a change in level."""
    return math.pow(10, level / 20)


@dataclass(frozen=True, slots=True)
class Event:
    """One labelled stretch of sound. Two events are equal if their label, times and weight are.

    Args:
        label: Its class.
        onset: Seconds from the start of the clip.
        offset: Seconds from the start of the clip to the event's end.
        weight: The soft target, above 0 and up to 1. It is below 1 after mixup.
        origin: Which of the plan's events made the sound. It equals the `origin` of its stem.
        layer: Which of mixup's clips it came from. Soft targets add up across layers, and not within one.
        remaining: The share of the sound's power that filters have left, so that their losses add up.
        band: The lowest and highest frequency in hertz, if the label is a box. It moves with pitch, and tells
            which filters erase the sound.
        attributes: Anything else that is known of it, such as a `score`, as JSON types.
            Transforms and merging carry them along.
        direction: Where its sound comes from, in spatial audio. Transforms carry it along.

    Raises:
        SynthkitError: If the times, the weight or the band are out of range, or the attributes are no mapping.

    Example:
        >>> event = sk.Event("wren", 1.0, 2.5, band=(3000, 8000), attributes={"score": 0.9})
        >>> event.moved(2.0, 3.5).attributes
        {'score': 0.9}
    """

    label: str
    onset: Seconds
    offset: Seconds
    weight: float = 1.0
    origin: int | None = field(default=None, compare=False, repr=False)
    layer: int = field(default=0, compare=False, repr=False)
    remaining: float = field(default=1.0, compare=False, repr=False)
    band: Band | None = field(default=None, compare=False, repr=False)
    # The metadata makes Pydantic leave the key out as `to_data` does.
    attributes: Mapping[str, Any] = field(
        default_factory=dict, compare=False, repr=False, metadata={"exclude_if": not_}
    )
    direction: Direction | None = field(
        default=None, compare=False, repr=False, metadata={"exclude_if": not_}
    )

    def __post_init__(self) -> None:
        if not 0 <= self.onset < self.offset < math.inf:
            raise SynthkitError(
                f"event {self.label!r} runs from {self.onset} to {self.offset} s; "
                "it must start at 0 or later and end after it starts"
            )
        if not 0 < self.weight <= 1:
            raise SynthkitError(f"event {self.label!r} has weight {self.weight}; it must be above 0, up to 1")
        if self.band is not None and not (len(self.band) == 2 and 0 <= self.band[0] < self.band[1]):
            raise SynthkitError(f"event {self.label!r} has the band {self.band}; give (low, high) in hertz")
        if not hasattr(self.attributes, "keys"):
            raise SynthkitError(
                f"event {self.label!r} has attributes that are not a mapping: {self.attributes!r}"
            )
        if self.direction is not None and not isinstance(self.direction, Direction):
            object.__setattr__(self, "direction", _as_direction(self.label, self.direction))

    def moved(self, onset: Seconds, offset: Seconds) -> "Event":
        """The same event at other times. A moving source takes the same path in the new time."""
        rest = self.weight, self.origin, self.layer, self.remaining, self.band, self.attributes
        return Event(self.label, onset, offset, *rest, self.direction)

    def part(self, first: Seconds, last: Seconds, onset: Seconds, offset: Seconds) -> "Event":
        """What it has from `first` to `last`, at new times. It is reversed if `last` is the earlier one."""
        if self.direction is None:
            return self.moved(onset, offset)
        moved, length = self.moved(onset, offset), self.offset - self.onset
        shares = (first - self.onset) / length, (last - self.onset) / length
        return replace(moved, direction=self.direction.part(*shares))

    def direction_at(self, times: ArrayLike) -> Floats:
        """Azimuth, elevation and distance at seconds from the clip's start, shaped (..., 3). NaN is unknown."""
        shares = (np.asarray(times, np.float64) - self.onset) / (self.offset - self.onset)
        return self.direction.at(shares) if self.direction else np.full((*shares.shape, 3), np.nan)

    def to_data(self) -> dict[str, Any]:
        """As it is stored in JSON, and read by `Event(**data)`. Empty attributes and no direction are left out."""
        data = {name: getattr(self, name) for name in self.__slots__[:-2]}
        if self.attributes:
            data["attributes"] = dict(self.attributes)
        return data | {"direction": self.direction.to_data()} if self.direction else data


_Unfrozen = make_dataclass("_Unfrozen", Event.__slots__, slots=True)


def unchecked_event(*fields: Any) -> Event:
    """From all its fields in order, which are taken as they are. Setting frozen fields takes three times as long."""
    event: Event = _Unfrozen(*fields)
    event.__class__ = Event
    return event


def _as_direction(label: str, stored: Any) -> Direction:
    try:
        return Direction(**stored)
    except TypeError:
        raise SynthkitError(
            f"event {label!r} needs a Direction(azimuth, elevation), not {stored!r:.80}"
        ) from None


@dataclass(frozen=True, slots=True, eq=False)
class Stem:
    """One source's share of a clip: silent but for `audio`, which begins at sample `start`."""

    role: Literal["background", "foreground", "residual"]
    label: str
    start: int
    audio: Audio
    origin: int | None = None

    @property
    def end(self) -> int:
        return self.start + int(self.audio.shape[1])

    def padded(self, samples: int) -> Audio:
        """The stem at the full length of its clip."""
        whole = np.zeros((len(self.audio), samples), self.audio.dtype)
        whole[:, self.start : self.end] = self.audio
        return whole


class Mark(NamedTuple):
    """A span or an instant that follows the audio in time, and is no event: a beat, a chord, a word."""

    onset: Seconds
    offset: Seconds
    note: Any
    stretch: float = 1.0
    ratio: float = 1.0
    """The factors by which the steps so far have changed its length and its frequencies."""


@dataclass(frozen=True, eq=False)
class Clip:
    """Audio and its labels. A one-dimensional array is taken as mono.

    It refuses NaN samples, and events that pass its end by more than 0.1 s. A smaller excess is cut.
    """

    audio: Audio
    sample_rate: int
    events: Sequence[Event] = ()
    scene: str | None = None
    supervision: Supervision = "strong"
    """`weak`: the events' classes are known but not their times, so each spans the clip. `none`: nothing is known."""
    unreviewed: Sequence[tuple[Seconds, Seconds]] = ()
    """Spans that nobody labelled, which training leaves out of the loss."""
    stems: Sequence[Stem] = ()
    marks: Sequence[Mark] = field(default=(), repr=False, kw_only=True)
    isolated: bool = field(default=False, repr=False, kw_only=True)
    """Whether it is one source alone, with no ambience or DC offset for a step to allow for."""
    steps: Sequence[Step] = ()
    """The augmentations applied so far, with what they drew."""
    gain: float = 1.0
    """The factor that scaled the whole clip to keep it from clipping."""
    erased: int = 0
    """How many events were dropped because pitch, resampling or a filter left nothing of them."""
    plan: Plan | None = field(default=None, repr=False)
    """What was rendered: the clip's plan, less the events that rendering erased."""
    array: MicrophoneArray | None = field(default=None, repr=False, kw_only=True)
    """What recorded spatial audio, as a recipe's `audio.array` gives it. Transforms then keep the spatial image."""

    def __post_init__(self) -> None:
        audio = np.atleast_2d(self.audio)
        if audio.dtype.kind != "f":
            raise SynthkitError(f"audio must be floating point with full scale at 1, not {audio.dtype}")
        if audio.ndim != 2 or audio.size == 0 or audio.shape[0] > max(audio.shape[1], 64):
            raise SynthkitError(f"audio must be shaped (channels, samples) or (samples,), not {audio.shape}")
        if not self.sample_rate > 0:
            raise SynthkitError(f"the sample rate must be positive, not {self.sample_rate}")
        object.__setattr__(self, "audio", np.ascontiguousarray(audio, dtype=np.float32))
        object.__setattr__(self, "events", list(self.events))
        # What was rendered from a plan is sound by construction.
        if self.plan is not None:
            return
        if not np.isfinite(self.audio).all():
            raise NotFiniteError("the audio holds NaN or infinite samples")
        check_choice("supervision", self.supervision, Supervision)
        if self.array is not None:
            object.__setattr__(self, "array", checked_array(self.array, self.channels))
        object.__setattr__(
            self, "events", events_within(self.events, self.duration, self.supervision == "weak")
        )

    def changed(self, **fields: Any) -> "Clip":
        """A copy with other fields, which are taken as they are. `dataclasses.replace` checks them."""
        clip = object.__new__(Clip)
        clip.__dict__.update(self.__dict__, **fields)
        return clip

    @property
    def samples(self) -> int:
        return int(self.audio.shape[1])

    @property
    def channels(self) -> int:
        return int(self.audio.shape[0])

    @property
    def duration(self) -> Seconds:
        return self.samples / self.sample_rate

    def plot(self) -> "Figure":
        """A spectrogram above lanes of labels, which are the figure's two axes. pyplot is not involved."""
        return synthkit.plot_clip(self)

    def _repr_html_(self) -> str:
        return synthkit.clip_html(self)


def events_within(given: Iterable[Event], duration: Seconds, is_weak: bool = False) -> list[Event]:
    """Cut at the end of their audio. Raises `SynthkitError` for one that passes it by more than rounding can."""
    events = []
    for event in given:
        if not isinstance(event, Event):
            raise SynthkitError(f"each event must be an Event(label, onset, offset), not {event!r}")
        if is_weak:
            events.append(replace(event, onset=0.0, offset=duration))
        elif event.offset > duration + END_TOLERANCE:
            raise SynthkitError(
                f"event {event.label!r} runs from {event.onset:g} to {event.offset:g} s, past the end of a "
                f"clip of {duration:g} s; check the sample rate, and that times are in seconds"
            )
        elif event.onset < duration:
            kept = event.onset, duration
            events.append(event if event.offset <= duration else event.part(*kept, *kept))
    return events


def merge_attributes(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of two events that are joined. Where both have a key, the earlier value stays, or the higher `score`."""
    merged = {**later, **earlier}
    return merged | {"score": max(merged["score"], later["score"])} if "score" in later else merged


def joined_direction(parts: Sequence[Event]) -> Direction | None:
    """Of the event that these make together. It has none unless they are of one source, or at one point."""
    known = [(part.onset, part.offset, part.direction) for part in parts if part.direction]
    if len(known) < len(parts):
        return None
    first = parts[0]
    if len(parts) == 1 or all(each == first.direction and not each.moves for _, _, each in known):
        return first.direction
    one_source = first.origin is not None and len({(part.layer, part.origin) for part in parts}) == 1
    return Direction.joined(sorted(known, key=lambda each: each[0])) if one_source else None


def merge_overlaps(events: Iterable[Event], gap: Seconds = 0.0) -> list[Event]:
    """Join events of one class that overlap, touch or are at most `gap` apart.

    Weights are dropped. A joined event has the band that covers those of its parts, if each has one, and the
    attributes of them all: see `merge_attributes`. It keeps a direction if its parts are of one source.
    """
    spans: dict[str, list[list[Any]]] = {}
    for event in sorted(events, key=lambda event: event.onset):
        joined = spans.setdefault(event.label, [])
        if joined and event.onset <= (last := joined[-1])[1] + gap:
            last[1] = max(last[1], event.offset)
            if band := last[2]:
                last[2] = event.band and (min(band[0], event.band[0]), max(band[1], event.band[1]))
            last[3] = merge_attributes(last[3], event.attributes)
            last[4].append(event)
        else:
            joined.append([event.onset, event.offset, event.band, event.attributes, [event]])
    merged = [
        Event(
            label,
            onset,
            offset,
            band=band,
            attributes=attributes,
            direction=parts[0].direction and joined_direction(parts),
        )
        for label, joined in spans.items()
        for onset, offset, band, attributes, parts in joined
    ]
    return sorted(merged, key=lambda event: (event.onset, event.offset, event.label))


def table_events(events: Iterable[Event]) -> list[Event]:
    """The events as tables list them: merged per class, without those mixed in too faintly to hear."""
    return merge_overlaps(event for event in events if event.weight > to_gain(ERASED))
