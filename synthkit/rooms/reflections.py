"""The first reflections in a rectangular room, for a source that may move and for any array."""

import math
from functools import lru_cache

import numpy as np

from synthkit.clip import Audio, to_samples
from synthkit.dsp.panning import arrivals, impulses
from synthkit.plan import Position, Seconds
from synthkit.spatial import SPEED_OF_SOUND, Floats, MicrophoneArray, radius_of

_MARGIN = 16
"""Samples for the ringing of the last impulse."""


def handover(times: Floats, early: Seconds) -> Floats:
    """From 0 to pi / 2 in the second half of the early part. Reflections take its cosine, and the tail its sine."""
    angles: Floats = np.clip(2 * times / early - 1, 0, 1) * np.pi / 2
    return angles


def reflections(
    size: Position,
    centre: Position,
    point: Floats,
    wall: float,
    early: Seconds,
    array: MicrophoneArray,
    rate: int,
) -> Audio:
    """What follows the direct sound by up to `early`, at its scale, by the image method of Allen and Berkley.

    The source is at `point` from the array's `centre`. Each wall multiplies a wave by `wall`.
    """
    distance = float(np.linalg.norm(point))
    reach = distance + early * SPEED_OF_SOUND
    shifts, signs, orders = _images(size, math.ceil(reach))
    images = shifts + signs * (point + centre) - centre
    paths = np.sqrt(np.einsum("ij,ij->i", images, images))
    heard = paths < reach
    paths = paths[heard]
    lags = (paths - distance) / SPEED_OF_SOUND
    gains, delays = arrivals(array, images[heard])
    gains *= wall ** orders[heard] * distance / paths * np.cos(handover(lags, early))
    samples = to_samples(early + 2 * radius_of(array) / SPEED_OF_SOUND, rate) + _MARGIN
    return impulses(gains, (delays + lags) * rate, samples)


@lru_cache(maxsize=16)
def _images(size: Position, reach: int) -> tuple[Floats, Floats, Floats]:
    """For each mirrored room within `reach` metres: a point p is at shift + sign * p, after so many reflections."""
    sides = np.array(size)
    ranges = [np.arange(-most, most + 1) for most in np.ceil(reach / sides)]
    cells = np.stack(np.meshgrid(*ranges, indexing="ij"), axis=-1).reshape(-1, 3)
    nearest = np.linalg.norm(np.maximum(np.abs(cells) - 1, 0) * sides, axis=1)
    cells = cells[(nearest < reach) & cells.any(axis=1)]
    odd = cells % 2
    return (cells + odd) * sides, 1 - 2 * odd, np.abs(cells).sum(axis=1)
