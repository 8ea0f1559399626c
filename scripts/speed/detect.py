"""`detect` with the default network, against the time that the recordings last."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile

import synthkit as sk
from speed.bench import Bench, sample_of, seconds
from speed.figures import REAL_TIME, Figure
from synthkit.recipe.presets import preset

CLIP, CLIPS = 10, 360
"""Each case has an hour of audio."""
_DISTINCT_CLIPS = 12


@cache
def _model(bench: Bench) -> Path:
    """Weights do not change the time, so they are left random. The decisions cost as much as tuned ones."""
    import torch

    from synthkit.learn import detect
    from synthkit.models.detector import Detector, ModelConfig
    from synthkit.models.store import save_model
    from synthkit.postprocessing import PostProcessing

    torch.manual_seed(0)
    clips, default = sk.Soundscapes(bench.recipe(), "train"), preset("crnn")
    parts = {name: getattr(default, name) for name in ("sample_rate", "features", "network")}
    model = Detector(ModelConfig(classes=clips.classes, **parts))
    thresholds = np.quantile(detect(model, clips[0]).scores.values, 0.9, axis=0).tolist()
    model.postprocessing = {
        name: PostProcessing(median=7, threshold=each)
        for name, each in zip(clips.classes, thresholds, strict=True)
    }
    save_model(model, bench.folder / "model")
    return bench.folder / "model"


def _recordings(
    bench: Bench, title: str, ending: str, rate: int, channels: int, joined: bool
) -> Iterator[Figure]:
    from synthkit.learn import detect, load_model

    clips = sk.Soundscapes(bench.recipe({"audio.sample_rate": rate, "audio.channels": channels}), "train")
    pieces = [(clip.audio.T * 32767).astype(np.int16) for clip in clips[:_DISTINCT_CLIPS]]
    model = load_model(_model(bench))

    @cache
    def written(count: int) -> Path:
        (folder := work / str(count)).mkdir()
        for first in range(1 if joined else count):
            with soundfile.SoundFile(folder / f"{first}.{ending}", "w", rate, channels) as file:
                for index in range(count) if joined else [first]:
                    file.write(pieces[index % len(pieces)])
        return folder

    def python(count: int) -> float:
        return sum(seconds(partial(detect, model, path)) for path in written(count).iterdir())

    with bench.scratch() as work:
        python(1)
        whole = bench.per_unit(lambda count: bench.command("detect", _model(bench), written(count)), CLIPS)
        yield Figure(title, "Command", whole * CLIPS, "Real time", CLIP * CLIPS, REAL_TIME, bench.megabytes)
        count = 1 + sample_of(CLIPS) if bench.quick else CLIPS
        yield Figure(title, "Python", python(count) / count * CLIPS, "Real time", CLIP * CLIPS, REAL_TIME)


def _case(joined: bool, ending: str, rate: int, channels: int):
    what = "One recording of an hour" if joined else f"{CLIPS} files of {CLIP} s"
    title = f"{what}: {ending.upper()}, {rate / 1000:g} kHz, {'mono' if channels == 1 else 'stereo'}"
    return partial(_recordings, title=title, ending=ending, rate=rate, channels=channels, joined=joined)


CASES = {
    "short-wav": _case(False, "wav", 44100, 1),
    "short-flac": _case(False, "flac", 48000, 1),
    "long-wav": _case(True, "wav", 48000, 2),
    "long-flac": _case(True, "flac", 44100, 1),
}
