"""What every transform is: a `draw` of plain parameters, and an `apply` that draws nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, TypeVar, cast

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import CoreSchema, core_schema

from synthkit.augment.checked import applied, processed
from synthkit.banks.catalog import Catalog
from synthkit.banks.settings import BankUse
from synthkit.clip import MOST_SAMPLES, Audio, Clip
from synthkit.distributions import Distribution
from synthkit.errors import Key, SynthkitError, unknown
from synthkit.plan import Drawn, Seconds, Step
from synthkit.runtime.workers import Workers
from synthkit.settings import BadKeyError, Probability, Settings

Resource = TypeVar("Resource")


@dataclass(frozen=True)
class Context:
    """What a transform may draw on besides the clip. A recipe makes one per split."""

    partners: Sequence[Clip] = ()
    """Unaugmented clips of the same split, for the mixing steps."""
    partner_places: range | None = None
    """Which of them may be drawn; by default all."""
    own_index: int | None = None
    """The clip's own place among the partners, which is never drawn."""
    copy: int = 0
    """Which changed copy of the clip this is, from 0."""
    catalog: Catalog | None = None
    split: str = "train"
    seed: int = 0
    channels: int | None = None
    resources: dict[object, Any] = field(default_factory=dict)

    def resource(self, owner: "Transform", kind: str, build: Callable[[], Resource]) -> Resource:
        """Something that a transform builds once for this split, such as its pool of rooms."""
        key = (kind, self.split, self.seed, self.channels)
        # A recipe's banks belong to its context. A folder belongs to the transform that names it.
        resources = self.resources.setdefault(owner.identity, {}) if self.catalog else owner.own_resources
        if key not in resources:
            resources[key] = build()
        return cast(Resource, resources[key])


ALONE = Context()
"""The context outside any recipe or dataset."""


def is_built_in(class_or_method: object) -> bool:
    return class_or_method.__module__.startswith("synthkit.")


class Transform(Settings):
    """Subclass it, declare settings as fields, and write `process`; or `apply`, if the transform moves time."""

    p: Probability = 1.0
    """The probability that the step is applied."""

    name: ClassVar[str]
    """In a recipe: the class's name in snake case."""
    linear: ClassVar[bool] = False
    """Whether `process` of a sum is the sum of `process`, so that stems can follow it."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        """Every random choice, as JSON types. By default, one value of each field that is a distribution."""
        return {name: distribution.at(rng.random()) for name, distribution in self._distributions}

    def process(self, audio: Audio, sample_rate: int, drawn: Drawn) -> Audio:
        """New audio with the same shape and timing. `audio` is read-only."""
        raise NotImplementedError(f"{type(self).__name__} must define `process` or `apply`")

    def apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        """A new clip, with its events and stems in step."""
        return processed(
            clip, lambda audio: self.process(audio, clip.sample_rate, drawn), self.linear, self.name
        )

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        return duration

    def may_erase(self, drawn: Drawn) -> bool:
        """Whether an event could be lost to the step, which is surest to tell from its stem."""
        return self.linear or type(self).apply is Transform.apply

    def joined(self, drawn: Drawn, following: "Transform", its_drawn: Drawn) -> Drawn | None:
        """Parameters with which this step also does the one that follows, if it can."""
        return None

    def uses(self, key: Key) -> list[BankUse]:
        """The recipe's banks that the step draws from."""
        return []

    def prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        """Find mistakes and fill caches, before any clip is made."""

    @property
    def sets_duration(self) -> bool:
        """Whether the length that the step leaves is meant, so that a recipe must not restore its own."""
        return False

    @property
    def needs_partners(self) -> bool:
        return False

    def __call__(self, clip: Clip, rng: np.random.Generator, context: Context = ALONE) -> Clip:
        self._check_call(clip, rng)
        if rng.random() >= self.p:
            return clip
        drawn = self.draw(rng, context)
        _refuse_growth(clip, [(self, drawn)])
        return self._checked_apply(clip, drawn, context).changed(steps=[*clip.steps, Step(self.name, drawn)])

    def _checked_apply(self, clip: Clip, drawn: Drawn, context: Context) -> Clip:
        result = self.apply(clip, drawn, context)
        return result if is_built_in(self.apply) else applied(clip, result, self.name)

    def _check_call(self, clip: object, rng: object) -> None:
        if not (isinstance(clip, Clip) and hasattr(rng, "random")):
            raise SynthkitError(
                f"{self.name} takes a Clip(audio, sample_rate, events) and a np.random.default_rng(seed), "
                f"not {type(clip).__name__} and {type(rng).__name__}"
            )

    def plan(self, rng: np.random.Generator, context: Context = ALONE, slot: int = 0) -> list[Step]:
        """Decide whether the step happens, and draw for it."""
        return [Step(self.name, self.draw(rng, context), slot)] if rng.random() < self.p else []

    def replay(self, clip: Clip, steps: Sequence[Step], context: Context = ALONE) -> Clip:
        """Apply steps that this transform planned earlier, such as another clip's `steps`."""
        work: list[tuple[Transform, Drawn]] = []
        for transform, drawn in self.resolve(steps):
            if work and (both := work[-1][0].joined(work[-1][1], transform, drawn)) is not None:
                work[-1] = (work[-1][0], both)
            else:
                work.append((transform, drawn))
        _refuse_growth(clip, work)
        history = [*clip.steps, *steps]
        for transform, drawn in work:
            clip = transform._checked_apply(clip, drawn, context)
        return clip.changed(steps=history)

    def resolve(self, steps: Sequence[Step]) -> Iterator[tuple["Transform", Drawn]]:
        """Each step's transform, with what it drew."""
        leaves = self.leaves
        for step in steps:
            if step.slot >= len(leaves) or leaves[step.slot].name != step.name:
                raise SynthkitError(f"the step {step.name!r} was planned by another chain of transforms")
            yield leaves[step.slot], step.drawn

    def duration_after_steps(self, duration: Seconds, steps: Sequence[Step]) -> Seconds:
        for transform, drawn in self.resolve(steps):
            duration = transform.duration_after(duration, drawn)
        return duration

    def located(self, key: Key) -> list[tuple["Transform", Key]]:
        """The transforms inside this one that do the work, depth first, each with its place in the recipe."""
        return [(self, key)]

    @property
    def leaves(self) -> list["Transform"]:
        # Not cached here: a transform that held itself could not be compared with another.
        return [self]

    @cached_property
    def identity(self) -> str:
        """Equal for transforms of equal settings, in any process."""
        return f"{self.name} {self.model_dump_json()}"

    @cached_property
    def own_resources(self) -> dict[object, Any]:
        return {}

    @cached_property
    def _distributions(self) -> list[tuple[str, Distribution]]:
        values = ((name, getattr(self, name)) for name in type(self).model_fields)
        return [(name, value) for name, value in values if isinstance(value, Distribution)]


def _refuse_growth(clip: Clip, work: list[tuple[Transform, Drawn]]) -> None:
    duration = clip.duration
    most = max(MOST_SAMPLES / (clip.sample_rate * clip.channels), duration)
    for transform, drawn in work:
        if (duration := transform.duration_after(duration, drawn)) > most:
            raise SynthkitError(
                f"{transform.name}: would make a clip of {duration:g} s, which has over {MOST_SAMPLES:,} samples "
                f"in {clip.channels} channel(s) at {clip.sample_rate} Hz"
            )


TRANSFORMS: dict[str, type[Transform]] = {}
Registered = TypeVar("Registered", bound=type[Transform])


def register(transform: Registered) -> Registered:
    """Make a transform usable from recipes, under its class's name in snake case."""
    taken = TRANSFORMS.get(transform.name, transform)
    if is_built_in(taken) and taken is not transform:
        raise SynthkitError(f"the name {transform.name!r} belongs to a built-in transform; rename the class")
    TRANSFORMS[transform.name] = transform
    return transform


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


class _ByName:
    def __get_pydantic_core_schema__(self, *_: Any) -> CoreSchema:
        as_written = core_schema.plain_serializer_function_ser_schema(
            lambda step: {step.name: step.model_dump(mode="json", exclude_none=True)}
        )
        return core_schema.no_info_plain_validator_function(_as_transform, serialization=as_written)

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return {"x-ref": "Step"}


Steps = tuple[Annotated[Transform, _ByName()], ...]
"""A setting that takes a list of transforms."""
