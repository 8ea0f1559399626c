import csv
import random

import pytest

from synthkit.banks.groups import FileName, add_groups, recording_names
from synthkit.banks.index import BankIndex
from synthkit.banks.settings import BankSettings
from testkit.data import real_data

TABLE = "table: bank/t.csv"


def families(*files):
    """Names without a folder are in `dog`."""
    paths = [file if "/" in file else f"dog/{file}" for file in files]
    named = [
        FileName(f"b/{p.rpartition('/')[0]}", p.rpartition("/")[2].casefold(), p.split("/")[0]) for p in paths
    ]
    found = {}
    for at, name in recording_names(named).items():
        found.setdefault(name, set()).add(files[at])
    return sorted(map(sorted, found.values()))


@pytest.mark.parametrize(
    "family",
    [
        "1-@211527-A|1-@211527-B|2-@211527-A-41",
        "@100032-3-0-0|@100032-3-0-17|cat/@100032-5-1-0|@100032__nfrae__rose-bark",
        "yard@|yard@_part2|yard@ - Part 3|yard@.pt4",
        "yard@_take1|yard@_take3|yard@_take_b",
        "night@_seg004|cat/night@_seg004|night@_segment_12_dog",
        "farm@_slice1_ch1|farm@_slice1_ch2|farm@_slice2_ch1",
        "yard@_seg1_label3|yard@_seg2_label7",
        "S4A0@_20230501_050000_chunk1_0.93|S4A0@_20230501_050000_chunk2_0.71",
        "yard@_take1_mic1|yard@_take2_mic1",
        "seg1_yard@|seg2_yard@",
        "rec@chunk0|rec@chunk1",
        "yard@|yard@ (1)|yard@(2)",
        "yard@|yard@ copy|yard@ copy 2|yard@ - Copy (3)|Copy of yard@|yard@ - Kopie",
        "dog_00@|dog_00@_norm_16k|dog_00@_aug3|dog_00@_part1_trimmed",
        "yard@_12.5-15.0|yard@_15.0_17.25|yard@_20s-25s|yard@_start30_end40|yard@_1m30s-1m35s",
        "a00@_0_30|a00@_30_60|a00@_120_150",
        "yard@_0_48000|yard@_24000_72000|yard@_480000_528000",
        "Y--aB_cD3fGh@_30.000_40.000|Y--aB_cD3fGh@_40.000_50.000",
        "0.912_1_night@_3.0s_6.0s|0.805_2_night@_9.0s_12.0s",
        "@34567_0|@34567_1|@34567_12",
        "XC@34567_000|XC@34567_001",
        "dog_01@a|dog_01@b|dog_01@_c",
        "dog_01@_1|dog_01@_2",
        "ZOOM001@_Tr1|ZOOM001@_Tr2|ZOOM001@_LR",
        "S4A_2019052@_040000_1|S4A_2019052@_040000_2",
        "yard@_clip1|yard@_clip2",
        "yard@_1of2|yard@_2of2",
        "park-lyon-@-12-a|park-lyon-@-12-s1|park-lyon-@-13-a",
        "dog/yard@/seg001|dog/yard@/seg002",
        "dog/0@_part1|dog/0@_part2|dog/0@",
    ],
)
def test_names_that_show_a_common_recording(family):
    expected = [sorted(family.replace("@", digit).split("|")) for digit in "123"]
    assert families(*(file for own in expected for file in own), "dog_777", "cat/1") == sorted(expected)


@pytest.mark.parametrize(
    "name",
    [
        "dog_{n:03}",
        "{n}",
        "dog ({n})",
        "barking ({n})",
        "Recording ({n})",
        "clip{n:03}",
        "dog_clip{n}",
        "take{n}",
        "segment_{n:02}",
        "ZOOM{n:04}",
        "190522_{n:04}",
        "190522_{n}",
        "20190522_{n}",
        "2019-05-22_{n}",
        "dog_2019_{n}",
        "S4A03895_20190522_{hour:02}{n:02}00",
        "S4A03895_1905{day:02}_{hour:02}{n:02}00",
        "rec_2019-{month:02}-{day:02}",
        "rec_2019-{month}-{day}",
        "2019-05-22_{hour:02}-{n:02}-00",
        "2019-05-22_{hour:02}-{n:02}",
        "2020-5-{day}-{n}",
        "S4A0389{few}_{n:03}",
        "site{few}_{n:03}",
        "site_{few}_{n}",
        "{few}_george_{n}",
        "dog_{n:03}_44100",
        "bark_44100_{n}",
        "site{few}_48000_{n}",
        "dog_seg1_yard{n}",
        "bark_{n}_{far}",
        "grass_footstep.{n}",
        "dataset_part{few}_{n:04}",
        "counterpart{n}",
        "dog_{n}s",
        "03-01-{few:02}-01-02-{month:02}-{n:02}",
        "dog_{n:03}_16k",
    ],
)
def test_plain_numbering_and_time_stamps_are_no_family(name):
    rng = random.Random(1)
    values = [
        {"n": n, "few": n % 3 + 1, "hour": n % 24, "day": n % 28 + 1, "month": n % 12 + 1}
        | {"far": rng.randrange(5000, 9000)}
        for n in range(1, 41)
    ]
    assert families(*{name.format(**each) for each in values}) == []


def test_a_number_among_others_is_an_id_though_it_could_be_a_sample_rate():
    expected = [[f"dog_{number}_1", f"dog_{number}_2"] for number in (44100, 51234)]
    assert families(*expected[0], *expected[1]) == expected


def test_folders_that_repeat_each_others_numbers_stay_apart():
    assert families("dog/1", "dog/1 copy", "cat/1") == [["dog/1", "dog/1 copy"]]
    parts = [[f"{label}/rec1_part{n}" for n in (1, 2)] for label in ("cat", "dog")]
    assert families(*parts[0], *parts[1]) == parts


def test_esc10s_names_give_just_its_source_recordings():
    index = BankIndex("b", BankSettings(path=real_data("esc10")))
    add_groups([index])
    with real_data("esc10/clips.csv").open() as table:
        sources = {row["path"]: row["source"] for row in csv.DictReader(table)}
    pairs = {(each.links or each.file, sources[each.file]) for each in index.recordings}
    assert len(pairs) == len({ours for ours, _ in pairs}) == len(set(sources.values())) == 304


@pytest.mark.parametrize(
    "folder", ["short_events", "backgrounds", "field/birds/unlabelled", "field/finch/labelled"]
)
def test_real_independent_files_are_not_joined(folder):
    index = BankIndex("b", BankSettings(path=real_data(folder)))
    add_groups([index])
    assert not any(each.links for each in index.recordings)


def together(catalog):
    units = {}
    for recording, unit in catalog.units.items():
        units.setdefault(unit, []).append(recording.file.removeprefix("dog/").removesuffix(".wav"))
    return sorted("+".join(own) for own in units.values())


def table(studio, column, cells):
    studio.fill(*(f"dog/{at}.wav" for at in range(len(cells))))
    studio.write(
        "t.csv", f"path,{column}\n" + "".join(f"dog/{at}.wav,{cell}\n" for at, cell in enumerate(cells))
    )


@pytest.mark.parametrize(
    "column", ["recording", "Recording ID", "fsID", "src_file", "original_filename", "YTID"]
)
def test_columns_group_by_default_however_their_values_are_spelled(studio, column):
    table(studio, column, ["007", "Site3", "7", "site 03", "7.0", "1_11", "11_1"])
    assert together(studio.catalog(TABLE)) == ["0+2+4", "1+3", "5", "6"]


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("source", ["freesound", "freesound", "a.wav", "A.WAV"], ["0", "1", "2+3"]),
        ("recording_id", ["NA", "NA", "a", "a", "", ""], ["0", "1", "2+3", "4", "5"]),
        ("recording_id", ["", "", "a", "", "b"], ["0", "1", "2+3", "4"]),
        ("recording", ["a", "a", "b", "", "c"], ["0+1", "2+3", "4"]),
        ("quality", ["a", "a"], ["0", "1"]),
    ],
)
def test_cells_that_name_no_recording(studio, column, cells, expected):
    table(studio, column, cells)
    assert together(studio.catalog(TABLE)) == expected


@pytest.mark.parametrize(("column", "bank"), [("group", ""), ("fsID", ""), ("site", "group: site")])
def test_merged_cells_give_the_splits_of_a_filled_column(studio, column, bank):
    found = []
    for blank in (None, "", "NA"):
        table(
            studio, column, [blank if blank is not None and at % 3 else f"Site{at // 3}" for at in range(15)]
        )
        found.append(
            {each.file: unit.split for each, unit in studio.catalog(f"{TABLE}, {bank}").units.items()}
        )
        assert len(together(studio.catalog(f"{TABLE}, {bank}"))) == 5
    assert found[0] == found[1] == found[2]


def test_blanks_that_only_look_merged_do_not_fail_stated_folds(studio):
    table(studio, "recording,fold", ["a,1", ",2", "b,1", ",2", "c,1"])
    folds = f"{TABLE}, split: {{by: fold, train: 1, test: 2}}"
    assert together(studio.catalog(folds, splits="train test")) == ["1", "3", "4"]
    assert len(studio.catalog(f"{folds}, ungroup: {{columns: '*'}}", splits="train test").units) == 5


def test_a_stated_group_with_a_stray_blank_is_refused(studio):
    table(studio, "site", ["a", "a", "", "b"])
    assert "dog/2.wav has no site" in studio.mistake(f"{TABLE}, group: site")


def test_the_recipe_overrules_inferred_groups(studio):
    files = ["a_part1", "a_part2", "b_part1", "b_part2", "c", "d"]
    studio.fill(*(f"dog/{file}.wav" for file in files))
    studio.write(
        "t.csv", "path,fsID\n" + "".join(f"dog/{f}.wav,{min(at, 4)}\n" for at, f in enumerate(files))
    )
    assert together(studio.catalog(TABLE)) == ["a_part1+a_part2", "b_part1+b_part2", "c+d"]
    some = f"{TABLE}, ungroup: {{names: dog/a_*, columns: '*'}}"
    assert together(studio.catalog(some)) == ["a_part1", "a_part2", "b_part1+b_part2", "c", "d"]
    assert together(studio.catalog(f"{TABLE}, group: path")) == files
    assert "ungroup.names: unknown file 'dog/z'" in studio.mistake("ungroup: {names: dog/z}")


def test_groups_reach_across_banks(studio):
    studio.fill("dog/night1_seg1.wav", "dog/x.wav", "../places/night1.wav", "../places/y.wav")
    studio.write("t.csv", "path,site\ndog/night1_seg1.wav,a\ndog/x.wav,North\n")
    studio.write("../places/p.csv", "path,site\nnight1.wav,b\ny.wav,north\n")
    scene = "events: {bank: b}, background: {bank: c}"
    assert "night1_seg1+night1" in together(studio.catalog("", scene, "c: {path: places}"))
    assert "x+y" in together(
        studio.catalog(f"{TABLE}, group: site", scene, "c: {table: places/p.csv, group: site}")
    )


def test_a_class_that_grouping_leaves_too_small_says_so(studio):
    studio.fill(*(f"dog/yard_take{n}.wav" for n in range(5)))
    assert "grouped by their names; `ungroup` overrides that" in studio.mistake("")
