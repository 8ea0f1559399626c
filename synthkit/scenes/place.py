"""Giving events onsets, so that no limit is broken and no search runs without bound.

Times are in samples. Each event first draws from its own onset distribution, truncated to where it still fits.
If one does not fit, all are placed again together: they are packed to the left, spread out by sharing the slack,
and each is drawn once more between its neighbours.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from synthkit.distributions import Distribution, Weighted

Range = tuple[int, int]
"""Both ends are included."""

_BLIND_TRIES = 4
_MOST_SEARCHES = 100
"""A search of all free places takes as long as there are events, so a clip with more than this many makes few."""
_BLIND_TRIES_AMONG_MANY = 32
_RANDOM_ORDERS = 6
_REDRAW_REACH = 8
"""In lengths of the longest event. A bound on it keeps long clips from taking quadratic time."""


class Limit:
    """At most `capacity` events at a time. It keeps the count as steps: `counts[i]` holds from `edges[i]` on."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.clear()

    def clear(self) -> None:
        self._edges, self._counts = [0], [0]

    def change(self, start: int, end: int, amount: int) -> None:
        for step in range(self._step_at(start), self._step_at(end)):
            self._counts[step] += amount

    def _step_at(self, time: int) -> int:
        step = bisect_left(self._edges, time)
        if step == len(self._edges) or self._edges[step] != time:
            self._edges.insert(step, time)
            self._counts.insert(step, self._counts[step - 1])
        return step

    def full(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The steps that meet `[start, end)` and have no room."""
        for step in range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, end)):
            if self._counts[step] >= self.capacity:
                yield self._edges[step], self._edges[step + 1]


@dataclass(slots=True, eq=False)
class Placement:
    """Something to place: an event, or a whole bout."""

    length: int
    earliest: int
    latest: int
    onset: Distribution | None
    """In seconds; None is uniform."""
    sample_rate: int
    limits: Sequence[tuple[Limit, int]]
    """Each with the gap for which the block holds it after its end."""
    fraction: float
    """The draw that gives the onset if nothing is in the way."""

    def take(self, start: int, amount: int = 1) -> None:
        for limit, gap in self.limits:
            limit.change(start, start + self.length + gap, amount)

    def free(self, low: int, high: int) -> list[Range]:
        """The onsets from `low` to `high` that break no limit."""
        low, high = max(low, self.earliest), min(high, self.latest)
        barred = sorted(
            (start - self.length - gap + 1, end)
            for limit, gap in self.limits
            for start, end in limit.full(low, high + self.length + gap)
        )
        ranges = []
        for start, end in barred:
            if low < start and low <= high:
                ranges.append((low, min(start - 1, high)))
            low = max(low, end)
        return [*ranges, (low, high)] if low <= high else ranges

    def _seconds(self, low: int, high: int) -> tuple[float, float]:
        return (low - 0.5) / self.sample_rate, (high + 0.5) / self.sample_rate

    def _mass(self, low: int, high: int) -> float:
        return self.onset.mass(*self._seconds(low, high)) if self.onset else high - low + 1

    def draw(self, ranges: Sequence[Range], fraction: float) -> int | None:
        """An onset from the distribution, truncated to the ranges, if it has any mass there."""
        weighted = Weighted((each, self._mass(*each)) for each in ranges)
        if not weighted.items:
            return None
        (low, high), rest = weighted.pick_with_rest(fraction)
        if self.onset is None:
            return min(low + int(rest * (high - low + 1)), high)
        drawn = math.floor(self.onset.at(rest, *self._seconds(low, high)) * self.sample_rate + 0.5)
        return min(max(drawn, low), high)

    def leftmost(self, low: int) -> int | None:
        starts = (self.draw([each], 0.0) for each in self.free(low, self.latest))
        return next((start for start in starts if start is not None), None)


Onsets = dict[Placement, int]


def place(blocks: Sequence[Placement], rng: np.random.Generator) -> Onsets:
    """The onset of every block that fits."""
    preferred = {
        block: start
        for block in blocks
        if block.earliest <= block.latest
        and (start := block.draw([(block.earliest, block.latest)], block.fraction)) is not None
    }
    # Those that have only one place go first.
    order = sorted((each for each in preferred if each.limits), key=lambda each: each.earliest < each.latest)
    limited = {block: preferred.pop(block) for block in order}
    starts = _one_by_one(limited, rng)
    return preferred | (_jointly(limited, rng) if starts is None else starts)


def _one_by_one(blocks: Onsets, rng: np.random.Generator) -> Onsets | None:
    """Each at its preferred onset if that is free, and else at another. None if one does not fit."""
    starts, searches = {}, 0
    tries = _BLIND_TRIES if len(blocks) <= _MOST_SEARCHES else _BLIND_TRIES_AMONG_MANY
    for block in blocks:
        start: int | None = blocks[block]
        for tries_left in reversed(range(tries)):
            if start is None or block.free(start, start):
                break
            anywhere = (block.earliest, block.latest)
            start = block.draw([anywhere] if tries_left else block.free(*anywhere), rng.random())
            searches += not tries_left
        if start is None or searches > _MOST_SEARCHES:
            return None
        block.take(start)
        starts[block] = start
    return starts


def _jointly(blocks: Onsets, rng: np.random.Generator) -> Onsets:
    limits = {limit for block in blocks for limit, _ in block.limits}
    best: Onsets = {}
    # First by preferred onset, then by deadline (longest first, among events that may go anywhere), then at random.
    keys: list[Callable[[Placement], float]] = [blocks.__getitem__, lambda block: block.latest]
    keys += [lambda block: block.earliest + rng.random() * (block.latest - block.earliest)] * _RANDOM_ORDERS
    for key in keys:
        for limit in limits:
            limit.clear()
        best = max(best, _packed(sorted(blocks, key=key)), key=len)
        if len(best) == len(blocks):
            break
    starts = _spread(best, rng)
    for limit in limits:
        limit.clear()
    for block, start in starts.items():
        block.take(start)
    reach = _REDRAW_REACH * max(block.length for block in blocks)
    for block in blocks:
        near = starts.get(block, blocks[block])
        if block in starts:
            block.take(near, -1)
        if (redrawn := block.draw(block.free(near - reach, near + reach), rng.random())) is not None:
            starts[block] = redrawn
        if block in starts:
            block.take(starts[block])
    return starts


def _packed(order: Sequence[Placement]) -> Onsets:
    """Each block as far left as it goes, behind those that have only one place."""
    starts: Onsets = {}
    frontier: dict[object, int] = {}
    for block in sorted(order, key=lambda block: block.earliest < block.latest):
        # Blocks of one kind fill up from the left, so the search need not start over each time.
        kind = (*block.limits, block.earliest)
        if (start := block.leftmost(frontier.get(kind, 0))) is not None:
            block.take(start)
            starts[block] = frontier[kind] = start
    return starts


def _spread(starts: Onsets, rng: np.random.Generator) -> Onsets:
    """Delay each block at least as much as all before it, which can only undo overlaps."""
    shares = sorted(rng.random(len(starts)).tolist())
    slack = math.inf
    spread = {}
    for block in sorted(starts, key=starts.__getitem__, reverse=True):
        slides = block.onset is None or block.onset.gapless
        slack = min(slack, block.latest - starts[block] if slides else 0)
        spread[block] = starts[block] + int(shares.pop() * slack)
    return spread
