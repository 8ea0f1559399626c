"""Finding a spreadsheet's `Total`, in any language, which would otherwise pass for one more recording."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence

Cells = Mapping[str, str]

_ENDING = re.compile(r"\.[A-Za-z]\w{0,7}$")
_FIGURE = re.compile(r"[-+]?\d+(?:[.,](\d+))?")
_SUMMED = ("offset", "duration")
_MOST_SUMMARIES = 8
"""Of different names. With more, the table just mixes two ways of naming recordings."""


def summary_rows(rows: Sequence[Cells]) -> tuple[set[int], int | None]:
    """The places of the rows that sum up the others, and of the first that may or may not."""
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
