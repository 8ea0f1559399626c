"""Whether labels follow a call, and not the ambience that was recorded with it."""

from collections import Counter

import numpy as np

from .workshop import bank, rendered

KINDS = ("tone", "chirp", "harmonics", "rasp", "burst")
_SLOPES = {"white": 0, "pink": 0.5, "brown": 1}


def coloured(colour, seconds, rate, rng):
    samples = round(seconds * rate)
    frequencies = np.fft.rfftfreq(samples, 1 / rate)
    gains = np.maximum(frequencies, 20) ** -_SLOPES[colour] * (frequencies > 10)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=samples)) * gains, samples)
    return noise * 0.01 / noise.std()


def _within(audio, rate, band):
    frequencies = np.fft.rfftfreq(len(audio), 1 / rate)
    return np.fft.irfft(
        np.fft.rfft(audio) * ((frequencies >= band[0]) & (frequencies <= band[1])), len(audio)
    )


def call(kind, seconds, rate, rng):
    """A sound with edges of 5 ms, and its band, which is a third of an octave at least."""
    time = np.arange(round(seconds * rate)) / rate
    low = np.exp(rng.uniform(np.log(250), np.log(0.18 * rate)))
    if kind == "tone":
        sound, band = np.sin(2 * np.pi * low * time), (low / 1.12, low * 1.12)
    elif kind == "chirp":
        sound, band = np.sin(2 * np.pi * low * (time + 0.3 * time**2 / seconds)), (low, low * 1.6)
    elif kind == "harmonics":
        phase = np.pi * low * (time + 0.001 * np.sin(2 * np.pi * 6 * time))
        sound, band = sum(np.sin(n * phase) / n for n in range(1, 5)), (low / 2.2, low * 2.2)
    else:
        band = (low, 2 * low) if kind == "rasp" else (100, 0.4 * rate)
        sound = _within(rng.normal(size=len(time)), rate, band)
    return sound * np.minimum(np.minimum(time, seconds - time) / 0.005, 1), band


def calls_over(ambience, rate, rng, in_band):
    """One to three calls of one kind in 5 to 19 s of an ambience; their spans; and their kind.

    Each is 15 dB above the ambience or, for half of the files, up to 35 dB. With `in_band`, only the ambience
    in the call's own band counts, so the call may be far weaker than the ambience as a whole.
    """
    samples = min(int(rng.choice([5, 8, 12, 18])) * rate, len(ambience) // rate * rate)
    start = rng.integers(len(ambience) - samples + 1)
    behind = ambience[start : start + samples].astype(float)
    audio, spans, count = behind.copy(), [], rng.integers(1, 4)
    kind, extra, slot = KINDS[rng.integers(len(KINDS))], rng.choice([0, 20]), samples / rate / count
    for number in range(count):
        seconds = np.exp(rng.uniform(np.log(0.1), np.log(min(3, slot - 0.6))))
        sound, band = call(kind, seconds, rate, rng)
        level = (_within(behind, rate, band) if in_band else behind).std()
        first = round((number * slot + rng.uniform(0.2, slot - seconds - 0.2)) * rate)
        gain = 10 ** ((15 + extra * rng.random()) / 20) * level / sound.std()
        audio[first : first + len(sound)] += gain * sound
        spans.append((first / rate, (first + len(sound)) / rate))
    return audio * 0.5 / np.abs(audio).max(), spans, kind


def call_truth(folder, ambiences, rate, files, in_band, seed=0):
    """Label edges against the true ones, and excerpts against their calls, for `files` mixtures.

    `ambiences` are at `rate`. Each mixture has a label to itself, so nothing is learnt from its neighbours.
    """
    rng, sounds, truth = np.random.default_rng(seed), {}, {}
    for number in range(files):
        name = f"call{number}"
        sounds[name], truth[name], _ = calls_over(ambiences[number % len(ambiences)], rate, rng, in_band)
    sounds, total = bank(folder, rate, sounds), Counter()
    for name, spans in truth.items():
        pool = {
            "labels": [name],
            "onset": 0,
            "stretch": {"uniform": [0.8, 1.2]},
            "pitch": {"uniform": [-3, 3]},
        }
        clip = rendered(sounds, {"events": pool}, rate=rate, duration=24, seed=int(rng.integers(2**31)))[0]
        true = np.array(spans) * clip.plan.events[0].stretch
        found = np.array([(label.onset, label.offset) for label in clip.events])
        total["edges"] += true.size
        total["near"] += np.count_nonzero(np.abs(found[:, None] - true).min(axis=0) <= 0.05)
        total["labels"] += len(found)
        total["false"] += sum(not np.any((on < true[:, 1]) & (true[:, 0] < off)) for on, off in found)
        excerpts = rendered(
            sounds, {"events": {"labels": [name], "duration": {"uniform": [0.5, 4]}}}, rate=rate
        )
        for event in (excerpts.plan(index).events[0] for index in range(10)):
            start, end = event.source_time, event.source_time + event.source_duration
            total["excerpts"] += 1
            total["empty"] += not any(onset < end and start < offset for onset, offset in spans)
    return total
