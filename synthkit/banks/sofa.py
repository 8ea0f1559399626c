"""SOFA files as a bank: they are unpacked into the cache, as audio files with a table of their directions."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np

from synthkit.formats.audio import naming_failures, write_audio
from synthkit.formats.sofa import read_sofa
from synthkit.formats.tables import write_csv

_COLUMNS = ("path", "label", "group", "azimuth", "elevation", "distance")


def sofa_files(path: Path) -> list[Path]:
    """The file itself, or those directly in a folder."""
    paths = sorted(path.glob("[!.]*.[sS][oO][fF][aA]")) if path.is_dir() else [path]
    return [each for each in paths if each.suffix.lower() == ".sofa"]


def unpacked(files: list[Path]) -> tuple[Path, Path]:
    """The bank's folder and its table. Each place of each file's listener is a label, and so a room."""
    from synthkit.banks.starter import generated_folder

    digest = hashlib.sha256()
    for path in files:
        with naming_failures(path), path.open("rb") as file:
            digest.update(repr(path.stem).encode() + hashlib.file_digest(file, "sha256").digest())
    folder = generated_folder(f"sofa-1-{digest.hexdigest()[:32]}", partial(_unpack, files))
    return folder / "responses", folder / "responses.csv"


def _unpack(files: list[Path], folder: Path) -> None:
    rows = []
    for path in files:
        sofa = read_sofa(path)
        (folder / "responses" / path.stem).mkdir(parents=True, exist_ok=True)
        for number, (response, delays) in enumerate(zip(sofa.audio, sofa.delays, strict=True)):
            delayed = [
                np.pad(row, (delay, delays.max() - delay))
                for row, delay in zip(response, delays, strict=True)
            ]
            name = f"{path.stem}/{number:05d}.wav"
            write_audio(folder / "responses" / name, np.array(delayed), sofa.sample_rate, "float")
            label = f"{path.stem}_{sofa.listeners[number] + 1}" if sofa.listeners.any() else path.stem
            place = (
                round(float(each[number]), 3) + 0.0 for each in (sofa.azimuth, sofa.elevation, sofa.distance)
            )
            rows.append((name, label, path.stem, *place))
    write_csv(folder / "responses.csv", _COLUMNS, rows)
