"""Directions of sounds, and the microphone arrays that record them.

Azimuth is in degrees, 0 ahead and +90 to the left. Elevation is in degrees, positive upwards. Distance is in metres.
The axes are x ahead, y to the left and z up.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from synthkit.errors import SynthkitError, unknown

Floats = NDArray[np.float64]
ArrayName = Literal["foa", "tetra", "stereo", "binaural"]
MicrophoneArray = ArrayName | tuple[tuple[float, float, float], ...]
"""A format, or each channel's omnidirectional microphone as (x, y, z) in metres from the array's centre."""

_CHANNELS = {"foa": 4, "tetra": 4, "stereo": 2, "binaural": 2}
_WIDEST = 5
USUAL_DISTANCE = 2.0
"""Metres to a source whose position gives none. A statistical room has its `drr` there."""
SPEED_OF_SOUND = 343.0
"""Metres a second."""


def channels_of(array: MicrophoneArray) -> int:
    return _CHANNELS[array] if isinstance(array, str) else len(array)


def microphones_of(array: MicrophoneArray) -> Floats:
    """Each channel's place, shaped (channels, 3). The formats other than `tetra` are taken to be at one point."""
    if array == "tetra":
        return _TETRA.copy()
    return np.zeros((channels_of(array), 3)) if isinstance(array, str) else np.array(array)


@lru_cache
def radius_of(array: MicrophoneArray) -> float:
    """Metres from the centre to the farthest microphone."""
    return float(np.linalg.norm(microphones_of(array), axis=1).max())


def checked_array(given: Any, channels: int | None = None) -> MicrophoneArray:
    """A user's array, with its positions as tuples. Raises `SynthkitError` if it is none, or has other channels."""
    array: Any = given
    if not isinstance(given, str):
        try:
            array = tuple((float(x), float(y), float(z)) for x, y, z in given)
        except (TypeError, ValueError):
            array = ()
        if len(set(array)) < 2 or not np.abs(array).max() <= _WIDEST:
            raise SynthkitError(
                f"an array is one of {', '.join(_CHANNELS)}, or two or more microphones as [x, y, z], "
                f"within {_WIDEST} metres of its centre; not {given!r:.80}"
            )
    elif given not in _CHANNELS:
        raise SynthkitError(unknown("array", given, get_args(ArrayName)))
    if channels not in (None, own := channels_of(array)):
        raise SynthkitError(f"the array has {own} channels, and the audio has {channels}")
    checked: MicrophoneArray = array
    return checked


def wrapped(azimuth: ArrayLike) -> Floats:
    """The same azimuth, from -180 up to but not including 180."""
    return (np.asarray(azimuth, np.float64) + 180) % 360 - 180


def unit_vectors(azimuth: ArrayLike, elevation: ArrayLike) -> Floats:
    """Shaped (..., 3)."""
    around, up = np.broadcast_arrays(np.radians(azimuth), np.radians(elevation))
    return np.stack([np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up)], axis=-1)


_TETRA = 0.042 * unit_vectors((45, -45, 135, -135), (35, -35, -35, 35))


def angles_of(vectors: ArrayLike) -> tuple[Floats, Floats]:
    """The azimuth and the elevation of vectors of any length, shaped (..., 3)."""
    x, y, z = np.moveaxis(np.asarray(vectors, np.float64), -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def angle_between(first: ArrayLike, second: ArrayLike) -> Floats:
    """Degrees between unit vectors, shaped (..., 3)."""
    degrees: Floats = np.degrees(np.arccos(np.clip(np.multiply(first, second).sum(axis=-1), -1, 1)))
    return degrees


@dataclass(frozen=True, slots=True, init=False)
class Direction:
    """Where an event's sound comes from: one point, or several for a source that moves.

    A source moves at a steady pace from each point to the next, and the shorter way round. Each argument is
    one number, or one for each point, and is kept as a tuple.

    Args:
        azimuth: Degrees, 0 ahead and +90 to the left.
        elevation: Degrees from -90 to 90, positive upwards.
        distance: Metres. By default it is unknown.
        shares: When each point is reached, from 0 at the event's onset to 1 at its offset. By default the points
            are evenly spaced.

    Raises:
        SynthkitError: If a value is out of range, or the arguments have different lengths.

    Example:
        >>> event = sk.Event("car", 1.0, 3.0, direction=sk.Direction([170, -170], distance=5))
        >>> event.direction_at([1.0, 2.5]).tolist()
        [[170.0, 0.0, 5.0], [-175.0, 0.0, 5.0]]
    """

    azimuth: tuple[float, ...]
    elevation: tuple[float, ...]
    distance: tuple[float, ...]
    shares: tuple[float, ...]

    def __init__(
        self, azimuth: ArrayLike, elevation: ArrayLike = 0.0, distance: ArrayLike = (), shares: ArrayLike = ()
    ) -> None:
        try:
            columns = [_numbers(each) for each in (azimuth, elevation, distance, shares)]
        except (TypeError, ValueError):
            raise SynthkitError(
                f"a direction takes numbers, not {(azimuth, elevation, distance)!r:.80}"
            ) from None
        count = max(map(len, columns))
        around, up, far = (column * count if len(column) == 1 else column for column in columns[:3])
        when = columns[3] or tuple(at / max(count - 1, 1) for at in range(count))
        if not 0 < len(around) == len(up) == len(when) == (len(far) or count):
            raise SynthkitError(
                "a direction needs one azimuth, elevation and distance, or one for each point"
            )
        if (
            not all(map(math.isfinite, around + up + far))
            or max(map(abs, up)) > 90
            or min(far, default=0) < 0
        ):
            raise SynthkitError(
                "a direction needs a finite azimuth, an elevation from -90 to 90 degrees and a distance of 0 or "
                f"more, not {(azimuth, elevation, distance)!r:.80}"
            )
        if not all(earlier <= later for earlier, later in pairwise((0, *when, 1))):
            raise SynthkitError(f"a direction's shares must rise from 0 to 1, not {when!r:.80}")
        around = tuple(each if -180 <= each < 180 else (each + 180) % 360 - 180 for each in around)
        for name, column in zip(self.__slots__, (around, up, far, when), strict=True):
            object.__setattr__(self, name, column)

    @property
    def moves(self) -> bool:
        return any(len(set(column)) > 1 for column in (self.azimuth, self.elevation, self.distance))

    def at(self, shares: ArrayLike) -> Floats:
        """Azimuth, elevation and distance, shaped (..., 3). An unknown distance is NaN."""
        when, far = np.asarray(shares, np.float64), self.distance or [math.nan] * len(self.shares)
        columns = np.unwrap(self.azimuth, period=360), self.elevation, far
        around, up, away = (np.interp(when, self.shares, column) for column in columns)
        return np.stack([wrapped(around), up, away], axis=-1)

    def part(self, first: float, last: float) -> "Direction":
        """The part between two shares, backwards if `last` is less. Outside 0 to 1, the source rests."""
        if not self.moves or (first, last) == (0, 1):
            return self
        inner = [at for at, share in enumerate(self.shares) if min(first, last) < share < max(first, last)]
        inner = inner if first < last else inner[::-1]
        (start, end), far = self.at([first, last]), self.distance or [math.nan] * len(self.shares)
        points = [start, *((self.azimuth[at], self.elevation[at], far[at]) for at in inner), end]
        shares = [0, *((self.shares[at] - first) / (last - first) for at in inner), 1]
        return self._through(np.array(points), shares)

    def turned(self, degrees: float, mirror: bool = False, flip: bool = False) -> "Direction":
        """With `mirror`, left and right are first exchanged. `flip` exchanges up and down."""
        around = [degrees + (-each if mirror else each) for each in self.azimuth]
        return Direction(
            around, [0 - up if flip else up for up in self.elevation], self.distance, self.shares
        )

    def to_data(self) -> dict[str, list[float]]:
        """As it is stored in JSON, and read by `Direction(**data)`."""
        return {name: list(getattr(self, name)) for name in self.__slots__}

    @staticmethod
    def _through(points: Floats, shares: Sequence[float]) -> "Direction":
        around, up, far = points.T
        return Direction(around, up, () if np.isnan(far).any() else far, shares)

    @classmethod
    def joined(cls, parts: Iterable[tuple[float, float, "Direction"]]) -> "Direction":
        """Of an event made of one source's parts, each with its onset and offset, in order of onset."""
        times: list[float] = []
        points: list[Floats] = []
        for onset, offset, direction in parts:
            shares, reached = sorted({0.0, *direction.shares, 1.0}), times[-1] if times else -math.inf
            for share, point in zip(shares, direction.at(shares), strict=True):
                if (time := onset + share * (offset - onset)) >= reached:
                    times.append(time)
                    points.append(point)
        return cls._through(np.array(points), [(time - times[0]) / (times[-1] - times[0]) for time in times])


def _numbers(given: Any) -> tuple[float, ...]:
    if given is None:
        return ()
    return (
        (float(given),) if isinstance(given, int | float) else tuple(np.array(given, float).ravel().tolist())
    )
