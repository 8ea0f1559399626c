"""A dataset's folder. Its index, `dataset.json`, says what it is, and so what it lacks of the one that is asked for.

An incomplete one has `kept`: the counts, the summary and the table sizes from before a count was raised.

It keeps its progress in a hidden folder. Clips are made in chunks that depend on the recipe alone. A chunk is
written under a lock of its own, and when it is whole it leaves its table rows in a part file. So any process on any
machine can tell what is left to do, and resuming, job arrays, clusters and raised counts are all one thing.
"""

import io
import math
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from synthkit.banks.cache import entry_name
from synthkit.clip import Clip, Event, table_events
from synthkit.errors import SynthkitError
from synthkit.formats.directions import direction_table
from synthkit.formats.labels import label_lines
from synthkit.formats.tables import write_csv
from synthkit.recipe import Recipe
from synthkit.runtime.files import are_unchanged, is_damaged, write_whole, writing
from synthkit.runtime.output import UNFINISHED, OutputDir, busy, locked
from synthkit.store.layout import CREDITS, PARQUET, STEM_NAME, Layout, read_index
from synthkit.store.parquet import write_events

Index = dict[str, Any]
CREDIT_COLUMNS = ("author", "licence", "source", "url")
_BLOCK = 1 << 20
_SAMPLES_PER_CHUNK = 24_000_000
_MOST_CLIPS_PER_CHUNK = 200
_LEAST_CHUNKS = 16
"""Of a split, so that a small one is still shared between workers."""


@dataclass(frozen=True, slots=True)
class Chunk:
    split: str
    start: int
    stop: int
    first_new: int
    """Later than `start` only in a tar that a raised count fills up. The tables have the clips before it."""

    @property
    def indices(self) -> range:
        return range(self.start, self.stop)

    @property
    def name(self) -> str:
        return f"{self.split}-{self.start}-{self.stop}-{self.first_new}"


@dataclass
class Summary:
    """What a dataset holds, as `generate` returns it.

    Attributes:
        clips: The number of clips in all splits, with the augmented copies.
        seconds: Their total duration.
    """

    clips: int = 0
    seconds: float = 0.0
    events: Counter[str] = field(default_factory=Counter)
    """Labelled sounds per class. One sound can have several labels, with silence between them."""
    unplaced: int = 0
    """Events that were drawn and did not fit."""
    erased: int = 0
    """Events dropped because pitch, resampling or a filter left nothing of them."""
    scaled: int = 0
    """Clips scaled down so as not to clip."""
    skipped_sources: dict[str, str] = field(default_factory=dict)
    """The cause, for each source that `unusable: skip` left out."""

    @property
    def hours(self) -> float:
        return self.seconds / 3600

    def count(self, clip: Clip) -> None:
        self.clips += 1
        self.seconds += clip.duration
        sounds = {(each.label, each.onset if each.origin is None else each.origin) for each in clip.events}
        self.events.update(label for label, _ in sounds)
        self.unplaced += clip.plan.unplaced if clip.plan else 0
        self.erased += clip.erased
        self.scaled += clip.gain != 1

    def add(self, other: "Summary", sample_rate: int) -> None:
        # In whole samples, so that the sum does not depend on how the clips were grouped.
        self.seconds = round((self.seconds + other.seconds) * sample_rate) / sample_rate
        for name in ("clips", "unplaced", "erased", "scaled"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.events.update(other.events)

    def to_data(self) -> dict[str, Any]:
        seconds, events = round(self.seconds, 6), dict(sorted(self.events.items()))
        return vars(self) | {"seconds": seconds, "hours": seconds / 3600, "events": events}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Summary":
        return replace(cls(**{name: data[name] for name in vars(cls())}), events=Counter(data["events"]))


@dataclass
class Part:
    """What a chunk adds to the tables, the summary and the credits."""

    rows: dict[str, bytearray] = field(default_factory=dict)
    summary: Summary = field(default_factory=Summary)
    credits: set[tuple[str, ...]] = field(default_factory=set)
    sizes: dict[str, int] = field(default_factory=dict)
    """Of its files in bytes, by their paths within the dataset."""


def chunks_of(recipe: Recipe, kept: Mapping[str, int]) -> Iterator[Chunk]:
    """In order, without the clips that are `kept` from before a count was raised."""
    samples = recipe.audio.duration.at(0.5) * recipe.audio.sample_rate * recipe.audio.channels
    most, per_tar = min(int(_SAMPLES_PER_CHUNK / samples), _MOST_CLIPS_PER_CHUNK), recipe.output.clips_per_tar
    for split in recipe.splits:
        old, count = kept.get(split, 0), recipe.clips_in(split)
        size = per_tar or max(min(most, math.ceil(count / _LEAST_CHUNKS)), 1)
        for start in range(old - old % size if per_tar else old, count, size) if count > old else ():
            yield Chunk(split, start, min(start + size, count), max(start, old))


class Parts:
    """`dataset` names the dataset that is being written, with its counts."""

    def __init__(self, layout: Layout, dataset: str) -> None:
        self.layout, self._folder = layout, layout.folder / UNFINISHED
        self._permit = self._folder / f"{dataset}.permit"

    def open(self) -> None:
        self._folder.mkdir(exist_ok=True)
        self._permit.touch()

    @property
    def is_open(self) -> bool:
        """Not once the dataset is complete, or another has taken its place."""
        return self._permit.exists()

    def stop_writers(self) -> None:
        """Before the folder's dataset changes. Workers can outlive their run, so wait for the chunks in hand."""
        for path in self._folder.glob("*.shard"):
            with locked(path, busy(self.layout.folder)):
                pass
        for path in self._folder.glob("*.permit"):
            path.unlink()
        for path in self._folder.glob("*.lock"):
            with locked(path):
                pass

    def remove(self) -> None:
        self._permit.unlink(missing_ok=True)
        # A shard that is still running may hold a file here, and will remove the rest itself.
        shutil.rmtree(self._folder, ignore_errors=True)

    def as_shard(self, number: int, count: int) -> AbstractContextManager[None]:
        refusal = f"{busy(self.layout.folder)} as shard {number}/{count}"
        return locked(self._folder / f"{number}-of-{count}.shard", refusal)

    @contextmanager
    def taking(self, chunk: Chunk) -> Iterator[bool]:
        """Wait for anybody else who is writing the chunk, and say whether it is still to be written."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self._folder / f"{chunk.name}.lock"))
            except OSError:
                if self.is_open:  # else another shard has just completed the dataset, and removed the folder
                    raise
            # In this order, since the permit is removed before the parts are.
            yield not self.is_whole(chunk) and self.is_open
        if not self.is_open:
            with suppress(OSError):  # taking the lock made it again
                self._folder.rmdir()

    def _path(self, chunk: Chunk) -> Path:
        return self._folder / f"{chunk.name}.part"

    def noted(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Those that have a part.

        From a listing, which NFS makes afresh. Asked for one name, it remembers for a while that there was none.
        """
        names = set()
        with suppress(FileNotFoundError):
            names = {path.stem for path in self._folder.iterdir() if path.suffix == ".part"}
        return (chunk for chunk in chunks if chunk.name in names) if names else iter(())

    def is_whole(self, chunk: Chunk) -> bool:
        """A power cut may have damaged its files since, or the user deleted some to make room on a full disk."""
        try:
            sizes, written = self.read(chunk).sizes, self._path(chunk).stat().st_mtime_ns
        except (OSError, SynthkitError):
            return False
        return are_unchanged(self.layout.folder, sizes, written)

    def write(self, chunk: Chunk, part: Part) -> None:
        lengths = {ending: len(rows) for ending, rows in part.rows.items()}
        head = orjson.dumps([lengths, vars(part.summary), list(part.credits), part.sizes])
        content = b"".join([head, b"\n", *part.rows.values()])
        self._path(chunk).unlink(missing_ok=True)  # its time must be later than that of any mended file
        write_whole(self._path(chunk), _crc(content), content)

    def read(self, chunk: Chunk) -> Part:
        with self._path(chunk).open("rb") as file:
            crc, content = file.read(8), file.read()
        if crc != _crc(content):
            raise SynthkitError(f"{self._path(chunk)} is damaged; run the same command to write it again")
        lines = io.BytesIO(content)
        lengths, summary, credits, sizes = orjson.loads(lines.readline())
        rows = {ending: bytearray(lines.read(length)) for ending, length in lengths.items()}
        return Part(rows, Summary.from_data(summary), set(map(tuple, credits)), sizes)


def _crc(content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(content)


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
        made_with = {key: marker[key] for key in ("version", "bank_fingerprints")}
        return {**made_with, **marker["settings"], **orders}

    def files(self, marker: Index) -> Iterator[Path]:
        return Layout.of_dataset(self.path, marker).paths(
            marker["counts"], marker["settings"]["output"]["stems"]
        )

    def parts(self, index: Index) -> Parts:
        identity = orjson.dumps(self.identity(index), option=orjson.OPT_SORT_KEYS)
        return Parts(Layout.of_dataset(self.path, index), entry_name(identity))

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
        started["kept"] = old.get("kept", {})
        if old["complete"]:
            sizes = {split: parts.layout.table_bytes(split) for split, n in old["counts"].items() if n}
            started["kept"] = {"counts": old["counts"], "summary": old["summary"], "table_bytes": sizes}
        self.write(started)
        return started

    def _refuse_all_but_more_clips(self, old: Index, new: Index) -> None:
        counts, note = dict(old["settings"]["splits"]), ""
        for split, count in counts.items():
            wanted, least = new["settings"]["splits"].get(split, 0), self.least_to_grow.get(split, 0)
            if wanted > count and 0 < count < least:
                note = f"A split of under {least} clips cannot grow if a step mixes them with each other. "
            else:
                counts[split] = max(count, wanted)
        self.refuse_another(old | {"settings": old["settings"] | {"splits": counts}}, new, note)

    def _refuse_damage(self, index: Index) -> None:
        layout = Layout.of_dataset(self.path, index)
        cut = {
            path
            for split, count in (index["counts"].items() if not layout.clips_per_tar else ())
            for at, record in enumerate(layout.known_records(split, count))
            for path in (_cut_label_files(layout, split, at, record) if record else ())
        }

        def is_lost(path: Path) -> bool:
            may_be_empty = path.suffix in (".txt", ".csv") and path.name != CREDITS
            return path in cut or is_damaged(path, 0 if may_be_empty else None)

        self.refuse_losses(self.files(index), is_lost)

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
        layout, had_stems = Layout.of_dataset(self.path, new), _has_stem_files(old)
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
        parts, layout, credits = self.parts(index), Layout.of_dataset(self.path, index), set(kept_credits)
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


def _cut_label_files(layout: Layout, split: str, index: int, record: Mapping[str, Any]) -> Iterator[Path]:
    """Those that hold only the start of what was written, and not whole lines as a correction would."""
    classes = layout.spatial_classes
    for path in layout.annotation(split, index, ".txt"), *[layout.directions(split, index)] * bool(classes):
        if not path.is_file() or (content := path.read_bytes()).endswith(b"\n"):
            continue
        events = [Event(**each) for each in record["labels"]]
        if path.suffix == ".txt":
            written = label_lines(table_events(events)).encode()
        else:
            written = direction_table(events, classes or (), None, record.get("array"))
        if written.startswith(content) and len(content) < len(written) - 1:
            yield path


def _has_stem_files(index: Index) -> bool:
    return index["settings"]["output"]["stems"] and not index["settings"]["output"].get("clips_per_tar")
