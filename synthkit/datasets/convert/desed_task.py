"""Audio and tables for the loaders of DESED_task, DCASE's baseline system.

They read tables with pandas and audio as it is, so classes must survive pandas, and audio must be at 16 kHz.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import orjson

from synthkit.augment.stems import below_full_scale
from synthkit.clip import table_events
from synthkit.datasets.convert.base import Conversion, filled_splits, place_audio, renamed
from synthkit.datasets.reader import Dataset, StoredClips, StoredLabels
from synthkit.datasets.sources import Resampled
from synthkit.errors import SynthkitError, some_of
from synthkit.formats.audio import write_audio
from synthkit.formats.labels.writing import STRONG_HEADER, strong_rows, tsv_row, weak_row
from synthkit.store.layout import TABLE_HEADERS
from synthkit.store.listed_output import Outcome, Task

_RATE = 16000
_LONGEST = 10
"""Seconds. Its loader ends every label there."""
_FOR_TRAINING = "_with_negatives.tsv"
_HEADERS = {ending: TABLE_HEADERS[ending] for ending in (".tsv", "_weak.tsv", "_durations.tsv")}
_PLAIN = re.compile(r"[^\W\d_][\w .()/'&-]*")
_NOT_TEXT = {"na", "n/a", "nan", "none", "null", "true", "false", "inf", "infinity"}


def plan(data: Dataset, folder: Path) -> Conversion:
    if not data.classes:
        raise SynthkitError(f"{data.folder}: DESED_task detects events, and this dataset has only scenes")
    classes, job = renamed("classes", data.classes, _class_name), Conversion()
    job.tables["classes.json"] = orjson.dumps({name: at for at, name in enumerate(classes.values())}).decode()
    is_ready = data.sample_rate == _RATE and data.layout.audio_format == "wav"
    empty = long = 0
    for clips in filled_splits(data):
        headers = _HEADERS | {_FOR_TRAINING: STRONG_HEADER}
        job.tables |= {f"metadata/{clips.split}{ending}": header for ending, header in headers.items()}
        for index, clip in enumerate(clips.labels()):
            name = f"audio/{clips.split}/{clip.id}.wav"
            work = partial(_write, clips, index, clip, folder / name, is_ready, classes)
            job.tasks.append(Task(work, [name], 0 if is_ready else clip.duration * data.sample_rate))
            empty, long = empty + (not clip.classes), long + (clip.duration > _LONGEST)
        job.splits[clips.split] = len(clips)
    if not is_ready:
        job.notes.append(f"The audio was written again, as WAV at {_RATE:,} Hz.")
    if changed := [f"{old!r} is now {new!r}" for old, new in classes.items() if old != new]:
        job.notes.append(
            f"Some classes were renamed, because DESED_task's loaders would misread them: {some_of(changed)}."
        )
    if empty:
        job.notes.append(
            f"{empty:,} clips have no event. The weak tables leave them out. "
            f"To train on them, give the strong loader SPLIT{_FOR_TRAINING}."
        )
    if long:
        job.notes.append(
            f"{long:,} clips last over {_LONGEST} s, but DESED_task's loaders read only {_LONGEST} s of each."
        )
    return job


def _class_name(label: str) -> str:
    """Weak labels are split at every comma, and pandas reads some words as numbers or as empty cells."""
    name = label if _PLAIN.fullmatch(label) else re.sub(r"\W+", "_", label)
    return name if _PLAIN.fullmatch(name) and name.lower() not in _NOT_TEXT else f"class_{name}"


def _write(
    clips: StoredClips, index: int, clip: StoredLabels, path: Path, is_ready: bool, classes: Mapping[str, str]
) -> Outcome:
    if is_ready:
        _, counts = place_audio(clips, index, path)
    else:
        converted, counts = Resampled(clips, _RATE).clip(index), {"copied": 1}
        write_audio(path, below_full_scale(converted).audio, _RATE, clips.bit_depth)
        clip = clip._replace(duration=converted.duration, events=converted.events)
    events = [replace(event, label=classes[event.label]) for event in table_events(clip.events)]
    strong = strong_rows(path.name, events)
    rows = {
        ".tsv": strong,
        # The strong loader drops a row with empty cells, and its clip with it. It reads this one as no event.
        _FOR_TRAINING: strong if events else tsv_row(path.name, 0.0, 0.0, next(iter(classes.values()))),
        "_weak.tsv": weak_row(path.name, sorted(event.label for event in events)) if events else "",
        "_durations.tsv": tsv_row(path.name, clip.duration),
    }
    return {f"metadata/{clips.split}{ending}": text for ending, text in rows.items()}, counts
