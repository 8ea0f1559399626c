"""Mixtures in which the clean event is known, and what isolation makes of them."""

from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from testkit.workshop import foreground, rendered

_AROUND = 1.5
"""Seconds of ambience on each side of an event."""


def si_sdr(estimate, clean):
    """In decibels (Le Roux et al., 2019)."""
    target = clean * (estimate @ clean) / (clean @ clean)
    return 10 * np.log10((target @ target) / np.square(estimate - target).sum())


def band_of(sound, rate):
    """The frequencies that hold the middle 90% of a sound's energy; at least a third of an octave."""
    power = np.abs(np.fft.rfft(sound, size := max(len(sound), 4096))) ** 2
    low, high = np.searchsorted(power.cumsum() / power.sum(), [0.05, 0.95]) * rate / size
    centre = np.sqrt(low * high)
    return min(low, centre * 2 ** (-1 / 6)), max(high, centre * 2 ** (1 / 6))


def band_snr(sound, ambience, rate, band=None):
    """In decibels, within the sound's own band."""
    low, high = band or band_of(sound, rate)
    powers = []
    for hertz, density in (
        signal.periodogram(sound, rate, nfft=max(len(sound), 4096), detrend=False),
        signal.welch(ambience, rate, nperseg=min(2048, len(ambience)), nfft=16384, detrend=False),
    ):
        powers.append(density[(hertz >= low) & (hertz <= high)].sum() * hertz[1])
    return 10 * np.log10(powers[0] / powers[1])


def mixture(sound, ambience, rate, snr, rng, around=_AROUND):
    """A recording with the sound in its middle at an SNR in its band, where the sound starts, and the scaled sound."""
    start = round(around * rate)
    length = len(sound) + 2 * start
    behind = ambience[(first := int(rng.integers(len(ambience) - length + 1))) : first + length]
    behind = behind * 0.003 / behind.std()
    clean = sound * 10 ** ((snr - band_snr(sound, behind, rate)) / 20)
    return behind + np.pad(clean, start), start, clean


def annotated(folder, rate, recordings):
    """A bank of recordings, each given as its audio and its labels: a name, a first sample and an end."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, (audio, labels) in enumerate(recordings):
        soundfile.write(Path(folder, f"{number}.wav"), audio, rate, subtype="FLOAT")
        rows = (f"{start / rate:.9f}\t{end / rate:.9f}\t{name}\n" for name, start, end in labels)
        Path(folder, f"{number}.txt").write_text("".join(rows))
    return {"path": str(folder), "annotations": str(folder), "split": "shared", "reviewed": "all"}


def lifted(folder, rate, mixtures):
    """For each mixture, the stem that a pool with `isolate` makes of its event. Its level is arbitrary."""
    recordings = [(audio, [("event", start, start + len(clean))]) for audio, start, clean in mixtures]
    pool = {"isolate": True, "coverage": "even", "fade": 0, "pin": "start", "whole": True}
    duration = max(len(clean) for _, _, clean in mixtures) / rate + 0.5
    bank = annotated(folder, rate, recordings)
    stems = {}
    for clip in rendered(bank, {"events": pool}, rate=rate, duration=duration, clips=len(mixtures)):
        for event, audio, _ in foreground(clip):
            stems[int(Path(event.source.file).stem)] = audio[0]
    return [stems[number][: len(clean)] for number, (_, _, clean) in enumerate(mixtures)]


def gains(mixtures, stems):
    """The SI-SDR of each event before isolation and after it."""
    return np.array(
        [
            (si_sdr(audio[start : start + len(clean)], clean), si_sdr(stem, clean))
            for (audio, start, clean), stem in zip(mixtures, stems, strict=True)
        ]
    )


def _level(part, stem, clean):
    """Decibels by which a part of the clean sound has changed, beside the whole of it."""
    return 20 * np.log10(max((stem @ part) / (part @ part) / ((stem @ clean) / (clean @ clean)), 1e-3))


def harmonics(folder, ambiences, rate, snr, rng):
    """The change in level of a faint third harmonic, which has this SNR in its own band, under a call 25 dB louder."""
    mixtures, parts = [], []
    for ambience in ambiences:
        time = np.arange(samples := round(rng.uniform(0.1, 0.4) * rate)) / rate
        phase = (
            2 * np.pi * rate * rng.uniform(0.03, 0.1) * (time + rng.uniform(-0.1, 0.1) * time**2 / time[-1])
        )
        shape = signal.windows.tukey(samples, 0.2)
        audio, start, faint = mixture(np.sin(3 * phase) * shape, ambience, rate, snr, rng)
        loud = np.sin(phase) * shape * np.abs(faint).max() * 10 ** (25 / 20)
        mixtures.append((audio + np.pad(loud, start), start, faint + loud))
        parts.append(faint)
    stems = lifted(folder, rate, mixtures)
    return np.array([_level(p, s, m[2]) for p, s, m in zip(parts, stems, mixtures, strict=True)])


def attacks(folder, ambiences, rate, snr, rng):
    """For knocks: the change in level of the first 2 ms, and the power of the 10 ms before them over theirs."""
    mixtures, before, attack = [], round(0.05 * rate), round(0.002 * rate)
    for ambience in ambiences:
        time = np.arange(round(0.15 * rate)) / rate
        ring = np.sin(2 * np.pi * rate * rng.uniform(0.02, 0.1) * time) * np.exp(-time / 0.03)
        knock = ring + rng.normal(size=len(time)) * np.exp(-time / 0.004)
        mixtures.append(mixture(np.pad(knock, (before, 0)), ambience, rate, snr, rng))
    found = []
    for stem, (_, _, clean) in zip(lifted(folder, rate, mixtures), mixtures, strict=True):
        first = clean * (np.arange(len(clean)) < before + attack)
        early, own = stem[before - 5 * attack : before], stem[before : before + attack]
        found.append((_level(first, stem, clean), 10 * np.log10(np.mean(early**2) / np.mean(own**2))))
    return np.array(found)
