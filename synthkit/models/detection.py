"""Finding events in recordings, and the tables in which other tools read them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from posixpath import splitext
from typing import Any

from synthkit.banks.listing import audio_files
from synthkit.clip import Clip, Event
from synthkit.errors import SynthkitError
from synthkit.formats.labels.writing import STRONG_HEADER, label_lines, strong_rows, tsv_row
from synthkit.formats.scores import FrameScores
from synthkit.models.detector import Detector
from synthkit.models.inference import Prediction, Sound, predict_frames
from synthkit.models.postprocessing import decide
from synthkit.plan import Hertz, Seconds
from synthkit.runtime.progress import progress_bar

_DECIDED_TOGETHER: Seconds = 600
"""Deciding costs about as much for one short recording as for many."""


@dataclass(frozen=True, slots=True)
class Detection:
    """What a model finds in one recording."""

    duration: Seconds
    events: list[Event]
    scores: FrameScores | None
    """After the median filters. None from a model of scenes alone."""
    scene: str | None

    def peak(self, event: Event) -> float:
        """The highest score within an event."""
        assert self.scores is not None
        first, stop = self.scores.edges.searchsorted([event.onset, event.offset])
        return float(self.scores.values[first:stop, self.scores.classes.index(event.label)].max())


def detect(model: Detector, audio: Clip | str | os.PathLike[str]) -> Detection:
    """The events in a clip, or in a file of any length, rate and channel count."""
    design = model.design
    sound = Sound.of_clip(audio, design) if isinstance(audio, Clip) else Sound.of_file(Path(audio), design)
    return _decided(model, [sound], list(predict_frames(model, [sound])))[0]


def detect_files(
    model: Detector, files: Mapping[str, Path], progress: bool = False
) -> Iterator[tuple[str, Detection]]:
    """Every file's header is checked before the first is heard."""
    sounds = [Sound.of_file(path, model.design) for path in files.values()]
    with progress_bar("Seconds heard", sum(sound.duration for sound in sounds), progress) as advance:
        predictions = predict_frames(model, sounds, advance)
        found = (
            detection
            for group in _groups(sounds)
            for detection in _decided(model, group, list(islice(predictions, len(group))))
        )
        yield from zip(files, found, strict=True)


def _groups(sounds: Iterable[Sound]) -> Iterator[list[Sound]]:
    group: list[Sound] = []
    seconds = 0.0
    for sound in sounds:
        group.append(sound)
        if (seconds := seconds + sound.duration) >= _DECIDED_TOGETHER:
            yield group
            group, seconds = [], 0.0
    if group:
        yield group


def _decided(model: Detector, sounds: Sequence[Sound], predictions: Sequence[Prediction]) -> list[Detection]:
    pairs = list(zip(sounds, predictions, strict=True))
    if not (scores := [each.scores for each in predictions if each.scores is not None]):
        return [Detection(sound.duration, [], None, heard.scene) for sound, heard in pairs]
    return [
        Detection(sound.duration, events, filtered, heard.scene)
        for (sound, heard), events, filtered in zip(pairs, *decide(scores, model.decisions), strict=True)
    ]


def named_files(paths: Iterable[Path]) -> dict[str, Path]:
    """A file goes by its name, and one found in a folder by its path within that folder."""
    files: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise SynthkitError(f"{path}: no such recording or folder")
        found = {path.name: path}
        if path.is_dir():
            found = {name: path / name for name in audio_files(path, outputs=True)}
        if not found:
            raise SynthkitError(f"{path}: holds no audio files")
        for name, file in found.items():
            if not files.setdefault(name, file).samefile(file):
                raise SynthkitError(
                    f"{files[name]} and {file} would both be listed as {name!r}; name a folder that holds both"
                )
    return files


HEADERS = {"desed": STRONG_HEADER, "scenes": tsv_row("filename", "scene_label")}
"""Of the forms that list all recordings in one table."""
ENDINGS = {"audacity": ".txt", "raven": ".Table.1.selections.txt"}
"""Of the forms that have a file for each recording."""

_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Score"),
)


def table_text(form: str, name: str, found: Detection, band: tuple[Hertz, Hertz]) -> str:
    """One recording's part. Raven's boxes span `band`, since a model does not say where in it a sound lies."""
    if form == "desed":
        return strong_rows(name, found.events)
    if form == "scenes":
        return tsv_row(name, found.scene or "")
    if form == "audacity":
        return label_lines(found.events)
    rows = (
        tsv_row(number, "Spectrogram 1", 1, event.onset, event.offset, *band, event.label, found.peak(event))
        for number, event in enumerate(found.events, 1)
    )
    return tsv_row(*_RAVEN_COLUMNS) + "".join(rows)


def as_data(found: Detection) -> dict[str, Any]:
    events = [
        {"label": event.label, "onset": event.onset, "offset": event.offset, "score": found.peak(event)}
        for event in found.events
    ]
    return {"duration": found.duration, "scene": found.scene, "events": events}


def files_for(names: Iterable[str], folder: Path, ending: str) -> dict[str, Path]:
    """Where each recording's own table goes."""
    if folder.is_file():
        raise SynthkitError(f"{folder}: is a file; name a folder, which gets a table for each recording")
    owners: dict[Path, str] = {}
    for name in names:
        path = folder / (splitext(name)[0] + ending)
        if owners.setdefault(path, name) != name:
            raise SynthkitError(f"{owners[path]!r} and {name!r} would both be written to {path}; rename one")
    return {name: path for path, name in owners.items()}
