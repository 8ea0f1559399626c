import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile

from synthkit.clip import Event
from synthkit.datasets.leaks import check_splits
from synthkit.datasets.recordings import load_recordings
from synthkit.datasets.targets import frame_targets, known_frames
from synthkit.datasets.windows import RecordingWindows
from synthkit.errors import SynthkitError
from tests.tone_recordings import RATE, TONES, write

EVENTS = [("low", 0.2, 1.0), ("high", 3.5, 4.5), ("low", 11.0, 16.0), ("high", 24.0, 25.0)]


def table(path, rows, header="filename,onset,offset,event_label"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.fixture
def field(tmp_path):
    write(tmp_path / "audio/a.wav", 25, EVENTS)
    rows = [("a.wav", onset, offset, label) for label, onset, offset in EVENTS]
    return tmp_path / "audio", table(tmp_path / "labels.csv", rows)


@pytest.mark.parametrize("rate", [RATE, 11000])
def test_the_labels_of_random_windows_match_the_tones_in_them(field, rate):
    windows = RecordingWindows(load_recordings(*field), 4, rate, random=True)
    heard_any = 0
    for epoch in range(3):
        for index in range(len(windows)):
            clip = windows.clip(index, epoch)
            assert clip.audio.shape == (1, 4 * rate)
            spectra = np.abs(np.fft.rfft(clip.audio.reshape(200, -1))) / (rate / 100)
            heard = spectra[:, [tone // 50 for tone in TONES.values()]]
            targets = frame_targets(clip.events, list(TONES), 4, 0.02)
            assert (heard[targets == 1] > 0.14).all()
            assert (heard[targets == 0] < 0.16).all()
            heard_any += targets.sum()
    assert heard_any > 500


def test_fixed_windows_tile_the_recording_exactly(field):
    windows = RecordingWindows(load_recordings(*field), 4, RATE)
    joined = np.concatenate([windows.clip(index, epoch=5).audio[0] for index in range(len(windows))])
    assert np.array_equal(joined, soundfile.read(field[0] / "a.wav", dtype="float32")[0])
    assert windows[-1].events == [Event("high", 0, 1)]


def test_random_windows_move_and_hear_every_part_about_equally(field):
    windows = RecordingWindows(load_recordings(*field), 4, RATE, random=True)
    starts = np.array([windows.window(i, epoch)[1] for epoch in range(200) for i in range(len(windows))])
    assert len(set(starts)) > 1000
    times = np.linspace(0, 24.99, 100)[:, None]
    heard = ((times >= starts) & (times < starts + 4)).sum(axis=1) / 200
    assert 0.45 < heard.min() <= heard.max() < 1.8


def test_a_window_of_an_hour_long_file_takes_little_memory(tmp_path):
    with soundfile.SoundFile(tmp_path / "hour.wav", "w", RATE, 1, "PCM_U8") as file:
        for minute in range(60):
            file.write(np.full(60 * RATE, minute / 64, np.float32))
    (tmp_path / "notes.txt").write_text("3595\t3596\towl\n")
    tracemalloc.start()
    windows = RecordingWindows(load_recordings(tmp_path / "hour.wav", tmp_path / "notes.txt"), 10, RATE)
    last = windows[-1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(windows), last.events) == (360, [Event("owl", 5, 6)])
    np.testing.assert_allclose(last.audio, (59 - 29.5) / 64, atol=0.01)  # less the mean of the file
    assert peak < 8e6  # the whole file is 115 MB


def test_windows_can_be_moved_onto_rare_events(tmp_path):
    write(tmp_path / "a.wav", 200)
    labels = table(tmp_path / "labels.csv", [("a.wav", 77, 77.5, "owl")])
    windows = RecordingWindows(
        load_recordings(tmp_path / "a.wav", labels, on_events=0.5), 1, RATE, random=True
    )
    holding = [clip.events[0] for clip in windows if clip.events]
    assert 80 < len(holding) < 120
    assert np.ptp([event.onset for event in holding]) > 0.4


def test_only_reviewed_audio_is_known_and_the_rest_is_passed_over(field, tmp_path):
    (tmp_path / "seen.txt").write_text("0\t2\n2.5\t4\n20\t25\n")
    recordings = load_recordings(*field, reviewed=tmp_path / "seen.txt")
    assert recordings.files[0].unreviewed == ((2, 2.5), (4, 20))
    fixed = RecordingWindows(recordings, 4, RATE)
    assert [fixed.window(index)[1:] for index in range(len(fixed))] == [(0, 4), (20, 4), (24, 1)]
    assert known_frames(fixed[0], 0.5).tolist() == [True] * 4 + [False] + [True] * 3


def test_labels_can_be_renamed_ignored_or_mark_unreviewed_spans(field):
    (masked,) = load_recordings(*field, unreviewed_labels=["high"], rename={"low": "hum"}).files
    assert masked.events == (Event("hum", 0.2, 1), Event("hum", 11, 16))
    assert masked.unreviewed == ((3.5, 4.5), (24, 25))
    ignored = load_recordings(*field, ignore=["high"])
    assert (ignored.classes, ignored.files[0].unreviewed) == (["low"], ())


def test_a_recording_without_labels_is_not_silently_a_negative(field):
    write(field[0] / "b.wav", 2, seed=1)
    with pytest.raises(SynthkitError, match=r"says nothing about b\.wav.*unlisted: empty"):
        load_recordings(*field)
    assert {f.name: f.events for f in load_recordings(*field, unlisted="empty").files}["b.wav"] == ()
    assert {f.name: f.duration for f in load_recordings(*field, unlisted="skip").files} == {"a.wav": 25}


def test_weak_recordings_are_never_cut_and_unlabelled_ones_know_nothing(field, tmp_path):
    tags = table(tmp_path / "tags.csv", [("a.wav", '"low,high"')], "filename,event_labels")
    (weak,) = RecordingWindows(load_recordings(field[0], tags, supervision="weak"), 4, RATE, random=True)
    assert (weak.duration, weak.supervision) == (25, "weak")
    assert {event.label for event in weak.events} == set(TONES)
    unlabelled = RecordingWindows(load_recordings(field[0]), 4, RATE)
    assert [(clip.supervision, clip.events) for clip in unlabelled] == [("none", [])] * 7


def test_mistakes_are_named(field, tmp_path):
    with pytest.raises(SynthkitError, match="did you mean 'reviewed'"):
        load_recordings(*field, reviwed="x")
    with pytest.raises(SynthkitError, match="needs `labels`"):
        load_recordings(field[0], supervision="weak")
    with pytest.raises(SynthkitError, match="no such recording"):
        load_recordings(tmp_path / "nowhere")
    with pytest.raises(SynthkitError, match=r"late\.csv:2"):
        load_recordings(field[0], table(tmp_path / "late.csv", [("a.wav", 3000, 4000, "low")]))
    with pytest.raises(SynthkitError, match=r"labels\.csv: unknown class 'high'; did you mean 'High'"):
        load_recordings(*field).check_classes(["low", "High"])
    soundfile.write(tmp_path / "nan.wav", np.full(100, np.nan), RATE, "FLOAT")
    with pytest.raises(SynthkitError, match=r"nan\.wav: holds NaN"):
        load_recordings(tmp_path / "nan.wav").files[0].read()


@pytest.mark.parametrize("form", ["same", "copy.wav", "copy.flac"])
def test_a_recording_in_two_splits_is_refused(field, tmp_path, form):
    other = original = field[0] / "a.wav"
    if form == "copy.wav":
        other = shutil.copy(original, tmp_path / form)
    elif form == "copy.flac":
        soundfile.write(other := tmp_path / form, *soundfile.read(original, dtype="int16"))
    check_splits([load_recordings(*field), load_recordings(other)])
    with pytest.raises(SynthkitError, match=r"a\.wav is a recording in the split 'train'.*'test'"):
        check_splits([load_recordings(*field), load_recordings(other, split="test")])


def test_recordings_that_differ_only_briefly_are_not_copies(tmp_path):
    write(tmp_path / "a.wav", 10, [("low", 8, 8.1)])
    write(tmp_path / "b.wav", 10, [("high", 8, 8.1)])
    sets = [load_recordings(tmp_path / "a.wav"), load_recordings(tmp_path / "b.wav", split="test")]
    assert check_splits(sets) is None
