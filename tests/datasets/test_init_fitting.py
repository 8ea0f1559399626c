"""The numbers of a first recipe follow the events, at any scale of time and frequency."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.learn.setup import prepare_training


def fitted(folder, rate, hertz, length, pause, snr=20, classes=1, count=12):
    rng = np.random.default_rng(0)
    time = np.arange(round((count + 8) * (length + pause) * rate)) / rate
    audio, rows = rng.normal(0, 1e-3, len(time)), []
    # Against the noise in a third of an octave.
    amplitude = 1e-3 * (2 * 0.23 * hertz / (rate / 2)) ** 0.5 * 10 ** (snr / 20)
    for at in range(count):
        onset = at * (length + pause) + pause
        audio += amplitude * np.sin(2 * np.pi * hertz * time) * ((time >= onset) & (time < onset + length))
        rows.append(f"{onset}\t{onset + length}\tcall{'xy'[at % classes]}\n")
    soundfile.write(Path(folder, "a.wav"), audio, rate, "FLOAT")
    Path(folder, "a.txt").write_text("".join(rows))
    sk.init(folder, folder / "recipe.yaml", reviewed="all", jobs=1)
    return sk.load_recipe(folder / "recipe.yaml")


@pytest.mark.parametrize(
    ("rate", "hertz", "length", "pause"),
    [
        (250_000, 45_000, 0.008, 0.09),
        (48_000, 17_000, 0.05, 0.03),
        (32_000, 3000, 0.6, 0.1),
        (8000, 40, 6, 9),
    ],
    ids=["bat", "cricket", "chewing", "whale"],
)
def test_the_model_can_resolve_the_events(tmp_path, rate, hertz, length, pause):
    recipe = fitted(tmp_path, rate, hertz, length, pause)
    setup = prepare_training(recipe)
    model = setup.new_model()
    assert setup.edge_weight == 0  # a person drew these edges
    low, high = model.frontend.frequency_range
    assert low < hertz / 2 and 1.05 * hertz < high < 60 * hertz
    assert length / 21 < model.hop < min(length, pause) / 2
    assert 1.4 * length < model.config.window < 260 * model.hop
    assert all(
        clip.events for clip in sk.Soundscapes(recipe.with_overrides({"scenes.windows.weight": 1e6}))[:3]
    )


@pytest.mark.parametrize("snr", [15, 35])
def test_the_snrs_reach_from_below_the_recorded_one_up_to_it(tmp_path, snr):
    low, high = fitted(tmp_path, 16000, 2000, 0.2, 0.3, snr).scenes["phrases"].events[0].snr.support
    assert low == pytest.approx(snr - 9, abs=3) and high >= snr - 3


@pytest.mark.parametrize(("classes", "gap"), [(1, None), (2, 0.05)])
def test_classes_that_take_turns_are_never_mixed(tmp_path, classes, gap):
    scenes = fitted(tmp_path, 16000, 2000, 0.1, 0.05, classes=classes).scenes
    assert scenes["single_events"].events[0].min_gap == gap
    assert scenes["windows"].events[0].count.support[1] == (1 if gap else 2)


def test_bands_are_masked_only_if_no_class_could_vanish(tmp_path):
    assert fitted(tmp_path, 16000, 2000, 0.2, 0.3).train.augment is None
    audio = soundfile.read(tmp_path / "a.wav")[0]
    time = np.arange(len(audio)) / 16000
    bursts = np.random.default_rng(1).normal(0, 0.05, len(audio)) * (time % 0.5 > 0.3) * (time < 6)
    soundfile.write(tmp_path / "a.wav", audio + bursts, 16000)
    sk.init(tmp_path, tmp_path / "recipe.yaml", reviewed="all", overwrite=True, jobs=1)
    assert sk.load_recipe(tmp_path / "recipe.yaml").train.augment.spec_augment


def test_short_files_give_short_frames(tmp_path):
    (tmp_path / "chip").mkdir()
    for at in range(5):
        soundfile.write(tmp_path / f"chip/{at}.wav", np.sin(np.arange(960) * (1 + at / 20)) / 2, 16000)
    sk.init(tmp_path, tmp_path / "recipe.yaml", jobs=1)
    assert prepare_training(sk.load_recipe(tmp_path / "recipe.yaml")).new_model().hop == pytest.approx(0.02)
