"""The checks of a clip's audio, labels and stems that hold whoever wrote them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, chain, zip_longest
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio, Event, to_samples
from synthkit.datasets.audit.directions import false_directions
from synthkit.datasets.audit.findings import Audit, Check, Violation
from synthkit.dsp.activity import FRAME_RATE, envelope, runs
from synthkit.dsp.band_snr import background_spectrum, band_ratio, event_spectrum
from synthkit.dsp.loudness import loudness, rms
from synthkit.errors import SynthkitError
from synthkit.formats.audio import checked_info, open_audio, read_frames
from synthkit.formats.labels import read_annotations
from synthkit.formats.labels.rows import Annotation
from synthkit.plan import Band, Decibels, EventPlan, Seconds
from synthkit.spatial import MicrophoneArray

SAME_TIME: Seconds = 1e-4
"""Tables round their times."""
_FULL_SCALE = 32767 / 32768
_Label = Event | Annotation
Calls = Sequence[tuple[Seconds, Seconds]]


def read_shaped(path: Path, rate: int, channels: int, samples: int, slack: int = 0) -> Audio:
    """Audio that must have this form, give or take `slack` samples. Only decoding all of it shows that it is whole."""
    with open_audio(path) as file:
        own_rate, frames = file.samplerate, checked_info(path, file).frames
        audio = read_frames(file, 0, frames)
    if audio.shape[1] != frames:
        raise SynthkitError(f"{path}: truncated: it holds {audio.shape[1]:,} of {frames:,} samples")
    if not np.isfinite(audio).all():
        raise SynthkitError(f"{path}: holds NaN or infinite samples")
    if (own_rate, len(audio)) != (rate, channels) or abs(audio.shape[1] - samples) > slack:
        raise SynthkitError(
            f"{path}: has {len(audio)} channel(s) of {audio.shape[1]:,} samples at {own_rate} Hz, "
            f"and should have {channels} of {samples:,} at {rate} Hz"
        )
    return audio


def spelled(event: _Label | None) -> str:
    return f"{event.label!r} from {event.onset:.4f} to {event.offset:.4f} s" if event else "no more"


_SAME_SAMPLE = 4 / 32768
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
class StatedLevel:
    """Where an event was put, and how loud."""

    onset: Seconds
    duration: Seconds
    level: Decibels
    by: str = "loudness"
    """As `EventPlan.level_by`."""
    band: Band | None = None
    rings: bool = False
    """Whether a room carries its sound past its end."""
    has_own_labels: bool = True
    """False if `clean_up` may have changed them, so that the time of an SNR by band is no longer known."""

    @classmethod
    def of(cls, event: EventPlan, gain: float, rings: bool, has_own_labels: bool) -> Self:
        level = event.level + (20 * math.log10(gain) if event.level_by == "absolute" else 0)
        return cls(event.onset, event.duration, level, event.level_by, event.snr_band, rings, has_own_labels)


@dataclass(frozen=True, slots=True)
class LabelTolerances:
    """The limits past which a label is false. Levels are decibels below the source's loudest frame."""

    silent_below: Decibels
    longest_silence: Seconds
    """Inside a label."""
    needs_sound: bool = True
    """Whether a label must hold sound however short it is."""
    labelled_within: Decibels = -math.inf
    """Sound as loud as this must have a label."""
    tail: Seconds = 0.0
    """For so long after a label, sound may be a room's reverberation."""
    calls: Calls | None = None
    """Where a source with an ambience has its calls. Only sound in these spans needs a label."""


@dataclass(frozen=True, slots=True)
class Foreground:
    name: str
    audio: Audio
    labels: Sequence[Event]
    rules: LabelTolerances | None
    placed: StatedLevel | None


def _frames(onset: Seconds, offset: Seconds) -> slice:
    return slice(max(math.floor(onset * FRAME_RATE), 0), math.ceil(min(offset, 1e9) * FRAME_RATE))


def _silences(quiet: NDArray[np.bool_]) -> list[Seconds]:
    return [(end - start) / FRAME_RATE for start, end in runs(quiet, 1.0)]


@dataclass
class Findings:
    """What is checked, measured and found about one clip."""

    clip: str
    checked: set[Check] = field(default_factory=set)
    breaches: list[Violation] = field(default_factory=list)
    level_errors: list[Decibels] = field(default_factory=list)
    polyphony: int | None = None
    labelled: Seconds = 0.0
    silent: Seconds = 0.0
    """The part of the labelled time in which the label's own source is silent."""
    directions: int = 0
    """How many direction labels, or directions of measured responses, were compared with their sound."""

    def breach(self, check: Check, cause: str) -> None:
        self.checked.add(check)
        self.breaches.append(Violation(check, self.clip, cause))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A file that cannot be read is a breach, and the audit goes on."""
        self.checked.add("files")
        try:
            yield
        except SynthkitError as error:
            self.breach("files", str(error))

    def add_to(self, audit: Audit) -> None:
        audit.checked.update(self.checked)
        audit.breaches += self.breaches
        audit.level_errors += self.level_errors
        audit.polyphony.update([] if self.polyphony is None else [self.polyphony])
        audit.labelled += self.labelled
        audit.silent += self.silent
        audit.directions += self.directions

    def check_clipping(self, audio: Audio, rate: int, normalised: bool = False) -> None:
        """The peak of `normalised` audio may touch full scale, but not pass it or stay there."""
        self.checked.add("clipping")
        size = np.abs(audio)
        clipped = size >= _FULL_SCALE
        if normalised:
            clipped &= (size > 1) | (audio == np.roll(audio, 1, axis=1))
        if count := int(clipped.sum()):
            first = clipped.any(axis=0).argmax() / rate
            self.breach("clipping", f"{count:,} sample(s) are at full scale, the first at {first:.3f} s")

    def check_ends(self, labels: Iterable[Event], duration: Seconds, slack: Seconds = SAME_TIME) -> None:
        for label in labels:
            if label.offset > duration + slack:
                self.breach(
                    "labels", f"the label {spelled(label)} ends after the clip, which ends at {duration:g} s"
                )

    def check_same_labels(self, sides: Mapping[str, Iterable[_Label]], check: Check = "agreement") -> None:
        """Report the first difference between two lists of labels, keyed by their origin. Order is ignored."""
        self.checked.add(check)
        one, other = sides
        lists = (sorted(own, key=lambda e: (e.label, round(e.onset, 6), e.offset)) for own in sides.values())
        for a, b in zip_longest(*lists):
            is_pair = a and b and a.label == b.label
            if not is_pair or max(abs(a.onset - b.onset), abs(a.offset - b.offset)) > SAME_TIME:
                self.breach(check, f"{one} has {spelled(a)}, where {other} has {spelled(b)}")
                return

    def check_label_file(self, path: Path, origin: str, labels: Iterable[Event]) -> None:
        rows = chain.from_iterable(read_annotations(path, path.stem).values())
        self.check_same_labels({path.name: rows, origin: labels})

    def check_same_audio(self, check: Check, one: Audio, other: Audio, rate: int, cause: str) -> None:
        """`cause` has a field for the largest difference."""
        if (apart := np.abs(one - other).max(axis=0)).max() > _SAME_SAMPLE:
            self.breach(check, f"{cause.format(apart.max())} at {apart.argmax() / rate:.3f} s")

    def check_sum(self, mix: Audio, total: Audio, rate: int) -> None:
        self.checked.add("stems")
        self.check_same_audio("stems", total, mix, rate, "the stems' sum is {:.4f} from the mix")

    def check_directions(
        self, audio: Audio, labels: Iterable[Event], array: MicrophoneArray, rate: int
    ) -> None:
        """`audio` is the labels' source alone, in free field."""
        for label in labels:
            self.directions += 1
            for cause in (
                false_directions(audio, label, array, rate) if label.direction else ["has no direction"]
            ):
                self.breach("labels", f"the label {spelled(label)} {cause}")

    def check_calls(self, labels: Iterable[Event], calls: Calls, most: Seconds, file: str) -> None:
        """No label may hold a stretch longer than `most` between the calls of its source, which is `file`."""
        for label in labels:
            inside = [(start, end) for start, end in calls if start < label.offset and label.onset < end]
            edges = [label.onset, *chain.from_iterable(inside), label.offset]
            longest = max(end - start for start, end in zip(edges[::2], edges[1::2], strict=True))
            if longest > most:
                cause = f"holds {longest:.2f} s in which {file} has only its ambience"
                self.breach("labels", f"the label {spelled(label)} {cause}")

    def check_background(self, name: str, audio: Audio, rate: int, level: Decibels) -> None:
        if level > _GATE and abs((measured := loudness(audio, rate)) - level) > _LEVEL_TOLERANCE:
            self.breach("snr", f"{name} measures {measured:.1f} LUFS, but is stated as {level:.1f}")

    def check_foreground(
        self, sources: Iterable[Foreground], background: Audio, rate: int, most: int | None
    ) -> Audio:
        """Returns the sum of the background and the sources, which are held one at a time. `most` limits polyphony."""
        changes: list[tuple[int, int]] = []
        floor, total = loudness(background, rate), background.copy()
        for source in sources:
            total += source.audio
            if source.rules:
                self._check_labels(source, source.rules, rate)
            if placed := source.placed:
                start = to_samples(placed.onset, rate)
                end = start + to_samples(placed.duration, rate)
                self._check_level(source, source.audio[:, start:end], placed, background, floor, rate)
                sounding = np.flatnonzero(source.audio[:, : end if placed.rings else None].any(axis=0))
                if len(sounding):
                    first, last = int(sounding[0]), int(sounding[-1]) - to_samples(_EDGE, rate)
                    changes += [(first, 1), (max(last, first + 1), -1)]
        if "polyphony" in self.checked:
            self.polyphony = max(accumulate(change for _, change in sorted(changes)), default=0)
            if most is not None and self.polyphony > most:
                self.breach(
                    "polyphony",
                    f"{self.polyphony} sources are active at the same time, but the limit is {most}",
                )
        return total

    def _check_level(
        self,
        source: Foreground,
        audio: Audio,
        placed: StatedLevel,
        background: Audio,
        floor: Decibels,
        rate: int,
    ) -> None:
        name = source.name
        if not audio.any():
            self.breach("snr", f"{name} is silent, but its level is stated as {placed.level:.1f} dB")
            return
        audio, floor = np.ascontiguousarray(audio), 0.0 if placed.by == "absolute" else floor
        if not math.isfinite(floor):
            self.breach("snr", f"{name} has a stated SNR, but the background is silent")
            return
        if placed.by == "rms":
            own, behind = (max(rms(each, rate, placed.band), 1e-30) for each in (audio, background))
            measured = 20 * math.log10(own / behind)
        elif placed.by == "band":
            if not placed.has_own_labels:
                return
            labels = ((label.onset - placed.onset, label.offset - placed.onset) for label in source.labels)
            sound = event_spectrum(audio, rate, labels)
            ratio = band_ratio(sound, background_spectrum(background), rate, placed.band)
            measured = 10 * math.log10(max(ratio, 1e-30))
        elif min(floor, floor + placed.level) > _GATE:
            measured = loudness(audio, rate) - floor
        else:
            return
        self.level_errors.append(measured - placed.level)
        if abs(measured - placed.level) > _LEVEL_TOLERANCE:
            unit = "LUFS" if placed.by == "absolute" else "dB SNR"
            self.breach("snr", f"{name} measures {measured:.1f} {unit}, but is stated as {placed.level:.1f}")

    def _check_labels(self, source: Foreground, rules: LabelTolerances, rate: int) -> None:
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
            self.labelled += label.offset - label.onset
            pauses = sum(length for length in _silences(own > _SILENT) if length >= _PAUSE)
            self.silent += min(pauses, label.offset - label.onset)
            quiet, subject = own > rules.silent_below, f"the label {spelled(label)}"
            if rules.needs_sound and quiet.all():
                self.breach("labels", f"{subject} lies on silence in {source.name}")
            elif (longest := max(_silences(quiet), default=0.0)) > rules.longest_silence:
                self.breach("labels", f"{subject} holds {longest:.2f} s of silence in {source.name}")
            unlabelled[_frames(label.onset - _EDGE, label.offset + _EDGE + rules.tail)] = False
        if unlabelled.any():
            seconds, at = unlabelled.sum() / FRAME_RATE, unlabelled.argmax() / FRAME_RATE
            self.breach(
                "labels", f"{source.name} is audible without a label for {seconds:.2f} s, from {at:.2f} s"
            )
