"""Drawing a clip's plan: a pure function of the recipe, the banks, the split, the epoch and the index."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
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
from synthkit.plan import BackgroundPlan, EventPlan, NoiseRef, Plan, Position, Seconds
from synthkit.recipe import Recipe
from synthkit.recipe.scenes import Layer
from synthkit.rooms import RoomPool
from synthkit.runtime.workers import Workers
from synthkit.scenes.classes import Ambiences, pool_choices
from synthkit.scenes.crowding import refuse_crowding
from synthkit.scenes.place import Limit, Placement, place
from synthkit.scenes.pools import EventGroup, PoolPlanner, SoundPlanner

_lock = RLock()


class LayerPlanner:
    """One layer, in one split. Without `sources` it is noise."""

    def __init__(
        self, layer: Layer, sources: Weighted[Source] | None, noise_seed: int, sample_rate: int
    ) -> None:
        self.layer, self.sources = layer, sources
        self._noise_seed, self._rate = noise_seed, sample_rate

    def draw(self, duration: Seconds, rng: np.random.Generator) -> BackgroundPlan:
        level, which, where = rng.random(3).tolist()
        loudness, rate = self.layer.loudness.at(level), self._rate
        if self.sources is None:
            drawn = NoiseRef(str(self.layer.noise), self._noise_seed, int(where * POSITIONS))
            return BackgroundPlan(f"{drawn.colour}_noise", loudness, drawn)
        source = self.sources.pick(which)
        length = min(duration, max(math.floor(source.duration * rate), 1) / rate)
        start, length = background_excerpt(source, length, where)
        start = to_samples(start, rate) / rate
        phase = round(where, 6) if length < duration else 0.0
        return BackgroundPlan(source.label, loudness, None, source.ref, start, length, phase)


class RoundRobin:
    """Whose turn it is depends on the labels of all earlier clips. Those are cheap to draw, and drawn once."""

    def __init__(
        self,
        sources: Mapping[str, Sequence[Source]],
        labels_of: Callable[[int], Sequence[str]],
        *name: object,
    ) -> None:
        self._labels_of = labels_of
        self._orders = {
            label: [own[at] for at in np.argsort(random_stream(*name, label).random(len(own)))]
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
        self._rate = rate = recipe.audio.sample_rate
        noise_seed = stable_hash("noise", recipe.seed, split) >> 32
        self.layers: list[LayerPlanner] = []
        for at, layer in enumerate(scene.background):
            use = BankUse(layer, "backgrounds", (*key, "background", at))
            offered = catalog.choices(use, split).weighted() if layer.bank else None
            self.layers.append(LayerPlanner(layer, offered, noise_seed, rate))
        self.pools: list[PoolPlanner] = []
        for at, pool in enumerate(scene.events):
            choices = pool_choices(pool, (*key, "events", at), catalog, split, classes)
            ambiences = Ambiences(catalog.banks[pool.bank].sources.get("events", ()), recipe.labels)
            sources = ambiences.usable(choices.sources, pool, (*key, "events", at), split)
            sounds = SoundPlanner(pool, at, sources, classes, ambiences, bool(self.layers), rate)
            self.pools.append(PoolPlanner(sounds, choices.weights, context))
        self.rooms = scene.room and RoomPool(
            scene.room.room, (*key, "room"), catalog, split, recipe.seed, recipe.audio.channels
        )
        refuse_crowding(scene, self.pools, self.duration.support[1], key)

    def placed(
        self,
        items: list[tuple[PoolPlanner, EventGroup]],
        samples: int,
        positions: Sequence[Position],
        rng: np.random.Generator,
    ) -> list[EventPlan]:
        """The events of the items that fit, in order of onset."""
        blocks = self._blocks(items, samples)
        starts = place(blocks, rng)
        events = []
        for block, (_, item) in zip(blocks, items, strict=True):
            if block in starts:
                position = positions[int(item.drawn.position * len(positions))] if positions else None
                events += [
                    replace(sound.event, onset=(starts[block] + after) / self._rate, position=position)
                    for after, sound in item.sounds
                ]
        return sorted(events, key=lambda event: event.onset)

    def _blocks(self, items: list[tuple[PoolPlanner, EventGroup]], samples: int) -> list[Placement]:
        polyphony = self.scene.max_polyphony
        everyone = [(Limit(polyphony), 0)] if polyphony and polyphony < len(items) else []
        # One pool's ban on same-class overlap binds that class in every pool.
        class_gaps: dict[str, Seconds] = {}
        for planner, item in items:
            if not planner.pool.same_class_overlap or planner.pool.same_class_gap:
                class_gaps[item.label] = max(class_gaps.get(item.label, 0), planner.pool.same_class_gap)
        own: dict[object, tuple[Limit, int]] = {
            label: (Limit(1), math.ceil(gap * self._rate)) for label, gap in class_gaps.items()
        }
        for planner in self.pools:
            if planner.pool.min_gap is not None:
                own[planner] = (Limit(1), math.ceil(planner.pool.min_gap * self._rate))
        blocks = []
        for planner, item in items:
            onset, earliest, latest = planner.pool.onset, 0, samples - item.samples
            if item.pin:
                onset, earliest = None, latest if item.pin == "end" else 0
                latest = earliest
            elif onset:
                earliest = to_samples(onset.support[0], self._rate)
                latest = min(latest, to_samples(min(onset.support[1], samples / self._rate), self._rate))
            limits = everyone + [own[holder] for holder in (item.label, planner) if holder in own]
            blocks.append(
                Placement(item.samples, earliest, latest, onset, self._rate, limits, item.drawn.onset)
            )
        return blocks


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
            for at, pool in enumerate(scene.scene.events):
                pool.chain.prepare(("scenes", scene.name, "events", at), self._context, rate, workers)

    def streams(self, index: int, epoch: int) -> Streams:
        return partial(random_stream, self._recipe.seed, self.split, epoch, index)

    def plan(self, index: int, epoch: int) -> Plan:
        audio, streams = self._recipe.audio, self.streams(index, epoch)
        scene, samples, empty = self._outline(streams)
        items: list[tuple[PoolPlanner, EventGroup]] = []
        used: set[Source] = set()
        wanted = 0
        for pool in scene.pools:
            labels, turns = self._labels(pool, empty, streams), None
            if pool.pool.coverage == "even":
                turns = self._turns_of(scene, pool, epoch).sources(index, labels)
            drawn, missed = pool.draw_items(labels, turns, samples, used, streams("sounds", pool.number))
            items += [(pool, item) for item in drawn]
            wanted += missed + sum(len(item.sounds) for item in drawn)
        room, positions = scene.rooms.draw(streams("room")) if scene.rooms else (None, ())
        events = scene.placed(items, samples, positions, streams("onsets"))
        duration, rng = samples / audio.sample_rate, streams("background")
        return Plan(
            split=self.split,
            epoch=epoch,
            index=index,
            scene=scene.name,
            sample_rate=audio.sample_rate,
            channels=audio.channels,
            duration=duration,
            backgrounds=tuple(layer.draw(duration, rng) for layer in scene.layers),
            events=tuple(events),
            room=room,
            unplaced=wanted - len(events),
        )

    def _outline(self, streams: Streams) -> tuple[ScenePlanner, int, bool]:
        """The scene, the clip's length in samples, and whether it is one of those with no labelled event."""
        which, how_long, emptiness = streams("scene").random(3).tolist()
        scene = self.scenes.pick(which)
        return (
            scene,
            to_samples(scene.duration.at(how_long), self._recipe.audio.sample_rate),
            emptiness < scene.scene.empty,
        )

    def _labels(self, pool: PoolPlanner, empty: bool, streams: Streams) -> list[str]:
        return [] if empty and pool.pool.gives_labels else pool.draw_labels(streams("labels", pool.number))

    def _labels_in_clip(self, scene: ScenePlanner, pool: PoolPlanner, epoch: int, index: int) -> list[str]:
        streams = self.streams(index, epoch)
        drawn, _, empty = self._outline(streams)
        return self._labels(pool, empty, streams) if drawn is scene else []

    def _turns_of(self, scene: ScenePlanner, pool: PoolPlanner, epoch: int) -> RoundRobin:
        kept = self._turns.get(pool)
        if kept is None or kept[0] != epoch:
            name = ("turns", self._recipe.seed, self.split, epoch, scene.name, pool.number)
            kept = self._turns[pool] = (
                epoch,
                RoundRobin(pool.sources, partial(self._labels_in_clip, scene, pool, epoch), *name),
            )
        return kept[1]
