"""The base of everything that a recipe can say."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from synthkit.errors import Key, SynthkitError, unknown

_LARGEST = 1e12
"""No setting is this large, and sums and products of such numbers stay finite."""


@dataclass(frozen=True)
class Refused:
    """Stands for a value that no setting takes, so that it is reported together with all other mistakes."""

    cause: str

    def __str__(self) -> str:
        return self.cause


@dataclass(frozen=True)
class UnknownKey(Refused):
    """Its `cause` is the key. Looking for the nearest name is slow, so it waits until the mistake is shown."""

    valid: Collection[str]

    def __str__(self) -> str:
        return unknown("key", self.cause, self.valid)


ALL_MISTAKES = "all mistakes"
"""As the context of a validation, goes on past an unknown key."""
REMOVED = Refused("there is no such entry to remove")
"""What `null` leaves of a key that was not there."""


def _wants_a_number(annotation: Any) -> bool:
    """Pydantic would read `fade: true` as one second."""
    parts = get_args(annotation)
    return annotation in (int, float) or (bool not in parts and any(map(_wants_a_number, parts)))


class Settings(BaseModel):
    """Validated, immutable data, in which an unknown key is an error.

    The docstring under a field describes it in the JSON Schema and the reference.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_default=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _screen_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        screened, fields = {}, cls.model_fields
        for key, value in data.items():
            if key not in fields:
                forbidden = cls.model_config["extra"] == "forbid"
                screened[key] = UnknownKey(key, fields) if forbidden else value
            elif isinstance(value, bool) and _wants_a_number(fields[key].annotation):
                screened[key] = Refused(f"must be a number, not {str(value).lower()}")
            elif not (isinstance(value, Refused) and value == REMOVED):
                screened[key] = value
        for key, value in screened.items() if info.context != ALL_MISTAKES else ():
            if isinstance(value, Refused):
                raise BadKeyError(key, str(value))
        return screened

    @field_validator("*")
    @classmethod
    def _fits_64_bits(cls, value: Any) -> Any:
        """No larger whole number can be stored as JSON, or handed to NumPy."""
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, int) and not -(2**63) <= each < 2**64:
                raise ValueError(f"must fit in 64 bits, and so lie from {-(2**63)} to {2**64 - 1}")
        return value

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Without the cached properties, which Pydantic would copy though they follow from the old values."""
        for key in update or ():
            if key not in type(self).model_fields and self.model_config["extra"] == "forbid":
                raise SynthkitError(unknown("key", key, type(self).model_fields))
        copy = super().model_copy(update=update, deep=deep)
        for name in vars(copy).keys() - type(self).model_fields.keys():
            del vars(copy)[name]
        return copy

    def require_with(self, needed: str, *dependants: str) -> None:
        for key in dependants:
            if getattr(self, key) and not getattr(self, needed):
                raise BadKeyError(key, f"has no meaning without `{needed}`")

    def require_one_of(self, *keys: str) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) > 1:
            raise BadKeyError(given[1], f"cannot be given together with `{given[0]}`")
        if not given:
            raise ValueError(f"needs one of {', '.join(f'`{key}`' for key in keys)}")


class BadKeyError(ValueError):
    """Raised by a validator to blame one key of the mapping that it checks."""

    def __init__(self, key: str | Key, cause: str) -> None:
        super().__init__(cause)
        self.key = key if isinstance(key, tuple) else (key,)


class Written:
    """Mixed into the text and numbers of a recipe file, which mean more than their value."""

    text: str
    """As typed, so that a class named 007 is not 7."""
    folder: Path
    """Of the file, against which a relative path is resolved."""


def as_text(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"put quotes around a name such as {str(value).lower()}")
    text = value.text if isinstance(value, Written) else value
    return unicodedata.normalize("NFC", text) if isinstance(text, str) else text


def at_home(path: str | Path) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, it lets `~x` be a file's name if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def as_path(value: Any) -> Any:
    return value.folder / at_home(value.text.replace("\\", "/")) if isinstance(value, Written) else value


def _absolute(path: Path) -> Path:
    """A linked file keeps its own name and folder, which say what it is and where its audio lies."""
    path = at_home(path)
    if os.path.isfile(path):  # noqa: PTH113 - never raises
        return Path(os.path.realpath(path.parent)) / path.name
    return Path(os.path.realpath(path))


def as_list(value: Any) -> Any:
    """Let one item stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _as_weights(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    if not all(isinstance(item, str | int | float) for item in as_list(value)):
        raise ValueError("must be a list, or a mapping to weights")
    return dict(Counter(map(as_text, as_list(value))))


def _some_weight(weights: dict[Any, float]) -> dict[Any, float]:
    if not any(weights.values()):
        raise ValueError("needs at least one entry, with a weight above 0")
    return weights


def _moderate(number: float) -> float:
    if number > _LARGEST:
        raise ValueError(f"must be at most {_LARGEST:g}, not {number:g}")
    return number


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"the range {list(bounds)} must go from low to high")
    return bounds


def _wide(band: tuple[float, float]) -> tuple[float, float]:
    if band[0] == band[1]:
        raise ValueError(f"the band {list(band)} is empty")
    return band


Item = TypeVar("Item")

Ordered = AfterValidator(_ordered)
Name = Annotated[str, Field(min_length=1, max_length=200), BeforeValidator(as_text)]
Positive = Annotated[float, Field(gt=0), AfterValidator(_moderate)]
Weight = Annotated[float, Field(ge=0), AfterValidator(_moderate)]
Probability = Annotated[float, Field(ge=0, le=1)]
BandSetting = Annotated[tuple[Weight, Weight], Ordered, AfterValidator(_wide)]
PathSetting = Annotated[Path, BeforeValidator(as_path), AfterValidator(_absolute)]
"""In a recipe file, relative to that file."""


class _AlsoAs:
    """Adds the shorthands that a setting's validator accepts to its JSON Schema."""

    def __init__(self, shorthands: Callable[[dict[str, Any]], list[dict[str, Any]]]) -> None:
        self._shorthands = shorthands

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        full = handler(schema)
        return {"anyOf": [full, *self._shorthands(full)]}


def also_as(*shorthands: dict[str, Any]) -> _AlsoAs:
    return _AlsoAs(lambda _: list(shorthands))


_SCALAR = {"type": ["string", "number"]}
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(as_list), _AlsoAs(lambda full: [full["items"]])]
Weights = Annotated[
    dict[Item, Weight],
    BeforeValidator(_as_weights),
    AfterValidator(_some_weight),
    also_as(_SCALAR, {"type": "array", "items": _SCALAR}),
]
"""A mapping to weights, or a list, in which each entry weighs 1."""
