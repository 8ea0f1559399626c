"""Phrases and windows, checked against the tones in the rendered audio."""

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.banks.phrases import runs_of
from tests.tone_recordings import RATE, TONES, write

SONG = [("low", 1.0, 1.2), ("high", 1.3, 1.45), ("low", 1.6, 1.8), ("high", 5.0, 5.3), ("high", 5.5, 5.8)]


def recipe(folder, unit, bank=None, rate=RATE, **pool):
    if not (folder / "song.wav").exists():
        write(folder / "song.wav", 8, SONG)
        (folder / "song.txt").write_text("".join(f"{a}\t{b}\t{label}\n" for label, a, b in SONG))
    pool = {"bank": "songs", "unit": unit, "snr": 40, "snr_by": "rms", "fade": 0.002} | pool
    return sk.load_recipe(
        {
            "audio": {"sample_rate": rate, "duration": 2},
            "splits": {"train": 25},
            "banks": {"songs": {"path": folder, "annotations": folder} | (bank or {})},
            "scenes": {"wood": {"background": {"noise": "white"}, "events": pool}},
        }
    )


def sounding(clip, hertz):
    """For each 20 ms, whether a tone stands out."""
    frames = clip.audio[0].reshape(-1, clip.sample_rate // 50)
    powers = np.abs(np.fft.rfft(frames * np.hanning(frames.shape[1]))) ** 2
    return powers[:, hertz // 50 - 3 : hertz // 50 + 4].sum(axis=1) > 0.05 * powers.sum(axis=1).max()


@pytest.mark.parametrize("unit", ["phrase", "window"])
def test_the_labels_are_where_the_tones_are(tmp_path, unit):
    clips = sk.Soundscapes(recipe(tmp_path, unit, pitch=(-1, 1), stretch=(0.8, 1.25), duration=(0.5, 2)))
    for clip in clips:
        targets = sk.datasets.frame_targets(clip.events, list(TONES), 2, 0.02)
        assert clip.events
        for column, hertz in enumerate(TONES.values()):
            assert (sounding(clip, hertz) != targets[:, column]).sum() <= 2 * len(clip.events)


def test_a_phrase_keeps_its_timing_and_ends_at_a_long_pause(tmp_path):
    found = set()
    for clip in sk.Soundscapes(recipe(tmp_path, "phrase")):
        found.add(tuple((e.label, round(e.onset - clip.events[0].onset, 3)) for e in clip.events))
    assert found == {(("low", 0), ("high", 0.3), ("low", 0.6)), (("high", 0), ("high", 0.5))}
    apart = sk.Soundscapes(recipe(tmp_path, "phrase", {"phrase_gap": 0.05}))
    assert {len(clip.events) for clip in apart} == {1}


def test_windows_mix_in_a_dataset_that_passes_the_audit(tmp_path):
    mixed = recipe(tmp_path / "songs", "window", count=2, snr=(10, 20))
    sk.generate(mixed, tmp_path / "data", jobs=1)
    clips = sk.Dataset(tmp_path / "data").split("train")
    assert all([event.duration for event in clips.plan(at).events] == [2, 2] for at in range(25))
    assert sk.audit(tmp_path / "data", jobs=1).passed


@pytest.mark.parametrize("unit", ["event", "phrase", "window"])
def test_nothing_is_cut_from_an_avoided_span(tmp_path, unit):
    avoiding = recipe(tmp_path, unit, {"avoid": {"song.wav": [[1.5, 5.4]]}})
    clips = sk.Soundscapes(avoiding.with_overrides({"scenes.wood.background": {"bank": "songs"}}))
    parts = [part for plan in map(clips.plan, range(25)) for part in (*plan.events, *plan.backgrounds)]
    assert len(parts) == 50
    assert all(p.source_time + p.source_duration < 1.501 or p.source_time > 5.399 for p in parts)


def test_a_slip_in_an_avoided_file_is_refused(tmp_path):
    with pytest.raises(sk.SynthkitError, match=r"avoid.*did you mean 'song.wav'"):
        sk.Soundscapes(recipe(tmp_path, "event", {"avoid": {"sang.wav": [[0, 1]]}}))


def test_no_window_holds_a_span_that_may_be_a_target(tmp_path):
    write(tmp_path / "song.wav", 8, SONG)
    rows = "".join(f"song.wav,{a},{b},{'UNK' if a == 1.3 else 'POS'}\n" for _, a, b in SONG)
    (tmp_path / "song.csv").write_text(f"Audiofilename,Starttime,Endtime,Q\n{rows}")
    clips = sk.Soundscapes(recipe(tmp_path, "window"))
    events = [event for at in range(25) for event in clips.plan(at).events]
    assert events and all(e.source_time + e.source_duration <= 1.3 or e.source_time >= 1.45 for e in events)


def test_a_box_above_the_sample_rate_loses_its_label(tmp_path):
    time = np.arange(32000) / 16000
    soundfile.write(
        tmp_path / "song.wav", 0.3 * np.sin(2 * np.pi * np.where(time < 1, 500, 6000) * time), 16000
    )
    (tmp_path / "song.txt").write_text("0.5\t1\tlow\n\\\t400\t600\n1\t1.5\thigh\n\\\t5000\t7000\n")
    for rate, labels in (16000, {"low", "high"}), (8000, {"low"}):
        clips = sk.Soundscapes(recipe(tmp_path, "phrase", rate=rate))
        assert {event.label for clip in clips[:5] for event in clip.events} == labels


def test_phrases_need_annotations_and_their_labels(tmp_path):
    with pytest.raises(sk.SynthkitError, match="phrases are made from annotations"):
        sk.Soundscapes(recipe(tmp_path, "phrase", {"annotations": None}))
    with pytest.raises(sk.SynthkitError, match="so it must be labelled"):
        recipe(tmp_path, "window", labelled=False)


@pytest.mark.parametrize("seed", range(20))
def test_a_run_holds_every_label_that_sounds_in_its_region(seed):
    rng = np.random.default_rng(seed)
    onsets = np.sort(rng.uniform(0, 400, 300)).round(3)
    labels = [(str(at), a, round(a + rng.exponential(0.7) + 0.01, 3)) for at, a in enumerate(onsets)]
    spans = np.sort(rng.uniform(0, 400, 6)).round(3).reshape(-1, 2).tolist()
    runs = list(runs_of(labels, spans, rng.choice([0.1, 1, 60]), rng.choice([0.1, 30])))
    for (start, end), run in runs:
        assert any(low <= start and end <= high for low, high in spans)
        assert {name for name, a, b in labels if a < end and b > start} == {name for name, _, _ in run}
    reviewed = {name for name, a, b in labels if any(a < high and b > low for low, high in spans)}
    assert {name for _, run in runs for name, _, _ in run} == reviewed
