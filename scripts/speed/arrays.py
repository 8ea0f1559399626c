"""What the calls on arrays cost more than a call on a `Clip`, and the steps that join other libraries.

The audio is noise at 16 kHz, with a louder burst and its label every two seconds.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from unittest import mock

import numpy as np
from numpy.random import default_rng

import synthkit as sk
from speed.bench import Bench
from speed.figures import ANY_PEER, Figure, Target
from synthkit import augment as a
from synthkit.augment import randomness
from synthkit.datasets import frame_targets
from testkit.peer_tools import PEERS_PYTHON

RATE, HOP, CLASSES = 16000, 0.064, [str(number) for number in range(10)]
LENGTHS = (1, 10)
ARRAY_FORM = Target(20e-6, 20e-6)


def example(seconds: int, rng: np.random.Generator) -> tuple[np.ndarray, list[sk.Event], np.ndarray]:
    audio, events = 0.01 * rng.standard_normal(seconds * RATE, np.float32), []
    for start in range(0, seconds, 2):
        events.append(sk.Event(str(rng.integers(10)), start + 0.2, start + 0.9))
        audio[int((start + 0.2) * RATE) : int((start + 0.9) * RATE)] *= 10
    return audio, events, frame_targets(events, CLASSES, seconds, HOP)


def in_turns(
    bench: Bench, *calls: Callable[[], object], clock: Callable[[], float] = time.process_time
) -> np.ndarray:
    """The seconds of each call in each round, for as many rounds as fit a fraction of a second."""
    rounds: list[list[float]] = []
    budget, spent = 0.02 if bench.quick else 0.15, 0.0
    while len(rounds) < 4 - 2 * bench.quick or spent < budget:
        moments = [clock()]
        for call in calls:
            call()
            moments.append(clock())
        spent += (moments[-1] - moments[0]) * bool(rounds)
        rounds.append(np.diff(moments))
    return np.transpose(rounds[1:])


def medians(bench: Bench, *calls: Callable[[], object], **options: Callable[[], float]) -> Sequence[float]:
    return np.median(in_turns(bench, *calls, **options), axis=1).tolist()


def forms(bench: Bench) -> Iterator[Figure]:
    """Both sides of a pair make the same draws, and the figure is the median of their differences."""
    import torch

    for seconds in LENGTHS:
        audio, events, targets = example(seconds, default_rng(0))
        bare, clip = sk.Clip(audio, RATE), sk.Clip(audio, RATE, events)
        pairs = {
            "an array": (bare, audio, {}),
            "a tensor": (bare, torch.from_numpy(audio), {}),
            "`events=`": (clip, audio, {"events": [(e.label, e.onset, e.offset) for e in events]}),
            "`targets=`": (clip, audio, {"targets": targets, "hop": HOP}),
        }
        for step in a.Gain(), a.Shift(), a.LowPass(), a.PitchShift():
            for name, (whole, samples, labels) in pairs.items():
                old, new = in_turns(
                    bench,
                    partial(step, whole, default_rng(0)),
                    partial(step, samples, default_rng(0), sample_rate=RATE, **labels),
                )
                row = f"`{step.name}` with {name}, more than with a `Clip`"
                yield Figure(row, f"{seconds} s", float(np.median(new - old)), target=ARRAY_FORM)
        calls = {
            "Leaving `rng` out": randomness.default_rng,
            "Making a `Clip`": partial(sk.Clip, audio, RATE, events),
        }
        for rounding in "centres", "outwards":
            encode = partial(frame_targets, events, CLASSES, seconds, HOP, rounding=rounding)
            calls[f"`frame_targets` with the rounding `{rounding}`"] = encode
        for row, taken in zip(calls, medians(bench, *calls.values()), strict=True):
            yield Figure(row, f"{seconds} s", taken)


def effects(bench: Bench) -> Iterator[Figure]:
    """The peers run in this process. Their packages come after ours, so that only what we lack is theirs."""
    with mock.patch.object(sys, "path", [*sys.path, *map(str, PEERS_PYTHON.parents[1].glob("lib/*/site-*"))]):
        yield from _effects(bench)


def _effects(bench: Bench) -> Iterator[Figure]:
    """A named effect is timed beside the library's own call, so its ratio shows what the checks cost."""
    import audiomentations
    import pedalboard

    steps = {
        "`codec`: MP3": (a.Codec(format="mp3"), pedalboard.MP3Compressor(), ANY_PEER),
        "`codec`: GSM": (a.Codec(format="gsm"), pedalboard.GSMFullRateCompressor(), ANY_PEER),
        "`codec`: Opus": (a.Codec(format="opus"), None, None),
        "`codec`: Vorbis": (a.Codec(format="vorbis"), None, None),
        "`codec`: telephone": (a.Codec(format="telephone"), None, None),
        "`distance`": (a.Distance(), audiomentations.AirAbsorption(p=1), ANY_PEER),
        "`pedalboard`, with its checks": (a.Pedalboard("Chorus"), pedalboard.Chorus(), None),
        "`audiomentations`, with its checks": (
            a.Audiomentations("AddGaussianSNR"),
            audiomentations.AddGaussianSNR(p=1),
            None,
        ),
    }
    for seconds in LENGTHS:
        audio, events, _ = example(seconds, rng := default_rng(0))
        for row, (step, twin, target) in steps.items():
            calls = [partial(step, sk.Clip(audio, RATE, events), rng)]
            ours, *theirs = medians(bench, *calls, *[partial(twin, audio, RATE)] if twin else ())
            yield Figure(row, f"{seconds} s", ours, *(type(twin).__name__, *theirs, target) if twin else ())


CASES = {"forms": forms, "effects": effects}
