"""The hidden folder in which an unfinished dataset keeps its progress.

Clips are made in chunks that depend on the recipe alone. A chunk is written under a lock of its own, and when it is
whole it leaves its table rows in a part file. So any process on any machine can tell what is left to do, and
resuming, job arrays, clusters and raised counts are all one thing.
"""

import io
import math
import shutil
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from synthkit.clip import Clip
from synthkit.errors import SynthkitError
from synthkit.recipe import Recipe
from synthkit.runtime.files import are_unchanged, write_whole
from synthkit.runtime.output import UNFINISHED, busy, locked
from synthkit.store.layout import Layout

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
        sounds = {
            (event.label, event.onset if event.origin is None else event.origin) for event in clip.events
        }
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
        seconds = round(self.seconds, 6)
        return vars(self) | {
            "seconds": seconds,
            "hours": seconds / 3600,
            "events": dict(sorted(self.events.items())),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Summary":
        summary = cls(**{name: data[name] for name in vars(cls())})
        summary.events = Counter(summary.events)
        return summary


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


@dataclass(frozen=True)
class Parts:
    layout: Layout
    dataset: str
    """Names the dataset that is being written, with its counts."""

    @property
    def _folder(self) -> Path:
        return self.layout.folder / UNFINISHED

    @property
    def _permit(self) -> Path:
        return self._folder / f"{self.dataset}.permit"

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
            raise SynthkitError(f"{self._path(chunk)} is damaged; the same command will write it again")
        lines = io.BytesIO(content)
        lengths, summary, credits, sizes = orjson.loads(lines.readline())
        rows = {ending: bytearray(lines.read(length)) for ending, length in lengths.items()}
        return Part(rows, Summary.from_data(summary), set(map(tuple, credits)), sizes)


def _crc(content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(content)
