"""How a transform and those inside it are planned, applied and checked beforehand."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, product
from typing import TYPE_CHECKING, Any

import numpy as np

from synthkit.augment.checked import applied
from synthkit.augment.randomness import seeded_globals
from synthkit.augment.timeline import fit
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankUse
from synthkit.clip import MOST_SAMPLES, Clip
from synthkit.distributions import stable_hash
from synthkit.errors import Key, SettingError, SynthkitError
from synthkit.plan import Drawn, Seconds, Step
from synthkit.runtime.registry import is_built_in
from synthkit.runtime.workers import Workers
from synthkit.spatial import MicrophoneArray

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


class Chain:
    """A transform with all those inside it. Its leaves are the ones that do the work, depth first.

    A `Step` names its leaf by its `slot`. A `key` is the place of the chain in its recipe.
    """

    def __init__(self, root: Transform) -> None:
        self._root, self._combination = root, root._combination
        self._parts = list(map(Chain, self._combination.steps)) if self._combination else []
        self._slots = [0, *accumulate(len(part.leaves) for part in self._parts)]
        self.leaves: list[Transform] = [leaf for leaf, _ in self._located(())]
        self.transforms: list[Transform] = [root, *(each for part in self._parts for each in part.transforms)]
        """The leaves and their combinations."""
        self._is_built_in = is_built_in(type(root))
        self._may_set_duration = any(leaf.sets_duration for leaf in self.leaves)

    def plan(self, rng: np.random.Generator, context: Context = NO_CONTEXT, slot: int = 0) -> list[Step]:
        """Decide which steps happen, and draw for them."""
        if (chance := rng.random()) >= self._root.p:
            return []
        if self._is_built_in:
            return self._planned(rng, context, slot)
        # The rest of the chance is as good as a new draw, and leaves the later steps' draws where they were.
        seed = int(chance / self._root.p * 2**32)
        with seeded_globals(stable_hash("draw", seed) >> 32):
            steps = self._planned(rng, context, slot)
        return steps if self._combination else [replace(steps[0], seed=seed)]

    def _planned(self, rng: np.random.Generator, context: Context, slot: int) -> list[Step]:
        if not self._combination:
            return [Step(self._root.name, self._root.draw(rng, context), slot)]
        chosen = self._combination.chosen(rng, context)
        return [step for at in chosen for step in self._parts[at].plan(rng, context, slot + self._slots[at])]

    def plan_batch(self, rng: np.random.Generator, contexts: Mapping[int, Context]) -> list[dict[int, Drawn]]:
        """For each leaf, what it drew for the items that it changes. The steps must be built in."""
        if (p := self._root.p) < 1:
            chances = zip(contexts.items(), rng.random(len(contexts)).tolist(), strict=True)
            contexts = dict([pair for pair, chance in chances if chance < p])
        if not self._combination:
            draw = self._root.draw
            return [{item: draw(rng, context) for item, context in contexts.items()}]
        shares = [contexts] * len(self._parts)
        if self._combination.picks != "all":
            chosen = {item: set(self._combination.chosen(rng, each)) for item, each in contexts.items()}
            shares = [
                {item: contexts[item] for item in chosen if at in chosen[item]} for at in range(len(shares))
            ]
        return [
            leaf for part, own in zip(self._parts, shares, strict=True) for leaf in part.plan_batch(rng, own)
        ]

    def resolve(self, steps: Sequence[Step]) -> list[tuple[Transform, Drawn]]:
        """Each step's transform, with what it drew."""
        for step in steps:
            if step.slot >= len(self.leaves) or self.leaves[step.slot].name != step.name:
                raise SynthkitError(f"the step {step.name!r} was planned by another chain of transforms")
        return [(self.leaves[step.slot], step.drawn) for step in steps]

    def replay(self, clip: Clip, steps: Sequence[Step], context: Context = NO_CONTEXT) -> Clip:
        """Apply planned steps. Neighbours that can be done in one pass are joined, and none may grow too long."""
        if clip.array:
            self.refuse_for(clip.array)
        work: list[tuple[Transform, Drawn, int | None]] = []
        for step, (leaf, drawn) in zip(steps, self.resolve(steps), strict=True):
            if work and (both := work[-1][0]._joined(work[-1][1], leaf, drawn)) is not None:
                work[-1] = (work[-1][0], both, work[-1][2])
            else:
                work.append((leaf, drawn, step.seed))
        duration = clip.duration
        most = max(MOST_SAMPLES / (clip.sample_rate * clip.channels), duration)
        for leaf, drawn, _ in work:
            if (duration := leaf.duration_after(duration, drawn)) > most:
                raise SynthkitError(
                    f"{leaf.name}: would make a clip of {duration:g} s, which has over {MOST_SAMPLES:,} samples "
                    f"in {clip.channels} channel(s) at {clip.sample_rate} Hz"
                )
        history = [*clip.steps, *steps]
        for leaf, drawn, seed in work:
            if seed is None:
                result = leaf.apply(clip, drawn, context)
            else:
                with seeded_globals(seed):
                    result = leaf.apply(clip, drawn, context)
            clip = result if is_built_in(leaf.apply) else applied(clip, result, leaf.name)
        return clip.changed(steps=history)

    def replay_to_length(self, clip: Clip, steps: Sequence[Step], context: Context) -> Clip:
        """The result is as long as the clip, or as the last step that sets a duration has made it."""
        for done in range(len(steps) if self._may_set_duration else 0, 0, -1):
            if self.leaves[steps[done - 1].slot].sets_duration:
                clip, steps = self.replay(clip, steps[:done], context), steps[done:]
                break
        return fit(self.replay(clip, steps, context), clip.audio.shape[1]) if steps else clip

    @cached_property
    def follows_sounds(self) -> bool:
        """Whether a step may treat one sound otherwise than the next: erase it, or shrink it to under a frame."""
        return not all(is_built_in(type(leaf)) and leaf._treats_sounds_alike for leaf in self.leaves)

    def duration_after_steps(self, duration: Seconds, steps: Sequence[Step]) -> Seconds:
        for leaf, drawn in self.resolve(steps):
            duration = leaf.duration_after(duration, drawn)
        return duration

    def sets_duration(self, steps: Sequence[Step]) -> bool:
        return any(leaf.sets_duration for leaf, _ in self.resolve(steps))

    def may_erase(self, steps: Sequence[Step]) -> bool:
        """Whether an event could be lost to the steps, so that its stem should be kept to tell."""
        return any(leaf._may_erase(drawn) for leaf, drawn in self.resolve(steps))

    def _located(self, key: Key) -> list[tuple[Transform, Key]]:
        """Each leaf with its own key."""
        inside = [leaf for part, own in self._located_parts(key) for leaf in part._located(own)]
        return inside if self._combination else [(self._root, key)]

    def _located_parts(self, key: Key) -> list[tuple[Chain, Key]]:
        return [(part, (*key, "steps", at, part._root.name)) for at, part in enumerate(self._parts)]

    def needing_partners(self, key: Key = ()) -> list[tuple[Transform, Key]]:
        """The leaves that mix in another clip."""
        return [(leaf, own) for leaf, own in self._located(key) if leaf._needs_partners]

    def unsuited_to(self, array: MicrophoneArray | None, key: Key = ()) -> list[tuple[Key, str]]:
        """The leaves that cannot be applied to this array's audio, each with the cause."""
        return [(own, cause) for leaf, own in self._located(key) if (cause := leaf._unsuited_to(array))]

    def refuse_for(self, array: MicrophoneArray | None) -> None:
        """Whether or not the step at fault has been drawn, so that the mistake shows at once."""
        for leaf in self.leaves:
            if cause := leaf._unsuited_to(array):
                raise SynthkitError(f"{leaf.name}: {cause}")

    def uses(self, key: Key) -> list[BankUse]:
        """The recipe's banks that the leaves draw from."""
        return [use for leaf, own in self._located(key) for use in leaf._uses(own)]

    def prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        """Find mistakes and fill caches, before any clip is made."""
        for leaf, own in self._located(key):
            leaf._prepare(own, context, sample_rate, workers)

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
    ) -> Generator[tuple[Transform, Key, Range, Range], None, Range]:
        """Yield each leaf with its key and the durations before and after it. Return those after the chain.

        With `as_factors`, only the steps that scale a duration count, and not those that set it.
        """
        root, after = self._root, before
        if not root.p:
            return before
        if not self._combination:
            after = before if as_factors and root.sets_duration else _durations_after(root, before)
            yield root, key, before, after
        elif self._combination.picks == "one":
            alternatives = []
            for part, own in self._located_parts(key):
                alternatives.append((yield from part._durations(before, own, as_factors)))
            after = _covering(*alternatives)
        else:
            for part, own in self._located_parts(key):
                changed = yield from part._durations(after, own, as_factors)
                after = changed if self._combination.picks == "all" else _covering(after, changed)
        return after if root.p == 1 else _covering(after, before)


def _durations_after(leaf: Transform, before: Range) -> Range:
    # The user's own steps may draw more than their distributions, so they are checked as they are applied.
    if leaf._keeps_duration or not is_built_in(leaf.draw):
        return before
    ends = {name: (value.at(_TAIL), value.at(1 - _TAIL)) for name, value in leaf._distributions}
    durations = [
        leaf.duration_after(duration, dict(zip(ends, values, strict=True)))
        for duration, *values in product(before, *ends.values())
    ]
    return min(durations), max(durations)


def _covering(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
