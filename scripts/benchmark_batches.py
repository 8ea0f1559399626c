"""Time transforms in other people's loops: arrays beside clips, and batches beside torch-audiomentations.

pip install --no-deps --target PEER torch-audiomentations==0.12.0 julius torch-pitch-shift primePy
PYTHONPATH=PEER python scripts/benchmark_batches.py [arrays] [batches] [--device cuda] [--budget SECONDS]

The two sides take turns. On a CPU they have one thread, and their processor time is counted.
"""

import argparse
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import soundfile
import torch
from numpy.random import default_rng

import synthkit as sk
from synthkit import augment as a
from synthkit.augment import randomness
from synthkit.datasets import frame_targets
from synthkit.learn import WaveformAugment
from synthkit.rooms.statistical import statistical_response

RATE, HOP, BATCH, CLASSES = 16000, 0.064, 32, [str(number) for number in range(10)]


def example(seconds, rng):
    """Noise, with a louder burst and its label every two seconds."""
    audio, events = 0.01 * rng.standard_normal(seconds * RATE, np.float32), []
    for start in range(0, seconds, 2):
        events.append(sk.Event(str(rng.integers(10)), start + 0.2, start + 0.9))
        audio[int((start + 0.2) * RATE) : int((start + 0.9) * RATE)] *= 10
    return audio, events, frame_targets(events, CLASSES, seconds, HOP)


def in_turns(calls, budget, clock=time.process_time, repeats=1):
    """The seconds of each call in each round."""
    times = [[] for _ in calls]
    while len(times[0]) < 4 or sum(sum(own[1:]) for own in times) * repeats < budget:
        for call, own in zip(calls, times, strict=True):
            start = clock()
            for _ in range(repeats):
                call()
            own.append((clock() - start) / repeats)
    return np.array(times)[:, 1:]


def arrays(options):
    rng = np.random.default_rng(0)
    forms = ["`Clip` (µs)", "Building the `Clip`", "Array", "Tensor", "`events=`", "`targets=`"]
    print(f"| Step | Audio | {' | '.join(forms)} |\n|{'---|' * (len(forms) + 2)}")
    for step in (a.Gain(), a.Shift(), a.LowPass(), a.PitchShift()):
        for seconds in (1, 10):
            audio, events, targets = example(seconds, rng)
            spans, bare = [(e.label, e.onset, e.offset) for e in events], sk.Clip(audio, RATE)
            clip, tensor = sk.Clip(audio, RATE, events), torch.from_numpy(audio)
            # Both sides of a pair make the same draws.
            same = [
                (bare, audio, {}),
                (bare, tensor, {}),
                (clip, audio, {"events": spans}),
                (clip, audio, {"targets": targets, "hop": HOP}),
            ]
            pairs = [
                (
                    partial(step, whole, default_rng(0)),
                    partial(step, samples, default_rng(0), sample_rate=RATE, **labels),
                )
                for whole, samples, labels in same
            ]
            building = partial(
                lambda x, spans: sk.Clip(x, RATE, [sk.Event(*span) for span in spans]), audio, spans
            )
            built = np.median(in_turns([building], options.budget / 10, repeats=10))
            times = [in_turns(pair, options.budget / 2, repeats=2) for pair in pairs]
            extras = " | ".join(
                f"{1e6 * extra:+.0f}" for extra in (built, *(np.median(new - old) for old, new in times))
            )
            print(
                f"| `{step.name}` | {seconds} s | {1e6 * np.median(times[2][0]):.0f} | {extras} |", flush=True
            )
    seeding = np.median(in_turns([randomness.default_rng], options.budget, repeats=10))
    print(f"\nLeaving `rng` out adds {1e6 * seeding:.0f} µs.\n")


def peer():
    """torch-audiomentations reads files with functions that torchaudio no longer has, so soundfile stands in."""

    def load(path, frame_offset, num_frames):
        audio, rate = soundfile.read(path, num_frames, frame_offset, dtype="float32", always_2d=True)
        return torch.from_numpy(audio.T), rate

    def info(path):
        return SimpleNamespace(
            num_frames=(found := soundfile.info(path)).frames, sample_rate=found.samplerate
        )

    sys.modules["torchaudio"] = MagicMock(load=load, info=info, __version__="2.8.0")
    sys.modules["torchaudio.transforms"] = MagicMock()
    import torch_audiomentations
    from torch_audiomentations.augmentations.mix import Mix

    return SimpleNamespace(**vars(torch_audiomentations), Mix=Mix)


def twins(folder, seconds):
    """Cutoffs are the peer's defaults, and ours have the same ranges."""
    them, rooms, noises = peer(), folder / "rooms", folder / "noises"
    return [
        (a.Gain(), them.Gain),
        (a.Shift(seconds=(-seconds / 2, seconds / 2)), them.Shift),
        (a.LowPass(cutoff=(150, 7500)), them.LowPassFilter),
        (a.HighPass(cutoff=(20, 2400)), them.HighPassFilter),
        (a.BandPass(low=(20, 1500), high=(1600, 7500)), them.BandPassFilter),
        (a.BandStop(low=(20, 1500), high=(1600, 7500)), them.BandStopFilter),
        (a.Noise(colour=["white", "pink", "brown", "blue", "violet"]), them.AddColoredNoise),
        (a.RecordedNoise(bank=noises), partial(them.AddBackgroundNoise, noises)),
        (a.Reverb(bank=rooms), partial(them.ApplyImpulseResponse, rooms)),
        (a.BlockMix(), them.Mix),
        (a.Mixup(), them.Mix),
    ]


def batches(options):
    def finished():
        torch.accelerator.synchronize()
        return time.perf_counter()

    rng, clock = np.random.default_rng(0), time.process_time if options.device == "cpu" else finished
    print("| Step | Against | Items | Audio alone | With targets |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        response = statistical_response(0.5, 5, 0, RATE, 1)[0]
        for name, audio in (("rooms", response / 2), ("noises", 0.1 * rng.standard_normal(60 * RATE))):
            Path(folder, name).mkdir()
            soundfile.write(Path(folder, name, "0.wav"), audio, RATE)
        for seconds in options.seconds:
            audio, _, targets = zip(*(example(seconds, rng) for _ in range(BATCH)), strict=True)
            audio, targets = (
                torch.tensor(np.stack(audio))[:, None].to(options.device),
                torch.tensor(np.stack(targets)),
            )
            for step, twin in twins(Path(folder), seconds):
                if options.steps and step.name not in options.steps:
                    continue
                ours = WaveformAugment(step.model_copy(update={"p": options.p}), RATE, hop=HOP)
                theirs = twin(p=options.p, sample_rate=RATE, target_rate=1 / HOP, output_type="dict")
                pairs = [(partial(ours, audio), partial(theirs, audio))]
                # Its shift fails on targets, so there it is timed without them.
                given = targets[:, None].to(options.device) if step.name != "shift" else None
                pairs.append((partial(ours, audio, targets), partial(theirs, audio, targets=given)))
                times = [np.median(in_turns(pair, options.budget, clock), axis=1) for pair in pairs]
                cells = " | ".join(
                    f"{1e3 * own:.3g} / {1e3 * its:.3g} ms = {its / own:.1f}x" for own, its in times
                )
                print(f"| `{step.name}` | {type(theirs).__name__} | {seconds} s | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["arrays", "batches"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each figure")
    parser.add_argument("--seconds", type=int, nargs="+", default=[1, 10], help="of each item in a batch")
    parser.add_argument("--steps", nargs="+", help="only these, in batches")
    parser.add_argument(
        "-p", type=float, default=1.0, help="the probability that an item of a batch is changed"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        {"arrays": arrays, "batches": batches}[part](arguments)
