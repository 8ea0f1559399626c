"""Refusing a scene whose events could never fit. Those that only sometimes do not are counted instead."""

import math
from collections.abc import Sequence

from synthkit.errors import Key, SettingError
from synthkit.plan import Seconds
from synthkit.recipe.scenes import Scene
from synthkit.scenes.pools import LEAST_INSIDE, PoolPlanner, edge_of

_ROUNDING = 1e-9


def refuse_crowding(scene: Scene, planners: Sequence[PoolPlanner], duration: Seconds, key: Key) -> None:
    """`duration` is that of the longest clip."""
    needed = 0.0
    for planner in planners:
        pool, own_key = planner.pool, planner.key
        count = int(pool.count.support[0]) if pool.count else 1
        if pool.count and not pool.count.support[1]:
            continue
        length = _least_length(planner, duration)
        if not pool.repeat_sources and count > (sources := sum(map(len, planner.sources.values()))):
            cause = f"{count} events need more than {sources} source(s) without `repeat_sources`"
            raise SettingError((*own_key, "count"), cause)
        latest = min(pool.onset.support[1] if pool.onset else math.inf, duration - length)
        reach = 0.0 if pool.pin else latest - planner.earliest
        classes = len({planner.class_of(label) for label in planner.sources})
        limits = (
            (scene.max_polyphony, 0.0, f"max_polyphony {scene.max_polyphony}"),
            (pool.min_gap is not None, pool.min_gap or 0.0, f"min_gap {pool.min_gap}"),
            (
                classes * (not pool.same_class_overlap or pool.same_class_gap > 0),
                pool.same_class_gap,
                f"no overlap within {classes} class(es)",
            ),
        )
        for lanes, gap, name in limits:
            most = (lanes or 0) * (math.floor(reach / (length + gap) + _ROUNDING) + 1)
            if lanes and count > most:
                onsets = " and these onsets" if pool.onset or pool.pin else ""
                raise SettingError(
                    (*own_key, "count"),
                    f"{count} events of at least {length:g} s cannot fit a clip of {duration:g} s with {name}{onsets}: "
                    f"at most {most} do. Lower `count` or `duration`, or loosen the limit",
                )
        needed += count * length
    if scene.max_polyphony and needed > scene.max_polyphony * duration + _ROUNDING:
        raise SettingError(
            (*key, "max_polyphony"),
            f"the pools need at least {needed:g} s of events, and a clip of {duration:g} s with "
            f"max_polyphony {scene.max_polyphony} holds {scene.max_polyphony * duration:g} s",
        )


def _least_length(planner: PoolPlanner, duration: Seconds) -> Seconds:
    """The shortest that one of the pool's events or bouts can be. Every class must be able to fit."""
    pool, key, space = planner.pool, planner.key, duration - planner.earliest
    if space <= 0:
        raise SettingError((*key, "onset"), f"is never before the end of a clip of {duration:g} s")
    lengths = []
    for label, sources in planner.sources.items():
        length = min(source.duration for source in sources)
        setting = "whole" if planner.plays_whole(label) else "duration"
        if setting == "duration" and pool.overhang:
            length = min(length, LEAST_INSIDE)
        elif setting == "duration":
            length = min(length, pool.duration.support[0] if pool.duration else length)
        length *= pool.stretch.support[0]
        if pool.steps:
            pool.chain.refuse_late_crops(min(_longest(planner, label), space), key)
            length = 1e-3  # steps may change it in any way
        elif setting == "duration" and (pool.bout or pool.pin == "both" or not pool.duration):
            length = min(length, pool.bout.interval.support[0] if pool.bout else space, space)
        if length > space + _ROUNDING:
            since = f" from an onset of {planner.earliest:g} s" if planner.earliest else ""
            cause = (
                f"{label!r} lasts at least {length:g} s, which does not fit a clip of {duration:g} s{since}"
            )
            raise SettingError((*key, setting), cause)
        if pool.bout and length > pool.bout.interval.support[1] + _ROUNDING:
            raise SettingError(
                (*key, "bout", "interval"), f"{label!r} must play whole, and lasts at least {length:g} s"
            )
        lengths.append(length)
    if not pool.bout:
        return min(lengths)
    length = min(lengths) + (pool.bout.repeats.support[0] - 1) * pool.bout.interval.support[0]
    if length > space + _ROUNDING:
        raise SettingError(
            (*key, "bout"), f"lasts at least {length:g} s, which does not fit a clip of {duration:g} s"
        )
    return length


def _longest(planner: PoolPlanner, label: str) -> Seconds:
    """Of one of a class's events, before its steps."""
    pool, sources = planner.pool, planner.sources[label]
    if "both" in (pool.pin, *map(edge_of, sources)):
        return math.inf
    length = max(source.duration for source in sources)
    if pool.duration and not planner.plays_whole(label):
        length = min(length, pool.duration.support[1])
    return length * pool.stretch.support[1]
