"""Cutting audio of any length into overlapping windows as it comes, and blending their scores again.

Windows start on the grid of output frames, and the last one ends with the recording. Neither side holds more than
about two windows.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio, to_samples
from synthkit.formats.audio import fitted
from synthkit.models.detector import Detector
from synthkit.models.dropouts import BACKGROUND, without_dropouts

OVERLAP = 0.25
"""The share of a window that overlaps the next one."""
Values = NDArray[np.float32]
"""Probabilities shaped (frames, outputs): the events, and then the scenes.

A model that localises adds each class's ACCDOA vector, and then each one's distance.
"""


@dataclass(frozen=True, slots=True)
class Window:
    start: int
    settled: int
    """No later window reaches back before this frame."""
    audio: Audio
    sounding: NDArray[np.bool_]
    """False for the frames in which nothing was recorded."""


class Windows:
    """Cuts one recording. A window is cut once the audio after it is there too, which filling its dropouts needs."""

    def __init__(self, model: Detector) -> None:
        self._rate, self._hop = model.config.sample_rate, model.hop_samples
        self._length = math.ceil(to_samples(model.config.window, self._rate) / self._hop)
        self._stride = max(round(self._length * (1 - OVERLAP)), 1)
        self._context = math.ceil(BACKGROUND / model.hop)
        self._held: list[Audio] = []
        self._samples = self._first = self._next = 0

    @property
    def first_wait(self) -> int:
        """The samples that must come before the first window is cut."""
        return (self._length + self._context) * self._hop

    def cut(self, audio: Audio, last: bool) -> list[Window]:
        """The windows that this further audio completes. `last` says that the recording ends with it."""
        self._held.append(audio)
        self._samples += audio.shape[1]
        frames = math.ceil(self._samples / self._hop) if last else self._samples // self._hop
        if last:
            final = max(frames - self._length, 0)
            starts = [*range(self._next, final, self._stride), final]
            settled = [*starts[1:], frames]
        else:
            starts = list(range(self._next, frames - self._length - self._context + 1, self._stride))
            settled = [min(start + self._stride, frames - self._length) for start in starts]
        if not (starts and frames):
            return []
        held = np.concatenate(self._held, axis=1) if len(self._held) > 1 else audio
        held = fitted(held, (frames - self._first) * self._hop) if last else held
        windows = [self._window(held, *each, frames) for each in zip(starts, settled, strict=True)]
        first = max(settled[-1] - self._context, 0)
        self._held = [held[:, (first - self._first) * self._hop :]]
        self._first, self._next = first, starts[-1] + self._stride
        return windows

    def _window(self, held: Audio, start: int, settled: int, frames: int) -> Window:
        hop, end = self._hop, min(start + self._length, frames)
        begin, needed = max(start - self._context, 0), min(end + self._context, frames)
        around = held[:, (begin - self._first) * hop : (needed - self._first) * hop]
        recorded = min(needed * hop, self._samples) - begin * hop
        own = slice((start - begin) * hop, (end - begin) * hop)
        return Window(start, settled, *without_dropouts(around, recorded, own, self._rate, hop))


class Blend:
    """Blends the scores of one recording's windows, so that an event that crosses a window's edge stays whole."""

    def __init__(self, model: Detector) -> None:
        self._classes, self._first = len(model.config.classes), 0
        self._scores = self._classes + len(model.config.scenes)
        self._sums = np.zeros(
            (0, self._scores + 4 * self._classes * bool(model.config.array) + 1), np.float32
        )
        """The weighted scores, and in the last column the weights."""

    def add(self, window: Window, values: Values) -> Values:
        """The frames that are settled with this window."""
        values[~window.sounding, : self._classes] = 0
        # Frames near a window's edge lack context, so they count for least.
        ramp = np.arange(1, len(values) + 1, dtype=np.float32)[:, None]
        taper, start = np.minimum(ramp, ramp[::-1]), window.start - self._first
        sums = np.zeros((start + len(values), self._sums.shape[1]), np.float32)
        sums[: len(self._sums)] = self._sums
        sums[start:] += np.hstack((taper * values, taper))
        count, self._first = window.settled - self._first, window.settled
        self._sums = sums[count:]
        means: Values = sums[:count, :-1] / sums[:count, -1:]
        means[:, : self._scores] = means[:, : self._scores].clip(0, 1)
        return means
