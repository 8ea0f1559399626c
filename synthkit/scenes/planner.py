"""Drawing a clip's plan: a pure function of the recipe, the banks, the split, the epoch and the index."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from threading import RLock

import numpy as np

from synthkit.augment import Context
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankUse
from synthkit.banks.sources import Source, background_excerpt
from synthkit.clip import to_samples
from synthkit.distributions import Weighted, random_stream, stable_hash
from synthkit.dsp.noise import POSITIONS
from synthkit.errors import Key, SettingError
from synthkit.plan import BackgroundPlan, EventPlan, NoiseRef, Plan, RoomPlan, Seconds
from synthkit.recipe import Recipe
from synthkit.recipe.scenes import Layer, PositionSettings
from synthkit.rooms import RoomPool
from synthkit.runtime.workers import Workers
from synthkit.scenes.place import Limit, Placement, place
from synthkit.scenes.pools import ROUNDING, EventGroup, PoolPlanner
from synthkit.scenes.positions import Sound, draw_paths, from_time
from synthkit.scenes.source_times import excerpt_at, reached_by

_lock = RLock()


class RoundRobin:
    """Takes each label's sources in turn. That depends on the labels of all earlier clips, which are drawn once."""

    def __init__(
        self, sources: dict[str, list[Source]], labels_of: Callable[[int], list[str]], stream: Key
    ) -> None:
        self._labels_of = labels_of
        self._orders = {
            label: [own[at] for at in np.argsort(random_stream(*stream, label).random(len(own)))]
            for label, own in sources.items()
        }
        self._counts: Counter[str] = Counter()
        self._turns, self._firsts = array("I"), array("Q", [0])

    def sources(self, index: int, labels: Sequence[str]) -> list[Source]:
        with _lock:
            while len(self._firsts) <= index + 1:
                for label in self._labels_of(len(self._firsts) - 1):
                    self._turns.append(self._counts[label] % len(self._orders[label]))
                    self._counts[label] += 1
                self._firsts.append(len(self._turns))
        turns = self._turns[self._firsts[index] : self._firsts[index + 1]]
        return [self._orders[label][turn] for label, turn in zip(labels, turns, strict=True)]


Streams = Callable[..., np.random.Generator]
"""Gives one clip's random stream for a part of its plan."""


class ScenePlanner:
    """One scene, in one split."""

    def __init__(
        self, recipe: Recipe, name: str, classes: list[str], catalog: Catalog, context: Context
    ) -> None:
        self.name, self.scene = name, recipe.scenes[name]
        scene, key, split = self.scene, ("scenes", name), context.split
        self.duration = scene.duration or recipe.audio.duration
        self._rate = recipe.audio.sample_rate
        self._anywhere = PositionSettings() if recipe.audio.array else None
        self._noise_seed = stable_hash("noise", recipe.seed, split) >> 32

        def sources_of(layer: Layer, use: BankUse) -> Weighted[Source]:
            choices = catalog.choices(use, split)
            return replace(
                choices, sources=reached_by(layer.source_time, choices.sources, use.key)
            ).weighted()

        self.layers = [
            (layer, sources_of(layer, layer.use(key, at)) if layer.bank else None)
            for at, layer in enumerate(scene.background)
        ]
        self.pools = [
            PoolPlanner(recipe, name, at, classes, catalog, context) for at in range(len(scene.events))
        ]
        self.rooms = (
            None
            if scene.room is None
            else RoomPool(
                scene.room.room,
                (*key, "room"),
                catalog,
                split,
                recipe.seed,
                recipe.audio.channels,
                recipe.audio.array,
            )
        )
        self._refuse_crowding(key)

    def _refuse_crowding(self, key: Key) -> None:
        """Refuse a scene whose events could never fit. Those that only sometimes do not are counted instead."""
        scene, duration = self.scene, self.duration.support[1]
        needed = 0.0
        for planner in self.pools:
            pool, count_key = planner.pool, (*planner.key, "count")
            count = int(pool.count.support[0]) if pool.count else 1
            if pool.count and not pool.count.support[1]:
                continue
            length = planner.least_length(duration)
            if not pool.repeat_sources and count > (sources := sum(map(len, planner.sources.values()))):
                cause = f"{count} events need more than {sources} source(s) without `repeat_sources`"
                raise SettingError(count_key, cause)
            latest = min(pool.onset.support[1] if pool.onset else math.inf, duration - length)
            reach = 0.0 if pool.pin else latest - planner.earliest
            classes = len({planner.class_of(label) for label in planner.sources})
            one_per_class = not pool.same_class_overlap or pool.same_class_gap > 0
            for lanes, gap, name in (
                (scene.max_polyphony, 0.0, f"max_polyphony {scene.max_polyphony}"),
                (pool.min_gap is not None, pool.min_gap or 0.0, f"min_gap {pool.min_gap}"),
                (classes * one_per_class, pool.same_class_gap, f"no overlap within {classes} class(es)"),
            ):
                most = (lanes or 0) * (math.floor(reach / (length + gap) + ROUNDING) + 1)
                if lanes and count > most:
                    onsets = " and these onsets" if pool.onset or pool.pin else ""
                    raise SettingError(
                        count_key,
                        f"{count} events of at least {length:g} s cannot fit a clip of {duration:g} s "
                        f"with {name}{onsets}: at most {most} do. Lower `count` or `duration`, or raise the limit",
                    )
            needed += count * length
        if scene.max_polyphony and needed > scene.max_polyphony * duration + ROUNDING:
            raise SettingError(
                (*key, "max_polyphony"),
                f"the pools need at least {needed:g} s of events, and a clip of {duration:g} s with "
                f"max_polyphony {scene.max_polyphony} holds {scene.max_polyphony * duration:g} s",
            )

    def backgrounds(self, duration: Seconds, rng: np.random.Generator) -> Iterator[BackgroundPlan]:
        for layer, sources in self.layers:
            level, which, where = rng.random(3).tolist()
            loudness, rate = layer.loudness.at(level), self._rate
            if sources is None:
                drawn = NoiseRef(str(layer.noise), self._noise_seed, int(where * POSITIONS))
                yield BackgroundPlan(f"{drawn.colour}_noise", loudness, drawn)
                continue
            source = sources.pick(which)
            length = min(duration, max(math.floor(source.duration * rate), 1) / rate)
            if layer.source_time:
                (start, length), where = excerpt_at(layer.source_time, source, length, where), 0.0
                length = min(duration, to_samples(length, rate) / rate)
            else:
                start, length = background_excerpt(source, length, where)
            start, phase = to_samples(start, rate) / rate, round(where, 6) if length < duration else 0.0
            seed = int((which if layer.source_time else where) * 2**32) if layer.fill == "noise" else None
            yield BackgroundPlan(source.label, loudness, None, source.ref, start, length, phase, seed)

    def placed(
        self, groups: list[EventGroup], samples: int, streams: Streams
    ) -> tuple[list[EventPlan], RoomPlan | None]:
        """The events of the groups that fit, in order of onset, and their room."""
        room, positions = self.rooms.draw(streams("room")) if self.rooms else (None, ())
        placements = list(self._placements(groups, samples))
        starts, rate = place(placements, streams("onsets")), self._rate
        timed = [(starts[own], group) for own, group in zip(placements, groups, strict=True) if own in starts]
        events = []
        if self._anywhere:
            sounds = [
                Sound(
                    start / rate,
                    group.samples / rate,
                    group.planner.pool.position or self._anywhere,
                    group.drawn.position,
                )
                for start, group in timed
            ]
            paths, room = draw_paths(sounds, self.scene.min_angle, self.rooms, room)
            for (start, group), path in zip(timed, paths, strict=True):
                events += [
                    replace(
                        each.event,
                        onset=(start + after) / rate,
                        position=from_time(path, after / rate, each.event.duration),
                    )
                    for after, each in group.events
                    if path
                ]
        else:
            for start, group in timed:
                position = positions[int(group.drawn.position * len(positions))] if positions else None
                events += [
                    replace(each.event, onset=(start + after) / rate, position=position)
                    for after, each in group.events
                ]
        return sorted(events, key=lambda event: event.onset), room

    def _placements(self, groups: list[EventGroup], samples: int) -> Iterator[Placement]:
        polyphony = self.scene.max_polyphony
        everyone = [(Limit(polyphony), 0)] if polyphony and polyphony < len(groups) else []
        # One pool's ban on same-class overlap binds that class in every pool.
        gaps: dict[object, Seconds] = {p: p.pool.min_gap for p in self.pools if p.pool.min_gap is not None}
        for group in groups:
            if not (pool := group.planner.pool).same_class_overlap or pool.same_class_gap:
                gaps[group.label] = max(gaps.get(group.label, 0), pool.same_class_gap)
        own = {holder: (Limit(1), math.ceil(gap * self._rate)) for holder, gap in gaps.items()}
        for group in groups:
            onset, earliest, latest = group.planner.pool.onset, 0, samples - group.samples
            if group.pin:
                onset, earliest = None, latest if group.pin == "end" else 0
                latest = earliest
            elif onset:
                earliest = to_samples(onset.support[0], self._rate)
                latest = min(latest, to_samples(min(onset.support[1], samples / self._rate), self._rate))
            limits = everyone + [own[holder] for holder in (group.label, group.planner) if holder in own]
            yield Placement(group.samples, earliest, latest, onset, self._rate, limits, group.drawn.onset)


class Planner:
    """One split's clips, before augmentation. Making it finds every mistake that planning could meet."""

    def __init__(self, recipe: Recipe, classes: list[str], catalog: Catalog, context: Context) -> None:
        self._recipe, self._context, self.split = recipe, context, context.split
        self.scenes = Weighted(
            (ScenePlanner(recipe, name, classes, catalog, context), scene.weight)
            for name, scene in recipe.scenes.items()
            if scene.weight
        )
        self._turns: dict[PoolPlanner, tuple[int, RoundRobin]] = {}

    def prepare(self, workers: Workers) -> None:
        rate = self._recipe.audio.sample_rate
        for scene in self.scenes.items:
            if scene.rooms:
                scene.rooms.prepare(rate, workers)
            for planner in scene.pools:
                planner.pool.chain.prepare(planner.key, self._context, rate, workers)

    def streams(self, index: int, epoch: int) -> Streams:
        return partial(random_stream, self._recipe.seed, self.split, epoch, index)

    def plan(self, index: int, epoch: int) -> Plan:
        audio, streams = self._recipe.audio, self.streams(index, epoch)
        scene, samples, empty = self._outline(streams)
        groups: list[EventGroup] = []
        used: set[Source] = set()
        wanted = 0
        for pool in scene.pools:
            labels, turns = pool.draw_labels(streams("labels", pool.number), empty), None
            if pool.pool.coverage == "even":
                turns = self._round_robin(scene, pool, epoch).sources(index, labels)
            drawn, count = pool.draw_groups(labels, turns, samples, used, streams("sounds", pool.number))
            groups += drawn
            wanted += count
        events, room = scene.placed(groups, samples, streams)
        duration = samples / audio.sample_rate
        return Plan(
            split=self.split,
            epoch=epoch,
            index=index,
            scene=scene.name,
            sample_rate=audio.sample_rate,
            channels=audio.channels,
            duration=duration,
            backgrounds=tuple(scene.backgrounds(duration, streams("background"))),
            events=tuple(events),
            room=room,
            unplaced=wanted - len(events),
            array=audio.array,
        )

    def _outline(self, streams: Streams) -> tuple[ScenePlanner, int, bool]:
        """The scene, the clip's length in samples, and whether it is one of those with no labelled event."""
        which, how_long, emptiness = streams("scene").random(3).tolist()
        scene = self.scenes.pick(which)
        samples = to_samples(scene.duration.at(how_long), self._recipe.audio.sample_rate)
        return scene, samples, emptiness < scene.scene.empty

    def _labels_in_clip(self, scene: ScenePlanner, pool: PoolPlanner, epoch: int, index: int) -> list[str]:
        streams = self.streams(index, epoch)
        drawn, _, empty = self._outline(streams)
        return pool.draw_labels(streams("labels", pool.number), empty) if drawn is scene else []

    def _round_robin(self, scene: ScenePlanner, pool: PoolPlanner, epoch: int) -> RoundRobin:
        """Only the latest epoch's is kept."""
        kept = self._turns.get(pool)
        if kept is None or kept[0] != epoch:
            stream = ("turns", self._recipe.seed, self.split, epoch, scene.name, pool.number)
            labels_of = partial(self._labels_in_clip, scene, pool, epoch)
            kept = self._turns[pool] = epoch, RoundRobin(pool.sources, labels_of, stream)
        return kept[1]
