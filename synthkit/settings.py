"""The base of everything that a recipe can say, and the words for mistakes in it."""

import ast
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from inspect import Parameter, Signature, cleandoc, getsource
from itertools import pairwise, starmap
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from synthkit.errors import Key, SynthkitError, nearest, unknown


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


def field_descriptions(model: type) -> dict[str, str]:
    """The docstring under each field. Pydantic's `use_attribute_docstrings` would double the time of an import."""
    owners = (owner for owner in reversed(model.__mro__) if issubclass(owner, Settings))
    return {name: text for owner in owners for name, text in _own_descriptions(owner).items()}


@cache
def _own_descriptions(owner: type) -> dict[str, str]:
    found = {}
    with suppress(OSError, TypeError):  # a class typed at a prompt has no source
        for pair in pairwise(ast.iter_child_nodes(ast.parse(dedent(getsource(owner))).body[0])):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = cleandoc(text)
    return found


def _parameter(name: str, field: FieldInfo) -> Parameter:
    kind = Parameter.POSITIONAL_OR_KEYWORD if field.kw_only is False else Parameter.KEYWORD_ONLY
    default = Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
    # This drops the validators from the type.
    types = get_type_hints(SimpleNamespace(__annotations__={name: field.annotation}))
    return Parameter(name, kind, default=default, annotation=types[name])


if TYPE_CHECKING:
    # Type checkers and editors take the parameters from the fields, if they see Pydantic's own metaclass.
    from pydantic._internal._model_construction import ModelMetaclass as _SettingsType
else:

    class _SettingsType(type(BaseModel)):
        """Makes a class of settings look and fail like a plain class. Its help is worked out only on demand.

        A field with `kw_only=False` may be given by position.
        """

        def __call__(cls, *values, **settings):
            if values and cls.__init__ is BaseModel.__init__:
                fields = cls.model_fields
                names = [name for name, field in fields.items() if field.kw_only is False]
                if len(values) > len(names) or names[0] in settings:
                    raise SynthkitError(f"{cls.__name__}: give settings by name, from {', '.join(fields)}")
                values, settings = (), settings | dict(zip(names, values, strict=False))
            try:
                return super().__call__(*values, **settings)
            except ValidationError as error:
                key, cause = next(mistakes_in(error.errors()))
                place = ".".join(map(str, [cls.__name__, *key]))
                raise SynthkitError(f"{place}: {cause}") from None

        def _signature(cls):
            parameters = starmap(_parameter, cls.model_fields.items())
            return Signature(sorted(parameters, key=lambda parameter: parameter.kind))

        # Pydantic assigns a signature too, but not before the class is first used.
        __signature__ = property(_signature, lambda cls, signature: None)

        @property
        def __doc__(cls):
            text, about = cleandoc(vars(cls)["__doc__"] or ""), field_descriptions(cls)
            lines = [f"    {name}: {' '.join(about.get(name, '').split())}" for name in cls.model_fields]
            if not lines or "Args:" in text:
                return text
            summary, *sections = re.split(r"\n\n(?=Raises:|Example:)", text)
            return "\n\n".join([summary, "\n".join(["Args:", *lines]), *sections])

        def __dir__(cls):
            """Without Pydantic's many methods, which would bury the class's own in `help`."""
            inherited = vars(BaseModel)
            return [name for name in super().__dir__() if name not in inherited and "pydantic" not in name]


class Settings(BaseModel, metaclass=_SettingsType):
    """Validated, immutable data, in which an unknown key is an error.

    The docstring under a field describes it in `help`, the JSON Schema and the reference. A constructor raises
    `SynthkitError`. `model_validate` raises Pydantic's error, which `mistakes_in` puts into plain words.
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


REQUIRED = "is required"
_WORDS = {
    "missing": REQUIRED,
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list",
    "path_type": "must be a path",
    "string_type": "must be text",
    "float_parsing": "must be a number",
    "float_type": "must be a number",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "int_from_float": "must be a whole number",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
}


def mistakes_in(errors: Sequence[ErrorDetails]) -> Iterator[tuple[Key, str]]:
    """Each mistake once, without the findings that only follow from another."""
    holding_mistakes = {error["loc"][:depth] for error in errors for depth in range(len(error["loc"]))}
    for error in errors:
        key, given = error["loc"], error["input"]
        if error["type"] == "too_short" and key in holding_mistakes:
            continue
        if error["type"] == "missing" and isinstance(given, dict):
            slips = (each for each in given.values() if isinstance(each, UnknownKey))
            if any(nearest(slip.cause, slip.valid) == key[-1] for slip in slips):
                continue
        yield described(error)


def described(error: ErrorDetails) -> tuple[Key, str]:
    """The key to blame, and the cause."""
    key, given, context = error["loc"], error["input"], error.get("ctx", {})
    key = tuple(part for part in key if part != "[key]")
    if isinstance(given, UnknownKey):
        return key, unknown("key", given.cause, [*given.valid, *(["extends"] if len(key) == 1 else [])])
    if isinstance(given, Refused):
        return key, given.cause
    if error["type"] == "too_long" and isinstance(given, list):
        return key, f"takes {context['max_length']} values, not {len(given)}"
    if error["type"] == "too_short" and not given:
        return key, "must not be empty"
    if error["type"] == "value_error":
        cause = context["error"]
        return (*key, *cause.key) if isinstance(cause, BadKeyError) else key, str(cause)
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'|(-?[\d.]+)", context["expected"])  # as in "16, 24 or 'float'"
        return key, unknown("value", given, [quoted or number for quoted, number in choices])
    if error["type"] == "missing" and isinstance(key[-1], int):
        return key[:-1], f"the list {list(given)} is too short"
    reworded = error["msg"].replace("Input should", "must").replace("Tuple should", "must")
    cause = _WORDS.get(error["type"], reworded)
    shown = "nothing" if given is None else repr(given)[:60]
    return key, cause if isinstance(given, dict | list) else f"{cause}, not {shown}"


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


def _rule(holds: Callable[[Any], bool], cause: str) -> AfterValidator:
    """Refuses a value of which `holds` is false. `cause` is formatted with that value."""

    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(cause.format(value))
        return value

    return AfterValidator(check)


Ordered = _rule(lambda ends: ends[0] <= ends[1], "the range [{0[0]}, {0[1]}] must go from low to high")
_Wide = _rule(lambda band: band[0] != band[1], "the band [{0[0]}, {0[1]}] is empty")
# No setting is this large, and sums and products of such numbers stay finite.
_Moderate = _rule(lambda number: number <= 1e12, "must be at most 1e+12, not {:g}")
_SomeWeight = _rule(lambda weights: any(weights.values()), "needs at least one entry, with a weight above 0")

Item = TypeVar("Item")
Name = Annotated[str, Field(min_length=1, max_length=200), BeforeValidator(as_text)]
Positive = Annotated[float, Field(gt=0), _Moderate]
Weight = Annotated[float, Field(ge=0), _Moderate]
Probability = Annotated[float, Field(ge=0, le=1)]
BandSetting = Annotated[tuple[Weight, Weight], Ordered, _Wide]
PathSetting = Annotated[Path, BeforeValidator(as_path), AfterValidator(_absolute)]
"""In a recipe file, relative to that file."""


def also_as(*shorthands: dict[str, Any]) -> GetPydanticSchema:
    """Adds the shorthands that a setting's validator accepts to its JSON Schema."""
    return GetPydanticSchema(None, lambda schema, handler: {"anyOf": [handler(schema), *shorthands]})


def _or_one_item(schema: Any, handler: Any) -> dict[str, Any]:
    return {"anyOf": [items := handler(schema), items["items"]]}


_SCALAR = {"type": ["string", "number"]}
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(as_list), GetPydanticSchema(None, _or_one_item)]
_AS_A_LIST = also_as(_SCALAR, {"type": "array", "items": _SCALAR})
Weights = Annotated[dict[Item, Weight], BeforeValidator(_as_weights), _SomeWeight, _AS_A_LIST]
"""A mapping to weights, or a list, in which each entry weighs 1."""
