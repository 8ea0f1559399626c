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
    """How a bank is divided between the splits. No recording is put in two splits, across all the banks of a
    recipe.

    To divide by a column, add one key for each split and list its values, as in `{by: fold, train: [1, 2, 3],
    validate: 4, test: 5}`. Values that no split lists are left out.

    It is an error if a split lacks a class, or if the column puts one `group` or identical files in two splits.
    Published folds sometimes divide a recording that only file names, source columns or the audio show to be one.
    Then `test` keeps its files, or else `validate` does, and the files in the other splits are left out. `check`
    lists them. If one bank puts a recording in a split, its copies and its group in automatically divided banks go
    there too.

    `auto` places each recording by a hash of its group, or else of its audio, so the shares are approximate. The
    clip counts and the `seed` have no effect on it, but the set of splits does: to skip a split, give it 0 clips
    and leave it in the recipe. Renaming, moving, adding or removing files does not move other files, with three
    exceptions:

    - If a split would have no recording of a label, it borrows one from another split, and new files can change
      that choice. For a split of 20%, this happens to 11% of labels with 10 recordings, and to 1% of those with 20.
      Use `pin` to make the choice permanent.
    - Files with related names are placed by the name that they share. So a file may move when it gains or loses its
      only related file.
    - A new copy may move the recording that it copies, if it joins two groups or has other bytes than its Ogg or
      MP3 original. They still end in one split.

    `time` cuts each file into one part for each split, with gaps of 1 s between the parts (5% of a file under 20
    s). Regions that cross a gap are left out. An excerpt of such a file that is stored as another file goes to the
    split of its part, or is left out if it spans two parts. Of two such files that are trimmed differently, the
    shorter is left out.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, OneOrMore[Name]] = Field(init=False)

    by: Name = "auto"
    """The method. `auto` divides whole recordings, `time` divides each file into parts, and `shared` lets every
    split use every file. You can also name a column of the table, or `folder` for the folders directly under
    `path`."""
    rotate: int = 0
    """For cross-validation, move every fold on by this many places, in the order written. With `train: [1, 2, 3],
    validate: 4, test: 5`, a value of 1 tests on fold 1 and validates on fold 5. With `auto`, each fold is a fifth
    of the recordings, and pinned recordings do not move."""
    fractions: dict[Name, Weight] | None = None
    """The share of each split, for `auto` and `time`. If it is left out and there are five or more splits, those
    other than `train` share 0.6. By default, 0.2 each, and the rest for `train`."""
    pin: dict[Name, OneOrMore[FilePattern]] = Field(default_factory=dict)
    """For `auto`, the files, folders or patterns that must go to each split, as in `{test: [dog/a.wav]}`. Their
    groups go with them."""
    official: dict[Name, OneOrMore[FilePattern]] = Field(default_factory=dict)
    """Like `pin`, but the split gets only these files and their groups. If the bank has none of them, the split is
    filled automatically."""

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
    """Recordings that are too similar to be in different splits, such as those of one site, night or speaker.

    Values that differ only in capitals, punctuation or leading zeros are one group, such as `Site 3` and `site03`.
    Blank cells below a value take that value, because spreadsheets export merged cells in this way. If the value is
    written out in several rows, blank cells below it mean that the group is not known. That is an error for a
    `group` that you name.

    Groups join across banks if their columns have the same name. To join a pattern with a column, name its
    parentheses, as in `(?P<site>...)`. The columns `group` and `recording` join only between tables with the same
    file name.

    Three more kinds of evidence show that files come from one recording. They apply across all banks, except for
    short values such as `7`. The bank's `ungroup` can overrule each kind.

    - `columns`: the files have the same value in a column that names their source, such as `recording_id`, `fsID`,
      `src_file`, `original_filename` or `YTID`.
    - `audio`: the files sound the same wherever they overlap, between 200 and 3,200 Hz. This finds copies that were
      re-encoded, resampled, scaled, trimmed or made stereo. It does not find a copy that was stretched or shifted
      in pitch, or a copy of a plain tone. Of an annotated recording, the first 30 s and the regions in use are
      compared.
    - `names`: the file names have one of the forms below.

    These forms of name are grouped:

    - Parts, takes and slices: `yard_part2`, `yard_take3`, `yard_seg004`, `yard_slice1_ch1`, `yard_clip2`, and
      `yard/seg004` inside the folder of a class.
    - A long number followed by a short number or a letter: `XC123456_0`, `dog_017_1`, `dog_017b`.
    - Start and end times: `yard_12.5-15.0`, `yard_20s_25s`, `a001_30_60`.
    - Copies, channels and edits: `yard copy`, `yard (1)`, `ZOOM0012_Tr1`, `yard_trimmed`, `yard_16k`, together with
      `yard` itself.
    - The names of public collections: ESC-50's `1-211527-A`, UrbanSound8K's `100032-3-0-0`, the TAU scenes, and
      BirdNET's segments.

    These are not grouped: `dog_001`, `dog (1)` in the class `dog`, `site3_001`, `take1`, `dog_44100_1`, dates and
    time stamps. If `a_001` and `a_002` are slices of one recording, give a `group`.
    """

    column: Name | None = None
    """The column of the table that holds the group. It can also be `folder`, the folder directly under `path`, or
    `parent`, the file's own folder."""
    pattern: Annotated[Name, AfterValidator(_regular_expression)] | None = None
    """A regular expression that is searched for in the file's name. Its first parentheses, if it has any, give the
    group. If it matches without using them, the file has no group."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        self.require_one_of("column", "pattern")
        return self


def _group_column(value: Any) -> Any:
    return {"column": value} if isinstance(value, str) else value


def _manifest(value: Any) -> Any:
    return str(as_path(value)) if isinstance(value, str) and value.endswith(".json") else value


class BankSettings(Settings):
    """A collection of labelled recordings, from which clips draw their events, backgrounds or room responses.

    The files may have any sample rate and any number of channels. Events are mixed down to mono, and if their
    channels would cancel, the loudest channel is used. Symbolic links are followed. Hidden files, `__MACOSX`, files
    without an audio extension, and folders that synthkit wrote are ignored.

    An annotated recording gives three kinds of source:

    - Events. Each annotated region is labelled from its start to its end. If it has `low_hz` and `high_hz`, it is
      filtered to that band.
    - Backgrounds. These are the reviewed stretches of 1 s or more that are at least 0.1 s from every annotation.
      They are drawn in proportion to their length, as are whole recordings with no event.
    - Decoys. For each region, this is a reviewed stretch of the same recording with no annotation, and with the
      same length and band.

    Some annotations do not become events: those that `where` leaves out, unknown spans (`UNK`), those with a weight
    under 0.5, and points. Backgrounds still avoid them, and stay 1 s away from a point. They also still count as
    overlaps. A region that overlaps an unknown span, a low weight or a point is always left out.
    """

    path: PathSetting | None = None
    """A folder of audio files with one subfolder for each label, or a single file. Files directly in the folder
    take its name as their label. For measured rooms, it may also be a SOFA file or a folder of them, which needs the
    `sofa` extra. By default, the table's folder."""
    manifest: Annotated[str, BeforeValidator(_manifest)] | None = None
    """Instead of `path`, a bank that `synthkit fetch` has downloaded. Give its name or its `.json` manifest."""
    starter: Literal["events", "ambiences", "distractors", "textures"] | None = None
    """Instead of `path`, synthetic sounds that need no download. `events` and `ambiences` are those of the demo.
    `distractors` has 300 sweeps, buzzes, bursts, rings and swells, for a pool with `labelled: false`. `textures`
    has 120 dense mixtures of short sounds, for a background layer. These two imitate no real sound."""
    table: PathSetting | None = None
    """A table that lists the bank's files in the column `path`. Other files are not used. Labels come from the
    column `label`, or else from the folders. If it has `onset` and `offset`, each row is a region of a file. Paths
    are relative to the bank's `path`; a bare file name, or a path from another computer, works if exactly one file
    fits it."""
    annotations: PathSetting | None = None
    """A label table or a folder of label files, for long recordings. Events are cut from the annotated regions, and
    backgrounds from the audio between them."""
    reviewed: Literal["all"] | PathSetting | None = None
    """The audio in which every target sound has a label. Backgrounds and decoys are cut only from this audio, while
    events come from every annotation. Give `all`, or a table or folder of label files with the reviewed spans.
    Recordings with an empty label file always count, and those whose labels are in a format that cannot be read
    never do. If this key is left out, a recording with no label file is not used, and a labelled one is used from
    its first label to its last. Each end of the file is added if it is near: within 1.5 times the longest pause
    between labels, within 2 s, or within 10 s divided by the number of labels. By default, the labelled part of
    each recording."""
    columns: ColumnsSetting = Field(default_factory=dict)
    """What the columns of the table and of the label files hold, as in `{path: recording, ignore: [site]}`."""
    label_column: Name = "label"
    """The column of the table that holds the label."""
    label_depth: Annotated[int, Field(ge=1)] | None = None
    """Which level of folders gives the label, where 1 is directly under `path`. By default, the outermost folder
    that has audio files directly in it."""
    rename: dict[Name, Name] = Field(default_factory=dict)
    """New names for labels, as in `{puppy: dog}`. Labels that get the same name are merged. A table cell such as
    `"Bell,Alarm"` stays one class if it is renamed here."""
    where: Where = Field(default_factory=dict)
    """Use only the rows in which each of these columns has one of the listed values. Besides the columns of its
    table, every bank has `label`, `folder` (directly under `path`) and `parent` (the file's own folder)."""
    include: OneOrMore[FilePattern] = ()
    """Use only these files, written as for `exclude`. By default, all files."""
    exclude: OneOrMore[FilePattern] = ()
    """Files to leave out. Give paths, folders or patterns such as `dog/old_*`, relative to `path`. An entry that
    matches no file is an error."""
    avoid: Avoided = Field(default_factory=dict)
    """Time spans that no clip may use, such as speech. Give them in seconds for each file, as in `{night1.wav:
    [[60, 95]]}`."""
    phrase_gap: Weight = 0.5
    """The longest pause, in seconds, between two annotations of one phrase. It applies to pools with `unit:
    phrase`."""
    unusable: Literal["error", "skip"] = "error"
    """What to do with unusable files: stop with an `error` that names them all, or `skip` them and record their
    names with the dataset. A file is unusable if it is empty, shorter than 16 samples, truncated, damaged or
    silent, if it holds NaN, or if its format cannot be read. An annotation is unusable if it ends more than 0.1 s
    after its recording."""
    overlaps: Literal["skip", "label"] = "skip"
    """What to do with a region that another annotation overlaps, and with a file that has several labels: `skip`
    it, or use it and `label` every sound in it. Two annotations with frequency bands overlap only if their bands do
    too."""
    group: Annotated[GroupSettings, BeforeValidator(_group_column), also_as({"type": "string"})] | None = None
    """Files of one group stay in one split. Give the name of a column, or `{pattern: ...}`. `group: path` makes
    each file its own group, which overrules file names and source columns. By default, the column `group` or
    `recording`, if there is one."""
    ungroup: dict[Evidence, OneOrMore[FilePattern]] = Field(default_factory=dict)
    """Files to treat as separate recordings, although their `names`, `columns` or `audio` suggest a common one. For
    example, `{names: "dog/*", columns: "*"}`, where `"*"` means all files."""
    split: Annotated[SplitSettings, BeforeValidator(_split_method), also_as({"enum": list(_METHODS)})] = (
        Field(default_factory=SplitSettings)
    )
    """How the bank is divided between the splits: `auto`, `time`, `shared`, or `{by: COLUMN, train: [...], ...}`."""
    how_to_get: str | None = None
    """Instructions that are shown if the bank's folder is missing."""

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
    """The name of a bank under `banks`."""
    labels: Weights[Name] | None = None
    """The labels of the bank to use, as a list or as a mapping from label to weight. By default, all labels, with
    equal weights."""
    where: Where = Field(default_factory=dict)
    """Use only the rows of the bank's table in which each of these columns has one of the listed values."""
    files: OneOrMore[FilePattern] | None = None
    """Use only these files of the bank. Give paths, folders or patterns such as `dog/bark_*`. A file that every
    split needs must be in a bank with `split: shared`. By default, all files."""


class CooccurringSelection(Selection):
    labels_key: ClassVar[str] = "cooccurrence"


class BankUse(NamedTuple):
    """A selection, what it is for, and where the recipe names it."""

    selection: Selection
    role: Role
    key: Key
