"""Effects of the real audiomentations and pedalboard, which are taken from the peers' environment."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
import soundfile

import synthkit as sk
from synthkit import augment as a
from synthkit.augment.effects import latency
from tests.augment.bursts import OWN, RATE, assert_labels_true, assert_well_formed, burst_clip, level

CHORUS = {"effect": "Chorus", "parameters": {"rate_hz": {"uniform": [0.5, 2]}, "mix": 0.2}}
HISS = {"effect": "AddGaussianSNR", "parameters": {"snr_db": {"uniform": [30, 40]}}}


@pytest.fixture
def libraries(peers_python, monkeypatch):
    """After our own packages, so that only what we lack comes from there."""
    (packages,) = peers_python.parent.parent.glob("lib/*/site-packages")
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages)])


def recipe(steps, **overrides):
    small = {"splits": {"train": 3, "validate": None, "test": None}, "audio": {"duration": 3}}
    return sk.load_recipe({"extends": "demo", **small, "augment": {"steps": steps}}, overrides)


def test_an_effect_is_the_librarys_own(libraries, rng):
    import audiomentations
    import pedalboard

    audio = burst_clip(rng, channels=2, duration=1).audio
    for step, own in [
        (a.Audiomentations("BitCrush", parameters={"bit_depth": 6}), audiomentations.BitCrush(6, 6, p=1)),
        (a.Pedalboard("Distortion", parameters={"drive_db": 9}), pedalboard.Distortion(9)),
        (
            a.Pedalboard("LadderFilter", parameters={"mode": "HPF12"}),
            pedalboard.LadderFilter(pedalboard.LadderFilter.Mode.HPF12),
        ),
    ]:
        assert np.array_equal(step(audio, RATE), own(audio, RATE))


@pytest.mark.parametrize(
    "step",
    [
        a.Pedalboard("Delay", parameters={"delay_seconds": (0.005, 0.2), "mix": 1}),
        a.Pedalboard("Chorus", parameters={"centre_delay_ms": 15, "depth": 0, "mix": 1}),
        a.Pedalboard("MP3Compressor"),
        a.Pedalboard("Reverb", parameters={"wet_level": 0.01}),
        a.Audiomentations("LowPassFilter", parameters={"cutoff_freq": 6000, "rolloff": 48}),
    ],
    ids=lambda step: step.effect,
)
def test_latency_is_removed(step, libraries, rng):
    before = (0.1 * rng.standard_normal(32000)).astype(np.float32)
    after = step(before, rng, sample_rate=32000)
    assert np.abs(scipy.signal.correlate(after, before)).argmax() == len(before) - 1
    assert level(after[-400:]) > level(after) - 3
    result = step(burst_clip(rng, duration=2, rate=32000), rng)
    assert_well_formed(result)
    assert_labels_true(result, OWN)


@pytest.mark.parametrize(
    ("effect", "samples"),
    [
        (lambda x, rate: -np.roll(x, 700, 1), 700),
        (lambda x, rate: 0.7 * np.roll(x, 30, 1) + np.roll(x, 900, 1), 30),
        (lambda x, rate: x[:, ::-1], 0),
        (lambda x, rate: 0 * x, 0),
    ],
)
def test_latency_is_the_first_arrival(effect, samples):
    assert latency(effect, 16000, 2) == samples


def test_an_event_that_an_effect_erases_loses_its_label(libraries, rng):
    step = a.Audiomentations("LowPassFilter", parameters={"cutoff_freq": 2500, "rolloff": 60})
    assert [event.label for event in step(burst_clip(rng), rng).events] == ["a", "b"]


def test_effects_in_a_recipe_are_stored_replayed_and_audited(libraries, tmp_path):
    (scene, *_) = (plain := recipe([])).scenes
    both = recipe([{"audiomentations": HISS}], **{f"scenes.{scene}.events.0.steps": [{"pedalboard": CHORUS}]})
    sk.generate(both, tmp_path / "data", jobs=1)
    assert sk.load_recipe(tmp_path / "data/recipe.yaml").augment == both.augment
    stored = list(sk.Dataset(tmp_path / "data").split("train"))
    for clip, again, bare in zip(
        stored, sk.Soundscapes(both, "train"), sk.Soundscapes(plain, "train"), strict=True
    ):
        assert np.abs(clip.audio - again.audio).max() < 1e-4 < np.abs(clip.audio - bare.audio).max()
    assert len({clip.steps[0].drawn["parameters"]["snr_db"] for clip in stored}) == 3
    assert any(event.steps for clip in stored for event in clip.plan.events)
    assert sk.audit(tmp_path / "data", jobs=1).passed
    sk.replay(tmp_path / "data", tmp_path / "again", jobs=1)
    replayed = [soundfile.read(path, dtype="float32")[0] for path in sorted(tmp_path.glob("again/**/*.wav"))]
    assert np.array_equal(replayed, [clip.audio[0] for clip in stored])


def test_loading_a_recipe_imports_no_library(tmp_path):
    (tmp_path / "pedalboard.py").write_text("raise SystemExit('imported')")
    loaded = {"extends": "demo", "augment": {"steps": [{"pedalboard": CHORUS}]}}
    program = f"import synthkit as sk; sk.load_recipe({loaded}).to_yaml()"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("library", "effect", "parameters", "message"),
    [
        ("pedalboard", "Corus", {}, "did you mean 'Chorus'"),
        ("pedalboard", "VST3Plugin", {"path_to_plugin_file": "mine.vst3"}, "unknown pedalboard effect"),
        ("pedalboard", "io.AudioFile", {}, "pattern"),
        ("pedalboard", "Chorus", {"rate": 1}, "rate_hz"),
        ("pedalboard", "Chorus", {"rate_hz": {"uniform": [1, 150]}}, "fails with {'rate_hz': 149"),
        ("pedalboard", "LadderFilter", {"mode": "HPF13"}, "did you mean 'HPF12'"),
        ("audiomentations", "Compose", {}, "unknown audiomentations effect"),
        ("audiomentations", "TimeStretch", {}, "use the step `time_stretch`"),
        ("audiomentations", "AddBackgroundNoise", {}, "use the step `recorded_noise`"),
        ("audiomentations", "Gain", {"min_gain": 1}, "did you mean 'min_gain_db'"),
        ("audiomentations", "Gain", {"p": 1}, "beside `effect`"),
        ("audiomentations", "Gain", {"gain_db": {"unifrom": [1, 2]}}, "did you mean 'uniform'"),
    ],
)
def test_mistakes_surface_before_any_work(library, effect, parameters, message, libraries, tmp_path):
    with pytest.raises(sk.SynthkitError, match=message):
        sk.generate(recipe([{library: {"effect": effect, "parameters": parameters}}]), tmp_path / "data")
    assert not list(tmp_path.glob("data/**/*.wav"))


def test_an_effect_that_ignores_the_seed_is_refused(libraries, monkeypatch, tmp_path):
    import audiomentations

    monkeypatch.setattr(
        audiomentations.Gain, "apply", lambda _, x, rate: x * np.random.default_rng().random()
    )
    with pytest.raises(sk.SynthkitError, match="even with the same seed"):
        sk.generate(recipe([{"audiomentations": {"effect": "Gain"}}]), tmp_path / "data")


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pedalboard", None)
    with pytest.raises(sk.SynthkitError, match="pip install pedalboard"):
        a.Pedalboard("Chorus")(np.zeros(80), 8000)
