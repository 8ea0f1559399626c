import json
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from jsonschema import validate
from ruamel.yaml import YAML
from typer.testing import CliRunner

from synthkit import Soundscapes, SynthkitError, load_recipe
from synthkit.cli import app
from synthkit.datasets.init import init
from synthkit.datasets.soundscapes import open_catalog
from testkit.data import real_data
from tests.stand_ins import write_bank, write_noise

SOUNDS = Path("sounds")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drawn(split, count=60):
    clips = Soundscapes(load_recipe("recipe.yaml"), split)
    return [clips.plan(index) for index in range(count)]


def files(split, label=None):
    events = (event for plan in drawn(split) for event in plan.events if event.source.bank == "sounds")
    return {event.source.file for event in events if label in (None, event.label)}


def regions(plans):
    return {event.source.region for plan in plans for event in plan.events if event.labelling == "extent"}


def test_label_folders_give_a_recipe_that_generates_and_moves_with_them():
    write_bank(Path("study/sounds"), {"cat": 8, "dog": 8}, rate=16000)
    said = CliRunner().invoke(app, "init study/sounds -o study/r.yaml").stdout
    assert "2 class(es)" in said and "10 s at 16,000 Hz: 1,200 train, 300 validate, 300 test" in said
    Path("study").rename("moved")
    result = CliRunner().invoke(app, "generate moved/r.yaml -o out -j 1 --set splits={train:\\ 40}")
    assert result.exit_code == 0, result.output
    assert load_recipe("moved/r.yaml").audio.sample_rate == 16000
    assert 0 < sum(not path.read_text() for path in Path("out/annotations/train").glob("*.txt")) < 15


def test_the_schema_line_names_a_file_that_accepts_the_recipe():
    init(write_bank(SOUNDS, {"cat": 3, "dog": 1}))
    text = Path("recipe.yaml").read_text()
    address = text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    validate(YAML(typ="safe").load(text), json.loads(Path(url2pathname(urlparse(address).path)).read_text()))


def test_nothing_is_overwritten_unasked():
    write_bank(SOUNDS, {"dog": 3})
    Path("recipe.yaml").write_text("mine")
    with pytest.raises(SynthkitError, match="--overwrite"):
        init(SOUNDS)
    assert Path("recipe.yaml").read_text() == "mine"
    assert init(SOUNDS, overwrite=True).classes == ["dog"]


@pytest.mark.parametrize("folder", ["007", "~", "a: [b] #c", "null", "two\nlines"])
def test_names_of_any_spelling_stay_text(folder):
    labels = [
        "007",
        "1e3",
        "true",
        "null",
        "no",
        "a: b",
        "#x",
        "[y]",
        "*z",
        'it\'s "so"',
        "犬",
        "-",
        "2024-01-01",
        "l\nm",
    ]
    write_bank(Path(folder), dict.fromkeys(labels, 3) | {"x, {rare}\n": 1, "e\u0301": 3})
    init(Path(folder).absolute())
    recipe = load_recipe("recipe.yaml")
    assert recipe.name == folder
    assert Soundscapes(recipe, "test").classes == sorted([*labels, "é"])


def test_adding_files_moves_no_old_one():
    def places():
        return {r.file: unit.split for r, unit in open_catalog(load_recipe("recipe.yaml")).units.items()}

    labels = ["a", "b", "c", "d"]
    init(write_bank(SOUNDS, dict.fromkeys(labels, 3)))
    before = places()
    assert load_recipe("recipe.yaml").banks["sounds"].split.pin
    write_bank(SOUNDS, dict.fromkeys(labels, 20))
    assert before.items() < places().items()


def test_a_class_with_too_few_recordings_is_left_out_and_not_shared():
    draft = init(write_bank(SOUNDS, {"dog": 6, "owl": 2}))
    assert draft.classes == ["dog"] and any("'owl'" in note for note in draft.notes)
    assert files("test") and not files("train") & files("test")


@pytest.mark.parametrize(("seconds", "way", "splits"), [(1, "auto", 1), (30, "time", 3)])
def test_too_few_recordings_altogether(seconds, way, splits):
    draft = init(write_bank(SOUNDS, {"dog": 1, "owl": 2}, seconds=seconds))
    recipe = load_recipe("recipe.yaml")
    assert (recipe.banks["sounds"].split.by, len(recipe.splits)) == (way, splits)
    assert any("too few" in note for note in draft.notes) and len(files("train")) == 3


@pytest.mark.parametrize("parts", [("train", "eval"), ("Training", "val", "test")])
def test_split_folders_are_kept(parts):
    for part in parts:
        write_bank(SOUNDS / part, {"cat": 3, "dog": 3})
    assert init(SOUNDS).classes == ["cat", "dog"]
    for split, part in {"train": parts[0], "validate": parts[-2], "test": parts[-1]}.items():
        assert {file.split("/")[0] for file in files(split)} == {part}
    assert not files("train") & files("validate")


def test_split_folders_are_not_taken_for_classes():
    assert init(write_bank(SOUNDS, {"train": 4, "test": 2})).classes == ["sounds"]


def test_a_table_gives_labels_and_folds():
    write_bank(SOUNDS, {"audio": 10})
    (SOUNDS / "meta").mkdir()
    rows = [f"{at}.wav;{at % 5 + 1};{'cat' if at < 5 else 'dog'}" for at in range(10)]
    (SOUNDS / "meta/clips.csv").write_text("\n".join(["filename;fold;category", *rows]))
    (SOUNDS / "notes.txt").write_text("Recorded in spring.")
    assert init(SOUNDS).classes == ["cat", "dog"]
    assert files("test") == {"audio/4.wav", "audio/9.wav"}


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        (".txt", "2\t3\towl\n7\t8\tfox\n"),
        (
            ".Table.1.selections.txt",
            "Selection\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tSpecies\n"
            "1\t2\t3\t500\t2000\towl\n2\t7\t8\t500\t3000\tfox\n",
        ),
    ],
)
def test_label_files_beside_long_recordings(ending, text):
    for night in range(4):
        write_noise(SOUNDS / f"night{night}.wav", 25)
        (SOUNDS / f"night{night}{ending}").write_text(text)
    assert init(SOUNDS).classes == ["fox", "owl"]
    plans = drawn("train")
    assert regions(plans) == {(2, 3), (7, 8)}
    assert any(event.label == "decoy" for plan in plans for event in plan.events)
    for layer in (plan.backgrounds[0] for plan in plans):
        assert all(
            layer.source_time >= at + 1 or layer.source_time + layer.source_duration <= at for at in (2, 7)
        )


def nights(text="2\t3\towl\n", ending=".txt", count=3, seconds=8):
    for night in range(count):
        write_noise(SOUNDS / f"n{night}.wav", seconds)
        (SOUNDS / f"n{night}{ending}").write_text(text)


def negatives():
    bank = open_catalog(load_recipe("recipe.yaml")).banks["sounds"]
    return [source for role in ("backgrounds", "decoys") for source in bank.sources.get(role, ())]


def test_only_reviewed_audio_gives_backgrounds_and_decoys():
    nights("1\t2\towl\n4\t5\towl\n", seconds=30)
    for name in ("unheard.wav", "more/quiet.wav"):
        write_noise(SOUNDS / name, 30)
    (SOUNDS / "more/quiet.txt").touch()
    notes = init(SOUNDS).notes
    assert any("105 of 150 s count as not reviewed, in unheard.wav" in note for note in notes)
    assert {source.ref.file for source in negatives() if source.end > 5} == {"more/quiet.wav"}
    said = CliRunner().invoke(app, "init sounds --reviewed all --overwrite -j 1").stdout
    assert "not reviewed" not in said and len({s.ref.file for s in negatives() if s.end > 5}) == 5
    (SOUNDS / "done.csv").write_text("file,start,end\nn0,0,9\nn1,0,9\nn2,0,9\n")
    init(SOUNDS, reviewed=SOUNDS / "done.csv", overwrite=True)
    assert {source.end for source in negatives() if source.end >= 9} == {9, 30}


def test_backgrounds_avoid_their_own_labels():
    nights()
    init(write_bank(Path("events"), {"owl": 3}), backgrounds=SOUNDS)
    places = open_catalog(load_recipe("recipe.yaml")).banks["places"].sources["backgrounds"]
    assert {source.ref.region for source in places} == {(0, 1.9), (3.1, 8)}


@pytest.mark.parametrize(
    ("ending", "text"),
    [(".wav.json", "{}"), (".eaf", "<a/>"), (".xlsx", "PK"), ("_calls.txt", "2\t3\towl\n"), (".txt", "")],
)
def test_no_label_file_is_passed_over_in_silence(ending, text):
    nights(text, ending)
    for name in ("README.txt", "n0.png"):
        (SOUNDS / name).write_text("Spring.")
    notes = " ".join(init(SOUNDS).notes)
    assert f"n0{ending}" in notes and "README" not in notes and "png" not in notes


def test_columns_are_mapped_and_written_to_the_recipe():
    nights(ending=".png")
    rows = "".join(f"n{night}.wav,2,3,owl\n" for night in range(3))
    (SOUNDS / "calls.csv").write_text(f"tape,von,bis,art\n{rows}")
    assert "calls.csv" in " ".join(init(SOUNDS).notes)
    mapped = "--column path=tape --column onset=von --column offset=bis --column label=art"
    assert "'owl'" in CliRunner().invoke(app, f"init sounds --overwrite -j 1 {mapped}").stdout
    assert regions(drawn("train")) == {(2, 3)}
    with pytest.raises(SynthkitError, match="is an input of this command"):
        init(SOUNDS, SOUNDS / "calls.csv", overwrite=True)


def test_a_table_without_labels_still_groups_the_files():
    write_bank(SOUNDS, {"dog": 6})
    (SOUNDS / "about.csv").write_text("file,src_file\n" + "".join(f"{n}.wav,t{n // 2}\n" for n in range(6)))
    draft = init(SOUNDS)
    assert draft.classes == ["dog"] and any("6 files count as 3 recording(s)" in note for note in draft.notes)


def test_spellings_of_one_label_are_one_class():
    write_bank(SOUNDS, {"Dog Bark": 3, "dog_bark": 1, "dog-Bark ": 1, "call 1 1": 3, "call 11": 3})
    draft = init(SOUNDS)
    assert draft.classes == ["Dog Bark", "call 1 1", "call 11"]
    assert len({file for split in draft.splits for file in files(split, "Dog Bark")}) == 5


def test_a_list_of_labels_gives_each_of_them():
    write_bank(SOUNDS, {"audio": 8})
    cells = ["Bell", '"Bell,Alarm"']
    (SOUNDS / "dev.csv").write_text("fname,labels\n" + "".join(f"{n},{cells[n % 2]}\n" for n in range(8)))
    assert init(SOUNDS).classes == ["Alarm", "Bell"]
    for clip in Soundscapes(load_recipe("recipe.yaml"), "train")[:8]:
        listed = any(int(Path(event.source.file).stem) % 2 for event in clip.plan.events if event.classes)
        assert ("Alarm" in {event.label for event in clip.events}) == listed
    alone = Soundscapes(
        load_recipe("recipe.yaml", {"banks.sounds.overlaps": "skip", "banks.sounds.split": "shared"}), "train"
    )
    assert alone.classes == ["Bell"]


def test_scapers_layout_gives_backgrounds():
    write_bank(SOUNDS / "foreground", {"dog": 3, "cat": 3})
    write_bank(SOUNDS / "background", {"park": 1}, seconds=30)
    assert init(SOUNDS).classes == ["cat", "dog"]
    assert {plan.backgrounds[0].label for plan in drawn("test")} == {"park"}


def test_files_beside_the_class_folders_are_no_class():
    write_bank(SOUNDS, {"cat": 3, "dog": 3})
    for name in ("misc [1].wav", "cafe\u0301.wav", "x.wav"):
        write_noise(SOUNDS / name, 1)
    draft = init(SOUNDS)
    assert draft.classes == ["cat", "dog"] and any("'misc [1].wav'" in note for note in draft.notes)
    write_bank(SOUNDS, {"owl": 30})
    assert Soundscapes(load_recipe("recipe.yaml"), "train").classes == ["cat", "dog", "owl"]


def test_a_damaged_file_is_skipped_and_mentioned():
    (write_bank(SOUNDS, {"dog": 3}) / "dog/bad.wav").write_text("not audio")
    assert any("'sounds', 1 source(s) cannot be used" in note for note in init(SOUNDS).notes)
    assert len(files("test")) == 1


@pytest.mark.parametrize(
    ("folder", "outcome"),
    [
        ("short_events", 4),
        ("rirs", 1),
        ("labelled/singapura", 2),
        ("labelled/urbansed", "runs past the end"),
        ("labelled/raven_birds", "did you mean 'Recording_1_Segment_07-snippet.wav'"),
        ("metrics", "no audio files"),
        ("credits.csv", "is a file"),
        ("nowhere", "no such folder"),
    ],
)
def test_real_folders(folder, outcome):
    if isinstance(outcome, int):
        assert len(init(real_data(folder)).classes) == outcome
        assert any(clip.events for clip in Soundscapes(load_recipe("recipe.yaml"), "train")[:3])
    else:
        with pytest.raises(SynthkitError, match=outcome):
            init(folder if folder == "nowhere" else real_data(folder))
        assert not Path("recipe.yaml").exists()
