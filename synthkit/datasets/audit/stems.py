"""Measuring a clip's sources, each by itself, against what the dataset says of them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio, Event, to_samples
from synthkit.datasets.audit.clip_checks import spelled
from synthkit.datasets.audit.findings import Findings
from synthkit.dsp.activity import FRAME_RATE, envelope, runs
from synthkit.dsp.loudness import loudness, rms
from synthkit.plan import Band, Decibels, Seconds

SAME_SAMPLE = 4 / 32768
"""A mix has 16 bits, and its last ones may depend on the CPU."""
_LEVEL_TOLERANCE: Decibels = 0.5
_GATE: Decibels = -69.5
"""Loudness is not defined below -70 LUFS."""
_EDGE: Seconds = 0.02
"""How far a sound may pass its label or its placed end."""
_SILENT: Decibels = 45
_PAUSE: Seconds = 0.25
"""The reported share of silence counts stretches so far below a source's loudest frame, and so long."""


@dataclass(frozen=True, slots=True)
class Placed:
    """Where an event was put, and how loud."""

    onset: Seconds
    duration: Seconds
    level: Decibels
    by: str = "loudness"
    """As `EventPlan.level_by`."""
    band: Band | None = None
    rings: bool = False
    """Whether a room carries its sound past its end."""


@dataclass(frozen=True, slots=True)
class Rules:
    """When labels are false. Levels count down from the source's loudest frame."""

    silent_below: Decibels
    longest_silence: Seconds
    """Inside a label."""
    needs_sound: bool = True
    """Whether a label must hold sound however short it is."""
    labelled_within: Decibels = -math.inf
    """Sound as loud as this must have a label."""
    tail: Seconds = 0.0
    """After a label, for so long, it may be a room's."""
    calls: Sequence[tuple[Seconds, Seconds]] | None = None
    """If the source has an ambience, where it has more. Only sound in these spans needs a label."""


@dataclass(frozen=True, slots=True)
class Foreground:
    name: str
    audio: Audio
    labels: Sequence[Event]
    rules: Rules | None
    placed: Placed | None


def check_sum(found: Findings, mix: Audio, total: Audio, rate: int) -> None:
    found.checked.add("stems")
    error = np.abs(total - mix).max(axis=0)
    if error.max() > SAME_SAMPLE:
        found.breach(
            "stems", f"the stems' sum is {error.max():.4f} from the mix at {error.argmax() / rate:.3f} s"
        )


def check_background(found: Findings, name: str, audio: Audio, rate: int, level: Decibels) -> None:
    if level > _GATE and abs((measured := loudness(audio, rate)) - level) > _LEVEL_TOLERANCE:
        found.breach("snr", f"{name} measures {measured:.1f} LUFS, and is stated as {level:.1f}")


def check_foreground(
    found: Findings, sources: Iterable[Foreground], background: Audio, rate: int, most: int | None
) -> None:
    """`most` is the limit of polyphony. One source is held at a time."""
    changes: list[tuple[int, int]] = []
    floor = loudness(background, rate)
    for source in sources:
        if source.rules:
            _check_labels(found, source, source.rules, rate)
        if placed := source.placed:
            start = to_samples(placed.onset, rate)
            end = start + to_samples(placed.duration, rate)
            _check_level(found, source.name, source.audio[:, start:end], placed, background, floor, rate)
            sounding = np.flatnonzero(source.audio[:, : end if placed.rings else None].any(axis=0))
            if len(sounding):
                first, last = int(sounding[0]), int(sounding[-1]) - to_samples(_EDGE, rate)
                changes += [(first, 1), (max(last, first + 1), -1)]
    if "polyphony" in found.checked:
        found.polyphony = max(accumulate(change for _, change in sorted(changes)), default=0)
        if most is not None and found.polyphony > most:
            found.breach("polyphony", f"{found.polyphony} sources sound at once, and at most {most} should")


def _check_level(
    found: Findings, name: str, audio: Audio, placed: Placed, background: Audio, floor: Decibels, rate: int
) -> None:
    if not audio.any():
        found.breach("snr", f"{name} is silent, and its level is stated as {placed.level:.1f} dB")
        return
    audio, floor = np.ascontiguousarray(audio), 0.0 if placed.by == "absolute" else floor
    if not math.isfinite(floor):
        found.breach("snr", f"{name} has a stated SNR, and the background is silent")
        return
    if placed.by == "rms":
        own, behind = (max(rms(each, rate, placed.band), 1e-30) for each in (audio, background))
        measured = 20 * math.log10(own / behind)
    elif min(floor, floor + placed.level) > _GATE:
        measured = loudness(audio, rate) - floor
    else:
        return
    found.level_errors.append(measured - placed.level)
    if abs(measured - placed.level) > _LEVEL_TOLERANCE:
        unit = "LUFS" if placed.by == "absolute" else "dB SNR"
        found.breach("snr", f"{name} measures {measured:.1f} {unit}, and is stated as {placed.level:.1f}")


def _frames(onset: Seconds, offset: Seconds) -> slice:
    return slice(max(math.floor(onset * FRAME_RATE), 0), math.ceil(min(offset, 1e9) * FRAME_RATE))


def _silences(quiet: NDArray[np.bool_]) -> list[Seconds]:
    return [(end - start) / FRAME_RATE for start, end in runs(quiet, 1.0)]


def _check_labels(found: Findings, source: Foreground, rules: Rules, rate: int) -> None:
    power = envelope(source.audio, rate)
    below = 10 * np.log10(max(power.max(), 1e-30) / np.maximum(power, 1e-60))
    unlabelled = below < rules.labelled_within
    if rules.calls is not None:
        calling = np.zeros_like(unlabelled)
        for onset, offset in rules.calls:
            calling[_frames(onset, offset)] = True
        unlabelled &= calling
    for label in source.labels:
        own = below[_frames(label.onset, label.offset)]
        found.labelled += label.offset - label.onset
        pauses = sum(length for length in _silences(own > _SILENT) if length >= _PAUSE)
        found.silent += min(pauses, label.offset - label.onset)
        quiet = own > rules.silent_below
        if rules.needs_sound and quiet.all():
            found.breach("labels", f"the label {spelled(label)} lies on silence in {source.name}")
        elif (longest := max(_silences(quiet), default=0.0)) > rules.longest_silence:
            found.breach(
                "labels", f"the label {spelled(label)} holds {longest:.2f} s of silence in {source.name}"
            )
        unlabelled[_frames(label.onset - _EDGE, label.offset + _EDGE + rules.tail)] = False
    if unlabelled.any():
        seconds, first = unlabelled.sum() / FRAME_RATE, unlabelled.argmax() / FRAME_RATE
        found.breach("labels", f"{source.name} sounds with no label for {seconds:.2f} s, from {first:.2f} s")
