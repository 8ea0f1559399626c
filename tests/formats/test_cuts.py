"""Manifests that the real lhotse wrote, as recordings, banks and labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import synthkit as sk
from tests.learn.tones import PITCHES, RATE, write_recording

EVENTS = [("low", 1.0, 2.0), ("high", 3.0, 3.5), ("low", 8.0, 9.0)]


@pytest.fixture
def lhotse(tmp_path, monkeypatch):
    import lhotse

    monkeypatch.chdir(tmp_path)
    Path("manifests").mkdir()
    return lhotse


def cuts_of(lhotse, files, fields=lambda label: {"text": label}, **audio):
    recordings, supervisions = [], []
    for seed, (name, (seconds, events)) in enumerate(files.items()):
        file = write_recording(Path(f"corpus/{name}.wav"), seconds, events, seed=seed, **audio)
        recordings.append(lhotse.Recording.from_file(file, recording_id=name))
        supervisions += [
            lhotse.SupervisionSegment(
                f"{name}{onset}", name, onset, offset - onset, speaker=name[0], **fields(label)
            )
            for label, onset, offset in events
        ]
    sets = lhotse.RecordingSet.from_recordings(recordings), lhotse.SupervisionSet.from_segments(supervisions)
    return lhotse.CutSet.from_manifests(*sets)


def saved(cuts):
    cuts.to_file(path := Path("manifests/cuts.jsonl.gz").absolute())
    return path


@pytest.mark.parametrize(
    "fields",
    [
        lambda label: {"text": label},
        lambda label: {
            "text": "a, b",
            "custom": {"label": label, "status": "fp", "file": "x.wav", "snr": np.nan},
        },
        lambda label: {"custom": {"audio_event": label}},
    ],
)
def test_windows_of_a_recording_give_each_event_once(lhotse, fields, monkeypatch):
    path = saved(cuts_of(lhotse, {"a/x": (10, EVENTS), "b/x": (2, [])}, fields).cut_into_windows(1.7))
    monkeypatch.chdir("/")
    first, second = sk.datasets.load_recordings(path).for_training().files
    assert [(e.label, e.onset, e.offset) for e in first.events] == EVENTS
    assert (first.unreviewed, second.events, second.name) == ((), (), "b/x.wav")


def test_what_no_cut_covers_is_neither_trained_on_nor_a_background(lhotse):
    (cut,) = cuts_of(lhotse, {"a": (10, EVENTS)})
    path = saved(lhotse.CutSet.from_cuts([cut.truncate(offset=2.5, duration=4.5)]))
    (file,) = sk.datasets.load_recordings(path).files
    assert (file.events, file.unreviewed) == ((sk.Event("high", 3, 3.5),), ((0, 2.5), (7, 10)))
    scene = {"background": {"bank": "cuts"}, "events": {"bank": "cuts", "snr": 20}}
    banks = {"cuts": {"table": path, "split": "shared", "reviewed": "all"}}
    audio = {"sample_rate": RATE, "duration": 2}
    clips = sk.Soundscapes({"audio": audio, "splits": {"train": 8}, "banks": banks, "scenes": {"s": scene}})
    assert clips.classes == ["high"]
    for clip in clips:
        spectrum = np.abs(np.fft.rfft(clip.audio[0]))
        assert spectrum[2 * PITCHES["low"]] < 5 * np.median(spectrum) < spectrum[2 * PITCHES["high"]] / 10


def test_whole_files_are_a_bank_like_a_folder_and_their_fields_are_columns(lhotse):
    files = {f"{speaker}{label}": (1, [(label, 0, 1)]) for speaker in "ab" for label in ("low", "high")}
    path = saved(cuts_of(lhotse, files))
    bank = {
        "table": path,
        "split": {"by": "speaker", "train": ["a"], "test": ["b"]},
        "ungroup": {"audio": "*"},
    }

    def clips(**more):
        scenes = {"s": {"events": {"bank": "cuts", "count": 9}}}
        recipe = {"splits": {"train": 1, "test": 1}, "banks": {"cuts": bank | more}, "scenes": scenes}
        return sk.Soundscapes(recipe, "test")

    events = clips().plan(0).events
    assert {(e.label, e.source.file, e.labelling) for e in events} == {
        ("low", "blow.wav", "activity"),
        ("high", "bhigh.wav", "activity"),
    }
    shutil.move("corpus", "moved")
    assert clips(path="moved").plan(0).events == events
    assert {row.label for row in sk.formats.read_labels(path, columns={"label": "speaker"})["alow.wav"]} == {
        "a"
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda cuts: cuts.perturb_speed(1.1), "Speed.*save_audios"),
        (lambda cuts: cuts.pad(duration=20), "MixedCut.*save_audios"),
        (lambda cuts: cuts.drop_recordings(), "no recording"),
        (lambda cuts: cuts.decompose()[0], "from_manifests"),
    ],
)
def test_cuts_that_are_not_parts_of_files_are_refused(lhotse, change, cause, monkeypatch):
    cuts = cuts_of(lhotse, {"a": (10, EVENTS)})
    monkeypatch.setattr(lhotse.MonoCut, "has_features", cause == "no recording")
    path = saved(change(cuts))
    with pytest.raises(sk.SynthkitError, match=f"cuts.jsonl.gz:1: .*{cause}"):
        sk.datasets.load_recordings(path)


def test_one_channel_of_a_file_is_refused_and_the_advice_works(lhotse):
    (cut,) = cuts_of(lhotse, {"a": (10, EVENTS)}, channels=2)
    cuts = lhotse.CutSet.from_cuts([cut.to_mono()[0]])
    with pytest.raises(sk.SynthkitError, match="only some of its file's channels"):
        sk.datasets.load_recordings(saved(cuts))
    (file,) = sk.datasets.load_recordings(saved(cuts.save_audios("plain", progress_bar=False))).files
    assert len(file.events) == 3


@pytest.mark.parametrize(
    "content", [b"", b"[1]\n", b'{"type": "MonoCut", "recording": 5}', b"\x1f\x8b\x08", b"{"]
)
@pytest.mark.parametrize("name", ["cuts.jsonl", "cuts.jsonl.gz"])
def test_a_damaged_manifest_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sk.SynthkitError, match=name):
        sk.formats.read_labels(tmp_path / name)
