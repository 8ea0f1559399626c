"""From audio to what the network sees, on the model's device.

Frame k is centred on (k + 0.5) hops, and n samples give ceil(n / hop) frames. Levels are relative to the
mean of the window that is being heard, so a recording's gain has no effect on anything that follows.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from synthkit.clip import to_samples
from synthkit.errors import SettingError
from synthkit.recipe.training import FeatureSettings

RANGE_DB = 80.0
"""How far below its loudest cell a window is still heard."""

_BANDS_AT_ONCE = 32
_LINEAR_HZ_PER_MEL, _BREAK_HZ, _LOG_STEP = 200 / 3, 1000.0, math.log(6.4) / 27
_PCEN_GAIN, _PCEN_BIAS, _PCEN_POWER, _PCEN_SECONDS, _PCEN_FLOOR = 0.98, 2.0, 0.5, 0.4, 1e-6


def _mel_edges(bands: int, low: float, high: float) -> NDArray[np.float64]:
    """In Hz, evenly spaced on Slaney's scale. Band k rises from edge k, and has fallen by edge k + 2."""
    ends = np.array([low, high])
    knee = _BREAK_HZ / _LINEAR_HZ_PER_MEL
    first, last = np.minimum(ends / _LINEAR_HZ_PER_MEL, knee) + (
        np.log(np.maximum(ends / _BREAK_HZ, 1)) / _LOG_STEP
    )
    mels = np.linspace(first, last, bands + 2)
    return np.minimum(mels, knee) * _LINEAR_HZ_PER_MEL * np.exp(np.maximum(mels - knee, 0) * _LOG_STEP)


def mel_filters(sample_rate: int, size: int, bands: int, low: float, high: float) -> NDArray[np.float64]:
    """Triangles of equal area, shaped (bands, bins)."""
    edges, bins = _mel_edges(bands, low, high), np.fft.rfftfreq(size, 1 / sample_rate)
    corners = (edges[band : band + 3] for band in range(bands))
    return np.array([np.interp(bins, corner, [0, 2 / np.ptp(corner), 0]) for corner in corners])


def _fft_size(settings: FeatureSettings, sample_rate: int) -> int:
    return 1 << (to_samples(settings.window, sample_rate) - 1).bit_length()


def filled_bands(settings: FeatureSettings, sample_rate: int) -> int:
    """The most bands, up to those of the settings, that each hold a frequency of the FFT."""
    low, high = settings.low, settings.high or sample_rate / 2
    if not low < high <= sample_rate / 2:
        raise SettingError(
            ("train", "features"),
            f"the bands run from {low:g} to {high:g} Hz; they must rise, and end by "
            f"{sample_rate / 2:g} Hz, half the model's sample rate",
        )
    bins = np.fft.rfftfreq(_fft_size(settings, sample_rate), 1 / sample_rate)
    for bands in range(settings.bands, 0, -1):
        edges = _mel_edges(bands, low, high)
        if (bins.searchsorted(edges[:-2], "right") < bins.searchsorted(edges[2:])).all():
            return bands
    raise SettingError(
        ("train", "features"),
        f"a window of {settings.window:g} s tells nothing apart from {low:g} to {high:g} Hz; make it longer",
    )


class LogMel(nn.Module):
    """(batch, channels, samples) to (batch, channels, bands, frames), in dB around the mean level."""

    window: Tensor
    filters: Tensor

    def __init__(self, settings: FeatureSettings, sample_rate: int) -> None:
        super().__init__()
        self.hop, length = to_samples(settings.hop, sample_rate), to_samples(settings.window, sample_rate)
        if not 1 <= self.hop <= length:
            raise SettingError(("train", "features", "hop"), "must be from one sample up to the window")
        if (most := filled_bands(settings, sample_rate)) < settings.bands:
            raise SettingError(
                ("train", "features", "bands"),
                f"some of {settings.bands} bands would be empty; use {most}, or a longer window",
            )
        self.size, high = _fft_size(settings, sample_rate), settings.high or sample_rate / 2
        filters = mel_filters(sample_rate, self.size, settings.bands, settings.low, high)
        before = (self.size - length) // 2
        window = functional.pad(torch.hann_window(length), (before, self.size - length - before))
        self.register_buffer("window", window, persistent=False)
        # Each row is there twice, so that one product also adds the real and imaginary parts' squares.
        weights = torch.from_numpy(np.repeat(filters.T, 2, axis=0)).float()
        self.register_buffer("filters", weights, persistent=False)
        # A few neighbouring bands hear only a few bins, so most of the product is left out.
        self.blocks: list[tuple[slice, slice]] = []
        for first in range(0, settings.bands, _BANDS_AT_ONCE):
            bands = slice(first, first + _BANDS_AT_ONCE)
            bins = np.flatnonzero(filters[bands].any(axis=0)).tolist()
            self.blocks.append((slice(2 * bins[0], 2 * bins[-1] + 2), bands))

    def forward(self, audio: Tensor, multiple: int = 1) -> Tensor:
        """The frames are made up with silence to a `multiple`."""
        if audio.is_cuda or torch.onnx.is_in_onnx_export():
            return self._levels(audio, multiple)
        # One clip's spectrum fits in the CPU's cache; a batch's does not.
        return torch.cat([self._levels(clip, multiple) for clip in audio.split(1)])

    def _levels(self, audio: Tensor, multiple: int) -> Tensor:
        peak = audio.abs().amax(dim=(1, 2), keepdim=True).clamp_min(1e-30)
        before, whole = (self.size - self.hop) // 2, self.hop * multiple
        after = (whole - audio.shape[2] % whole) % whole + self.size - self.hop - before
        power = self._mel_power(functional.pad(audio / peak, (before, after)).flatten(0, 1))
        power = power.transpose(1, 2).reshape(-1, audio.shape[1], power.shape[2], power.shape[1])
        levels = 10 * torch.log10(power.clamp_min(1e-20))
        floor = levels.amax(dim=(1, 2, 3), keepdim=True) - RANGE_DB
        # Digital silence, such as padding, has no say in the mean.
        sounding = (levels.amax(dim=2, keepdim=True) > floor).float()
        levels = torch.maximum(levels, floor)
        total = (levels.mean(dim=2, keepdim=True) * sounding).sum(dim=(1, 3), keepdim=True)
        return levels - total / sounding.sum(dim=(1, 3), keepdim=True)

    def _mel_power(self, signals: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():  # ONNX has no complex numbers.
            parts = torch.stft(
                signals, self.size, self.hop, window=self.window, center=False, return_complex=False
            ).transpose(1, 2)
        else:
            parts = torch.view_as_real(torch.fft.rfft(signals.unfold(1, self.size, self.hop) * self.window))
        squares = (parts * parts).flatten(2)
        return torch.cat(
            [squares[..., bins] @ self.filters[bins, bands] for bins, bands in self.blocks], dim=2
        )


class Pcen(nn.Module):
    """Per-channel energy normalisation (Wang et al., 2017), with librosa's constants."""

    taps: Tensor

    def __init__(self, hop: float) -> None:
        super().__init__()
        frames = _PCEN_SECONDS / hop
        rate = (math.sqrt(1 + 4 * frames**2) - 1) / (2 * frames**2)
        # The smoother's response is cut where it has fallen by the whole range and 30 dB more.
        length = math.ceil(-(RANGE_DB + 30) / 10 * math.log(10) / math.log1p(-rate))
        self.register_buffer("taps", rate * (1 - rate) ** torch.arange(length, -1, -1.0), persistent=False)

    def forward(self, levels: Tensor) -> Tensor:
        power = torch.exp(levels * (math.log(10) / 10))
        smooth = _filtered(power, self.taps, len(self.taps) - 1)
        gained = power / (_PCEN_FLOOR + smooth) ** _PCEN_GAIN
        return torch.pow(gained + _PCEN_BIAS, _PCEN_POWER) - math.pow(_PCEN_BIAS, _PCEN_POWER)


class Mfcc(nn.Module):
    """The first rows of the orthonormal DCT-II over the bands."""

    basis: Tensor

    def __init__(self, bands: int, coefficients: int) -> None:
        from scipy.fft import dct

        super().__init__()
        basis = dct(np.eye(bands), axis=0, norm="ortho")[:coefficients]
        self.register_buffer("basis", torch.from_numpy(basis).float(), persistent=False)

    def forward(self, levels: Tensor) -> Tensor:
        return self.basis @ levels


class WithSmoothed(nn.Module):
    """Adds, as further channels, a moving average over time."""

    taps: Tensor

    def __init__(self, frames: int) -> None:
        super().__init__()
        self.register_buffer("taps", torch.full((frames,), 1 / frames), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat((features, _filtered(features, self.taps, len(self.taps) // 2)), dim=1)


def _filtered(features: Tensor, taps: Tensor, before: int) -> Tensor:
    """Filter along time, with the first and last frames held beyond the ends."""
    rows = features.reshape(-1, 1, features.shape[3])
    padded = functional.pad(rows, (before, len(taps) - 1 - before), mode="replicate")
    return functional.conv1d(padded, taps[None, None]).reshape(features.shape)


def derived_features(settings: FeatureSettings, hop: float) -> nn.Sequential:
    """What turns log-mels into the features that the settings ask for."""
    steps = nn.Sequential()
    if settings.kind == "pcen":
        steps.append(Pcen(hop))
    elif settings.kind == "mfcc":
        steps.append(Mfcc(settings.bands, settings.coefficients))
    if settings.smoothing:
        steps.append(WithSmoothed(settings.smoothing))
    return steps
