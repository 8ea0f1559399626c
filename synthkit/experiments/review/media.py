"""The picture and the sound of a span with its context, cut from the recording when they are asked for."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import soundfile

from synthkit.clip import Audio
from synthkit.formats.audio import audio_info, read_span, resampled
from synthkit.plan import Decibels, Seconds
from synthkit.report.clips import RANGE, Spectrogram, frequency_ticks

SLOWDOWNS = (1, 2, 5, 10, 20)
_AUDIBLE_RATE, _PLAYED_RATE = 48_000, 44_100
_LONGEST_VIEW: Seconds = 120
_MOST_SAMPLES = 6_000_000
_LEAST_CONTRAST: Decibels = 30
_PLAYED_PEAK, _MOST_GAIN = 0.7, 1000


@dataclass(frozen=True, slots=True)
class View:
    path: Path
    start: Seconds
    end: Seconds
    rate: int
    """It shows and plays what the model hears."""

    @classmethod
    def around(cls, path: Path, onset: Seconds, offset: Seconds, least: Seconds, rate: int) -> Self:
        info = audio_info(path)
        rate = min(rate, info.sample_rate)
        length = min(max(2 * (offset - onset), least), _LONGEST_VIEW, _MOST_SAMPLES / rate, info.duration)
        start = min(max((onset + offset - length) / 2, 0), info.duration - length)
        return cls(path, start, start + length, rate)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return frequency_ticks(self.rate / 2)

    @property
    def slowdown(self) -> int:
        """The least that brings ultrasound into hearing."""
        return next((each for each in SLOWDOWNS if self.rate / each <= _AUDIBLE_RATE), SLOWDOWNS[-1])

    def _audio(self) -> Audio:
        audio = read_span(self.path, self.start, max(self.end - self.start, 1 / self.rate), self.rate, 1)
        centred: Audio = (audio := np.nan_to_num(audio, posinf=0, neginf=0)) - audio.mean()
        return centred

    def webp(self) -> bytes:
        """Each band is shown against its own ambience, so that a faint call is seen above loud wind."""
        picture = Spectrogram(self._audio(), self.rate)
        ambience = np.quantile(picture.levels, 0.3, axis=1, keepdims=True)
        above = picture.levels - np.maximum(ambience, picture.peak - RANGE)
        picture.levels = above * (0.9 * RANGE / max(float(above.max()), _LEAST_CONTRAST))
        return picture.webp(0.9 * RANGE)

    def wav(self, slowdown: int) -> bytes:
        audio = self._audio()[:, : _MOST_SAMPLES * self.rate // (slowdown * _PLAYED_RATE)]
        audio = resampled(audio, round(self.rate / slowdown), _PLAYED_RATE)
        gain = _PLAYED_PEAK / max(float(np.abs(audio).max()), 1 / _MOST_GAIN)
        encoded = io.BytesIO()
        soundfile.write(encoded, gain * audio[0], _PLAYED_RATE, "PCM_16", format="WAV")
        return encoded.getvalue()
