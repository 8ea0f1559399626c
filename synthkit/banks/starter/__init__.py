"""A small synthetic bank, so that the demo needs no download. Scores on it say nothing about real audio."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from synthkit.banks.starter.ambiences import AMBIENCES
from synthkit.banks.starter.events import EVENTS
from synthkit.banks.starter.synthesis import RATE, Maker, faded
from synthkit.formats.tables import write_csv
from synthkit.runtime.files import replacing

STARTER_VERSION = 1
"""Raise it when any sound changes, so that cached copies are made again."""
_FOLDS = 5
_PEAK = 0.7 * 32767


def write_starter_bank(folder: Path) -> None:
    """Write `events/` and `ambiences/`, with a folder per label, and a table beside each."""
    _write_part(folder / "events", EVENTS, files_per_label=20)
    _write_part(folder / "ambiences", AMBIENCES, files_per_label=5)


def _write_part(folder: Path, makers: Mapping[str, Maker], files_per_label: int) -> None:
    import soundfile

    rows = []
    for label, make in makers.items():
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(files_per_label):
            sound = faded(make(np.random.default_rng([zlib.crc32(label.encode()), number])))
            samples = np.rint(sound * (_PEAK / np.abs(sound).max())).astype(np.int16)
            name = f"{label}/{label}_{number:02d}.wav"
            with replacing(folder / name) as partial:
                soundfile.write(partial, samples, RATE, format="WAV")
            rows.append((name, label, number % _FOLDS + 1, "synthkit", "CC0"))
    write_csv(folder.with_suffix(".csv"), ("path", "label", "fold", "author", "licence"), rows)
