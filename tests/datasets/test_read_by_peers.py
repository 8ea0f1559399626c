"""Our datasets in the hands of the real Scaper, jams and scoring tools."""

import jams
import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.clip import table_events
from synthkit.datasets.replay.to_scaper import Exported, to_scaper
from testkit.migration import error_level, label_error
from testkit.peer_tools import run_peer
from testkit.workshop import WARPED, bank, hiss, recipe, tone

RATE, CLIPS = 16000, 6
EVENTS = {"count": {"integers": [1, 2]}, "duration": {"uniform": [0.5, 1]}, "snr": {"uniform": [6, 20]}}
NOISE = {"noise": "pink", "loudness": -45}
SCENES = {
    "noise": {"background": NOISE, "events": EVENTS},
    "recorded": {"background": {"bank": "places", "labels": ["long"]}, "events": EVENTS},
    "layers": {"background": [NOISE, {"bank": "places", "labels": ["short"]}], "events": EVENTS},
    "warped": {"background": NOISE, "events": EVENTS | WARPED, "room": {"rt60": 0.2}},
    "sparse": {"background": NOISE, "events": EVENTS | {"count": {"integers": [0, 3]}}},
}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("peers")
    sounds = bank(work / "sounds", RATE, {"low": tone(400, 2, RATE), "hiss": hiss(2, RATE, 2)})
    places = {"places": bank(work / "places", RATE, {"long": hiss(6, RATE), "short": hiss(1, RATE, 1)})}
    for name, scene in SCENES.items():
        settings = {"rate": RATE, "duration": 4, "banks": places, "labels": {"mode": "extent"}}
        clips = 3 * CLIPS if name == "sparse" else CLIPS
        sk.generate(recipe(sounds, scene, clips=clips, **settings), work / name, jobs=1)
    return work


def listed(folder, pattern):
    return sorted(map(str, folder.rglob(pattern)))


@pytest.fixture(scope="module")
def results(work, peers_python):
    calls, counts = {}, {}
    for name in ("noise", "recorded", "layers", "warped"):
        counts[name] = to_scaper(work / name, work / f"{name} exported", jobs=1)
        files = listed(work / f"{name} exported", "*.jams")
        calls[name] = ["render", {"files": files, "out": str(work / f"{name} by Scaper")}]
    for name, backgrounds in (("noise", "noise exported/background"), ("recorded", "places")):
        roots = {"fg_path": str(work / "sounds"), "bg_path": str(work / backgrounds)}
        given = {"files": listed(work / name, "*.jams"), "out": str(work / f"{name} as it is")}
        calls[f"{name} as it is"] = ["render", given | roots]
    tables = {"table": "train.tsv", "durations": "train_durations.tsv"}
    tables = {key: str(work / "sparse/metadata" / name) for key, name in tables.items()}
    calls["score"] = ["score", tables | {"texts": listed(work / "sparse/annotations", "*.txt")}]
    return run_peer("migration_peer.py", calls) | {"counts": counts}


def test_our_files_are_valid_jams(work, results):
    files = listed(work, "*.jams")
    assert len(files) == 11 * CLIPS
    for file in files:
        assert jams.load(file, validate=True, strict=True).annotations[0].namespace == "scaper"


@pytest.mark.parametrize("name", ["noise", "recorded", "layers"])
def test_scaper_renders_the_same_audio_from_an_export(work, results, name):
    assert results["counts"][name] == Exported(CLIPS, {})
    for ours in (work / name).glob("audio/train/*.wav"):
        assert error_level(ours, work / f"{name} by Scaper" / ours.name) < -40


@pytest.mark.parametrize("folder", ["noise as it is", "recorded as it is", "warped by Scaper"])
def test_scaper_places_the_same_events(work, results, folder, tmp_path):
    for clip in sk.Dataset(work / folder.split()[0]).split("train"):
        (tmp_path / "ours.txt").write_text(
            "".join(f"{e.onset}\t{e.offset}\t{e.label}\n" for e in clip.events)
        )
        assert label_error(tmp_path / "ours.txt", work / folder / f"{clip.plan.id}.txt") < 0.001
        theirs = soundfile.read(work / folder / f"{clip.plan.id}.wav")[0]
        assert np.std(theirs) == pytest.approx(np.std(clip.audio), rel=0.1)
    assert results["counts"]["warped"] == Exported(CLIPS, {"a room": CLIPS})


def test_the_scoring_tools_read_our_tables_unchanged(work, results):
    read = results["score"]
    truth = {
        clip.plan.id: [[round(e.onset, 6), round(e.offset, 6), e.label] for e in table_events(clip.events)]
        for clip in sk.Dataset(work / "sparse").split("train")
    }
    assert [] in truth.values()
    assert read["sed_eval"] == [[f"{name}.wav", *row] for name, rows in truth.items() for row in rows]
    assert read["sed_eval per file"] == list(truth.values())
    assert read["sed_scores_eval"] == truth
    assert read["durations"] == dict.fromkeys(truth, 4.0)
    assert read["psds_eval"] == 1
