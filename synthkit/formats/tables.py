"""Tables as people save them: tabs, commas or semicolons, perhaps with a title above the header."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import CANONICAL, ColumnChoice, ColumnMap, canonical_columns, mapping_columns
from synthkit.formats.files import write_whole
from synthkit.formats.text import read_text

DELIMITERS = "\t;,"
_HEADER_WITHIN_ROWS = 30
MEASURES = ("onset", "offset", "duration", "low_hz", "high_hz")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d*|\d{1,3}([.\s]\d{3})+),\d+([eE][-+]?\d+)?")
_GROUPED_BY_COMMAS = re.compile(r"[-+]?\d{1,3}(,\d{3})+\.\d+")
_CODE_FENCE = re.compile(r"(`{3,}|~{3,}) ?([\w-]*|\{.*\})")
_SUMMARY = re.compile(
    r"(?!.*\.\w+$)\**((grand |sub[ -]?)?totals?(:? [^/]*)?|sum|count|mean|average|median|min(imum)?|max(imum)?)"
    r"[ :*]*",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Row:
    line: int
    cells: dict[str, str]
    """Stripped NFC text for every column of the table. A `path` has forward slashes."""


@dataclass(slots=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[Row]
    delimiter: str = ","
    renamed: dict[str, str] = field(default_factory=dict)
    """From a lower-cased header as written to its name in `columns`."""
    _commas: dict[str, bool] = field(default_factory=dict, repr=False, compare=False)

    def column(self, name: str) -> str:
        """The key in `Row.cells` of the column that the user calls `name`."""
        name = unicodedata.normalize("NFC", name).strip().lower()
        return self.renamed.get(name, name)

    def where(self, row: Row) -> str:
        return f"{self.path}:{row.line}"

    def number(self, row: Row, column: str) -> float:
        """A finite number, written with a decimal point or, where that is unambiguous, a comma."""
        written = text = row.cells[column]
        if "," in text or (self.delimiter != "," and self._has_decimal_commas(column)):
            if _MAYBE_THOUSANDS.fullmatch(text) and ("," in text) != self._has_decimal_commas(column):
                raise SynthkitError(
                    f"{self.where(row)}: {column} {text!r} could be {text.replace(',', '.')} or "
                    f"{text[:-4]}{text[-3:]}; use one decimal mark throughout and no thousands separator"
                )
            if _DECIMAL_COMMA.fullmatch(text):
                text = "".join(text.split()).replace(".", "").replace(",", ".")
            elif _GROUPED_BY_COMMAS.fullmatch(text):
                text = text.replace(",", "")
        try:
            value = float(text.replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in text:
            cause = f"is {written!r}, which is not a number like 12.5" if written else "is empty"
            raise SynthkitError(f"{self.where(row)}: {column} {cause}")
        return value

    def labels(self, row: Row, column: str = "label") -> list[str]:
        """The classes in a cell: one, or several where the column holds lists."""
        return [row.cells[column]] if row.cells[column] else []

    def drop_summary_rows(self) -> None:
        """A spreadsheet's `Total` would else pass for one more recording."""
        rest = [row for row in self.rows if not _SUMMARY.fullmatch(row.cells.get("path", ""))]
        if len(rest) == len(self.rows):
            return
        if rest and all("." in row.cells["path"] for row in rest):
            self.rows = rest
        elif last := next((row for row in self.rows if not rest or row.line > rest[-1].line), None):
            raise SynthkitError(
                f"{self.where(last)}: {last.cells['path']!r} could be a recording or a summary "
                "of the rows above; delete the row, or name the recording with its ending, such as .wav"
            )

    def _has_decimal_commas(self, column: str) -> bool:
        if column not in self._commas:
            names = {column, *MEASURES}.intersection(self.columns)
            self._commas[column] = any(
                _DECIMAL_COMMA.fullmatch(text)
                and (self.delimiter == ";" or not _MAYBE_THOUSANDS.fullmatch(text))
                for name in names
                for row in self.rows
                if "," in (text := row.cells[name])
            )
        return self._commas[column]


def table_text(path: Path) -> str:
    text = read_text(path)
    if "\0" in text:
        raise SynthkitError(f"{path}: not a text table; save it as CSV with the encoding UTF-8")
    return unicodedata.normalize("NFC", text)


def records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line and the stripped cells of every row that holds more than a Markdown code fence."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line, fences = 1, 0
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if cells and cells[0].startswith(("`", "~")) and _CODE_FENCE.fullmatch(" ".join(cells).strip()):
                fences += 1
            elif any(cells):
                if fences and not fences % 2:
                    raise SynthkitError(
                        f"{path}:{line}: text follows the code fence that closes the table; "
                        "delete it, or move it inside"
                    )
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise SynthkitError(
            f"{path}:{line}: a cell is too long, or opens with a quote and does not end with one ({error}); "
            'write a quote in a cell as "a ""quoted"" word"'
        ) from None


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]
    columns: list[str]


def find_header(path: Path, text: str, required: Sequence[str], mapping: ColumnMap | None = None) -> Header:
    """The early row, and the delimiter, that give the most of the columns that we know."""
    found = []
    for delimiter in DELIMITERS:
        # Quotes look misplaced under the wrong delimiter; under the right one, reading the rows reports them.
        with suppress(SynthkitError):
            for line, cells in islice(records(path, text, delimiter), _HEADER_WITHIN_ROWS):
                found.append(
                    Header(line, delimiter, cells, canonical_columns(cells, "onset" in required, mapping))
                )
                if len(set(found[-1].columns) & CANONICAL) > 2 and set(required) <= set(found[-1].columns):
                    return found[-1]

    def merit(header: Header) -> tuple[int, int, int, int]:
        names = set(header.columns) - {""}
        return len(names.intersection(required)), len(names & CANONICAL), len(names), -header.line

    return max(found, key=merit, default=Header(0, ",", [], []))


def read_table(path: Path, required: Sequence[str], columns: ColumnChoice = None) -> Table:
    """Read a table with a header. `start` and `end` mean onset and offset only if `onset` is required."""
    text = table_text(path)
    with mapping_columns(columns, path) as mapping:
        header = find_header(path, text, required, mapping)
    if not header.columns:
        next(records(path, text, ","), None)
        raise SynthkitError(f"{path}: the table is empty; it needs a header row: {', '.join(required)}")
    written = [cell.lower() for cell in header.cells]
    if missing := [name for name in required if name not in header.columns and name not in written]:
        raise SynthkitError(
            f"{path}:{header.line}: no column named {' or '.join(map(repr, missing))}; the header has "
            f"{some_of(repr(cell[:40]) for cell in header.cells)}, split at tabs, commas or semicolons"
        )
    return table_under(path, text, header)


def _distinct_columns(path: Path, header: Header) -> list[str]:
    """A column that we read must be there once. Any other repeat gets a number: `notes 2`."""
    seen: Counter[str] = Counter()
    names = []
    for name in header.columns:
        seen[name] += 1
        if seen[name] > 1 and name in CANONICAL:
            pairs = zip(header.cells, header.columns, strict=True)
            rivals = some_of(repr(cell) for cell, own in pairs if own == name)
            raise SynthkitError(
                f"{path}:{header.line}: the columns {rivals} could each be {name!r}; "
                "give that name to the right one only"
            )
        names.append(f"{name} {seen[name]}" if name and seen[name] > 1 else name)
    return names


def table_under(path: Path, text: str, header: Header) -> Table:
    names = _distinct_columns(path, header)
    rows = []
    width = len(names)
    for line, cells in records(path, text, header.delimiter):
        if line <= header.line or cells == header.cells:
            continue
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        elif len(cells) > width and any(cells[width:]):
            raise SynthkitError(
                f"{path}:{line}: {len(cells)} cells under a header of {width}; "
                f"put quotes around a cell that holds {header.delimiter!r}"
            )
        named = dict(zip(names, cells, strict=False))
        named.pop("", None)
        if "path" in named:
            named["path"] = named["path"].replace("\\", "/")
        rows.append(Row(line, named))
    renamed = {cell.lower(): name for cell, name in zip(header.cells, header.columns, strict=True)}
    table = Table(path, [name for name in names if name], rows, header.delimiter, renamed)
    table.drop_summary_rows()
    if {"selection", "onset", "offset"} <= set(names):
        _tidy_raven(table)
    return table


def _tidy_raven(table: Table) -> None:
    """Raven lists a selection once per view, and counts time through a whole sequence of files."""
    if "view" in table.columns:
        selections: dict[tuple[str, ...], Row] = {}
        for row in table.rows:
            key = tuple(row.cells.get(name, "") for name in ("selection", "path", "onset", "offset"))
            first = selections.setdefault(key, row)
            first.cells.update({name: text for name, text in row.cells.items() if not first.cells[name]})
        table.rows = list(selections.values())
    if "file offset (s)" in table.columns and "path" in table.columns:
        times = [
            [table.number(row, name) for name in ("file offset (s)", "onset", "offset")] for row in table.rows
        ]
        for row, (start, begin, end) in zip(table.rows, times, strict=True):
            row.cells.update(onset=f"{start:.9f}", offset=f"{start + end - begin:.9f}")
    elif "path" in (table.column("begin file"), table.column("begin path")):
        for row in table.rows:
            if row.cells["path"] != table.rows[0].cells["path"]:
                raise SynthkitError(
                    f"{table.where(row)}: Raven counts time through all the files of a sequence; "
                    "add its measurement 'File Offset (s)' and save the table again"
                )


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@")) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV for spreadsheets: numbers stay numbers, and text stays text."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row])
    # Without the byte-order mark, Excel garbles accents.
    write_whole(path, text.getvalue().encode("utf-8-sig"))
