"""Completing a dataset from its parts. Rows are streamed, and a merge that is killed can simply be done again."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from synthkit.banks.catalog import Catalog
from synthkit.datasets.index import Index, write_index
from synthkit.datasets.reader import plan_in
from synthkit.formats.tables import write_csv
from synthkit.plan import SourceRef
from synthkit.runtime.files import writing
from synthkit.store.layout import CREDITS, PARQUET, Layout
from synthkit.store.output import half_written, remove_own
from synthkit.store.parquet import write_events
from synthkit.store.parts import Chunk, Part, Parts
from synthkit.store.summary import Summary

_CREDIT_COLUMNS = ("author", "licence", "source", "url")
_BLOCK = 1 << 20


def complete(
    parts: Parts, chunks: Sequence[Chunk], index: Index, kept: dict[str, Any], catalog: Catalog
) -> Summary:
    layout, total = parts.layout, Part(summary=Summary(events=Counter(dict.fromkeys(index["classes"], 0))))
    remove_own(half_written(layout.folder))
    if kept:
        total.summary.add(Summary.from_data(kept["summary"]), index["sample_rate"])
    for split in index["counts"]:
        old_count = kept["counts"][split] if kept else 0
        for record in islice(layout.records(split), old_count):
            total.credits.update(credit(catalog, ref) for ref in plan_in(record).sources())
        if own := [chunk for chunk in chunks if chunk.split == split]:
            with ExitStack() as stack:
                tables = _open_tables(layout, split, kept["table_bytes"][split] if old_count else {}, stack)
                for part in map(parts.read, own):
                    for ending, rows in part.rows.items():
                        tables[ending].write(rows)
                    total.summary.add(part.summary, index["sample_rate"])
                    total.credits |= part.credits
            if layout.parquet:
                write_events(layout.table(split, PARQUET), layout.records(split), layout.audio_format)
    write_csv(layout.folder / CREDITS, ("bank", "file", *_CREDIT_COLUMNS), sorted(total.credits))
    summary = total.summary
    summary.skipped_sources = {
        name: why for bank in catalog.banks.values() for name, why in bank.problems.items()
    }
    write_index(layout.folder, index | {"summary": summary.to_data(), "complete": True})
    return summary


def _open_tables(
    layout: Layout, split: str, old_bytes: dict[str, int], stack: ExitStack
) -> dict[str, BinaryIO]:
    """Each starts with its header or its old rows, and gets its name if the stack unwinds without an error."""
    tables: dict[str, BinaryIO] = {}
    for ending, header in layout.table_headers.items():
        path = layout.table(split, ending)
        path.parent.mkdir(exist_ok=True)
        table = tables[ending] = stack.enter_context(writing(path))
        if old_bytes:
            _copy_rows(path, old_bytes[ending], table)
        else:
            table.write(header.encode())
    return tables


def _copy_rows(path: Path, size: int, table: BinaryIO) -> None:
    """As they are, with any corrections of the user's."""
    block = b"\n"
    with path.open("rb") as old:
        for start in range(0, size, _BLOCK):
            table.write(block := old.read(min(_BLOCK, size - start)))
    if not block.endswith(b"\n"):
        table.write(b"\n")


def credit(catalog: Catalog, ref: SourceRef) -> tuple[str, ...]:
    columns = catalog.source(ref).columns
    return ref.bank, ref.file, *(columns.get(column, "") for column in _CREDIT_COLUMNS)
