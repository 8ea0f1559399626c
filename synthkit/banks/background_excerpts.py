"""Choosing an excerpt of a background. It is raised to a level, so a little sound in much silence would be a burst."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.banks.sources import Source
from synthkit.distributions import random_stream
from synthkit.dsp.activity import FRAME_RATE, Envelope
from synthkit.dsp.jit import kernel
from synthkit.plan import Seconds

MOSTLY = 0.75
_PAUSE = 1e-6
"""A frame this far below its recording's greatest power holds no sound."""
_LULL = 0.01
"""Nor does a part this far below its excerpt's mean power."""
_PARTS = 8
_TRIES = 16


def background_excerpt(
    source: Source, duration: Seconds, fraction: float, least_sound: float = MOSTLY
) -> tuple[Seconds, Seconds]:
    """The start and the length of an excerpt of which more than the share `least_sound` is sound.

    It is shorter than `duration` if the source has none so long, and is then to be looped. It is not sought near
    the loudest, as an event is: one slam would be in every clip.
    """
    for _ in range(_TRIES):
        start = source.start + fraction * max(source.duration - duration, 0)
        if _sound_share(source.powers(start, duration), source.scan.peak * _PAUSE) > least_sound:
            return start, duration
        fraction = random_stream(fraction).random()
    if least_sound:
        starts, frames = _longest_excerpts(source, math.floor(duration * FRAME_RATE), least_sound)
        if len(starts):
            length = duration if frames == math.floor(duration * FRAME_RATE) else frames / FRAME_RATE
            return min(float(starts[int(fraction * len(starts))]), source.end - length), length
    return source.excerpt_start(duration, fraction), duration


@lru_cache(maxsize=64)
def _longest_excerpts(source: Source, frames: int, least_sound: float) -> tuple[NDArray[np.float64], int]:
    """The starts and the frames of those that have enough sound, shortened until there are any."""
    powers, pause = source.powers(source.start, source.duration), source.scan.peak * _PAUSE
    first = math.ceil((source.start - source.span.start) * FRAME_RATE - 0.1)
    while frames and not len(found := _sounding_starts(powers, frames, pause, least_sound)):
        frames = frames * 3 // 4
    return source.span.start + (first + found) / FRAME_RATE if frames else np.empty(0), frames


@kernel
def _sounding_starts(powers: Envelope, frames: int, pause: float, least_sound: float) -> NDArray[np.int64]:
    found = [0][:0]
    for start in range(0, len(powers) - frames + 1, frames // _PARTS + 1):
        if _sound_share(powers[start : start + frames], pause) > least_sound:
            found.append(start)
    return np.array(found)


@kernel
def _sound_share(powers: Envelope, pause: float) -> float:
    # Lulls are judged by parts and not by frames, so that a clock may tick all through an excerpt.
    means, counts = np.zeros(_PARTS), np.zeros(_PARTS)
    for part in range(_PARTS):
        own = powers[part * len(powers) // _PARTS : (part + 1) * len(powers) // _PARTS]
        total, count = 0.0, 0
        for power in own:
            total, count = total + power, count + (power > pause)
        means[part], counts[part] = total / max(len(own), 1), count
    mean = sound = 0.0
    for part in range(_PARTS):
        mean += means[part] / _PARTS
    for part in range(_PARTS):
        sound += counts[part] * (means[part] > _LULL * mean)
    return sound / max(len(powers), 1)
