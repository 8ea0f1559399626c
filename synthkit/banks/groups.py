"""Which files come from one recording or place: as the recipe states, and as their columns and names show."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from posixpath import basename

from synthkit.banks.families import Named, common_name, recording_names
from synthkit.banks.index import BankIndex, Kin, Recording, names_recordings, same_value
from synthkit.banks.listing import AUDIO_SUFFIXES, composed
from synthkit.banks.settings import GroupSettings
from synthkit.errors import SettingError, SynthkitError

_DEFAULT_GROUPS = ("group", "recording")
_OR_A_COLLECTION = ("src", "source", "orig", "original", "raw", "source_name", "source name", "parent")
"""These may say `Freesound` just as well, so only the names of audio files count in them."""
_BLANKS = ("", "NA", "NaN", "nan")
"""As a spreadsheet, R and pandas write them."""
_UNKNOWN = {"", "na", "n/a", "nan", "none", "null", "unknown", "-", "?"}
_PIECES = re.compile(r"0*(\d+)|([^\W\d_]+)")


def group_value(cell: str) -> str:
    """One spelling for `007` and `7.0`, or for `Site 3` and `site03`."""
    text = same_value(unicodedata.normalize("NFKC", cell)).casefold()
    return " ".join(number or word for number, word in _PIECES.findall(text)) or text


def add_groups(indexes: Sequence[BankIndex]) -> None:
    """Set `group` and `kin` of every recording. Both reach across banks."""
    for index in indexes:
        _add_stated(index)
    _unify_spellings([recording for index in indexes for recording in index.recordings if recording.group])
    inferring = [index for index in indexes if not _stand_alone(index)]
    for index in inferring:
        _add_columns(index)
    _add_names(inferring)


def _stand_alone(index: BankIndex) -> bool:
    """Whether the recipe gives each file a group of its own, as `group: path` does."""
    return bool(index.settings.group) and len({r.group for r in index.recordings}) == len(index.recordings)


def _default_column(index: BankIndex) -> str | None:
    return next((name for name in _DEFAULT_GROUPS if name in index.recordings[0].columns), None)


def _table_name(index: BankIndex) -> str:
    return index.table.path.name if index.table else ""


def _add_stated(index: BankIndex) -> None:
    key, scope, group = (*index.key, "group"), "", index.settings.group
    if group is None:
        if (column := _default_column(index)) is None:
            return
        # Nobody said that these numbers mean the same in another table.
        group, scope = GroupSettings(column=column), f"{_table_name(index)}:"
    kind, advice = "name", ""
    if group.pattern:
        pattern = re.compile(group.pattern)
        kind = next((name for name, at in pattern.groupindex.items() if at == 1), kind)
        values: Iterable[str | None] = (_found(pattern, recording, index) for recording in index.recordings)
    else:
        kind = index.column(group.column or "", key)
        values, advice = _cells(index, kind, strict=not scope), "; fill in every cell of that column"
    for recording, value in zip(index.recordings, values, strict=True):
        if value == "" and not scope:
            raise SettingError(key, f"{recording.path} has no {kind}{advice}")
        recording.group = f"{scope}{kind}={same_value(value)}" if value else None


def _found(pattern: re.Pattern[str], recording: Recording, index: BankIndex) -> str | None:
    if not (found := pattern.search(composed(basename(recording.file)))):
        raise SettingError(
            (*index.key, "group"), f"the pattern finds nothing in the name of {recording.path}"
        )
    return found[1 if found.groups() else 0]


def _cells(index: BankIndex, column: str, strict: bool) -> Iterable[str]:
    """Each recording's cell. If `strict`, its rows must agree."""
    if not (table := index.table) or column not in table.columns:
        yield from (recording.columns[column] for recording in index.recordings)
        return
    cells = {row.line: row.cells[column] for row in table.rows}
    # A column that the recipe does not name must not fail its folds on a guess; `_add_columns` then joins the rows.
    may_fill = strict or not (index.settings.split.folds or "columns" in index.settings.ungroup)
    if may_fill and _is_merged(["" if cell in _BLANKS else cell for cell in cells.values()]):
        cells = _filled_down(cells)
    for recording in index.recordings:
        first, *others = [row for row in recording.rows if cells[row.line]] or recording.rows
        for row in others if strict else ():
            if group_value(cells[row.line]) != group_value(cells[first.line]):
                raise SynthkitError(
                    f"{table.where(row)}: {recording.file} has {column} {cells[row.line]!r} here and "
                    f"{cells[first.line]!r} on line {first.line}; a recording can have only one"
                )
        yield cells[first.line]


def _is_merged(cells: list[str]) -> bool:
    """A spreadsheet exports merged cells as one value with blanks below it, and never repeats that value."""
    if all(cells) or not cells[0]:
        return False
    pairs = [(above, cell) for above, cell in pairwise(cells) if above]
    return sum(not cell for _, cell in pairs) > 1 and all(above != cell for above, cell in pairs)


def _filled_down(cells: dict[int, str]) -> dict[int, str]:
    """Below a value that was written out for several rows, a blank means that it is not known."""
    filled, above, carried = {}, "", ""
    for line, cell in cells.items():
        if cell not in _BLANKS:
            carried = "" if cell == above else cell
        filled[line], above = carried if cell in _BLANKS else cell, cell
    return filled


def _unify_spellings(grouped: list[Recording]) -> None:
    """The commonest spelling stays, since a group's name decides its split."""
    usual: dict[tuple[str, str], str] = {}
    spelled = {}
    for name, _ in sorted(Counter(each.group or "" for each in grouped).items(), key=lambda n: (-n[1], n[0])):
        kind, _, value = name.partition("=")
        spelled[name] = usual.setdefault((kind, group_value(value)), name)
    for recording in grouped:
        recording.group = spelled[recording.group or ""]


def _add_columns(index: BankIndex) -> None:
    if not (table := index.table):
        return
    stated = (
        table.column(index.settings.group.column or "") if index.settings.group else _default_column(index)
    )
    apart = index.ungrouped("columns")
    for column in table.columns:
        if not names_recordings(column):
            continue
        if column == stated and all(recording.group for recording in index.recordings):
            continue
        cells = _filled_down({row.line: row.cells[column] for row in table.rows})
        kin_of = {cell: _kin(cell, column, _table_name(index)) for cell in set(cells.values())}
        for recording in index.recordings:
            if recording.file not in apart:
                own = dict.fromkeys(kin for row in recording.rows if (kin := kin_of[cells[row.line]]))
                recording.kin = (*recording.kin, *own)


def _kin(cell: str, column: str, table: str) -> Kin | None:
    text = cell.casefold()
    if text.endswith(AUDIO_SUFFIXES):
        text = text.rpartition(".")[0].replace("\\", "/")
    elif text in _UNKNOWN or column in _OR_A_COLLECTION:
        return None
    value = group_value(text)
    # A short number means nothing outside its own column.
    return Kin("columns", f"{table}:{column}={value}" if common_name(value) else f"recording={value}")


def _add_names(indexes: Sequence[BankIndex]) -> None:
    # Two banks may have the very same file.
    users: dict[str, list[Recording]] = {}
    files = []
    for index in indexes:
        apart, root = index.ungrouped("names"), index.folder.name
        for recording in index.recordings:
            if recording.file in apart:
                continue
            if recording.location not in users:
                place, _, name = composed(f"{root}/{recording.file}").rpartition("/")
                files.append(Named(place, name[: name.rfind(".")].casefold(), recording.label))
            users.setdefault(recording.location, []).append(recording)
    in_order = list(users.values())
    for at, name in recording_names(files).items():
        for recording in in_order[at]:
            recording.kin = (*recording.kin, Kin("names", f"recording={name}"))
