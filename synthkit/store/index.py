"""A dataset's folder. Its index, `dataset.json`, says what it is, and so what it lacks of the one that is asked for.

An incomplete one has `kept`: the counts, the summary and the table sizes from before a count was raised.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from synthkit.banks.cache import entry_name
from synthkit.clip import Event, table_events
from synthkit.formats.labels import label_lines
from synthkit.formats.tables import write_csv
from synthkit.runtime.files import is_damaged, writing
from synthkit.runtime.output import OutputDir
from synthkit.store.layout import CREDITS, PARQUET, STEM_NAME, Layout, read_index
from synthkit.store.parquet import write_events
from synthkit.store.parts import Chunk, Parts, Summary

Index = dict[str, Any]
CREDIT_COLUMNS = ("author", "licence", "source", "url")
_BLOCK = 1 << 20


def layout_of(folder: Path, index: Index) -> Layout:
    return Layout.of(folder, index["settings"]["output"])


@dataclass(kw_only=True)
class DatasetDir(OutputDir):
    """Unlike other outputs, a dataset may grow: raising a split's count adds only the new clips."""

    stems_of: Callable[[str, int], list[str]]
    """The names of the stems of a new clip, from its split and its index."""
    least_to_grow: Mapping[str, int]
    """For each split whose clips are mixed with each other, the count below which they depend on the count."""

    noun = "dataset"

    def read(self) -> Index | None:
        return read_index(self.path) if (self.path / self.marker).exists() else None

    def identity(self, marker: Index) -> dict[str, Any]:
        # The order of scenes and of splits decides draws, and comparing mappings would miss it.
        orders = {"order of scenes": marker["scenes"], "order of splits": list(marker["counts"])}
        return {key: marker[key] for key in ("version", "bank_fingerprints")} | {
            **marker["settings"],
            **orders,
        }

    def files(self, marker: Index) -> Iterator[Path]:
        return layout_of(self.path, marker).paths(marker["counts"], marker["settings"]["output"]["stems"])

    def parts(self, index: Index) -> Parts:
        identity = orjson.dumps(self.identity(index), option=orjson.OPT_SORT_KEYS)
        return Parts(layout_of(self.path, index), entry_name(identity))

    def abandon(self, old: Index) -> None:
        self.parts(old).stop_writers()
        self.forget_progress()
        self.write({key: old[key] for key in old if key not in ("kept", "summary")} | {"complete": False})

    def prepare(self, new: Index) -> Index:
        parts, started = self.parts(new), new | {"kept": {}, "complete": False}
        if not (old := self.read()):
            parts.stop_writers()
        if not old or self.overwrite:
            return super().prepare(started)
        self._refuse_all_but_more_clips(old, new)
        if old["complete"]:
            self._refuse_damage(old)
            parts.remove()
        if old["counts"] == new["counts"]:
            return old
        self.refuse_to_cover(self.in_the_way(old, new))
        parts.stop_writers()
        started["kept"] = _kept(parts.layout, old) if old["complete"] else old.get("kept", {})
        self.write(started)
        return started

    def _refuse_all_but_more_clips(self, old: Index, new: Index) -> None:
        counts, note = dict(old["settings"]["splits"]), ""
        for split, count in counts.items():
            if (wanted := new["settings"]["splits"].get(split, 0)) > count:
                if 0 < count < (least := self.least_to_grow.get(split, 0)):
                    note = (
                        f"A split of under {least} clips cannot grow if a step mixes them with each other. "
                    )
                else:
                    counts[split] = wanted
        self.refuse_another(old | {"settings": old["settings"] | {"splits": counts}}, new, note)

    def _refuse_damage(self, index: Index) -> None:
        layout = layout_of(self.path, index)
        cut = {
            path
            for split, count in (index["counts"].items() if not layout.clips_per_tar else ())
            for at, record in enumerate(layout.known_records(split, count))
            if record and _is_cut(path := layout.annotation(split, at, ".txt"), record)
        }
        self.refuse_losses(
            self.files(index),
            lambda path: path in cut or is_damaged(path, 0 if path.suffix == ".txt" else None),
        )

    def in_the_way(self, old: Index, new: Index) -> list[Path]:
        # Both list their files in much the same order, so few are held at a time.
        only_old: set[Path | None] = set()
        only_new: set[Path | None] = set()
        for own, wanted in zip_longest(*(filter(Path.is_file, self.files(each)) for each in (old, new))):
            for path, mine, other in ((own, only_old, only_new), (wanted, only_new, only_old)):
                other.remove(path) if path in other else mine.add(path)
        return sorted({*filter(None, only_new), *self._in_place_of_stems(old, new)})

    def _in_place_of_stems(self, old: Index, new: Index) -> Iterator[Path]:
        """The user's files that have a new stem's name, which only rendering its clip can tell."""
        layout, had_stems = layout_of(self.path, new), _has_stem_files(old)
        for split, count in new["counts"].items() if _has_stem_files(new) else ():
            for at, record in enumerate(layout.known_records(split, count)):
                is_ours = had_stems and at < old["counts"].get(split, 0)
                own = layout.stem_files(split, at, record) if is_ours else []
                found = layout.stems(split, at).glob("*.wav")
                if theirs := [path for path in found if STEM_NAME.fullmatch(path.name) and path not in own]:
                    names = self.stems_of(split, at)
                    yield from (path for path in theirs if path.name in names)

    def complete(
        self,
        index: Index,
        kept: Mapping[str, Any],
        chunks: Sequence[Chunk],
        kept_credits: Iterable[tuple[str, ...]],
        skipped_sources: dict[str, str],
    ) -> Summary:
        """Merge the parts into the tables. Rows are streamed, and a merge that is killed can be done again."""
        self.remove_half_written()
        parts, layout, credits = self.parts(index), layout_of(self.path, index), set(kept_credits)
        summary = Summary(events=Counter(dict.fromkeys(index["classes"], 0)), skipped_sources=skipped_sources)
        if kept:
            summary.add(Summary.from_data(kept["summary"]), index["sample_rate"])
        for split in dict.fromkeys(chunk.split for chunk in chunks):
            with ExitStack() as stack:
                # Each table gets its name only if the stack unwinds without an error.
                sizes, tables = kept.get("table_bytes", {}).get(split), dict[str, BinaryIO]()
                for ending, header in layout.table_headers.items():
                    (path := layout.table(split, ending)).parent.mkdir(exist_ok=True)
                    tables[ending] = stack.enter_context(writing(path))
                    tables[ending].writelines(_old_rows(path, sizes[ending]) if sizes else [header.encode()])
                for part in (parts.read(chunk) for chunk in chunks if chunk.split == split):
                    for ending, rows in part.rows.items():
                        tables[ending].write(rows)
                    summary.add(part.summary, index["sample_rate"])
                    credits |= part.credits
            if layout.parquet:
                write_events(layout.table(split, PARQUET), layout.records(split), layout.audio_format)
        write_csv(self.path / CREDITS, ("bank", "file", *CREDIT_COLUMNS), sorted(credits))
        self.write(index | {"summary": summary.to_data(), "complete": True})
        return summary


def _old_rows(table: Path, size: int) -> Iterator[bytes]:
    """The first `size` bytes of a table as they are, with any corrections of the user's, and a final newline."""
    block = b"\n"
    with table.open("rb") as old:
        for start in range(0, size, _BLOCK):
            yield (block := old.read(min(_BLOCK, size - start)))
    if not block.endswith(b"\n"):
        yield b"\n"


def _kept(layout: Layout, old: Index) -> dict[str, Any]:
    sizes = {
        split: {ending: layout.table(split, ending).stat().st_size for ending in layout.table_headers}
        for split, count in old["counts"].items()
        if count
    }
    return {"counts": old["counts"], "summary": old["summary"], "table_bytes": sizes}


def _is_cut(labels: Path, record: Mapping[str, Any]) -> bool:
    """Whether a label file holds only the start of what was written, and not whole lines as a correction would."""
    if not labels.is_file() or (content := labels.read_bytes()).endswith(b"\n"):
        return False
    written = label_lines(table_events([Event(**each) for each in record["labels"]])).encode()
    return written.startswith(content) and len(content) < len(written) - 1


def _has_stem_files(index: Index) -> bool:
    return index["settings"]["output"]["stems"] and not index["settings"]["output"].get("clips_per_tar")
