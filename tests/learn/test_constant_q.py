import os
import subprocess

import numpy as np
import pytest
import torch

from synthkit.errors import SynthkitError
from synthkit.models import Detector, FeatureSettings, ModelConfig
from synthkit.models.constant_q import ConstantQ
from tests.learn.encoder_kit import assert_exports, noise

# librosa centres frame k on k hops, half a hop before ours.
LIBROSA = """
import sys, librosa, numpy as np
audio, out = np.load(sys.argv[1]), []
for hop, low, bands, per_octave in (256, None, 84, 12), (512, 110, 140, 24):
    found = librosa.cqt(audio[hop // 2 :], sr=22050, hop_length=hop, fmin=low, n_bins=bands,
                        bins_per_octave=per_octave, sparsity=0)
    out.append(librosa.amplitude_to_db(abs(found), amin=1e-10, top_db=80))
np.savez(sys.argv[2], *out)
"""


def test_it_matches_librosa(peers_python, tmp_path):
    time = np.arange(3 * 22050) / 22050
    tones = np.sin(2 * np.pi * 40 * 4.5**time) + np.sin(2 * np.pi * 440 * time) * (np.sin(7 * time) > 0)
    audio = (0.2 * tones + 0.03 * np.random.default_rng(0).standard_normal(len(time))).astype(np.float32)
    np.save(tmp_path / "in.npy", audio)
    command = [peers_python, "-c", LIBROSA, tmp_path / "in.npy", tmp_path / "out.npz"]
    subprocess.run(command, check=True, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    cases = (
        FeatureSettings(hop=256 / 22050, bands=84),
        FeatureSettings(hop=512 / 22050, low=110, bands=140, bands_per_octave=24),
    )
    for settings, expected in zip(cases, np.load(tmp_path / "out.npz").values(), strict=True):
        found = ConstantQ(settings, 22050).extract(torch.from_numpy(audio)[None, None])[0, 0].numpy()
        differences = found[:, 25:105] - expected[:, 25:105]
        # Ours is relative to the mean level. librosa rounds each window to the samples of a decimated
        # signal, which moves it slightly; in the dips of noise, that is a dB or more.
        errors = abs(differences - np.median(differences))
        assert np.median(errors) < 0.1 and np.percentile(errors, 99) < 1.5
        assert errors[expected[:, 25:105] > expected.max() - 25].max() < 0.6


@pytest.mark.parametrize("frame", [0, 17, 49])
def test_a_click_peaks_in_the_frame_that_holds_it_in_every_band(frame):
    audio = torch.zeros(1, 1, 16000)
    audio[..., frame * 320 + 160] = 1
    assert ConstantQ(FeatureSettings(bands=90), 16000).extract(audio).argmax(3).unique().tolist() == [frame]


def test_it_is_exported(tmp_path):
    config = ModelConfig(classes=["a"], sample_rate=8000, window=1, features={"kind": "cqt", "bands": 70})
    assert_exports(model := Detector(config).eval(), tmp_path)
    assert model(0 * noise(1, 1, 100)).events.isfinite().all()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({}, "only 95 fit"), ({"high": 9000}, "half the"), ({"low": 0.001}, "the lowest band would need")],
)
def test_impossible_bands_are_refused(changes, cause):
    with pytest.raises(SynthkitError, match=cause):
        ConstantQ(FeatureSettings(**changes), 16000)
