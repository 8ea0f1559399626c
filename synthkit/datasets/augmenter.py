"""A recipe's `augment` steps, for its own clips and for any others."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from synthkit.augment import Context
from synthkit.augment.stems import below_full_scale
from synthkit.augment.timeline import fit
from synthkit.banks.catalog import Catalog
from synthkit.clip import Clip
from synthkit.datasets.sources import ClipSource, SourceWrapper
from synthkit.distributions import random_stream
from synthkit.errors import SynthkitError
from synthkit.plan import Seconds, Step
from synthkit.recipe import Recipe, RecipeLike, load_recipe
from synthkit.runtime.workers import Workers

NEIGHBOURS = 100
"""A generated clip's partner is among so many: those that end with it, or else the split's first.

Clips are drawn independently, so these are as good as any, and a split can grow without changing the old ones.
"""


ClipTransform = Callable[[Clip, np.random.Generator, Context], Clip]


class Partners(ClipSource):
    """The clips that a mixing step may add to another. Each is made only if it is drawn."""

    def __init__(self, count: int, make: Callable[[int], Clip]) -> None:
        self._count, self._make = count, make

    def __len__(self) -> int:
        return self._count

    def clip(self, index: int, epoch: int = 0) -> Clip:
        return self._make(index)


class Augmenter:
    """Draws and applies a recipe's steps. Banks that they name are used in their part for `split`.

    `form` is the sample rate and channel count of the clips that it will be given, and `durations` the shortest
    and the longest of them. By default, both are those of the recipe's own clips.
    """

    def __init__(
        self,
        recipe: Recipe,
        split: str,
        form: tuple[int, int] | None = None,
        durations: tuple[Seconds, Seconds] | None = None,
        catalog: Catalog | None = None,
        workers: Workers | None = None,
    ) -> None:
        self.chain, self.copies = recipe.augment.chain, recipe.augment.copies
        key, workers = ("augment",), workers or Workers()
        rate, channels = form or (recipe.audio.sample_rate, recipe.audio.channels)
        shortest, longest = durations or _durations(recipe)
        with recipe.locating_errors():
            self.chain.refuse_late_crops(shortest, key)
            self.chain.refuse_huge_clips(longest, rate * channels, key, rendered=not durations)
            if catalog is None and self.chain.uses(key):
                # With all the recipe's banks, since they decide each other's splits.
                catalog = Catalog(recipe.banks, recipe.uses(), list(recipe.splits), workers)
                catalog.refuse_unusable()
            self.context = Context(catalog=catalog, split=split, seed=recipe.seed, channels=channels)
            self.chain.prepare(key, self.context, rate, workers)

    def plan(
        self, rng: np.random.Generator, partners: Partners, index: int, copy: int, nearby: bool = False
    ) -> list[Step]:
        """The draws for a changed copy of the clip at `index`. If `nearby`, partners are among its neighbours."""
        end = max(index + 1, NEIGHBOURS)
        places = range(end - NEIGHBOURS, min(end, len(partners))) if nearby else None
        context = replace(self.context, partners=partners, partner_places=places, own_index=index, copy=copy)
        return self.chain.plan(rng, context)

    def apply(self, clip: Clip, steps: Sequence[Step], partners: Partners, samples: int | None) -> Clip:
        """The changed clip, below full scale. It is fitted to `samples`, unless a step crops or pads it."""
        clip = self.chain.replay(clip, steps, replace(self.context, partners=partners))
        if samples is not None and not self.chain.sets_duration(steps):
            clip = fit(clip, samples)
        return below_full_scale(clip)


def _durations(recipe: Recipe) -> tuple[Seconds, Seconds]:
    own = [scene.duration or recipe.audio.duration for scene in recipe.scenes.values() if scene.weight]
    ends = [end for each in own or [recipe.audio.duration] for end in each.support]
    return min(ends), max(ends)


class Augmented(SourceWrapper):
    """A source's clips, changed in another way in each epoch. Mixing steps take partners from the same source.

    Args:
        source: A `ClipSource`, or any sequence of clips.
        transform: Any transform of `synthkit.augment`. It is applied last.
        recipe: Its `augment.steps` are applied, if they cover the split and the source is not augmented already.
            The clips keep their length. With n `copies`, one clip in n + 1 is left as it is.
        split: By default the source's. It chooses the random streams, and the part of any bank that a step uses.
        seed: Another seed gives other draws.

    Raises:
        SynthkitError: If `transform` cannot be called, or the recipe has a mistake.

    Example:
        >>> clip = sk.Clip(np.full(8000, 0.1), 8000)
        >>> varied = sk.datasets.Augmented([clip], sk.augment.Gain())
        >>> varied.clip(0, epoch=0).steps != varied.clip(0, epoch=1).steps
        True
    """

    def __init__(
        self,
        source: Sequence[Clip],
        transform: ClipTransform | None = None,
        *,
        recipe: RecipeLike | None = None,
        split: str | None = None,
        seed: int = 0,
    ) -> None:
        if transform is not None and not callable(transform):
            raise SynthkitError(f"the transform must be one of synthkit.augment, not {transform!r:.60}")
        super().__init__(source, split=split)
        self.transform, self._augmenter = transform, None
        self._context = Context(split=self.split, seed=seed)
        recipe = None if recipe is None else load_recipe(recipe)
        if recipe and recipe.augment.covers(self.split) and not self.augmented:
            self._augmenter = Augmenter(recipe, self.split, (self.sample_rate, self.channels))
            self.augmented = True
        self.varies = self.varies or self._augmenter is not None or transform is not None

    def clip(self, index: int, epoch: int = 0) -> Clip:
        clip, seed = self.source.clip(index, epoch), self._context.seed
        partners = Partners(len(self), lambda other: self.source.clip(other, epoch))
        if augmenter := self._augmenter:
            rng = random_stream(seed, "outside steps", self.split, epoch, index)
            copy = int(rng.random() * (1 + augmenter.copies))
            if copy or not augmenter.copies:
                steps = augmenter.plan(rng, partners, index, max(copy - 1, 0))
                clip = augmenter.apply(clip, steps, partners, clip.samples)
        if self.transform is None:
            return clip
        rng = random_stream(seed, "transform", self.split, epoch, index)
        return self.transform(clip, rng, replace(self._context, partners=partners, own_index=index))
