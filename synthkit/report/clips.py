"""One clip as a spectrogram above a lane of labels for each class: in a player with its audio, or as a figure."""

import io
import math
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import soundfile
from markupsafe import Markup
from numpy.lib.stride_tricks import sliding_window_view

from synthkit.clip import Audio, Clip, Event, to_gain, to_samples
from synthkit.errors import SynthkitError
from synthkit.formats.audio import resampled, with_channels
from synthkit.plan import Decibels, EventPlan, Hertz, Plan, Seconds, SourceRef, Step, Trajectory
from synthkit.report.charts import Axis
from synthkit.report.directions import audible, azimuth_lines, direction_facts
from synthkit.report.page import Component, colour, render, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHADES = ("#0b0d1a", "#241a4f", "#63237b", "#ad3572", "#ea6250", "#fbb061", "#fdf6c3")
RANGE: Decibels = 70
"""From the brightest shade to the darkest."""
_ROWS, _MOST_COLUMNS = 160, 1000
_WINDOW: Seconds = 0.032
_LONGEST_WINDOW = 2048
_QUIETEST_PEAK: Decibels = -100
"""So that silence is dark."""


def _mels(frequency: Hertz) -> float:
    return math.log1p(frequency / 700)


def frequency_ticks(nyquist: Hertz) -> list[tuple[float, str]]:
    """Round frequencies, each with its height in a spectrogram from 0 to 1."""
    found: list[tuple[float, str]] = []
    for hertz in (factor * 10**power for power in range(2, 6) for factor in (1, 2, 5)):
        height = _mels(hertz) / _mels(nyquist)
        if (found[-1][0] if found else 0) + 0.14 < height < 0.95:
            found.append((height, f"{hertz / 1000:g} kHz" if hertz >= 1000 else f"{hertz} Hz"))
    return found


class Spectrogram:
    """`levels` are decibels, shaped (rows, columns), with the highest mel band first."""

    def __init__(self, audio: Audio, sample_rate: int) -> None:
        from scipy.fft import rfft

        mono = np.nan_to_num(with_channels(audio, 1)[0], posinf=0, neginf=0)
        size = min(2 ** round(math.log2(max(_WINDOW * sample_rate, 16))), _LONGEST_WINDOW)
        columns = min(math.ceil(len(mono) * 8 / size), _MOST_COLUMNS)
        # A column that is longer than a window shows the loudest of several, so that no click goes unseen.
        looks = math.ceil(len(mono) / columns / (size / 2))
        centres = ((np.arange(columns * looks) + 0.5) * len(mono) / (columns * looks)).astype(np.int64)
        frames = sliding_window_view(np.pad(mono, size // 2), size)
        window = (np.hanning(size) * 4 / size).astype(np.float32)
        power = np.zeros((columns, size // 2 + 1), np.float32)
        for look in range(looks):
            np.maximum(power, np.abs(rfft(frames[centres[look::looks]] * window)) ** 2, out=power)
        edges = 700 * np.expm1(np.linspace(0, _mels(sample_rate / 2), _ROWS + 1))
        first_bins = np.minimum(np.round(edges[:-1] * size / sample_rate).astype(np.int64), size // 2)
        bands = np.maximum.reduceat(power, first_bins, axis=1)
        self.levels, self.nyquist = 10 * np.log10(bands.T[::-1] + np.float32(1e-20)), sample_rate / 2
        self.peak: Decibels = max(float(self.levels.max()), _QUIETEST_PEAK)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return frequency_ticks(self.nyquist)

    def webp(self, peak: Decibels) -> bytes:
        """With the brightest shade at `peak`."""
        from PIL import Image, ImageColor

        stops = np.array([ImageColor.getrgb(shade) for shade in _SHADES]).T
        places = np.linspace(0, len(_SHADES) - 1, 256)
        palette = np.stack([np.interp(places, range(len(_SHADES)), part) for part in stops], axis=1)
        shades = (255 * np.clip(1 + (self.levels - peak) / RANGE, 0, 1)).astype(np.uint8)
        encoded = io.BytesIO()
        Image.fromarray(palette.astype(np.uint8)[shades]).save(encoded, "WEBP", quality=70, method=0)
        return encoded.getvalue()


Fact = tuple[str, str]
_NO_CLASS = "#8b90a0"


class LabelBox(NamedTuple):
    event: Event
    facts: Sequence[Fact] = ()
    flaw: str = ""
    """Why it is drawn hollow: `missed`, `false alarm` or `not labelled`."""


class Lane(NamedTuple):
    label: str
    colour: str
    rows: list[list[LabelBox]]
    """Boxes that overlap are in different rows."""


def lanes_of(boxes: Iterable[LabelBox], classes: Sequence[str] = ()) -> list[Lane]:
    """In the order of `classes`, which also gives the colours. By default they are the boxes' own, sorted."""
    boxes = sorted(boxes, key=lambda box: box.event.onset)
    present = sorted({box.event.label for box in boxes})
    numbers = {label: number for number, label in enumerate(classes or present)}
    lanes = {
        label: Lane(label, colour(numbers[label]) if label in numbers else _NO_CLASS, [])
        for label in sorted(present, key=lambda label: numbers.get(label, len(numbers)))
    }
    for box in boxes:
        rows = lanes[box.event.label].rows
        if free := next((row for row in rows if row[-1].event.offset <= box.event.onset), None):
            free.append(box)
        else:
            rows.append([box])
    return list(lanes.values())


def boxes_of(clip: Clip) -> list[LabelBox]:
    """Its labels and, unless a step may have moved them, the sounds that were placed without one."""
    boxes = [LabelBox(event, facts_about(event, clip.plan)) for event in clip.events]
    if clip.supervision == "weak":
        weak = [("Weak label", "somewhere in the clip")]
        return [LabelBox(Event(label, 0, clip.duration), weak) for label in {e.label for e in clip.events}]
    if clip.plan and not clip.steps:
        for placed in (each for each in clip.plan.events if each.labelling == "none"):
            path = (
                placed.position.direction(placed.duration)
                if isinstance(placed.position, Trajectory)
                else None
            )
            extent = Event(placed.label, placed.onset, placed.onset + placed.duration, direction=path)
            boxes.append(
                LabelBox(extent, [*_placement(placed, clip.plan), *direction_facts(path)], "not labelled")
            )
    return boxes


def facts_about(event: Event, plan: Plan | None) -> list[Fact]:
    facts = [("Weight", short(event.weight))] if event.weight < 1 else []
    facts += direction_facts(event.direction)
    if plan is None or event.origin is None:
        return facts
    if event.origin >= len(plan.events):
        return [("Source", "a clip that was mixed in"), *facts]
    return [*_placement(plan.events[event.origin], plan), *facts]


def _placement(placed: EventPlan, plan: Plan) -> Iterator[Fact]:
    yield "Source", excerpt_text(placed.source, placed.source_time)
    snr = plan.snr(placed)
    yield ("Loudness", f"{placed.level:.1f} LUFS") if snr is None else ("SNR", f"{snr:.1f} dB")
    yield "Pitch", f"{placed.pitch:+.2f} semitones"
    yield "Stretch", f"\N{MULTIPLICATION SIGN}{placed.stretch:.2f}"
    if placed.steps:
        yield "Steps", "; ".join(map(step_text, placed.steps))


def excerpt_text(source: SourceRef, start: Seconds) -> str:
    return f"{source.bank}/{source.file}" + (f" from {start:.2f} s" if start >= 0.005 else "")


def step_text(step: Step) -> str:
    """A step's name and those of its draws that a reader can use."""
    drawn = []
    for name, value in step.drawn.items():
        if name == "source" and step.source:
            drawn.append(excerpt_text(step.source, 0))
        elif isinstance(value, str | int | float) and "seed" not in name:
            drawn.append(f"{name} {short(value) if isinstance(value, float) else value}")
    return step.name + (f" ({', '.join(drawn)})" if drawn else "")


_MP3_RATES = (16000, 22050, 24000, 32000, 44100, 48000)
_PLAYED_PEAK: Decibels = -3
_MOST_BOOST: Decibels = 60


class Player(Component):
    """The first `longest` seconds of a clip.

    `groups` has the labels under each heading, by default just the clip's own. On their clock, the audio begins at
    `start`. Nothing is encoded until `encode` is called.
    """

    template = "player.html"

    def __init__(
        self,
        title: str,
        clip: Clip,
        longest: Seconds,
        tags: Sequence[str] = (),
        classes: Sequence[str] = (),
        groups: Mapping[str, Sequence[LabelBox]] | None = None,
        start: Seconds = 0.0,
    ) -> None:
        self.title, self.unreviewed, self._rate = title, clip.unreviewed, clip.sample_rate
        self.audio = np.nan_to_num(audible(clip)[:, : to_samples(longest, self._rate)], posinf=0, neginf=0)
        self.spectrogram = Spectrogram(self.audio, self._rate)
        cut = [f"first {longest:g} s of {clip.duration:g}"] * (self.audio.shape[1] < clip.samples)
        self.tags, self.steps = [*tags, *cut], [step_text(step) for step in clip.steps]
        end = start + self.audio.shape[1] / self._rate
        self.time = Axis.over(start, end, 10)
        self.groups = {
            heading: lanes_of((b for b in boxes if b.event.onset < end and b.event.offset > start), classes)
            for heading, boxes in (groups or {"": boxes_of(clip)}).items()
        }
        # Classes that the first group has come first in the others too, as many lanes are folded away.
        leading = {lane.label for lane in next(iter(self.groups.values()))}
        for lanes in self.groups.values():
            lanes.sort(key=lambda lane: lane.label not in leading)

    def encode(self, *compared: "Player") -> Self:
        """Make the picture and the sound, with one scale of shades and one gain for all that are `compared`."""
        brightest = max(each.spectrogram.peak for each in compared or [self])
        # Datasets are often mixed at about -50 LUFS, which a laptop plays as silence.
        peak = max(float(np.abs(each.audio).max()) for each in compared or [self])
        self.boost = int(min(_PLAYED_PEAK - 20 * np.log10(peak), _MOST_BOOST)) if peak else 0
        self.picture = _data_url("image/webp", self.spectrogram.webp(brightest))
        self.sound = _data_url("audio/mpeg", _mp3(self.audio * np.float32(to_gain(self.boost)), self._rate))
        return self

    def paths(self, lanes: Iterable[Lane]) -> list[tuple[str, str]]:
        """The colour and the SVG points of each label's azimuth. Time runs from 0 to 100, and left is up."""
        return [
            (
                lane.colour,
                " ".join(f"{100 * self.time.at(time):.2f},{-azimuth:.0f}" for time, azimuth in line),
            )
            for lane in lanes
            for row in lane.rows
            for box in row
            for line in azimuth_lines(box.event)
        ]

    def place(self, onset: Seconds, offset: Seconds) -> str:
        """As CSS."""
        left, right = (min(max(self.time.at(time), 0), 1) for time in (onset, offset))
        return f"left:{left:.3%};width:{right - left:.3%}"


def setting_of(clip: Clip) -> list[str]:
    """The scene, its backgrounds and its room, in a few words each."""
    tags = [clip.scene] if clip.scene else []
    if clip.array:
        tags.append(clip.array if isinstance(clip.array, str) else f"{len(clip.array)} microphones")
    if plan := clip.plan:
        tags += [f"{layer.label} at {layer.loudness:.0f} LUFS" for layer in plan.backgrounds]
        if plan.room:
            tags.append(f"RT60 {plan.room.rt60:.2f} s" if plan.room.rt60 else f"{plan.room.kind} room")
        tags += [f"{plan.unplaced} did not fit"] * bool(plan.unplaced)
    return tags + [f"{clip.erased} erased"] * bool(clip.erased)


def _data_url(kind: str, content: bytes) -> Markup:
    return Markup(f"data:{kind};base64,{b64encode(content).decode()}")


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


_PICTURE_INCHES, _ROW_INCHES, _MOST_ROW_INCHES = 2.4, 0.24, 16
_LONGEST_NAME = 32


def _require_clip(clip: object) -> None:
    if not isinstance(clip, Clip):
        raise SynthkitError(f"only a Clip can be shown, not {type(clip).__name__}")


def _png(figure: "Figure") -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def plot_clip(clip: Clip) -> "Figure":
    """Draw a clip's spectrogram above one lane of labels for each class. `Clip.plot()` calls this.

    Args:
        clip: Any clip, rendered or made from your own audio.

    Returns:
        A matplotlib figure with two axes: the spectrogram, then the lanes. pyplot does not know of it.

    Raises:
        SynthkitError: If `clip` is not a `Clip`.

    Example:
        >>> clip = sk.Clip(np.zeros(8000), 8000, [sk.Event("dog", 0.2, 0.6)])
        >>> [label.get_text() for label in clip.plot().axes[1].get_yticklabels()]
        ['dog']
    """
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.figure import Figure

    _require_clip(clip)
    picture, lanes = Spectrogram(audible(clip), clip.sample_rate), lanes_of(boxes_of(clip))
    rows = max(sum(len(lane.rows) for lane in lanes), 1)
    heights = [_PICTURE_INCHES, min(rows * _ROW_INCHES, _MOST_ROW_INCHES)]
    figure = Figure(figsize=(10, sum(heights) + 0.9), layout="constrained")
    # A notebook draws figures by itself only once pyplot is in use, and pyplot would keep each one alive.
    vars(figure)["_repr_png_"] = partial(_png, figure)
    above, below = figure.subplots(2, sharex=True, height_ratios=heights)
    above.imshow(
        picture.levels,
        cmap=LinearSegmentedColormap.from_list("synthkit", _SHADES),
        vmin=picture.peak - RANGE,
        vmax=picture.peak,
        extent=(0, clip.duration, 0, 1),
        origin="upper",
        aspect="auto",
    )
    above.set_yticks([height for height, _ in picture.ticks], [text for _, text in picture.ticks])
    above.tick_params(bottom=False)
    title = ", ".join(filter(None, [clip.plan.id if clip.plan else None, clip.scene]))
    above.set_title(title, loc="left", parse_math=False)

    row, middles = 0, []
    for lane in lanes:
        middles.append(row + (len(lane.rows) - 1) / 2)
        for boxes in lane.rows:
            for box in boxes:
                event, fill = box.event, 0 if box.flaw else 0.25 + 0.75 * box.event.weight
                colours = {"facecolor": (lane.colour, fill), "edgecolor": lane.colour}
                below.barh(row, event.offset - event.onset, 0.7, event.onset, **colours)
                for _, azimuth in islice(direction_facts(event.direction), 1):
                    below.text(event.onset, row, f" {azimuth}", va="center_baseline", size=7, clip_on=True)
            row += 1
    for onset, offset in clip.unreviewed:
        below.axvspan(onset, offset, fill=False, hatch="///", edgecolor="0.7", linewidth=0)
    below.set_yticks(middles, [lane.label[:_LONGEST_NAME] for lane in lanes], parse_math=False)
    below.set(xlim=(0, clip.duration), ylim=(rows - 0.5, -0.5), xlabel="Time (s)", axisbelow=True)
    below.grid(axis="x", color="0.9")
    below.tick_params(left=False)
    below.spines[["top", "right", "left"]].set_visible(False)
    return figure


_LONGEST: Seconds = 300
"""The audio is saved with the notebook."""


def clip_html(clip: Clip) -> str:
    """Make the player with which a notebook shows a clip.

    The spectrogram has a mel scale, and covers the 70 dB below its peak. Playback is scaled to a peak near -3 dBFS,
    by a gain that the player shows. The audio is MP3 at up to 48 kHz, and more than two channels are mixed down.
    Clicking a label plays from 0.15 s before it. Overlapping labels are stacked, and rows after the tenth are
    folded.

    The pages use the same player. There, a clip before and after augmentation has one gain and one colour scale, so
    that a change of level can be heard and seen.

    Args:
        clip: Any clip. Only its first 300 seconds are shown.

    Returns:
        HTML with the audio inside. It is an `<iframe>`, so that its styles and the notebook's stay apart.

    Raises:
        SynthkitError: If `clip` is not a `Clip`.

    Example:
        >>> sk.Clip(np.zeros(8000), 8000)._repr_html_().startswith("<iframe")
        True
    """
    _require_clip(clip)
    tags = [*setting_of(clip), f"{clip.sample_rate / 1000:g} kHz"]
    if clip.channels > 1:
        tags.append(f"{clip.channels} channels")
    player = Player(clip.plan.id if clip.plan else "Clip", clip, _LONGEST, tags).encode()
    # Where a notebook lets it, the page then fits the frame to itself.
    height = 300 + 22 * sum(len(lane.rows) for lane in player.groups[""]) + 84 * bool(clip.array)
    page = escape(render("clip.html", player=player))
    return f'<iframe title="Clip" style="width:100%;height:{height}px;border:0" srcdoc="{page}"></iframe>'
