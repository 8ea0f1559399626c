"""Auditing a dataset that Scaper wrote. It may have been moved, so files are found by name."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from synthkit.banks.manifest import checksum
from synthkit.banks.scan import FingerprintedFile
from synthkit.clip import Audio, Event
from synthkit.datasets.audit.clip_checks import (
    check_clipping,
    check_same_labels,
    read_label_file,
    read_shaped,
    spelled,
)
from synthkit.datasets.audit.findings import Audit, Findings, Uses
from synthkit.datasets.audit.stems import Foreground, Placed, Rules, check_foreground, check_sum
from synthkit.errors import SynthkitError
from synthkit.formats.audio import audio_info
from synthkit.formats.scaper import scaper_layer
from synthkit.runtime.files import read_json
from synthkit.runtime.workers import Workers
from synthkit.store.layout import INDEX

_RULES = Rules(silent_below=50, longest_silence=0.5, labelled_within=30, tail=0.03)
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test|eval)(?:ing|id|idate|idation|elopment|uation)?(?![a-z])")


class _Value(BaseModel):
    role: str
    label: str
    source_file: str
    snr: float


class _Observation(BaseModel):
    time: float = Field(ge=0, allow_inf_nan=False)
    duration: float = Field(gt=0, allow_inf_nan=False)
    value: _Value

    @property
    def event(self) -> Event:
        return Event(self.value.label, self.time, self.time + self.duration)


class _Scene(BaseModel):
    """A `scaper` annotation's sandbox and observations. Early versions of Scaper state less."""

    data: list[_Observation]
    duration: float = Field(gt=0, allow_inf_nan=False)
    ref_db: float
    ref_db_change: float = 0.0
    sr: int | None = None
    n_channels: int = 1
    reverb: float | None = None
    polyphony_max: int | None = None
    txt_path: str | None = None
    isolated_events_audio_path: list[str] = []

    def of(self, role: str) -> list[_Observation]:
        return [each for each in self.data if each.value.role == role]


class _FromSynthkitError(Exception):
    pass


def _read_scene(path: Path) -> _Scene:
    document: Any = read_json(path)
    try:
        if "synthkit" in document.get("sandbox", ()):
            raise _FromSynthkitError
        layer = scaper_layer(document)
        return _Scene.model_validate(layer["sandbox"]["scaper"] | {"data": layer["data"]})
    except (KeyError, TypeError, AttributeError, ValidationError):
        raise SynthkitError(f"{path}: has no whole `scaper` annotation") from None


class _Tree:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jams: list[Path] = []
        self._by_name: dict[str, list[Path]] = {}
        for parent, folders, files in os.walk(folder):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            self.jams += [Path(parent, name) for name in sorted(files) if re.match(r"[^.].*\.jams$", name)]
            for name in (*folders, *files):
                self._by_name.setdefault(name, []).append(Path(parent, name))
        self._paths = {path for paths in self._by_name.values() for path in paths}

    def split_of(self, path: Path) -> str | None:
        """By the nearest name that says it."""
        found = _SPLIT.findall(path.relative_to(self.folder).as_posix().lower())
        return found[-1] if found else None

    def find(self, jams: Path, *names: str) -> Path | None:
        """Beside the JAMS, or else in the most alike folder of its split that is not another JAMS file's."""
        for name in names:
            if jams.with_name(name) in self._paths:
                return jams.with_name(name)
        fits = [
            path
            for name in names
            for path in self._by_name.get(name, ())
            if self.split_of(path) in (None, self.split_of(jams))
            and path.with_name(jams.name) not in self._paths
        ]
        return max(fits, key=lambda path: len(set(path.parts) & set(jams.parts)), default=None)


@dataclass
class _Checked:
    found: Findings
    split: str | None
    scene: _Scene | None = None


def audit_scaper(folder: Path, workers: Workers) -> Audit:
    tree = _Tree(folder)
    if not tree.jams:
        raise SynthkitError(
            f"{folder} is no dataset: it has neither synthkit's {INDEX} nor Scaper's .jams files"
        )
    audit, uses, identity = Audit("scaper", len(tree.jams)), Uses(), cache(_identity)
    audit.not_applicable.add("replay")
    splits, reverberant, files = [], 0, dict[str, FingerprintedFile]()
    try:
        for each in workers.map("Auditing", partial(_check_clip, tree), tree.jams, threads=True):
            audit.add(each.found)
            reverberant += bool(each.scene and each.scene.reverb is not None and "snr" in each.found.checked)
            if each.scene and each.split:
                splits.append(each.split)
                for source in (placed.value.source_file for placed in each.scene.data):
                    uses.add(identity(source), source, each.split, each.found.clip)
                    if identity(source) not in files and identity(source) != source:
                        files[identity(source)] = FingerprintedFile.of(os.path.realpath(source))
    except _FromSynthkitError:
        raise SynthkitError(
            f"{folder} holds synthkit's clips; name the folder that has their {INDEX}"
        ) from None
    audit.breaches += uses.breaches()
    if len(set(splits)) > 1:
        audit.checked["splits"] = len(splits)
        audit.breaches += uses.copy_breaches(files, workers)
    else:
        audit.not_applicable.add("splits")
        audit.notes.append(
            "No two splits were found: folders or files must be named train, validate or test."
        )
    if bare := audit.clips - audit.checked["snr"]:
        audit.notes.append(
            f"{bare:,} clip(s) have no isolated events to measure: see `save_isolated_events`."
        )
    if reverberant and not audit.checked["stems"]:
        audit.not_applicable.add("stems")
    if not audit.checked["agreement"]:  # a text file that a JAMS names, and that is missing, is a breach
        audit.not_applicable.add("agreement")
    if reverberant:
        audit.notes.append(
            f"{reverberant:,} mix(es) have reverb, which Scaper leaves out of isolated events."
        )
    return audit


def _identity(source: str) -> str:
    """A source that is still there is known by its bytes, which also finds copies."""
    is_there = os.path.isfile(source) and os.access(source, os.R_OK)  # noqa: PTH113 - never raises
    return checksum(Path(source)) if is_there else source


def _check_clip(tree: _Tree, jams: Path) -> _Checked:
    found = Findings(jams.relative_to(tree.folder).with_suffix("").as_posix())
    checked = _Checked(found, tree.split_of(jams))
    with found.reading():
        checked.scene = _read_scene(jams)
    if not (scene := checked.scene):
        return checked
    labels = [each.event for each in scene.of("foreground")]
    for label in labels:
        if label.offset > scene.duration + 1e-3:
            found.breach(
                "labels", f"the label {spelled(label)} passes the clip's end at {scene.duration:g} s"
            )
    with found.reading():
        text_name = PureWindowsPath(scene.txt_path or "").name
        if text := tree.find(jams, f"{jams.stem}.txt", *filter(None, [text_name])):
            check_same_labels(found, text.name, read_label_file(text), jams.name, labels)
        elif text_name:
            raise SynthkitError(f"{text_name} is missing")
    with found.reading():
        if not (path := tree.find(jams, *(jams.stem + ending for ending in (".wav", ".flac", ".ogg")))):
            raise SynthkitError(f"{jams.stem}.wav is missing")
        rate = scene.sr or audio_info(path).sample_rate
        mix = read_shaped(path, rate, scene.n_channels, int(scene.duration * rate), slack=1)
        check_clipping(found, mix, rate, normalised=scene.ref_db_change != 0)
        stated = [PureWindowsPath(each).parent.name for each in scene.isolated_events_audio_path[:1]]
        if events := tree.find(jams, f"{jams.stem}_events", *filter(None, stated)):
            _check_events(found, scene, mix, rate, events, path.suffix)
        elif stated:
            raise SynthkitError(f"{stated[0]}, the folder of its isolated events, is missing")
    return checked


def _check_events(found: Findings, scene: _Scene, mix: Audio, rate: int, folder: Path, ending: str) -> None:
    def stems(role: str) -> Iterator[tuple[str, Audio, _Observation]]:
        for number, each in enumerate(scene.of(role)):
            path = folder / f"{role}{number}_{each.value.label}{ending}"
            yield path.name, read_shaped(path, rate, len(mix), mix.shape[1]), each

    background = sum((audio for _, audio, _ in stems("background")), np.zeros_like(mix))
    total = background.copy()
    by, base = ("loudness", 0) if scene.of("background") else ("absolute", scene.ref_db + scene.ref_db_change)

    def sources() -> Iterator[Foreground]:
        for name, audio, each in stems("foreground"):
            np.add(total, audio, out=total)
            placed = Placed(each.time, each.duration, base + each.value.snr, by)
            yield Foreground(name, audio, [each.event], _RULES, placed)

    found.checked.update(["labels", "snr", "polyphony"])
    check_foreground(found, sources(), background, rate, scene.polyphony_max)
    if scene.reverb is None:
        check_sum(found, mix, total, rate)
