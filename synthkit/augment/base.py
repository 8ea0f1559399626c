"""What every transform is: a `draw` of plain parameters, and an `apply` that draws nothing."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import GetPydanticSchema, TypeAdapter
from pydantic_core import core_schema

from synthkit.augment.chain import NO_CONTEXT, Chain, Context
from synthkit.augment.checked import processed
from synthkit.clip import Audio, Clip
from synthkit.distributions import Distribution
from synthkit.errors import Key, SynthkitError, unknown
from synthkit.plan import Drawn, Seconds, Step
from synthkit.runtime.registry import Registry
from synthkit.settings import BadKeyError, Probability, Settings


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

    def __call__(self, clip: Clip, rng: np.random.Generator, context: Context = NO_CONTEXT) -> Clip:
        """Draw the parameters and apply them, with the probability `p`.

        Args:
            clip: The audio and its labels. It is not changed.
            rng: The source of all random choices.
            context: Other clips and banks to draw from. A recipe supplies it.

        Returns:
            A clip whose labels are true to its audio, and whose `steps` record what was drawn.

        Raises:
            SynthkitError: If an argument has the wrong type, or the step cannot be applied to this clip.
        """
        if not (isinstance(clip, Clip) and hasattr(rng, "random")):
            raise SynthkitError(
                f"{self.name} takes a Clip(audio, sample_rate, events) and a np.random.default_rng(seed), "
                f"not {type(clip).__name__} and {type(rng).__name__}"
            )
        steps = self._chain.plan(rng, context)
        return self._chain.replay(clip, steps, context) if steps else clip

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
        return processed(
            clip, lambda audio: self.process(audio, clip.sample_rate, drawn), self.linear, self.name
        )

    def duration_after(self, duration: Seconds, drawn: Drawn) -> Seconds:
        """The seconds that `apply` makes of a clip of `duration` seconds."""
        return duration

    # The rest is for `Chain`, and only built-in transforms override it.
    _needs_partners: ClassVar[bool] = False

    @property
    def _changes_duration(self) -> bool:
        return type(self).duration_after is not Transform.duration_after

    def _may_erase(self, drawn: Drawn) -> bool:
        return self.linear or type(self).apply is Transform.apply

    def _joined(self, drawn: Drawn, following: "Transform", its_drawn: Drawn) -> Drawn | None:
        """Parameters with which this step also does the one that follows, if it can."""
        return None

    def _check_duration(self, shortest: Seconds, key: Key) -> None:
        """Raise `SettingError` if the step cannot be applied to a clip that is so short."""

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self)

    @cached_property
    def _distributions(self) -> list[tuple[str, Distribution]]:
        values = ((name, getattr(self, name)) for name in type(self).model_fields)
        return [(name, value) for name, value in values if isinstance(value, Distribution)]


TRANSFORMS: Registry[Transform] = Registry("transform", "synthkit.transforms")
Registered = TypeVar("Registered", bound=type[Transform])


def register(transform: Registered) -> Registered:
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
