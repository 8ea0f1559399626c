"""Each transform beside its twin in audiomentations, on ESC-10's sounds laid end to end.

Our clips also carry a label every two seconds, which we keep true, except in the case `unlabelled`.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

import synthkit as sk
from speed.bench import Bench
from speed.figures import ANY_PEER, Figure
from synthkit import augment as a
from synthkit.banks.listing import audio_files
from synthkit.formats.audio import read_span
from synthkit.rooms.statistical import statistical_response
from testkit.data import real_data
from testkit.timing import median_seconds

RATE, NOISE_SECONDS, WARM_UP = 16000, 60, 100


def twins(work: Path, seconds: float) -> list[tuple[a.Transform, str, dict]]:
    rooms, noises = str(work / "rooms"), str(work / "noises")
    return [
        (a.PitchShift(semitones=(-4, 4)), "PitchShift", {}),
        (a.TimeStretch(factor=(0.8, 1.25)), "TimeStretch", {"leave_length_unchanged": False}),
        (a.Reverb(bank=rooms), "ApplyImpulseResponse", {"ir_path": rooms}),
        (a.RecordedNoise(bank=noises), "AddBackgroundNoise", {"sounds_path": noises}),
        (a.Noise(), "AddGaussianSNR", {}),
        (a.Noise(colour="pink"), "AddColorNoise", {}),
        (a.Speed(), "Resample", {"min_sample_rate": 14400, "max_sample_rate": 17600}),
        (a.Shift(seconds=(-seconds / 2, seconds / 2)), "Shift", {}),
        (a.Crop(duration=seconds / 2), "AdjustDuration", {"duration_seconds": seconds / 2}),
        (a.Pad(duration=seconds * 1.5), "AdjustDuration", {"duration_seconds": seconds * 1.5}),
        (a.Silence(duration=(0.01 * seconds, 0.2 * seconds)), "TimeMask", {}),
        (a.Gain(), "Gain", {}),
        (a.Compress(), "Limiter", {}),
        (a.Clipping(), "ClippingDistortion", {}),
        (a.Clipping(soft=True), "TanhDistortion", {}),
        (a.LowPass(), "LowPassFilter", {}),
        (a.HighPass(), "HighPassFilter", {}),
        (a.BandPass(low=(100, 500), high=(2000, 6000)), "BandPassFilter", {}),
        (a.BandStop(low=(500, 900), high=(1000, 2000)), "BandStopFilter", {}),
        (a.LowShelf(), "LowShelfFilter", {}),
        (a.HighShelf(), "HighShelfFilter", {}),
        (a.Peak(), "PeakingFilter", {}),
        (a.Equalizer(), "SevenBandParametricEQ", {}),
    ]


def _sounds(folder: Path, seconds: int, rng: np.random.Generator) -> np.ndarray:
    files = itertools.cycle(rng.permutation(audio_files(folder)))
    sounds = np.concatenate([read_span(folder / next(files), 0, 2, RATE, 1)[0] for _ in range(seconds // 2)])
    return sounds + 1e-4 * rng.standard_normal(len(sounds), np.float32)


def _transforms(bench: Bench, seconds: int, labelled: bool = True) -> Iterator[Figure]:
    if seconds > NOISE_SECONDS:
        seconds = bench.size(seconds)
    rng, budget = np.random.default_rng(0), 0.005 if bench.quick else 0.02
    sounds = _sounds(real_data("esc10"), max(seconds, NOISE_SECONDS), rng)
    events = [sk.Event("sound", onset + 0.2, onset + 0.9) for onset in range(0, seconds, 2)]
    clip = sk.Clip(sounds[: seconds * RATE], RATE, events * labelled)
    response, noise = statistical_response(0.5, 5, 0, RATE, 1)[0], sounds[-NOISE_SECONDS * RATE :]
    column = f"{seconds} s" + ", no labels" * (not labelled)
    with bench.scratch() as work:
        for name, audio in (("rooms", response), ("noises", noise)):
            (work / name).mkdir()
            soundfile.write(work / name / "0.wav", audio / 2, RATE)
        np.save(work / "audio.npy", clip.audio[0])
        job = {"audio": str(work / "audio.npy"), "sample_rate": RATE, "budget": budget}
        for transform, twin, settings in twins(work, seconds):
            theirs = bench.peer("audiomentations_peer.py").ask(job | {"name": twin, "settings": settings})
            # Only some draws reach the code that follows labels by band, which is compiled on first use.
            for _ in range(max(WARM_UP // seconds, 1)):
                transform(clip, rng)
            ours = median_seconds(partial(transform, clip, rng), budget)
            yield Figure(f"`{transform.name}`", column, ours, twin, theirs, ANY_PEER)


CASES = {f"{seconds}s": partial(_transforms, seconds=seconds) for seconds in (1, 10, 600)}
CASES["unlabelled"] = partial(_transforms, seconds=10, labelled=False)
