"""Generated noise: of a colour, of a drawn spectrum, or with the spectrum of a recording.

A colour is read from cached loops. Two loops of coprime lengths are added, each from its own position, so the sum
does not repeat for months and every position gives other noise.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from synthkit.clip import Audio, to_samples
from synthkit.dsp.mix import LOOP_CROSSFADE, fade

Colour = Literal["violet", "blue", "white", "pink", "brown", "varied"]
_EXPONENTS = {"violet": -2, "blue": -1, "white": 0, "pink": 1, "brown": 2}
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
    """Noise with an RMS near 1, independent between channels. Each position of `varied` is another kind of it."""
    if colour == "varied":
        return _varied(np.random.default_rng([seed, position]), sample_rate, channels, samples)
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


def _shaped(gains: Audio, size: int, position: int, channels: int, samples: int) -> Audio:
    """Gaussian noise with these amplitudes in the bins of a real FFT of `size`."""
    from scipy import fft

    white = noise("white", 1000, 0, position, channels, 2 * len(gains)).view(np.complex64)
    audio: Audio = fft.irfft(white * gains, size)[:, :samples]
    return audio


_CURVE = 512
"""Points in a drawn spectrum."""
_TONES = 12


def _varied(rng: np.random.Generator, sample_rate: int, channels: int, samples: int) -> Audio:
    """What a recorder gets where nothing happens: rumble, hiss, hum, gusts, or only its own last bit."""
    from scipy import fft

    size, nyquist = fft.next_fast_len(max(samples, 16), real=True), sample_rate / 2
    octaves = np.log2(np.maximum(np.linspace(0, 1, _CURVE) ** 2, _LOWEST / nyquist))
    knots = np.linspace(octaves[0], 0, rng.integers(3, 24))
    decibels = rng.uniform(-9, 2) * octaves + np.interp(
        octaves, knots, rng.normal(0, rng.uniform(0, 7), len(knots))
    )
    # The recorder's own hiss is a floor, and a codec may have cut off the top.
    decibels = np.maximum(decibels - decibels.max(), -rng.uniform(0, 70))
    decibels[octaves > -rng.exponential(0.5) * (rng.random() < 0.25)] -= rng.uniform(20, 60)
    places = np.arange(_CURVE) ** 2 * (size // 2 + 1) // (_CURVE - 1) ** 2
    gains = np.repeat((10 ** (decibels[:-1] / 20)).astype(np.float32), np.diff(places))
    gains[: int(_LOWEST / sample_rate * size) + 1] *= 0.1
    if rng.random() < 0.35:
        mains = rng.random() < 0.6
        pitch = rng.choice([50, 60, 100, 120]) if mains else nyquist * 2 ** rng.uniform(-8, 0)
        bins = (
            np.arange(1, rng.integers(1, 40 if mains else _TONES) + 1) * pitch / sample_rate * size
        ).astype(int)
        bins = bins[bins < len(gains)]
        levels = (
            rng.uniform(-30, 30)
            + rng.normal(0, 6, len(bins))
            - rng.uniform(0, 12) * np.log2(1 + np.arange(len(bins)))
        )
        gains[bins] += np.linalg.norm(gains) * 10 ** (levels / 20)
    audio = _shaped(gains, size, int(rng.integers(POSITIONS)), channels, samples)
    if rng.random() < 0.4:
        turns = int(samples / sample_rate * 2 ** rng.uniform(-2, 2.5)) + 2
        levels = 10 ** (rng.normal(0, rng.uniform(0, 4), turns) / 20)
        steps = np.interp(np.linspace(0, turns - 1, samples // 64 + 1), np.arange(turns), levels)
        audio = audio * np.repeat(steps.astype(np.float32), 64)[:samples]
    audio = audio / np.float32(audio.std() or 1)
    if rng.random() < 0.1:
        step = np.float32(rng.uniform(1, 6))
        # Rounding could leave nothing of a steady tone, and a background must have a level.
        audio = rounded * step if (rounded := np.rint(audio / step)).any() else audio
    return audio


_SPECTRUM_WINDOW = 0.05
"""Seconds."""


def continued(audio: Audio, samples: int, sample_rate: int, seed: int, place: float) -> Audio:
    """A short recording inside `samples` of noise with its spectrum. `place` runs from 0, the start, to 1."""
    from scipy import fft

    channels, length = audio.shape
    width = max(min(to_samples(_SPECTRUM_WINDOW, sample_rate), length), 1)
    window = np.hanning(width + 2)[1:-1].astype(np.float32)
    frames = audio[:, : length // width * width].reshape(channels, -1, width) * window
    powers = np.abs(fft.rfft(frames)) ** 2
    # Without the loudest frames of each band, since a passing call would become a steady whistle.
    powers = np.minimum(powers, 5 * np.median(powers, axis=1, keepdims=True)).mean(axis=(0, 1))
    size = fft.next_fast_len(samples, real=True)
    gains = np.sqrt(powers * (size / 2 / (window @ window))).astype(np.float32)
    nearest = (np.arange(size // 2 + 1, dtype=np.float32) * np.float32(width / size) + 0.5).astype(np.int32)
    filled = _shaped(gains.take(nearest, mode="clip"), size, seed * 7919, channels, samples)
    start, crossfade = (
        int(place * (samples - length)),
        min(to_samples(LOOP_CROSSFADE, sample_rate), length // 4),
    )
    kept, before, after = (
        audio.copy(),
        filled[:, : start + crossfade],
        filled[:, start + length - crossfade :],
    )
    fade(kept, crossfade, crossfade)
    fade(before, 0, crossfade)
    fade(after, crossfade, 0)
    filled[:, start + crossfade : start + length - crossfade] = 0
    filled[:, start : start + length] += kept
    return np.ascontiguousarray(filled)
