"""SNR on the event itself: its power while it is labelled, over the background's power in the event's own band."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from synthkit.clip import Audio, to_samples
from synthkit.dsp.activity import active_spans, envelope, windowed_frames
from synthkit.plan import Band, Decibels, Seconds

Spectrum = NDArray[np.float64]
"""The power in each bin from 0 Hz to Nyquist's frequency. The bins add up to the mean square."""
Spans = list[tuple[int, int]]
"""Starts and ends, in samples."""

FRAME = 1024
"""In samples and not in seconds, so that it suits infrasound and ultrasound too."""
_MOST_FRAMES = 256
_OUTSIDE = 0.05
"""The share of an event's energy that lies under its band, and the share above. Raven calls this `BW 90%`."""
_NARROWEST = 2 ** (1 / 3)
_ACTIVE: Decibels = 30
_ROUNDING_NOISE = 2.0**-30 / 12
"""The power that rounding to 16 bits adds. No background counts as quieter than that."""


@lru_cache
def window(size: int) -> Audio:
    """Vorbis's window. Its squares add up to 1 at half overlap, and it keeps rumble out of the higher bins."""
    return np.asarray(np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2), np.float32)


def spectra(samples: Audio, starts: NDArray[np.int64], size: int) -> NDArray[np.complex64]:
    """A row for each windowed frame of one channel. There is silence outside the samples."""
    from scipy import fft

    rows: NDArray[np.complex64] = fft.rfft(windowed_frames(samples, starts, window(size)))
    return rows


def _energy(audio: Audio, starts: NDArray[np.int64], size: int) -> Spectrum:
    """Summed over the frames, and averaged over the channels."""
    energy = np.zeros(size + 2)
    for channel in audio:
        for first in range(0, len(starts), _MOST_FRAMES):
            parts = spectra(channel, starts[first : first + _MOST_FRAMES], size).view(np.float32)
            energy += np.einsum("ij,ij->j", parts, parts)
    energy[[0, -2]] /= 2
    return (energy[::2] + energy[1::2]) * (2 / size / len(audio))


def frames_within(spans: Spans, size: int, hop: int, most: int) -> NDArray[np.int64]:
    """The starts of at most so many frames that lie wholly in the spans."""
    starts = np.concatenate([np.arange(0), *(np.arange(a, b - size + 1, hop) for a, b in spans)])
    return starts[np.linspace(0, len(starts) - 1, most).astype(int)] if len(starts) > most else starts


def background_spectrum(audio: Audio) -> Spectrum:
    size = min(FRAME, max(audio.shape[1] // 2 * 2, 2))
    starts = frames_within([(0, max(audio.shape[1], size))], size, size, _MOST_FRAMES)
    return _energy(audio, starts, size) / (len(starts) * size / 2)


def event_spectrum(audio: Audio, sample_rate: int, labels: Iterable[tuple[Seconds, Seconds]]) -> Spectrum:
    """Over the time that the labels cover. An event with no label is measured where it sounds."""
    times = sorted(labels) or active_spans(envelope(np.ascontiguousarray(audio), sample_rate), _ACTIVE, 0)
    parts, done = [audio[:, :0]], 0
    for onset, offset in times:
        end = max(to_samples(offset, sample_rate), done)
        parts.append(audio[:, max(to_samples(onset, sample_rate), done) : end])
        done = end
    labelled = np.concatenate(parts, axis=1)
    samples = labelled.shape[1]
    return _energy(labelled, np.arange(-FRAME // 2, samples, FRAME // 2), FRAME) / max(samples, 1)


def _cumulative(spectrum: Spectrum, sample_rate: int) -> tuple[Spectrum, Spectrum]:
    """The edges of the bins in hertz, and the power under each."""
    edges = (np.arange(len(spectrum) + 1) - 0.5) * (sample_rate / 2 / (len(spectrum) - 1))
    edges[0], edges[-1] = 0, sample_rate / 2
    return edges, np.concatenate([[0], spectrum.cumsum()])


def own_band(spectrum: Spectrum, sample_rate: int) -> Band:
    """The frequencies that hold the middle 90% of the energy, widened to a third of an octave if need be."""
    edges, under = _cumulative(spectrum, sample_rate)
    low, high = np.interp([_OUTSIDE * under[-1], (1 - _OUTSIDE) * under[-1]], under, edges).tolist()
    centre, half = math.sqrt(low * high), math.sqrt(_NARROWEST)
    return min(low, centre / half), min(max(high, centre * half), sample_rate / 2)


def power_within(spectrum: Spectrum, sample_rate: int, band: Band) -> float:
    low, high = np.interp(band, *_cumulative(spectrum, sample_rate)).tolist()
    return float(high - low)


def band_ratio(event: Spectrum, background: Spectrum, sample_rate: int, band: Band | None = None) -> float:
    """The event's power over the background's, within `band` or else the event's own. 0 if it has none there."""
    band = band or own_band(event, sample_rate)
    least = _ROUNDING_NOISE * max((band[1] - band[0]) / (sample_rate / 2), 1 / FRAME)
    return power_within(event, sample_rate, band) / max(power_within(background, sample_rate, band), least)
