"""From measurements of the user's events to the numbers of a recipe."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthkit.banks.listing import by_key
from synthkit.banks.sources import Source
from synthkit.clip import to_samples
from synthkit.datasets.event_statistics import EventStatistics, MeasuredEvent
from synthkit.dsp.activity import FRAME_RATE
from synthkit.dsp.band_snr import event_spectrum, own_band
from synthkit.plan import Band, Decibels, Hertz, Seconds

USUAL_FRAME: Seconds = 0.08
USUAL_RATE, ULTRASONIC_RATE = 22050, 96_000
_RATES = (4000, 8000, 16_000, USUAL_RATE, 32_000, 44_100, 48_000, ULTRASONIC_RATE, 192_000, 256_000, 384_000)
_FINEST_FRAME: Seconds = 0.002
_FRAMES_AN_EVENT = 3
_FRAMES = (125, 250)
"""Output frames in a clip, at the least and at the most. So a training step costs about the same for any data."""
_LONGEST_CLIP: Seconds = 60
_USUAL_WINDOW: Seconds = 0.046
_CYCLES = 8
"""Of the middle class, in a window."""
_BROAD = 2 ** (2 / 3)
"""As a ratio of frequencies: twice the octaves of the narrowest band that is measured."""
_SOURCES_A_CLASS = 8


@dataclass(frozen=True)
class Fit:
    """What suits the events."""

    length: Seconds
    """Of the middle event."""
    frame: Seconds
    """The model's output frame."""
    clip: Seconds
    rate: int
    """The model's sample rate."""
    low: Hertz
    """Where the features begin."""
    centre: Hertz
    """Of the middle class's band."""
    count: int = 4
    """The most events in a clip."""
    snr: tuple[Decibels, Decibels] = (3, 24)
    pitch: float = 1
    """Semitones, each way."""
    stretch: float = 0.1
    """As a share of the length, each way."""
    phrase_gap: Seconds = 0.5
    turn_gap: Seconds | None = None
    """The shortest usual pause, if the classes take turns and never sound together."""
    is_broadband: bool = False
    """Whether every class is too wide for a mask of a few bands to hide it."""

    @property
    def window(self) -> Seconds:
        """Of the spectrum: about a frame, but long enough to resolve a low sound."""
        usual = max(_USUAL_WINDOW * self.frame / USUAL_FRAME, min(self.frame, _USUAL_WINDOW / 2))
        return rounded(min(max(usual, _CYCLES / self.centre), 1))


def rounded(value: float) -> float:
    """To two significant digits, since nothing here is measured better."""
    return float(f"{value:.2g}")


def fit_files(sources: Sequence[Source], rate: int) -> Fit:
    """For sounds that each have a file of their own, which tell nothing of how events follow each other."""
    by_class = by_key((source.label, source) for source in sources if len(source.sounds))
    samples = [own[:: math.ceil(len(own) / _SOURCES_A_CLASS)] for own in by_class.values()]
    lengths = [float(np.median([each.sounds[-1, 1] - each.sounds[0, 0] for each in own])) for own in samples]
    bands = [_middle(_band_of(source, rate) for source in own) for own in samples]
    length = float(np.median(lengths))
    # Their labels are measured in frames of 10 ms, so a finer output would learn nothing more.
    frame = rounded(min(max(length / _FRAMES_AN_EVENT, 1 / FRAME_RATE), USUAL_FRAME))
    return _with_bands(Fit(length, frame, _clip(frame, 0), rate, 0, 1000), bands)


def _band_of(source: Source, rate: int) -> Band:
    length = min(source.duration, 1.0)
    audio = source.read(source.excerpt_start(length, 0.5), max(to_samples(length, rate), 1), rate)
    spectrum = event_spectrum(audio, rate, [(0.0, length)])
    return own_band(spectrum, rate) if spectrum.any() else (0.0, rate / 2)


def fit_recordings(measured: EventStatistics, rate: int) -> Fit:
    """For annotated recordings."""
    lengths = [event.length for event in measured.events]
    length, gaps = float(np.median(lengths)), measured.gaps or [math.inf]
    alone = sum(count for (one, other), count in measured.together.items() if one == other)
    take_turns = measured.overlap_share < 0.02 and measured.together.total() - alone > alone / 4
    # A frame must also fit into the pauses, or neighbouring events run together.
    pause = _quantile(gaps, 0.25) / 2 if take_turns else _quantile(gaps, 0.5) / 3
    frame = max(min(length / _FRAMES_AN_EVENT, pause, USUAL_FRAME), length / 20)
    frame = rounded(min(max(frame, _FINEST_FRAME), _LONGEST_CLIP / _FRAMES[0]))
    clip = _clip(frame, _quantile(lengths, 0.9))
    classes = list(by_key((event.label, event) for event in measured.events).values())
    bands = [_middle(own) for events in classes if (own := [event.band for event in events if event.band])]
    fit = _with_bands(Fit(length, frame, clip, rate, 0, 1000), bands)
    if snrs := [event.snr for event in measured.events if event.snr is not None]:
        # Fainter copies of loud events teach the most. Under the ambience, a label would be on nothing.
        low = max(round(_quantile(snrs, 0.1)) - 9, 0)
        fit = replace(fit, snr=(low, min(max(round(_quantile(snrs, 0.9)), low + 18), 60)))
    density = 1 / (length + _quantile(gaps, 0.5)) if take_turns else 1.25 * measured.events_per_second
    return replace(
        fit,
        is_broadband=len(bands) == len(classes) and all(high > _BROAD * low for low, high in bands),
        count=min(max(math.ceil(density * clip), 6), 24),
        pitch=rounded(min(max(12 * _spread(classes, "frequency"), 0.5), 1)),
        stretch=rounded(min(max(_spread(classes, "length"), 0.1), 0.15)),
        phrase_gap=rounded(min(max(1.25 * _quantile(gaps, 0.9), 8 * frame), clip / 4)),
        turn_gap=rounded(min(_quantile(gaps, 0.1), length)) if take_turns else None,
    )


def _clip(frame: Seconds, long_event: Seconds) -> Seconds:
    seconds = min(max(_FRAMES[0] * frame, 1.5 * long_event), _FRAMES[1] * frame, _LONGEST_CLIP)
    return round(seconds) if seconds > 2 else rounded(seconds)


def _with_bands(fit: Fit, bands: Sequence[Band]) -> Fit:
    """Weak harmonics far from a class's band may be what tells it apart, so the features keep a wide margin."""
    if not bands:
        return replace(fit, rate=fit.rate if fit.rate > ULTRASONIC_RATE else min(fit.rate, USUAL_RATE))
    centres = [math.sqrt(max(low, 1) * high) for low, high in bands]
    needed = max(2 * max(centres), min(32 * max(high for _, high in bands), USUAL_RATE))
    rate = min(next((each for each in _RATES if each >= needed), fit.rate), fit.rate)
    rate = fit.rate if fit.rate > ULTRASONIC_RATE else rate
    low = rounded(min(low for low, _ in bands) / 3)
    return replace(fit, rate=rate, low=low if low > rate / 200 else 0, centre=float(np.median(centres)))


def _middle(bands: Iterable[Band]) -> Band:
    low, high = np.median(list(bands), axis=0).tolist()
    return low, high


def _quantile(values: Sequence[float], share: float) -> float:
    return float(np.quantile(values, share, method="nearest"))


def _spread(classes: Iterable[Sequence[MeasuredEvent]], name: str) -> float:
    """In octaves: how far an event of the middle class usually is from that class's median. Unknown is wide."""
    logs = (np.log2([value for event in events if (value := getattr(event, name))]) for events in classes)
    spreads = [np.median(np.abs(own - np.median(own))) for own in logs if len(own) > 1]
    return float(np.median(spreads)) if spreads else math.inf
