"""The base class of label formats, their registry, and the file that they are given to read."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

from synthkit.errors import SynthkitError
from synthkit.formats.columns import ColumnMap
from synthkit.formats.labels.headerless import headerless_table, no_times, time_columns
from synthkit.formats.labels.rows import Annotations
from synthkit.formats.tables import Header, Table, find_header, table_text, table_under
from synthkit.runtime.registry import Class, Registry, is_built_in


class NotLabelsError(SynthkitError):
    """A file holds no labels, or a folder holds no label file. Such a file in a folder is passed over."""


@dataclass
class LabelFile:
    """A file that a `LabelFormat` is asked about. Its `text` and `table` are read once, when first used.

    Args:
        path: Where the file is.
        recording: The recording that the file is named after. Events that name no recording belong to it.
        mapping: What the user has said that columns hold.
    """

    path: Path
    recording: str
    mapping: ColumnMap

    @cached_property
    def text(self) -> str:
        """The file's content, read as UTF-8."""
        return table_text(self.path)

    @cached_property
    def header(self) -> Header:
        return find_header(self.path, self.text, ("onset", "offset"), self.mapping.by_name)

    @property
    def has_header(self) -> bool:
        return "onset" in self.header.columns and bool({"offset", "duration"} & set(self.header.columns))

    @cached_property
    def table(self) -> Table:
        """The file as a table, with or without a header."""
        if self.has_header:
            return table_under(self.path, self.text, self.header, self.mapping, self.mapping.by_name)
        names = {"path", "onset", "offset", "label"}.intersection(self.header.columns)
        if names == {"path"} and not time_columns(self.header.cells):
            raise NotLabelsError(no_times(self.path, self.header.line, self.header.cells))
        return headerless_table(self.path, self.text, self.mapping)


class LabelFormat(ABC):
    """One format of label files. A subclass sets `name` and `suffixes`, and defines `read`.

    Formats from other packages are asked before the built-in ones, and the first that claims a file reads it.
    See `register` for an example.
    """

    name: ClassVar[str]
    """The name in the registry, which is also that of the entry point."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings by which its files are found in a folder, in lower case and with the dot."""

    def claims(self, file: LabelFile) -> bool:
        """Whether the file is in this format. By default, its suffix decides."""
        return file.path.suffix.lower() in self.suffixes

    @abstractmethod
    def read(self, file: LabelFile) -> Annotations:
        """The file's events, by the name of their recording. An empty list says that a recording has none.

        Raises:
            NotLabelsError: If the file turns out to hold no labels.
            SynthkitError: If the file is malformed.
        """


FORMATS = Registry[LabelFormat]("label format", "synthkit.label_formats")


def register(kind: Class) -> Class:
    """Add a label format, so that it is read wherever synthkit takes labels. Use it as a decorator.

    An installed package can name the class in the entry-point group `synthkit.label_formats` instead.

    Args:
        kind: A subclass of `LabelFormat` with a `name`.

    Returns:
        The same class.

    Raises:
        SynthkitError: If it is no such subclass, or has the name of a built-in format.

    Example:
        >>> from pathlib import Path
        >>> from synthkit.formats import Annotation, LabelFormat, read_labels, register
        >>> @register
        ... class Clicks(LabelFormat):
        ...     name, suffixes = "clicks", (".clicks",)
        ...
        ...     def read(self, file):
        ...         times = map(float, file.text.split())
        ...         return {file.recording: [Annotation("click", time, time + 0.1) for time in times]}
        >>> _ = Path("night.clicks").write_text("1.5 4")
        >>> [click.onset for click in read_labels("night.clicks")["night"]]
        [1.5, 4.0]
    """
    return FORMATS.register(_checked(kind))


def _checked(kind: Class) -> Class:
    if not (isinstance(kind, type) and issubclass(kind, LabelFormat)) or isinstance(kind.suffixes, str):
        raise SynthkitError(f"{kind!r} must be a subclass of LabelFormat, with a tuple of `suffixes`")
    return kind


def label_formats() -> list[LabelFormat]:
    """In the order in which they are asked: other packages' first, since our plain table claims any file."""
    return _in_order(*FORMATS.values())


@cache
def _in_order(*kinds: type[LabelFormat]) -> list[LabelFormat]:
    return [_checked(kind)() for kind in sorted(kinds, key=is_built_in)]
