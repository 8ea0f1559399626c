"""Which candidates stay in memory, and the orders in which they are asked."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthkit.banks.bank import merge_intervals
from synthkit.clip import Event
from synthkit.experiments.review.scanning import Rows
from synthkit.plan import Seconds

OPEN = 0
YES = 1
NO = 2
UNSURE = 3
"""What is known of a candidate."""
Outcomes = NDArray[np.int8]
Indices = NDArray[np.int64]

_BANDS = np.array([0.15, 0.3, 0.5, 0.7, 0.85, 0.95])
"""The scores at which one band ends and the next begins."""
_SAMPLED, _HIGHEST = 300, 1000
"""For each class, a random sample of each band is kept, and the highest scores."""
NEVER_DRAWN = 1.0
"""The `draw` of a candidate that must stay out of the sample. All others have a lower one."""
_PLACE: Seconds = 60
_NEAR_DUPLICATE = 0.98


def _ranks(groups: NDArray[Any], keys: NDArray[Any]) -> Indices:
    """Each item's place in its group, by ascending key."""
    order = np.lexsort((keys, groups))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    return ranks


def _rank_in_band(rows: Rows) -> Indices:
    return _ranks(rows["label"] * (len(_BANDS) + 1) + _BANDS.searchsorted(rows["score"]), rows["draw"])


def _thinned(rows: Rows) -> Rows:
    kept: Rows = rows[(_rank_in_band(rows) < _SAMPLED) | (_ranks(rows["label"], -rows["score"]) < _HIGHEST)]
    return kept


def kept_in_memory(parts: Iterable[Rows]) -> Rows:
    """Their number does not grow with the hours of audio. There must be at least one part."""
    held: list[Rows] = []
    count = 0
    for part in parts:
        held.append(part)
        if (count := count + len(part)) > 2 * len(held[0]) + _HIGHEST:
            held = [_thinned(np.concatenate(held))]
            count = len(held[0])
    return _thinned(np.concatenate(held))


def places(recordings: NDArray[Any], onsets: NDArray[Any]) -> Indices:
    """A number for each minute of each recording. Calls in one place are often of one animal."""
    numbers: Indices = (recordings.astype(np.int64) << 32) + (onsets // _PLACE).astype(np.int64)
    return numbers


def near(rows: Rows, events: Iterable[Event]) -> NDArray[np.bool_]:
    """Which candidates of a recording lie in the minute around one of its events."""
    spans = merge_intervals((each.onset - _PLACE / 2, each.offset + _PLACE / 2) for each in events)
    starts, ends = np.array([*spans, (np.inf, np.inf)]).T
    found: NDArray[np.bool_] = starts[ends.searchsorted(rows["onset"])] < rows["offset"]
    return found


def highest_first(rows: Rows) -> Indices:
    """Classes take turns."""
    return np.lexsort((-rows["score"], _ranks(rows["label"], -rows["score"])))


def spread_over_scores(rows: Rows) -> Indices:
    """A random sample in which classes and bands of scores take turns. Any start of it is such a sample too."""
    ranks = _rank_in_band(rows)
    order: Indices = np.lexsort((rows["draw"], ranks))
    return order[((ranks < _SAMPLED) & (rows["draw"] < NEVER_DRAWN))[order]]


def most_similar(rows: Rows, to: int) -> Indices:
    vectors = rows["vector"].astype(np.float32)
    return np.argsort(-(vectors @ vectors[to]), kind="stable")


def most_instructive(rows: Rows, outcomes: Outcomes, asked: Iterable[tuple[int, int]]) -> Iterator[int]:
    """Classes take turns. `asked` has the class and the place of each earlier answer, and `outcomes` may change."""
    visits: dict[int, Counter[int]] = {label: Counter() for label in np.unique(rows["label"]).tolist()}
    for label, place in asked:
        visits.get(label, Counter())[place] += 1
    turns = [
        _of_class(rows, np.flatnonzero(rows["label"] == label), outcomes, visits[label])
        for label in sorted(visits, key=lambda label: visits[label].total())
    ]
    while turns:
        for turn in cycle(turns):
            if (chosen := next(turn, None)) is None:
                turns.remove(turn)
                break
            yield chosen


def _of_class(rows: Rows, own: Indices, outcomes: Outcomes, visits: Counter[int]) -> Iterator[int]:
    """Each is the least like those before it, in sound, in place and in score. Near-duplicates come last.

    A wrong detection with a high score teaches the most, and few with a low score are targets, so scores count too.
    """
    vectors, scores = rows["vector"][own].astype(np.float32), rows["score"][own]
    where, bands = places(rows["recording"][own], rows["onset"][own]), _BANDS.searchsorted(scores)
    in_place = np.array([visits[place] for place in where.tolist()])
    in_recording, in_band = np.zeros(len(own)), np.zeros(len(own))
    taken = outcomes[own] != OPEN
    nearest = (vectors @ vectors[taken].T).max(axis=1, initial=0)
    while (left := ~taken & (outcomes[own] == OPEN)).any():
        novelty = np.where(nearest < _NEAR_DUPLICATE, np.sqrt(np.abs(1 - nearest)), 1e-9)
        worth = novelty * scores / (1 + in_place) / np.sqrt((1 + in_band) * (1 + in_recording / 4))
        taken[best := int(np.where(left, worth, -1).argmax())] = True
        nearest = np.maximum(nearest, vectors @ vectors[best])
        in_place += where == where[best]
        in_recording += where >> 32 == where[best] >> 32
        in_band += bands == bands[best]
        yield int(own[best])
