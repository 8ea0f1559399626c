"""The kinds of a thing, by name: ours, those that a program registers, and those of installed packages."""

from collections.abc import Iterator, MutableMapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from synthkit.errors import SynthkitError, unknown

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Kind = TypeVar("Kind")
Class = TypeVar("Class", bound=type[Any])


def is_built_in(class_or_function: object) -> bool:
    return class_or_function.__module__.startswith("synthkit.")


class Registry(MutableMapping[str, type[Kind]]):
    """Classes by their attribute `name`, in the order in which they were registered.

    An installed package adds a class by an entry point with that name. It is imported when it is first asked for.

    Args:
        noun: What messages call one of them, such as "transform".
        group: The group of entry points, such as "synthkit.transforms".
    """

    def __init__(self, noun: str, group: str) -> None:
        self.noun, self.group = noun, group
        self._classes: dict[str, type[Kind]] = {}

    def register(self, kind: Class) -> Class:
        """Add a class, and return it, so that this serves as a decorator.

        Raises:
            SynthkitError: If the class has no `name`, or the name of a built-in one.
        """
        if not isinstance(kind, type) or not isinstance(name := getattr(kind, "name", None), str):
            raise SynthkitError(f"a {self.noun} must be a class with a `name`, and {kind!r} is not")
        self[name] = kind
        return kind

    def named(self, name: object) -> type[Kind]:
        """The class of that name. Raises `SynthkitError`, with the nearest name, if there is none."""
        if not isinstance(name, str) or name not in self:
            raise SynthkitError(unknown(self.noun, name, self))
        return self[name]

    @cached_property
    def _installed(self) -> dict[str, "EntryPoint"]:
        # Looking through the installed packages is slow, so a built-in name never does.
        from importlib.metadata import entry_points

        return {each.name: each for each in entry_points(group=self.group)}

    def __getitem__(self, name: str) -> type[Kind]:
        if name not in self._classes:
            entry = self._installed[name]
            try:
                self.register(entry.load())
            except Exception as error:
                raise SynthkitError(f"the {self.noun} {entry.value} cannot be loaded: {error!r}") from error
            if name not in self._classes:
                raise SynthkitError(
                    f"the {self.noun} {entry.value} must have its entry point's name, {name!r}"
                )
        return self._classes[name]

    def __setitem__(self, name: str, kind: type[Kind]) -> None:
        if (taken := self._classes.get(name, kind)) is not kind and is_built_in(taken):
            raise SynthkitError(f"the name {name!r} belongs to a built-in {self.noun}; rename the class")
        self._classes[name] = kind

    def __delitem__(self, name: str) -> None:
        del self._classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._classes, **self._installed})

    def __len__(self) -> int:
        return len({*self._classes, *self._installed})
