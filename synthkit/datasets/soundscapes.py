"""The lazy sequence of clips that files, training loops and previews all read."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from synthkit.augment import Context
from synthkit.banks.catalog import Catalog
from synthkit.clip import ERASED, Clip, to_gain, to_samples
from synthkit.datasets.sources import Augmenter, ClipSource, Partners
from synthkit.errors import SettingError, SynthkitError, unknown
from synthkit.plan import Plan
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.recipe.split_names import spelled_as_in
from synthkit.runtime.workers import Workers
from synthkit.scenes.classes import find_classes
from synthkit.scenes.planner import Planner
from synthkit.scenes.render import KeptStems, Renderer, cleaned_up

_PLANNED_AHEAD = 32


class SyntheticClips(ClipSource):
    """A split of a recipe, made now or stored. Its plans tell where its sounds come from."""

    _copies: int

    @abstractmethod
    def plan(self, index: int) -> Plan: ...

    @abstractmethod
    def _placed_recordings(self, index: int) -> list[tuple[str, str]]: ...

    def recordings(self, index: int) -> list[tuple[str, str]]:
        """The class and the independent recording of each labelled event, also of the audible partners in a clip."""
        plan, versions = self.plan(index), 1 + self._copies
        mixed = [(plan.index // versions, 1.0)]
        for step in plan.steps:
            if step.partner is not None:
                kept, added = step.weights
                mixed = [*((clip, weight * kept) for clip, weight in mixed), (step.partner, added)]
        audible = (clip for clip, weight in mixed if weight > to_gain(ERASED))
        return [pair for clip in audible for pair in self._placed_recordings(clip * versions)]

    def scene_plan(self, plan: Plan) -> Plan:
        """The plan that gives a clip of epoch 0 its scene: its own, or that of the last partner that outweighed it."""
        for step in reversed(plan.steps):
            if step.partner is not None and step.weights[1] > step.weights[0]:
                return self.plan(step.partner * (1 + self._copies))
        return plan


def open_catalog(recipe: Recipe, workers: Workers | None = None) -> Catalog:
    """Scan the recipe's banks and divide them between its splits."""
    with recipe.locating_errors():
        catalog = Catalog(recipe.banks, recipe.uses(), list(recipe.splits), workers or Workers())
    catalog.refuse_unusable()
    return catalog


class Soundscapes(SyntheticClips):
    """One split of a recipe, as a lazy sequence. Any clip can be made alone, in any order and in any process.

    `clips[index]` is the clip that `generate` writes, and `clips.clip(index, epoch)` is a new one in each epoch.

    Args:
        recipe: A `Recipe`, or anything that `load_recipe` takes.
        split: One of the recipe's `splits`.
        stems: Whether to keep each source by itself in `Clip.stems`. By default, as the recipe's `output` says.
        catalog: The recipe's banks, if they are open already.
        workers: The processes that scan the banks. By default, one for each core.
        planning: If false, a split for which no clip can be planned may still render stored plans.
        stored: The dataset's split that stored plans come from. It gives the plans of their mixing partners,
            for which another version of synthkit might draw other sounds.

    Raises:
        SynthkitError: If the split is unknown, or the recipe or its banks have a mistake.

    Example:
        >>> clips = sk.Soundscapes(sk.load_recipe("demo", {"audio.duration": 4}), "train")
        >>> clips[17].duration, clips.plan(17) == clips.plan(17, epoch=1)
        (4.0, False)
    """

    classes: list[str]
    scenes: list[str]
    varies = True

    def __init__(
        self,
        recipe: RecipeLike,
        split: str = "train",
        *,
        stems: bool | None = None,
        catalog: Catalog | None = None,
        workers: Workers | None = None,
        planning: bool = True,
        stored: SyntheticClips | None = None,
    ) -> None:
        recipe = load_recipe(recipe)
        if (split := spelled_as_in(recipe.splits, split)) not in recipe.splits:
            raise SynthkitError(unknown("split", split, recipe.splits))
        self.recipe, self.split, self._stored, self._workers = recipe, split, stored, workers or Workers()
        self.catalog = catalog or open_catalog(recipe, workers)
        self.sample_rate, self.channels = recipe.audio.sample_rate, recipe.audio.channels
        self.array = recipe.audio.array
        self.scenes, self.augmented = list(recipe.scenes), recipe.augment.covers(split)
        self._stems = recipe.output.stems if stems is None else stems
        self._copies, self._length = recipe.augment.copies * self.augmented, recipe.clips_in(split)
        # A pool's steps see one event at a time, which is mono.
        self._context = Context(catalog=self.catalog, split=split, seed=recipe.seed, channels=1)
        with recipe.locating_errors():
            if not recipe.scenes:
                raise SettingError(("scenes",), "is required to make clips")
            self.classes = find_classes(recipe, self.catalog)
        if planning:
            _ = self.planner  # so that mistakes show before any work starts
        self._renderer = Renderer(recipe, self.catalog, self._context)
        self._augmenter = Augmenter(recipe, split, self.catalog, workers) if self.augmented else None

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
        partners = self._partners(epoch, "none")
        steps = self._augmenter.plan(rng, partners, original, max(copy - 1, 0), nearby=True)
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
        shrink = 1.0 if chain.sets_duration(plan.steps) else chain.duration_after_steps(1.0, plan.steps)
        clip = self._renderer.render(plan, stems, math.ceil(samples / shrink))
        clip = self._augmenter.apply(clip, plan.steps, self._partners(plan.epoch, stems, shrink), samples)
        return cleaned_up(clip if self._stems else clip.changed(stems=()), self.recipe.labels)

    def _partners(self, epoch: int, stems: KeptStems, shrink: float = 1.0) -> Partners:
        """The split's clips before augmentation."""

        def render(index: int) -> Clip:
            stored = None if epoch else self._stored
            plan = stored.plan(index * (1 + self._copies)) if stored else self.planner.plan(index, epoch)
            samples = math.ceil(to_samples(plan.duration, plan.sample_rate) / shrink)
            return self._renderer.render(plan, stems, samples)

        return Partners(self.recipe.splits[self.split], render)

    def _placed_recordings(self, index: int) -> list[tuple[str, str]]:
        return self.recordings_in(self.planner.plan(index // (1 + self._copies), 0))

    def recordings_in(self, plan: Plan) -> list[tuple[str, str]]:
        """A pair for each labelled event of the plan itself, in order; then for each label that overlaps one."""
        pairs = [(event, self.catalog.recording_of(event.source)) for event in plan.events]
        own = [(event.label, recording) for event, recording in pairs if event.labelling != "none"]
        return own + [(label, recording) for event, recording in pairs for label, _, _ in event.co_labels]
