"""The classes of a recipe, the sources that each pool draws for them, and which part of a source is the event."""

import math
from collections import Counter
from dataclasses import replace
from typing import Literal
from weakref import WeakKeyDictionary

from cachetools import cached

from synthkit.banks.bank import Bank
from synthkit.banks.catalog import Catalog, Choices
from synthkit.banks.sources import Source
from synthkit.dsp.mix import LOOP_CROSSFADE
from synthkit.dsp.stretch import pitch_ratio
from synthkit.errors import Key, SettingError, unknown
from synthkit.plan import EventPlan, Hertz, Seconds
from synthkit.recipe import Recipe
from synthkit.recipe.labels import LabelSettings
from synthkit.recipe.scenes import Pool


def find_classes(recipe: Recipe, catalog: Catalog) -> list[str]:
    """In the order of `labels.classes`, or else sorted."""
    drawn: set[str] = set()
    for name, scene in recipe.scenes.items():
        for at, pool in enumerate(scene.events):
            key = ("scenes", name, "events", at)
            labels = catalog.selected(pool.use(key))
            known = {source.label for source in catalog.banks[pool.bank].sources[pool.use(key).role]}
            for label in pool.rename:
                if label not in known:
                    raise SettingError((*key, "rename", label), unknown("label", label, known))
            for label in () if isinstance(pool.whole, bool) else pool.whole:
                if label not in known and label not in pool.rename.values():
                    raise SettingError((*key, "whole"), unknown("label", label, known))
            if pool.gives_labels:
                drawn.update(pool.rename.get(label, label) for label in labels)
    classes = list(recipe.labels.classes or sorted(drawn))
    for label in sorted(drawn.difference(classes)):
        cause = f"lacks {label!r}, which a pool draws; list it, or narrow the pool's `labels`"
        raise SettingError(("labels", "classes"), cause)
    for label in sorted(recipe.labels.per_class.keys() - set(classes)):
        raise SettingError(("labels", "per_class", label), unknown("class", label, classes))
    return classes


def pool_choices(pool: Pool, key: Key, catalog: Catalog, split: str, classes: list[str]) -> Choices:
    """A pool's sources in one split. Every class must have some, and no distractor may be of a class."""
    use = pool.use(key)
    named = {label: pool.rename.get(label, label) for label in catalog.selected(use)}
    if pool.gives_labels:
        return catalog.choices(use, split, named)
    targets = [] if pool.decoys else [label for label, name in named.items() if name in classes]
    if targets and (use.selection.labels or len(targets) == len(named)):
        cause = f"{targets[0]!r} is a class, so it cannot be used without a label"
        raise SettingError((*key, "labelled"), cause)
    weights = use.selection.labels or dict.fromkeys(named, 1.0)
    kept = use.selection.model_copy(update={"labels": {k: weights[k] for k in named if k not in targets}})
    return catalog.choices(use._replace(selection=kept), split, {})


_TELLING: Seconds = 2.0
"""A shorter file may be one call that was cut out tightly, so its being steady says nothing of its label."""
_PASSBAND = 0.9
"""The share of the frequencies under Nyquist's that resampling keeps."""


class Ambiences:
    """Which sources of a bank have an ambience that is not part of the event.

    A knock over rain and rain with one loud drop are the same sound, and only the label tells them apart. So where
    many files of a label are steady, the steady part is the event in all of them.
    """

    def __init__(self, bank: Bank, labelling: LabelSettings) -> None:
        self.labelling, self._steady = labelling, _steady_labels(bank)
        self._has_parts = bank.settings.split.by == "time" or bool(bank.avoided)

    def left_out(self, source: Source, name: str) -> bool:
        """Whether only the calls of a source count, in events of the class `name`."""
        if not source.scan.calls:
            return False
        setting = self.labelling.of(name).ambience
        return source.label not in self._steady if setting == "auto" else setting == "unlabelled"

    def usable(
        self, sources: dict[str, list[Source]], pool: Pool, key: Key, split: str
    ) -> dict[str, list[Source]]:
        """A pool's sources by label, less the parts that a split by time has left without a call."""
        if not self._has_parts:
            return sources
        kept = {}
        for label, own in sources.items():
            name = pool.rename.get(label, label)
            kept[label] = [
                s for s in own if s.duration == s.span.duration or not self.left_out(s, name) or len(s.calls)
            ]
            if not kept[label]:
                raise SettingError(
                    key,
                    f"the parts of the files of {label!r} that the split {split!r} has hold only ambience, and no "
                    "call. Add recordings, or divide the bank by another `split` than `time`",
                )
        return kept


@cached(WeakKeyDictionary(), key=lambda bank: bank)
def _steady_labels(bank: Bank) -> set[str]:
    sources = bank.sources.get("events", ())
    telling = (each for each in sources if each.duration >= _TELLING and each.scan.calls != [])
    votes = Counter((each.label, _kind(each)) for each in telling)
    return {
        label
        for label, _ in votes
        if votes[label, "steady"]
        >= max(2, votes[label, "sparse"], (votes[label, "sparse"] + votes[label, "busy"]) / 2)
    }


def _kind(source: Source) -> Literal["steady", "sparse", "busy"]:
    """A busy file counts for less than a sparse one, since an engine that revs is one too."""
    if source.scan.calls is None:
        return "steady"
    return "busy" if sum(call[1] - call[0] for call in source.scan.calls) > source.duration / 4 else "sparse"


def highest_kept(pitch: float, sample_rate: int) -> Hertz:
    """The highest frequency of a source that resampling and a shift by `pitch` semitones leave."""
    return _PASSBAND * sample_rate / 2 / max(pitch_ratio(pitch), 1)


def with_calls(event: EventPlan, source: Source, sample_rate: int) -> EventPlan:
    """The event, with those of its source's calls that lie in its excerpt and that pitch and resampling leave."""
    highest = highest_kept(event.pitch, sample_rate)
    start, length = event.source_time, event.source_duration
    once = [
        (max(onset - start, 0.0), min(offset - start, length))
        for onset, offset, lowest, _ in source.calls_within(start, start + length)
        if lowest < highest
    ]
    period = length - min(LOOP_CROSSFADE, length / 4)
    calls = (
        (round(onset + turn * period, 6), round(offset + turn * period, 6))
        for turn in range(math.ceil(event.loop_to / period) or 1)
        for onset, offset in once
    )
    return replace(event, calls=tuple(calls))
