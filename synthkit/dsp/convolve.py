"""Convolution with a response whose spectra are kept.

SciPy's FFT is about three times faster per sample on four rows at once than on one. So a real signal of 8M
samples is folded into four complex rows of M: its remainders modulo x^M - w, for four of the eight roots w of
x^8 + 1. The other four are their conjugates. A twist makes each row's product a circular convolution.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio
from synthkit.dsp.activity import dot
from synthkit.dsp.jit import inlined, kernel
from synthkit.dsp.lanes import WIDTH, Lanes, aligned, evens, load, odds, splat, store, zip_high, zip_low

Rows = NDArray[np.complex64]

_ROOT_ANGLES = np.pi * (1 + 4 * np.arange(4)) / 8
_COSINES, _SINES = (part(np.pi * np.arange(4) / 8).astype(np.float32) for part in (np.cos, np.sin))
"""The powers of the first root. The other roots are that times i, -1 and -i, and the fourth power of each is i."""
Pair = tuple[Lanes, Lanes]
"""Real and imaginary parts."""
_ROW_SIZES = sorted(WIDTH * steps << octave for steps in (1, 5, 7, 3, 9) for octave in range(26))
"""A few fast sizes per octave: few enough to keep a spectrum for each."""
_STRIDE = 1024
_BLOCK, _TAILS_PER_BLOCK = 1 << 16, 4
"""Longer signals go block by block, so that they and the response's spectra stay in the CPU's cache."""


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
        from scipy import fft

        tail = math.ceil((self.audio.shape[1] - 1) / WIDTH) * WIDTH
        audio = np.ascontiguousarray(audio)
        out = _empty(max(len(audio), len(self.audio)), min(audio.shape[1] + self.audio.shape[1] - 1, limit))
        # Many banks pad their clips with digital silence.
        first, last = _sounding(audio, min(audio.shape[1], limit))
        out[:, :first] = out[:, last + tail :] = 0
        for start, end, size in _blocks(first, last, tail):
            twists, filters = _twists(size), self._filters(size)
            spectra = fft.fft(_fold(audio, start, end, *twists).view(np.complex64), overwrite_x=True)
            # A channel at a time and in place if it can be, to stay in the CPU's cache.
            for channel in range(len(out)):
                spectrum = spectra[channel % len(spectra)]
                spent = len(out) - channel <= len(spectra)
                product = np.multiply(spectrum, filters[channel % len(filters)], spectrum if spent else None)
                rows = fft.ifft(product, norm="forward", overwrite_x=True).view(np.float32)
                _unfold(rows, *twists, out[channel, start : end + tail], tail if start > first else 0)
        return out

    def _filters(self, size: int) -> Rows:
        """The response's spectra, with the factor that the inverse transform leaves out."""
        if size not in self._spectra:
            from scipy import fft

            rows = _fold(self.audio / np.float32(4 * size), 0, self.audio.shape[1], *_twists(size))
            self._spectra[size] = fft.fft(rows.view(np.complex64), overwrite_x=True)
            self.nbytes += rows.nbytes
        return self._spectra[size]


def _row_size(samples: int) -> int:
    return _ROW_SIZES[bisect_left(_ROW_SIZES, samples / 8)]


def _blocks(first: int, last: int, tail: int) -> Iterator[tuple[int, int, int]]:
    """The start, the end and the row size of each. The last may be longer, so that no scrap is left over."""
    size = _row_size(max(_BLOCK, _TAILS_PER_BLOCK * tail))
    block = 8 * size - tail
    while last - first > block + 2 * tail:
        yield first, first + block, size
        first += block
    yield first, last, _row_size(last - first + tail)


@kernel
def _empty(channels: int, samples: int) -> Audio:
    return aligned(channels * samples).reshape(channels, samples)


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


@lru_cache(maxsize=256)
def _twists(size: int) -> tuple[Audio, Audio]:
    """Each row's twist at the start of each run of lanes, and within a run: (4, cosine and sine, places)."""
    angles = (np.outer(_ROOT_ANGLES, at / size) for at in (np.arange(0, size, WIDTH), np.arange(WIDTH)))
    coarse, fine = (np.stack([np.cos(part), np.sin(part)], axis=1).astype(np.float32) for part in angles)
    return coarse, fine


@inlined
def _twist(coarse: Audio, fine: Audio, row: int, run: int) -> tuple[Lanes, Lanes]:
    """Worked out afresh, since a whole table of them would push the signal out of the cache."""
    cosine, sine = splat(coarse[row, 0, np.uint64(run)]), splat(coarse[row, 1, np.uint64(run)])
    cosines, sines = load(fine, 2 * row * WIDTH), load(fine, (2 * row + 1) * WIDTH)
    return cosine * cosines - sine * sines, cosine * sines + sine * cosines


@inlined
def _turned(value: Pair, cosine: Lanes, sine: Lanes) -> Pair:
    return value[0] * cosine - value[1] * sine, value[0] * sine + value[1] * cosine


@inlined
def _by_root(value: Pair, power: int) -> Pair:
    return _turned(value, splat(_COSINES[power]), splat(_SINES[power]))


@inlined
def _at_roots(a: Pair, b: Pair, c: Pair, d: Pair) -> tuple[Pair, Pair, Pair, Pair]:
    """A cubic with these coefficients, at 1, i, -1 and -i."""
    even, odd = (a[0] + c[0], a[1] + c[1]), (b[0] + d[0], b[1] + d[1])
    level, turned = (a[0] - c[0], a[1] - c[1]), (d[1] - b[1], b[0] - d[0])
    return (
        (even[0] + odd[0], even[1] + odd[1]),
        (level[0] + turned[0], level[1] + turned[1]),
        (even[0] - odd[0], even[1] - odd[1]),
        (level[0] - turned[0], level[1] - turned[1]),
    )


@inlined
def _read(samples: Audio, start: int, end: int, rest: Lanes) -> Lanes:
    if start + WIDTH <= end:
        return load(samples, start)
    return rest if start < end else splat(0.0)


@kernel
def _fold(audio: Audio, first: int, last: int, coarse: Audio, fine: Audio) -> Audio:
    """Samples `first` to `last`, shaped (channels, 4, 2 * size), with real and imaginary parts in turn."""
    size = coarse.shape[2] * WIDTH
    rows, ending = aligned(len(audio) * 8 * size), np.zeros(WIDTH, np.float32)
    for channel in range(len(audio)):
        samples, odd = audio[channel], (last - first) % WIDTH
        for lane in range(odd):
            ending[lane] = samples[last - odd + lane]
        rest = load(ending, 0)
        for at in range(0, size, WIDTH):
            low, high = first + at, first + at + 4 * size
            a = _read(samples, low, last, rest), _read(samples, high, last, rest)
            b = _read(samples, low + size, last, rest), _read(samples, high + size, last, rest)
            c = _read(samples, low + 2 * size, last, rest), _read(samples, high + 2 * size, last, rest)
            d = _read(samples, low + 3 * size, last, rest), _read(samples, high + 3 * size, last, rest)
            values = _at_roots(a, _by_root(b, 1), _by_root(c, 2), _by_root(d, 3))
            for row in range(4):
                real, imaginary = _turned(values[row], *_twist(coarse, fine, row, at // WIDTH))
                place = 2 * ((4 * channel + row) * size + at)
                store(rows, place, zip_low(real, imaginary))
                store(rows, place + WIDTH, zip_high(real, imaginary))
    return rows.reshape(len(audio), 4, 2 * size)


@inlined
def _untwisted(rows: Audio, coarse: Audio, fine: Audio, row: int, at: int) -> Pair:
    place = row * rows.shape[1] + 2 * at
    first, second = load(rows, place), load(rows, place + WIDTH)
    return _turned((odds(first, second), evens(first, second)), *_twist(coarse, fine, row, at // WIDTH))


@kernel
def _unfold(rows: Audio, coarse: Audio, fine: Audio, out: Audio, overlap: int) -> None:
    """As much of one channel as `out` holds, added to its first `overlap` samples, which are whole lanes.

    With real and imaginary parts exchanged, every turn of `_fold` goes the other way.
    """
    size, rest = coarse.shape[2] * WIDTH, np.empty(WIDTH, np.float32)
    for at in range(0, size, WIDTH):
        values = _at_roots(
            _untwisted(rows, coarse, fine, 0, at),
            _untwisted(rows, coarse, fine, 1, at),
            _untwisted(rows, coarse, fine, 2, at),
            _untwisted(rows, coarse, fine, 3, at),
        )
        for power in range(4):
            high, low = _by_root(values[power], power)
            for start, lanes in ((power * size + at, low), ((power + 4) * size + at, high)):
                if start + WIDTH <= len(out):
                    store(out, start, lanes + load(out, start) if start < overlap else lanes)
                elif start < len(out):
                    store(rest, 0, lanes)
    for at in range(len(out) - len(out) % WIDTH, len(out)):
        out[at] = rest[at % WIDTH] + (out[at] if at < overlap else 0)
