"""What an unfinished detection has done so far, in a hidden folder beside its output."""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from synthkit.experiments.detect.results import RecordingResult
from synthkit.runtime.output import Marker, OutputDir

_MARKER, _RESULTS = "detect.json", "results.jsonl"


def stamp(path: Path) -> list[int]:
    """Changes when the recording does."""
    with suppress(OSError):
        return [(status := path.stat()).st_size, status.st_mtime_ns]
    return []


def _spelled(path: Path) -> str:
    """In ASCII, since a file's name need not be valid text."""
    return ascii(os.path.abspath(path))  # noqa: PTH100 - `resolve` would ask the disk for each file


class Journal(OutputDir):
    """Its marker lists the files that the detection may replace, and each line of results is one recording."""

    noun = "unfinished detection"

    def __init__(self, path: Path, settings: dict[str, Any], overwrite: bool) -> None:
        super().__init__(path, _MARKER, overwrite)
        self._new: Marker = {"generator": "synthkit", "settings": settings, "outputs": []}
        old = self.check(self._new)
        is_same = bool(old and self.identity(old) == settings)
        # The command that was killed may have had --overwrite, for the sake of an older table.
        self.overwrite = not is_same
        self.claimed = set(old["outputs"] if old and is_same else ())

    def may_replace(self, path: Path) -> bool:
        return _spelled(path) in self.claimed

    def files(self, marker: Marker) -> list[Path]:
        return [self.path / _RESULTS]

    @contextmanager
    def writing(self, outputs: Collection[Path]) -> Iterator[None]:
        with self.open(self._new):
            self.write(self._new | {"outputs": list(map(_spelled, outputs))})
            yield

    def results(self) -> dict[str, tuple[list[int], RecordingResult]]:
        known = {}
        with suppress(FileNotFoundError), (self.path / _RESULTS).open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # a line that a kill has cut
                    name, seen, result = json.loads(line)
                    known[name] = seen, result
        return known

    def note(self, rows: Iterable[tuple[str, list[int], RecordingResult]]) -> None:
        with (self.path / _RESULTS).open("a", encoding="ascii") as file:
            file.write("".join(f"\n{json.dumps(row)}" for row in rows))

    def finish(self, keep_results: bool) -> None:
        """The output is the user's from now on. Results are kept while some recordings are still to be mended."""
        if keep_results:
            self.write(self._new)
        else:
            shutil.rmtree(self.path)
