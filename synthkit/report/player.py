"""A clip to see and hear: a spectrogram, one lane of labels for each class on the same time axis, and its audio."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import soundfile

from synthkit.clip import Audio, Clip, Event, to_gain, to_samples
from synthkit.formats.audio import resampled, with_channels
from synthkit.plan import Decibels, EventPlan, Plan, Seconds, SourceRef, Step
from synthkit.report.charts import Axis
from synthkit.report.page import Component, colour, data_url, short
from synthkit.report.spectrogram import Spectrogram

Fact = tuple[str, str]
_NO_CLASS = "#8b90a0"


@dataclass(frozen=True)
class LabelBox:
    event: Event
    facts: Sequence[Fact] = ()
    flaw: str = ""
    """Why it is drawn hollow: `missed`, `false alarm` or `not labelled`."""


@dataclass(frozen=True)
class Lane:
    label: str
    colour: str
    rows: list[list[LabelBox]] = field(default_factory=list)
    """Marks that overlap are in different rows."""


def lanes_of(marks: Iterable[LabelBox], classes: Sequence[str] = ()) -> list[Lane]:
    """In the order of `classes`, which also gives the colours. By default they are the marks' own, sorted."""
    marks = sorted(marks, key=lambda mark: mark.event.onset)
    present = sorted({mark.event.label for mark in marks})
    numbers = {label: number for number, label in enumerate(classes or present)}
    lanes = {
        label: Lane(label, colour(numbers[label]) if label in numbers else _NO_CLASS)
        for label in sorted(present, key=lambda label: numbers.get(label, len(numbers)))
    }
    for mark in marks:
        rows = lanes[mark.event.label].rows
        if free := next((row for row in rows if row[-1].event.offset <= mark.event.onset), None):
            free.append(mark)
        else:
            rows.append([mark])
    return list(lanes.values())


def boxes_of(clip: Clip) -> list[LabelBox]:
    """Its labels and, unless a step may have moved them, the sounds that were placed without one."""
    marks = [LabelBox(event, facts_about(event, clip.plan)) for event in clip.events]
    if clip.supervision == "weak":
        return [
            LabelBox(Event(label, 0, clip.duration), [("Weak label", "somewhere in the clip")])
            for label in {event.label for event in clip.events}
        ]
    if clip.plan and not clip.steps:
        for placed in (each for each in clip.plan.events if each.labelling == "none"):
            extent = Event(placed.label, placed.onset, placed.onset + placed.duration)
            marks.append(LabelBox(extent, list(_placement(placed, clip.plan)), "not labelled"))
    return marks


def facts_about(event: Event, plan: Plan | None) -> list[Fact]:
    facts = [("Weight", short(event.weight))] if event.weight < 1 else []
    if plan is None or event.origin is None:
        return facts
    if event.origin >= len(plan.events):
        return [("Source", "a clip that was mixed in"), *facts]
    return [*_placement(plan.events[event.origin], plan), *facts]


def _placement(placed: EventPlan, plan: Plan) -> Iterator[Fact]:
    yield "Source", _excerpt(placed.source, placed.source_time)
    snr = plan.snr(placed)
    yield ("Loudness", f"{placed.level:.1f} LUFS") if snr is None else ("SNR", f"{snr:.1f} dB")
    yield "Pitch", f"{placed.pitch:+.2f} semitones"
    yield "Stretch", f"\N{MULTIPLICATION SIGN}{placed.stretch:.2f}"
    if placed.steps:
        yield "Steps", "; ".join(map(step_text, placed.steps))


def _excerpt(source: SourceRef, start: Seconds) -> str:
    return f"{source.bank}/{source.file}" + (f" from {start:.2f} s" if start >= 0.005 else "")


def step_text(step: Step) -> str:
    """A step's name and those of its draws that a reader can use."""
    drawn = []
    for name, value in step.drawn.items():
        if name == "source" and step.source:
            drawn.append(_excerpt(step.source, 0))
        elif isinstance(value, str | int | float) and "seed" not in name:
            drawn.append(f"{name} {short(value) if isinstance(value, float) else value}")
    return step.name + (f" ({', '.join(drawn)})" if drawn else "")


_MP3_RATES = (16000, 22050, 24000, 32000, 44100, 48000)
_PLAYED_PEAK: Decibels = -3
_MOST_BOOST: Decibels = 60


@dataclass(frozen=True)
class Take:
    """What a player is to show."""

    title: str
    clip: Clip
    marks: Mapping[str, Sequence[LabelBox]] | None = None
    """Groups of lanes by their headings. By default, the clip's own labels."""
    start: Seconds = 0.0
    """When the audio begins, on the clock of the marks."""
    tags: Sequence[str] = ()


@dataclass(frozen=True)
class Player(Component):
    template = "player.html"

    title: str
    tags: Sequence[str]
    steps: Sequence[str]
    time: Axis
    groups: Mapping[str, Sequence[Lane]]
    unreviewed: Sequence[tuple[Seconds, Seconds]]
    frequencies: Sequence[tuple[float, str]]
    boost: Decibels
    picture: str = field(repr=False)
    sound: str = field(repr=False)

    def place(self, onset: Seconds, offset: Seconds) -> str:
        """As CSS."""
        left, right = (min(max(self.time.at(time), 0), 1) for time in (onset, offset))
        return f"left:{left:.3%};width:{right - left:.3%}"


def players(takes: Sequence[Take], classes: Sequence[str], longest: Seconds) -> list[Player]:
    """Takes to be compared: they share one playback gain and one scale of shades. Each is cut at `longest`."""
    heard = [
        np.nan_to_num(take.clip.audio[:, : to_samples(longest, take.clip.sample_rate)], posinf=0, neginf=0)
        for take in takes
    ]
    pictures = [
        Spectrogram.of(audio, take.clip.sample_rate) for audio, take in zip(heard, takes, strict=True)
    ]
    brightest = max(picture.peak for picture in pictures)
    # Datasets are often mixed at about -50 LUFS, which a laptop plays as silence.
    peak = max(float(np.abs(audio).max()) for audio in heard)
    boost = int(min(_PLAYED_PEAK - 20 * np.log10(peak), _MOST_BOOST)) if peak else 0
    made = []
    for take, audio, picture in zip(takes, heard, pictures, strict=True):
        clip = take.clip
        time = Axis.over(take.start, take.start + audio.shape[1] / clip.sample_rate, 10)
        groups = {
            heading: lanes_of((mark for mark in marks if _shows(time, mark)), classes)
            for heading, marks in (take.marks or {"": boxes_of(clip)}).items()
        }
        # Classes that the first group has come first in the others too, as many lanes are folded away.
        leading = {lane.label for lane in next(iter(groups.values()))}
        for lanes in groups.values():
            lanes.sort(key=lambda lane: lane.label not in leading)
        cut = [f"first {longest:g} s of {clip.duration:g}"] * (audio.shape[1] < clip.samples)
        made.append(
            Player(
                take.title,
                [*take.tags, *cut],
                [step_text(step) for step in clip.steps],
                time,
                groups,
                clip.unreviewed,
                picture.ticks,
                boost,
                data_url("image/webp", picture.webp(brightest)),
                data_url("audio/mpeg", _mp3(audio * np.float32(to_gain(boost)), clip.sample_rate)),
            )
        )
    return made


def setting_of(clip: Clip) -> list[str]:
    """The scene, its backgrounds and its room, in a few words each."""
    tags = [clip.scene] if clip.scene else []
    if plan := clip.plan:
        tags += [f"{layer.label} at {layer.loudness:.0f} LUFS" for layer in plan.backgrounds]
        if plan.room:
            tags.append(f"RT60 {plan.room.rt60:.2f} s" if plan.room.rt60 else f"{plan.room.kind} room")
        tags += [f"{plan.unplaced} did not fit"] * bool(plan.unplaced)
    return tags + [f"{clip.erased} erased"] * bool(clip.erased)


def _shows(time: Axis, mark: LabelBox) -> bool:
    return mark.event.onset < time.high and mark.event.offset > time.low


def _mp3(audio: Audio, sample_rate: int) -> bytes:
    """Every browser plays it. Its header records the encoder's delay, so times stay true."""
    rate = next((rate for rate in _MP3_RATES if rate >= sample_rate), _MP3_RATES[-1])
    audio = resampled(audio if len(audio) == 2 else with_channels(audio, 1), sample_rate, rate)
    # Browsers refuse a file of less than a few frames.
    audio = np.pad(audio, ((0, 0), (0, max(rate // 10 - audio.shape[1], 0))))
    encoded = io.BytesIO()
    # With a variable rate, browsers only estimate where a seek lands.
    soundfile.write(encoded, audio.T, rate, format="MP3", bitrate_mode="CONSTANT", compression_level=0.75)
    return encoded.getvalue()
