"""Generated sounds that belong to no class: short ones to sound beside events, and textures to sound under them.

They imitate nothing, so that none is a user's target. Their pitches, lengths and rhythms are drawn very widely.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from synthkit.banks.starter import (
    HIGHEST,
    RATE,
    Parts,
    Signal,
    arranged,
    band,
    burst,
    drift,
    filtered,
    glide,
    noise,
    normalised,
    rhythm,
    starter_folder,
    struck,
    swell,
    timeline,
    tone,
)
from synthkit.plan import Hertz, Seconds

_VERSION = 2
"""Raise it when any sound changes, so that cached copies are made again."""
_TEXTURE: Seconds = 11


def _octaves(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _note(rng: Generator, pitch: Hertz, duration: Seconds, harmonics: Signal) -> Signal:
    time = timeline(duration)
    bends = glide(time, rng.normal(0, _octaves(rng, 0.01, 0.5), rng.integers(2, 6)))
    bends += rng.choice([0, rng.uniform(0, 0.15)]) * np.sin(2 * np.pi * _octaves(rng, 4, 90) * time)
    attack, release = duration * rng.uniform(0.03, 0.5, 2)
    return tone(np.clip(pitch * 2**bends, 40, 0.95 * HIGHEST), harmonics) * swell(time, attack, release)


def _repeated(rng: Generator, make: Callable[[], Signal]) -> Signal:
    """One sound several times, or several sounds, for up to 3 s."""
    first, varies = make(), rng.random() < 0.5
    interval = len(first) / RATE * _octaves(rng, 1.05, 5)
    starts = rhythm(
        rng, max(min(int(_octaves(rng, 1, 25)), int(3 / interval)), 1), interval, rng.uniform(0, 0.4)
    )
    return arranged((start, (make() if varies else first) * rng.uniform(0.4, 1)) for start in starts)


def sweeps(rng: Generator) -> Signal:
    pitch, duration = _octaves(rng, 500, 8500), _octaves(rng, 0.03, 0.8)
    harmonics = np.geomspace(1, _octaves(rng, 0.01, 0.6) ** 3, 4, dtype=np.float64)
    return _repeated(rng, lambda: _note(rng, pitch * 2 ** rng.normal(0, 0.15), duration, harmonics))


def buzzes(rng: Generator) -> Signal:
    """Many harmonics under moving resonances, as in voices and machines."""
    pitch, duration = _octaves(rng, 70, 900), _octaves(rng, 0.06, 1.5)

    def make() -> Signal:
        hertz = pitch * np.arange(1, 100, dtype=np.float64)
        peaks = np.sum([band(_octaves(rng, 250, 5000), rng.uniform(0.15, 0.6))(hertz) for _ in range(3)], 0)
        return _note(rng, pitch * 2 ** rng.normal(0, 0.1), duration * rng.uniform(0.6, 1.4), peaks + 0.02)

    return _repeated(rng, make)


def bursts(rng: Generator) -> Signal:
    centre, width, decay = _octaves(rng, 80, 9000), _octaves(rng, 0.1, 3), _octaves(rng, 0.004, 0.2)
    return _repeated(rng, lambda: burst(rng, centre * 2 ** rng.normal(0, 0.2), width, decay))


def rings(rng: Generator) -> Signal:
    lowest, decay = _octaves(rng, 80, 4000), _octaves(rng, 0.008, 0.25)
    modes = [(lowest * _octaves(rng, 1, 8 if at else 1), rng.uniform(0.2, 1), decay) for at in range(6)]
    return _repeated(rng, lambda: struck(timeline(5 * decay), modes))


def swells(rng: Generator) -> Signal:
    time = timeline(duration := _octaves(rng, 0.3, 3))
    flutter = 1 + rng.choice([0, rng.random()]) * drift(rng, time, _octaves(rng, 2, 80))
    sound: Signal = noise(rng, time, _octaves(rng, 60, 9000), _octaves(rng, 0.05, 1.5)) * flutter
    return sound * swell(time, *(duration * rng.uniform(0.1, 0.5, 2)))


def textures(rng: Generator) -> Signal:
    """A crowd of short sounds in a space, often with a machine, over a steady noise."""
    kinds = (sweeps, buzzes, buzzes, bursts, rings, swells)
    time = timeline(_TEXTURE)
    crowd = np.zeros(len(time))
    for _ in range(rng.integers(1, 4)):
        make = kinds[rng.integers(len(kinds))]
        # A sound is played at each of many times by one convolution, which wraps round at the end.
        for sound in (normalised(make(rng)) for _ in range(rng.integers(1, 5))):
            onsets, count = np.zeros(len(time)), int(_octaves(rng, 0.5, 8) * len(time) / len(sound)) + 1
            onsets[rng.integers(len(time), size=count)] = rng.lognormal(0, 0.7, count)
            crowd += normalised(_circular(onsets, sound)) * _octaves(rng, 0.3, 1)
    if rng.random() < 0.5:
        crowd = normalised(crowd) * _octaves(rng, 0.1, 1) + _machine(rng, time)
    tail = timeline(1)
    room = rng.standard_normal(len(tail)) * np.exp(-tail / _octaves(rng, 0.02, 0.25))
    crowd = normalised(crowd) + normalised(_circular(crowd, room)) * _octaves(rng, 0.1, 3)
    steady = filtered(rng.standard_normal(len(time)), band(_octaves(rng, 60, 3000), _octaves(rng, 1, 4)))
    return normalised(crowd) + steady * _octaves(rng, 0.05, 2)


def _machine(rng: Generator, time: Signal) -> Signal:
    """Something that turns: a drone, a noise that pulses, or knocks that come round."""
    pace = 1 + _octaves(rng, 0.002, 0.1) * drift(rng, time, _octaves(rng, 0.2, 3))
    if (kind := rng.integers(3)) == 0:
        harmonics = rng.lognormal(0, 1, 120) / np.arange(1, 121) ** rng.uniform(0.3, 1.5)
        return tone(_octaves(rng, 25, 500) * pace, harmonics)
    turns = np.cumsum(pace) * _octaves(rng, *((2, 60) if kind == 1 else (0.5, 12))) / RATE
    if kind == 1:
        pulses = np.exp(rng.uniform(0.3, 2.5) * np.cos(2 * np.pi * turns))
        return normalised(noise(rng, time, _octaves(rng, 80, 8000), _octaves(rng, 0.05, 2)) * pulses)
    knocks = np.zeros(len(time))
    for phase in rng.random(rng.integers(1, 5)):
        onsets = np.diff((turns + phase) // 1, prepend=0) * rng.lognormal(0, 0.3, len(time))
        knock = burst(rng, _octaves(rng, 80, 5000), _octaves(rng, 0.3, 2), _octaves(rng, 0.005, 0.08))
        knocks += _circular(onsets, knock)
    return normalised(knocks)


def _circular(signal: Signal, response: Signal) -> Signal:
    from scipy import fft

    product = fft.rfft(signal.astype(np.float32)) * fft.rfft(response.astype(np.float32), len(signal))
    return np.asarray(fft.irfft(product, len(signal)), np.float64)


_PARTS: Parts = {"distractors": ((sweeps, buzzes, bursts, rings, swells), 60), "textures": ((textures,), 120)}


def distractors_folder() -> Path:
    """Their place in the cache. They are apart from the rest of the starter bank, so each is made only if needed."""
    return starter_folder(f"starter-distractors-{_VERSION}", _PARTS)
