"""Convolution with a response whose spectra are kept, by overlap and add."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from synthkit.clip import Audio
from synthkit.dsp.activity import dot
from synthkit.dsp.fft import GAP, SMALLEST, Halves, inverse_of_product, roots_for, transform
from synthkit.dsp.jit import kernel
from synthkit.dsp.lanes import aligned

_STRIDE = 1024
_BLOCK, _TAILS_PER_BLOCK = 1 << 15, 3
"""Longer signals go block by block, so that they and the response's spectra stay in the CPU's cache."""


class Response:
    """An impulse response, shaped (channels, samples)."""

    def __init__(self, audio: Audio) -> None:
        self.audio = np.ascontiguousarray(audio, dtype=np.float32)
        self.nbytes = self.audio.nbytes
        self._spectra: dict[int, Halves] = {}

    @cached_property
    def level_keeping_gain(self) -> float:
        """The factor after which white noise comes out as loud as it went in."""
        return math.sqrt(len(self.audio) / np.square(self.audio).sum(dtype=np.float64))

    def convolve(self, audio: Audio, limit: int) -> Audio:
        """The first `limit` samples of the convolution. A mono side meets every channel of the other."""
        audio, tail = np.ascontiguousarray(audio, dtype=np.float32), self.audio.shape[1] - 1
        out = np.empty((max(len(audio), len(self.audio)), min(audio.shape[1] + tail, limit)), np.float32)
        # Many banks pad their clips with digital silence.
        first, last = _sounding(audio, min(audio.shape[1], limit))
        out[:, :first] = out[:, last + tail :] = 0
        for start, end, size in _blocks(first, last, tail):
            roots, overlap = roots_for(size), tail if start > first else 0
            spectra = _spectra(audio, start, end, roots)
            _add_block(spectra, self._filters(size), roots, out, start, start + overlap, end + tail)
        return out

    def _filters(self, size: int) -> Halves:
        """The response's spectra, with the factor that the inverse transform leaves out."""
        if size not in self._spectra:
            scaled = self.audio * np.float32(2 / size)
            self._spectra[size] = _spectra(scaled, 0, scaled.shape[1], roots_for(size))
            self.nbytes += self._spectra[size].nbytes
        return self._spectra[size]


def _size_for(samples: int) -> int:
    return max(1 << (samples - 1).bit_length(), SMALLEST)


def _blocks(first: int, last: int, tail: int) -> Iterator[tuple[int, int, int]]:
    """The start, the end and the transform's size of each."""
    usual = _size_for(max(_BLOCK, _TAILS_PER_BLOCK * tail))
    while first < last:
        size = min(_size_for(last - first + tail), usual)
        # A half and a quarter may be enough.
        if size > 2 * SMALLEST and last - first + 2 * tail <= 3 * size // 4 and tail < size // 4:
            size //= 2
        yield first, (first := min(first + size - tail, last)), size


@kernel
def _spectra(audio: Audio, start: int, end: int, roots: Halves) -> Halves:
    """Of each channel's samples from `start` to `end`, followed by silence."""
    count = 2 * roots.shape[1]
    spectra = aligned(len(audio) * 2 * (count + GAP)).reshape(len(audio), 2, count + GAP)
    for channel in range(len(audio)):
        for half in range(2):
            source, target = audio[channel][start + half * count : end][:count], spectra[channel, half]
            for at in range(len(source)):
                target[at] = source[at]
            target[len(source) :] = 0
        transform(spectra[channel], roots)
    return spectra


@kernel
def _add_block(
    spectra: Halves, filters: Halves, roots: Halves, out: Audio, start: int, new: int, end: int
) -> None:
    """Put a block's convolution into `out` from `start` to `end`. Before `new`, it is added to what is there."""
    count = 2 * roots.shape[1]
    # In place if it can be, to stay in the CPU's cache.
    spare = spectra[0] if len(spectra) == len(out) else aligned(2 * (count + GAP)).reshape(2, count + GAP)
    for channel in range(len(out)):
        inverse_of_product(spectra[channel % len(spectra)], filters[channel % len(filters)], roots, spare)
        for half in range(2):
            source, target = spare[1 - half], out[channel][start + half * count : end][:count]
            shared = min(max(new - start - half * count, 0), len(target))
            for at in range(shared):
                target[at] += source[at]
            source, target = source[shared:], target[shared:]
            for at in range(len(target)):
                target[at] = source[at]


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
