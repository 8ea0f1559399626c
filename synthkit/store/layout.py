"""Where a dataset's files are, and what `dataset.json` says."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count, repeat, takewhile
from pathlib import Path
from typing import Any, Self

import orjson

from synthkit.clip import Stem
from synthkit.errors import SynthkitError, check_format_version
from synthkit.formats.audio import BitDepth
from synthkit.formats.labels.writing import STRONG_HEADER, WEAK_HEADER
from synthkit.plan import clip_id
from synthkit.runtime.files import read_json

FORMAT_VERSION = 2
INDEX = "dataset.json"
RECIPE = "recipe.yaml"
CREDITS = "CREDITS.csv"
PLANS, OFFSETS, PARQUET = "_plans.jsonl", "_offsets.tsv", "_events.parquet"
TABLE_HEADERS = {
    ".tsv": STRONG_HEADER,
    "_weak.tsv": WEAK_HEADER,
    "_durations.tsv": "filename\tduration\n",
    "_scenes.tsv": "filename\tscene_label\n",
    PLANS: "",
}
STEM_NAME = re.compile(r"(background|foreground|residual)(\d+)_[\w-]{0,48}\.wav")
_UNSAFE = re.compile(r"[^\w-]")
_STEM_HEADER = re.compile(rb"RIFF....WAVEfmt \x12\0\0\0\x03\0.{16}fact|\0*\Z", re.DOTALL)
"""Of a float WAV as synthkit writes it, or as a power cut leaves it."""


@dataclass(frozen=True)
class Layout:
    folder: Path
    audio_format: str = "wav"
    bit_depth: BitDepth = 16
    clips_per_tar: int | None = None
    parquet: bool = False
    spatial_classes: tuple[str, ...] | None = None
    """The classes that the direction tables number, if the clips are spatial."""

    @classmethod
    def of(cls, folder: Path, output: Mapping[str, Any]) -> Self:
        """From a recipe's `output`, as data."""
        keys = ("bit_depth", "clips_per_tar", "parquet")
        return cls(folder, output["format"], **{key: output[key] for key in keys if key in output})

    @classmethod
    def of_dataset(cls, folder: Path, index: Mapping[str, Any]) -> Self:
        classes = tuple(index["classes"]) if index["settings"]["audio"].get("array") else None
        return replace(cls.of(folder, index["settings"]["output"]), spatial_classes=classes)

    def audio(self, split: str, index: int) -> Path:
        return self.folder / f"audio/{split}/{clip_id(split, index)}.{self.audio_format}"

    def annotation(self, split: str, index: int, suffix: str) -> Path:
        return self.folder / f"annotations/{split}/{clip_id(split, index)}{suffix}"

    def directions(self, split: str, index: int) -> Path:
        return self.folder / f"spatial/{split}/{clip_id(split, index)}.csv"

    def stems(self, split: str, index: int) -> Path:
        return self.folder / f"stems/{split}/{clip_id(split, index)}"

    def tar(self, split: str, index: int) -> Path:
        """The one that holds a clip."""
        assert self.clips_per_tar
        return self.folder / f"shards/{split}/{split}-{index // self.clips_per_tar:06d}.tar"

    def table(self, split: str, ending: str) -> Path:
        return self.folder / f"metadata/{split}{ending}"

    @property
    def table_headers(self) -> dict[str, str]:
        return TABLE_HEADERS | ({OFFSETS: "filename\ttar\toffset\tbytes\n"} if self.clips_per_tar else {})

    def table_bytes(self, split: str) -> dict[str, int]:
        return {ending: self.table(split, ending).stat().st_size for ending in self.table_headers}

    def clip_files(self, split: str, indices: range) -> Iterator[Path]:
        """The files that hold these clips, but for stems."""
        for index in indices[:: self.clips_per_tar]:
            if self.clips_per_tar:
                yield self.tar(split, index)
            else:
                yield self.audio(split, index)
                yield from (self.annotation(split, index, suffix) for suffix in (".txt", ".jams"))
                if self.spatial_classes is not None:
                    yield self.directions(split, index)

    def records(self, split: str) -> Iterator[Any]:
        """The lines of a split's table of plans."""
        with self.table(split, PLANS).open("rb") as lines:
            yield from map(orjson.loads, lines)

    def known_records(self, split: str, clips: int) -> Iterator[dict[str, Any]]:
        """One for each clip, which is empty if the table does not have it, or not whole."""

        def readable() -> Iterator[Any]:
            with suppress(OSError, orjson.JSONDecodeError):
                yield from self.records(split)

        for index, record in zip(range(clips), chain(readable(), repeat(None)), strict=False):
            yield record if isinstance(record, dict) and record.get("id") == clip_id(split, index) else {}

    def stem_files(self, split: str, index: int, record: Mapping[str, Any]) -> list[Path]:
        """Those that synthkit wrote for a clip, and none that the user put beside them."""
        folder = self.stems(split, index)
        if "stems" not in record:
            return _stems_by_their_look(folder)
        return [folder / name for name in record["stems"] if STEM_NAME.fullmatch(name)]

    def paths(self, counts: dict[str, int], stems: bool) -> Iterator[Path]:
        """The files of a dataset but for its index, and each folder after its files."""
        kinds = [
            "audio",
            "annotations",
            *["stems"] * stems,
            *["spatial"] * (self.spatial_classes is not None),
        ]
        kinds = ["shards"] if self.clips_per_tar else kinds
        endings = [*self.table_headers, *[PARQUET] * self.parquet]
        for split, clips in counts.items():
            yield from self.clip_files(split, range(clips))
            for index, record in enumerate(self.known_records(split, clips) if "stems" in kinds else ()):
                yield from self.stem_files(split, index, record)
                yield self.stems(split, index)
            if clips:
                yield from (self.table(split, ending) for ending in endings)
                yield from (self.folder / kind / split for kind in kinds)
        yield from (self.folder / name for name in (*kinds, "metadata", RECIPE, CREDITS))


def _stems_by_their_look(folder: Path) -> list[Path]:
    """For a clip whose stems are not on record. Ours are numbered with no gap, and were there before any copy."""
    found: dict[tuple[str, int], Path] = {}
    files = filter(Path.is_file, folder.glob("*.wav"))
    for path in sorted(files, key=lambda path: (path.stat().st_mtime_ns, len(path.name))):
        with path.open("rb") as file:
            if (name := STEM_NAME.fullmatch(path.name)) and _STEM_HEADER.match(file.read(42)):
                found.setdefault((name[1], int(name[2])), path)
    roles = {role for role, _ in found}
    return [found[key] for role in roles for key in takewhile(found.__contains__, zip(repeat(role), count()))]


def in_stem_name(label: str) -> str:
    """A label is cut down to what any file system takes; the JAMS has it whole."""
    return _UNSAFE.sub("_", label)[:48]


def stem_names(stems: Iterable[Stem]) -> list[str]:
    numbers: defaultdict[str, Iterator[int]] = defaultdict(count)
    return [f"{stem.role}{next(numbers[stem.role])}_{in_stem_name(stem.label)}.wav" for stem in stems]


def refuse_newer(place: object, version: Any) -> None:
    """Of a dataset's index, or of a plan."""
    check_format_version(place, version, FORMAT_VERSION)


def read_index(folder: Path) -> dict[str, Any]:
    path = folder / INDEX
    if not path.is_file():
        raise SynthkitError(f"{folder} is not a synthkit dataset: it has no {INDEX}")
    index = read_json(path)
    if not isinstance(index, dict) or index.get("generator") != "synthkit":
        raise SynthkitError(f"{path} was not written by synthkit")
    refuse_newer(path, index.get("format_version"))
    return index
