"""Refusing a dataset that its disk cannot hold, before any of it is written."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from synthkit.datasets.layout import INDEX, read_index
from synthkit.datasets.soundscapes import Soundscapes
from synthkit.errors import SynthkitError
from synthkit.formats.audio import encoded_audio

_TRIED = 16
"""Clips of each split that are rendered to learn their size."""
_LEAST_LABEL_BYTES = 1500
"""Of a clip's JAMS, its plan and its rows."""


def refuse_too_little_space(folder: Path, splits: Mapping[str, Soundscapes]) -> None:
    """The estimate is on the low side. It leaves out stems, whose silence may take no space."""
    disk = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists()))
    # What is there will be kept or make room, and a stopped run may have written nearly all of it.
    there = read_index(folder)["counts"] if (folder / INDEX).exists() else {}
    new = {clips: count for split, clips in splits.items() if (count := len(clips) - there.get(split, 0)) > 0}
    # Some network and FUSE file systems state no size.
    if not disk.total or sum(count * _most_bytes(clips) for clips, count in new.items()) <= disk.free:
        return
    if (needed := sum(count * _usual_bytes(clips) for clips, count in new.items())) > disk.free:
        raise SynthkitError(
            f"{folder}: {sum(new.values()):,} new clips need at least {needed / 1e9:,.1f} GB, and the disk has "
            f"{disk.free / 1e9:,.1f} GB free; make room, choose another disk, or write fewer clips"
        )


def _most_bytes(clips: Soundscapes) -> float:
    audio = clips.recipe.audio
    longest = max((scene.duration or audio.duration).support[1] for scene in clips.recipe.scenes.values())
    return longest * audio.sample_rate * audio.channels * 4 + _LEAST_LABEL_BYTES


def _usual_bytes(clips: Soundscapes) -> float:
    output = clips.recipe.output
    tried = map(clips.clip, range(min(len(clips), _TRIED)))
    sizes = (
        len(encoded_audio(clip.audio, clip.sample_rate, output.format, output.bit_depth)) for clip in tried
    )
    return fmean(sizes) + _LEAST_LABEL_BYTES
