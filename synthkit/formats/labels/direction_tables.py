"""Reading DCASE's direction tables as events. `synthkit.formats.directions` describes them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from synthkit.errors import SynthkitError
from synthkit.formats.columns import words_in
from synthkit.formats.directions import FRAME, MOST_CLASSES
from synthkit.formats.labels.other_columns import NUMBER
from synthkit.formats.labels.rows import Annotation
from synthkit.formats.tables import DELIMITERS, Row, Table, records
from synthkit.spatial import Direction, Floats, angles_of

_COUNTERS = ("frame", "class", "source")
_BY_WIDTH = {
    5: [*_COUNTERS, "azimuth", "elevation"],
    6: [*_COUNTERS, "azimuth", "elevation", "distance"],
    7: [*_COUNTERS, "x", "y", "z", "metres"],
}
"""The columns of a table with no header. DCASE 2024's baseline writes the last."""
_NAMES = {name: name for name in _BY_WIDTH[6]} | {
    "track": "source",
    "azi": "azimuth",
    "az": "azimuth",
    "ele": "elevation",
    "el": "elevation",
    "dist": "distance",
}
_WHOLE = re.compile(r"\d+([.,]0*)?|\d([.,]\d+)?[eE]\+?\d+")
_THOUSANDS = re.compile(r"[1-9]\d?\.\d{3}")
_IN_METRES = ("m", "metres", "meters")
_FIRST_WITHIN_ROWS = 10
_FIRST_CHARACTERS = 4000
_MOST = 9_999_999
_NEAREST = 30
"""Centimetres. If all distances are less and some have fractions, they are surely metres."""


@dataclass(frozen=True, slots=True)
class DirectionColumns:
    delimiter: str
    names: list[str]
    first_line: int
    header: list[str] | None = None


def _name(cell: str) -> str:
    words = words_in(cell)
    name = next((_NAMES[word] for word in words if word in _NAMES), "")
    return "metres" if name == "distance" and words[-1] in _IN_METRES else name


def direction_columns(path: Path, text: str) -> DirectionColumns | None:
    """None if the text is no direction table."""
    start = text[:_FIRST_CHARACTERS]
    for delimiter in (each for each in DELIMITERS if each in start):
        with suppress(SynthkitError):
            first = 0
            for line, cells in islice(records(path, start, delimiter), _FIRST_WITHIN_ROWS):
                filled = cells[: max(at for at, cell in enumerate(cells) if cell) + 1]
                if len(filled) < 3:  # a title
                    continue
                words, first = sum(not NUMBER.fullmatch(cell) for cell in filled), first or line
                if words > 1 and {"frame", "class", "azimuth"} <= set(names := list(map(_name, filled))):
                    return DirectionColumns(delimiter, names, line + 1, cells)
                if len(filled) not in _BY_WIDTH or words > 1:
                    break
                # With one cell that is no number, the next row tells whether that is a mistake.
                if not words and all(map(_WHOLE.fullmatch, filled[:3])):
                    return DirectionColumns(delimiter, _BY_WIDTH[len(filled)], first)
    return None


def _columns(path: Path, text: str, layout: DirectionColumns) -> tuple[dict[str, Floats], list[int]]:
    """The numbers by the name of their column, and each row's line."""
    width, used = len(layout.names), [at for at, name in enumerate(layout.names) if name]
    names, lines, rows = [layout.names[at] for at in used], [], []
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise SynthkitError(f"{path}:{layout.first_line - 1}: two columns could be the {twice}; keep one")
    for line, cells in records(path, text, layout.delimiter):
        if line < layout.first_line or cells == layout.header:
            continue
        if len(cells) <= used[-1] or any(cells[width:]):
            raise SynthkitError(
                f"{path}:{line}: a row of this direction table needs {width} cells ({', '.join(names)}), "
                f"and this one has {sum(map(bool, cells))}"
            )
        lines.append(line)
        rows.append([cells[at] for at in used])
    if "distance" in names and layout.delimiter != ",":
        far = [row[names.index("distance")] for row in rows]
        odd = [at for at, cell in enumerate(far) if not cell.isdecimal()]
        if odd and all(_THOUSANDS.fullmatch(far[at]) for at in odd):
            raise SynthkitError(
                f"{path}:{lines[odd[0]]}: write the distance {far[odd[0]]!r} in whole centimetres"
            )
    values = None
    with suppress(ValueError):
        values = np.array(rows, float).reshape(-1, len(names))
    if values is None or not np.isfinite(values).all():  # decimal commas, or a cell to complain of
        named = [Row(line, dict(zip(names, row, strict=True))) for line, row in zip(lines, rows, strict=True)]
        table = Table(path, names, named, layout.delimiter)
        values = np.array([[table.number(row, name) for name in names] for row in named])
    return dict(zip(names, values.T, strict=True)), lines


def _check(path: Path, columns: dict[str, Floats], lines: list[int], has_header: bool) -> None:
    stereo = "" if has_header else "; a table in the form of DCASE 2025 needs its header"
    rules = dict.fromkeys(_COUNTERS, (0, _MOST, f"a whole number from 0 to {_MOST:,}")) | {
        "class": (0, MOST_CLASSES - 1, f"a whole number from 0 to {MOST_CLASSES - 1:,}"),
        "azimuth": (-360, 360, "degrees from -360 to 360"),
        "elevation": (-90, 90, f"degrees from -90 to 90{stereo}"),
        "distance": (0, _MOST, "centimetres from 0"),
    }
    for name, values in columns.items():
        low, high, wanted = rules.get(name, (-np.inf, np.inf, ""))
        wrong = (values < low) | (values > high) | ((values % 1 > 0) & (name in _COUNTERS))
        for at in np.flatnonzero(wrong)[:1]:
            raise SynthkitError(f"{path}:{lines[at]}: the {name} is {values[at]:g}; it must be {wanted}")
    if (far := columns.get("distance")) is not None and (far % 1).any() and far.max() < _NEAREST:
        raise SynthkitError(
            f"{path}: the distances reach only {far.max():g}, so they seem to be metres; write centimetres, "
            "or name their column `distance_m` in a header"
        )


def direction_annotations(path: Path, text: str, layout: DirectionColumns) -> list[Annotation]:
    """An event for each run of frames of one source, in order of class and source. Its label is its class's number."""
    columns, lines = _columns(path, text, layout)
    if not lines:
        return []
    _check(path, columns, lines, bool(layout.header))
    if "x" in columns:
        vectors = np.column_stack([columns[axis] for axis in "xyz"])
        columns["azimuth"], columns["elevation"] = angles_of(vectors)
    zeros, front_only = np.zeros(len(lines)), "elevation" not in columns
    frame, label, source, azimuth, elevation = (columns.get(name, zeros) for name in _BY_WIDTH[5])
    metres = columns["metres"].clip(0) if "metres" in columns else columns.get("distance", zeros) / 100
    # Systems that follow no source give all of them the number 0, so a repeat in a frame is another source.
    order, places = np.lexsort((frame, source, label)), np.arange(len(lines))
    is_new = np.diff(np.column_stack((label, source, frame))[order], axis=0, prepend=-1).any(axis=1)
    repeat = np.empty(len(lines))
    repeat[order] = places - np.maximum.accumulate(places * is_new)
    order = np.lexsort((frame, repeat, source, label))
    runs = np.column_stack((label[order], source[order], repeat[order], frame[order] - places))
    starts = np.flatnonzero(np.diff(runs, axis=0, prepend=-1).any(axis=1)).tolist()
    annotations, has_distances = [], metres.any()
    for start, stop in pairwise([*starts, len(lines)]):
        own, first = order[start:stop], order[start]
        points = np.column_stack((azimuth[own], elevation[own], metres[own]))
        count = len(own) if (points != points[0]).any() else 1
        around, up, far = points[:count].T
        direction = Direction(around, up, far if has_distances else (), (places[:count] + 0.5) / count)
        onset, offset = (round(float(frame[first] + more) * FRAME, 6) for more in (0, len(own)))
        name, where = str(int(label[first])), f"{path}:{lines[first]}"
        annotations.append(
            Annotation(name, onset, offset, where=where, direction=direction, front_only=front_only)
        )
    return annotations
