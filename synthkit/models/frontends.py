"""Front ends, which turn audio into the features that a network sees.

Frame k is centred on (k + 0.5) hops, and n samples give ceil(n / hop) frames. The built-in kinds give levels
relative to the mean of the analysed window, so a recording's gain has no effect on anything that follows.
"""

import math
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from synthkit.clip import to_samples
from synthkit.errors import SettingError
from synthkit.recipe.presets import FRONTENDS, FeatureSettings
from synthkit.runtime.registry import Class

RANGE_DB = 80.0
"""Levels are clipped this far below the window's highest."""

_BANDS_AT_ONCE = 16
_LEVEL_SECONDS = 10.0
_LINEAR_HZ_PER_MEL, _BREAK_HZ, _LOG_STEP = 200 / 3, 1000.0, math.log(6.4) / 27
_PCEN_GAIN, _PCEN_BIAS, _PCEN_POWER, _PCEN_SECONDS, _PCEN_FLOOR = 0.98, 2.0, 0.5, 0.4, 1e-6


class Frontend(nn.Module):
    """The base of all front ends. A subclass sets `name` and defines `forward`.

    `forward` takes audio shaped (batch, channels, samples), where the samples are a multiple of `hop`. It returns
    features shaped (batch, channels, bands, samples // hop). A front end is never trained: its weights are frozen,
    and are saved with the model.

    Args:
        settings: The recipe's `train.features`, with every key filled in.
        sample_rate: The rate of the audio, in Hz.

    Attributes:
        name: What `train.features.kind` calls it.
        default_rate: The sample rate in Hz that it gets unless the recipe gives `train.features.sample_rate`.
        hop: Samples between frames. A subclass may set another than that of the settings.
        bands: Features in each frame and channel. A subclass may set this too.
        frequency_range: The lowest and the highest frequency that it analyses, in Hz.

    Example:
        >>> import torch
        >>> class Energy(sk.models.Frontend):
        ...     name = "energy"
        ...     def forward(self, audio):
        ...         return audio.unflatten(2, (-1, self.hop)).square().mean(3).log10()[:, :, None]
        >>> frontend = Energy(sk.models.FeatureSettings(bands=1, hop=0.01), sample_rate=8000)
        >>> frontend.extract(torch.ones(2, 1, 810)).shape
        torch.Size([2, 1, 1, 11])
    """

    name: ClassVar[str]
    default_rate: ClassVar[int | None] = None
    _smoother: Tensor

    def __init__(self, settings: FeatureSettings, sample_rate: int) -> None:
        super().__init__()
        self.sample_rate, self.bands = sample_rate, settings.bands
        self.hop = to_samples(settings.hop, sample_rate)
        self.frequency_range = float(settings.low), float(settings.high or sample_rate / 2)
        taps = torch.full((settings.smoothing,), 1 / max(settings.smoothing, 1))
        self.register_buffer("_smoother", taps, persistent=False)

    @classmethod
    def default_bands(cls, settings: FeatureSettings, sample_rate: int) -> int:
        """The number of bands if the recipe gives none. `settings.bands` is then the preset's."""
        return settings.bands

    def embed(self, features: Tensor) -> Tensor:
        """The step after the batch augmentations that has gradients, which only a fine-tuned encoder needs."""
        return features

    def finish(self, features: Tensor) -> Tensor:
        """A last step, which training applies after the batch augmentations. It must keep the frames."""
        return features

    def extract(self, audio: Tensor, multiple: int = 1) -> Tensor:
        """`forward` in 32 bits, on audio that is padded with zeros to a `multiple` of frames."""
        whole = self.hop * multiple
        padding = (0, (whole - audio.shape[2] % whole) % whole)
        # One clip's spectrum fits in the CPU's cache; a batch's does not.
        parts = [audio] if audio.is_cuda or torch.onnx.is_in_onnx_export() else audio.split(1)
        with torch.autocast(audio.device.type, enabled=False):
            return torch.cat([self(functional.pad(part.float(), padding)) for part in parts])

    def encoder_input(self, features: Tensor) -> Tensor:
        """The finished features. If the settings ask for it, their moving average is added as further channels."""
        features, taps = self.finish(features), self._smoother
        return torch.cat((features, _filtered(features, taps, len(taps) // 2)), 1) if len(taps) else features

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that a pretrained model's dropout and batch norm do not change it."""
        return super().train(False)


def register(kind: Class) -> Class:
    """Add a front end, so that `train.features.kind` can name it. Use it as a decorator.

    An installed package can name the class in the entry-point group `synthkit.frontends` instead.

    Args:
        kind: A subclass of `Frontend` with a `name`.

    Returns:
        The same class.

    Raises:
        SynthkitError: If it has no `name`, or the name of a built-in front end.

    Example:
        >>> @sk.models.register
        ... class Peak(sk.models.Frontend):
        ...     name = "peak"
        ...     def forward(self, audio):
        ...         return audio.unflatten(2, (-1, self.hop)).abs().amax(3)[:, :, None]
        >>> sk.load_recipe("demo", {"train.features": {"kind": "peak", "bands": 1}}).train.features.kind
        'peak'
    """
    return FRONTENDS.register(kind)


def _filtered(features: Tensor, taps: Tensor, before: int) -> Tensor:
    """Filter along time, with the first and last frames held beyond the ends."""
    rows = features.reshape(-1, 1, features.shape[3])
    padded = functional.pad(rows, (before, len(taps) - 1 - before), mode="replicate")
    return functional.conv1d(padded, taps[None, None]).reshape(features.shape)


def _mel_edges(bands: int, low: float, high: float) -> NDArray[np.float64]:
    """In Hz, evenly spaced on Slaney's scale. Band k rises from edge k, and has fallen by edge k + 2."""
    ends = np.array([low, high])
    knee = _BREAK_HZ / _LINEAR_HZ_PER_MEL
    above_knee = np.log(np.maximum(ends / _BREAK_HZ, 1)) / _LOG_STEP
    first, last = np.minimum(ends / _LINEAR_HZ_PER_MEL, knee) + above_knee
    mels = np.linspace(first, last, bands + 2)
    return np.minimum(mels, knee) * _LINEAR_HZ_PER_MEL * np.exp(np.maximum(mels - knee, 0) * _LOG_STEP)


def mel_filters(sample_rate: int, size: int, bands: int, low: float, high: float) -> NDArray[np.float64]:
    """Triangles of equal area, shaped (bands, bins)."""
    edges, bins = _mel_edges(bands, low, high), np.fft.rfftfreq(size, 1 / sample_rate)
    corners = (edges[band : band + 3] for band in range(bands))
    return np.array([np.interp(bins, corner, [0, 2 / np.ptp(corner), 0]) for corner in corners])


def _fft_size(settings: FeatureSettings, sample_rate: int) -> int:
    return 1 << (to_samples(settings.window, sample_rate) - 1).bit_length()


def spectrum_parts(signals: Tensor, window: Tensor, hop: int) -> Tensor:
    """The STFT with no padding, shaped (signals, frames, bins, 2) for its real and imaginary parts."""
    if torch.onnx.is_in_onnx_export():  # ONNX has no complex numbers.
        return torch.stft(
            signals, len(window), hop, window=window, center=False, return_complex=False
        ).transpose(1, 2)
    return torch.view_as_real(torch.fft.rfft(signals.unfold(1, len(window), hop) * window))


class BandLevels(Frontend):
    """Bands in dB around the mean level. A subclass gives their power, in frames of `size` samples."""

    size: int

    def forward(self, audio: Tensor) -> Tensor:
        power = self._band_power(self.framed(audio))
        return self.relative_levels(
            power.transpose(1, 2).reshape(-1, audio.shape[1], power.shape[2], power.shape[1])
        )

    def framed(self, audio: Tensor) -> Tensor:
        """Each channel as a signal of its own, with each item's peak at 1, and padded to centre the frames."""
        peak = audio.abs().amax(dim=(1, 2), keepdim=True).clamp_min(1e-30)
        spare = self.size - self.hop
        return functional.pad(audio / peak, (spare // 2, spare - spare // 2)).flatten(0, 1)

    @staticmethod
    def relative_levels(power: Tensor) -> Tensor:
        levels = 10 * torch.log10(power.clamp_min(1e-20))
        floor = levels.amax(dim=(1, 2, 3), keepdim=True) - RANGE_DB
        # Digital silence, such as padding, does not count towards the mean.
        sounding = (levels.amax(dim=2, keepdim=True) > floor).float()
        levels = torch.maximum(levels, floor)
        total = (levels.mean(dim=2, keepdim=True) * sounding).sum(dim=(1, 3), keepdim=True)
        return levels - total / sounding.sum(dim=(1, 3), keepdim=True)

    def _band_power(self, signals: Tensor) -> Tensor:
        """From (signals, samples) to (signals, frames, bands)."""
        raise NotImplementedError


@register
class LogMel(BandLevels):
    """Mel bands in dB around the mean level."""

    name = "logmel"
    window: Tensor
    filters: Tensor

    def __init__(self, settings: FeatureSettings, sample_rate: int) -> None:
        super().__init__(settings, sample_rate)
        length, self.size = to_samples(settings.window, sample_rate), _fft_size(settings, sample_rate)
        if not 1 <= self.hop <= length:
            raise SettingError(("train", "features", "hop"), "must be from one sample up to the window")
        if (most := self.default_bands(settings, sample_rate)) < settings.bands:
            raise SettingError(
                ("train", "features", "bands"),
                f"some of {settings.bands} bands would be empty; use {most}, or a longer window",
            )
        filters = mel_filters(sample_rate, self.size, settings.bands, *self.frequency_range)
        before = (self.size - length) // 2
        window = functional.pad(torch.hann_window(length), (before, self.size - length - before))
        self.register_buffer("window", window, persistent=False)
        # Each row is there twice, so that one product also adds the real and imaginary parts' squares.
        weights = torch.from_numpy(np.repeat(filters.T, 2, axis=0)).float()
        self.register_buffer("filters", weights, persistent=False)
        # A few neighbouring bands cover only a few bins, so most of the product is left out.
        self.blocks: list[tuple[slice, slice]] = []
        for first in range(0, settings.bands, _BANDS_AT_ONCE):
            bands = slice(first, first + _BANDS_AT_ONCE)
            bins = np.flatnonzero(filters[bands].any(axis=0)).tolist()
            self.blocks.append((slice(2 * bins[0], 2 * bins[-1] + 2), bands))

    @classmethod
    def default_bands(cls, settings: FeatureSettings, sample_rate: int) -> int:
        """The most bands, up to those of the settings, that each hold a frequency of the FFT."""
        low, high = settings.low, settings.high or sample_rate / 2
        if not low < high <= sample_rate / 2:
            raise SettingError(
                ("train", "features"),
                f"the bands run from {low:g} to {high:g} Hz; "
                "the low end must be below the high end, which can be at most "
                f"{sample_rate / 2:g} Hz, half the model's sample rate",
            )
        bins = np.fft.rfftfreq(_fft_size(settings, sample_rate), 1 / sample_rate)
        for bands in range(settings.bands, 0, -1):
            edges = _mel_edges(bands, low, high)
            if (bins.searchsorted(edges[:-2], "right") < bins.searchsorted(edges[2:])).all():
                return bands
        cause = f"a window of {settings.window:g} s is too short to resolve frequencies from {low:g} to {high:g} Hz"
        raise SettingError(("train", "features"), f"{cause}; make it longer")

    def _band_power(self, signals: Tensor) -> Tensor:
        parts = spectrum_parts(signals, self.window, self.hop)
        return self.in_bands((parts * parts).flatten(2))

    def in_bands(self, products: Tensor) -> Tensor:
        """From the products of each bin's real and of its imaginary parts, in turn along the last axis."""
        return torch.cat([products[..., bins] @ self.filters[bins, bands] for bins, bands in self.blocks], -1)


@register
class CausalLogMel(LogMel):
    """Mel bands in dB around the mean level of the last seconds. Frame k ends at k + 1 hops."""

    name = "causal"

    def initial_state(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        """The samples before the audio; and for the frames before it, their levels and whether they had sound."""
        frames = math.ceil(_LEVEL_SECONDS * self.sample_rate / self.hop)
        return audio.new_zeros(*audio.shape[:2], self.size - self.hop + 1), audio.new_zeros(
            len(audio), 2, frames
        )

    def step(self, audio: Tensor, samples: Tensor, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features of the next whole hops, and the state after them."""
        audio = torch.cat((samples, audio), dim=2)
        # Differences have no DC offset, which could not be measured in advance.
        power = self._band_power((audio[..., 1:] - audio[..., :-1]).flatten(0, 1))
        power = power.transpose(1, 2).reshape(-1, audio.shape[1], power.shape[2], power.shape[1])
        levels = 10 * torch.log10(power.clamp_min(1e-20))
        highest = levels.amax(dim=(1, 2), keepdim=True)
        levels, sounding = torch.maximum(levels, highest - RANGE_DB), (highest[:, 0, 0] > -190).float()
        known = torch.cat(
            (history, torch.stack((levels.mean(dim=(1, 2)) * sounding, sounding), dim=1)), dim=2
        )
        means = functional.avg_pool1d(known[..., 1:], int(history.shape[2]), stride=1)
        features = levels - (means[:, 0] / means[:, 1].clamp_min(1e-9))[:, None, None]
        after = audio[..., -samples.shape[2] :], known[..., -history.shape[2] :]
        return features.clamp_min(-RANGE_DB), *after

    def forward(self, audio: Tensor) -> Tensor:
        return self.step(audio, *self.initial_state(audio))[0]


@register
class Pcen(LogMel):
    """Per-channel energy normalisation (Wang et al., 2017), with librosa's constants."""

    name = "pcen"
    taps: Tensor

    def __init__(self, settings: FeatureSettings, sample_rate: int) -> None:
        super().__init__(settings, sample_rate)
        frames = _PCEN_SECONDS / (self.hop / sample_rate)
        rate = (math.sqrt(1 + 4 * frames**2) - 1) / (2 * frames**2)
        # The smoother's response is cut where it has fallen by the whole range and 30 dB more.
        length = math.ceil(-(RANGE_DB + 30) / 10 * math.log(10) / math.log1p(-rate))
        self.register_buffer("taps", rate * (1 - rate) ** torch.arange(length, -1, -1.0), persistent=False)

    def finish(self, features: Tensor) -> Tensor:
        power = torch.exp(features * (math.log(10) / 10))
        smooth = _filtered(power, self.taps, len(self.taps) - 1)
        gained = power / (_PCEN_FLOOR + smooth) ** _PCEN_GAIN
        return torch.pow(gained + _PCEN_BIAS, _PCEN_POWER) - math.pow(_PCEN_BIAS, _PCEN_POWER)


@register
class Mfcc(LogMel):
    """The first rows of the orthonormal DCT-II over the bands."""

    name = "mfcc"
    basis: Tensor

    def __init__(self, settings: FeatureSettings, sample_rate: int) -> None:
        from scipy.fft import dct

        super().__init__(settings, sample_rate)
        basis = dct(np.eye(self.bands), axis=0, norm="ortho")[: settings.coefficients]
        self.register_buffer("basis", torch.from_numpy(basis).float(), persistent=False)

    def finish(self, features: Tensor) -> Tensor:
        return self.basis @ features
