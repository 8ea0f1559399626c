"""Batches of 32 waveforms beside torch-audiomentations, and batches of features. A GPU is timed too, if any."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import soundfile

from speed.arrays import HOP, LENGTHS, RATE, example, medians
from speed.bench import Bench
from speed.figures import ANY_PEER, Figure
from synthkit import augment as a
from synthkit.rooms.statistical import statistical_response
from testkit.data import MissingDataError
from testkit.peer_tools import PEERS_PYTHON

BATCH = 32
TORCH_PEERS = PEERS_PYTHON.parents[1] / "torch"
"""They run in this process, on our own PyTorch."""


@cache
def _peer() -> SimpleNamespace:
    """torch-audiomentations reads files with functions that torchaudio no longer has, so soundfile stands in."""
    import torch

    def load(path: Path, frame_offset: int, num_frames: int) -> tuple[torch.Tensor, int]:
        audio, rate = soundfile.read(path, num_frames, frame_offset, dtype="float32", always_2d=True)
        return torch.from_numpy(audio.T), rate

    def info(path: Path) -> SimpleNamespace:
        found = soundfile.info(path)
        return SimpleNamespace(num_frames=found.frames, sample_rate=found.samplerate)

    if not TORCH_PEERS.exists():
        raise MissingDataError("needs torch-audiomentations; run scripts/peers")
    stand_in = mock.MagicMock(load=load, info=info, __version__="2.8.0")
    sys.modules.update(dict.fromkeys(names := ("torchaudio", "torchaudio.transforms"), stand_in))
    with mock.patch.object(sys, "path", [*sys.path, str(TORCH_PEERS)]):
        import torch_audiomentations
        from torch_audiomentations.augmentations.mix import Mix
    for name in names:
        del sys.modules[name]
    return SimpleNamespace(**vars(torch_audiomentations), Mix=Mix)


def _twins(folder: Path, seconds: int) -> list[tuple[a.Transform, Callable]]:
    """Cutoffs are the peer's defaults, and ours have the same ranges."""
    them, rooms, noises = _peer(), folder / "rooms", folder / "noises"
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


def _batches() -> Iterator[tuple]:
    """For each device and length: the seconds, a column's name, a clock, the audio there, and its targets."""
    import torch

    def finished() -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    rng = np.random.default_rng(0)
    for seconds in LENGTHS:
        audio, _, targets = zip(*(example(seconds, rng) for _ in range(BATCH)), strict=True)
        audio, targets = torch.tensor(np.stack(audio))[:, None], torch.tensor(np.stack(targets))
        yield seconds, f"{seconds} s", time.process_time, audio, targets
        if torch.cuda.is_available():
            yield seconds, f"{seconds} s on a GPU", finished, audio.cuda(), targets


def waveforms(bench: Bench) -> Iterator[Figure]:
    """Both sides move targets, but for the peer's shift, which fails on them."""
    from synthkit.learn import WaveformAugment

    noise = 0.1 * np.random.default_rng(0).standard_normal(60 * RATE)
    with bench.scratch() as folder, warnings.catch_warnings(action="ignore"):
        for name, sound in ("rooms", statistical_response(0.5, 5, 0, RATE, 1)[0] / 2), ("noises", noise):
            (folder / name).mkdir()
            soundfile.write(folder / name / "0.wav", sound, RATE)
        for seconds, column, clock, audio, targets in _batches():
            for step, twin in _twins(folder, seconds):
                given = None if step.name == "shift" else targets[:, None].to(audio.device)
                for p in 1, 0.5:
                    ours = WaveformAugment(step.model_copy(update={"p": p}), RATE, hop=HOP)
                    theirs = twin(p=p, sample_rate=RATE, target_rate=1 / HOP, output_type="dict")
                    calls = partial(ours, audio, targets), partial(theirs, audio, targets=given)
                    own, its = medians(bench, *calls, clock=clock)
                    named = column if p == 1 else f"{column}, `p=0.5`"
                    yield Figure(f"`{step.name}`", named, own, type(theirs).__name__, its, ANY_PEER)


def features(bench: Bench) -> Iterator[Figure]:
    """64 bands, and four frames for each one of the targets."""
    import torch

    from synthkit.learn import batch_augment as b

    for _, column, clock, audio, targets in _batches():
        bands = torch.randn(BATCH, 1, 64, 4 * targets.shape[1], device=audio.device)
        for kind in b.BatchMixup, b.FrameShift, b.BandWarp, b.SpecAugment, b.FilterAugment:
            (taken,) = medians(bench, partial(kind(p=1), bands, targets.to(audio.device)), clock=clock)
            yield Figure(f"`{kind.__name__}`", column, taken)


CASES = {"waveforms": waveforms, "features": features}
