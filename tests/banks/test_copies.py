"""Copies are one recording, and sounds that are only alike are not."""

import csv
import io
import itertools

import numpy as np
import pytest
import soundfile
import soxr

from synthkit import SynthkitError
from synthkit.banks import copies, scan
from synthkit.datasets.leaks import check_splits
from synthkit.datasets.recordings import load_recordings
from synthkit.datasets.soundscapes import open_catalog
from synthkit.dsp.fingerprint import fingerprint, matches
from synthkit.runtime.workers import Workers
from testkit.data import real_data

RATE = 44100


def joined(catalog):
    units = {unit for unit in catalog.units.values() if len(unit.recordings) > 1}
    return sorted(sorted(recording.file for recording in unit.recordings) for unit in units)


def splits_of(catalog):
    return {recording.file: unit.split for recording, unit in catalog.units.items()}


def prints(sounds, rate=8000):
    return [fingerprint(np.asarray(sound, np.float32), rate) for sound in sounds]


def test_every_kind_of_copy_is_one_recording_with_its_original(studio):
    def noise(seed):
        return np.random.default_rng(seed).normal(0, 0.1, 2 * RATE)

    changes = {
        "coded.mp3": lambda x: (x, RATE),
        "vorbis.ogg": lambda x: (x, RATE),
        "speech.opus": lambda x: (soxr.resample(x, RATE, 48000), 48000),
        "narrow.wav": lambda x: (soxr.resample(x, RATE, 8000), 8000),
        "quiet.flac": lambda x: (-0.05 * x + 0.2, RATE),
        "trimmed.wav": lambda x: (x[12345:-6789], RATE),
        "stereo.wav": lambda x: (np.stack([x, -x], axis=1), RATE),
        "everything.mp3": lambda x: (
            soxr.resample(np.stack([x, x / 2], axis=1)[777:40000], RATE, 16000),
            16000,
        ),
    }
    for seed, (name, change) in enumerate(changes.items()):
        studio.write(f"a/{'stuvwxyz'[seed]}.wav", noise(seed), RATE)
        options = {"format": "OGG", "subtype": "OPUS"} if name.endswith("opus") else {}
        studio.write(f"b/{name}", *change(noise(seed)), **options)
    catalog = studio.catalog("split: auto")
    assert joined(catalog) == [[f"a/{a}.wav", f"b/{b}"] for a, b in zip("stuvwxyz", changes, strict=True)]
    assert {unit.bonds for unit in catalog.units.values()} == {frozenset({"audio"})}
    assert len(joined(studio.catalog("ungroup: {audio: b/*.mp3}"))) == 6


def test_cuts_are_found_at_any_sample_and_placed_in_their_recording(studio):
    rng, long = np.random.default_rng(0), studio.noise(120)
    starts = (rng.integers(0, 8000, 40) + 20000 * np.arange(40)).tolist()
    found = matches(prints([long, *(long[start : start + 4000] for start in starts)]))
    assert [pair[:2] for pair in found] == [(0, at + 1) for at in range(40)]
    assert [shift for *_, shift in found] == pytest.approx([start / 8000 for start in starts], abs=0.02)


def test_tones_beeps_hums_clicks_and_silence_are_not_joined():
    rng, sounds = np.random.default_rng(0), [np.zeros(8000), np.zeros(9000), np.ones(8000), [], [1.0]]
    for seconds, hertz, hiss in itertools.product((0.2, 1, 2.3), (50, 440, 441, 1000), (0, 1e-3, 3e-2)):
        time = np.arange(round(seconds * 8000)) / 8000
        tone = np.sin(2 * np.pi * hertz * time)
        hum = sum(np.sin(2 * np.pi * hertz * n * time) / n for n in range(1, 3900 // hertz + 1))
        clicks = np.arange(len(time)) % (hertz + 500) == 0
        for sound in (tone, tone * np.hanning(len(time)), tone * (time % 0.25 < 0.1), hum, clicks):
            sounds.append(np.pad(0.3 * sound + rng.normal(0, hiss, len(time)), rng.integers(2) * 1000))
    assert matches(prints(sounds)) == []


def test_a_whistled_tune_is_told_by_its_notes():
    rng, time = np.random.default_rng(0), np.arange(1200) / 8000
    tunes = [
        np.concatenate([np.hanning(1200) * np.sin(2 * np.pi * note * time) for note in notes])
        for notes in rng.uniform(300, 2500, (20, 14))
    ]
    assert [pair[:2] for pair in matches(prints([*tunes, tunes[3][333:] / 5]))] == [(3, 20)]


def test_a_shared_jingle_or_ambience_does_not_make_copies(studio):
    jingle, ambience = studio.noise(1, "jingle"), studio.noise(4, level=1e-3)
    sounds = [np.concatenate([jingle, studio.noise(6, name)]) for name in "ab"]
    for hertz, start in ((500, 8000), (900, 8000), (500, 20000)):
        sounds.append(ambience + np.pad(studio.tone(hertz, 0.25), (start, 30000 - start)))
    assert matches(prints(sounds)) == []


def test_the_starter_bank_has_no_copies(studio):
    scene, more = "events: [{bank: b}, {bank: e}], background: {bank: a}", "e: {starter: events}"
    studio.fill("x/a.wav")
    assert joined(studio.catalog("split: shared", scene, more + "\n  a: {starter: ambiences}")) == []


def test_real_clips_join_only_where_their_waveforms_agree(studio):
    from scipy.signal import correlate

    folder = real_data("esc10")
    with (folder / "clips.csv").open() as table:
        files = [row["path"] for row in csv.DictReader(table) if row["label"] in ("baby_cry", "clock_tick")]
    sounds = [soundfile.read(folder / file, dtype="float32")[0] for file in files]
    ((first, second, _),) = matches(prints(sounds, RATE))
    a, b = sounds[first], sounds[second]
    assert np.abs(correlate(a, b)).max() > 0.4 * np.linalg.norm(a) * np.linalg.norm(b)


def test_the_last_bit_of_two_fading_sounds_does_not_join_them():
    sounds = []
    for name in ("2-118104-A.ogg", "5-221518-A.ogg"):
        samples, rate = soundfile.read(next(real_data("esc10").glob(f"*/{name}")), dtype="float32")
        soundfile.write(
            file := io.BytesIO(), soxr.resample(samples, rate, 8000).clip(-1, 1), 8000, format="WAV"
        )
        sounds.append(soundfile.read(io.BytesIO(file.getvalue()))[0])
    assert matches(prints(sounds)) == []


def test_long_annotated_recordings_are_compared_where_they_are_used(studio, monkeypatch):
    long = studio.noise(300)
    studio.write("a.wav", long)
    studio.write("b.flac", long[100 * 8000 + 3 :] / 2)
    studio.write("c.wav", studio.noise(40, "other"))
    studio.write("labels.csv", "path,onset,offset,label\na.wav,250,250.3,x\nb.flac,150,150.3,x\nc.wav,1,2,x")
    read, real = [], scan.read_span
    monkeypatch.setattr(scan, "read_span", lambda *span, **more: read.append(span[2]) or real(*span, **more))
    assert joined(studio.catalog("table: bank/labels.csv")) == [["a.wav", "b.flac"]]
    assert sum(read) < 100


def test_the_scan_gives_the_fingerprints_and_a_warm_start_needs_none(studio, monkeypatch):
    studio.write("x/a.wav", studio.noise(270))
    studio.write("x/b.wav", studio.noise(270)[200 * 8000 : 201 * 8000])
    monkeypatch.setattr("synthkit.banks.scan._fingerprint_file", None)
    assert joined(studio.catalog()) == [["x/a.wav", "x/b.wav"]]
    with monkeypatch.context() as warm:
        warm.setattr(copies, "fingerprints", None)
        assert joined(studio.catalog()) == [["x/a.wav", "x/b.wav"]]
    studio.write("x/b.wav", studio.noise(1, "another"))
    assert joined(studio.catalog()) == []


def test_of_copies_in_two_folds_the_most_held_out_stays(studio):
    for folder, gain in (("one", 1), ("two", 0.5), ("three", 0.25)):
        studio.write(f"{folder}/same.wav", gain * studio.noise(1))
        studio.fill(f"{folder}/{folder}.wav")
    catalog = studio.catalog("split: {by: folder, train: one, validate: two, test: three}")
    assert splits_of(catalog) == {
        "one/one.wav": "train",
        "two/two.wav": "validate",
        "three/three.wav": "test",
        "three/same.wav": "test",
    }
    causes = {recording.file: cause for recording, cause in catalog.left_out.items()}
    assert causes.keys() == {"one/same.wav", "two/same.wav"} and "three/same.wav" in causes["one/same.wav"]


def test_cuts_from_a_recording_that_is_divided_by_time_follow_their_part(studio):
    long = studio.noise(50)
    studio.write("../long/x/whole.wav", long)
    studio.write("../long/x/quieter.wav", long / 2)
    studio.write("../long/x/trimmed.wav", long[80000:])
    for name, start in {"early": 2, "soon": 5, "middle": 33, "late": 45, "across": 29}.items():
        studio.write(f"x/{name}.wav", long[start * 8000 : (start + 2) * 8000])
    scene, more = "events: {bank: b}, background: {bank: c}", "c: {path: long, split: time}"
    catalog = studio.catalog("split: auto", scene, more)
    assert {file: split for file, split in splits_of(catalog).items() if split} == {
        "x/early.wav": "train",
        "x/soon.wav": "train",
        "x/middle.wav": "validate",
        "x/late.wav": "test",
    }
    usable = catalog.in_split(catalog.banks["c"].sources["backgrounds"], "test")
    assert {source.ref.file for source in usable} == {"x/whole.wav", "x/quieter.wav"}


def test_a_source_cut_from_a_test_recording_is_refused(studio):
    long = studio.noise(20)
    field = studio.write("../field/night.flac", long)
    studio.write("x/call.wav", long[50001:60000] / 3)
    tested = load_recordings(field, split="test")
    with pytest.raises(SynthkitError, match=r"night\.flac is a recording in .*'test'.*call\.wav.* a copy"):
        check_splits([tested], studio.catalog("split: auto", splits="train"))
    check_splits([tested], open_catalog(studio.recipe("ungroup: {audio: x}", splits="train"), Workers(1)))
    with pytest.raises(SynthkitError, match=r"night\.flac.*call\.wav is a recording in the split 'train'"):
        check_splits([tested, load_recordings(studio.folder)])
