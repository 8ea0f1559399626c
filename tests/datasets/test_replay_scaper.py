"""Against clips that the real Scaper composed and rendered."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from synthkit import SynthkitError
from synthkit.datasets.replay import replay
from testkit.data import real_data
from testkit.migration import error_level, label_error, label_rows, loudness_errors
from testkit.peer_tools import run_peer
from testkit.workshop import bank, hiss, tone

RATE, CLIPS = 16000, 3
SCENE = {"sr": RATE}
LOUD = SCENE | {"ref_db": -15}
EXACT = {
    "plain": {"scene": SCENE},
    "resampled": {"scene": {"sr": 44100}},
    "stereo": {"scene": SCENE | {"n_channels": 2}},
    "long fades": {"scene": SCENE | {"fade_in_len": 0.15, "fade_out_len": 0}},
    "clipped": {"scene": LOUD},
    "fixed": {"scene": LOUD, "fix_clipping": True},
    "normalised": {"scene": SCENE, "peak_normalization": True},
    "trimmed": {"scene": SCENE, "peak_normalization": True, "trims": [[0.5, 3.7], [0.25, 2.5]]},
    "light reverb": {"scene": SCENE, "reverb": 0.1},
    "long reverb": {"scene": SCENE, "reverb": 0.8},
    "stereo reverb": {"scene": SCENE | {"n_channels": 2}, "reverb": 0.4},
}
WARPED = {
    "warped": {"scene": SCENE, "warp": True},
    "quick": {"scene": SCENE, "warp": True, "quick_pitch_time": True, "reverb": 0.1},
}


@pytest.fixture(scope="module")
def made(tmp_path_factory, peers_python):
    work = tmp_path_factory.mktemp("scaper")
    knocks = hiss(3, RATE) * np.exp(-8 * (np.arange(3 * RATE) / RATE % 0.7))
    pair = np.stack([tone(300, 3, RATE), tone(1100, 3, RATE)])
    sounds = {"knock": knocks, "faint": 1e-4 * tone(700, 3, RATE), "offset": tone(500, 3, RATE) + 0.1}
    bank(work / "fg", RATE, sounds | {"pair": pair})
    bank(work / "fg", 22050, {"chirp": 0.3 * np.sin(2000 * np.linspace(0, 3, 3 * 22050) ** 2)})
    smooth = np.convolve(hiss(9, RATE, 1), np.hanning(9), "same") / 4
    bank(work / "bg", RATE, {"long": smooth, "short": smooth[: RATE * 3 // 2]})
    common = {"foreground": str(work / "fg"), "background": str(work / "bg"), "count": CLIPS, "duration": 4}
    calls = {
        name: ["compose", common | case | {"out": str(work / name), "seed": seed}]
        for seed, (name, case) in enumerate((EXACT | WARPED).items())
    }
    run_peer("migration_peer.py", calls)
    return work


@pytest.mark.parametrize("case", EXACT)
def test_the_waveform_is_scapers(made, tmp_path, case):
    done = replay(made / case, tmp_path)
    assert (done.clips, bool(done.clipped)) == (CLIPS, case == "clipped")
    for index in range(CLIPS):
        assert error_level(tmp_path / f"{index}.wav", made / case / f"{index}.wav") < -40
        if case != "trimmed":
            assert label_error(tmp_path / f"{index}.txt", made / case / f"{index}.txt") < 0.001


def test_trimmed_labels_count_from_the_trim(made, tmp_path):
    replay(made / "trimmed", tmp_path)
    for index in range(CLIPS):
        before = label_rows(made / f"trimmed/{index}.txt")
        kept = sorted(
            (max(on - 0.75, 0), min(off, 3) - 0.75) for on, off, _ in before if on < 3 and off > 0.75
        )
        assert np.allclose([row[:2] for row in label_rows(tmp_path / f"{index}.txt")], kept, atol=0.001)


@pytest.mark.parametrize("case", WARPED)
def test_warped_events_have_scapers_loudness_and_labels(made, tmp_path, case):
    replay(made / case, tmp_path)
    for index in range(CLIPS):
        assert np.abs(loudness_errors(made / case / f"{index}.jams")).max() < 0.5
        assert label_error(tmp_path / f"{index}.txt", made / case / f"{index}.txt") < 0.001


def edited(source, target, change):
    document = json.loads(source.read_text())
    change(document["annotations"][0])
    target.write_text(json.dumps(document))
    return target


def as_version_0_1_on_windows(layer):
    layer["namespace"] = "sound_event"
    settings = layer["sandbox"]["scaper"]
    kept = ("duration", "ref_db", "n_channels", "fade_in_len", "fade_out_len", "reverb")
    layer["sandbox"]["scaper"] = {key: settings[key] for key in kept} | {"fg_path": "D:\\banks\\fg\\"}
    for each in layer["data"]:
        parts = Path(each["value"]["source_file"]).parts[-3:]
        each["value"]["source_file"] = "\\".join(("D:", "banks", *parts))


def test_old_files_from_another_computer(made, tmp_path):
    old = edited(made / "resampled/0.jams", tmp_path / "0.jams", as_version_0_1_on_windows)
    with pytest.raises(SynthkitError, match=r"D:/banks/bg/.*no such file(.|\n)*--foreground"):
        replay(old, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    replay(old, tmp_path / "out", foreground=[made / "bg", made / "fg"], background=made / "bg")
    assert error_level(tmp_path / "out/0.wav", made / "resampled/0.wav") < -40


def test_a_trim_from_before_the_original_duration_was_kept(made, tmp_path):
    old = edited(
        made / "trimmed/0.jams",
        tmp_path / "0.jams",
        lambda it: it["sandbox"]["scaper"].pop("original_duration"),
    )
    replay(old, tmp_path / "out")
    assert error_level(tmp_path / "out/0.wav", made / "trimmed/0.wav") < -40


def test_desed_endings_and_clean_up(made, tmp_path):
    def as_desed(layer):
        background, event = (
            layer["data"][0],
            next(e for e in layer["data"] if e["value"]["role"] == "foreground"),
        )
        layer["data"] = [background]
        for onset, label in ((0.5, "Dog_nOn"), (0.7, "Dog"), (3.0, "Frying_nOn_nOff")):
            value = event["value"] | {"label": label, "event_time": onset, "event_duration": 0.1}
            layer["data"].append({"time": onset, "duration": 0.1, "value": value})

    file = edited(made / "plain/0.jams", tmp_path / "0.jams", as_desed)
    replay(file, tmp_path / "raw")
    replay(file, tmp_path / "clean", desed_labels=True)
    assert label_rows(tmp_path / "raw/0.txt") == [(0.5, 0.6, "Dog"), (0.7, 0.8, "Dog"), (3, 3.1, "Frying")]
    assert label_rows(tmp_path / "clean/0.txt") == [(0.5, 0.95, "Dog"), (3, 3.25, "Frying")]


def test_folders_keep_their_shape_on_any_number_of_workers(made, tmp_path, monkeypatch):
    monkeypatch.setattr("synthkit.store.listed_output._LEAST_SAMPLES_PER_BATCH", 1)
    for case in ("plain", "warped"):
        shutil.copytree(made / case, tmp_path / "in" / case)
    for jobs in (1, 2):
        replay(tmp_path / "in", tmp_path / str(jobs), jobs=jobs)
    one, two = ([file.read_bytes() for file in sorted((tmp_path / jobs).rglob("*.*"))] for jobs in "12")
    assert one == two
    assert (tmp_path / "2/warped/1.wav").exists()
    with pytest.raises(SynthkitError, match="would both be written"):
        replay([made / "plain", made / "warped"], tmp_path / "out")
    with pytest.raises(SynthkitError, match="this command did not write"):
        replay(tmp_path / "in", tmp_path / "in", overwrite=True)


def test_urban_sed(tmp_path):
    """Its sources are not at hand, so tones of the same names stand in."""
    file = real_data("labelled/urbansed/soundscape_train_uniform1736.jams")
    values = [each["value"] for each in json.loads(file.read_text())["annotations"][0]["data"]]
    names = ["/".join(value["source_file"].removesuffix(".wav").split("/")[-2:]) for value in values]
    bank(tmp_path / "bg", 44100, {names[0]: hiss(10, 44100)})
    bank(tmp_path / "fg", 48000, {name: tone(1000, 4, 48000) for name in names[1:]})
    replay(file, tmp_path / "out", foreground=tmp_path / "fg", background=tmp_path / "bg")
    assert label_error(tmp_path / f"out/{file.stem}.txt", file.with_suffix(".txt")) < 0.001
    audio, rate = soundfile.read(tmp_path / f"out/{file.stem}.wav")
    onset, offset, _ = label_rows(file.with_suffix(".txt"))[-1]
    spectrum = np.abs(np.fft.rfft(audio[int(onset * rate) : int(offset * rate)], rate))
    assert (rate, len(audio)) == (44100, 441000)
    assert spectrum.argmax() == pytest.approx(1000 * 2 ** (values[-1]["pitch_shift"] / 12), rel=0.01)


ODD = st.sampled_from([None, -1, 0, 1e-9, 3.9999, 1e300, float("nan"), "", "x\0", [], {}, True, [{}]])


@given(data=st.data())
def test_a_damaged_file_gives_audio_or_our_own_error(made, tmp_path_factory, data):
    def damage(layer):
        each = data.draw(st.sampled_from(layer["data"]))
        settings = {key: layer["sandbox"]["scaper"][key] for key in ("sr", "ref_db", "reverb", "fade_in_len")}
        layer["sandbox"]["scaper"] = settings = settings | {"original_duration": 4}
        part = data.draw(st.sampled_from([layer, layer["sandbox"], settings, each, each["value"]]))
        part[data.draw(st.sampled_from(sorted(part)))] = data.draw(ODD)

    folder = tmp_path_factory.mktemp("damaged")
    file = edited(made / "trimmed/0.jams", folder / "0.jams", damage)
    with suppress(SynthkitError):
        replay(file, folder / "out")
        assert soundfile.info(folder / "out/0.wav").frames
