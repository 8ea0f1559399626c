"""Pydantic's findings, in a recipe's terms."""

import re
from collections.abc import Iterator, Sequence

from pydantic_core import ErrorDetails

from synthkit.errors import Key, nearest, unknown
from synthkit.settings import BadKeyError, Refused, UnknownKey

_WORDS = {
    "missing": "is required",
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
        return key, unknown("value", given, _choices(context["expected"]))
    if error["type"] == "missing" and isinstance(key[-1], int):
        return key[:-1], f"the list {list(given)} is too short"
    cause = _WORDS.get(
        error["type"], error["msg"].replace("Input should", "must").replace("Tuple should", "must")
    )
    shown = "nothing" if given is None else repr(given)[:60]
    return key, cause if isinstance(given, dict | list) else f"{cause}, not {shown}"


def _choices(expected: str) -> list[str]:
    """From Pydantic's wording, such as `16, 24 or 'float'`."""
    return [quoted or number for quoted, number in re.findall(r"'([^']*)'|(-?[\d.]+)", expected)]
