import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile

import synthkit as sk
from synthkit.datasets.soundscapes import open_catalog
from testkit.data import real_data

SPLITS = ("train", "validate", "test")
FOLDS = "table: bank/t.csv, split: {by: fold, train: [1, '2', 3], validate: 4, test: [5], rotate: %d}"


def splits_of(catalog, bank="b"):
    return {
        source.ref.file: split
        for split in catalog.splits
        for sources in catalog.banks[bank].sources.values()
        for source in catalog.in_split(sources, split)
    }


def numbered(label, count):
    return [f"{label}/{number}.wav" for number in range(count)]


@pytest.fixture
def folded(studio):
    studio.fill(*numbered("dog", 6))
    studio.write("t.csv", "path,fold\n" + "".join(f"dog/{n}.wav,{n}.0\n" for n in range(6)))
    return studio


def test_a_column_splits_and_rotation_tests_each_fold_once(folded):
    turns = [splits_of(folded.catalog(FOLDS % turn)) for turn in range(5)]
    assert list(turns[0].items()) == list(
        zip(numbered("dog", 6)[1:], ["train"] * 3 + ["validate", "test"], strict=True)
    )
    assert [file for turn in turns for file in turn if turn[file] == "test"] == [
        f"dog/{n}.wav" for n in (5, 1, 2, 3, 4)
    ]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("train: [1, 2], validate: 2, test: 3", "split.validate: fold 2 is listed twice"),
        ("train: 1, validate: 2, test: 9", "split.test: unknown fold '9'"),
        ("train: 1, test: 3", "lists no fold for the split 'validate'"),
        ("train: 1, validate: 2, test: 3, rotat: 1", "unknown key 'rotat'; did you mean 'rotate'?"),
    ],
)
def test_mistakes_in_folds(folded, split, message):
    assert message in folded.mistake(f"table: bank/t.csv, split: {{by: fold, {split}}}")


def test_a_fold_is_a_number_in_any_spelling_and_a_spoilt_one_is_not_dropped(folded):
    clean, table = splits_of(folded.catalog(FOLDS % 0)), (folded.folder / "t.csv").read_text()
    folded.write("t.csv", table.replace("1.0", "1E+00").replace("2.0", "2.00"))
    assert splits_of(folded.catalog(FOLDS % 0)) == clean
    for cell in ("", "n/a"):
        folded.write("t.csv", table.replace("0.0", cell))
        assert f"dog/0.wav has the fold {cell!r}" in folded.mistake(FOLDS % 0)


def test_recipes_differ_if_their_folds_rotate_differently(studio):
    one, other = (
        f"split: {{by: fold, rotate: 1, {folds}}}" for folds in ("a: 1, b: 2, c: 3", "b: 2, a: 1, c: 3")
    )
    assert studio.recipe(one) != studio.recipe(other)


def test_existing_folders_are_splits(studio):
    studio.fill("eval/dog/a.wav", *numbered("train/dog", 4))
    catalog = studio.catalog("split: {by: folder, train: train, test: eval}", splits="train test")
    assert Counter(splits_of(catalog).values()) == {"train": 4, "test": 1}
    catalog = studio.catalog("split: {pin: {test: eval}, fractions: {train: 4, validate: 1, test: 0}}")
    assert [file for file, split in splits_of(catalog).items() if split == "test"] == ["eval/dog/a.wav"]
    assert set(splits_of(catalog).values()) == set(SPLITS)
    assert "did you mean 'test'?" in studio.mistake("split: {pin: {tets: eval}}")
    assert "also pinned to 'test'" in studio.mistake("split: {pin: {test: eval, train: '*'}}")


def test_a_class_missing_from_a_split_is_an_error(studio):
    studio.fill("eval/dog/a.wav", "train/dog/b.wav", "train/cat/c.wav")
    message = studio.mistake("split: {by: folder, train: train, test: eval}", splits="train test")
    assert message.startswith(
        "recipe.yaml:5: banks.b.split: class 'cat' has no recording in the split 'test'"
    )


@pytest.mark.parametrize(
    "scene", ["events: {bank: b}", "background: {bank: b}", "events: {bank: b}, room: {bank: b}"]
)
def test_too_few_recordings_name_the_ways_out(studio, scene):
    studio.fill(*numbered("dog", 2))
    shutil.copy(studio.folder / "dog/0.wav", studio.folder / "dog/copy.wav")
    message = studio.mistake("", scene)
    assert all(words in message for words in ("2 independent", "`split: time`", "`split: shared`"))


def test_time_gives_each_split_its_own_seconds(studio):
    studio.write("a.wav", studio.noise(30))
    used = {}
    for split in SPLITS:
        clips = studio.clips(
            "split: time", "background: {bank: b}, events: {bank: b, duration: 1}", split=split
        )
        parts = [part for plan in map(clips.plan, range(12)) for part in (*plan.backgrounds, *plan.events)]
        used[split] = min(p.source_time for p in parts), max(p.source_time + p.source_duration for p in parts)
    assert (
        used["train"][1]
        <= 17.5
        < 18.5
        <= used["validate"][0]
        < used["validate"][1]
        <= 23.5
        < 24.5
        <= used["test"][0]
    )


def test_time_never_cuts_a_region(studio):
    studio.write("a.wav", studio.noise(30))
    studio.write("a.txt", "".join(f"{onset}\t{onset + 2}\tdog\n" for onset in (1, 17, 20, 26)))
    catalog = studio.catalog("annotations: bank/a.txt, split: time")
    parts = [catalog.in_split(catalog.banks["b"].sources["events"], split) for split in SPLITS]
    assert [[(each.start, each.end) for each in own] for own in parts] == [[(1, 3)], [(20, 22)], [(26, 28)]]


def test_automatic_splits_have_fixed_fractions_and_rotate(studio):
    studio.fill(*numbered("dog", 300))
    first = splits_of(studio.catalog(""))
    assert [Counter(first.values())[split] / 300 for split in SPLITS] == pytest.approx(
        [0.6, 0.2, 0.2], abs=0.07
    )
    other = studio.recipe("", splits="test validate train").with_overrides({"seed": 5, "splits.test": 9000})
    assert splits_of(open_catalog(other)) == first
    assert splits_of(studio.catalog("split: {fractions: {test: 1, train: 3, validate: 1}}")) == first
    without = splits_of(studio.catalog("", splits="train test"))
    assert all((without[file] == "test") == (first[file] == "test") for file in first)
    turns = [splits_of(studio.catalog(f"split: {{rotate: {turn}}}")) for turn in range(5)]
    assert sorted(file for turn in turns for file in turn if turn[file] == "test") == sorted(first)


@pytest.mark.parametrize(
    "group", ["group: {pattern: '^(s\\d+)_'}", "table: bank/t.csv, group: Site", "table: bank/t.csv"]
)
def test_groups_stay_whole_across_labels(studio, group):
    files = {
        f"{label}/s{site}_{n}.wav": site for label in ("cat", "dog") for site in range(6) for n in range(2)
    }
    studio.fill(*files)
    studio.write(
        "t.csv", "path,site,recording\n" + "".join(f"{f},{site},{site}\n" for f, site in files.items())
    )
    found = splits_of(studio.catalog(group))
    assert len({(files[file], split) for file, split in found.items()}) == 6
    assert set(found.values()) == set(SPLITS)


def test_copies_stay_together_within_and_across_banks_and_move_nothing(studio):
    studio.fill(*numbered("dog", 20))
    before = splits_of(studio.catalog(""))
    for file in before:
        audio = soundfile.read(studio.folder / file, dtype="int16")[0]
        studio.write(file.replace(".wav", ".flac"), audio)
        studio.write(f"../other/{file}", audio, subtype="PCM_24")
    studio.write("../other/t.csv", "path,onset,offset\n" + "".join(f"{file},0,0.05\n" for file in before))
    catalog = studio.catalog("", "events: [{bank: b}, {bank: c}]", "c: {table: other/t.csv}")
    assert splits_of(catalog) == before | {
        file.replace(".wav", ".flac"): split for file, split in before.items()
    }
    assert splits_of(catalog, "c") == before


def test_stated_splits_bind_other_banks_and_may_not_leak(folded):
    shutil.copytree(folded.folder / "dog", folded.root / "other")
    scene, stated = "events: {bank: b}, background: {bank: c}", FOLDS % 0
    assert splits_of(folded.catalog(stated, scene, "c: {path: other}"), "c")["5.wav"] == "test"
    assert "are not split in the same way" in folded.mistake(stated, scene, "c: {path: other, split: time}")
    shutil.copy(folded.folder / "dog/1.wav", folded.folder / "dog/5.wav")
    assert "dog/1.wav and bank/dog/5.wav are one recording, but are in the splits" in folded.mistake(stated)


def test_adding_files_moves_only_loans_and_pins_hold_those(studio):
    before, lent, loans = {}, set(), 0
    for count in range(3, 14):
        studio.fill(*(file for label in "abcde" for file in numbered(label, count) if file not in before))
        catalog = studio.catalog("")
        after = splits_of(catalog)
        borrowed = {recording.file for recording, unit in catalog.units.items() if unit.borrowed}
        assert {file for file in before if before[file] != after[file]} <= lent | borrowed
        assert len({(file[0], split) for file, split in after.items()}) == 15
        if count == 3:
            first = after
        before, lent, loans = after, borrowed, loans + len(borrowed)
    assert loans
    pins = ", ".join(f"{split}: [{', '.join(f for f in first if first[f] == split)}]" for split in SPLITS)
    assert first.items() <= splits_of(studio.catalog(f"split: {{pin: {{{pins}}}}}")).items()


def test_a_moved_bank_gives_the_same_data(studio):
    studio.fill(*numbered("dog", 5), *numbered("cat", 5))
    here = studio.clips("", "background: {bank: b}, events: {bank: b, count: 3}")
    audio = here[3].audio
    moved = studio.folder.rename(studio.root / "moved")
    there = sk.Soundscapes(here.recipe.with_overrides({"banks.b.path": moved}), "train")
    assert there.catalog.fingerprints == here.catalog.fingerprints
    assert there.plan(3) == here.plan(3)
    assert np.array_equal(there[3].audio, audio)


def test_the_real_folders_split_automatically(studio):
    table, short, rirs = map(real_data, ("esc10/clips.csv", "short_events", "rirs"))
    banks = (
        f"e: {{path: {real_data('esc10')}, table: {table}}}\n  s: {{path: {short}}}\n  r: {{path: {rirs}}}"
    )
    catalog = studio.catalog("", "events: [{bank: e}, {bank: s}], room: {bank: r}", banks)
    for bank, classes in (("e", 10), ("s", 4)):
        assert (
            len({(file.split("/")[0], split) for file, split in splits_of(catalog, bank).items()})
            == 3 * classes
        )
    assert set(splits_of(catalog, "r").values()) == set(SPLITS)
    clips = splits_of(catalog, "e")
    recordings = {(file.split("-")[1], split) for file, split in clips.items()}
    assert (len(clips), len(recordings)) == (400, len(dict(recordings)))
