"""The user's own recordings, cut into windows for training."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from synthkit.augment.timeline import window
from synthkit.clip import END_TOLERANCE, Clip, Event, merge_overlaps, to_samples
from synthkit.datasets.recordings import Recording, Recordings
from synthkit.datasets.sources import ClipSource
from synthkit.datasets.targets import check_seconds, check_whole_numbers
from synthkit.distributions import random_stream
from synthkit.errors import SynthkitError
from synthkit.plan import Seconds

_KEPT_SAMPLES = 32_000_000
"""Training passes over so little audio many times, so each worker decodes it only once."""
LONGEST_WEAK: Seconds = 300
"""A weakly labelled recording is never cut, since a part of it may lack the sounds that it is tagged with."""


@dataclass(frozen=True, slots=True)
class _Region:
    """A part of a recording in which no gap between reviewed spans is over half a window."""

    recording: Recording
    start: Seconds
    end: Seconds


class RecordingWindows(ClipSource):
    """Windows that tile the reviewed parts of recordings. A recording shorter than a window gives a shorter clip.

    Args:
        recordings: What `load_recordings` gives.
        duration: Seconds in a window.
        sample_rate: In hertz. Each window is resampled to it.
        channels: Each window is given this many.
        random: Whether each epoch moves every window by up to half its length. An epoch then still passes over
            all the audio about once.
        seed: For those moves.

    Raises:
        SynthkitError: If a number is out of range, or a weakly labelled recording is too long to be read whole.

    Example:
        >>> import soundfile
        >>> soundfile.write("night.wav", np.zeros(40000), 8000)
        >>> windows = sk.datasets.RecordingWindows(sk.datasets.load_recordings("night.wav"), 2, 8000)
        >>> [clip.duration for clip in windows]
        [2.0, 2.0, 1.0]
    """

    def __init__(
        self,
        recordings: Recordings,
        duration: Seconds,
        sample_rate: int,
        channels: int = 1,
        *,
        random: bool = False,
        seed: int = 0,
    ) -> None:
        check_seconds(window=duration)
        check_whole_numbers(1, sample_rate=sample_rate, channels=channels)
        if not isinstance(recordings, Recordings):
            raise SynthkitError(f"open the recordings with load_recordings; {recordings!r:.60} is not open")
        self.duration = self.window_duration = duration
        self.sample_rate, self.channels, self.varies, self.seed = sample_rate, channels, random, seed
        self.classes, self.scenes, self.split = recordings.classes, recordings.scenes, recordings.split
        self.array = recordings.array if channels == recordings.channels else None
        self._on_events = recordings.settings.on_events
        # What a bank withholds may be another split's, so it must not even sound behind a mask.
        self._longest_gap = 0.0 if recordings.settings.bank else duration / 2
        self._regions = [region for file in recordings.files for region in self._regions_of(file)]
        self._firsts = np.cumsum([0, *map(self._tiles, self._regions)])
        self._events = self._events_by_class() if self._on_events else []
        seconds = sum(file.duration for file in recordings.files)
        self._keeps_audio = random and seconds * sample_rate * channels <= _KEPT_SAMPLES
        self._decoded: dict[str, Clip] = {}

    def _regions_of(self, file: Recording) -> list[_Region]:
        if file.supervision == "weak" and file.duration > LONGEST_WEAK:
            raise SynthkitError(
                f"{file.path}: lasts {file.duration:.0f} s, but weak labels need the whole recording in one "
                f"item, and the limit is {LONGEST_WEAK:g} s; cut it into tagged clips, or give onsets and offsets"
            )
        spans = merge_overlaps((Event("", *span) for span in file.reviewed), self._longest_gap)
        return [_Region(file, span.onset, span.offset) for span in spans]

    def _tiles(self, region: _Region) -> int:
        if region.recording.supervision == "weak":
            return 1
        # Clips of nominally one window are often a few samples longer.
        spare = min(END_TOLERANCE, self.duration / 100)
        return max(math.ceil((region.end - region.start - spare) / self.duration), 1)

    def _events_by_class(self) -> list[list[tuple[_Region, Event]]]:
        found: dict[str, list[tuple[_Region, Event]]] = {}
        for _, of_file in groupby(self._regions, lambda region: region.recording.name):
            regions = list(of_file)
            for event in regions[0].recording.events:
                at = bisect_right(regions, event.onset, key=lambda region: region.end)
                if at < len(regions) and regions[at].start < event.offset:
                    found.setdefault(event.label, []).append((regions[at], event))
        return list(found.values())

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def window(self, index: int, epoch: int = 0) -> tuple[Recording, Seconds, Seconds]:
        """The recording, start and duration of a clip."""
        index = self.checked(index)
        number = int(np.searchsorted(self._firsts, index, side="right")) - 1
        region = self._regions[number]
        if region.recording.supervision == "weak":
            fits = self.duration < region.end <= self.duration + END_TOLERANCE
            return region.recording, 0.0, self.duration if fits else region.end
        tile = index - int(self._firsts[number])
        start = region.start + tile * self.duration
        if self.varies:
            rng = random_stream(self.seed, "window", region.recording.name, epoch, index)
            if self._events and rng.random() < self._on_events:
                of_class = self._events[int(rng.random() * len(self._events))]
                region, event = of_class[int(rng.random() * len(of_class))]
                # From starting with the event to ending with it, whichever of the two is longer.
                start = event.onset + rng.random() * (event.offset - event.onset - self.duration)
            else:
                spacing = (region.end - region.start) / self._tiles(region)
                start = region.start + (tile + rng.random()) * spacing - self.duration / 2
            # Windows that would overhang pile up at the ends, which would otherwise hardly be covered.
            start = max(min(start, region.end - self.duration), region.start)
        start = math.floor(start * self.sample_rate + 1e-3) / self.sample_rate
        return region.recording, start, min(self.duration, region.end - start)

    def clip(self, index: int, epoch: int = 0) -> Clip:
        recording, start, duration = self.window(index, epoch)
        if not self._keeps_audio or recording.supervision == "weak":
            return recording.read(start, duration, self.sample_rate, self.channels)
        if recording.name not in self._decoded:
            self._decoded[recording.name] = recording.read(0, None, self.sample_rate, self.channels)
        whole, rate = self._decoded[recording.name], self.sample_rate
        first = min(to_samples(start, rate), whole.samples - 1)
        count = max(min(to_samples(duration, rate), whole.samples - first), 1)
        return window(whole, first, count)
