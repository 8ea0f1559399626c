"""A clip to see and hear: a spectrogram, lanes of labels on the same time axis, and its audio."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import soundfile

from synthkit.clip import Audio, Clip, to_gain, to_samples
from synthkit.formats.audio import resampled, with_channels
from synthkit.plan import Decibels, Seconds
from synthkit.report.charts import Axis
from synthkit.report.lanes import Lane, Mark, lanes_of, marks_of, step_text
from synthkit.report.page import Part, data_url
from synthkit.report.spectrogram import Spectrogram

_MP3_RATES = (16000, 22050, 24000, 32000, 44100, 48000)
_PLAYED_PEAK: Decibels = -3
_MOST_BOOST: Decibels = 60


@dataclass(frozen=True)
class Take:
    """What a player is to show."""

    title: str
    clip: Clip
    marks: Mapping[str, Sequence[Mark]] | None = None
    """Groups of lanes by their headings. By default, the clip's own labels."""
    start: Seconds = 0.0
    """When the audio begins, on the clock of the marks."""
    tags: Sequence[str] = ()


@dataclass(frozen=True)
class Player(Part):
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
            for heading, marks in (take.marks or {"": marks_of(clip)}).items()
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


def _shows(time: Axis, mark: Mark) -> bool:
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
