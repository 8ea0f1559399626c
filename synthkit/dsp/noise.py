"""Coloured noise, read from cached loops.

Two loops of coprime lengths are added, each from its own position, so the sum does not repeat for months and
every position gives other noise.
"""

from functools import lru_cache
from typing import Literal, get_args

import numpy as np

from synthkit.clip import Audio

Colour = Literal["violet", "blue", "white", "pink", "brown"]
_EXPONENTS = dict(zip(get_args(Colour), (-2, -1, 0, 1, 2), strict=True))
_LENGTHS = (2**19, 3**5 * 5**2 * 7 * 11)
POSITIONS = _LENGTHS[0] * _LENGTHS[1]
_LOWEST = 20.0
"""Below this frequency the spectrum falls, or inaudible rumble would take most of brown noise's range."""


@lru_cache(maxsize=16)
def _loops(colour: str, sample_rate: int, seed: int) -> list[Audio]:
    from scipy import fft

    rng = np.random.default_rng(seed)
    loops = []
    for length in _LENGTHS:
        bins = np.arange(1, length // 2 + 1, dtype=np.float32)
        relative = bins * np.float32(sample_rate / length / _LOWEST)
        shape = np.where(relative < 1, relative, relative ** (-_EXPONENTS[colour] / 2))
        spectrum = rng.standard_normal(2 * len(shape), np.float32).view(np.complex64) * shape
        loop = fft.irfft(np.concatenate([np.zeros(1, np.complex64), spectrum]), length)
        loops.append(loop / np.float32(loop.std(dtype=np.float64) * np.sqrt(len(_LENGTHS))))
    return loops


def noise(colour: str, sample_rate: int, seed: int, position: int, channels: int, samples: int) -> Audio:
    """Gaussian noise with an RMS near 1, independent between channels."""
    audio = np.empty((channels, samples), np.float32)
    first, second = _loops(colour, sample_rate, seed)
    for channel, row in enumerate(audio):
        start, done = position + channel * 169_933_412_387, 0
        while done < samples:
            one, other = first[(start + done) % len(first) :], second[(start + done) % len(second) :]
            count = min(len(one), len(other), samples - done)
            np.add(one[:count], other[:count], out=row[done : done + count])
            done += count
    return audio
