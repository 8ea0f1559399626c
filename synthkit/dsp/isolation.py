"""Lifting a sound out of its recording's ambience, with a soft spectral mask.

The mask is a Wiener gain, which opens only where a cell's neighbours in time or in frequency stand out too. That
keeps chance peaks of the noise from coming through as tones. It is made at several window sizes, and the results are
averaged in favour of those that let the least noise through: short windows for clicks, and long ones for whistles.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.band_snr import FRAME, Spans, Spectrum, frames_within, spectra, window
from synthkit.plan import Band

Cells = NDArray[np.float32]
"""A row for each frame, and a column for each bin."""

_SIZES = (64, 256, 1024, 4096, 16384)
"""Of the windows, in samples and not in seconds, so that they suit infrasound and ultrasound too."""
_OVERLAP = 4
_FLOOR = 0.05
"""The least gain of a cell. The ambience is turned down and not off, so a call that is missed is still there."""
_BAND_FLOOR = 0.01
"""The least gain of a band, on top of that."""
_FEWEST_FRAMES, _MOST_FRAMES = 6, 400
"""Of ambience, for an estimate of its spectrum."""
_OUTLIER = 10
"""Ambience counts up to this multiple of its usual power. What is louder may be a call that has no label."""
_DOUBTFUL, _CLEAR = 1.5, 6.0
"""Decibels by which a band of the sound passes the loud moments of the ambience."""
_RESIDUE = 0.003
"""The power of ambience that a band without the sound may have before the mask, as a share of the sound's."""
_TINY = np.float32(1e-20)


def _power(cells: NDArray[np.complex64]) -> Cells:
    return np.square(cells.real) + np.square(cells.imag)


def _mean(cells: Cells, frames: int, bins: int) -> Cells:
    """Over the neighbours of each cell."""
    from scipy import ndimage

    mean: Cells = ndimage.uniform_filter(cells, (frames, bins))
    return mean


def _step(values: Cells, low: float, high: float) -> Cells:
    return ((values - np.float32(low)) / np.float32(high - low)).clip(0, 1)


class _Ambience(NamedTuple):
    """As one size of window shows it."""

    size: int
    cells: Cells
    noise: Cells
    """The power of each bin."""


def _ambience(samples: Audio, free: Spans, size: int) -> _Ambience | None:
    """None if the free spans are too short for this window."""
    if len(starts := frames_within(free, size, size // 2, _MOST_FRAMES)) < _FEWEST_FRAMES:
        return None
    cells = _power(spectra(samples, starts, size))
    usual = np.sort(cells, axis=0)[len(cells) // 2] / np.float32(math.log(2))
    noise = np.minimum(cells, _OUTLIER * usual).mean(axis=0)
    if len(cells) < 40:
        # So few frames leave dips, through which noise would whistle.
        noise = np.maximum(noise, np.convolve(noise, np.full(5, 0.2, np.float32), "same"))
    # Lossy coders switch their highest bands on and off.
    half, decay = len(noise) // 2, np.geomspace(1, 1e-3, len(noise) - len(noise) // 2, dtype=np.float32)
    held = np.maximum.accumulate(np.minimum(noise[half:], np.median(noise[half:])) / decay) * decay
    noise[half:] = np.maximum(noise[half:], held)
    return _Ambience(size, cells, noise + noise.max() * np.float32(1e-10) + _TINY)


def _usual_ambience(samples: Audio, free: Spans, largest: int) -> _Ambience | None:
    """With the largest window, up to this size, that the free spans have room for."""
    sizes = (FRAME >> halvings for halvings in range(5))
    found = (_ambience(samples, free, size) for size in sizes if size <= max(largest, _SIZES[0]))
    return next(filter(None, found), None)


def _mask(power: Cells, noise: Cells) -> Cells:
    ratio = power / noise
    # A loud cell must not vouch for all its neighbours.
    limited = np.minimum(ratio, 12)
    near = _mean(ratio, 3, 3)
    present = np.maximum(_step(_mean(limited, 17, 1), 2.0, 3.6), _step(_mean(limited, 1, 17), 1.7, 3.0))
    present = np.maximum(present, _step(_mean(limited, 9, 9), 1.3, 2.0))
    present = np.maximum(_mean(present, 3, 3), np.maximum(present, _step(near, 3.0, 6.0)))
    return cast(Cells, present * (1 - 1 / np.maximum((near + ratio) / 2, 1)))


def _contrast(own: Cells, around: Cells, frames: int) -> Cells:
    """Decibels by which each column's loudest run of so many frames passes the ambience's loud runs."""
    frames = min(frames, len(own))
    levels = np.sort(_mean(around, frames, 1), axis=0)[[len(around) // 2, int(0.97 * len(around))]]
    usual, loud, peak = 10 * np.log10(np.vstack([levels, _mean(own, frames, 1).max(axis=0)]).clip(_TINY))
    # The more a band swells, the further its next gust may pass all that were seen.
    contrast: Cells = peak - loud - (loud - usual) / 2
    return contrast


def _band_gains(power: Cells, ambience: _Ambience, sample_rate: int, box: Band | None) -> Cells:
    """For each bin, a gain that turns down strong ambience in the bands where the sound does not stand out.

    Wind may be 40 dB above a faint call, so what a mask leaves of one gust would still outweigh the call.
    """
    bins = len(ambience.noise)
    edges = np.unique(np.append(np.round(2 ** np.arange(1, math.log2(bins) - 0.2, 1 / 3)), 0)).astype(int)
    widths = np.diff(edges, append=bins)
    own, around, noise = (np.add.reduceat(each, edges, axis=-1) for each in (power, *ambience[1:]))
    ratios = [each / ambience.noise for each in (power, ambience.cells)]
    # A whistle stands out in a few bins, and a faint rasp only in the mean of a whole band and a longer time.
    peaks = [np.maximum.reduceat(_mean(each, min(len(own), 3), 3), edges, axis=1) for each in ratios]
    views = [(peaks[0], peaks[1], 1), (own, around, 4), (own, around, 16)]
    contrast = np.max([_contrast(*view) for view in views], axis=0)
    if box:
        low, high = (edge * ambience.size / sample_rate for edge in box)
        contrast[(edges > high) | (edges + widths < low)] = -np.inf
    clear = _step(contrast, _DOUBTFUL, _CLEAR)
    sound = (np.maximum(own.mean(axis=0) - noise, 0) * clear**2).sum()
    density = noise / widths
    harmless = max(2 * np.median(ambience.noise), density[contrast.argmax()] * clear.max() ** 2)
    allowed = np.maximum(_RESIDUE * sound / noise, harmless / density).clip(_BAND_FLOOR**2, 1)
    levels = np.log(allowed) * (1 - clear) / 2
    gains: Cells = np.exp(np.interp(np.arange(bins), edges + (widths - 1) / 2, levels)).astype(np.float32)
    return gains


def _centred(start: int, end: int, size: int) -> NDArray[np.int64]:
    """The starts of half-overlapping frames whose centres are spread over a span."""
    count = math.ceil((end - start) / (size // 2))
    return (start + (np.arange(count) + 0.5) * ((end - start) / count)).astype(np.int64) - size // 2


def _masked(samples: Audio, start: int, end: int, ambience: _Ambience, gains: Cells) -> tuple[Audio, float]:
    """The span after the mask, and the power of the noise that the mask lets through."""
    from scipy import fft

    size, hop = ambience.size, ambience.size // _OVERLAP
    starts = np.arange(start - size + hop, end, hop)
    cells = spectra(samples, starts, size)
    gains = np.interp(np.linspace(0, 1, cells.shape[1]), np.linspace(0, 1, len(gains)), gains).astype(
        np.float32
    )
    mask = _mask(_power(cells), ambience.noise)
    own = mask[_OVERLAP // 2 - 1 : 1 - _OVERLAP // 2]
    risk = float((own.mean(axis=0) * gains * ambience.noise).sum()) / size**2
    frames = fft.irfft(cells * (np.maximum(mask, _FLOOR) * gains)) * (window(size) * (2 / _OVERLAP))
    quarters, count = frames.reshape(len(frames), _OVERLAP, hop), len(frames) - _OVERLAP + 1
    summed = np.sum([quarters[_OVERLAP - 1 - at :][:count, at] for at in range(_OVERLAP)], axis=0)
    return summed.reshape(-1)[: end - start], risk


def isolated(
    samples: Audio, sample_rate: int, start: int, end: int, free: Spans, box: Band | None = None
) -> Audio:
    """The samples of one channel from `start` to `end`, less the ambience that the `free` spans hold.

    They are left as they are if those spans are too short to tell.
    """
    if not (usual := _usual_ambience(samples, free, end - start)):
        return samples[start:end]
    power = _power(spectra(samples, _centred(start, end, usual.size), usual.size))
    gains = _band_gains(power, usual, sample_rate, box)
    sizes = (size for size in _SIZES if size <= max(end - start, _SIZES[0]))
    ambiences = filter(None, (_ambience(samples, free, size) for size in sizes))
    results, risks = zip(*(_masked(samples, start, end, each, gains) for each in ambiences), strict=True)
    weights = ((min(risks) + 1e-40) / (np.array(risks) + 1e-40)) ** 4
    mean: Audio = np.einsum("i,ij->j", (weights / weights.sum()).astype(np.float32), np.array(results))
    return mean


class Separated(NamedTuple):
    """The spectra of a sound and of the ambience behind it."""

    shape: Spectrum
    """What isolation keeps. It shows where the sound lies, and is too low where the sound is faint."""
    sound: Spectrum
    """All the power less the ambience's. It is right on average, and may be negative in single bins."""
    ambience: Spectrum


def separated(
    samples: Audio, sample_rate: int, start: int, end: int, free: Spans, box: Band | None = None
) -> Separated | None:
    """For the sound from `start` to `end`. None if the `free` spans are too short to tell."""
    if not (ambience := _usual_ambience(samples, free, end - start)):
        return None
    size = ambience.size
    power = _power(spectra(samples, _centred(start, end, size), size))
    gains = _band_gains(power, ambience, sample_rate, box)
    gains = gains * np.maximum(_mask(power, ambience.noise), _FLOOR)
    rows = (power * gains**2).mean(axis=0), power.mean(axis=0) - ambience.noise, ambience.noise
    return Separated(*(np.array(rows, np.float64) * (4 / size**2)))
