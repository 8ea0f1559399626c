"""Auditing a dataset that Scaper wrote. It may have been moved, so files are found by name."""

import os
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import starmap
from pathlib import Path, PureWindowsPath

import numpy as np

from synthkit.banks.manifest import checksum
from synthkit.banks.scan import FingerprintedFile
from synthkit.clip import Audio, Event
from synthkit.datasets.audit.checks import Findings, Foreground, LabelTolerances, StatedLevel, read_shaped
from synthkit.datasets.audit.findings import Audit, SourceUses
from synthkit.errors import SynthkitError
from synthkit.formats.audio import audio_info
from synthkit.formats.scaper import ScaperScene, ScaperSound, scaper_scene
from synthkit.runtime.files import read_json, taking_apart
from synthkit.runtime.workers import Workers
from synthkit.store.layout import INDEX

_RULES = LabelTolerances(silent_below=50, longest_silence=0.5, labelled_within=30, tail=0.03)
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test|eval)(?:ing|id|idate|idation|elopment|uation)?(?![a-z])")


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
        named = (path for name in names for path in self._by_name.get(name, ()))
        free = (path for path in named if path.with_name(jams.name) not in self._paths)
        fits = [path for path in free if self.split_of(path) in (None, self.split_of(jams))]
        return max(fits, key=lambda path: len(set(path.parts) & set(jams.parts)), default=None)


def audit_scaper(folder: Path, workers: Workers) -> Audit:
    tree = _Tree(folder)
    if not tree.jams:
        raise SynthkitError(
            f"{folder} is not a dataset: it has neither synthkit's {INDEX} nor Scaper's .jams files"
        )
    audit, uses, identity = Audit("scaper", len(tree.jams)), SourceUses(), cache(_identity)
    audit.not_applicable.add("replay")
    note = audit.notes.append
    splits, reverberant, files = [], 0, dict[str, FingerprintedFile]()
    checked = workers.map("Auditing", partial(_check_clip, tree), tree.jams, threads=True)
    for jams, (found, scene) in zip(tree.jams, checked, strict=True):
        found.add_to(audit)
        reverberant += bool(scene and scene.reverb is not None and "snr" in found.checked)
        if scene and (split := tree.split_of(jams)):
            splits.append(split)
            for source in (each.source_file for each in scene.placed):
                uses.add(key := identity(source), source, split, found.clip)
                if key not in files and key != source:
                    files[key] = FingerprintedFile.of(os.path.realpath(source))
    audit.breaches += uses.breaches()
    if len(set(splits)) > 1:
        audit.checked["splits"] = len(splits)
        audit.breaches += uses.copy_breaches(files, workers)
    else:
        audit.not_applicable.add("splits")
        note("No two splits were found: folders or files must be named train, validate or test.")
    if bare := audit.clips - audit.checked["snr"]:
        note(f"{bare:,} clip(s) have no isolated events to measure: see `save_isolated_events`.")
    if not audit.checked["agreement"]:  # a text file that a JAMS names, and that is missing, is a breach
        audit.not_applicable.add("agreement")
    if reverberant:
        note(f"{reverberant:,} mix(es) have reverb, which Scaper leaves out of isolated events.")
        if not audit.checked["stems"]:
            audit.not_applicable.add("stems")
    return audit


def _identity(source: str) -> str:
    """A source that is still there is known by its bytes, which also finds copies."""
    is_there = os.path.isfile(source) and os.access(source, os.R_OK)  # noqa: PTH113 - never raises
    return checksum(Path(source)) if is_there else source


def _check_clip(tree: _Tree, jams: Path) -> tuple[Findings, ScaperScene | None]:
    found, scene, is_ours = Findings(jams.relative_to(tree.folder).with_suffix("").as_posix()), None, False
    with found.reading(), taking_apart(jams, "a JAMS file from Scaper"):
        is_ours = "synthkit" in (document := read_json(jams)).get("sandbox", ())
        parsed = scaper_scene(jams, document)
        scene, labels = parsed, [_event(each) for each in parsed.of("foreground")]
    if is_ours:
        raise SynthkitError(f"{tree.folder} holds synthkit's clips; name the folder that has their {INDEX}")
    if not scene:
        return found, None
    duration = scene.kept[1] - scene.kept[0]
    found.check_ends(labels, duration, slack=1e-3)
    with found.reading():
        text_name = PureWindowsPath(scene.txt_path).name
        if text := tree.find(jams, f"{jams.stem}.txt", *filter(None, [text_name])):
            found.check_label_file(text, jams.name, labels)
        elif text_name:
            raise SynthkitError(f"{text_name} is missing")
    with found.reading():
        if not (path := tree.find(jams, *(jams.stem + ending for ending in (".wav", ".flac", ".ogg")))):
            raise SynthkitError(f"{jams.stem}.wav is missing")
        # Early versions of Scaper do not state the rate.
        rate = scene.sr if "sr" in scene.model_fields_set else audio_info(path).sample_rate
        mix = read_shaped(path, rate, scene.n_channels, int(duration * rate), slack=1)
        found.check_clipping(mix, rate, normalised=scene.ref_db_change != 0)
        stated = [PureWindowsPath(each).parent.name for each in scene.isolated_events_audio_path[:1]]
        if events := tree.find(jams, f"{jams.stem}_events", *filter(None, stated)):
            _check_events(found, scene, mix, rate, events, path.suffix)
        elif stated:
            raise SynthkitError(f"{stated[0]}, the folder of its isolated events, is missing")
    return found, scene


def _event(sound: ScaperSound) -> Event:
    return Event(sound.label, sound.time, sound.time + sound.duration)


def _check_events(
    found: Findings, scene: ScaperScene, mix: Audio, rate: int, folder: Path, ending: str
) -> None:
    def stems(role: str) -> Iterator[tuple[str, Audio, ScaperSound]]:
        for number, each in enumerate(scene.of(role)):
            path = folder / f"{role}{number}_{each.label}{ending}"
            yield path.name, read_shaped(path, rate, len(mix), mix.shape[1]), each

    background = sum((audio for _, audio, _ in stems("background")), np.zeros_like(mix))
    by, base = ("loudness", 0) if scene.of("background") else ("absolute", scene.ref_db + scene.ref_db_change)

    def source(name: str, audio: Audio, sound: ScaperSound) -> Foreground:
        placed = StatedLevel(sound.time, sound.duration, base + sound.snr, by)
        return Foreground(name, audio, [_event(sound)], _RULES, placed)

    found.checked.update(["labels", "snr", "polyphony"])
    sources = starmap(source, stems("foreground"))
    total = found.check_foreground(sources, background, rate, scene.polyphony_max)
    if scene.reverb is None:
        found.check_sum(mix, total, rate)
