import subprocess

import numpy as np
import pytest
import torch

from synthkit.errors import SynthkitError
from synthkit.models.frontends import LogMel
from synthkit.recipe.presets import FRONTENDS, FeatureSettings

LIBROSA = """
import sys, librosa, numpy as np
out = {}
for number, (rate, size, window, hop, bands, low, high) in enumerate(np.load(sys.argv[1])["cases"].tolist()):
    audio = np.load(sys.argv[1])["audio"]
    before = (size - hop) // 2
    power = librosa.feature.melspectrogram(
        y=np.pad(audio, (before, size - before - 1)), sr=rate, n_fft=size, win_length=window, hop_length=hop,
        n_mels=bands, fmin=low, fmax=high, center=False)
    levels = librosa.power_to_db(power, amin=1e-20, top_db=80)
    levels -= levels.mean()
    out[f"logmel{number}"] = levels
    out[f"mfcc{number}"] = librosa.feature.mfcc(S=levels, n_mfcc=20)
    # Ten seconds of the first frame bring librosa's smoother to the state that ours starts in.
    lead = 10 * rate // hop
    held = np.pad(librosa.db_to_power(levels), ((0, 0), (lead, 0)), mode="edge")
    out[f"pcen{number}"] = librosa.pcen(held, sr=rate, hop_length=hop)[:, lead:]
np.savez(sys.argv[2], **out)
"""
CASES = [(16000, 2048, 2048, 256, 128, 0, 8000), (44100, 2048, 1764, 882, 40, 300, 15000)]


def sweep_in_noise():
    time = np.arange(56448) / 16000
    tone = np.sin(2 * np.pi * (200 + 900 * time) * time) * (np.sin(7 * time) > 0)
    return (0.3 * tone + 0.003 * np.random.default_rng(0).standard_normal(len(time))).astype(np.float32)


def test_features_match_librosa(peers_python, tmp_path):
    audio = sweep_in_noise()
    np.savez(tmp_path / "in.npz", audio=audio, cases=CASES)
    subprocess.run([peers_python, "-c", LIBROSA, tmp_path / "in.npz", tmp_path / "out.npz"], check=True)
    expected = np.load(tmp_path / "out.npz")
    for number, (rate, _, window, hop, bands, low, high) in enumerate(CASES):
        for kind in "logmel", "pcen", "mfcc":
            settings = FeatureSettings(
                kind=kind, window=window / rate, hop=hop / rate, bands=bands, low=low, high=high
            )
            frontend = FRONTENDS[kind](settings, rate)
            found = frontend.encoder_input(frontend.extract(torch.from_numpy(audio)[None, None]))[0, 0]
            np.testing.assert_allclose(found, expected[f"{kind}{number}"], atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("frame", [0, 17, 49])
def test_a_click_peaks_in_the_frame_that_holds_it(frame):
    audio = 1e-4 * torch.randn(1, 1, 16000, generator=torch.Generator().manual_seed(0))
    audio[..., frame * 320 + 160] = 1
    levels = LogMel(FeatureSettings(), 16000).extract(audio).mean(dim=2)[0, 0]
    assert len(levels) == 50
    assert levels.argmax() == frame
    if 0 < frame < 49:
        assert levels[frame - 1] == pytest.approx(levels[frame + 1], abs=0.5)


def test_padding_leaves_the_levels_alone():
    log_mel, audio = LogMel(FeatureSettings(), 16000), torch.from_numpy(sweep_in_noise())[None, None]
    plain, padded = log_mel.extract(audio), log_mel.extract(torch.nn.functional.pad(audio, (0, 100_000)))
    np.testing.assert_allclose(padded[..., : plain.shape[3]], plain, atol=0.3)


def test_digital_silence_is_finite():
    assert LogMel(FeatureSettings(), 16000).extract(torch.zeros(1, 2, 4000)).isfinite().all()


def test_the_smoothed_channel_is_a_centred_average():
    step = torch.cat((torch.zeros(10), torch.ones(10))).view(1, 1, 1, 20)
    both = LogMel(FeatureSettings(smoothing=5), 16000).encoder_input(step)
    assert torch.equal(both[:, :1], step)
    np.testing.assert_allclose(both[0, 1, 0, 7:13], [0, 0.2, 0.4, 0.6, 0.8, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"high": 9000}, "half the"), ({"bands": 512, "window": 0.02}, "empty"), ({"hop": 0.5}, "window")],
)
def test_impossible_features_are_refused(changes, cause):
    with pytest.raises(SynthkitError, match=cause):
        LogMel(FeatureSettings(**changes), 16000)
