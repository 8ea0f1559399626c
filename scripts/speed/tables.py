"""Figures as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from speed.figures import Figure


def number(value: float) -> str:
    """To three significant digits."""
    return (
        f"{value:,.0f}" if value >= 100 else np.format_float_positional(value, 3, fractional=False, trim="-")
    )


def duration(seconds: float) -> str:
    size, unit = next(each for each in ((1, "s"), (1e-3, "ms"), (0, "µs")) if abs(seconds) >= each[0])
    return f"{number(seconds / (size or 1e-6))} {unit}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = ("| " + " | ".join(row) + " |\n" for row in (header, *rows))
    return first + "|---" * len(header) + "|\n" + "".join(rest)


def _cell(figure: Figure) -> str:
    text = duration(figure.seconds)
    if figure.ratio:
        text += f" / {duration(figure.peer_seconds)} = {number(figure.ratio)}x"
    return f"{text}, {figure.megabytes:,.0f} MB" if figure.megabytes else text


def group_table(figures: Sequence[Figure]) -> str:
    columns = list(dict.fromkeys(figure.column for figure in figures))
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for figure in figures:
        rows.setdefault((figure.row, figure.peer), {})[figure.column] = _cell(figure)
    names = 1 + any(peer for _, peer in rows)
    return markdown(
        [*("Job", "Against")[:names], *columns],
        ([*key[:names], *(cells.get(column, "") for column in columns)] for key, cells in rows.items()),
    )


def gaps_table(cases: Mapping[str, Sequence[Figure]]) -> str:
    """What misses its goal. What also misses its requirement comes first, and the widest gap before the rest."""
    held = [(case, figure) for case, figures in cases.items() for figure in figures if figure.target]
    short = [(case, figure) for case, figure in held if figure.gap(figure.target.goal) > 1]
    short.sort(key=lambda pair: [max(pair[1].gap(bound), 1) for bound in pair[1].target], reverse=True)
    rows = []
    for case, figure in short:
        shown = (lambda ratio: f"{number(ratio)}x") if figure.ratio else duration
        needs = (
            f"{shown(bound)}: "
            + (f"{figure.gap(bound):.2f} times faster" if figure.gap(bound) > 1 else "met")
            for bound in figure.target
        )
        rows.append([case, f"{figure.row}; {figure.column}", shown(figure.ratio or figure.seconds), *needs])
    summary = (
        f"Of {len(held)} figures with a target, {sum(figure.falls_short for _, figure in held)} miss what is "
        f"required, and {len(short)} miss the goal.\n"
    )
    return markdown(["Case", "Job", "Measured", "Required", "Goal"], rows) + "\n" + summary


def rewrite(page: Path, tables: Mapping[str, str]) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->`."""
    text = page.read_text()
    for name, table in tables.items():
        if not (marked := re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)):
            raise SystemExit(f"{page} has no <!-- {name} --> and <!-- end --> to put a table between")
        text = f"{text[: marked.start(1)]}\n{table}\n{text[marked.end(1) :]}"
    page.write_text(text)
