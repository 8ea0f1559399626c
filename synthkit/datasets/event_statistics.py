"""Measuring labelled audio: what its events are like, and how they follow each other."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, zip_longest

import numpy as np

from synthkit.banks.isolation import Times, clear_of, or_own_pauses, surroundings
from synthkit.clip import Clip, Event, to_samples
from synthkit.datasets.recordings import Recording, Recordings
from synthkit.distributions import random_stream
from synthkit.dsp.band_snr import band_ratio, own_band
from synthkit.dsp.isolation import separated
from synthkit.formats.audio import read_span, with_channels
from synthkit.plan import Band, Decibels, Hertz, Seconds

_LONGEST: Seconds = 10.0
"""Of a longer event, so much of the middle is measured."""
_FAINTEST: Decibels = -10.0
"""An event that is fainter cannot be told from the ambience's own changes, and is given this SNR."""


@dataclass(frozen=True, slots=True)
class MeasuredEvent:
    """The last three fields are None if the event was not sampled, or has no ambience to be compared with."""

    label: str
    recording: int
    """The place of its clip or recording among those that were given."""
    onset: Seconds
    length: Seconds
    overlaps: bool
    """Whether another event sounds during it."""
    snr: Decibels | None = None
    """Over the ambience around it, as `snr_by: band` defines it."""
    band: Band | None = None
    """Its box, or else the frequencies that hold 90% of its energy above the ambience."""
    frequency: Hertz | None = None
    """The centre of its strongest peak above the ambience."""


@dataclass(frozen=True)
class EventStatistics:
    """Of the reviewed time of audio with strong labels."""

    events: list[MeasuredEvent]
    duration: Seconds
    labelled: Seconds
    """The time in which at least one event sounds."""
    gaps: list[Seconds]
    """From the end of all earlier events to the next onset, where that is not negative and all of it was reviewed."""
    together: Counter[tuple[str, str]]
    """How many windows hold both classes, in sorted order. A class paired with itself counts all that hold it."""

    @property
    def events_per_second(self) -> float:
        return len(self.events) / self.duration if self.duration else 0.0

    @property
    def labelled_share(self) -> float:
        return min(self.labelled / self.duration, 1.0) if self.duration else 0.0

    @property
    def overlap_share(self) -> float:
        return sum(event.overlaps for event in self.events) / max(len(self.events), 1)


def measure_events(
    audio: Recordings | Iterable[Clip | Recording], most: int = 1000, window: Seconds = 10.0
) -> EventStatistics:
    """Measure the events of clips or recordings. Those without strong labels are passed over.

    Args:
        audio: Recordings are read only around the events that are sampled. Clips are all held in memory.
        most: The number of events whose SNR, band and frequency are measured. Classes get equal shares, and events
            that overlap no other come first.
        window: Seconds within which two classes count as occurring together.
    """
    items = list(audio.files if isinstance(audio, Recordings) else audio)
    events: list[MeasuredEvent] = []
    originals: list[Event] = []
    gaps: list[Seconds] = []
    together: Counter[tuple[str, str]] = Counter()
    duration = labelled = 0.0
    for number, item in enumerate(items):
        if item.supervision != "strong":
            continue
        duration += item.duration - sum(end - start for start, end in item.unreviewed)
        own = sorted(item.events, key=lambda event: event.onset)
        onsets, offsets = np.array([[event.onset for event in own], [event.offset for event in own]])
        reached = np.maximum.accumulate(np.append(-math.inf, offsets))[:-1]
        labelled += float(np.maximum(offsets - np.maximum(onsets, reached), 0).sum())
        pauses, hidden = (onsets - reached).round(6), np.sort([start for start, _ in item.unreviewed])
        seen = np.searchsorted(hidden, reached - 1e-6) == np.searchsorted(hidden, onsets - 1e-6)
        gaps += pauses[1:][(seen & (pauses >= 0))[1:]].tolist()
        overlaps = (pauses < 0) | (np.append(onsets, math.inf)[1:] < offsets - 1e-6)
        events += [
            MeasuredEvent(event.label, number, event.onset, event.offset - event.onset, overlap)
            for event, overlap in zip(own, overlaps.tolist(), strict=True)
        ]
        originals += own
        together.update(_pairs(own, window))
    number, free = -1, np.empty((0, 2))
    for at in sorted(_sampled(events, most)):
        if events[at].recording != number:
            item = items[number := events[at].recording]
            busy = [*((event.onset, event.offset) for event in item.events), *item.unreviewed]
            free = clear_of(busy, item.duration)
        events[at] = _with_spectrum(events[at], originals[at].band, items[number], free)
    return EventStatistics(events, duration, labelled, gaps, together)


def _pairs(events: Sequence[Event], window: Seconds) -> list[tuple[str, str]]:
    classes: dict[int, set[str]] = {}
    for event in events:
        classes.setdefault(int(event.onset // window), set()).add(event.label)
    return [
        pair for own in classes.values() for pair in (*combinations(sorted(own), 2), *((a, a) for a in own))
    ]


def _sampled(events: Sequence[MeasuredEvent], most: int) -> list[int]:
    overlaps = np.array([event.overlaps for event in events])
    by_class: dict[str, list[int]] = {}
    for at in np.argsort(random_stream("measured events").random(len(events)) + overlaps).tolist():
        if len(own := by_class.setdefault(events[at].label, [])) < most:
            own.append(at)
    return [at for turn in zip_longest(*by_class.values()) for at in turn if at is not None][:most]


def _with_spectrum(
    event: MeasuredEvent, box: Band | None, item: Clip | Recording, gaps: Times
) -> MeasuredEvent:
    rate = item.sample_rate if isinstance(item, Clip) else item.info.sample_rate
    onset = event.onset + max(event.length - _LONGEST, 0) / 2
    offset = onset + min(event.length, _LONGEST)
    first, last, free = surroundings(gaps, onset, offset, rate)
    last = min(last, to_samples(item.duration, rate))
    start, end = to_samples(onset, rate) - first, min(to_samples(offset, rate), last) - first
    if end <= start or (box and box[0] >= rate / 2):
        return event
    if isinstance(item, Clip):
        audio = with_channels(item.audio[:, first:last], 1)
    else:
        audio = read_span(item.path, first / rate, (last - first) / rate, rate, 1)
    samples = np.nan_to_num(audio[0], posinf=0, neginf=0)
    samples -= samples.mean()
    found = separated(samples, rate, start, end, or_own_pauses(free, samples, start, end, rate), box)
    if not found or not found.shape.sum() > 0:
        return event
    band = box or own_band(found.shape, rate)
    ratio = max(band_ratio(found.sound, found.ambience, rate, band), 10 ** (_FAINTEST / 10))
    hertz = np.linspace(0, rate / 2, len(found.shape))
    inside = found.shape * ((hertz >= band[0] - hertz[1]) & (hertz <= band[1] + hertz[1]))
    # The centre of all that lies near the peak is steadier than the peak of a sweep or of a rough sound.
    peak = hertz[np.convolve(inside, np.ones(3), "same").argmax()]
    near = inside * (np.abs(hertz - peak) <= max(peak / 5, 2 * hertz[1]))
    frequency = float(near @ hertz / near.sum()) if near.any() else None
    return replace(event, snr=10 * math.log10(ratio), band=band, frequency=frequency)
