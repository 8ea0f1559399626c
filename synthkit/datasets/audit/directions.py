"""Whether a sound comes from where its label says.

A window of audio is compared with the pattern of gains and delays that a source in each direction would give.
A label is false only if a direction far from it fits much better, so an array's own ambiguities are no breach.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from synthkit.clip import Audio, Event, to_samples
from synthkit.dsp.activity import frame_energy
from synthkit.dsp.panning import arrivals
from synthkit.plan import Seconds, Waypoint
from synthkit.spatial import (
    SPEED_OF_SOUND,
    USUAL_DISTANCE,
    Floats,
    MicrophoneArray,
    angle_between,
    angles_of,
    radius_of,
    unit_vectors,
)

_TOLERANCE, _MEASURED_TOLERANCE = 10, 30
"""Degrees. Real microphones are not ideal, and stand on a body that bends the sound."""
_WINDOW, _DIRECT_SOUND, _TIMING = 0.02, 0.003, 0.05
"""Seconds. A time stretch may move a sound by the last of these."""
_GOOD_FIT, _MUCH_BETTER = 0.002, 3
_DIRECTIONS, _BANDS = 1000, 48


def false_directions(audio: Audio, label: Event, array: MicrophoneArray, rate: int) -> Iterator[str]:
    """Of a source alone in free field, at the loudest moment of each third of its label."""
    size = to_samples(max(_WINDOW, _crossing(array)), rate)
    start, end = to_samples(label.onset, rate), min(to_samples(label.offset, rate), audio.shape[1])
    if not (frames := max(end - start, 0) // size):
        return
    energy = frame_energy(np.ascontiguousarray(audio[:, start : start + frames * size]), float(size))[:frames]
    for third in np.array_split(np.arange(frames), min(frames, 3)):
        if energy[frame := third[energy[third].argmax()]] <= energy.max() / 100:
            continue
        first = start + int(frame) * size
        time = (first + size / 2) / rate
        points = label.direction_at([time, time - _TIMING, time + _TIMING])
        vectors = unit_vectors(points[:, 0], points[:, 1])
        leeway = _TOLERANCE + angle_between(vectors[1:], vectors[0]).max()
        window = audio[:, first : first + size] * np.hanning(size).astype(np.float32)
        if (heard := _elsewhere(window, array, rate, vectors[0], points[0, 2], leeway)) is not None:
            yield f"is at {_words(vectors[0])} at {time:.2f} s, and its sound fits {_words(heard)}"
            return


def false_response(response: Audio, point: Waypoint, array: MicrophoneArray, rate: int) -> Iterator[str]:
    """Of a measured response, which begins with its direct sound. For a head, only the side is judged."""
    direct = response[:, : to_samples(_DIRECT_SOUND + _crossing(array) / 16, rate)]
    stated = unit_vectors(point.azimuth, point.elevation)
    if array == "binaural":
        near, far = np.square(direct).sum(axis=1)[:: 1 if stated[1] > 0 else -1]
        if abs(stated[1]) > 0.5 and far > 2 * near:
            yield f"is listed at {_words(stated)}, and is louder in the other ear"
    elif (
        heard := _elsewhere(direct, array, rate, stated, point.distance or 0, _MEASURED_TOLERANCE)
    ) is not None:
        yield f"is listed at {_words(stated)}, and its direct sound fits {_words(heard)}"


def _crossing(array: MicrophoneArray) -> Seconds:
    """A window that is long beside the time which sound takes to cross the array."""
    return 32 * radius_of(array) / SPEED_OF_SOUND


def _elsewhere(
    window: Audio, array: MicrophoneArray, rate: int, stated: Floats, distance: float, leeway: float
) -> Floats | None:
    """The direction that fits much better than the stated one, if there is one."""
    spectra = np.fft.rfft(window)
    power = np.square(np.abs(spectra)).sum(axis=0)
    # A fractional delay is not exact next to the Nyquist frequency.
    bins = np.argsort(power[: int(0.8 * len(power))])[-_BANDS:]
    if not power[bins].any():
        return None
    metres = distance if distance > radius_of(array) else USUAL_DISTANCE + radius_of(array)

    def misfits(vectors: Floats) -> Floats:
        """The share of the power that a source in each direction does not explain."""
        gains, delays = arrivals(array, vectors * metres)
        phases = np.exp(2j * np.pi * delays[..., None] * (bins * rate / window.shape[1]))
        steered = np.einsum("cd,cdf,cf->df", gains / np.linalg.norm(gains, axis=0), phases, spectra[:, bins])
        unexplained: Floats = 1 - np.square(np.abs(steered)).sum(axis=1) / power[bins].sum()
        return unexplained

    if (own := misfits(stated[None])[0]) < _GOOD_FIT:
        return None
    near = stated + 0.999 * np.sin(np.radians(min(leeway, 90))) * _sphere()
    others, nearby = misfits(_sphere()), misfits(near / np.linalg.norm(near, axis=1, keepdims=True))
    is_far_better = _MUCH_BETTER * others.min() + _GOOD_FIT < min(own, nearby.min())
    return _sphere()[others.argmin()] if is_far_better else None


@cache
def _sphere() -> Floats:
    """Evenly spread directions, on a Fibonacci spiral."""
    steps = np.arange(_DIRECTIONS) + 0.5
    return unit_vectors(steps * 180 * (3 - 5**0.5), np.degrees(np.arcsin(1 - 2 * steps / _DIRECTIONS)))


def _words(vector: Floats) -> str:
    azimuth, elevation = angles_of(vector)
    return f"azimuth {round(float(azimuth))} and elevation {round(float(elevation))}"
