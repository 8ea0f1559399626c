"""All that rendering needs of the recordings that a plan names. A recipe's catalog is one such supply."""

from typing import Protocol

from synthkit.clip import Audio
from synthkit.dsp.activity import Envelope
from synthkit.plan import Seconds, SourceRef


class Readable(Protocol):
    def read(self, start: Seconds, samples: int, sample_rate: int, channels: int = 1) -> Audio: ...

    def powers(self, start: Seconds, duration: Seconds) -> Envelope:
        """Before resampling, to tell whether that has erased the sound."""


class SourceProvider(Protocol):
    def source(self, ref: SourceRef) -> Readable: ...
