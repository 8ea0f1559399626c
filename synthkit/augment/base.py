"""What every transform is, and how a recipe names one.

A transform is a `draw` of plain parameters, and an `apply` that draws nothing.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Literal, TypeVar, overload

import numpy as np
from pydantic import Field, GetPydanticSchema, TypeAdapter
from pydantic_core import core_schema

from synthkit.augment.arrays import augmented_arrays
from synthkit.augment.chain import NO_CONTEXT, Chain, Context
from synthkit.augment.checked import processed
from synthkit.augment.randomness import default_rng
from synthkit.banks.settings import BankUse
from synthkit.clip import Audio, Clip
from synthkit.distributions import Distribution
from synthkit.errors import Key, SynthkitError, unknown
from synthkit.plan import Drawn, Seconds, Step
from synthkit.runtime.registry import Class, Registry, is_built_in
from synthkit.runtime.workers import Workers
from synthkit.settings import BadKeyError, Probability, Settings
from synthkit.spatial import MicrophoneArray

Samples = TypeVar("Samples")
"""A NumPy array or a tensor."""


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
    keeps_directions: ClassVar[bool] = False
    """Whether it leaves the differences in level and time between channels alone. If not, spatial audio refuses it."""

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
        array: MicrophoneArray | None = None,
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
        array: MicrophoneArray | None = None,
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
        array: MicrophoneArray | None = None,
    ) -> Any:
        """Draw the parameters and apply them, with the probability `p`. Nothing that is given is changed.

        Args:
            samples: A `Clip`, or an array or a tensor that is shaped (samples,) or (channels, samples).
            rng: The source of all random choices. By default they follow from PyTorch's global generator, or
                from that of `random` if PyTorch is not imported, and differ between workers, ranks and epochs.
            context: Other clips and banks to draw from. A recipe supplies it.
            sample_rate: Of an array, in hertz. It may also be the second argument.
            events: The array's labels, as tuples `(label, onset, offset)`, dicts with those keys, a dict of such
                columns, or `Event`s. Other keys are kept. Mixup's weight needs a fourth value or a key `weight`;
                without one, events that it has made 25 dB fainter or more are left out.
            targets: The array's labels, as values from 0 to 1 that are shaped (frames, classes). Each new frame
                takes the value that has moved to its centre.
            hop: Seconds from one frame of the targets to the next. By default they divide the audio evenly. A
                matrix with no more frames than classes may be transposed, so it needs `hop` or `classes`.
            classes: The label of each column of the targets. It is needed to mix in the events of a partner.
            array: The microphone array that recorded spatial audio, as in a recipe's `audio.array`. Events give
                their direction as an `Event.direction`, or under the keys `azimuth`, `elevation` and `distance`.

        Returns:
            For a clip, a clip whose labels are true to its audio, and whose `steps` record what was drawn.
            For an array, one of the same kind and shape; only a step that sets the duration, such as a crop,
            changes its length, and a stretched array is cut or filled with silence. With `events` or `targets`,
            a pair of the array and those labels, moved. If nothing changes, the input itself may be returned.

        Raises:
            SynthkitError: If an argument has the wrong type or an ambiguous layout, if the step cannot be
                applied to this audio, or if the result would have over 1,000,000,000 samples.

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
            return augmented_arrays(
                chain, samples, sample_rate, rng, context, events, targets, hop, classes, array
            )
        if sample_rate or hop or not (events is targets is classes is array is None):
            raise SynthkitError(
                f"{self.name}: a Clip has its own sample rate and labels, so do not pass them separately"
            )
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

    @property
    def _combination(self) -> "Combination | None":
        return self if isinstance(self, Combination) else None

    @property
    def _keeps_duration(self) -> bool:
        return type(self).duration_after is Transform.duration_after

    def _may_erase(self, drawn: Drawn) -> bool:
        return self.linear or type(self).apply is Transform.apply

    def _joined(self, drawn: Drawn, following: "Transform", its_drawn: Drawn) -> Drawn | None:
        """Parameters with which this step also does the one that follows, if it can."""
        return None

    def _unsuited_to(self, array: MicrophoneArray | None) -> str:
        """Why it cannot be applied to this array's audio, or to audio with no array. Empty if it can."""
        if not array or self.keeps_directions:
            return ""
        advice = "put it under a pool's `steps`, which change each sound before it gets its direction"
        if not is_built_in(type(self)):
            advice += ". If it treats all channels alike, give its class `keeps_directions = True`"
        return f"may damage the spatial image, so that the direction labels would be false; {advice}"

    def _check_duration(self, shortest: Seconds, key: Key) -> None:
        """Raise `SettingError` if the step cannot be applied to a clip that is so short."""

    def _uses(self, key: Key) -> list[BankUse]:
        """The recipe's banks that it draws from."""
        return []

    def _prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        """Find mistakes and fill caches, before any clip is made."""

    @cached_property
    def _chain(self) -> Chain:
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
