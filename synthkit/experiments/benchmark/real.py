"""Real recordings as the clips of a condition."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from synthkit.banks.cache import entry_name
from synthkit.banks.manifest import checksum
from synthkit.clip import Clip, Event, merge_overlaps
from synthkit.datasets.recordings import Recording, Recordings
from synthkit.datasets.sources import ClipSource
from synthkit.formats.audio import read_span, write_audio
from synthkit.formats.labels.rows import LIKELY
from synthkit.formats.labels.writing import STRONG_HEADER, strong_rows, tsv_row
from synthkit.plan import Seconds, clip_id
from synthkit.recipe import Recipe
from synthkit.runtime.workers import Workers
from synthkit.store.listed_output import Outcome, Task, write_listed

LISTING = "clips.json"
_LONGEST: Seconds = 600
"""A detector gets a whole clip at once, so a longer span is divided evenly."""


class RealClips(ClipSource):
    """Each reviewed span is a clip, at the recipe's sample rate, so that unreviewed audio counts for nothing."""

    def __init__(self, recipe: Recipe, recordings: Recordings) -> None:
        self.split, self.classes = recordings.split, recordings.classes
        self.sample_rate, self.channels = recipe.audio.sample_rate, recipe.audio.channels
        self.spans = [(file, *span) for file in recordings.files for span in _pieces(file)]

    def __len__(self) -> int:
        return len(self.spans)

    def _events(self, index: int) -> list[Event]:
        """Also those that resampling has removed, since a detector that cannot hear them does miss them."""
        file, start, end = self.spans[index]
        return merge_overlaps(each for each in file.events_in(start, end - start) if each.weight >= LIKELY)

    def clip(self, index: int, epoch: int = 0) -> Clip:
        file, start, end = self.spans[index]
        audio = read_span(file.path, start, end - start, self.sample_rate, self.channels, "measured")
        return Clip(audio, self.sample_rate, self._events(index))

    @cached_property
    def fingerprint(self) -> str:
        """Of the audio and its labels, wherever the files are."""
        audio = [checksum(path) for path in dict.fromkeys(file.path for file, _, _ in self.spans)]
        labels = [(file.name, *span, self._events(at)) for at, (file, *span) in enumerate(self.spans)]
        return entry_name(self.sample_rate, self.channels, audio, labels)

    def export(self, folder: Path, overwrite: bool, workers: Workers) -> None:
        """With the names that a dataset's audio and labels have."""
        sources = "filename\trecording\tonset\toffset\n"
        tables = {f"metadata/{self.split}.tsv": STRONG_HEADER, f"metadata/{self.split}_sources.tsv": sources}
        tasks = [
            Task(index, [self._file(index)], (end - start) * self.sample_rate)
            for index, (_, start, end) in enumerate(self.spans)
        ]
        work = partial(map, partial(self._write, folder))
        write_listed(folder / LISTING, {"clips": self.fingerprint}, tables, tasks, work, overwrite, workers)

    def _file(self, index: int) -> str:
        return f"audio/{self.split}/{clip_id(self.split, index)}.wav"

    def _write(self, folder: Path, index: int) -> Outcome:
        clip, path, (file, start, end) = self.clip(index), folder / self._file(index), self.spans[index]
        write_audio(path, clip.audio, clip.sample_rate, "float")
        rows = {
            ".tsv": strong_rows(path.name, clip.events),
            "_sources.tsv": tsv_row(path.name, file.name, start, end),
        }
        return {f"metadata/{self.split}{ending}": text for ending, text in rows.items()}, {}


def _pieces(file: Recording) -> Iterator[tuple[Seconds, Seconds]]:
    for start, end in file.reviewed:
        if end - start >= 0.001:
            yield from pairwise(np.linspace(start, end, math.ceil((end - start) / _LONGEST) + 1).tolist())
