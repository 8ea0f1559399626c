"""Running a chain of transforms: planning its steps, applying them, and telling beforehand what they will do."""

from abc import abstractmethod
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from synthkit.augment.checked import applied
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankUse
from synthkit.clip import MOST_SAMPLES, Clip
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.plan import Drawn, Seconds, Step
from synthkit.runtime.registry import is_built_in
from synthkit.runtime.workers import Workers

if TYPE_CHECKING:
    from synthkit.augment.base import Transform

Range = tuple[Seconds, Seconds]
"""The least and the greatest duration."""

_TAIL = 1e-9
"""A distribution with an open tail ends at its setting's limit. This much of each tail is never drawn in practice."""


@dataclass(frozen=True)
class Context:
    """What a transform may use besides the clip. A recipe makes one for each split.

    Args:
        partners: Unaugmented clips of the same split, for the transforms that mix clips.
        partner_places: The indices of the partners that may be drawn. By default all of them.
        own_index: The clip's own index among the partners, which is never drawn.
        copy: Which augmented copy of the clip this is, from 0.
        catalog: The recipe's banks.
        split: The split from whose part of a bank noise and rooms are taken.
        seed: The recipe's seed.
        channels: The recipe's number of channels.
        resources: What transforms have built for this split, such as pools of rooms.

    Example:
        >>> step = sk.augment.ByCopy([sk.augment.Gain(db=-6), sk.augment.Gain(db=6)])
        >>> step(sk.Clip(np.zeros(800), 8000), np.random.default_rng(0), sk.augment.Context(copy=1)).steps
        [Step(name='gain', drawn={'db': 6.0}, slot=1)]
    """

    partners: Sequence[Clip] = ()
    partner_places: range | None = None
    own_index: int | None = None
    copy: int = 0
    catalog: Catalog | None = None
    split: str = "train"
    seed: int = 0
    channels: int | None = None
    resources: dict[object, Any] = field(default_factory=dict)


NO_CONTEXT = Context()
"""The context outside any recipe or dataset."""


class Combining:
    """Mixed into a transform that does nothing but choose among its `steps`."""

    picks: ClassVar[Literal["all", "one", "some"]] = "all"
    if TYPE_CHECKING:
        steps: Sequence["Transform"]

    def chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        """The indices of the steps to apply, in order."""
        return range(len(self.steps))


class UsingBanks:
    """Mixed into a transform that can draw recordings from a recipe's banks."""

    @abstractmethod
    def uses(self, key: Key) -> list[BankUse]:
        """The banks that it draws from."""

    @abstractmethod
    def prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        """Find mistakes and fill caches, before any clip is made."""


class Chain:
    """A transform with all those inside it. Its leaves are the ones that do the work, depth first.

    A `Step` names its leaf by its `slot`. A `key` is the place of the chain in its recipe.
    """

    def __init__(self, root: "Transform") -> None:
        self._root, self._combining = root, root if isinstance(root, Combining) else None
        self._parts = list(map(Chain, self._combining.steps)) if self._combining else []
        self._slots = [0, *accumulate(len(part.leaves) for part in self._parts)]
        self.leaves: list[Transform] = (
            [leaf for part in self._parts for leaf in part.leaves] if self._combining else [root]
        )

    def plan(self, rng: np.random.Generator, context: Context = NO_CONTEXT, slot: int = 0) -> list[Step]:
        """Decide which steps happen, and draw for them."""
        if rng.random() >= self._root.p:
            return []
        if not self._combining:
            return [Step(self._root.name, self._root.draw(rng, context), slot)]
        chosen = self._combining.chosen(rng, context)
        return [step for at in chosen for step in self._parts[at].plan(rng, context, slot + self._slots[at])]

    def resolve(self, steps: Sequence[Step]) -> list[tuple["Transform", Drawn]]:
        """Each step's transform, with what it drew."""
        for step in steps:
            if step.slot >= len(self.leaves) or self.leaves[step.slot].name != step.name:
                raise SynthkitError(f"the step {step.name!r} was planned by another chain of transforms")
        return [(self.leaves[step.slot], step.drawn) for step in steps]

    def replay(self, clip: Clip, steps: Sequence[Step], context: Context = NO_CONTEXT) -> Clip:
        """Apply planned steps. Neighbours that can be done in one pass are joined."""
        work: list[tuple[Transform, Drawn]] = []
        for leaf, drawn in self.resolve(steps):
            if work and (both := work[-1][0]._joined(work[-1][1], leaf, drawn)) is not None:
                work[-1] = (work[-1][0], both)
            else:
                work.append((leaf, drawn))
        _refuse_growth(clip, work)
        history = [*clip.steps, *steps]
        for leaf, drawn in work:
            result = leaf.apply(clip, drawn, context)
            clip = result if is_built_in(leaf.apply) else applied(clip, result, leaf.name)
        return clip.changed(steps=history)

    def duration_after_steps(self, duration: Seconds, steps: Sequence[Step]) -> Seconds:
        for leaf, drawn in self.resolve(steps):
            duration = leaf.duration_after(duration, drawn)
        return duration

    def sets_duration(self, steps: Sequence[Step]) -> bool:
        return any(leaf.sets_duration for leaf, _ in self.resolve(steps))

    def may_erase(self, steps: Sequence[Step]) -> bool:
        """Whether an event could be lost to the steps, so that its stem should be kept to tell."""
        return any(leaf._may_erase(drawn) for leaf, drawn in self.resolve(steps))

    def located(self, key: Key) -> list[tuple["Transform", Key]]:
        """Each leaf with its own key."""
        if not self._combining:
            return [(self._root, key)]
        return [leaf for part, own in self._located_parts(key) for leaf in part.located(own)]

    def _located_parts(self, key: Key) -> list[tuple["Chain", Key]]:
        return [(part, (*key, "steps", at, part._root.name)) for at, part in enumerate(self._parts)]

    def needing_partners(self, key: Key = ()) -> list[tuple["Transform", Key]]:
        """The leaves that mix in another clip."""
        return [(leaf, own) for leaf, own in self.located(key) if leaf._needs_partners]

    def uses(self, key: Key) -> list[BankUse]:
        """The recipe's banks that the leaves draw from."""
        found = (leaf.uses(own) for leaf, own in self.located(key) if isinstance(leaf, UsingBanks))
        return [use for uses in found for use in uses]

    def prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        """Find mistakes and fill caches, before any clip is made."""
        for leaf, own in self.located(key):
            if isinstance(leaf, UsingBanks):
                leaf.prepare(own, context, sample_rate, workers)

    def refuse_late_crops(self, shortest: Seconds, key: Key) -> None:
        """Refuse a step that could start after the end of a clip."""
        for leaf, own, before, _ in self._durations((shortest, shortest), key):
            leaf._check_duration(before[0], own)

    def refuse_huge_clips(self, longest: Seconds, per_second: int, key: Key, rendered: bool) -> None:
        """`per_second` counts all channels' samples. A `rendered` clip starts longer by what the steps take away."""

        def refuse(duration: Seconds, key: Key, verb: str) -> None:
            if duration > longest and duration * per_second > MOST_SAMPLES:
                cause = f"can {verb} a clip of {duration:g} s, which has over {MOST_SAMPLES:,} samples"
                raise SettingError(key, cause)

        for _, own, _, (_, greatest) in self._durations((longest, longest), key):
            refuse(greatest, own, "make")
        for _, own, _, (least, _) in self._durations((1.0, 1.0), key, as_factors=True) if rendered else ():
            refuse(longest / least if least > 0 else 0, own, "need")

    def _durations(
        self, before: Range, key: Key, as_factors: bool = False
    ) -> Generator[tuple["Transform", Key, Range, Range], None, Range]:
        """Yield each leaf with its key and the durations before and after it. Return those after the chain.

        With `as_factors`, only the steps that scale a duration count, and not those that set it.
        """
        root, after = self._root, before
        if not root.p:
            return before
        if not self._combining:
            after = before if as_factors and root.sets_duration else _durations_after(root, before)
            yield root, key, before, after
        elif self._combining.picks == "one":
            alternatives = []
            for part, own in self._located_parts(key):
                alternatives.append((yield from part._durations(before, own, as_factors)))
            after = _covering(*alternatives)
        else:
            for part, own in self._located_parts(key):
                changed = yield from part._durations(after, own, as_factors)
                after = changed if self._combining.picks == "all" else _covering(after, changed)
        return after if root.p == 1 else _covering(after, before)


def _durations_after(leaf: "Transform", before: Range) -> Range:
    # The user's own steps may draw more than their distributions, so they are checked as they are applied.
    if not (leaf._changes_duration and is_built_in(leaf.draw)):
        return before
    ends = {name: (value.at(_TAIL), value.at(1 - _TAIL)) for name, value in leaf._distributions}
    durations = [
        leaf.duration_after(duration, dict(zip(ends, values, strict=True)))
        for duration, *values in product(before, *ends.values())
    ]
    return min(durations), max(durations)


def _covering(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _refuse_growth(clip: Clip, work: list[tuple["Transform", Drawn]]) -> None:
    duration = clip.duration
    most = max(MOST_SAMPLES / (clip.sample_rate * clip.channels), duration)
    for leaf, drawn in work:
        if (duration := leaf.duration_after(duration, drawn)) > most:
            raise SynthkitError(
                f"{leaf.name}: would make a clip of {duration:g} s, which has over {MOST_SAMPLES:,} samples "
                f"in {clip.channels} channel(s) at {clip.sample_rate} Hz"
            )
