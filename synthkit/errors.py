"""The errors that mean the input is wrong, not the program."""

import os
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, get_args

if TYPE_CHECKING:
    from pydantic import ValidationError

Key = tuple[str | int, ...]
"""The place of a value in a recipe, such as `("scenes", "park", "events", 0)`."""


class SynthkitError(ValueError):
    """A mistake that the user can fix. The command line prints it without a traceback and exits 2."""


class SettingError(SynthkitError):
    """A recipe value that conflicts with the banks or with another value.

    `Recipe.locating_errors` turns the key into a file and a line.
    """

    def __init__(self, key: Key, cause: str) -> None:
        super().__init__(key, cause)
        self.key = key
        self.cause = cause

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.key))}: {self.cause}"


def first_problem(error: "ValidationError") -> str:
    """As `key.key: cause`, for data that has no lines to point to."""
    problem = error.errors()[0]
    place, cause = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    return f"{place}: {cause}" if place else cause


def some_of(items: Iterable[object], limit: int = 12, separator: str = ", ") -> str:
    """List the first few items for a message, and count the rest."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - limit} more"] if len(names) > limit else []
    return separator.join(names[:limit] + rest)


def shell_command(*words: object) -> str:
    """A command for a message, quoted so that it can be pasted into this system's shell."""
    from subprocess import list2cmdline

    return (shlex.join if os.name == "posix" else list2cmdline)(list(map(str, words)))


def nearest(name: object, valid: Iterable[str]) -> str | None:
    """The valid name that a slip of the hand could have made this one from."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(valid)}
    found = get_close_matches(str(name).lower(), by_lower_case, n=1)
    return by_lower_case[found[0]] if found else None


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that a name is unknown, and offer the nearest valid one."""
    names = sorted(valid)
    if meant := nearest(name, names):
        return f"unknown {kind} {name!r}; did you mean {meant!r}?"
    return f"unknown {kind} {name!r}; " + (f"choose from {some_of(names, 30)}" if names else "there are none")


def check_choice(kind: str, given: object, literal: object) -> None:
    """Refuse a value that is not among those of a `Literal` type."""
    if given not in get_args(literal):
        raise SynthkitError(unknown(kind, given, get_args(literal)))


def check_format_version(place: object, version: object, newest: int) -> None:
    """Refuse stored data that has no valid version, or that a later synthkit wrote."""
    if not isinstance(version, int) or version < 1:
        raise SynthkitError(
            f"{place}: has no format version, so it is damaged or was not written by synthkit"
        )
    if version > newest:
        raise SynthkitError(
            f"{place}: has format version {version}, but this synthkit reads only up to {newest}; upgrade synthkit"
        )
