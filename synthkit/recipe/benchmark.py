"""The recipe's `benchmark` section."""

import json
import math
import os
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_serializer, model_validator

from synthkit.errors import unknown
from synthkit.settings import BadKeyError, Name, Refused, Settings, Written, as_path, as_text

MOST_CONDITIONS = 1000
SYNTHETIC = "synthetic"
"""Among a factor's `recordings`, it stands for the recipe's own clips."""
_PATH_KEY = re.compile(
    r"\b(path|table|annotations|manifest|cooccurrence|file|start_from|recordings\..+\.(audio|labels|reviewed))$"
)
_NOT_CHANGED = {"test": ("benchmark", "train", "recordings"), "train": ("benchmark",)}


def _with_nulls(value: Any) -> Any:
    """Merging over another recipe marks a `null` that removes nothing. Here it is a value like any other."""
    if isinstance(value, dict):
        return {key: _with_nulls(each) for key, each in value.items()}
    return None if isinstance(value, Refused) else value


def plain(value: Any, key: str = "") -> Any:
    """As JSON's types, which know no folder, so with the paths made absolute. `key` is the value's own."""
    if isinstance(value, dict):
        return {str(name): plain(each, f"{key}.{name}") for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each, key) for each in value]
    if isinstance(value, Written) and _PATH_KEY.search(key) and os.path.exists(as_path(value)):  # noqa: PTH110
        return str(as_path(value))
    return json.loads(json.dumps(value, default=str))


Setting = Annotated[Any, AfterValidator(_with_nulls)]
"""Kept as it was written, so that a path in it stays relative to its own file."""


def _name_of(value: Any) -> str:
    return as_text(value) if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")


class Factor(Settings):
    """One thing that a benchmark varies. Keys are written as for `--set`, and `*` stands for every entry at its
    level."""

    changes: Literal["test", "train"] = "test"
    """Whether the factor changes the test clips or the training."""
    key: Name | None = None
    """The recipe key that is set to each of `values` in turn, such as `scenes.*.events.*.snr`."""
    values: Annotated[tuple[Setting, ...], Field(min_length=1)] | None = None
    """The values of `key`. Each value is one condition."""
    conditions: Annotated[dict[Name, dict[Name, Setting]], Field(min_length=1)] | None = None
    """Instead of `key` and `values`, the name of each condition with the settings that it changes."""
    recordings: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    """Instead of `key` or `conditions`, names from the recipe's `recordings`. Each is one condition, and
    `synthetic` stands for the recipe's own clips."""
    cross: Annotated[tuple[Name, ...], Field(min_length=2)] | None = None
    """Instead of conditions of its own, the names of other factors. Every combination of their conditions is
    tested."""
    given: dict[Name, Setting] = Field(default_factory=dict)
    """Settings that apply in all the conditions of this factor."""
    baseline: Name | None = None
    """The condition that the others are compared with. By default the first."""

    @property
    def levels(self) -> dict[str, dict[str, Any]]:
        """The overrides of each condition, by its name."""
        if self.recordings:
            return dict.fromkeys(self.recordings, self.given)
        own = self.conditions or {_name_of(value): {str(self.key): value} for value in self.values or ()}
        return {name: self.given | overrides for name, overrides in own.items()}

    @model_serializer
    def _as_data(self) -> dict[str, Any]:
        keys = {"values": self.key or ""}
        return {name: plain(value, keys.get(name, "")) for name, value in self if value is not None}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("key", "conditions", "recordings", "cross")
        self.require_with("values", "key")
        self.require_with("key", "values")
        if self.cross and (self.given or self.baseline):
            raise BadKeyError("cross", "takes `given` and `baseline` from the factors that it crosses")
        if len(self.levels) < len(self.values or self.recordings or ()):
            raise BadKeyError("values" if self.values else "recordings", "lists a value twice")
        if self.recordings and self.changes == "train":
            raise BadKeyError("recordings", "are test conditions; `cross` them with a factor of the training")
        if self.baseline and self.baseline not in self.levels:
            raise BadKeyError("baseline", unknown("condition", self.baseline, self.levels))
        for key in (key for overrides in self.levels.values() for key in overrides):
            if key.partition(".")[0] in _NOT_CHANGED[self.changes]:
                advice = "; say `changes: train`" * (not key.startswith("benchmark"))
                raise ValueError(f"a {self.changes} condition cannot change `{key}`{advice}")
        return self


class BenchmarkSettings(Settings):
    """The conditions that `synthkit benchmark` compares. No other command reads it."""

    factors: Annotated[dict[Name, Factor], Field(min_length=1)]
    """The things to vary, each under a name of your choice. One factor is varied at a time, and all other settings
    stay as in the recipe."""
    seeds: Annotated[tuple[int, ...], Field(min_length=1, max_length=100)] = (0,)
    """One model is trained for each of these numbers, which is added to the recipe's `seed`. The test clips stay
    the same."""
    split: Name = "test"
    """The split that is scored."""
    figures: Literal["pdf", "svg"] | None = None
    """Also write each chart as a file of this format, for a paper. By default, only the LaTeX tables are written."""

    def parts_of(self, factor: str) -> Iterable[Factor]:
        """The factors that it crosses, or itself."""
        return [self.factors[name] for name in self.factors[factor].cross or [factor]]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise BadKeyError("seeds", "lists a seed twice")
        simple = [name for name, factor in self.factors.items() if not factor.cross]
        for name, factor in self.factors.items():
            for part in factor.cross or ():
                if part not in simple:
                    raise BadKeyError(("factors", name, "cross"), unknown("factor to cross", part, simple))
        count = sum(math.prod(len(part.levels) for part in self.parts_of(name)) for name in self.factors)
        if count > MOST_CONDITIONS:
            raise BadKeyError("factors", f"make {count:,} conditions, but the limit is {MOST_CONDITIONS:,}")
        return self
