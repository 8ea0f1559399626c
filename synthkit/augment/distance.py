"""What air does to a sound on its way."""

import math
from typing import Annotated

import numpy as np

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.erasure import Gains
from synthkit.augment.stems import filtered
from synthkit.clip import Audio, Clip
from synthkit.distributions import Distribution, Within, as_distribution, between
from synthkit.dsp.activity import Values
from synthkit.dsp.convolve import Response
from synthkit.plan import Drawn, Seconds

_REACH: Seconds = 0.025
"""Of the filter, to each side."""


def air_absorption(frequencies: Values, celsius: float, humidity: float) -> Values:
    """Decibels a metre at sea level, by ISO 9613-1. `humidity` is relative, in per cent."""
    kelvin = celsius + 273.15
    warmth = kelvin / 293.15
    vapour = humidity * 10 ** (4.6151 - 6.8346 * (273.16 / kelvin) ** 1.261)
    # The frequencies at which the molecules of each gas relax.
    oxygen = 24 + 40400 * vapour * (0.02 + vapour) / (0.391 + vapour)
    nitrogen = (9 + 280 * vapour * math.exp(4.17 * (1 - warmth ** (-1 / 3)))) / math.sqrt(warmth)
    squares = np.square(frequencies)
    relaxation = 0.01275 * math.exp(-2239.1 / kelvin) / (oxygen + squares / oxygen)
    relaxation += 0.1068 * math.exp(-3352 / kelvin) / (nitrogen + squares / nitrogen)
    return np.asarray(8.686 * squares * (1.84e-11 * math.sqrt(warmth) + relaxation * warmth**-2.5))


class Distance(Transform):
    """Weaken the high frequencies as air does over a distance (ISO 9613-1). It adds no delay, and low frequencies
    keep their level.

    It does not make the sound quieter overall, so set the level with `snr` or `gain`.

    Example:
        >>> clip = sk.Clip(np.sin(2 * np.pi * 4000 * np.arange(16000) / 16000), 16000)
        >>> step = sk.augment.Distance(metres=1000, temperature=20, humidity=70)
        >>> round(20 * np.log10(step(clip).audio.std() / clip.audio.std()))
        -23
    """

    keeps_directions = True
    linear = True
    metres: Annotated[Distribution, Within(0, 10_000)] = as_distribution({"loguniform": [10, 200]})
    """The distance in metres that is added to that of the recording."""
    temperature: Annotated[Distribution, Within(-20, 50)] = between(5, 25)
    """The air temperature in degrees Celsius."""
    humidity: Annotated[Distribution, Within(0, 100)] = between(30, 90)
    """The relative humidity in per cent."""

    def gains(self, drawn: Drawn, sample_rate: int) -> Gains:
        """The factor of amplitude at each frequency."""
        air = drawn["temperature"], drawn["humidity"]
        return lambda hertz: 10 ** (air_absorption(hertz, *air) * (-drawn["metres"] / 20))

    def taps(self, drawn: Drawn, sample_rate: int) -> Audio:
        """The filter, shaped (1, taps). Time zero is its middle tap."""
        reach = 1 << math.ceil(math.log2(max(_REACH * sample_rate, 1)))
        taps = np.fft.irfft(self.gains(drawn, sample_rate)(np.linspace(0, sample_rate / 2, reach + 1)))
        return np.concatenate([taps[reach + 1 :], taps[:reach]], dtype=np.float32)[None]

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        response = Response(self.taps(drawn, clip.sample_rate))
        reach = response.audio.shape[1] // 2

        def process(audio: Audio) -> Audio:
            return np.ascontiguousarray(response.convolve(audio, audio.shape[1] + reach)[:, reach:])

        return filtered(clip, process, reach, gains=self.gains(drawn, clip.sample_rate))
