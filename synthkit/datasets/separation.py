"""A clip's stems as arrays of one shape, to train source separation on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Clip
from synthkit.datasets.targets import check_whole_numbers
from synthkit.errors import SynthkitError, check_choice
from synthkit.recipe import Recipe
from synthkit.recipe.scenes import Pool

StemsBy = Literal["source", "class"]
_MOST_BY_DEFAULT = 64


@dataclass(frozen=True)
class StemRows:
    """A row for each class, or for each of `sources` events in the clip's order. A last row holds all the rest."""

    classes: Sequence[str]
    sources: int | None

    @classmethod
    def of(cls, by: StemsBy, sources: int | None, classes: Sequence[str], recipe: Recipe | None) -> Self:
        """By default there are rows for as many sources as a clip of the recipe can have."""
        check_choice("kind of stems", by, StemsBy)
        check_whole_numbers(1, max_sources=sources)
        if by == "class" and sources:
            raise SynthkitError('`max_sources` goes with stems="source"')
        if by == "source" and not sources:
            sources = _most_events(recipe) if recipe and recipe.scenes else None
            if sources is None or sources > _MOST_BY_DEFAULT:
                raise SynthkitError("these clips may have any number of events, so give `max_sources`")
        return cls(classes, sources)

    def arrays(self, clip: Clip) -> dict[str, NDArray[Any]]:
        if not clip.stems and clip.audio.any():
            raise SynthkitError("these clips have no stems; make them with stems=True, or give their recipe")
        rest = len(self.classes) if self.sources is None else self.sources
        audio, labels = np.zeros((rest + 1, *clip.audio.shape), np.float32), np.full(rest + 1, -1, np.int64)
        if self.sources is None:
            labels[:rest] = range(rest)
        events = 0
        for stem in clip.stems:
            row = rest
            if stem.role == "foreground" and stem.audio.any():
                label = self.classes.index(stem.label) if stem.label in self.classes else -1
                row = min(events, rest) if self.sources is not None else rest if label < 0 else label
                labels[row], events = label if row < rest else -1, events + 1
            audio[row, :, stem.start : stem.end] += stem.audio
        return {"stems": audio, "stem_classes": labels}


def _most_events(recipe: Recipe) -> int:
    def most_in(pool: Pool) -> float:
        counts = [pool.count] if pool.count else [lead.count for lead in (pool.cooccurrence or {}).values()]
        repeats = pool.bout.repeats.support[1] if pool.bout else 1
        return repeats * max((count.support[1] if count else 1 for count in counts), default=1)

    mixed = 1 + len(list(recipe.augment.chain.needing_partners()))
    return mixed * int(max(sum(map(most_in, scene.events)) for scene in recipe.scenes.values()))
