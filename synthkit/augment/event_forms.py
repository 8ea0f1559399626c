"""Events as users hold them: tuples, dicts, a dict of columns or `Event`s. Each comes back in its own form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from synthkit.clip import ERASED, Event, to_gain, unchecked_event
from synthkit.errors import SynthkitError
from synthkit.spatial import Direction

Restore = Callable[[Sequence[Event]], Any]

_LABEL_KEYS = ("label", "event_label")
_FLOATS = (float, np.floating)
_FAINTEST = to_gain(ERASED)
"""A form that has no weight leaves out what mixup has made fainter than this, as tables do."""
_FORMS = "tuples (label, onset, offset), dicts with those keys, or Events, and all in one form"


class Span(NamedTuple):
    """The form of a partner's events if the caller's list was empty. It reads as a tuple and as an `Event`."""

    label: str
    onset: float
    offset: float


def read_events(given: Any) -> tuple[list[Event], Restore]:
    """The events, and a function that gives changed ones the same form."""
    try:
        if type(given) is not list and isinstance(given, Mapping):
            return _from_columns(given)
        rows = list(given)
        if not rows:
            return [], _as_tuples(Span._make, 3)
        if isinstance(rows[0], tuple | list):
            return _from_tuples(rows)
        if not isinstance(rows[0], Event):
            return _from_dicts(rows, rows[0])
        if all(isinstance(row, Event) for row in rows):
            return rows, list
    except SynthkitError:
        raise
    except (TypeError, ValueError, LookupError):
        pass
    raise SynthkitError(f"events must be a list of {_FORMS}; not {given!r:.100}")


def _event(label: str, onset: Any, offset: Any, weight: Any, attributes: Mapping[str, Any]) -> Event:
    event = unchecked_event(
        label, float(onset), float(offset), float(weight), None, 0, 1.0, None, attributes, None
    )
    event.__post_init__()
    return event


def _from_tuples(rows: list[Any]) -> tuple[list[Event], Restore]:
    first = rows[0]
    # A time in the label's place means (onset, offset, label).
    if len(first) not in (3, 4) or isinstance(first[0], _FLOATS) or isinstance(first[2], str):
        raise TypeError
    if len(first) == 3:
        events = [_event(label, onset, offset, 1.0, {}) for label, onset, offset in rows]
    else:
        events = [_event(label, onset, offset, weight, {}) for label, onset, offset, weight in rows]
    return events, _as_tuples(getattr(first, "_make", type(first)), len(first))


def _as_tuples(make: Callable[[Iterable[Any]], Any], size: int) -> Restore:
    if size == 4:
        return lambda events: [make((e.label, e.onset, e.offset, e.weight)) for e in events]
    return lambda events: [make((e.label, e.onset, e.offset)) for e in events if e.weight > _FAINTEST]


def _from_dicts(rows: list[Any], keys: Iterable[str]) -> tuple[list[Event], Restore]:
    label = next((key for key in _LABEL_KEYS if key in keys), _LABEL_KEYS[0])
    has_weight = "weight" in keys
    events = [
        _event(row[label], row["onset"], row["offset"], row["weight"] if has_weight else 1.0, row)
        for row in rows
    ]
    events = [
        replace(e, direction=_direction_in(e.attributes)) if "azimuth" in e.attributes else e for e in events
    ]

    def restore(changed: Sequence[Event]) -> list[dict[str, Any]]:
        return [
            {**e.attributes, label: e.label, "onset": e.onset, "offset": e.offset}
            | ({"weight": e.weight} if has_weight else {})
            | (_direction_keys(e.direction, e.attributes) if e.direction else {})
            for e in changed
            if has_weight or e.weight > _FAINTEST
        ]

    return events, restore


def _direction_in(row: Mapping[str, Any]) -> Direction | None:
    given = {key: row[key] for key in Direction.__slots__ if row.get(key) is not None}
    return Direction(**given) if "azimuth" in given else None


def _direction_keys(direction: Direction, row: Mapping[str, Any]) -> dict[str, Any]:
    """Under the keys that the row had. A number stays a number, and a path with inner points gains `shares`."""
    kept = {}
    for key, values in direction.to_data().items():
        if row.get(key) is not None:
            kept[key] = values[0] if isinstance(row[key], Real) and len(set(values)) == 1 else values
    return kept | ({"shares": list(direction.shares)} if len(direction.shares) > 2 else {})


def _from_columns(columns: Mapping[str, Any]) -> tuple[list[Event], Restore]:
    """As Hugging Face gives a sequence of records."""
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    events, as_rows = _from_dicts(rows, columns)

    def restore(changed: Sequence[Event]) -> dict[str, list[Any]]:
        rows = as_rows(changed)
        keys = dict.fromkeys([*columns, *("shares" for row in rows if "shares" in row)])
        return {key: [row.get(key) for row in rows] for key in keys}

    return events, restore
