from itertools import pairwise

import numpy as np
import pytest
import soundfile
import torch

from synthkit.clip import Clip
from synthkit.errors import SynthkitError
from synthkit.formats.audio import fitted
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.inference import AudioReader, detect, detect_each, predict_frames, probabilities
from synthkit.postprocessing import PostProcessing

RATE = 8000


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = Detector(ModelConfig(classes=["a", "b"], sample_rate=RATE, window=8)).eval()
    usual = np.median(detect(model, Clip(swells(8), RATE)).scores.values, axis=0).tolist()
    model.postprocessing = {
        name: PostProcessing(median=5, threshold=at) for name, at in zip("ab", usual, strict=True)
    }
    return model


def swells(seconds, rate=RATE, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.05, (1, round(seconds * rate)))
    return (noise * (1.02 + np.sin(np.arange(noise.size) / rate * 3))).astype(np.float32)


def test_a_long_sound_is_read_once_in_pieces_and_each_window_hears_its_own_audio(model):
    audio, reads = swells(128), []

    def read(first, count):
        reads.append((first, first + count))
        return fitted(audio[:, first:], count)

    scores = next(predict_frames(model, [AudioReader("long", 128, read)])).scores
    assert len(reads) > 2
    assert (reads[0][0], reads[-1][1]) == (0, audio.size)
    assert all(before[1] == after[0] for before, after in pairwise(reads))
    # Windows start every 6 s, and no other overlaps their seconds 2 to 6.
    own = slice(round(2 / model.hop), round(6 / model.hop))
    for start in range(0, 121, 6):
        with torch.inference_mode():
            alone = probabilities(model, torch.from_numpy(audio[None, :, start * RATE : (start + 8) * RATE]))
        blended = scores.values[round(start / model.hop) :]
        np.testing.assert_allclose(blended[own], alone[0][0, own], atol=1e-6)


def test_a_file_that_is_resampled_in_pieces_scores_as_it_does_whole(model, tmp_path):
    audio = swells(111.11, 11025)
    soundfile.write(tmp_path / "long.wav", audio[0], 11025, "FLOAT")
    whole = detect(model, Clip(audio, 11025)).scores.values
    np.testing.assert_allclose(detect(model, tmp_path / "long.wav").scores.values, whole, atol=1e-6)


def test_files_give_together_what_they_give_alone(model, tmp_path):
    files = {f"{seed}.wav": tmp_path / f"{seed}.wav" for seed in range(5)}
    for seed, (path, seconds) in enumerate(zip(files.values(), (3, 0.01, 601, 9, 3), strict=True)):
        soundfile.write(path, swells(seconds, seed=seed)[0], RATE)
    readers = [AudioReader.of_file(path, model.config) for path in files.values()]
    together = dict(zip(files, detect_each(model, readers), strict=True))
    assert together["3.wav"].events
    for name in files.keys() - {"2.wav"}:
        alone = detect(model, files[name])
        assert (together[name].duration, together[name].events) == (alone.duration, alone.events)


def test_a_bad_sample_is_located(model):
    audio = swells(70)
    audio[0, round(61.5 * RATE)] = np.nan
    with pytest.raises(SynthkitError, match="bad: holds NaN or infinite samples after 61 s"):
        next(
            predict_frames(
                model, [AudioReader("bad", 70, lambda first, count: fitted(audio[:, first:], count))]
            )
        )


def hiss(seconds, rate=RATE):
    return np.random.default_rng(0).normal(0, 0.02, (1, round(seconds * rate))).astype(np.float32)


class Contrast(torch.nn.Module):
    """Fires on whatever stands out from the window's mean level, up or down."""

    def __init__(self, channels, bands):
        super().__init__()

    def forward(self, features):
        level = torch.nn.functional.avg_pool1d(features.mean(dim=2), 4)
        return level.abs().amax(dim=1)[..., None]


@pytest.fixture(scope="module")
def contrast():
    design = ModelConfig(classes=["odd"], sample_rate=RATE, window=8, network=None, features={"bands": 32})
    model = Detector(design, Contrast).eval()
    with torch.no_grad():
        model.head.weight[:], model.head.bias[:] = 4, -12
    return model


@pytest.mark.parametrize("held", [0, -1 / 32768, 0.4])
@pytest.mark.parametrize(
    "gaps",
    [[(9, 9.03)], [(5.8, 6.8)], [(7, 21)], [(0, 2)], [(24, 30)], [(3, 3.4), (6, 6.4), (9, 9.4)]],
    ids=str,
)
def test_a_dropout_is_no_event_and_hides_none(contrast, tmp_path, gaps, held):
    audio = hiss(30, 11025)
    audio[:, 22 * 11025 : round(22.4 * 11025)] *= 10
    for start, end in gaps:
        audio[:, round(start * 11025) : round(end * 11025)] = held
    soundfile.write(tmp_path / "a.wav", audio[0], 11025)
    (event,) = detect(contrast, tmp_path / "a.wav").events
    assert (event.onset, event.offset) == pytest.approx((22, 22.4), abs=0.1)


@pytest.mark.parametrize("value", [0, 1 / 32768, -0.3])
def test_a_constant_holds_no_event(model, value):
    assert not detect(model, Clip(np.full((2, 100_000), value, np.float32), 11025)).scores.values.any()


@pytest.mark.parametrize(
    "sounds",
    [[(0, 3)], [(2, 2.05)], [(1, 6)], [(1, 2), (3, 4), (5, 6)], [(at / 2, at / 2 + 0.3) for at in range(16)]],
    ids=["padded", "click", "long", "three", "beeps"],
)
def test_events_in_digital_silence_are_heard_as_they_are(model, sounds):
    audio, own = np.zeros((1, 8 * RATE), np.float32), np.zeros(round(8 / model.hop), bool)
    for start, end in sounds:
        audio[:, round(start * RATE) :][:, : round((end - start) * RATE)] = hiss(end - start)
        own[max(int((start - 0.1) / model.hop), 0) : int((end + 0.1) / model.hop) + 1] = True
    scores = next(
        predict_frames(model, [AudioReader("a", 8, lambda first, count: audio[:, first:])])
    ).scores.values
    with torch.inference_mode():
        untouched = probabilities(model, torch.from_numpy(audio[None]))[0][0]
    np.testing.assert_allclose(scores[own], untouched[own], atol=1e-6)


@pytest.mark.parametrize("seconds", [9, 70])
def test_a_dc_offset_changes_no_score(model, tmp_path, seconds):
    audio = np.concatenate([swells(seconds), swells(seconds, seed=1)])
    shifted = audio + np.float32([[0.3], [-0.1]])
    soundfile.write(tmp_path / "a.wav", shifted.T, RATE, "FLOAT")
    expected = detect(model, Clip(audio, RATE)).scores.values
    for each in tmp_path / "a.wav", Clip(shifted, RATE):
        np.testing.assert_allclose(detect(model, each).scores.values, expected, atol=1e-4)
