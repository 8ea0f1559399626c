"""Frame scores, and their files: one table per recording, with columns onset, offset and each class.

This is the form that sed_scores_eval reads and writes.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from synthkit.errors import SynthkitError, some_of
from synthkit.formats.labels.writing import tsv_row
from synthkit.formats.tables import records, table_text
from synthkit.plan import Seconds
from synthkit.runtime.files import replacing


@dataclass(frozen=True, slots=True, eq=False)
class FrameScores:
    """One clip's score for each frame and class.

    Args:
        values: The scores, shaped (frames, classes).
        edges: In seconds. Frame `i` lasts from `edges[i]` to `edges[i + 1]`.
        classes: The name of each column.

    Raises:
        SynthkitError: If the shapes do not agree, a score is not finite, or the edges do not rise.

    Example:
        >>> sk.metrics.FrameScores.regular(np.zeros((2, 1)), hop=0.5, classes=["dog"]).edges.tolist()
        [0.0, 0.5, 1.0]
    """

    values: NDArray[np.floating[Any]]
    edges: NDArray[np.float64]
    classes: Sequence[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.asarray(self.values))
        object.__setattr__(self, "edges", np.asarray(self.edges, np.float64))
        object.__setattr__(self, "classes", tuple(self.classes))
        shape = (self.edges.size - 1, len(self.classes))
        if self.values.shape != shape or self.values.size == 0 or self.edges.ndim != 1:
            raise SynthkitError(
                f"scores must be shaped (frames, classes), with one edge more than frames and at least one "
                f"frame; got {self.values.shape} with {self.edges.size} edges and {shape[1]} classes"
            )
        if len(set(self.classes)) < len(self.classes):
            raise SynthkitError(f"the classes of the scores repeat a name: {some_of(self.classes)}")
        if self.values.dtype.kind not in "fiub":
            raise SynthkitError(f"scores must be numbers, not {self.values.dtype}")
        if not np.isfinite(self.values).all():
            frame, label = np.argwhere(~np.isfinite(self.values))[0]
            raise SynthkitError(
                f"the score for {self.classes[label]!r} at {self.edges[frame]:g} s is not a finite number"
            )
        if not (self.edges[0] >= 0 and self.edges[-1] < np.inf and (np.diff(self.edges) > 0).all()):
            raise SynthkitError("the times of frames must be finite, start at 0 or later and increase")

    @classmethod
    def regular(cls, values: NDArray[np.floating[Any]], hop: Seconds, classes: Sequence[str]) -> Self:
        """Frames of `hop` seconds each, from time 0."""
        return cls(values, np.arange(len(values) + 1, dtype=np.float64) * float(hop), classes)


def read_scores(folder: Path) -> dict[str, FrameScores]:
    """Read every `.tsv` under a folder, keyed by its path there without that ending."""
    files = [file for file in sorted(folder.rglob("*.tsv")) if not file.name.startswith(".")]
    if not files:
        raise SynthkitError(f"{folder}: expected a folder with one .tsv of frame scores per recording")
    names = (file.relative_to(folder).with_suffix("").as_posix() for file in files)
    return {unicodedata.normalize("NFC", name): _read(file) for name, file in zip(names, files, strict=True)}


def _read(path: Path) -> FrameScores:
    rows = records(path, table_text(path), "\t")
    line, header = next(rows, (1, []))
    if header[:2] != ["onset", "offset"]:
        raise SynthkitError(
            f"{path}:{line}: expected a header of onset, offset and the classes, separated by tabs"
        )
    frames: list[list[float]] = []
    for line, cells in rows:
        try:
            frame = [float(cell) for cell, _ in zip(cells, header, strict=True)]
        except ValueError:
            raise SynthkitError(f"{path}:{line}: expected {len(header)} numbers like 0.25") from None
        if frames and abs(frame[0] - frames[-1][1]) > 1e-6:
            raise SynthkitError(
                f"{path}:{line}: the frame starts at {frame[0]} s, but the last ended at {frames[-1][1]} s"
            )
        frames.append(frame)
    table = np.array(frames).reshape(-1, len(header))
    try:
        return FrameScores(table[:, 2:], np.append(table[:, 0], table[-1:, 1]), header[2:])
    except SynthkitError as error:
        raise SynthkitError(f"{path}: {error}") from None


def write_scores(path: Path, scores: FrameScores) -> None:
    """Write one recording's table, replacing `path`. Nine digits keep every float32 distinct."""
    table = np.column_stack((scores.edges[:-1], scores.edges[1:], scores.values))
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(tsv_row("onset", "offset", *scores.classes))
        np.savetxt(file, table, ["%.6f"] * 2 + ["%.9g"] * len(scores.classes), delimiter="\t")
