"""Tables as people save them: tabs, commas or semicolons, perhaps with a title above or a total below."""

import csv
import io
import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from pathlib import Path

from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import (
    CANONICAL,
    TIMES,
    ColumnChoice,
    ColumnMap,
    advice,
    claims,
    mapping_columns,
    named_by,
    stated_unit,
    words_in,
)
from synthkit.runtime.files import read_text, write_whole

DELIMITERS = "\t;,"
_HEADER_WITHIN_ROWS = 30
MEASURES = ("onset", "offset", "duration", "low_hz", "high_hz")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d*|\d{1,3}([.\s]\d{3})+),\d+([eE][-+]?\d+)?")
_GROUPED_BY_COMMAS = re.compile(r"[-+]?\d{1,3}(,\d{3})+\.\d+")
_CODE_FENCE = re.compile(r"(`{3,}|~{3,}) ?([\w-]*|\{.*\})")
_FORMULA = re.compile(r"'*\s*[-=+@]")
_ESCAPED = re.compile(r"'+\s*[-=+@]")
# Audacity and Raven quote nothing. So between tabs, a quote opens a quoted cell only if another closes that
# cell before the next row of times.
_OPENS_WITH_QUOTE = re.compile(
    r'(?<![^\t\n]) *+(?:("(?:(?!\n[^\n"]*\d\t[-.\d])[^"]|"")*+") *(?![^\t\n])|("[^\t\n]*))'
)
_RAVEN_ROUNDING = 0.01
_LIST_HEADERS = ("labels", "classes", "tags")
Cells = Mapping[str, str]
_ENDING = re.compile(r"\.[A-Za-z]\w{0,7}$")
_FIGURE = re.compile(r"[-+]?\d+(?:[.,](\d+))?")
_SUMMED = ("offset", "duration")
_MOST_SUMMARIES = 8
"""Of different names. With more, the table just mixes two ways of naming recordings."""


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
    written: dict[str, str] = field(default_factory=dict)
    """Each column's header as written or, where it has none, its number."""
    said: dict[str, str] = field(default_factory=dict)
    """What the user or the file's format says that a column holds, which may be `ignore`."""
    rivals: dict[str, str] = field(default_factory=dict)
    """Columns whose name claims what another column holds, best claim first."""
    per_second: dict[str, float] = field(default_factory=dict)
    """For times that are not in seconds. 0 for samples at an unknown rate."""
    _separators: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    _commas: dict[str, bool] = field(default_factory=dict, repr=False, compare=False)

    def column(self, name: str) -> str:
        """The key in `Row.cells` of the column that the user calls `name`."""
        name = unicodedata.normalize("NFC", name).strip().lower()
        renamed = (key for key, cell in self.written.items() if cell.lower() == name)
        return name if name in self.columns else next(renamed, name)

    def where(self, row: Row) -> str:
        return f"{self.path}:{row.line}"

    def error(self, row: Row, cause: str) -> SynthkitError:
        return SynthkitError(f"{self.where(row)}: {cause}")

    def number(self, row: Row, column: str) -> float:
        """A finite number, written with a decimal point or, where that is unambiguous, a comma. Times are seconds."""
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
            raise self.error(row, f"{column} {cause}")
        if not (per_second := self.per_second.get(column, 1)):
            raise SynthkitError(
                f"{self.path}: {self.written[column]!r} is not in seconds; give its "
                f"unit, with your own sample rate, in {advice(**{column: self.written[column]}, unit='RATEHz')}"
            )
        return value / per_second

    def labels(self, row: Row, column: str = "label") -> list[str]:
        """The classes in a cell: one, or several where the column holds lists."""
        if column not in self._separators:
            self._separators[column] = self._list_separator(column)
        if not (separator := self._separators[column]):
            return [row.cells[column]] if row.cells[column] else []
        try:
            listed = next(csv.reader([row.cells[column]], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            raise self.error(row, "join the classes by commas, on one line") from None
        return list(dict.fromkeys(filter(None, map(str.strip, listed))))

    def _list_separator(self, column: str) -> str:
        words, said = words_in(self.written.get(column, column)), self.said.get(column)
        if words[:1] == ["event"]:  # DESED's tables and ours, where a class may hold any mark
            return "," if words[-1] == "labels" or said == "labels" else ""
        cells = {row.cells[column] for row in self.rows}
        if said == "labels" or (words and words[-1] in _LIST_HEADERS):
            return next((mark for mark in ",;|" if any(mark in cell for cell in cells)), ",")
        # "Bell,Alarm" beside "Bell" is a list, but a comma with a space is punctuation: "Air horn, truck horn".
        lists = (cell.split(",") for cell in cells if "," in cell and ", " not in cell)
        has_header = bool(words) and not words[0].isdigit()
        return "," if has_header and not said and any(cells.intersection(each) for each in lists) else ""

    def fill(
        self, names: Sequence[str], body: Iterable[tuple[int, Sequence[str]]], mapping: ColumnMap
    ) -> None:
        """Take each line's cells under `names`, but for those with no name and for the rows that sum up others."""
        for line, cells in body:
            named = dict(zip(names, cells, strict=False))
            named.pop("", None)
            if "path" in named:
                named["path"] = named["path"].replace("\\", "/")
            self.rows.append(Row(line, named))
        # A column's name may state its unit. If it does not, or says samples, the user may.
        given = mapping.unit_for(self.written.values())
        for column in set(TIMES).intersection(self.columns):
            stated = stated_unit(self.written[column])
            self.per_second[column] = stated or given or (1 if stated is None else 0)
        if "path" in self.columns:
            summaries, unsure = _summary_rows([row.cells for row in self.rows])
            if unsure is not None:
                row = self.rows[unsure]
                cause = f"{row.cells['path']!r} could be a recording or a summary of the other rows"
                remedy = "delete the row, or name the recording with its extension, such as .wav"
                raise self.error(row, f"{cause}; {remedy}")
            self.rows = [row for at, row in enumerate(self.rows) if at not in summaries]

    def _has_decimal_commas(self, column: str) -> bool:
        if column not in self._commas:
            names = {column, *MEASURES}.intersection(self.columns)
            texts = (row.cells[name] for name in names for row in self.rows if "," in row.cells[name])
            sure = texts if self.delimiter == ";" else filterfalse(_MAYBE_THOUSANDS.fullmatch, texts)
            self._commas[column] = any(map(_DECIMAL_COMMA.fullmatch, sure))
        return self._commas[column]


def table_text(path: Path) -> str:
    text = read_text(path)
    if "\0" in text:
        raise SynthkitError(f"{path}: not a text table; save it as CSV with the encoding UTF-8")
    return unicodedata.normalize("NFC", text)


def records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The line and the stripped cells of every row that holds more than a Markdown code fence."""
    if delimiter == "\t" and '"' in text:
        text = _OPENS_WITH_QUOTE.sub(lambda cell: cell[1] or quoted(cell[2]), text)
    may_be_escaped = "'" in text
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line, fences = 1, 0
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if may_be_escaped:
                cells = [cell[1:].strip() if _ESCAPED.match(cell) else cell for cell in cells]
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
    timed: bool = False


def find_header(path: Path, text: str, required: Sequence[str], roles: Mapping[str, str]) -> Header:
    """The early row, and the delimiter, that give the most of the columns that we know."""
    found, timed = [], "onset" in required
    for delimiter in DELIMITERS:
        # Quotes look misplaced under the wrong delimiter; under the right one, reading the rows reports them.
        with suppress(SynthkitError):
            for line, cells in islice(records(path, text, delimiter), _HEADER_WITHIN_ROWS):
                names = named_by(cells, claims(cells, timed, roles))
                found.append(Header(line, delimiter, cells, names, timed))
                if len(set(names) & CANONICAL) > 2 and set(required) <= set(names):
                    return found[-1]

    def header_score(header: Header) -> tuple[int, int, int, int]:
        names = set(header.columns) - {""}
        return len(names.intersection(required)), len(names & CANONICAL), len(names), -header.line

    return max(found, key=header_score, default=Header(0, ",", [], []))


def read_table(path: Path, required: Sequence[str], columns: ColumnChoice = None) -> Table:
    """Read a table with a header, which must have the `required` columns once the user's `columns` are applied.

    `start` and `end` mean onset and offset only if `onset` is required.
    """
    text = table_text(path)
    with mapping_columns(columns, path) as mapping:
        # One mapping may serve several tables, and this one's `recording` is then not another's path.
        others = set(required) - CANONICAL
        roles = {name: role for name, role in mapping.by_name.items() if name not in others}
        header = find_header(path, text, required, roles)
        if not header.columns:
            next(records(path, text, ","), None)
            raise SynthkitError(f"{path}: the table is empty; it needs a header row: {', '.join(required)}")
        written = [cell.lower() for cell in header.cells]
        known = {*header.columns, *(set(written) - CANONICAL)}
        if missing := [name for name in required if name not in known]:
            raise SynthkitError(
                f"{path}:{header.line}: no column named {' or '.join(map(repr, missing))}; the header has "
                f"{some_of(repr(cell[:40]) for cell in header.cells)}, separated by tabs, commas or semicolons. "
                f"If one of them is meant, name it in {advice(**dict.fromkeys(missing, 'NAME'))}"
            )
        return table_under(path, text, header, mapping, roles)


def _distinct_columns(path: Path, header: Header, columns: list[str]) -> list[str]:
    """A column that we read must be there once. Any other repeat gets a number: `notes 2`."""
    seen: Counter[str] = Counter()
    names = []
    for name in columns:
        seen[name] += 1
        if seen[name] > 1 and name in CANONICAL:
            pairs = zip(header.cells, columns, strict=True)
            rivals = some_of(repr(cell) for cell, own in pairs if own == name)
            raise SynthkitError(
                f"{path}:{header.line}: the columns {rivals} could each be {name!r}; "
                f"name the right one in {advice(**{name: 'NAME'})}"
            )
        names.append(f"{name} {seen[name]}" if name and seen[name] > 1 else name)
    return names


def _body(path: Path, text: str, header: Header) -> list[tuple[int, tuple[str, ...]]]:
    """As tuples, which the garbage collector need not walk again and again."""
    width, body = len(header.cells), []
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
        body.append((line, tuple(cells)))
    return body


def table_under(path: Path, text: str, header: Header, mapping: ColumnMap, roles: Mapping[str, str]) -> Table:
    return table_of(path, _body(path, text, header), header, mapping, roles)


def table_of(
    path: Path,
    body: Sequence[tuple[int, Sequence[str]]],
    header: Header,
    mapping: ColumnMap,
    roles: Mapping[str, str],
) -> Table:
    """From each row's line and cells."""
    written = list(header.cells)
    empty = {place for place in range(len(written)) if not any(cells[place] for _, cells in body)}
    for place, cell in enumerate(header.cells):
        # A first column of numbers with no name is the index that pandas and R write.
        if not (cell or place in empty or (not place and all(cells[0].isdigit() for _, cells in body))):
            written[place] = str(place + 1)
    by_number = {name: role for name, role in mapping.roles.items() if name.isdigit() and name in written}
    found = claims(written, header.timed, {**roles, **by_number}, empty)
    names = _distinct_columns(path, header, named_by(written, found))
    table = Table(path, [name for name in names if name], [], header.delimiter)
    table.written = {name: cell for name, cell in zip(names, written, strict=True) if name}
    table.said = {name: role for name, cell in table.written.items() if (role := mapping.role_of(cell))}
    for place, claim in sorted(found.items(), key=lambda item: item[1].rank):
        if claim.role not in (names[place], "ignore"):
            table.rivals[names[place]] = claim.role
    table.fill(names, body, mapping)
    if is_raven(table.columns):
        _tidy_raven(table)
    return table


def _summary_rows(rows: Sequence[Cells]) -> tuple[set[int], int | None]:
    """The places of the rows that sum up the others, and of the first that may or may not.

    A spreadsheet's `Total` would otherwise pass for one more recording. Its name may be in any language.
    """
    names = {name for name in {row["path"] for row in rows} if name and not _ENDING.search(name)}
    odd = [at for at, row in enumerate(rows) if row["path"] in names] if names else []
    if not odd:
        return set(), None
    if len(odd) == len(rows) or len(names) > _MOST_SUMMARIES:
        return set(), len(rows) - 1 if odd[-1] == len(rows) - 1 and _may_be_total(rows) else None
    places = sorted(set(range(len(rows))).difference(odd))
    files = [rows[at] for at in places]
    columns = {name: [row[name] for row in files] for name in files[0] if name != "path"}
    seen = {name: set(cells) for name, cells in columns.items()}
    figures = {name: _aggregates(cells) for name, cells in columns.items()}
    counts = [len(files), len({row["path"] for row in files})]
    summaries, unsure = set(), []
    for at in odd:
        filled = {name: cell for name, cell in rows[at].items() if cell and name != "path"}
        words = {name for name, cell in filled.items() if not _FIGURE.match(cell)}
        if any(filled[name] in seen[name] for name in words | ({"label"} & filled.keys())):
            continue
        at_edge = not places[0] < at < places[-1]
        numbers = {name: cell for name, cell in filled.items() if name not in words}
        # A length that another recording has too is no proof, though it may well be their mean.
        is_proven = any(
            _is_among(cell, figures[name] + counts * (name != "duration")) and cell not in seen[name]
            for name, cell in numbers.items()
        )
        if words:
            sums = (_is_among(numbers.get(name, ""), figures.get(name, [])[:1]) for name in _SUMMED)
            is_summary = len(files) > 1 and any(sums)
            if is_summary and "label" in words:  # the sum may be chance, and the class a real one
                return set(), at
        elif any(columns.get("label", ())) and "label" not in filled:
            is_summary = "onset" in filled or is_proven
            if at_edge and not is_summary:  # this is also how a recording with no event is written
                return set(), at
        else:
            is_summary = is_proven or (at_edge and not filled and any(columns.get("duration", ())))
            unsure += [at] if filled and at > places[-1] and not is_summary else []
        summaries |= {at} if is_summary else set()
    # Below the last recording, one sure summary makes the others' meaning plain.
    if unsure and max(summaries, default=0) > places[-1]:
        return summaries.union(unsure), None
    return summaries, next(iter(unsure), None)


def _may_be_total(rows: Sequence[Cells]) -> bool:
    """Where no name has an ending, only the figures of the last row can tell."""
    *above, last = rows
    durations = [row.get("duration", "") for row in above]
    if len(above) < 2 or "onset" in last or last.get("label") or last.get("duration", "") in durations:
        return False
    return _is_among(last["duration"], _aggregates(durations)[:2], exactly=True)


def _aggregates(cells: Sequence[str]) -> list[float]:
    """The sum, mean, median, least and most of the numbers among them."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if _FIGURE.fullmatch(cell)]
    kinds = (sum, statistics.fmean, statistics.median, min, max) if numbers else ()
    return [kind(numbers) for kind in kinds]


def _is_among(cell: str, values: Sequence[float], exactly: bool = False) -> bool:
    """By default, as far as the cell's digits go."""
    if not (figure := _FIGURE.match(cell)):
        return False
    number = float(figure[0].replace(",", "."))
    slack = 0.5 * 10.0 ** -(6 if exactly else len(figure[1] or ""))
    return any(math.isclose(number, value, abs_tol=slack) for value in values)


def is_raven(columns: Collection[str]) -> bool:
    return "selection" in columns and "onset" in columns and ("offset" in columns or "duration" in columns)


def _tidy_raven(table: Table) -> None:
    """Raven lists a selection once per view, and counts time through a whole sequence of files."""
    if "view" in table.columns:
        selections: dict[tuple[str, ...], Row] = {}
        for row in table.rows:
            key = tuple(row.cells.get(name, "") for name in ("selection", "path", "onset", "offset"))
            first = selections.setdefault(key, row)
            first.cells.update({name: text for name, text in row.cells.items() if not first.cells[name]})
        table.rows = list(selections.values())
    for column, role in table.rivals.items():
        for row in table.rows if role == "label" and "label" not in table.said else ():
            row.cells["label"] = row.cells["label"] or row.cells[column]
    if "file offset (s)" in table.columns and "file offset (s)" not in table.said:
        end = "offset" if "offset" in table.columns else "onset"
        for row in table.rows:
            start, begin, stop = (table.number(row, name) for name in ("file offset (s)", "onset", end))
            if "path" in table.columns:
                row.cells.update({end: f"{start + (stop - begin):.9f}", "onset": f"{start:.9f}"})
            elif abs(start - begin) > _RAVEN_ROUNDING:
                cause = "'File Offset (s)' shows that the table covers several files"
                remedy = "add Raven's measurement 'Begin Path' and save the table again"
                raise table.error(row, f"{cause}; {remedy}")
    elif "path" in (table.column("begin file"), table.column("begin path")):
        for row in table.rows:
            if row.cells["path"] != table.rows[0].cells["path"]:
                cause = "Raven counts time through all the files of a sequence"
                remedy = "add its measurement 'File Offset (s)' and save the table again"
                raise table.error(row, f"{cause}; {remedy}")


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula. Our readers take the added apostrophe off again."""
    return f"'{text}" if text.startswith(("\t", "\r")) or _FORMULA.match(text) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV for spreadsheets: numbers stay numbers, and text stays text."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in (header, *rows):
        writer.writerow([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row])
    # Without the byte-order mark, Excel garbles accents.
    write_whole(path, text.getvalue().encode("utf-8-sig"))
