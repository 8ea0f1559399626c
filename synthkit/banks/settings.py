"""What a recipe says about a bank, and about the part of one that a scene uses."""

import re
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from synthkit.errors import Key, unknown
from synthkit.formats.columns import ColumnMap
from synthkit.settings import (
    BadKeyError,
    Name,
    OneOrMore,
    PathSetting,
    Settings,
    Weight,
    Weights,
    also_as,
    as_path,
    as_text,
)


def _usable_columns(given: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    ColumnMap(given)
    return given


ColumnsSetting = Annotated[dict[str, OneOrMore[Name]], AfterValidator(_usable_columns)]


Role = Literal["events", "phrases", "windows", "decoys", "backgrounds", "rooms"]
Evidence = Literal["names", "columns", "audio"]
"""What can show, without the recipe saying so, that two files come from one recording."""
Where = dict[Name, OneOrMore[Name]]
FilePattern = Annotated[str, Field(min_length=1), BeforeValidator(as_text)]
_METHODS = ("auto", "time", "shared")


def _in_order(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError("must be [start, end] in seconds, with the end after the start")
    return span


Avoided = dict[FilePattern, tuple[Annotated[tuple[Weight, Weight], AfterValidator(_in_order)], ...]]


class SplitSettings(Settings):
    """How a bank is divided. With a column, each further key is a split, and lists its values."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, OneOrMore[Name]] = Field(init=False)

    by: Name = "auto"
    """`auto`, `time`, `shared`, a column of the table, or `folder` for the folders just under `path`."""
    rotate: int = 0
    """Cross-validation: move every fold this many places on. For `auto`, the folds are fifths."""
    fractions: dict[Name, Weight] | None = None
    """For `auto` and `time`, each split's share. By default 0.2 each, and the rest for `train`."""
    pin: dict[Name, OneOrMore[FilePattern]] = Field(default_factory=dict)
    """For `auto`, the files, folders or patterns that must go to each split, with their groups."""
    official: dict[Name, OneOrMore[FilePattern]] = Field(default_factory=dict)
    """Like `pin`, but such a split takes no other files. If the bank has none of these, it takes its share."""

    @property
    def folds(self) -> dict[str, tuple[str, ...]]:
        return self.__pydantic_extra__

    @model_validator(mode="after")
    def _keys_suit_the_method(self) -> Self:
        if self.by in _METHODS:
            for key in self.folds:
                cause = unknown("key", key, type(self).model_fields)
                raise BadKeyError(key, f"{cause} (or set `by: COLUMN`)")
        elif not self.folds:
            raise ValueError(f"list each split's values of {self.by!r}, as in `train: [1, 2], test: [3]`")
        suited = {"auto": {"rotate", "fractions", "pin", "official"}, "time": {"fractions"}, "shared": set()}
        for key in sorted(suited["auto"] - suited.get(self.by, {"rotate"})):
            if getattr(self, key):
                raise BadKeyError(key, f"has no meaning for a split by {self.by}")
        if self.fractions and not any(self.fractions.values()):
            raise BadKeyError("fractions", "needs a share above 0")
        return self


def _split_method(value: Any) -> Any:
    if isinstance(value, str) and value not in _METHODS:
        raise ValueError(f"{unknown('way to split', value, _METHODS)} (or {{by: COLUMN, train: [...], ...}})")
    return {"by": value} if isinstance(value, str) else value


def _regular_expression(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


class GroupSettings(Settings):
    """What makes recordings too alike to be in different splits: a site, a night, a speaker."""

    column: Name | None = None
    """A column of the table, `folder` (just under `path`) or `parent` (the file's own folder)."""
    pattern: Annotated[Name, AfterValidator(_regular_expression)] | None = None
    """A regular expression to find in the file's name; its first parentheses, if any, give the group.
    Where it matches without using them, the file has no group."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        self.require_one_of("column", "pattern")
        return self


def _group_column(value: Any) -> Any:
    return {"column": value} if isinstance(value, str) else value


def _manifest(value: Any) -> Any:
    return str(as_path(value)) if isinstance(value, str) and value.endswith(".json") else value


class BankSettings(Settings):
    """A pool of labelled recordings."""

    path: PathSetting | None = None
    """A folder of audio files, in folders named by label; or one file. By default, the table's folder."""
    manifest: Annotated[str, BeforeValidator(_manifest)] | None = None
    """Instead of `path`: a bank from `synthkit fetch`, by name or by its `.json` manifest."""
    starter: Literal["events", "ambiences", "distractors", "textures"] | None = None
    """Instead of `path`: part of the synthetic starter bank. `distractors` and `textures` imitate no real sound."""
    table: PathSetting | None = None
    """A table with the columns `path` and `label`, and any others. With `onset` and `offset`, of regions."""
    annotations: PathSetting | None = None
    """A label table or a folder of label files. Events are its regions, and backgrounds avoid them."""
    reviewed: Literal["all"] | PathSetting | None = None
    """The spans in which every target is labelled, in any form of strong labels, or `all`. Backgrounds and decoys
    come only from these. By default, a recording's labelled stretch, or all of it if its label file is empty."""
    columns: ColumnsSetting = Field(default_factory=dict)
    """What the columns of the table and of the label files hold, as in `{path: recording, ignore: [site]}`."""
    label_column: Name = "label"
    """The table's column that holds the label."""
    label_depth: Annotated[int, Field(ge=1)] | None = None
    """Which folder names the label: 1 is just under `path`. By default, the outermost that holds audio."""
    rename: dict[Name, Name] = Field(default_factory=dict)
    """New names for labels. Giving several the same name merges them."""
    where: Where = Field(default_factory=dict)
    """Keep only the rows in which each of these columns has one of the listed values."""
    include: OneOrMore[FilePattern] = ()
    """The only files to use, written as for `exclude`. By default all."""
    exclude: OneOrMore[FilePattern] = ()
    """Files to leave out, as paths, folders or patterns such as `dog/old_*`."""
    avoid: Avoided = Field(default_factory=dict)
    """Spans that no clip may use, in seconds and by file, as in `{night1.wav: [[60, 95]]}`."""
    phrase_gap: Weight = 0.5
    """Seconds. Annotations with no longer pause between them are one phrase, for pools with `unit: phrase`."""
    unusable: Literal["error", "skip"] = "error"
    """What to do about empty, damaged or silent files. Skipped ones are counted and named."""
    overlaps: Literal["skip", "label"] = "skip"
    """For a region that another overlaps, or a file with several labels: leave it out, or label both sounds."""
    group: Annotated[GroupSettings, BeforeValidator(_group_column), also_as({"type": "string"})] | None = None
    """A column, or `{pattern: ...}`. By default the column `group` or `recording`, if there is one."""
    ungroup: dict[Evidence, OneOrMore[FilePattern]] = Field(default_factory=dict)
    """Files that are separate recordings though their `names`, `columns` or `audio` suggest one; "*" is all."""
    split: Annotated[SplitSettings, BeforeValidator(_split_method), also_as({"enum": list(_METHODS)})] = (
        Field(default_factory=SplitSettings)
    )
    """`auto`, `time`, `shared`, or `{by: COLUMN, train: [...], ...}`."""
    how_to_get: str | None = None
    """Shown when the folder is missing."""

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if self.table is None or self.manifest or self.starter:
            self.require_one_of("path", "manifest", "starter")
        return self


class Selection(Settings):
    """The part of a bank that something draws from."""

    labels_key: ClassVar[str] = "labels"
    """The key to blame for a label that the bank lacks."""

    bank: Name | None = None
    """The bank's name under `banks`."""
    labels: Weights[Name] | None = None
    """The bank's labels to use, as a list or a mapping to weights. By default all, equally."""
    where: Where = Field(default_factory=dict)
    """Keep only the rows in which each of these columns has one of the listed values."""
    files: OneOrMore[FilePattern] | None = None
    """The only files of the bank to use, as paths, folders or patterns such as `dog/bark_*`. By default all."""


class CooccurringSelection(Selection):
    labels_key: ClassVar[str] = "cooccurrence"


class BankUse(NamedTuple):
    """A selection, what it is for, and where the recipe names it."""

    selection: Selection
    role: Role
    key: Key
