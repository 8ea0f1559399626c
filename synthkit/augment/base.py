"""What every transform is, and how a chain of them is planned, applied and checked beforehand.

A transform is a `draw` of plain parameters, and an `apply` that draws nothing.
"""

import re
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate, product
from typing import Annotated, Any, ClassVar, Literal, TypeVar, overload

import numpy as np
from pydantic import Field, GetPydanticSchema, TypeAdapter
from pydantic_core import core_schema

from synthkit.augment.arrays import augmented_arrays
from synthkit.augment.checked import applied, processed
from synthkit.augment.randomness import default_rng, seeded_globals
from synthkit.augment.timeline import fit
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankUse
from synthkit.clip import MOST_SAMPLES, Audio, Clip
from synthkit.distributions import Distribution, stable_hash
from synthkit.errors import Key, SettingError, SynthkitError, unknown
from synthkit.plan import Drawn, Seconds, Step
from synthkit.runtime.registry import Class, Registry, is_built_in
from synthkit.runtime.workers import Workers
from synthkit.settings import BadKeyError, Probability, Settings

Range = tuple[Seconds, Seconds]
"""The least and the greatest duration."""

Samples = TypeVar("Samples")
"""A NumPy array or a tensor."""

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


class Transform(Settings):
    """The base of all transforms. Declare settings as fields, and write `process`, or `apply` if time moves.

    Example:
        >>> class Offset(sk.augment.Transform):
        ...     level: sk.distributions.Value = (0.1, 0.2)
        ...
        ...     def process(self, audio, sample_rate, drawn):
        ...         return audio + drawn["level"]
        >>> clip = Offset(level=0.5)(sk.Clip(np.zeros(4), 8000), np.random.default_rng(0))
        >>> clip.audio.tolist(), clip.steps[0].drawn
        ([[0.5, 0.5, 0.5, 0.5]], {'level': 0.5})
    """

    p: Probability = 1.0
    """The probability that the step is applied."""

    name: ClassVar[str]
    """Its name in a recipe, which is the class's name in snake case."""
    linear: ClassVar[bool] = False
    """Whether `process` of a sum is the sum of `process`, so that stems can follow it."""
    sets_duration: ClassVar[bool] = False
    """Whether a new duration is the step's purpose, as in a crop, so that a recipe must not restore its own."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, samples: Clip, rng: np.random.Generator | None = None, context: Context = NO_CONTEXT
    ) -> Clip: ...
    @overload
    def __call__(
        self, samples: Samples, sample_rate: int, /, *, rng: np.random.Generator | None = None
    ) -> Samples: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        samples: Samples,
        rng: np.random.Generator | None = None,
        context: Context = NO_CONTEXT,
        *,
        sample_rate: int,
    ) -> Samples: ...
    @overload
    def __call__(
        self,
        samples: Samples,
        rng: np.random.Generator | int | None = None,
        context: Context = NO_CONTEXT,
        *,
        sample_rate: int | None = None,
        events: Any = None,
        targets: Any = None,
        hop: Seconds | None = None,
        classes: Sequence[str] | None = None,
    ) -> tuple[Samples, Any]: ...
    def __call__(  # type: ignore[misc]
        self,
        samples: Any,
        rng: Any = None,
        context: Context = NO_CONTEXT,
        *,
        sample_rate: int | None = None,
        events: Any = None,
        targets: Any = None,
        hop: Seconds | None = None,
        classes: Sequence[str] | None = None,
    ) -> Any:
        """Draw the parameters and apply them, with the probability `p`. Nothing that is given is changed.

        Args:
            samples: A `Clip`, or an array or a tensor that is shaped (samples,) or (channels, samples).
            rng: The source of all random choices. By default they follow from PyTorch's global generator, or
                from that of `random` if PyTorch is not imported, and differ between workers, ranks and epochs.
            context: Other clips and banks to draw from. A recipe supplies it.
            sample_rate: Of an array, in hertz. It may also be the second argument.
            events: The array's labels, as tuples `(label, onset, offset)`, dicts with those keys, or `Event`s.
            targets: The array's labels, as values from 0 to 1 that are shaped (frames, classes).
            hop: Seconds from one frame of the targets to the next. By default they divide the audio evenly.
            classes: The label of each column of the targets. It is needed to mix in the events of a partner.

        Returns:
            For a clip, a clip whose labels are true to its audio, and whose `steps` record what was drawn.
            For an array, one of the same kind and shape; only a step that sets the duration, such as a crop,
            changes its length. With `events` or `targets`, a pair of the array and those labels, moved.

        Raises:
            SynthkitError: If an argument has the wrong type or an ambiguous layout, or the step cannot be
                applied to this audio.

        Example:
            >>> step = sk.augment.Shift(seconds=1)
            >>> samples, events = step(np.zeros(32000), sample_rate=8000, events=[("dog", 1.0, 2.5)])
            >>> samples.shape, events
            ((32000,), [('dog', 2.0, 3.5)])
        """
        is_clip = isinstance(samples, Clip)
        if not is_clip and sample_rate is None and not hasattr(rng, "random"):
            sample_rate, rng = rng, None
        if rng is None:
            rng = default_rng()
        elif not hasattr(rng, "random"):
            raise SynthkitError(f"{self.name}: `rng` must be a np.random.default_rng(seed), not {rng!r:.60}")
        chain = self._chain
        if not is_clip:
            return augmented_arrays(chain, samples, sample_rate, rng, context, events, targets, hop, classes)
        if sample_rate or hop or not (events is targets is classes is None):
            raise SynthkitError(f"{self.name}: a Clip holds its own sample rate and labels, so give none")
        steps = chain.plan(rng, context)
        return chain.replay(samples, steps, context) if steps else samples

    def replay(self, clip: Clip, steps: Sequence[Step], context: Context = NO_CONTEXT) -> Clip:
        """Apply what this transform drew earlier, with no new random choice.

        Args:
            clip: The audio and its labels. It is not changed.
            steps: The `steps` of a clip that this transform returned.
            context: Other clips and banks, as in the first call.

        Returns:
            The changed clip.

        Raises:
            SynthkitError: If the steps come from another transform.
        """
        return self._chain.replay(clip, steps, context)

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        """Make every random choice, as JSON types. By default, one value of each field that is a distribution."""
        return {name: distribution.at(rng.random()) for name, distribution in self._distributions}

    def process(self, audio: Audio, sample_rate: int, drawn: Drawn) -> Audio:
        """Return new audio with the same timing and shape, (channels, samples). `audio` is read-only."""
        raise NotImplementedError(f"{type(self).__name__} must define `process` or `apply`")

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        """Return a new clip, whose events and stems have followed the audio. By default it calls `process`."""
        rate = clip.sample_rate
        return processed(clip, lambda audio: self.process(audio, rate, drawn), self.linear, self.name)

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        """The seconds that `apply` makes of a clip of `duration` seconds."""
        return duration

    # The rest is for `Chain`, and only built-in transforms override it.
    _needs_partners: ClassVar[bool] = False

    @property
    def _treats_sounds_alike(self) -> bool:
        return not self._may_erase({})

    def _may_erase(self, drawn: Drawn) -> bool:
        return self.linear or type(self).apply is Transform.apply

    def _joined(self, drawn: Drawn, following: "Transform", its_drawn: Drawn) -> Drawn | None:
        """Parameters with which this step also does the one that follows, if it can."""
        return None

    def _check_duration(self, shortest: Seconds, key: Key) -> None:
        """Raise `SettingError` if the step cannot be applied to a clip that is so short."""

    def _uses(self, key: Key) -> list[BankUse]:
        """The recipe's banks that it draws from."""
        return []

    def _prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        """Find mistakes and fill caches, before any clip is made."""

    @cached_property
    def _chain(self) -> "Chain":
        return Chain(self)

    @cached_property
    def _distributions(self) -> list[tuple[str, Distribution]]:
        values = ((name, getattr(self, name)) for name in type(self).model_fields)
        return [(name, value) for name, value in values if isinstance(value, Distribution)]


TRANSFORMS: Registry[Transform] = Registry("transform", "synthkit.transforms")


def register(transform: Class) -> Class:
    """Let recipes use a transform, under its class's name in snake case. Use it as a decorator.

    Args:
        transform: A subclass of `Transform`.

    Returns:
        The same class.

    Raises:
        SynthkitError: If it is no such class, or its name belongs to a built-in transform.

    Example:
        >>> @sk.augment.register
        ... class FlipSign(sk.augment.Transform):
        ...     def process(self, audio, sample_rate, drawn):
        ...         return -audio
        >>> sk.load_recipe({"extends": "demo", "augment": {"steps": ["flip_sign"]}}).augment.steps
        (FlipSign(p=1.0),)
        >>> del sk.augment.TRANSFORMS["flip_sign"]
    """
    if not (isinstance(transform, type) and issubclass(transform, Transform)):
        raise SynthkitError(f"{transform!r} must be a subclass of Transform")
    return TRANSFORMS.register(transform)


@cache
def _under_its_name(transform: type[Transform]) -> TypeAdapter[dict[str, Transform]]:
    return TypeAdapter(dict[str, transform])  # type: ignore[valid-type]


def _as_transform(step: Any) -> Transform:
    if isinstance(step, Transform):
        return step
    step = {step: None} if isinstance(step, str) else step
    if not isinstance(step, dict) or len(step) != 1:
        raise ValueError("a step is one transform's name with its settings under it, as in `- gain: {db: 6}`")
    ((name, settings),) = step.items()
    if name not in TRANSFORMS:
        raise BadKeyError(name, unknown("transform", name, TRANSFORMS))
    settings = {"steps": settings} if isinstance(settings, list) else {} if settings is None else settings
    return _under_its_name(TRANSFORMS[name]).validate_python({name: settings})[name]


_AS_WRITTEN = core_schema.plain_serializer_function_ser_schema(
    lambda step: {step.name: step.model_dump(mode="json", exclude_none=True)}
)
_BY_NAME = GetPydanticSchema(
    lambda *_: core_schema.no_info_plain_validator_function(_as_transform, serialization=_AS_WRITTEN),
    lambda *_: {"x-ref": "Step"},
)
_Stored = tuple[Annotated[Transform, _BY_NAME], ...]
Steps = Annotated[Sequence[Transform], GetPydanticSchema(lambda _, handler: handler(_Stored))]
"""A setting that takes a list of transforms, and keeps them as a tuple."""


class Combination(Transform):
    """A transform that does nothing but choose among its `steps`."""

    picks: ClassVar[Literal["all", "one", "some"]] = "all"
    steps: Steps = Field(min_length=1, kw_only=False)
    """The transforms."""

    def chosen(self, rng: np.random.Generator, context: Context) -> Iterable[int]:
        """The indices of the steps to apply, in order."""
        return range(len(self.steps))


class Chain:
    """A transform with all those inside it. Its leaves are the ones that do the work, depth first.

    A `Step` names its leaf by its `slot`. A `key` is the place of the chain in its recipe.
    """

    def __init__(self, root: Transform) -> None:
        self._root, self._combination = root, root if isinstance(root, Combination) else None
        self._parts = list(map(Chain, self._combination.steps)) if self._combination else []
        self._slots = [0, *accumulate(len(part.leaves) for part in self._parts)]
        self.leaves: list[Transform] = [leaf for leaf, _ in self._located(())]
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

    def resolve(self, steps: Sequence[Step]) -> list[tuple[Transform, Drawn]]:
        """Each step's transform, with what it drew."""
        for step in steps:
            if step.slot >= len(self.leaves) or self.leaves[step.slot].name != step.name:
                raise SynthkitError(f"the step {step.name!r} was planned by another chain of transforms")
        return [(self.leaves[step.slot], step.drawn) for step in steps]

    def replay(self, clip: Clip, steps: Sequence[Step], context: Context = NO_CONTEXT) -> Clip:
        """Apply planned steps. Neighbours that can be done in one pass are joined, and none may grow too long."""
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

    def _located_parts(self, key: Key) -> list[tuple["Chain", Key]]:
        return [(part, (*key, "steps", at, part._root.name)) for at, part in enumerate(self._parts)]

    def needing_partners(self, key: Key = ()) -> list[tuple[Transform, Key]]:
        """The leaves that mix in another clip."""
        return [(leaf, own) for leaf, own in self._located(key) if leaf._needs_partners]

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
    if type(leaf).duration_after is Transform.duration_after or not is_built_in(leaf.draw):
        return before
    ends = {name: (value.at(_TAIL), value.at(1 - _TAIL)) for name, value in leaf._distributions}
    durations = [
        leaf.duration_after(duration, dict(zip(ends, values, strict=True)))
        for duration, *values in product(before, *ends.values())
    ]
    return min(durations), max(durations)


def _covering(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
