"""Each setting of a pool, heard in the clips: classes are tones, so a spectrum tells which of them sound."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from synthkit import Soundscapes
from synthkit.errors import SynthkitError
from testkit.workshop import bank, foreground, hiss, recipe, rendered, runs, tone
from tests.scenes.conftest import PITCHES, RATE


def classes_heard(clip):
    power = np.abs(np.fft.rfft(clip.audio[0])) ** 2
    hertz = np.fft.rfftfreq(clip.samples, 1 / RATE)
    return {k for k, pitch in PITCHES.items() if power[abs(hertz - pitch) < 100].sum() > 0.01 * power.sum()}


def sounding(audio):
    """Seconds at which sounds start and end in audio that is otherwise digital silence."""
    on = np.abs(audio[0]) > 0
    return runs(on | (np.roll(on, 3) & np.roll(on, -3))) / RATE


def plans(sounds, scene, **settings):
    clips = Soundscapes(recipe(sounds, scene, **settings), "train")
    return [clips.plan(index) for index in range(len(clips))]


def test_a_lead_class_brings_only_its_company(tones):
    leads = {"low": {"others": ["high"], "count": 3}, "middle": {"count": 2}}
    clips = rendered(tones, {"events": {"cooccurrence": leads, "duration": 0.5}}, duration=4, clips=20)
    seen = {(*sorted(classes_heard(clip)), len(clip.events)) for clip in clips}
    assert seen == {("high", "low", 3), ("middle", 2)}


def test_cooccurrence_from_deseds_json(tones, tmp_path):
    row = {"max_events": 3, "mean_events": 1, "classes": ["middle", "high"], "probas": [0.8, 0.2]}
    (tmp_path / "desed.json").write_text(json.dumps({"low": {"proba": 1, "co-occurences": row}}))
    drawn = plans(tones, {"events": {"cooccurrence": str(tmp_path / "desed.json")}}, clips=600)
    counts = Counter(event.label for plan in drawn for event in plan.events)
    assert counts["low"] == 600
    assert counts["middle"] / (counts["middle"] + counts["high"]) == pytest.approx(0.8, abs=0.05)
    sizes = Counter(len(plan.events) for plan in drawn)
    assert sorted(sizes) == [1, 2, 3] and all(170 < count < 230 for count in sizes.values())


def test_distractors_sound_without_a_label_also_in_empty_clips(tones):
    pools = [{"labels": ["low"]}, {"labels": ["high"], "labelled": False}]
    clips = rendered(tones, {"events": pools, "empty": 0.5}, duration=4, clips=16)
    assert clips.classes == ["low"]
    seen = {(*sorted(classes_heard(clip)), *(e.label for e in clip.events)) for clip in clips}
    assert seen == {("high", "low", "low"), ("high",)}


def test_a_class_never_sounds_as_a_distractor(tones):
    drawn = plans(tones, {"events": [{"labels": ["low"]}, {"labelled": False, "count": 3}]})
    assert {e.label for plan in drawn for e in plan.events if e.labelling == "none"} == {"middle", "high"}
    with pytest.raises(SynthkitError, match="'low' is a class"):
        plans(tones, {"events": [{}, {"labels": ["low"], "labelled": False}]})


def test_renaming_merges_labels(tones):
    clips = rendered(tones, {"events": {"rename": {"low": "hum", "middle": "hum"}}}, duration=3, clips=30)
    assert clips.classes == ["high", "hum"]
    seen = {(*classes_heard(clip), clip.events[0].label) for clip in clips}
    assert seen == {("low", "hum"), ("middle", "hum"), ("high", "high")}


@pytest.mark.parametrize("setting", [{"rename": {"lwo": "hum"}}, {"whole": ["lwo"]}, {"labels": ["lwo"]}])
def test_a_misspelt_label_is_named_with_the_nearest(tones, setting):
    with pytest.raises(SynthkitError, match=r"lwo.*low"):
        plans(tones, {"events": setting})


def test_where_filters_by_a_column(tones, tmp_path):
    (tmp_path / "t.csv").write_text("path,label,site\nlow/0.wav,call,a\nhigh/0.wav,call,b\n")
    sounds = tones | {"table": str(tmp_path / "t.csv")}
    clips = rendered(sounds, {"events": {"where": {"site": "b"}}}, duration=3, clips=8)
    assert all(classes_heard(clip) == {"high"} for clip in clips)


def test_min_gap_keeps_silence_between_events(tones):
    for clip in rendered(tones, {"events": {"count": 5, "duration": 1, "min_gap": 1}}, clips=20):
        spans = sounding(clip.audio)
        assert len(spans) == 5
        assert (spans[1:, 0] - spans[:-1, 1]).min() >= 1


@pytest.mark.parametrize(
    ("rule", "gap"), [({"same_class_overlap": False}, 0), ({"same_class_gap": 0.4}, 0.4)]
)
def test_a_ban_on_overlap_binds_the_class_in_every_pool_and_no_other(tones, rule, gap):
    shared = {"count": 2, "duration": 1.5}
    pools = [shared | rule | {"labels": ["low"]}, shared | {"labels": ["low"]}, shared | {"labels": ["high"]}]
    gaps = {"low": [], "high": []}
    for clip in rendered(tones, {"events": pools}, clips=25):
        for label, found in gaps.items():
            spans = [sounding(s.padded(clip.samples))[0] for s in clip.stems if s.label == label]
            found += [later[0] - earlier[1] for earlier, later in pairwise(spans)]
    assert len(gaps["low"]) == 75
    assert min(gaps["low"]) >= gap
    assert min(gaps["high"]) < 0


def test_sources_without_repeats(tones):
    pool = {"labels": ["low"], "count": {"integers": [4, 5]}, "repeat_sources": False}
    drawn = plans(tones, {"events": pool})
    assert all(len({event.source for event in plan.events}) == len(plan.events) == 4 for plan in drawn)
    assert {plan.unplaced for plan in drawn} == {0, 1}
    with pytest.raises(SynthkitError, match="5 events need more than 4"):
        plans(tones, {"events": pool | {"count": 5}})


def test_even_coverage_uses_a_classs_files_equally_and_in_any_order(tones):
    scene = {"events": {"count": {"integers": [0, 4]}, "coverage": "even"}, "empty": 0.2}
    drawn = plans(tones, scene, clips=200)
    for label in PITCHES:
        uses = Counter(event.source for plan in drawn for event in plan.events if event.label == label)
        assert len(uses) == 4
        assert max(uses.values()) - min(uses.values()) <= 1
    assert Soundscapes(recipe(tones, scene, clips=200), "train").plan(150) == drawn[150]


def test_whole_sounds_are_never_cut(tmp_path):
    lengths = {"word/fits": 1.5, "word/too_long": 6, "hum": 6}
    sounds = bank(tmp_path, RATE, {name: tone(500, seconds, RATE) for name, seconds in lengths.items()})
    clips = rendered(sounds, {"events": {"duration": 0.5, "whole": ["word"]}}, duration=4, clips=20)
    heard = {(clip.events[0].label, round(np.ptp(sounding(clip.audio)), 2)) for clip in clips}
    assert heard == {("word", 1.5), ("hum", 0.5)}
    with pytest.raises(SynthkitError, match="'hum' lasts at least 6 s"):
        plans(sounds, {"events": {"whole": True}}, duration=4)


@pytest.mark.parametrize(("pin", "span"), [("start", [0, 1.1]), ("end", [3.9, 5]), ("both", [0, 5])])
def test_pinned_sounds_touch_the_edge(tones, pin, span):
    """With `both`, the 3 s sources are looped."""
    scene = {"events": {"pin": pin, "duration": 1, "stretch": 1.1}}
    for clip in rendered(tones, scene, duration=5, clips=5):
        assert np.flatnonzero(clip.audio[0])[[0, -1]] / RATE == pytest.approx(span, abs=0.001)
        assert [(event.onset, event.offset) for event in clip.events] == [pytest.approx(span, abs=0.001)]


def test_deseds_folder_suffixes_pin_sounds_and_keep_their_real_edge(tmp_path):
    rising = hiss(2, RATE) * np.linspace(0.2, 1, 2 * RATE)
    sounds = bank(tmp_path, RATE, {"a_nOn": rising, "b_nOff": 0.9 * rising, "c_nOn_nOff": 0.8 * rising})
    seen = set()
    for clip in rendered(sounds, {"events": {"duration": 1}}, duration=5, clips=20):
        ((event, audio, _),) = foreground(clip)
        seen.add((event.label, *sounding(clip.audio).round(2).ravel()))
        kept = rising[RATE:] if event.label == "a" else rising[:RATE]
        assert np.corrcoef(audio[0, :RATE], kept)[0, 1] > 0.99
    assert seen == {("a", 0, 1), ("b", 4, 5), ("c", 0, 5)}


def test_overhanging_sounds_keep_an_onset_or_an_offset_as_in_desed(tmp_path):
    lengths = {"short": 1, "long": 6, "endless": 13, "begun_nOn": 3}
    sounds = bank(tmp_path, RATE, {name: hiss(seconds, RATE) for name, seconds in lengths.items()})
    shapes, inside = {}, {}
    for plan in plans(sounds, {"events": {"overhang": True, "count": 20}}, duration=4, clips=200):
        for event in plan.events:
            length = lengths.get(event.label, 3)
            opens, closes = event.source_time < 1e-3, event.source_time + event.duration > length - 1e-3
            assert (opens or event.onset == 0) and (
                closes or event.onset + event.duration == pytest.approx(4)
            )
            shapes.setdefault(event.label, []).append((opens, closes))
            inside.setdefault(event.label, []).append(event.duration)

    def shares(label):
        return {shape: count / len(shapes[label]) for shape, count in Counter(shapes[label]).items()}

    onset, offset = (True, False), (False, True)
    assert shares("long") == pytest.approx({onset: 0.5, offset: 0.5}, abs=0.05)
    assert shares("endless") == pytest.approx({onset: 0.375, offset: 0.375, (False, False): 0.25}, abs=0.05)
    # An onset from 0 to 3.75 s is after 3 s in a fifth of the draws.
    assert shares("short") == pytest.approx({onset: 0.2, (True, True): 0.8}, abs=0.05)
    assert np.percentile(inside["long"], [0, 50, 100]) == pytest.approx([0.25, 2.125, 4], abs=0.2)
    assert np.percentile(inside["begun"], [0, 50, 100]) == pytest.approx([0.25, 1.625, 3], abs=0.2)


def test_an_excerpt_may_begin_at_its_sources_start(tmp_path):
    late = np.concatenate([np.zeros(RATE), hiss(2, RATE)])
    pool = {"excerpt": "start", "duration": {"uniform": [0.5, 2]}}
    clips = list(rendered(bank(tmp_path, RATE, {"late": late}), {"events": pool}, duration=3, clips=12))
    assert {event.source_time for clip in clips for event in clip.plan.events} == {0}
    # Those of under a second hold nothing, and get no label.
    assert {(bool(clip.events), bool(clip.audio.any())) for clip in clips} == {(True, True), (False, False)}


@pytest.mark.parametrize("vary", [False, True])
def test_a_bout_repeats_at_drawn_intervals(tones, vary):
    bout = {"repeats": 6, "interval": {"uniform": [0.4, 0.6]}, "vary": vary}
    pool = {"duration": 0.2, "bout": bout, "loudness": {"uniform": [-40, -20]}}
    for clip in rendered(tones, {"events": pool}, clips=8):
        spans = sounding(clip.audio)
        intervals = np.diff(spans[:, 0])
        assert len(spans) == len(clip.events) == 6
        assert 0.399 < intervals.min() < intervals.max() - 0.01 < 0.591
        assert len(classes_heard(clip)) == 1
        assert (len({stem.audio.tobytes() for stem in clip.stems}) > 1) == vary


def test_a_bout_cuts_long_sounds_and_counts_the_repeats_that_pass_the_end(tones):
    bout = {"repeats": {"choice": [3, 12]}, "interval": 1}
    drawn = plans(tones, {"events": {"bout": bout}}, clips=20)
    assert {(len(plan.events), plan.unplaced, plan.polyphony) for plan in drawn} == {(3, 0, 1), (10, 2, 1)}


@pytest.fixture
def night(tmp_path):
    """A long recording with two annotated calls, one of them under a whistle that lies outside its box."""
    audio = 0.02 * hiss(60, RATE)
    audio[10 * RATE : 11 * RATE] += tone(400, 1, RATE) + tone(2900, 1, RATE)
    audio[30 * RATE : 32 * RATE] += tone(400, 2, RATE)
    audio[31 * RATE : 33 * RATE] += tone(1100, 2, RATE)
    bank(tmp_path, RATE, {"night": audio})
    rows = ["owl,9.8,11.2,200,800", "owl,30,32,200,1500", "frog,31,33,200,1500"]
    lines = ["path,label,onset,offset,low_freq,high_freq", *(f"night/0.wav,{row}" for row in rows)]
    (tmp_path / "calls.csv").write_text("\n".join(lines))
    return {"table": str(tmp_path / "calls.csv"), "split": "shared"}


def test_a_region_keeps_its_extent_and_its_box(night):
    for clip in rendered(night, {"events": {}}, duration=3, clips=4):
        assert classes_heard(clip) == {"low"}
        assert [event.offset - event.onset for event in clip.events] == [pytest.approx(1.4)]


def test_an_overlapping_annotation_is_labelled_too(night):
    scene = {"events": {"onset": 1, "stretch": 1.2}}
    clips = rendered(night | {"overlaps": "label"}, scene, duration=4, clips=25)
    seen = {tuple(sorted((e.label, round(e.onset, 3), round(e.offset, 3)) for e in c.events)) for c in clips}
    assert seen == {
        (("owl", 1, 2.68),),
        (("frog", 2.2, 3.4), ("owl", 1, 3.4)),
        (("frog", 1, 3.4), ("owl", 1, 2.2)),
    }


def test_an_overlapping_annotation_rests_on_its_recording(night):
    clips = Soundscapes(recipe(night | {"overlaps": "label"}, {"events": {}}, duration=4, clips=25), "train")
    for index, clip in enumerate(clips):
        assert {label for label, _ in clips.recordings(index)} == {event.label for event in clip.events}
    assert len({recording for index in range(25) for _, recording in clips.recordings(index)}) == 1


def test_decoys_and_backgrounds_hold_no_annotated_sound(night):
    scene = {"background": {"bank": "sounds"}, "events": {"decoys": True, "snr": 10}}
    for clip in rendered(night, scene, duration=4, clips=25):
        assert not clip.events
        assert [stem.role for stem in clip.stems] == ["background", "foreground"]
        power = np.abs(np.fft.rfft(clip.audio[0])) ** 2
        assert power.max() < 0.02 * power.sum()


@pytest.mark.parametrize("source_rate", [RATE, 44100])
def test_fades_spare_a_recordings_opening_attack(tmp_path, source_rate):
    time = np.arange(round(0.20003 * source_rate)) / source_rate
    ring = tone(2000, 0.20003, source_rate)
    sounds = bank(tmp_path, source_rate, {"knock": ring * np.exp(-time / 0.02), "hum": ring})
    for clip in rendered(sounds, {"events": {}}, duration=1, clips=12):
        ((event, (audio,), _),) = foreground(clip)
        opening = np.abs(audio[:24]).max() / np.abs(audio).max()
        assert opening > 0.9 if event.label == "knock" else opening < 0.3


def test_a_crop_past_the_end_of_an_event_is_refused_before_any_clip(tones):
    events = {"duration": 0.5, "steps": [{"crop": {"start": 0.6, "duration": 0.2}}]}
    with pytest.raises(SynthkitError, match=r"crop.start: is 0.6 s at the earliest"):
        Soundscapes(recipe(tones, {"events": events}), "train")


def test_an_event_that_ends_before_its_crop_is_counted_as_unplaced(tones):
    events = {"duration": {"uniform": [0.2, 0.8]}, "steps": [{"crop": {"start": 0.5, "duration": 0.2}}]}
    clips = rendered(tones, {"events": events}, clips=20)
    assert {(clip.plan.unplaced, bool(clip.events), bool(clip.audio.any())) for clip in clips} == {
        (1, False, False),
        (0, True, True),
    }


def test_a_crop_may_start_late_in_an_event_that_fills_the_clip(tones):
    events = {"pin": "both", "steps": [{"crop": {"start": 8, "duration": 1}}]}
    for clip in rendered(tones, {"events": events}, duration=10, clips=3):
        assert np.diff(sounding(clip.audio)).sum() == pytest.approx(1, abs=0.01)
