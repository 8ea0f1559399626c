"""Convolution with a response whose spectra are kept.

SciPy's FFT is about three times faster per sample on four rows at once than on one. So a real signal of 8M
samples is folded into four complex rows of M: its remainders modulo x^M - w, for four of the eight roots w of
x^8 + 1. The other four are their conjugates. A twist makes each row's product a circular convolution.
"""

import math
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.activity import dot
from synthkit.dsp.jit import inlined, kernel
from synthkit.dsp.lanes import WIDTH, Lanes, evens, load, odds, splat, store, zip_high, zip_low
from synthkit.dsp.mix import add_into

Rows = NDArray[np.complex64]

_ROOT_ANGLES = np.pi * (1 + 4 * np.arange(4)) / 8
_COSINES, _SINES = (
    part(np.outer(_ROOT_ANGLES, np.arange(8))).astype(np.float32) for part in (np.cos, np.sin)
)
_STRIDE = 1024
_BLOCK = 1 << 18
"""Longer signals go block by block, to stay in the CPU's cache."""


class Response:
    """An impulse response, shaped (channels, samples)."""

    def __init__(self, audio: Audio) -> None:
        self.audio = np.ascontiguousarray(audio, dtype=np.float32)
        self.nbytes = self.audio.nbytes
        self._spectra: dict[int, Rows] = {}

    @cached_property
    def level_keeping_gain(self) -> float:
        """The factor after which white noise comes out as loud as it went in."""
        return math.sqrt(len(self.audio) / np.square(self.audio).sum(dtype=np.float64))

    def convolve(self, audio: Audio, limit: int) -> Audio:
        """The first `limit` samples of the convolution. A mono side meets every channel of the other."""
        tail = self.audio.shape[1] - 1
        length = min(audio.shape[1] + tail, limit)
        # Many banks pad their clips with digital silence.
        audio = np.ascontiguousarray(audio)
        first, last = _sounding(audio, min(audio.shape[1], limit))
        block = math.ceil((last - first) / math.ceil((last - first) / max(_BLOCK, 4 * tail)))
        if block == last and last + tail >= length:
            return self._convolve_block(audio, 0, last, block, length)
        out = np.zeros((max(len(audio), len(self.audio)), length), np.float32)
        for start in range(first, last, block):
            add_into(
                out,
                self._convolve_block(audio, start, min(start + block, last), block, block + tail),
                start,
                1.0,
            )
        return out

    def _convolve_block(self, audio: Audio, start: int, end: int, block: int, length: int) -> Audio:
        from scipy import fft

        size = _row_size(block + self.audio.shape[1] - 1)
        if size not in self._spectra:
            self._spectra[size] = _spectra(self.audio, 0, self.audio.shape[1], size)
            self.nbytes += self._spectra[size].nbytes
        spectra, filters = _spectra(audio, start, end, size), self._spectra[size]
        out = np.empty((max(len(spectra), len(filters)), length), np.float32)
        # A channel at a time and in place if it can be, to stay in the CPU's cache.
        for channel, row in enumerate(out):
            spectrum = spectra[channel % len(spectra)]
            spent = len(out) - channel <= len(spectra)
            product = np.multiply(spectrum, filters[channel % len(filters)], out=spectrum if spent else None)
            _unfold(fft.ifft(product, overwrite_x=True).view(np.float32), *_twists(size), row)
        return out


@kernel
def _sounding(audio: Audio, samples: int) -> tuple[int, int]:
    """A span of the first `samples`, never empty, outside which there are only zeros worth passing over."""
    first, last = samples - 1, 1
    for channel in range(len(audio)):
        row, start, end = audio[channel], 0, samples
        while start + _STRIDE < end and not dot(row, start, start, _STRIDE):
            start += _STRIDE
        while start + _STRIDE < end and not dot(row, end - _STRIDE, end - _STRIDE, _STRIDE):
            end -= _STRIDE
        first, last = min(first, start), max(last, end)
    return first, last


def _row_size(samples: int) -> int:
    """The next of a few fast sizes per octave: few enough to keep a spectrum for each."""
    unit = max(1 << max(math.ceil(samples / 8).bit_length() - 4, 0), WIDTH)
    return next(unit * steps for steps in (1, 2, 4, 8, 9, 10, 12, 14, 16) if 8 * unit * steps >= samples)


@lru_cache(maxsize=256)
def _twists(size: int) -> tuple[Audio, Audio]:
    """Each row's twist at the start of each run of lanes, and within a run: (4, cosine and sine, places)."""
    parts = [
        np.outer(_ROOT_ANGLES, places / size) for places in (np.arange(0, size, WIDTH), np.arange(WIDTH))
    ]
    coarse, fine = (np.stack([np.cos(part), np.sin(part)], axis=1).astype(np.float32) for part in parts)
    return coarse, fine


@inlined
def _twist(coarse: Audio, fine: Audio, row: int, run: int) -> tuple[Lanes, Lanes]:
    """Worked out afresh, since a whole table of them would push the signal out of the cache."""
    cosine, sine = splat(coarse[row, 0, np.uint64(run)]), splat(coarse[row, 1, np.uint64(run)])
    cosines, sines = load(fine, 2 * row * WIDTH), load(fine, (2 * row + 1) * WIDTH)
    return cosine * cosines - sine * sines, cosine * sines + sine * cosines


def _spectra(audio: Audio, start: int, end: int, size: int) -> Rows:
    from scipy import fft

    rows = _fold(audio, start, end, *_twists(size)).view(np.complex64)
    spectra: Rows = fft.fft(rows, overwrite_x=True)
    return spectra


@kernel
def _fold(audio: Audio, first: int, last: int, coarse: Audio, fine: Audio) -> Audio:
    """Samples `first` to `last`, shaped (channels, 4, 2 * size), with real and imaginary parts in turn."""
    size = coarse.shape[2] * WIDTH
    rows = np.empty((len(audio), 4, 2 * size), np.float32)
    column = np.zeros((8, WIDTH), np.float32)
    for channel in range(len(audio)):
        samples = audio[channel]
        for at in range(0, size, WIDTH):
            for eighth in range(8):
                start = first + eighth * size + at
                store(column, eighth * WIDTH, load(samples, start) if start + WIDTH <= last else splat(0.0))
                if start < last < start + WIDTH:
                    for lane in range(last - start):
                        column[eighth, lane] = samples[start + lane]
            for row in range(4):
                real = imaginary = splat(0.0)
                for eighth in range(8):
                    real = real + load(column, eighth * WIDTH) * splat(_COSINES[row, eighth])
                    imaginary = imaginary + load(column, eighth * WIDTH) * splat(_SINES[row, eighth])
                cosine, sine = _twist(coarse, fine, row, at // WIDTH)
                real, imaginary = real * cosine - imaginary * sine, real * sine + imaginary * cosine
                place = 2 * ((4 * channel + row) * size + at)
                store(rows, place, zip_low(real, imaginary))
                store(rows, place + WIDTH, zip_high(real, imaginary))
    return rows


@kernel
def _unfold(rows: Audio, coarse: Audio, fine: Audio, out: Audio) -> None:
    """As much of one channel as `out` holds."""
    size = coarse.shape[2] * WIDTH
    column, last = np.empty((4, 2, WIDTH), np.float32), np.empty(WIDTH, np.float32)
    for at in range(0, size, WIDTH):
        for row in range(4):
            place = 2 * (row * size + at)
            first, second = load(rows, place), load(rows, place + WIDTH)
            real, imaginary = evens(first, second), odds(first, second)
            cosine, sine = _twist(coarse, fine, row, at // WIDTH)
            store(column, 2 * row * WIDTH, real * cosine + imaginary * sine)
            store(column, (2 * row + 1) * WIDTH, imaginary * cosine - real * sine)
        for eighth in range(8):
            start, lanes = eighth * size + at, splat(0.0)
            for row in range(4):
                lanes = lanes + load(column, 2 * row * WIDTH) * splat(_COSINES[row, eighth] / 4)
                lanes = lanes + load(column, (2 * row + 1) * WIDTH) * splat(_SINES[row, eighth] / 4)
            if start + WIDTH <= len(out):
                store(out, start, lanes)
            elif start < len(out):
                store(last, 0, lanes)
    for lane in range(len(out) % WIDTH):
        out[len(out) - len(out) % WIDTH + lane] = last[lane]
