"""Filters. Each runs forwards and then backwards, so none adds delay."""

import math
from abc import abstractmethod
from functools import reduce
from operator import iadd
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.erasure import Gains
from synthkit.augment.stems import filtered
from synthkit.clip import Audio, Clip
from synthkit.distributions import Distribution, Within, as_distribution, between, fixed
from synthkit.dsp.activity import Values
from synthkit.dsp.biquads import Sections, Shape, biquad, butterworth, filter_zero_phase, ringing
from synthkit.dsp.jit import kernel
from synthkit.plan import Decibels, Drawn, Hertz
from synthkit.settings import BadKeyError, BandSetting

Frequency = Annotated[Distribution, Within(1, 192_000)]
Boost = Annotated[Distribution, Within(-60, 60)]
_HIGHEST = 0.49
"""Of the sample rate."""


def octaves(low: Hertz, high: Hertz) -> Distribution:
    return as_distribution({"loguniform": [low, high]})


def tone_control(shape: Shape, frequency: Hertz, sample_rate: int, q: float, gain: Decibels) -> Sections:
    """A section that gives `gain` when run both ways. Past Nyquist only a low shelf has any effect."""
    if frequency > _HIGHEST * sample_rate:
        return np.array([[10 ** (gain / 40) if shape == "low_shelf" else 1.0, 0, 0, 1, 0, 0]])
    return biquad(shape, frequency, sample_rate, q, gain / 2)


@kernel
def _zero_phase_gains(sections: Sections, angles: Values) -> Values:
    gains = np.ones(len(angles))
    for at in range(len(angles)):
        z = complex(math.cos(angles[at]), math.sin(angles[at]))
        for row in sections:
            numerator, denominator = row[0] + z * (row[1] + z * row[2]), row[3] + z * (row[4] + z * row[5])
            gains[at] *= (abs(numerator) / abs(denominator)) ** 2
    return gains


def _gains_of(branches: list[Sections], sample_rate: int) -> Gains:
    def gains(frequencies: Values) -> Values:
        angles = frequencies * (2 * math.pi / sample_rate)
        return np.asarray(sum(_zero_phase_gains(sections, angles) for sections in branches))

    return gains


class Filter(Transform):
    keeps_directions = True
    linear = True

    @abstractmethod
    def branches(self, drawn: Drawn, sample_rate: int) -> list[Sections]:
        """The cascades whose outputs are summed."""

    def gains(self, drawn: Drawn, sample_rate: int) -> Gains | None:
        """The factor of amplitude at each frequency, if that is known."""
        return _gains_of(self.branches(drawn, sample_rate), sample_rate)

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        branches = self.branches(drawn, clip.sample_rate)

        def process(audio: Audio) -> Audio:
            return reduce(iadd, (filter_zero_phase(audio, sections) for sections in branches))

        gains = _gains_of(branches, clip.sample_rate)
        return filtered(clip, process, max(map(ringing, branches)) if clip.stems else 0, gains=gains)


class _Pass(Filter):
    slope: Literal[24, 48, 72, 96] = 48
    """The steepness of the filter in decibels per octave. The level at the cutoff itself is 6 dB lower."""

    def keeping(self, low: Hertz, high: Hertz, sample_rate: int) -> Sections:
        return butterworth((low, high), sample_rate, self.slope // 12)


class LowPass(_Pass):
    """Remove the frequencies above a cutoff. An event that is filtered out loses its label.

    Example:
        >>> tone = np.sin(2 * np.pi * 3000 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(np.pad(tone, 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.LowPass(cutoff=500)
        >>> step(clip, np.random.default_rng(0)).events
        []
    """

    cutoff: Frequency = octaves(2000, 8000)
    """The cutoff frequency in hertz."""

    def branches(self, drawn: Drawn, sample_rate: int) -> list[Sections]:
        return [self.keeping(0, drawn["cutoff"], sample_rate)]


class HighPass(_Pass):
    """Remove the frequencies below a cutoff. An event that is filtered out loses its label.

    Example:
        >>> tone = np.sin(2 * np.pi * 300 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(np.pad(tone, 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.HighPass(cutoff=2000)
        >>> step(clip, np.random.default_rng(0)).events
        []
    """

    cutoff: Frequency = octaves(20, 400)
    """The cutoff frequency in hertz."""

    def branches(self, drawn: Drawn, sample_rate: int) -> list[Sections]:
        return [self.keeping(drawn["cutoff"], math.inf, sample_rate)]


class _Band(_Pass):
    low: Frequency
    """The lower edge of the band in hertz."""
    high: Frequency
    """The upper edge of the band in hertz."""

    @model_validator(mode="after")
    def _is_never_empty(self) -> Self:
        if self.low.support[1] >= self.high.support[0]:
            raise BadKeyError("high", f"must always be above `low`, which can be {self.low.support[1]:g}")
        return self


class BandPass(_Band):
    """Keep a band. An event that is filtered away loses its label.

    Example:
        >>> tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(np.pad(tone, 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.BandPass(low=500, high=2000)
        >>> step(clip, np.random.default_rng(0)).events
        [Event(label='beep', onset=0.5, offset=1.5, weight=1.0)]
    """

    def branches(self, drawn: Drawn, sample_rate: int) -> list[Sections]:
        return [self.keeping(drawn["low"], drawn["high"], sample_rate)]


class BandStop(_Band):
    """Remove a band. An event that is filtered away loses its label.

    Example:
        >>> tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(np.pad(tone, 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.BandStop(low=500, high=2000)
        >>> step(clip, np.random.default_rng(0)).events
        []
    """

    def branches(self, drawn: Drawn, sample_rate: int) -> list[Sections]:
        below = self.keeping(0, drawn["low"], sample_rate)
        return [below, self.keeping(drawn["high"], math.inf, sample_rate)]


class _ToneControl(Filter):
    shape: ClassVar[Shape]
    db: Boost = between(-12, 12)
    """The gain in decibels. A negative value lowers the level."""
    q: Annotated[Distribution, Within(0.1, 20)] = fixed(0.707)
    """The quality factor. A higher value makes a peak narrower, or a shelf steeper."""

    def branches(self, drawn: Drawn, sample_rate: int) -> list[Sections]:
        return [tone_control(self.shape, drawn["frequency"], sample_rate, drawn["q"], drawn["db"])]


class LowShelf(_ToneControl):
    """Boost or cut everything below a frequency.

    Example:
        >>> tone = np.sin(2 * np.pi * 100 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(np.pad(tone, 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.LowShelf(frequency=1000, db=6)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        6
    """

    shape = "low_shelf"
    frequency: Frequency = octaves(50, 1000)
    """The frequency in hertz at which half of the gain applies."""


class HighShelf(_ToneControl):
    """Boost or cut everything above a frequency.

    Example:
        >>> tone = np.sin(2 * np.pi * 3000 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(np.pad(tone, 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.HighShelf(frequency=1000, db=-6)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        -6
    """

    shape = "high_shelf"
    frequency: Frequency = octaves(1000, 7000)
    """The frequency in hertz at which half of the gain applies."""


class Peak(_ToneControl):
    """Boost or cut around a frequency.

    Example:
        >>> tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000)
        >>> clip = sk.Clip(np.pad(tone, 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Peak(frequency=1000, db=6, q=2)
        >>> round(20 * np.log10(step(clip, np.random.default_rng(0)).audio.std() / clip.audio.std()))
        6
    """

    shape = "peak"
    frequency: Frequency = octaves(100, 7000)
    """The centre frequency in hertz."""


class Equalizer(Filter):
    """Give each of several frequency bands its own random gain.

    Example:
        >>> clip = sk.Clip(np.pad(np.sin(np.arange(8000)), 4000), 8000, [sk.Event("beep", 0.5, 1.5)])
        >>> step = sk.augment.Equalizer(db=(-6, 6), bands=5)
        >>> len(step(clip, np.random.default_rng(0)).steps[0].drawn["db"])
        5
    """

    db: Boost = between(-6, 6)
    """The gain in decibels, drawn separately for each band."""
    bands: Annotated[int, Field(ge=1, le=31)] = 7
    """The number of bands. They are equally wide in octaves."""
    span: BandSetting | None = None
    """The range that the bands cover, as `[low, high]` in hertz. By default, the seven octaves below half the
    sample rate."""

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        return {"db": [self.db.draw(rng) for _ in range(self.bands)]}

    def branches(self, drawn: Drawn, sample_rate: int) -> list[Sections]:
        return [band_controls(drawn["db"], self.span or (sample_rate / 256, sample_rate / 2), sample_rate)]


def band_controls(gains: list[Decibels], span: tuple[Hertz, Hertz], sample_rate: int) -> Sections:
    low = max(span[0], 1)
    step = (max(span[1], 2) / low) ** (1 / len(gains))
    q = math.sqrt(step) / (step - 1)
    bands = [(low * step ** (at + 0.5), gain) for at, gain in enumerate(gains)]
    return np.concatenate([tone_control("peak", centre, sample_rate, q, gain) for centre, gain in bands])
