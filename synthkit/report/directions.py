"""How the pages and figures show spatial clips."""

from collections.abc import Iterator

import numpy as np

from synthkit.clip import Audio, Clip, Event
from synthkit.plan import Seconds
from synthkit.spatial import Direction


def direction_facts(direction: Direction | None) -> Iterator[tuple[str, str]]:
    """At the onset, and at the offset if that differs."""
    if direction:
        columns = direction.azimuth, direction.elevation, direction.distance
        for name, column, unit in zip(("Azimuth", "Elevation", "Distance"), columns, "°°m", strict=True):
            ends = (
                f"{each:.1f} m" if unit == "m" else f"{round(each)}°" for each in column[:1] + column[-1:]
            )
            if column:
                yield name, " to ".join(dict.fromkeys(ends))


def azimuth_lines(event: Event) -> list[list[tuple[Seconds, float]]]:
    """Its azimuth over time, in pieces that each end where it passes behind the array."""
    if not event.direction:
        return []
    shares = np.union1d(event.direction.shares, np.linspace(0, 1, 64 if event.direction.moves else 2))
    times = event.onset + shares * (event.offset - event.onset)
    azimuths = event.direction_at(times)[:, 0]
    pieces = np.split(np.column_stack([times, azimuths]), np.flatnonzero(np.abs(np.diff(azimuths)) > 180) + 1)
    return [[(time, azimuth) for time, azimuth in piece.tolist()] for piece in pieces]


def audible(clip: Clip) -> Audio:
    """Ambisonics as stereo. The plain mean of its channels would hide the sounds from one direction."""
    if clip.array != "foa":
        return clip.audio
    omni, sideways = clip.audio[:2] / 2
    return np.stack([omni + sideways, omni - sideways])
