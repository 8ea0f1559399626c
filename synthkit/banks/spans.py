"""What planning knows of the audio: each file's header and identity, and each span's hash and envelope.

A bank has one of each for every file, so they are not frozen, which would triple the time to make them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from synthkit.banks.cache import array_path, entry_name
from synthkit.clip import Audio, to_samples
from synthkit.dsp.activity import Envelope
from synthkit.dsp.calls import Calls
from synthkit.dsp.jit import kernel
from synthkit.dsp.loudness import band_limited
from synthkit.formats.audio import AudioInfo, read_span
from synthkit.plan import Band, Seconds

PIECE = 60
"""Audio is decoded this many seconds at a time, so memory does not grow with a file's length."""
STEPS_PER_DECIBEL = 2
_FILTER_CONTEXT: Seconds = 0.1


@dataclass(slots=True, eq=False)
class Scan:
    checksum: str
    """SHA-256 of a whole file's bytes; for a region, its `content`."""
    content: str
    """A hash of the decoded samples, which a copy in another lossless format shares."""
    channel: int | None
    """The channel that stands for the recording, if mixing down would cancel it."""
    offsets: list[float]
    """The DC offset of each channel."""
    peak: float
    """The power of the loudest frame."""
    calls: Calls | None
    """As `find_calls` gives them. Only whole files of events are searched."""
    envelope: bytes
    """How far each 10 ms frame is below the loudest, in half decibels."""

    @classmethod
    def from_facts(cls, facts: Sequence[Any], envelope: bytes) -> "Scan":
        checksum, content, channel, offsets, peak, calls = facts
        return cls(checksum, content, channel, offsets, peak, calls, envelope)

    def powers(self, start: int, end: int) -> Envelope:
        return _powers(self.envelope[start:end], self.peak)


_POWERS: Envelope = np.append(10 ** (-np.arange(255) / (10 * STEPS_PER_DECIBEL)), 0)


@kernel
def _powers(steps: bytes, peak: float) -> Envelope:
    powers = np.empty(len(steps))
    for at in range(len(steps)):
        powers[at] = _POWERS[steps[at]] * peak
    return powers


@dataclass(slots=True, eq=False)
class Probe:
    location: str
    stamp: str
    identity: str
    """A hash of blocks spread through the file, which a copy shares, also in another lossless format."""
    info: AudioInfo
    whole: Scan | str | None = None
    """The scan of all of it, or what is wrong with that; None if only regions of it are used."""

    @property
    def path(self) -> Path:
        return Path(self.location)


@dataclass(slots=True, eq=False)
class Span:
    """A whole recording, or a region of one."""

    probe: Probe
    region: tuple[Seconds, Seconds] | None = None
    band: Band | None = None

    @property
    def start(self) -> Seconds:
        return self.region[0] if self.region else 0.0

    @property
    def duration(self) -> Seconds:
        return self.region[1] - self.region[0] if self.region else self.probe.info.duration

    def pieces(self, sample_rate: int) -> int:
        return max(math.ceil(to_samples(self.duration, sample_rate) / (PIECE * sample_rate)), 1)

    def cache_path(self, scan: Scan, piece: int, sample_rate: int, channels: int) -> Path:
        """Of a decoded piece."""
        name = scan.content, scan.offsets, self.probe.identity, self.region, piece, sample_rate, channels
        return array_path("audio", entry_name(*name))

    def read_piece(self, piece: int, sample_rate: int, offsets: Sequence[float] = ()) -> Audio:
        start = to_samples(self.start, sample_rate) + piece * PIECE * sample_rate
        left = max(to_samples(self.duration, sample_rate), 1) - piece * PIECE * sample_rate
        samples = min(left, PIECE * sample_rate)
        after = to_samples(_FILTER_CONTEXT, sample_rate) if self.band else 0
        before = min(after, start)
        first, count = start - before, before + samples + after
        audio = read_span(
            self.probe.path, first / sample_rate, count / sample_rate, sample_rate, offsets=offsets
        )
        if self.band:
            audio = band_limited(audio, sample_rate, self.band)
        return np.ascontiguousarray(audio[:, before : before + samples])
