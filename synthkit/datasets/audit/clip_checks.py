"""The checks of one clip's files that hold whoever wrote them."""

from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

import numpy as np

from synthkit.clip import Audio, Event
from synthkit.datasets.audit.findings import Findings
from synthkit.errors import SynthkitError
from synthkit.formats.audio import audio_info, open_audio, read_frames
from synthkit.formats.labels import read_annotations
from synthkit.formats.labels.rows import Annotation
from synthkit.plan import Seconds

SAME_TIME: Seconds = 1e-4
"""Tables round their times."""
_FULL_SCALE = 32767 / 32768


def read_whole(path: Path) -> tuple[Audio, int]:
    """The audio and its rate. Only decoding all of a file shows that it is whole."""
    info = audio_info(path)
    with open_audio(path) as file:
        audio = read_frames(file, 0, info.frames)
    if audio.shape[1] != info.frames:
        raise SynthkitError(f"{path}: truncated: it holds {audio.shape[1]:,} of {info.frames:,} samples")
    if not np.isfinite(audio).all():
        raise SynthkitError(f"{path}: holds NaN or infinite samples")
    return audio, info.sample_rate


def read_shaped(path: Path, rate: int, channels: int, samples: int, slack: int = 0) -> Audio:
    """Audio that must have this form, give or take `slack` samples."""
    audio, own_rate = read_whole(path)
    if (own_rate, len(audio)) != (rate, channels) or abs(audio.shape[1] - samples) > slack:
        raise SynthkitError(
            f"{path}: has {len(audio)} channel(s) of {audio.shape[1]:,} samples at {own_rate} Hz, "
            f"and should have {channels} of {samples:,} at {rate} Hz"
        )
    return audio


def check_clipping(found: Findings, audio: Audio, rate: int, normalised: bool = False) -> None:
    """The peak of `normalised` audio may touch full scale, but not pass it or stay there."""
    found.checked.add("clipping")
    size = np.abs(audio)
    clipped = size >= _FULL_SCALE
    if normalised:
        clipped &= (size > 1) | (audio == np.roll(audio, 1, axis=1))
    if count := int(clipped.sum()):
        first = clipped.any(axis=0).argmax() / rate
        found.breach("clipping", f"{count:,} sample(s) are at full scale, the first at {first:.3f} s")


def read_label_file(path: Path) -> list[Annotation]:
    return [row for rows in read_annotations(path, path.stem).values() for row in rows]


def spelled(event: Event | Annotation | None) -> str:
    return f"{event.label!r} from {event.onset:.4f} to {event.offset:.4f} s" if event else "no more"


def difference(
    one: Iterable[Event | Annotation], other: Iterable[Event | Annotation]
) -> tuple[str, str] | None:
    """The first pair of labels that differ, in words. Their order does not count."""
    sides = (
        sorted(side, key=lambda each: (each.label, round(each.onset, 6), each.offset))
        for side in (one, other)
    )
    for a, b in zip_longest(*sides):
        if not (a and b and a.label == b.label) or (
            max(abs(a.onset - b.onset), abs(a.offset - b.offset)) > SAME_TIME
        ):
            return spelled(a), spelled(b)
    return None


def check_same_labels(
    found: Findings,
    where: str,
    labels: Iterable[Event | Annotation],
    reference: str,
    expected: Iterable[Event | Annotation],
) -> None:
    found.checked.add("agreement")
    if differing := difference(labels, expected):
        found.breach("agreement", f"{where} has {differing[0]}, where {reference} has {differing[1]}")
