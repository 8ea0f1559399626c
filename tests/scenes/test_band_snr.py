"""`snr_by: band`, against SciPy's spectra of the stems."""

import numpy as np
import pytest
import soundfile

import synthkit as sk
from testkit.calls import KINDS, call
from testkit.isolation import annotated, band_snr
from testkit.workshop import WARPED, bank, foreground, hiss, recipe, rendered, tone

RATE = 16000
POOL = {"snr_by": "band", "snr": {"uniform": [-5, 20]}}


def errors(clips, band_of=lambda event: None):
    for clip in clips:
        behind = next(stem for stem in clip.stems if stem.role == "background").audio[0]
        for event, audio, labels in foreground(clip):
            spans = ([round((t - event.onset) * RATE) for t in (each.onset, each.offset)] for each in labels)
            labelled = np.concatenate([audio[0, start:end] for start, end in spans])
            yield band_snr(labelled, behind, RATE, band_of(event)) - event.level


@pytest.mark.parametrize("colour", ["white", "brown"])
def test_it_is_measured_in_the_band_and_the_time_of_the_event(tmp_path, colour):
    rng = np.random.default_rng(0)
    sounds = {kind: np.pad(0.1 * call(kind, 0.3, RATE, rng)[0], RATE // 2) for kind in KINDS}
    scene = {"background": {"noise": colour}, "events": POOL | WARPED | {"count": 3}}
    found = np.abs([*errors(rendered(bank(tmp_path, RATE, sounds), scene, duration=4, clips=8))])
    assert len(found) == 24 and np.median(found) < 0.3 and found.max() < 1.5


def test_the_pauses_of_a_phrase_do_not_count(tmp_path):
    recorded = np.tile(np.pad(tone(2000, 0.05, RATE), (3200, 0)), 8)
    sounds = annotated(
        tmp_path, RATE, [(recorded, [("a", 4000 * at + 3200, 4000 * at + 4000) for at in range(8)])]
    )
    scene = {"background": {"noise": "pink"}, "events": POOL | {"unit": "phrase"}}
    found = np.abs([*errors(rendered(sounds, scene, duration=4, clips=3))])
    assert len(found) == 3 and found.max() < 0.7


def test_a_box_is_the_band_and_moves_with_pitch(tmp_path):
    sounds = annotated(tmp_path, RATE, [(tone(2000, 2, RATE), [])])
    (tmp_path / "0.txt").write_text("0.5\t1.0\ta\n\\\t1000\t3000\n")
    scene = {"background": {"noise": "pink"}, "events": POOL | {"pitch": 12}}
    found = np.abs([*errors(rendered(sounds, scene, duration=4, clips=2), lambda event: (2000, 6000))])
    assert len(found) == 2 and found.max() < 0.3


def test_an_event_stays_audible_where_the_background_is_empty(tmp_path):
    banks = {"places": bank(tmp_path / "places", RATE, {"hum": tone(100, 3, RATE)})}
    sounds = bank(tmp_path / "sounds", RATE, {"call": tone(6000, 0.3, RATE)})
    scene = {"background": {"bank": "places"}, "events": {"snr_by": "band", "snr": 20}}
    ((_, audio, _),) = foreground(rendered(sounds, scene, duration=2, banks=banks)[0])
    assert np.abs(audio).max() > 2**-15


def test_audit_finds_a_wrong_level(tmp_path):
    sounds = bank(tmp_path / "bank", RATE, {"call": hiss(0.4, RATE)})
    scene = {"background": {"noise": "pink"}, "events": POOL, "room": {"rt60": 0.2}}
    sk.generate(recipe(sounds, scene, duration=1, clips=1, output={"stems": True}), tmp_path / "data", jobs=1)
    assert not sk.audit(tmp_path / "data", jobs=1).breaches
    (stem,) = (tmp_path / "data").rglob("foreground0*")
    soundfile.write(stem, soundfile.read(stem)[0] / 2, RATE, subtype=soundfile.info(stem).subtype)
    assert "snr" in {breach.check for breach in sk.audit(tmp_path / "data", jobs=1).breaches}


@pytest.mark.parametrize(("more", "cause"), [({}, "needs a background"), ({"loudness": -20}, "no meaning")])
def test_it_needs_a_background(tones, more, cause):
    with pytest.raises(sk.SynthkitError, match=cause):
        recipe(tones, {"events": {"snr_by": "band"} | more})
