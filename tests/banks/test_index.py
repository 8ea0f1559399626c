import contextlib
import json
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import synthkit as sk
from synthkit.banks.manifest import describe_bank
from synthkit.formats.labels import read_labels

TABLE = "table: bank/t.csv, split: shared"


def test_folders_name_labels_at_any_depth_in_banks_and_manifests_alike(studio):
    labels = {
        "cat/a.WAV": "cat",
        "cat/old/b.Flac": "cat",
        "animals/pets/dog/c.wav": "dog",
        "alarm_nOn_nOff/d.wav": "alarm",
        "007/e.wav": "007",
        "two\nlines/f.wav": "two\nlines",
    }
    studio.fill(*labels)
    assert studio.labels() == labels
    assert studio.labels("label_depth: 1")["animals/pets/dog/c.wav"] == "animals"
    assert [s.ref.file for s in studio.sources() if s.recording.lacks_onset] == ["alarm_nOn_nOff/d.wav"]
    assert {file.path: file.rows[0]["label"] for file in describe_bank(studio.folder).files} == labels


def test_clutter_is_passed_over_and_loops_end(studio):
    studio.fill("dog/a.wav", "../elsewhere/b.wav", "../private/c.wav")
    for name in (".DS_Store", "dog/._a.wav", "__MACOSX/dog/a.wav", "dog/notes.txt"):
        studio.write(name, "not audio")
    (studio.folder / "cat").symlink_to("../elsewhere")
    (studio.folder / "dog/loop").symlink_to("..")
    (studio.folder / "dog/out").symlink_to("../..")
    assert studio.labels() == {"cat/b.wav": "cat", "dog/a.wav": "dog"}


def test_include_exclude_and_rename(studio):
    accented = unicodedata.normalize("NFD", "dog/café.wav")
    studio.fill("dog/a.wav", "dog/old_1.wav", "dog/old/b.wav", "dog/[1].wav", accented, "puppy/c.wav")
    left = studio.labels(
        "exclude: ['dog/old_*', 'dog\\old', 'dog/[1].wav', dog/café.wav], rename: {puppy: dog}"
    )
    assert left == {"dog/a.wav": "dog", "puppy/c.wav": "dog"}
    assert list(studio.labels("include: [puppy, 'dog/[1].wav']")) == ["dog/[1].wav", "puppy/c.wav"]


def test_an_excluded_file_does_not_make_its_folder_a_label(studio):
    studio.fill("train/stray.wav", "train/dog/a.wav")
    assert studio.labels("exclude: train/stray.wav") == {"train/dog/a.wav": "dog"}


@pytest.mark.parametrize(
    ("bank", "pool", "message"),
    [
        ("exclude: dog/b.wav", "", "5: banks.b.exclude: unknown file 'dog/b.wav'; did you mean 'dog/a.wav'?"),
        ("rename: {dgo: x}", "", "5: banks.b.rename.dgo: unknown label 'dgo'; did you mean 'dog'?"),
        ("where: {stie: north}", "", "5: banks.b.where.stie: unknown column 'stie'; did you mean 'site'?"),
        ("where: {site: nort}", "", "5: banks.b.where.site: unknown value 'nort'; did you mean 'north'?"),
        ("group: stie", "", "5: banks.b.group: unknown column 'stie'; did you mean 'site'?"),
        (
            "group: {pattern: '\\d'}",
            "",
            "5: banks.b.group: the pattern finds nothing in the name of bank/dog/a.wav",
        ),
        ("", "labels: [dog,\n dgo]", "4: scenes.s.events.labels: unknown label 'dgo'; did you mean 'dog'?"),
        ("", "cooccurrence: {dog: [dgo]}", "3: scenes.s.events.cooccurrence.dgo: unknown label 'dgo'"),
        ("", "decoys: true", "3: scenes.s.events.decoys: decoys are cut from between annotations"),
    ],
)
def test_mistakes_that_only_the_bank_shows_have_their_line(studio, bank, pool, message):
    studio.fill("dog/a.wav")
    studio.write("t.csv", "path,label,site\ndog/a.wav,dog,north\n")
    assert studio.mistake(f"{TABLE}, {bank}", f"events: {{bank: b, {pool}}}").startswith(
        f"recipe.yaml:{message}"
    )


def test_a_table_chooses_labels_and_filters_files(studio):
    studio.fill("x/a.wav", "x/b.wav", "x/c.wav", "x/d.wav", "x/unlisted.wav")
    rows = [
        "./x//a.wav;NA;1.0;p",
        "C:\\bank\\x\\b.wav;007;1;q",
        "c;dog;2;p",
        f"{studio.folder}/x/d.wav;dog;1;q",
    ]
    studio.write("t.csv", "\n".join(["File Name;Class;Fold;Kind", *rows]))
    assert studio.labels(TABLE) == {"x/a.wav": "NA", "x/b.wav": "007", "x/c.wav": "dog", "x/d.wav": "dog"}
    assert studio.labels(f"{TABLE}, label_column: Kind, where: {{fold: '1', class: [NA, 007]}}") == {
        "x/a.wav": "p",
        "x/b.wav": "q",
    }
    clips = studio.clips(TABLE, "events: {bank: b, where: {fold: 2}}")
    assert {clips.plan(index).events[0].source.file for index in range(12)} == {"x/c.wav"}


def test_missing_files_are_named_by_row_and_never_swapped_for_a_namesake(studio):
    studio.fill("dog/a.wav", "cat/1.wav")
    studio.write("t.csv", "path,label\ndog/a.wav,dog\ndog/1.wav,dog\ndog/gone.wav,dog\n")
    message = studio.mistake(TABLE)
    assert "t.csv:3: no file 'dog/1.wav'" in message
    assert "t.csv:4: no file 'dog/gone.wav'" in message
    assert studio.labels(f"{TABLE}, exclude: [dog/1.wav, dog/gone.wav]") == {"dog/a.wav": "dog"}


def test_a_recording_has_one_label(studio):
    studio.fill("a.wav")
    studio.write("t.csv", "path,label\na.wav,dog\n./a.wav,cat\n")
    assert "t.csv:3: a.wav has label 'cat' here and 'dog' on line 2" in studio.mistake(TABLE)


def test_odd_labels_stay_text_in_a_dataset(studio):
    labels = ["dog/cat", "../x", "a\tb", "a,b", "=1+1", "犬"]
    studio.fill(*(f"{number}.wav" for number in range(6)))
    studio.write("t.csv", "path,label\n" + "".join(f'{n}.wav,"{label}"\n' for n, label in enumerate(labels)))
    recipe = studio.recipe(TABLE, "events: {bank: b, count: 6}", splits="train")
    sk.generate(recipe.with_overrides({"output.stems": True}), studio.root / "out", jobs=1)
    assert json.loads((studio.root / "out/dataset.json").read_text())["classes"] == sorted(labels)
    assert {path.name for path in studio.root.iterdir()} == {"bank", "out", "recipe.yaml"}
    assert {len(path.relative_to(studio.root).parts) for path in studio.root.glob("out/stems/**/*.wav")} == {
        5
    }
    found = read_labels(studio.root / "out/metadata/train.tsv")
    assert {each.label for own in found.values() for each in own} == set(labels)


HEADS = [
    "path,label",
    "path,onset,offset,label",
    "path,onset,offset,low_hz,high_hz",
    "path,group,label",
    "path",
]
CELLS = [
    "",
    "a.wav",
    "b",
    ".",
    "/",
    "..",
    "x" * 300,
    "0",
    "0.05",
    "0.0500001",
    "3999",
    "1e9",
    "-1",
    "NA",
    '"',
    "dog",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    head=st.sampled_from(HEADS),
    rows=st.lists(
        st.tuples(st.sampled_from(CELLS[:7]), st.lists(st.sampled_from(CELLS), max_size=4)), max_size=3
    ),
)
def test_any_table_gives_a_clip_or_our_error(studio, head, rows):
    if not studio.folder.exists():
        studio.fill("a.wav", "b.wav")
    studio.write("t.csv", "\n".join([head, *(",".join([file, *cells]) for file, cells in rows)]))
    with contextlib.suppress(sk.SynthkitError):
        assert studio.clips(TABLE)[0].audio.shape == (1, 3 * studio.rate)
