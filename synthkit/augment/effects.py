"""Effects of other libraries, by name. A library is imported when it is first needed, not when a recipe is loaded."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from inspect import signature
from types import ModuleType
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, GetPydanticSchema, model_validator
from pydantic_core import core_schema

from synthkit.augment.base import Transform
from synthkit.augment.chain import Context
from synthkit.augment.randomness import seeded_globals
from synthkit.clip import Audio, to_samples
from synthkit.distributions import Distribution, as_distribution
from synthkit.errors import Key, SettingError, SynthkitError, unknown
from synthkit.formats.audio import fitted
from synthkit.plan import Drawn, Seconds
from synthkit.runtime.workers import Workers
from synthkit.settings import BadKeyError

Effect = Callable[[Audio, int], Any]

_PROBE: Seconds = 0.5
"""A latency of up to half of this is found."""
_CHANCE = 6.0
"""Standard deviations of the correlation of unrelated noises."""
_LIMITS = (0.001, 0.5, 0.999)
"""The fractions of its distributions at which an effect is tried before any work."""


def _as_parameter(value: Any) -> Any:
    if isinstance(value, Distribution | dict | tuple):
        return as_distribution(value)
    if isinstance(value, list):
        if any(isinstance(item, Distribution | dict | tuple | list) for item in value):
            raise ValueError("a list holds plain values; a distribution is written as {choice: [1, 2]}")
        return [_as_parameter(item) for item in value]
    if isinstance(value, float | np.floating):
        return as_distribution(value).at(0)
    # What a recipe file gives are subclasses, which a library's bindings may not take.
    for kind in (bool, int, str):
        if isinstance(value, kind):
            return kind(value)
    raise ValueError(f"must be a number, a distribution, text, true, false or a list, not {value!r:.60}")


_AS_WRITTEN = core_schema.plain_serializer_function_ser_schema(
    lambda value: (
        value.model_dump(mode="json", exclude_none=True) if isinstance(value, Distribution) else value
    )
)
_PLAIN = [{"type": kind} for kind in ("string", "boolean", "array")]
Parameter = Annotated[
    Any,
    GetPydanticSchema(
        lambda *_: core_schema.no_info_plain_validator_function(_as_parameter, serialization=_AS_WRITTEN),
        lambda *_: {"anyOf": [{"x-ref": "Value"}, *_PLAIN]},
    ),
]


def _probe(sample_rate: int) -> Audio:
    samples = max(to_samples(_PROBE, sample_rate), 4096)
    return np.random.default_rng(0).uniform(-0.25, 0.25, samples).astype(np.float32)


def latency(effect: Effect, sample_rate: int, channels: int) -> int:
    """The samples after which noise first comes out of an effect. It is 0 if the waveform does not come out at all."""
    from scipy import fft

    samples = len(probe := _probe(sample_rate))
    heard = np.atleast_2d(effect(np.tile(probe, (channels, 1)), sample_rate))[0, :samples]
    size = fft.next_fast_len(samples * 3 // 2, real=True)
    fits = np.abs(fft.irfft(fft.rfft(heard, size) * fft.rfft(probe, size).conj(), size)[: samples // 2])
    if not fits.max() > _CHANCE * np.linalg.norm(heard) * probe.std():
        return 0
    # The first strong arrival, since an echo may be stronger than the direct sound.
    lag = int((fits >= fits.max() / 2).argmax())
    while lag + 1 < len(fits) and fits[lag + 1] > fits[lag]:
        lag += 1
    return lag


class LibraryEffect(Transform):
    """An effect of the library that has this step's name."""

    _replaced: ClassVar[dict[str, str]]
    """Effects that cannot keep labels true, splits apart or data the same, and the steps that do their job."""

    effect: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9]*$", kw_only=False)]
    """The name of its class in the library."""
    parameters: dict[str, Parameter] = {}  # noqa: RUF012
    """Its arguments, under the library's names. A distribution is drawn from each time."""

    @model_validator(mode="after")
    def _keeps_the_promises(self) -> Self:
        if step := self._replaced.get(self.effect):
            cause = (
                f"{self.effect} is not supported, "
                "because it moves the sound in time, reads files or cannot be seeded"
            )
            raise BadKeyError("effect", f"{cause}; use the step `{step}`")
        if "p" in self.parameters:
            raise BadKeyError(("parameters", "p"), "belongs beside `effect`")
        return self

    @abstractmethod
    def _effects(self, library: ModuleType) -> dict[str, type]:
        """Those that a recipe may name."""

    @abstractmethod
    def _built(self, kind: type, parameters: dict[str, Any]) -> Effect:
        """A function of audio that is shaped (channels, samples), and of its sample rate."""

    @cached_property
    def _kind(self) -> type:
        try:
            library = import_module(self.name)
        except ImportError as error:
            raise SynthkitError(
                f"{self.name} cannot be imported ({error}). Run: pip install {self.name}"
            ) from None
        kinds = {name: kind for name, kind in self._effects(library).items() if name not in self._replaced}
        if self.effect not in kinds:
            raise SynthkitError(unknown(f"{self.name} effect", self.effect, kinds))
        return kinds[self.effect]

    def _parameters_at(self, fraction: Callable[[], float]) -> dict[str, Any]:
        def drawn(value: Distribution) -> float:
            return (int if value.whole_numbers else float)(value.at(fraction()))

        # In the order of their names, so that the order in a recipe does not matter.
        given = sorted(self.parameters.items())
        return {name: drawn(value) if isinstance(value, Distribution) else value for name, value in given}

    def draw(self, rng: np.random.Generator, context: Context) -> Drawn:
        return {"seed": int(rng.random() * 2**32), "parameters": self._parameters_at(rng.random)}

    def _prepare(self, key: Key, context: Context, sample_rate: int, workers: Workers) -> None:
        for fraction in _LIMITS:
            drawn = {"seed": 0, "parameters": self._parameters_at(lambda: fraction)}  # noqa: B023
            try:
                effect = self._seeded(drawn)
                if not np.array_equal(*(effect(_probe(sample_rate)[None], sample_rate) for _ in range(2))):
                    raise SynthkitError(
                        f"{self.name}.{self.effect} gives different audio on each call, even with the same seed"
                    )
            except SynthkitError as error:
                raise SettingError(key, str(error)) from None

    def _seeded(self, drawn: Drawn) -> Effect:
        """The effect, which draws the same in each call."""
        kind = self._kind

        def effect(audio: Audio, sample_rate: int) -> Audio:
            try:
                with seeded_globals(drawn["seed"]):
                    return np.atleast_2d(self._built(kind, drawn["parameters"])(audio, sample_rate))
            except Exception as error:
                cause = " ".join(str(error).split())[:600] or type(error).__name__
                raise SynthkitError(
                    f"{self.name}.{self.effect} fails with {drawn['parameters']}: {cause}"
                ) from error

        return effect

    def process(self, audio: Audio, sample_rate: int, drawn: Drawn) -> Audio:
        effect, (channels, samples) = self._seeded(drawn), audio.shape
        lag = latency(effect, sample_rate, channels)
        # Libraries take the shorter axis for the channels.
        padded = fitted(audio.copy(), max(samples + lag, channels + 1))
        return fitted(effect(padded, sample_rate)[:, lag:], samples)


class Audiomentations(LibraryEffect):
    """A transform of audiomentations, which must be installed. It is seeded, and its latency is removed.

    Where the transform takes `min_x` and `max_x`, the parameter `x` sets both.

    Example:
        >>> step = sk.augment.Audiomentations("BitCrush", parameters={"bit_depth": {"integers": [5, 10]}})
        >>> step.draw(np.random.default_rng(0), sk.augment.Context())["parameters"]
        {'bit_depth': 6}
    """

    _replaced: ClassVar[dict[str, str]] = {
        "AddBackgroundNoise": "recorded_noise",
        "AddShortNoises": "recorded_noise",
        "AdjustDuration": "crop",
        "ApplyImpulseResponse": "reverb",
        "Padding": "silence",
        "RepeatPart": "splice",
        "Resample": "speed",
        "RoomSimulator": "reverb",
        "Shift": "shift",
        "TimeStretch": "time_stretch",
        "Trim": "crop",
    }

    def _effects(self, library: ModuleType) -> dict[str, type]:
        base = library.core.transforms_interface.BaseWaveformTransform
        kinds = vars(library).items()
        return {name: kind for name, kind in kinds if isinstance(kind, type) and issubclass(kind, base)}

    @cached_property
    def _arguments(self) -> set[str]:
        return set(signature(self._kind).parameters) - {"p"}

    def _built(self, kind: type, parameters: dict[str, Any]) -> Effect:
        arguments: dict[str, Any] = {}
        for name, value in parameters.items():
            names = {name} & self._arguments or {f"min_{name}", f"max_{name}"}
            if not names <= self._arguments:
                raise ValueError(unknown("parameter", name, sorted(self._arguments)))
            arguments |= dict.fromkeys(names, value)
        transform = kind(**arguments, p=1.0)
        return lambda audio, sample_rate: transform(audio[0] if len(audio) == 1 else audio, sample_rate)


class Pedalboard(LibraryEffect):
    """A built-in effect of pedalboard, which must be installed and is under the GPL. Its latency is removed.

    Example:
        >>> step = sk.augment.Pedalboard("Chorus", parameters={"rate_hz": (0.5, 2), "mix": 0.5})
        >>> sorted(step.draw(np.random.default_rng(0), sk.augment.Context())["parameters"])
        ['mix', 'rate_hz']
    """

    _replaced: ClassVar[dict[str, str]] = {"Convolution": "reverb"}

    def _effects(self, library: ModuleType) -> dict[str, type]:
        # An external plugin is a program of the user's, which a recipe must never start.
        barred = library.ExternalPlugin, library.PluginContainer
        kinds = ((name, kind) for name, kind in vars(library).items() if isinstance(kind, type))
        return {
            name: kind
            for name, kind in kinds
            if library.Plugin in kind.__mro__[1:] and not issubclass(kind, barred) and name[0] != "_"
        }

    def _built(self, kind: type, parameters: dict[str, Any]) -> Effect:
        def member(name: str, value: Any) -> Any:
            """`mode: HPF12` stands for `LadderFilter.Mode.HPF12`."""
            members = getattr(getattr(kind, name.title(), None), "__members__", None)
            if members and value not in list(members):
                raise ValueError(unknown(name, value, members))
            return members[value] if members else value

        effect: Effect = kind(**{name: member(name, value) for name, value in parameters.items()})
        return effect
