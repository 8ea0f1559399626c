"""Label tables with no header, as Audacity, URBAN-SED and TUT have them: [file, [scene,]] onset, offset[, label]."""

import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from synthkit.errors import SynthkitError, some_of
from synthkit.formats.columns import ColumnMap, advice
from synthkit.formats.labels.other_columns import AUDIO_ENDING, NUMBER, are_shares
from synthkit.formats.labels.rows import UNKNOWN
from synthkit.formats.tables import DELIMITERS, Table, find_header, records

_AUDACITY_BAND = "\\"
_PRESENCE = {"POS", "NEG", UNKNOWN, "PRESENT", "NOT_PRESENT"}
_LONG_FRACTION = re.compile(r"0[.,]\d{2,}")
_SIX_DECIMALS = re.compile(r"\d+[.,]\d{6}")
_MOST_CELLS = 1000


def no_times(path: Path, line: int, cells: list[str]) -> str:
    return (
        f"{path}:{line}: expected a header that names onset and offset, or a row with both in seconds, "
        f"separated by tabs, commas or semicolons; found {some_of(repr(cell[:40]) for cell in cells)}. "
        f"If two of these are the times, name them in {advice(onset='NAME', offset='NAME')}"
    )


def time_columns(cells: list[str]) -> list[str]:
    """The columns of a headerless row, told by where its two times stand. Empty if it has none."""
    numeric = [NUMBER.fullmatch(cell) is not None for cell in cells[:4]]
    if numeric == [True, True, True, False] and cells[0].isdigit() and cells[3]:
        numeric[0] = False  # a recording named 001
    for before, pair in enumerate(pairwise(numeric)):
        if all(pair):
            return [*("path", "scene")[:before], "onset", "offset", "label"]
    return []


def _layout(path: Path, text: str) -> tuple[str, list[str]]:
    for delimiter in DELIMITERS + " ":
        with suppress(SynthkitError):
            layouts = (time_columns(cells) for _, cells in records(path, text, delimiter))
            if columns := next(filter(None, layouts), []):
                return delimiter, columns
    return "\t", []


def headerless_table(path: Path, text: str, mapping: ColumnMap) -> Table:
    """The user maps its columns by their numbers, from 1."""
    delimiter, columns = _layout(path, text)
    untimed = not columns
    columns = columns or ["path", "scene", "onset", "offset", "label"]
    width, names_files = len(columns), columns[0] == "path"
    body: list[tuple[int, list[str]]] = []
    bands: dict[int, dict[str, str]] = {}
    for line, cells in records(path, text, delimiter):
        if cells[0] == _AUDACITY_BAND and body and len(cells) >= 3:
            bands[body[-1][0]] = {"low_hz": cells[1], "high_hz": cells[2]}
            continue
        is_file_name = AUDIO_ENDING.search(cells[0])
        if untimed and not is_file_name:
            raise SynthkitError(no_times(path, line, find_header(path, text, (), {}).cells))
        is_title = not any(cells[1:]) and not (is_file_name if names_files else NUMBER.match(cells[0]))
        if is_title and not body:
            continue
        if not body and any(cells[width - 3 : width - 1]) and not any(map(NUMBER.fullmatch, cells)):
            raise SynthkitError(no_times(path, line, cells))
        while not cells[-1]:
            cells.pop()
        if delimiter != " " and len(cells) > _MOST_CELLS:
            raise SynthkitError(
                f"{path}:{line}: over {_MOST_CELLS} cells, which is too many for a row of labels"
            )
        body.append((line, cells))
    if not body:
        return Table(path, ["onset", "offset"], [])
    if not any(name.isdigit() for name in mapping.roles):
        _join_split_cells(path, body, columns, delimiter)
    table = _named(Table(path, columns, [], delimiter), body, mapping)
    if bands:
        table.columns += ["low_hz", "high_hz"]
        for row in table.rows:
            row.cells.update(bands.get(row.line, {"low_hz": "", "high_hz": ""}))
    _refuse_other_orders(table)
    return table


def _join_split_cells(
    path: Path, body: list[tuple[int, list[str]]], columns: list[str], delimiter: str
) -> None:
    """A space or a comma may be part of a label, or of a number. Only a weight that ends every row is told apart."""
    width = len(columns)
    timed = [cells for _, cells in body if len(cells) >= width]
    weighted = all(len(cells) > width for cells in timed) and are_shares({cells[-1] for cells in timed})
    for line, cells in body:
        end = len(cells) - weighted
        if delimiter == " " and end > width:
            cells[width - 1 : end] = [" ".join(cells[width - 1 : end]).strip()]
        elif delimiter == "," and end > width and "scene" not in columns:
            raise SynthkitError(
                f"{path}:{line}: more cells than {', '.join(columns)}; add a header row, "
                "and put quotes around a cell that holds a comma"
            )


def _named(table: Table, body: list[tuple[int, list[str]]], mapping: ColumnMap) -> Table:
    known = len(table.columns)
    numbers = [str(place + 1) for place in range(max(known, *(len(cells) for _, cells in body)))]
    names = [*table.columns, *numbers[known:]]
    if after := {cells[known] for _, cells in body if len(cells) > known}:
        if after <= _PRESENCE:
            names[known] = "present"
        elif are_shares(after - {UNKNOWN}):
            names[known] = "weight"
        elif after == {"mixture"}:  # TUT adds a source and an identifier
            table.said = dict.fromkeys(numbers[known : known + 2], "ignore")
    said = {number: role for number in numbers if (role := mapping.role_of(number))}
    taken = {"label" if role == "labels" else role for role in said.values()}
    for place, number in enumerate(numbers):
        if role := said.get(number):
            names[place] = {"ignore": number, "labels": "label"}.get(role, role)
            table.said[names[place]] = role
        elif names[place] in taken:
            names[place] = number
    if len(set(names)) < len(names) or "onset" not in names or not {"offset", "duration"} & set(names):
        raise SynthkitError(
            f"{table.path}: as the columns are mapped, a row would hold {', '.join(names)}; it needs two times"
        )
    table.columns, table.written = names, dict(zip(names, numbers, strict=True))
    table.fill(names, ((line, cells + [""] * len(names)) for line, cells in body), mapping)
    return table


def _refuse_other_orders(table: Table) -> None:
    """With no class after the times, a word before them may be the class, and a fraction after them a score."""
    labels = {row.cells.get("label", "") for row in table.rows} - {""}
    onsets = [row.cells["onset"] for row in table.rows]
    # Audacity's times have six decimals, as ours have, and whatever follows them is a label.
    is_audacitys = table.columns[0] == "onset" and all(map(_SIX_DECIMALS.fullmatch, onsets))
    if labels and not ("label" in table.said or is_audacitys) and all(map(_LONG_FRACTION.fullmatch, labels)):
        number = table.written["label"]
        raise SynthkitError(
            f"{table.path}: column {number} holds only fractions; if they are scores, add {advice(weight=number)}; "
            f"if they are classes, add {advice(label=number)}"
        )
    if labels or table.said or not any(onsets) or "path" not in table.columns:
        return
    names = {row.cells["path"] for row in table.rows}
    if "scene" in table.columns or not all(map(AUDIO_ENDING.search, names)):
        role = "scene" if "scene" in table.columns else "path"
        number = table.written[role]
        raise SynthkitError(
            f"{table.path}: no class follows the times; if column {number} holds the classes, add "
            f"{advice(label=number)}; "
            f"if it names the {role.replace('path', 'recording')}, add {advice(**{role: number})}"
        )
