"""A recipe's `augment` steps, for its own clips and for any others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synthkit.augment import Context
from synthkit.augment.stems import below_full_scale
from synthkit.augment.timeline import fit
from synthkit.banks.catalog import Catalog
from synthkit.clip import Clip
from synthkit.plan import Seconds, Step
from synthkit.recipe import Recipe
from synthkit.runtime.workers import Workers

NEIGHBOURS = 100
"""A generated clip's partner is among so many: those that end with it, or else the split's first.

Clips are drawn independently, so these are as good as any, and a split can grow without changing the old ones.
"""


class Augmenter:
    """Banks that the steps name are used in their part for `split`.

    `shortest` and `longest` bound the durations that it will be given. Without `shortest`, the recipe's clips do.
    """

    def __init__(
        self,
        recipe: Recipe,
        split: str = "train",
        *,
        catalog: Catalog | None = None,
        workers: Workers | None = None,
        shortest: Seconds | None = None,
        longest: Seconds = 0.0,
    ) -> None:
        self.chain = recipe.augment.chain
        workers = workers or Workers()
        with recipe.locating_errors():
            least, most = (shortest, max(shortest, longest)) if shortest else _durations(recipe)
            per_second = recipe.audio.sample_rate * recipe.audio.channels
            self.chain.refuse_late_crops(least, ("augment",))
            self.chain.refuse_huge_clips(most, per_second, ("augment",), rendered=not shortest)
            if catalog is None and self.chain.uses(("augment",)):
                # With all the recipe's banks, since they decide each other's splits.
                catalog = Catalog(recipe.banks, recipe.uses(), list(recipe.splits), workers)
                catalog.refuse_unusable()
            self.context = Context(
                catalog=catalog, split=split, seed=recipe.seed, channels=recipe.audio.channels
            )
            self.chain.prepare(("augment",), self.context, recipe.audio.sample_rate, workers)

    def __call__(
        self,
        clip: Clip,
        rng: np.random.Generator,
        partners: Sequence[Clip] = (),
        own_index: int | None = None,
        copy: int = 0,
    ) -> Clip:
        """The clip changed, at its old length unless a step crops or pads it, and below full scale."""
        return self.apply(clip, self.plan_among_all(rng, partners, own_index, copy), partners, clip.samples)

    def plan(
        self, rng: np.random.Generator, partners: Sequence[Clip], own_index: int, copy: int
    ) -> list[Step]:
        """For a generated clip."""
        end = max(own_index + 1, NEIGHBOURS)
        places = range(end - NEIGHBOURS, min(end, len(partners)))
        context = replace(
            self.context, partners=partners, partner_places=places, own_index=own_index, copy=copy
        )
        return self.chain.plan(rng, context)

    def plan_among_all(
        self, rng: np.random.Generator, partners: Sequence[Clip], own_index: int | None, copy: int
    ) -> list[Step]:
        return self.chain.plan(rng, replace(self.context, partners=partners, own_index=own_index, copy=copy))

    def sets_duration(self, steps: Sequence[Step]) -> bool:
        return self.chain.sets_duration(steps)

    def apply(self, clip: Clip, steps: Sequence[Step], partners: Sequence[Clip], samples: int | None) -> Clip:
        clip = self.chain.replay(clip, steps, replace(self.context, partners=partners))
        return below_full_scale(clip if samples is None or self.sets_duration(steps) else fit(clip, samples))


def _durations(recipe: Recipe) -> tuple[Seconds, Seconds]:
    own = [scene.duration or recipe.audio.duration for scene in recipe.scenes.values() if scene.weight]
    ends = [end for each in own or [recipe.audio.duration] for end in each.support]
    return min(ends), max(ends)
