"""The published designs, on stand-in files in the real layouts; ESC-10 on its real clips."""

import csv
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from synthkit import Soundscapes, SynthkitError, generate, load_recipe
from synthkit.banks.fetch import fetch
from synthkit.banks.manifest import load_manifest
from synthkit.datasets.check import check
from testkit.data import real_data
from tests.stand_ins import write_bank, write_noise

DESED_CLASSES = [
    "Alarm_bell_ringing",
    "Blender",
    "Cat",
    "Dishes",
    "Dog",
    "Electric_shaver_toothbrush",
    "Frying",
    "Running_water",
    "Speech",
    "Vacuum_cleaner",
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYNTHKIT_DATA", str(tmp_path / "data"))


def plans(recipe, split, count):
    clips = Soundscapes(recipe, split)
    return [clips.plan(index) for index in range(count)]


def spans(values, low, high):
    margin = 0.05 * (high - low)
    return low <= min(values) < low + margin and high - margin < max(values) <= high


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("urban-sed", "synthkit fetch urbansound8k"),
        ("esc10", "synthkit fetch esc10"),
        ("desed", "github.com/turpaultn/DESED"),
        ("joint-scenes", "Put at least three"),
    ],
)
def test_a_missing_bank_says_how_to_get_it(name, advice):
    with pytest.raises(SynthkitError, match=advice):
        generate(load_recipe(name), "out")
    assert not Path("out").exists()


def test_urban_sed():
    rows = ["slice_file_name,fsID,start,end,salience,fold,classID,class"]
    for fold in range(1, 11):
        for number in range(6):
            recording = 180937 if fold in (1, 9) and not number else fold * 100 + number
            name = f"{recording}-{number % 2}-0-{fold}.wav"
            write_noise(
                Path(f"UrbanSound8K/audio/fold{fold}/{name}"), 4, 8000 + 3025 * (number % 2), pause=(1, 2)
            )
            rows.append(
                f"{name},{recording},58.5,62.5,1,{fold},{number % 2},{('siren', 'drilling')[number % 2]}"
            )
    Path("UrbanSound8K/metadata").mkdir()
    Path("UrbanSound8K/metadata/UrbanSound8K.csv").write_text("\n".join(rows))
    fetch(load_manifest("urbansound8k"), Path("UrbanSound8K"))
    recipe = load_recipe("urban-sed")
    assert recipe.splits == {"train": 6000, "validate": 2000, "test": 2000}

    for split, folds in {"validate": {7, 8}, "test": {9, 10}, "train": {1, 2, 3, 4, 5, 6}}.items():
        drawn = plans(recipe, split, 900 if split == "train" else 30)
        assert {int(re.search(r"fold(\d+)", s.file)[1]) for plan in drawn for s in plan.sources()} == folds
    assert {len(plan.events) for plan in drawn} == set(range(1, 10))
    assert all(len({event.source for event in plan.events}) == len(plan.events) for plan in drawn)
    events = [event for plan in drawn for event in plan.events]
    assert {event.source_time for event in events} == {0}
    for field, bounds in {
        "level": (6, 30),
        "pitch": (-3, 3),
        "stretch": (0.8, 1.2),
        "source_duration": (0.5, 4),
    }.items():
        assert spans([getattr(event, field) for event in events], *bounds), field
    assert all(250 < count < 350 for count in Counter(plan.scene for plan in drawn).values())
    middle = {
        scene: np.mean([4 < e.onset < 6 for plan in drawn if plan.scene == scene for e in plan.events])
        for scene in recipe.scenes
    }
    assert middle["unimodal"] > middle["bimodal"] + 0.1 and middle["unimodal"] > middle["uniform"] + 0.1

    for clip in Soundscapes(recipe, "test")[:4]:
        assert clip.audio.shape == (1, 441_000)
        placed = [(event.onset, event.onset + event.duration) for event in clip.plan.events]
        assert np.array([(event.onset, event.offset) for event in clip.events]) == pytest.approx(
            np.array(placed), abs=1e-4
        )


def test_desed():
    for part, first in (("train", 1000), ("eval", 2000)):
        bank = Path(f"desed/audio/{part}/soundbank")
        for at, label in enumerate(
            [*DESED_CLASSES, "Frying_nOff", "Vacuum_cleaner_nOn", "Vacuum_cleaner_nOn_nOff"]
        ):
            for number in range(6):
                seconds = 11 if label.endswith("_nOn_nOff") else 0.1 if label == "Dishes" else 0.6
                write_noise(
                    bank / f"foreground/{label}/{first + 10 * at + number // 2}_{number % 2}.wav", seconds
                )
        write_bank(bank / "background", {"sins" if part == "train" else "youtube": 4}, seconds=10)
    write_bank(Path("desed/audio/eval/soundbank/foreground_short"), {"Dog": 2})
    without = load_recipe("desed", {"scenes.home.events.1": None})
    assert Soundscapes(without, "train").classes == DESED_CLASSES
    write_bank(Path("desed/non_target"), {"Door": 5})
    recipe = load_recipe("desed")

    drawn = {split: plans(recipe, split, 300) for split in recipe.splits}
    files = {
        split: {s.file for plan in own for s in plan.sources() if s.bank != "others"}
        for split, own in drawn.items()
    }
    assert all(re.match(r"eval/soundbank/(foreground|background)/", file) for file in files["test"])
    assert all(file.startswith("train/") for file in files["train"] | files["validate"])
    recordings = [{Path(file).stem.split("_")[0] for file in files[s] if "foreground" in file} for s in files]
    assert not recordings[0] & recordings[1]
    events = [event for plan in drawn["test"] for event in plan.events]
    assert spans([plan.backgrounds[0].loudness for plan in drawn["test"]], -55, -50)
    assert spans([event.level for event in events], 6, 30) and spans([event.pitch for event in events], -3, 3)
    assert {event.onset for event in events if "_nOn" in event.source.file} == {0}
    assert {round(event.onset + event.duration, 3) for event in events if "_nOff" in event.source.file} == {
        10
    }
    assert {event.label for event in events if event.labelling == "none"} == {"Door"}
    assert (
        Counter(event.label for event in events if event.labelling != "none").most_common(1)[0][0] == "Speech"
    )

    for clip in Soundscapes(recipe, "test")[:40]:
        assert clip.audio.shape == (1, 160_000)
        assert all(e.label in DESED_CLASSES and e.offset - e.onset > 0.2499 for e in clip.events)
        for label in DESED_CLASSES:
            for one, other in pairwise(event for event in clip.events if event.label == label):
                assert other.onset - one.offset > 0.1499 and other.onset - one.onset > 0.3999


def test_desed_keeps_its_official_validation_files_and_whole_sessions():
    def write(part, first, backgrounds):
        bank = Path(f"desed/audio/{part}/soundbank")
        for at, label in enumerate(DESED_CLASSES):
            for number in range(3):
                write_noise(
                    bank / f"foreground/{label}/{first + 10 * at + number}.wav", 12 if at == 1 else 0.3
                )
        for name in backgrounds:
            write_noise(bank / f"background/{name}.wav")

    def sins(sessions):
        return [f"sins/DevNode{node}_ex{s}_{part}" for s in sessions for node in (1, 2) for part in (1, 2)]

    def used():
        recipe = load_recipe("desed", {"scenes.home.events.1": None})
        drawn = {split: plans(recipe, split, 400) for split in recipe.splits}
        return drawn, {
            split: {s.file for plan in own for s in plan.sources()} for split, own in drawn.items()
        }

    tut = [f"tut-scenes-2017-dev/b{100 + at}_{start}_{start + 10}" for at in range(6) for start in (0, 10)]
    write("train", 1000, sins(range(8)) + tut)
    write("eval", 2000, ["youtube/a", "youtube/b"])
    sessions = [set(re.findall(r"ex\d+_|/b\d+_", " ".join(files))) for files in used()[1].values()]
    assert sessions[0] and sessions[1] and not sessions[0] & sessions[1]

    write("validation", 3000, sins([87]))
    drawn, files = used()
    for split, folder in {"train": "train", "validate": "validation", "test": "eval"}.items():
        everything = Path("desed/audio").glob(f"{folder}/**/*.wav")
        assert files[split] == {path.relative_to("desed/audio").as_posix() for path in everything}
    counts = [len(plan.events) for own in drawn.values() for plan in own if plan.events[0].label == "Dog"]
    assert max(counts) == 14 and np.mean(counts) == pytest.approx(7.5, abs=1)
    for event in (event for plan in drawn["train"] for event in plan.events if event.label == "Blender"):
        assert event.source_time == 0 or event.source_time + event.duration == pytest.approx(12, abs=1e-3)


def test_joint_scenes_has_the_published_table():
    """Bear, Nolasco and Benetos, 2019."""
    table = [
        ("bus", "clear_throat cough keys laughter phone speech"),
        (
            "busystreet",
            "bus_passby doorclose footsteps key_lock knock laughter motorbike speech running wind",
        ),
        ("office", "chairs_moving doorslam drawer keys knock laughter switch phone"),
        (
            "openairmarket",
            "bag_rustle bus_passby cooking footsteps footsteps_on_grass light_rain money speech wind",
        ),
        (
            "park",
            "bus_passby birdsong footsteps_on_grass gate lake laughter light_rain phone pushbike speech wind",
        ),
        ("quietstreet", "birdsong footsteps key_lock light_rain pushbike wind"),
        ("restaurant", "chairs_moving cooking doorclose footsteps laughter speech"),
        ("supermarket", "bag_rustle checkout_beeps footsteps money switch trolley"),
        ("tube", "announcement bag_rustle footsteps phone sliding_door_close speech train"),
        ("tubestation", "announcement footsteps running sliding_door_close speech train"),
    ]
    scenes = load_recipe("joint-scenes").scenes
    assert [(name, " ".join(scene.events[0].labels)) for name, scene in scenes.items()] == table


def test_joint_scenes():
    recipe = load_recipe("joint-scenes")
    allowed = {name: set(scene.events[0].labels) for name, scene in recipe.scenes.items()}
    classes = set.union(*allowed.values())
    assert (len(allowed), len(classes)) == (10, 32)
    assert [recipe.clips_in(split) for split in recipe.splits] == [2100, 300, 600]
    write_bank(Path("joint-scenes/events"), dict.fromkeys(classes, 3))
    write_bank(Path("joint-scenes/backgrounds"), dict.fromkeys(allowed, 3), seconds=2)

    drawn = {split: plans(recipe, split, 600 if split == "train" else 90) for split in recipe.splits}
    sources = [{source for plan in own for source in plan.sources()} for own in drawn.values()]
    assert len(set.union(*sources)) == sum(map(len, sources))
    for plain, up, down in zip(*(drawn["train"][at::3] for at in range(3)), strict=True):
        assert plain.events == up.events == down.events and not plain.steps
        assert -6 <= down.steps[0].drawn["semitones"] < 0 < up.steps[0].drawn["semitones"] <= 6
        assert plain.polyphony <= 3 and 1 <= len(plain.events) <= 3 * (len(allowed[plain.scene]) + 1)
        assert {event.label for event in plain.events} <= allowed[plain.scene]
        assert plain.backgrounds[0].label == plain.scene
    events = [event for plan in drawn["train"] for event in plan.events]
    assert spans([event.level for event in events], -15, 15) and spans([e.stretch for e in events], 0.8, 1.15)
    plain, up = Soundscapes(recipe, "test")[:2]
    assert up.audio.shape == (1, 30 * 44100) and len(up.events) == len(plain.events) == len(plain.plan.events)


def test_paths_are_those_beside_the_recipe_that_extends_it():
    Path("study").mkdir()
    Path("study/mine.yaml").write_text("extends: joint-scenes")
    assert load_recipe("study/mine.yaml").banks["sounds"].path == Path("study/joint-scenes/events").resolve()
    assert len(check(load_recipe("study/mine.yaml")).errors) == 2


def test_esc10_on_the_real_clips():
    fetch(load_manifest("esc10"), real_data("esc10"))
    summary = generate(
        load_recipe("esc10", {"splits": {"train": 0, "validate": 0, "test": 20}}), "out", jobs=1
    )
    assert summary.clips == 20 and len(summary.events) == 10 and all(summary.events.values())
    with Path("out/CREDITS.csv").open(encoding="utf-8-sig") as credits:
        assert {Path(row["file"]).name[0] for row in csv.DictReader(credits)} == {"5"}
