"""Drawing where each sound of a spatial scene is, once it has its time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from synthkit.plan import RoomPlan, Seconds, Trajectory
from synthkit.recipe.scenes import PositionSettings
from synthkit.rooms.base import RoomPool, SpatialRoom
from synthkit.spatial import Direction, Floats, angle_between, unit_vectors

_TRIES = 64
"""Positions drawn for one sound, before it is left out and counted as unplaced."""


class Sound(NamedTuple):
    """An event, or a bout, which keeps to one path."""

    onset: Seconds
    duration: Seconds
    settings: PositionSettings
    fraction: float
    """Seeds its draws."""


class _Placed(NamedTuple):
    sound: Sound
    speed: float
    direction: Direction

    def vectors(self, times: Floats) -> Floats:
        azimuth, elevation, _ = self.direction.at((times - self.sound.onset) / self.sound.duration).T
        return unit_vectors(azimuth, elevation)


def draw_paths(
    sounds: Sequence[Sound], min_angle: float | None, rooms: RoomPool | None, room: RoomPlan | None
) -> tuple[list[Trajectory | None], RoomPlan | None]:
    """Each sound's path, or None if it found none; and the room, with its array where all of them fit."""
    kind = rooms.room if rooms and isinstance(rooms.room, SpatialRoom) else None
    paths: list[Trajectory | None] = [None] * len(sounds)
    sounding: list[_Placed] = []
    for number, sound in sorted(enumerate(sounds), key=lambda pair: pair[1].onset):
        sounding = [each for each in sounding if each.sound.onset + each.sound.duration > sound.onset + 1e-9]
        for drawn in _candidates(sound):
            found = (
                kind.admit(drawn, sound.duration, room, rooms) if kind and room and rooms else (drawn, room)
            )
            if not found:
                continue
            if min_angle:
                own = _Placed(sound, drawn.speed, found[0].direction(sound.duration))
                if any(_least_angle(own, other) < min_angle - 1e-6 for other in sounding):
                    continue
                sounding.append(own)
            paths[number], room = found
            break
    return paths, room


def _candidates(sound: Sound) -> Iterator[Trajectory]:
    rng, settings = np.random.default_rng(int(sound.fraction * 2**53)), sound.settings
    columns = settings.azimuth, settings.elevation, settings.distance, settings.speed
    for _ in range(_TRIES if any(each.support[0] < each.support[1] for each in columns) else 1):
        azimuth, elevation, distance, speed = (each.draw(rng) for each in columns)
        yield Trajectory(azimuth, elevation, distance, speed)


def _least_angle(later: _Placed, earlier: _Placed) -> float:
    start, end = later.sound.onset, min(each.sound.onset + each.sound.duration for each in (later, earlier))
    degrees = (abs(later.speed) + abs(earlier.speed)) * (end - start)
    times = np.linspace(start, end, math.ceil(2 * degrees) + 2)
    return float(angle_between(later.vectors(times), earlier.vectors(times)).min())


def from_time(path: Trajectory, start: Seconds, duration: Seconds) -> Trajectory:
    """The part of a bout's path that one of its events takes."""
    times = [each.time for each in path.waypoints]
    first = max(int(np.searchsorted(times, start, "right")) - 1, 0)
    kept = path.waypoints[first : int(np.searchsorted(times, start + duration)) + 1]
    waypoints = tuple(replace(each, time=each.time - start) for each in kept)
    return replace(path, azimuth=path.azimuth + path.speed * start, waypoints=waypoints)
