import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets.augment_files import augment_files
from synthkit.formats.labels import read_labels
from testkit.data import real_data
from tests.tone_recordings import RATE, TONES, write

EVENTS = {"a": [("low", 0.5, 1.0), ("high", 2.4, 3.0)], "site/b": [("high", 1.0, 1.5)], "quiet": []}


def recipe_of(*steps, copies=0, **rest):
    return sk.Recipe.from_document({"augment": {"steps": list(steps), "copies": copies}, **rest}, "recipe")


@pytest.fixture
def inputs(tmp_path):
    rows = ["filename,onset,offset,event_label"]
    (tmp_path / "in").mkdir()
    for name, events in EVENTS.items():
        write(tmp_path / f"in/{name}.wav", 3, events)
        rows += [f"{name}.wav,{on},{off},{label}" for label, on, off in events] or [f"{name}.wav,,,"]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return tmp_path / "in", tmp_path / "labels.csv"


def heard(path, label):
    """Whether the class's tone sounds, per 10 ms."""
    audio, rate = soundfile.read(path, always_2d=True)
    turned = audio[:, 0] * np.exp(2j * np.pi * TONES[label] * np.arange(len(audio)) / rate)
    hop = rate // 100
    return np.abs(turned[: len(audio) // hop * hop].reshape(-1, hop).mean(axis=1)) > 0.03


def assert_true_labels(out):
    table = read_labels(out / "metadata/labels.tsv")
    for name, rows in table.items():
        for label in TONES:
            sounds = heard(out / "audio" / name, label)
            times, labelled = (np.arange(len(sounds)) + 0.5) / 100, np.zeros(len(sounds), bool)
            edges = [-1.0]
            for row in (row for row in rows if row.label == label):
                labelled |= (row.onset <= times) & (times < row.offset)
                edges += [row.onset, row.offset]
            clear = np.abs(times[:, None] - edges).min(axis=1) > 0.025
            assert (sounds == labelled)[clear].all(), (name, label)
    return table


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_stretched_recording_keeps_all_its_sound(inputs, tmp_path):
    done = augment_files(recipe_of({"time_stretch": {"factor": 1.25}}), *inputs, tmp_path / "out")
    table = assert_true_labels(tmp_path / "out")
    assert (done.files, done.events, done.seconds) == (3, 3, 11.25)
    assert [(row.onset, row.offset) for row in table["a.wav"]] == [(0.625, 1.25), (3.0, 3.75)]
    assert table["quiet.wav"] == []
    assert (tmp_path / "out/annotations/site/b.txt").read_text() == "1.250000\t1.875000\thigh\n"


def test_copies_follow_the_original_and_mix_other_forms_in(inputs, tmp_path):
    audio, _ = soundfile.read(inputs[0] / "a.wav")
    wide = np.fft.irfft(np.fft.rfft(audio), 2 * len(audio)) * 2
    soundfile.write(inputs[0] / "a.wav", np.stack([wide, wide], axis=1), 2 * RATE)
    out = tmp_path / "out"
    augment_files(recipe_of("shift", "time_stretch", "block_mix", copies=2), *inputs, out)
    assert len(assert_true_labels(out)) == 9
    assert (out / "audio/site/b.wav").read_bytes() == (inputs[0] / "site/b.wav").read_bytes()
    records = [json.loads(line) for line in (out / "metadata/steps.jsonl").read_text().splitlines()]
    assert [len(record["steps"]) for record in records] == [0, 3, 3] * 3
    assert records[1]["steps"] != records[2]["steps"]
    for record in records:
        info = soundfile.info(out / "audio" / record["filename"])
        assert (info.samplerate, info.channels) == (
            (16000, 2) if record["recording"] == "a.wav" else (8000, 1)
        )
        assert record["recording"] not in record["partners"]


def test_the_seed_decides_and_the_workers_do_not(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr("synthkit.store.listed_output._LEAST_SAMPLES_PER_BATCH", 1)
    steps = ("pitch_shift", "mixup", {"reverb": {"rt60": 0.2}})
    for name, jobs, seed in (("one", 1, 0), ("two", 2, 0), ("other", 1, 1)):
        augment_files(recipe_of(*steps, seed=seed), *inputs, tmp_path / name, jobs=jobs)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert contents(tmp_path / "one/audio") != contents(tmp_path / "other/audio")


def test_a_recipe_without_splits_uses_its_whole_bank(inputs, tmp_path):
    write(tmp_path / "hiss/only.wav", 4)
    recipe = recipe_of({"recorded_noise": {"bank": "hiss"}}, banks={"hiss": {"path": tmp_path / "hiss"}})
    assert augment_files(recipe, *inputs, tmp_path / "out").files == 3
    augment_files(sk.load_recipe(tmp_path / "out/recipe.yaml"), *inputs, tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "out")


def test_a_mono_room_serves_a_faint_stereo_recording(inputs, tmp_path):
    audio = 1e-5 * soundfile.read(inputs[0] / "a.wav")[0][:, None] * [1, -0.5]
    soundfile.write(inputs[0] / "a.wav", audio, RATE, subtype="FLOAT")
    (tmp_path / "rooms").mkdir()
    soundfile.write(tmp_path / "rooms/dry.wav", np.r_[0.5, np.zeros(800)], RATE)
    banks = {"rooms": {"path": tmp_path / "rooms"}}
    recipe = recipe_of({"reverb": {"bank": "rooms"}}, banks=banks, output={"bit_depth": "float"})
    augment_files(recipe, *inputs, tmp_path / "out")
    assert np.allclose(soundfile.read(tmp_path / "out/audio/a.wav")[0], audio, rtol=0, atol=1e-8)


def test_only_its_own_files_are_replaced_and_only_when_asked(inputs, tmp_path):
    out = tmp_path / "out"
    augment_files(recipe_of("gain", copies=1), *inputs, out)
    with pytest.raises(sk.SynthkitError, match="--overwrite"):
        augment_files(recipe_of("gain"), *inputs, out)
    (out / "audio/a_aug2.wav").write_text("mine")
    with pytest.raises(sk.SynthkitError, match=r"did not write.*a_aug2"):
        augment_files(recipe_of("gain", copies=2), *inputs, out, overwrite=True)
    augment_files(recipe_of("gain"), *inputs, out, overwrite=True)
    assert sorted(path.name for path in out.glob("audio/a*")) == ["a.wav", "a_aug2.wav"]
    for folder in (inputs[0], inputs[0] / "more", tmp_path):
        with pytest.raises(sk.SynthkitError, match="inside each other"):
            augment_files(recipe_of("gain"), *inputs, folder, overwrite=True)


def test_mistakes_come_before_any_output(inputs, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(sk.SynthkitError, match="needs `steps`"):
        augment_files(recipe_of(), *inputs, out)
    (tmp_path / "a.txt").write_text("0.5\t1\tlow\n")
    with pytest.raises(sk.SynthkitError, match=r"steps\.0: .*only one was given"):
        augment_files(recipe_of("mixup"), inputs[0] / "a.wav", tmp_path / "a.txt", out)
    write(inputs[0] / "A_aug1.flac", 1)
    with pytest.raises(sk.SynthkitError, match=r"says nothing about A_aug1\.flac"):
        augment_files(recipe_of("gain"), *inputs, out)
    with pytest.raises(sk.SynthkitError, match="would both be written"):
        augment_files(recipe_of("gain", copies=1), *inputs, out, unlisted="empty")
    assert not out.exists()


@pytest.mark.parametrize("name", ["raven_birds", "singapura", "urbansed"])
def test_real_label_files_whose_audio_was_cut_short(tmp_path, name):
    folder, recipe = real_data("labelled") / name, recipe_of({"time_stretch": {"factor": 1.5}})
    (audio,) = (path for path in folder.iterdir() if path.suffix in (".wav", ".flac"))
    labels = next(folder.glob("*.txt")) if name == "raven_birds" else folder
    with pytest.raises(sk.SynthkitError, match=r"past the end(.|\n)*:\d+: "):
        augment_files(recipe, audio, labels, tmp_path / "out")
    augment_files(recipe, audio, labels, tmp_path / "out", past_end="cut")
    duration, (given,) = soundfile.info(audio).duration, read_labels(labels).values()
    expected = sorted((r.onset * 1.5, min(r.offset, duration) * 1.5) for r in given if r.onset < duration)
    (written,) = read_labels(next(tmp_path.glob("out/annotations/*.jams"))).values()
    assert len(written) == len(expected)
    assert expected or name == "urbansed"  # its audio ends before the first event
    assert np.allclose(sorted((row.onset, row.offset) for row in written), expected, atol=1e-3)


def test_the_command(inputs, tmp_path):
    (tmp_path / "steps.yaml").write_text("augment:\n  copies: 1\n  steps: [gain]\n")
    command = [sys.executable, "-m", "synthkit", "augment", "steps.yaml", "--audio", "in", "--labels"]
    command += ["labels.csv", "-o", "out", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["files"] == 6
    other = subprocess.run([*command, "--set", "seed=9"], cwd=tmp_path, capture_output=True, text=True)
    assert (other.returncode, other.stdout, "Traceback" in other.stderr) == (2, "", False)
