"""Measured responses whose directions are known: which of them a source's path takes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from synthkit.banks.sources import Source
from synthkit.formats.tables import Table
from synthkit.plan import Seconds, Trajectory, Waypoint
from synthkit.spatial import angle_between, unit_vectors

_WIDEST_STEP = 45
"""Degrees between the responses of a moving source. A wider crossfade is two sources, and not one that moves."""
_DISTANCE_WEIGHT = 0.05
"""Twice the distance counts as about two degrees, so that direction decides first."""
_STEP = 2
"""Degrees between the places on a path at which the nearest response is looked for."""


class ResponseSet:
    """The responses of one room, or of one head."""

    def __init__(self, sources: Sequence[Source], table: Table) -> None:
        self._points = [_waypoint(source, table) for source in sources]
        self._vectors = unit_vectors(*np.array([(each.azimuth, each.elevation) for each in self._points]).T)
        known = all(each.distance for each in self._points)
        self._logs = np.log([each.distance or 1 for each in self._points]) if known else None

    def nearest(self, path: Trajectory, duration: Seconds) -> Trajectory | None:
        """The path through the nearest responses. None if it would jump across a gap between them."""
        times = np.linspace(0, duration, int(abs(path.speed) * duration / _STEP) + 1)
        penalty = 0 if self._logs is None else (_DISTANCE_WEIGHT * (self._logs - np.log(path.distance))) ** 2
        wanted = path.points(times) / path.distance
        taken = [int(np.argmin(((self._vectors - each) ** 2).sum(axis=1) + penalty)) for each in wanted]
        runs = [
            (number, [time for _, time in run])
            for number, run in groupby(zip(taken, times.tolist(), strict=True), lambda pair: pair[0])
        ]
        vectors = self._vectors[[number for number, _ in runs]]
        if (angle_between(vectors[1:], vectors[:-1]) > _WIDEST_STEP + 1e-6).any():
            return None
        points = (replace(self._points[number], time=(run[0] + run[-1]) / 2) for number, run in runs)
        return replace(path, waypoints=tuple(points))


def _waypoint(source: Source, table: Table) -> Waypoint:
    row = source.recording.rows[0]
    elevation = table.number(row, "elevation") if "elevation" in table.columns else 0.0
    distance = table.number(row, "distance") if row.cells.get("distance") else None
    if abs(elevation) > 90:
        raise table.error(row, f"elevation is {elevation:g}; it must be from -90 to 90 degrees")
    if distance is not None and distance <= 0:
        raise table.error(row, f"distance is {distance:g}; give metres above 0, or leave the cell empty")
    return Waypoint(0.0, table.number(row, "azimuth"), elevation, distance, source.ref)
