"""Auditing what the real Scaper writes."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from synthkit.datasets.audit import audit
from testkit.workshop import bank, hiss, tone

RATE = 16000


@pytest.fixture(scope="module")
def written(peers_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scaper")
    padded = np.concatenate([tone(700, 0.5, RATE), np.zeros(RATE * 3 // 2)])
    bank(folder / "one", RATE, {"beep": tone(500, 2, RATE), "padded": padded})
    bank(folder / "two", RATE, {"beep": tone(600, 2, RATE)})
    for seed, name in enumerate(("train_noise", "test_noise")):
        bank(folder / name, RATE, {"hiss": hiss(5, RATE, seed)})
    script = Path(__file__).with_name("run_scaper.py")
    subprocess.run([peers_python, script, folder, folder / "out"], check=True)
    return folder / "out"


@pytest.fixture
def good(written, tmp_path):
    return shutil.copytree(written / "good", tmp_path / "moved")


def found(folder):
    return {(each.check, each.clip) for each in audit(folder).breaches}


def test_a_sound_dataset_passes_wherever_it_lies(good):
    result = audit(good)
    assert result.passed
    assert [result.checked[name] for name in ("snr", "labels", "splits", "agreement", "stems")] == [
        3,
        3,
        3,
        3,
        2,
    ]
    assert len(result.level_errors) == 6


def test_scapers_own_faults_show(written):
    assert found(written / "bad") >= {("labels", "train/padded"), ("clipping", "train/loud")}
    result = audit(written / "bad")
    (leak,) = (each for each in result.breaches if each.check == "splits")
    assert "test/leaky" in leak.clip + leak.cause
    assert "train/loud" in leak.clip + leak.cause
    # Two of the six labels are silent for two thirds of their time.
    assert result.to_data()["measured"]["silent_share"] == pytest.approx(2 / 9, abs=0.03)


def test_without_isolated_events_the_audit_is_incomplete(good):
    for jams in good.glob("*/*.jams"):
        document = json.loads(jams.read_text())
        (layer,) = document["annotations"]
        layer["namespace"] = "sound_event"  # as in the first URBAN-SED
        del layer["sandbox"]["scaper"]["isolated_events_audio_path"]
        jams.write_text(json.dumps(document))
        shutil.rmtree(jams.with_name(f"{jams.stem}_events"))
    result = audit(good)
    assert not result.passed and not result.breaches
    assert result.not_checked == ["stems", "snr", "polyphony", "labels"]


def test_planted_breaches(good):
    stem = good / "test/a_events/foreground1_beep.wav"
    soundfile.write(stem, soundfile.read(stem)[0] * 2, RATE, subtype="PCM_32")
    (good / "train/a.txt").write_text("0.2\t1.0\tbeep\n")
    (good / "train/b_events/background0_hiss.wav").unlink()
    assert found(good) == {("snr", "test/a"), ("agreement", "train/a"), ("files", "train/b")}


def test_a_missing_clip_is_not_taken_from_another_split(good):
    (good / "test/a.wav").unlink()
    assert found(good) == {("files", "test/a")}


def test_audio_and_annotations_in_separate_trees(good, tmp_path):
    shutil.copytree(good, tmp_path / "urban/audio", ignore=shutil.ignore_patterns("*.jams", "*.txt"))
    shutil.copytree(good, tmp_path / "urban/annotations", ignore=shutil.ignore_patterns("*.wav", "*_events"))
    result = audit(tmp_path / "urban")
    assert result.breaches == []
    assert result.checked["snr"] == 3
