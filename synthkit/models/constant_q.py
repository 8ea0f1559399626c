"""Constant-Q features: bands that are evenly spaced in pitch, each with a window of the same number of cycles."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from synthkit.errors import SettingError
from synthkit.models.frontends import BandLevels, register
from synthkit.recipe.presets import FeatureSettings

_KEY = "train", "features"
_C1 = 440 * 2 ** (-45 / 12)
_LONGEST_WINDOW = 2**20
"""Samples."""
_HANN_BANDWIDTH = 1.5


def _frequencies(settings: FeatureSettings) -> tuple[NDArray[np.float64], float]:
    """The centres of the bands in Hz, and the cycles in a window, by librosa's rule."""
    ratio = 2 ** (1 / settings.bands_per_octave)
    return (settings.low or _C1) * ratio ** np.arange(settings.bands), (ratio**2 + 1) / (ratio**2 - 1)


@register
class ConstantQ(BandLevels):
    """The constant-Q transform (Brown, 1991) in dB around the mean level."""

    name = "cqt"

    def __init__(self, settings: FeatureSettings, sample_rate: int) -> None:
        super().__init__(settings, sample_rate)
        if self.hop < 1:
            raise SettingError((*_KEY, "hop"), "must be at least one sample")
        if (most := self.default_bands(settings, sample_rate)) < settings.bands:
            raise SettingError((*_KEY, "bands"), f"only {most} fit below {self.frequency_range[1]:g} Hz")
        frequencies, cycles = _frequencies(settings)
        lengths = cycles * sample_rate / frequencies
        if lengths[0] > _LONGEST_WINDOW:
            cause = f"the lowest band would need a window of {lengths[0] / sample_rate:.3g} s; raise it"
            raise SettingError((*_KEY, "low"), cause)
        self.frequency_range = float(frequencies[0]), float(frequencies[-1])
        # An octave's kernels are cut into hops, which makes its transform one short convolution over frames.
        self.reaches: list[int] = []
        for first in range(0, settings.bands, settings.bands_per_octave):
            octave = lengths[first : first + settings.bands_per_octave, None]
            reach = math.ceil((octave[0, 0] / self.hop - 1) / 2)
            places = (np.arange(size := (2 * reach + 1) * self.hop) - size / 2) / octave
            windows = np.where(abs(places) < 0.5, np.cos(np.pi * places) ** 2, 0)
            kernels = windows * np.exp(2j * np.pi * cycles * places) * 2 / np.sqrt(octave)
            parts = torch.from_numpy(np.concatenate((kernels.real, kernels.imag))).float()
            parts = parts.unflatten(1, (-1, self.hop)).transpose(1, 2).contiguous()
            self.register_buffer(f"octave{len(self.reaches)}", parts, persistent=False)
            self.reaches.append(reach)
        self.size = self.hop

    @classmethod
    def default_bands(cls, settings: FeatureSettings, sample_rate: int) -> int:
        """The most bands, up to those of the settings, that end below `high`."""
        (frequencies, cycles), high = _frequencies(settings), settings.high or sample_rate / 2
        count = int((frequencies * (1 + _HANN_BANDWIDTH / 2 / cycles) <= high).sum())
        if not count or high > sample_rate / 2:
            raise SettingError(
                _KEY,
                f"the bands run from {frequencies[0]:g} to {high:g} Hz; "
                "the low end must be below the high end, which can be at most "
                f"{sample_rate / 2:g} Hz, half the model's sample rate",
            )
        return count

    def _band_power(self, signals: Tensor) -> Tensor:
        hops, octaves = signals.reshape(signals.shape[0], -1, self.hop).transpose(1, 2).contiguous(), []
        for number, reach in enumerate(self.reaches):
            real, imaginary = functional.conv1d(
                hops, self.get_buffer(f"octave{number}"), padding=reach
            ).chunk(2, 1)
            octaves.append(real * real + imaginary * imaginary)
        return torch.cat(octaves, dim=1).transpose(1, 2)
