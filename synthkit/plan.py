"""Every random choice for one clip, as small plain data. Rendering a plan draws nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from operator import not_
from typing import Any, Literal

import numpy as np

from synthkit.spatial import Direction, Floats, MicrophoneArray, unit_vectors

Seconds = float
Decibels = float
Hertz = float
Band = tuple[Hertz, Hertz]
Position = tuple[float, float, float]
"""Metres from a corner of the room."""
Drawn = dict[str, Any]
"""The values that a transform drew, all of them JSON types."""


@dataclass(frozen=True, slots=True)
class Step:
    """One augmentation and what it drew."""

    name: str
    drawn: Drawn
    slot: int = 0
    """Which transform of its chain this is, counting depth first."""
    seed: int | None = field(default=None, repr=False)
    """Of the global generators while a user's own step runs."""

    @property
    def partner(self) -> int | None:
        """The index of the clip that the step mixed in, if it did."""
        return index if isinstance(index := self.drawn.get("partner"), int) else None

    @property
    def weights(self) -> tuple[float, float]:
        """The factors of amplitude with which the clip and its partner were mixed."""
        return (self.drawn["weight"], 1 - self.drawn["weight"]) if self.name == "mixup" else (1.0, 1.0)

    @property
    def source(self) -> "SourceRef | None":
        """The recording of noise or of a room that the step used, if any."""
        if not isinstance(data := self.drawn.get("source"), dict):
            return None
        region, band = data["region"], data["band"]  # JSON has lists for tuples
        return SourceRef(data["bank"], data["file"], region and tuple(region), band and tuple(band))


@dataclass(frozen=True, slots=True)
class SourceRef:
    """A recording in a bank, or a region of one."""

    bank: str
    file: str
    """Relative to the bank's folder, with forward slashes."""
    region: tuple[Seconds, Seconds] | None = None
    band: Band | None = None
    """The region's box, to which it is band-limited."""


@dataclass(frozen=True, slots=True)
class NoiseRef:
    """An endless stretch of generated noise."""

    colour: str
    seed: int
    """Picks the cached noise; each split has its own."""
    position: int
    """Picks the place in it."""


@dataclass(frozen=True, slots=True)
class BackgroundPlan:
    """One background layer: `noise`, or `source_duration` of `source` from `source_time`, looped if short."""

    label: str
    loudness: Decibels
    noise: NoiseRef | None = None
    source: SourceRef | None = None
    source_time: Seconds = 0.0
    source_duration: Seconds = 0.0
    loop_phase: float = 0.0
    """From 0 to 1: where in its loop a short source starts."""
    continued: int | None = None
    """If given, a short source is not looped. It is set in noise of its own spectrum, drawn with this seed."""


@dataclass(frozen=True, slots=True)
class RoomPlan:
    """What was drawn for a clip's room. Each kind fills in what it knows.

    Args:
        kind: The `name` of the `Room` that renders it.
        seed: For noise in the response.
        rt60: Seconds for the sound to fall by 60 dB. Reports show it, and `audit` allows no longer tail.
        drr: Decibels of direct sound over reverberation.
        source: The recording of a measured response.
        size: Length, width and height in metres.
        microphones: The position of each channel's microphone. In spatial audio, two corners of the box that holds
            the array and all sources, and then the array's centre.
    """

    kind: str
    seed: int = 0
    rt60: Seconds | None = None
    drr: Decibels | None = None
    source: SourceRef | None = None
    size: Position | None = None
    microphones: tuple[Position, ...] = ()


@dataclass(frozen=True, slots=True)
class CustomRoomPlan(RoomPlan):
    """A `RoomPlan` with one more field, `values`: whatever else a kind of your own drew, as JSON types."""

    values: Drawn = field(kw_only=True)

    def __hash__(self) -> int:
        return hash(repr(self))


@dataclass(frozen=True, slots=True)
class Waypoint:
    """A measured response on a source's path, at seconds from the event's onset."""

    time: Seconds
    azimuth: float
    elevation: float
    distance: float | None
    source: SourceRef


@dataclass(frozen=True, slots=True)
class Trajectory:
    """Where an event is at its onset, seen from the array, and its `speed` in degrees of azimuth a second."""

    azimuth: float
    elevation: float
    distance: float
    speed: float
    waypoints: tuple[Waypoint, ...] = ()
    """In a measured room, the responses that are nearest to that path. They are then the real path."""

    def points(self, times: Floats) -> Floats:
        """Metres from the array's centre, shaped (times, 3)."""
        return self.distance * unit_vectors(self.azimuth + self.speed * times, self.elevation)

    def direction(self, duration: Seconds) -> Direction:
        """The label of its first `duration` seconds."""
        if not self.waypoints:
            # A label goes the shorter way round, so its points are at most a quarter turn apart.
            times = np.linspace(0, duration, math.ceil(abs(self.speed) * duration / 90) + 1)
            return Direction(self.azimuth + self.speed * times, self.elevation, self.distance)
        start, length = self.waypoints[0].time, self.waypoints[-1].time - self.waypoints[0].time or 1
        rows = (
            (each.azimuth, each.elevation, each.distance, (each.time - start) / length)
            for each in self.waypoints
        )
        azimuth, elevation, distance, shares = zip(*rows, strict=True)
        whole = Direction(azimuth, elevation, () if None in distance else distance, shares)
        return whole.part(-start / length, (duration - start) / length)


@dataclass(frozen=True, slots=True)
class EventPlan:
    """One placed excerpt."""

    label: str
    source: SourceRef
    source_time: Seconds
    """From the start of the recording, for a region too."""
    source_duration: Seconds
    onset: Seconds
    duration: Seconds
    """After stretch."""
    level: Decibels
    level_by: Literal["loudness", "rms", "band", "absolute", "gain"]
    """`absolute` makes `level` LUFS, and Scaper's scenes give the `gain` itself. The others make it an SNR."""
    snr_band: Band | None = None
    pitch: float = 0.0
    stretch: float = 1.0
    fade_in: Seconds = 0.0
    fade_out: Seconds = 0.0
    labelling: Literal["activity", "extent", "inner", "none"] = "activity"
    """`inner` is for a phrase or a window, whose only labels are its `co_labels`."""
    co_labels: tuple[tuple[str, Seconds, Seconds], ...] = ()
    """Other annotations inside a region, timed from the excerpt's start, before stretch."""
    position: Position | Trajectory | None = None
    """In spatial audio, it is a `Trajectory`."""
    pool: int = 0
    steps: tuple[Step, ...] = ()
    loop_to: Seconds = 0.0
    """If above 0, the excerpt is looped to this length before stretch, so as to fill the clip."""
    calls: tuple[tuple[Seconds, Seconds], ...] | None = None
    """Where it stands out from its source's ambience, timed as `co_labels` are. None if all of it counts."""
    isolated: bool = False
    """Whether the source is lifted out of its recording's ambience."""

    @property
    def classes(self) -> set[str]:
        """The classes that it is labelled with. A distractor or a decoy has none."""
        return set() if self.labelling == "none" else {self.label, *(label for label, _, _ in self.co_labels)}


@dataclass(frozen=True, slots=True)
class Plan:
    """Every random choice for one clip, before rendering.

    `split`, `epoch`, `index` and `scene` say which clip it is. `sample_rate`, `channels` and `duration` are those
    before augmentation. `backgrounds` has each layer's source or noise, excerpt and loudness. `events` has each
    event's source, excerpt, onset, duration, level, pitch, stretch, fades, position, steps and calls, in order of
    onset. `room` has the kind of room and what was drawn for it, and `steps` has the clip's transforms with the
    values that each drew.
    """

    split: str
    epoch: int
    index: int
    scene: str
    sample_rate: int
    channels: int
    duration: Seconds
    backgrounds: tuple[BackgroundPlan, ...]
    events: tuple[EventPlan, ...]
    room: CustomRoomPlan | RoomPlan | None = None
    steps: tuple[Step, ...] = ()
    unplaced: int = 0
    """How many drawn events did not fit the clip, or had no source."""
    array: MicrophoneArray | None = field(default=None, metadata={"exclude_if": not_})

    @property
    def id(self) -> str:
        return clip_id(self.split, self.index)

    @property
    def background_loudness(self) -> Decibels:
        """The layers' summed power in LUFS, or 0 if there is none, so that an absolute level is its own SNR."""
        if len(self.backgrounds) < 2:
            return self.backgrounds[0].loudness if self.backgrounds else 0.0
        return 10 * math.log10(sum(10 ** (layer.loudness / 10) for layer in self.backgrounds))

    @property
    def polyphony(self) -> int:
        """The most placed events at one time."""
        half_sample = 0.5 / self.sample_rate
        ends = [(event.onset + event.duration - half_sample, -1) for event in self.events]
        changes = sorted(ends + [(event.onset, 1) for event in self.events])
        return max(accumulate(change for _, change in changes), default=0)

    def snr(self, event: EventPlan) -> Decibels | None:
        """Of one of its events, before any step. None if there is no background."""
        if not self.backgrounds:
            return None
        return event.level - self.background_loudness if event.level_by == "absolute" else event.level

    def sources(self) -> Iterator[SourceRef]:
        """Every recording that sounds in the clip, but for those of a partner that a step mixes in."""
        steps = (*self.steps, *(step for event in self.events for step in event.steps))
        paths = (event.position for event in self.events if isinstance(event.position, Trajectory))
        waypoints = (each for path in paths for each in path.waypoints)
        parts = (*self.backgrounds, *self.events, self.room, *waypoints, *steps)
        return (source for part in parts if (source := getattr(part, "source", None)))


def clip_id(split: str, index: int) -> str:
    return f"{split}_{index:06d}"
