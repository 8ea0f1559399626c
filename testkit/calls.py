"""Whether labels follow a call, and not the ambience that was recorded with it."""

from collections import Counter

import numpy as np

from .workshop import WARPED, bank, rendered, runs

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
    """Label edges against the true ones, and excerpts against their calls, for `files` mixtures."""
    rng = np.random.default_rng(seed)
    mixtures = [calls_over(ambiences[at % len(ambiences)], rate, rng, in_band) for at in range(files)]
    return _judged(folder, [(audio, spans, spans) for audio, spans, _ in mixtures], rate, rng)


def recorded_call_truth(folder, calls, ambiences, rate, seed=0):
    """The same for the recordings among `calls` that are clean, each 15 to 35 dB above an ambience.

    Such a call dies away into the ambience. So an edge is right if it lies between where the clean call is 15 dB above
    the ambience and where it is 40 dB under its own peak.
    """
    rng, mixtures = np.random.default_rng(seed), []
    for number, clean in enumerate(calls * 3):
        behind, clean = ambiences[number % len(ambiences)][: 9 * rate], np.r_[np.zeros(2 * rate), clean]
        clean = np.pad(clean, (0, 9 * rate - len(clean)))
        power = np.mean(clean.reshape(-1, rate // 100) ** 2, axis=1)
        if np.mean(power[200:700] > power.max() * 1e-4) > 0.7:
            continue
        level = power[power > power.max() * 0.01].mean() / 10 ** rng.uniform(1.5, 3.5)
        sure, possible = (_spans(power > least) for least in (level * 10**1.5, power.max() * 1e-4))
        mixtures.append((clean + behind * level**0.5 / behind.std(), sure, possible))
    return _judged(folder, mixtures, rate, rng)


def _spans(sounding):
    """Pauses under 0.2 s are closed."""
    edges = runs(sounding) / 100
    apart = edges[1:, 0] - edges[:-1, 1] >= 0.2
    return np.c_[edges[np.r_[True, apart], 0], edges[np.r_[apart, True], 1]]


def _judged(folder, mixtures, rate, rng):
    """Each mixture is its audio, the spans that must have a label, and those that may.

    Each has a label to itself, so nothing is learnt from its neighbours.
    """
    sounds, total = (
        bank(folder, rate, {str(at): audio for at, (audio, _, _) in enumerate(mixtures)}),
        Counter(),
    )
    for at, (_, sure, possible) in enumerate(mixtures):
        alone, sure, possible = sounds | {"include": str(at)}, np.array(sure), np.array(possible)
        clip = rendered(
            alone, {"events": WARPED | {"onset": 0}}, rate=rate, duration=24, seed=int(rng.integers(1e9))
        )[0]
        stretch = clip.plan.events[0].stretch
        found = np.array([(label.onset, label.offset) for label in clip.events]).reshape(-1, 2) / stretch
        for onset, offset in sure:
            first, last = next((span for span in possible if span[0] <= onset < span[1]), (onset, offset))
            own = found[(found[:, 0] < offset) & (onset < found[:, 1])]
            total["edges"] += 2
            if len(own):
                total["near"] += int(first - 0.05 / stretch <= own[0, 0] <= onset + 0.05 / stretch)
                total["near"] += int(offset - 0.05 / stretch <= own[-1, 1] <= last + 0.05 / stretch)
        excerpts = rendered(alone, {"events": {"duration": {"uniform": [0.5, 4]}}}, rate=rate, seed=at)
        events = [excerpts.plan(index).events[0] for index in range(10)]
        taken = [(event.source_time, event.source_time + event.source_duration) for event in events]
        for count, astray, spans in (("labels", "false", found), ("excerpts", "empty", taken)):
            total[count] += len(spans)
            total[astray] += sum(
                not np.any((on < possible[:, 1]) & (possible[:, 0] < off)) for on, off in spans
            )
    return total
