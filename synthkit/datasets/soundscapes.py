"""The lazy sequence of clips that files, training loops and previews all read."""

import math
import operator
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import overload

from synthkit.augment import Context
from synthkit.banks.catalog import Catalog
from synthkit.clip import Clip, to_samples
from synthkit.datasets.augmenter import Augmenter
from synthkit.datasets.mixing import mixed_by
from synthkit.errors import SettingError, SynthkitError, unknown
from synthkit.plan import Plan
from synthkit.recipe import Recipe
from synthkit.runtime.workers import Workers
from synthkit.scenes.classes import find_classes
from synthkit.scenes.planner import Planner
from synthkit.scenes.render import KeptStems, Renderer, cleaned_up

_PLANNED_AHEAD = 32


class LazyClips(Sequence[Clip]):
    """Clips that are made when they are asked for."""

    @abstractmethod
    def clip(self, index: int) -> Clip: ...

    def checked(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no clip {index}; there are {len(self)}")
        return operator.index(index) % len(self)

    @overload
    def __getitem__(self, index: int) -> Clip: ...
    @overload
    def __getitem__(self, index: slice) -> list[Clip]: ...
    def __getitem__(self, index: int | slice) -> Clip | list[Clip]:
        if isinstance(index, slice):
            return [self.clip(at) for at in range(len(self))[index]]
        return self.clip(self.checked(index))


class PlannedClips(LazyClips):
    """A split whose plans tell where its sounds come from."""

    _copies: int

    @abstractmethod
    def plan(self, index: int) -> Plan: ...

    @abstractmethod
    def _placed_recordings(self, index: int) -> list[tuple[str, str]]: ...

    def recordings(self, index: int) -> list[tuple[str, str]]:
        """The class and the independent recording of each labelled event, also of the partners heard in a clip."""
        plan, versions = self.plan(index), 1 + self._copies
        heard = mixed_by(plan.steps, plan.index // versions).heard
        return [pair for original in heard for pair in self._placed_recordings(original * versions)]

    def scene_plan(self, plan: Plan) -> Plan:
        """The plan that gives a clip of epoch 0 its scene: its own or, after mixup, a heavier partner's."""
        own = plan.index // (1 + self._copies)
        original = mixed_by(plan.steps, own).scene_from
        return plan if original == own else self.plan(original * (1 + self._copies))


def open_catalog(recipe: Recipe, workers: Workers | None = None) -> Catalog:
    """Scan the recipe's banks and divide them between its splits."""
    with recipe.locating_errors():
        catalog = Catalog(recipe.banks, recipe.uses(), list(recipe.splits), workers or Workers())
    catalog.refuse_unusable()
    return catalog


class Soundscapes(PlannedClips):
    """One split of a recipe. Any clip can be made alone, in any order and in any process.

    `stems` keeps each source by itself in `Clip.stems`; by default, as the recipe's `output` says.
    With `planning=False`, a split for which no clip can be planned may still render stored plans.
    `stored` is the dataset's split that they come from. It gives the plans of their mixing partners, for which
    another version of synthkit might draw other sounds.
    """

    def __init__(
        self,
        recipe: Recipe,
        split: str,
        *,
        stems: bool | None = None,
        catalog: Catalog | None = None,
        workers: Workers | None = None,
        planning: bool = True,
        stored: PlannedClips | None = None,
    ) -> None:
        if split not in recipe.splits:
            raise SynthkitError(unknown("split", split, recipe.splits))
        self.recipe, self.split, self._stored = recipe, split, stored
        self.catalog = catalog or open_catalog(recipe, workers)
        self.scenes = list(recipe.scenes)
        self._stems = recipe.output.stems if stems is None else stems
        self._copies = recipe.augment.copies * recipe.augment.covers(split)
        self._length = recipe.clips_in(split)
        # A pool's steps see one event at a time, which is mono.
        self._workers = workers or Workers()
        self._context = context = Context(catalog=self.catalog, split=split, seed=recipe.seed, channels=1)
        with recipe.locating_errors():
            if not recipe.scenes:
                raise SettingError(("scenes",), "is required to make clips")
            self.classes = find_classes(recipe, self.catalog)
        if planning:
            _ = self.planner  # so that mistakes show before any work starts
        self._renderer = Renderer(recipe, self.catalog, context)
        covered = recipe.augment.covers(split)
        self._augmenter = Augmenter(recipe, split, catalog=self.catalog, workers=workers) if covered else None

    @cached_property
    def planner(self) -> Planner:
        with self.recipe.locating_errors():
            planner = Planner(self.recipe, self.classes, self.catalog, self._context)
            planner.prepare(self._workers)
        return planner

    def __len__(self) -> int:
        return self._length

    def plan(self, index: int, epoch: int = 0) -> Plan:
        """Every random choice for a clip. Each epoch has other clips."""
        index = self.checked(index)
        original, copy = divmod(index, 1 + self._copies)
        plan = self.planner.plan(original, epoch)
        if self._augmenter is None:
            return plan
        if self._copies and not copy:
            return replace(plan, index=index)
        rng = self.planner.streams(original, epoch)("augment", copy)
        steps = self._augmenter.plan(rng, _Partners(self, epoch, "none"), original, max(copy - 1, 0))
        return replace(plan, index=index, steps=tuple(steps))

    def clip(self, index: int, epoch: int = 0) -> Clip:
        return self.render(self.plan(index, epoch))

    def in_turn(self, indices: Sequence[int]) -> Iterator[Clip]:
        """Several are planned at once, since each rendering pushes the planner out of the CPU's cache."""
        for first in range(0, len(indices), _PLANNED_AHEAD):
            yield from map(self.render, list(map(self.plan, indices[first : first + _PLANNED_AHEAD])))

    def __iter__(self) -> Iterator[Clip]:
        return self.in_turn(range(len(self)))

    def render(self, plan: Plan) -> Clip:
        """The clip that a plan of this split describes."""
        stems: KeptStems = "all" if self._stems else "none"
        if not (self._augmenter and plan.steps):
            return cleaned_up(self._renderer.render(plan, stems), self.recipe.labels)
        chain, samples = self._augmenter.chain, to_samples(plan.duration, plan.sample_rate)
        if not self._stems and chain.may_erase(plan.steps):
            stems = "foreground"
        # What the steps will shorten is rendered longer, so that the clip ends in background and not in silence.
        shrink = (
            1.0 if self._augmenter.sets_duration(plan.steps) else chain.duration_after_steps(1.0, plan.steps)
        )
        clip = self._renderer.render(plan, stems, math.ceil(samples / shrink))
        clip = self._augmenter.apply(clip, plan.steps, _Partners(self, plan.epoch, stems, shrink), samples)
        return cleaned_up(clip if self._stems else clip.changed(stems=()), self.recipe.labels)

    def _original(self, index: int, epoch: int) -> Plan:
        if self._stored and not epoch:
            return self._stored.plan(index * (1 + self._copies))
        return self.planner.plan(index, epoch)

    def _placed_recordings(self, index: int) -> list[tuple[str, str]]:
        return self.recordings_in(self.planner.plan(index // (1 + self._copies), 0))

    def recordings_in(self, plan: Plan) -> list[tuple[str, str]]:
        """A pair for each labelled event of the plan itself, in order; then for each label that overlaps one."""
        pairs = [(event, self.catalog.recording_of(event.source)) for event in plan.events]
        own = [(event.label, recording) for event, recording in pairs if event.labelling != "none"]
        return own + [(label, recording) for event, recording in pairs for label, _, _ in event.co_labels]


class _Partners(LazyClips):
    """A split's clips before augmentation."""

    def __init__(self, owner: Soundscapes, epoch: int, stems: KeptStems, shrink: float = 1.0) -> None:
        self._owner, self._epoch, self._stems, self._shrink = owner, epoch, stems, shrink

    def __len__(self) -> int:
        return self._owner.recipe.splits[self._owner.split]

    def clip(self, index: int) -> Clip:
        plan = self._owner._original(index, self._epoch)
        length = math.ceil(to_samples(plan.duration, plan.sample_rate) / self._shrink)
        return self._owner._renderer.render(plan, self._stems, length)
