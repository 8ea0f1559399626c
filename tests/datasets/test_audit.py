"""Clean datasets pass, and each kind of breach is planted in one and found in its clip."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from synthkit import Dataset, SynthkitError, generate
from synthkit.cli import app
from synthkit.datasets.audit import CHECKS, audit
from synthkit.recipe import Recipe
from synthkit.store.clip_files import write_clips
from testkit.data import benchmark_recipe
from testkit.workshop import bank, hiss, tone

RATE = 8000
CLIP = "train_000001"
AUDIO, TEXT, JAMS = (
    f"audio/train/{CLIP}.wav",
    f"annotations/train/{CLIP}.txt",
    f"annotations/train/{CLIP}.jams",
)
STEPS = [
    {name: settings | {"p": 0.3}}
    for name, settings in {
        **{name: {} for name in ("time_stretch", "pitch_shift", "shift", "silence", "mixup", "block_mix")},
        **{name: {} for name in ("splice", "low_pass", "high_pass", "clipping", "compress", "noise", "gain")},
        "reverb": {"rt60": 0.4},
        "crop": {"duration": 2},
    }.items()
]


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    made = {}
    for take in range(6):
        burst = hiss(0.2, RATE, take)
        made[f"knocks/{take}"] = np.concatenate([burst, np.zeros(RATE // 2), burst])
        made[f"beep/{take}"] = tone(500 + 40 * take, 0.7, RATE)
    return {"path": bank(tmp_path_factory.mktemp("sounds"), RATE, made)["path"]}


def made(folder, sounds, overrides=()):
    events = {"bank": "sounds", "count": 2, "snr": {"uniform": [0, 20]}, "pitch": {"uniform": [-2, 2]}}
    document = {
        "audio": {"sample_rate": RATE, "duration": 3},
        "splits": {"train": 4, "test": 2},
        "banks": {"sounds": sounds},
        "scenes": {"yard": {"background": {"noise": "pink"}, "events": events, "max_polyphony": 1}},
        "output": {"stems": True},
    }
    generate(Recipe.from_document(document, "recipe", dict(overrides)), folder, jobs=1)
    return folder


@pytest.fixture(scope="module")
def clean(tmp_path_factory, sounds):
    return made(tmp_path_factory.mktemp("clean"), sounds)


@pytest.fixture
def folder(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "data")


def found(folder, **options):
    return {(each.check, each.clip) for each in audit(folder, jobs=1, **options).breaches}


def test_a_clean_dataset_passes_every_check(clean):
    result = audit(clean).to_data()
    assert result["checks"] == {name: {"clips": 6, "breaches": 0} for name in CHECKS}
    assert result["measured"]["events"] == 12
    assert result["measured"]["worst_snr_error"] < 0.05
    assert result["measured"]["clips_by_polyphony"] == {"1": 6}


@pytest.mark.parametrize(
    "overrides",
    [
        {"augment": {"steps": STEPS, "copies": 5}},
        {"augment": {"steps": STEPS, "copies": 5}, "output.stems": False, "scenes.yard.room": {"rt60": 0.5}},
        {"scenes.yard.events.steps": ["low_pass", "time_stretch"], "scenes.yard.max_polyphony": None},
        {"labels": {"mode": "extent"}, "output.format": "flac", "audio.channels": 2},
        {"labels": {"clean_up": "desed"}, "scenes.yard.events.count": 6, "scenes.yard.max_polyphony": 3},
        {"labels": {"threshold": 10, "min_gap": 0.6}, "scenes.yard.empty": 0.5},
        {"scenes.yard.events.snr_by": "rms", "scenes.yard.events.snr_band": [300, 2000]},
        {"scenes.yard.background": None, "scenes.yard.events.loudness": -3},
        {"scenes.yard.background": [{"noise": "pink"}, {"noise": "brown"}], "scenes.yard.events.snr": 55},
        {"banks.sounds.split": "shared", "output.bit_depth": "float"},
        {"output.clips_per_tar": 3, "output.bit_depth": 24},
        {"banks.sounds.split": "time", "scenes.yard.background": {"bank": "sounds", "labels": ["beep"]}},
    ],
)
def test_whatever_a_recipe_asks_for_audits_clean(tmp_path, sounds, overrides):
    result = audit(made(tmp_path, sounds, overrides), jobs=1)
    assert result.breaches == []
    assert result.checked["replay"] == result.checked["snr"] == result.checked["labels"] == result.clips


def replace(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def edit_audio(path, change):
    audio, rate = soundfile.read(path)
    soundfile.write(path, change(audio), rate, subtype=soundfile.info(path).subtype)


def edit_rows(path, change):
    rows = path.read_text().splitlines()
    path.write_text("".join(f"{change(row) if CLIP in row else row}\n" for row in rows))


def edit_jams(folder, change):
    document = json.loads((folder / JAMS).read_text())
    change(*(layer["data"] for layer in document["annotations"]))
    (folder / JAMS).write_text(json.dumps(document))


def stem(folder, number=0):
    return next((folder / "stems/train" / CLIP).glob(f"foreground{number}_*"))


def edit_stem(folder, change, number=0):
    """And the mix with it, so that they still sum."""
    old = soundfile.read(stem(folder, number))[0]
    edit_audio(stem(folder, number), change)
    edit_audio(folder / AUDIO, lambda mix: mix - old + change(old))


def relabel(folder, change):
    """In every file alike, so that only the sound can tell."""
    dataset = Dataset(folder)
    clips = dataset.split("train")
    clip = clips[1].changed(events=change(clips[1].events))
    for path in dataset.layout.clip_files("train", range(1, 2)):
        path.unlink()
    [(_, written)] = write_clips([clip], lambda _: clips.recordings(1), dataset.layout, False)
    for ending, rows in written.items():
        path = dataset.layout.table("train", ending)
        lines = path.read_bytes().splitlines(keepends=True)
        own = [at for at, line in enumerate(lines) if CLIP.encode() in line]
        path.write_bytes(b"".join([*lines[: own[0]], rows, *lines[own[-1] + 1 :]]))


def whole_clip(events):
    return [type(events[0])(events[0].label, 0, 3, origin=events[0].origin), *events[1:]]


def onto_the_first(folder):
    starts = [np.flatnonzero(soundfile.read(stem(folder, number))[0])[0] for number in (0, 1)]
    edit_stem(folder, lambda audio: np.roll(audio, starts[0] - starts[1]), 1)


PLANTED = {
    "no audio": ("files", lambda f: (f / AUDIO).unlink()),
    "cut audio": ("files", lambda f: (f / AUDIO).write_bytes((f / AUDIO).read_bytes()[:-1000])),
    "short audio": ("files", lambda f: edit_audio(f / AUDIO, lambda audio: audio[:-1])),
    "no text": ("files", lambda f: (f / TEXT).unlink()),
    "broken JAMS": ("files", lambda f: (f / JAMS).write_text("{}")),
    "no stem": ("files", lambda f: stem(f).unlink()),
    "broken plan": ("files", lambda f: edit_rows(f / "metadata/train_plans.jsonl", lambda row: row[:50])),
    "text": ("agreement", lambda f: (f / TEXT).write_text("0.1\t0.2\tbeep\n")),
    "strong table": ("agreement", lambda f: edit_rows(f / "metadata/train.tsv", lambda row: row + "s")),
    "unlisted": ("agreement", lambda f: edit_rows(f / "metadata/train.tsv", lambda row: "")),
    "weak table": ("agreement", lambda f: edit_rows(f / "metadata/train_weak.tsv", lambda row: row + ",cat")),
    "durations": ("agreement", lambda f: replace(f / "metadata/train_durations.tsv", "1.wav\t3", "1.wav\t4")),
    "scenes": ("agreement", lambda f: edit_rows(f / "metadata/train_scenes.tsv", lambda row: row + "s")),
    "JAMS label": ("agreement", lambda f: edit_jams(f, lambda _, labels: labels[0].update(duration=0.01))),
    "JAMS weight": ("agreement", lambda f: edit_jams(f, lambda _, labels: labels[0].update(confidence=0.5))),
    "JAMS SNR": ("agreement", lambda f: edit_jams(f, lambda scene, _: scene[1]["value"].update(snr=99))),
    "no sum": ("stems", lambda f: edit_audio(f / AUDIO, lambda audio: audio * 0.9)),
    "louder event": ("snr", lambda f: edit_stem(f, lambda audio: audio * 1.2)),
    "label on silence": ("labels", lambda f: relabel(f, whole_clip)),
    "sound with no label": ("labels", lambda f: relabel(f, lambda events: events[1:])),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_breach_is_found_from_the_files_alone(folder, name):
    check, plant = PLANTED[name]
    plant(folder)
    assert found(folder, sample=0) == {(check, CLIP)}


def test_the_measured_snr_error_is_the_planted_one(folder):
    edit_stem(folder, lambda audio: audio * 2)
    assert audit(folder, sample=0).to_data()["measured"]["worst_snr_error"] == pytest.approx(6.02, abs=0.1)


def test_clipping_and_polyphony(folder):
    onto_the_first(folder)
    assert ("polyphony", CLIP) in found(folder, sample=0)
    assert ("clipping", CLIP) not in found(folder, sample=0)
    edit_audio(folder / AUDIO, lambda audio: np.clip(audio * 500, -1, 1))
    assert ("clipping", CLIP) in found(folder, sample=0)


@pytest.mark.parametrize("by", ["file", "recording", "part"])
def test_a_source_in_two_splits(tmp_path, sounds, by):
    folder = made(tmp_path, sounds, {"banks.sounds.split": "time"} if by == "part" else {})
    path = folder / "metadata/test_plans.jsonl"
    taken = json.loads((folder / "metadata/train_plans.jsonl").read_text().splitlines()[0])
    first, *others = path.read_text().splitlines()
    record = json.loads(first)
    if by == "recording":
        record["recordings"] = taken["recordings"]
    else:
        record["events"][0] |= {key: taken["events"][0][key] for key in ("source", "source_time")}
    path.write_text("\n".join([json.dumps(record), *others]))
    leaks = [each for each in audit(folder, sample=0).breaches if each.check == "splits"]
    assert leaks
    assert all(
        "test_000000" in each.clip + each.cause and "train_" in each.clip + each.cause for each in leaks
    )


def test_a_clip_copied_into_another_split(folder):
    shutil.copy(folder / AUDIO, folder / "audio/test/test_000000.wav")
    assert "splits" in {check for check, _ in found(folder, sample=0)}


def test_without_stems_rendering_again_tells(tmp_path, sounds):
    folder = made(tmp_path, sounds, {"output.stems": False})
    relabel(folder, whole_clip)
    edit_audio(folder / "audio/test/test_000001.wav", lambda audio: audio[::-1])
    assert found(folder, sample=0) == set()
    assert found(folder) == {("replay", CLIP), ("labels", CLIP), ("replay", "test_000001")}


def test_breaches_in_tar_shards(tmp_path, sounds):
    folder = made(tmp_path, sounds, {"output.clips_per_tar": 3})
    offsets = folder / "metadata/train_offsets.tsv"
    edit_rows(offsets, lambda row: row + "0")
    assert found(folder) == {("agreement", CLIP)}
    edit_rows(offsets, lambda row: row[:-1])
    tar = folder / "shards/test/test-000000.tar"
    tar.write_bytes(tar.read_bytes()[: tar.stat().st_size * 3 // 4])
    breaches = audit(folder).breaches
    assert {(each.check, each.clip) for each in breaches} == {("files", tar.name), ("files", "test_000001")}
    assert breaches[-1].cause.startswith(f"{tar}:test_000001")


def test_moved_banks_are_noted_and_can_be_named(tmp_path, sounds):
    shutil.copytree(sounds["path"], tmp_path / "old")
    folder = made(tmp_path / "data", {"path": str(tmp_path / "old")}, {"output.stems": False})
    (tmp_path / "old").rename(tmp_path / "new")
    result = audit(folder)
    assert not result.passed and not result.breaches
    assert result.not_checked == ["stems", "snr", "polyphony", "labels", "replay"]
    done = CliRunner().invoke(app, ["audit", str(folder)])
    assert done.exit_code == 3 and "INCOMPLETE" in done.stdout and "No problem found." not in done.stdout
    assert "No clip was rendered again" in result.notes[0]
    assert audit(folder, overrides={"banks.sounds.path": str(tmp_path / "new")}).checked["snr"] == 6


@pytest.mark.parametrize("change", [{"splits.test": 0}, {"banks.sounds.split": "shared"}])
def test_a_promise_that_was_not_made_is_neither_ok_nor_missing(tmp_path, sounds, change):
    done = CliRunner().invoke(app, ["audit", str(made(tmp_path, sounds, change))])
    (line,) = (line for line in done.stdout.splitlines() if line.startswith(CHECKS["splits"]))
    assert done.exit_code == 0 and line.endswith("does not apply")


def test_breaches_of_the_dataset_as_a_whole(folder):
    (folder / "metadata/test_weak.tsv").unlink()
    with (folder / "metadata/train.tsv").open("a") as table:
        table.write("train_000004.wav\t0\t1\tbeep\n")
    assert found(folder) == {("files", "test_weak.tsv"), ("files", "train_000004.wav")}
    replace(folder / "dataset.json", '"complete": true', '"complete": false')
    assert found(folder) == {("files", "dataset.json")}


def test_what_is_no_dataset_is_refused(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    for path, cause in (
        ("empty", "is not a dataset"),
        ("absent", "no such folder"),
        ("data/annotations", "dataset.json"),
    ):
        with pytest.raises(SynthkitError, match=cause):
            audit(tmp_path / path)


def test_the_command_exits_1_and_names_the_clip(folder):
    assert CliRunner().invoke(app, ["audit", str(folder)]).exit_code == 0
    (folder / AUDIO).unlink()
    done = CliRunner().invoke(app, ["audit", str(folder)])
    assert done.exit_code == 1
    assert f"  {CLIP}: " in done.stdout
    assert json.loads(CliRunner().invoke(app, ["audit", str(folder), "--json"]).stdout)["passed"] is False


def test_real_recordings_in_rooms_and_augmented_audit_clean(tmp_path):
    overrides = {"audio.sample_rate": 16000, "splits": {"train": 8, "test": 8}, "augment.steps": STEPS}
    generate(benchmark_recipe("esc10-sed", overrides), tmp_path, jobs=1)
    result = audit(tmp_path, jobs=1)
    assert result.breaches == []
    assert result.checked["labels"] == 16
