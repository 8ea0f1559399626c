"""A column that could change what a table means is read or refused, and a harmless one is let through."""

import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synthkit.errors import SynthkitError
from synthkit.formats.labels import read_durations, read_labels, read_weak

TIMES = ["1,2", "3,4", "1,2", "5,6"]
FILES = ["a.wav", "a.wav", "b.wav", "b.wav"]
CLASSES = ["dog", "cat", "dog", "dog"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("columns") / "t.csv"

    def rows(text, **columns):
        path.write_text(text, encoding="utf-8")
        found = read_labels(path, columns=columns)
        return [(name, row.onset, row.offset, row.label) for name, own in found.items() for row in own]

    return rows


def table(*more, files=True, classes=True):
    """Four events, with more columns, each as its name and cells."""
    columns = [
        ["start,end", *TIMES],
        *[["filename", *FILES]] * files,
        *[["label", *CLASSES]] * classes,
        *more,
    ]
    return "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))


def advised(error):
    """Each `--column` of a message, as a mapping."""
    options = re.findall(r"--column ('[^']+'|\S+)", str(error.value))
    return [dict([shlex.split(option)[0].split("=", 1)]) for option in options]


@pytest.mark.parametrize("files", [True, False])
@pytest.mark.parametrize(
    "column",
    [
        "notes|far away||no|wind",
        "Bemerkung|leise|||",
        "verified|yes|yes|yes|yes",
        "Peak Freq (Hz)|100|200|200|50",
        "start_freq|100|200|200|50",
        "peak_time|1.5|3.5|1.5|5.5",
        "duration|1|1|1|1",
        "start_sample|8000|24000|8000|40000",
        "class_id|3|5|3|3",
        "call_type|bark|purr|howl|bark",
        "site|north|north|north|north",
        "row|1|2|3|4",
        "etäisyys|12.5|3.1|40.0|7.7",
        "created|2024-05-01 06:00:01|2024-05-01 06:00:03|2024-05-01 06:01:00|2024-05-01 07:00:00",
        "anything||||",
        "n_calls|1|2|1|3",
        "clipped|yes|no|no|no",
        "created_at|2024-05-01|2024-05-02|2024-05-02|2024-05-03",
    ],
)
def test_harmless_columns(read, column, files):
    assert read(table(column.split("|"), files=files)) == read(table(files=files))


@pytest.mark.parametrize(
    "column",
    [
        "Ort|Teich|Teich|Wald|Wald",
        "recording|7|7|9|9",
        "event_id|e1|e2|e1|e2",
        "annotation_id|1|2|1|2",
        "uuid|a1|b2|c3|d4",
        "source_file|x.wav|y.wav|x.wav|z.wav",
    ],
)
def test_harmless_beside_file_names(read, column):
    assert read(table(column.split("|"))) == read(table())


@pytest.mark.parametrize("files", [True, False])
@pytest.mark.parametrize(
    "column",
    [
        "verified|yes|no|yes|yes",
        "deleted|1|1|1|1",
        "vorhanden|ja|nein|ja|ja",
        "oikein|kyllä|ei|kyllä|kyllä",
        "geprüft|1|0|1|1",
        "check|x||x|x",
        "review|ok|false positive|ok|ok",
        "p|0.9|0.1|0.5|0.2",
        "score|12|3|5|80",
        "folder|north|south|north|north",
        "site|1|2|1|1",
        "chunk|0|1|0|0",
        "window_start|0|60|0|120",
        "time_unit|ms|ms|ms|ms",
        "second opinion|dog|dog|dog|cat",
        "|a|b|a|a",
        "reviewer_decision|accept|reject|accept|accept",
        "reviewer_status|confirmed|noise|confirmed|confirmed",
        "annotator_confidence|0.9|0.05|0.1|1",
        "quality|good|false_positive|good|poor",
        "corrected_by_user|dog|cat|owl|dog",
        "expert_label|dog|cat|owl|dog",
        "count|1|0|2|1",
    ],
)
def test_columns_that_could_matter_are_named_and_may_be_ignored(read, column, files):
    name, *_ = cells = column.split("|")
    name = name or str(4 + files)
    with pytest.raises(SynthkitError, match=f"column '{name}'"):
        read(table(cells, files=files))
    assert read(table(cells, files=files), ignore=name) == read(table(files=files))


@settings(max_examples=60, derandomize=True)
@given(
    st.text("bcdfghjkäöü録音 _", min_size=4, max_size=9).map(str.strip).filter(bool)
    | st.sampled_from(
        ["recording", "clip", "segment_id", "id", "name", "site", "source", "date", "wav", "ytid"]
    ),
    st.sampled_from(
        [("a.wav", "b.wav"), ("pond", "wood"), ("7", "8"), ("0", "1"), ("By the pond 1", "In the wood 2")]
    ),
)
def test_recordings_are_never_pooled_whatever_their_column_is_called(read, name, names):
    text = table([name, *(names[at // 2] for at in range(4))], files=False)
    try:
        rows = read(text)
    except SynthkitError as error:
        assert repr(name) in str(error)
        rows = read(text, path=name)
    assert [row[0] for row in rows] == [names[0], names[0], names[1], names[1]]


@pytest.mark.parametrize(
    "column",
    [
        "annotator|1|2|1|1",
        "verified_by|ann|bo|ann|ann",
        "proximity|near|far|far|near",
        "individual|cow1|cow1|cow2|cow2",
        "url|x.org/a|x.org/a|x.org/b|x.org/b",
        "timestamp|05:00|05:10|06:00|06:10",
    ],
)
def test_what_varies_could_name_recordings_unless_they_are_known(read, tmp_path, column):
    name, *_ = cells = column.split("|")
    assert read(table(cells)) == read(table())
    with pytest.raises(SynthkitError, match=f"if '{name}' names the recording"):
        read(table(cells, files=False))
    (tmp_path / "night.csv").write_text(table(cells, files=False))
    (tmp_path / "night.WAV").touch()
    assert len(read_labels(tmp_path)["night"]) == 4


def test_an_index_may_number_recordings(read):
    with pytest.raises(SynthkitError, match="if 'index' names the recording"):
        read("index,onset,offset,label\n1001,5,6,dog\n1002,1,2,dog\n")


def test_present_is_advised_only_where_it_works(read):
    with pytest.raises(SynthkitError) as error:
        read(table(["colour", "red", "blue", "red", "red"]))
    assert advised(error) == [{"ignore": "colour"}]
    assert len(read(table(["verdict", "accept", "reject", "accept", "accept"]), present="verdict")) == 3


def test_ravens_relative_times_are_measurements(read):
    text = "Selection,Begin Time (s),End Time (s),Time 5% Rel.,Annotation\n1,1,2,0.1,owl\n"
    assert read(text) == [("t", 1, 2, "owl")]


def test_advice_never_offers_the_recordings_as_classes(read):
    text = table(["clip", *FILES], ["name", *CLASSES], files=False, classes=False)
    with pytest.raises(SynthkitError) as error:
        read(text)
    assert advised(error) == [{"path": "clip"}]
    with pytest.raises(SynthkitError) as error:
        read(text, path="clip")
    assert advised(error)[0] == {"label": "name"}
    assert read(text, path="clip", label="name") == read(table())


@pytest.mark.parametrize("name", ["behaviour", "description", "source", "call_type", "Tierart"])
def test_with_no_column_of_classes_any_words_may_be_them(read, name):
    with pytest.raises(SynthkitError, match=f"if '{name}' holds the classes"):
        read(table([name, *CLASSES], classes=False))


def test_a_column_of_yes_and_no(read):
    text = table(["Is it right?", "ja", "nein", "ja", "nein"])
    with pytest.raises(SynthkitError) as error:
        read(text)
    assert read(text, **advised(error)[0]) == [("a.wav", 1, 2, "dog"), ("b.wav", 1, 2, "dog")]
    text = table(["label", *"1010"], ["species", *CLASSES], classes=False)
    with pytest.raises(SynthkitError, match="--column label=species --column present=label"):
        read(text)
    assert read(text, label="species", present="label") == [("a.wav", 1, 2, "dog"), ("b.wav", 1, 2, "dog")]


def test_a_folder_under_path_does_not_hide_the_files(read):
    with pytest.raises(SynthkitError, match="column 'filename'"):
        read(table(["path", *["audio"] * 4]))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("onset_ms,offset_ms,label\n1500,2000,dog\n", {}),
        ("Start time (ms),Duration [ms],label\n1500,500,dog\n", {}),
        ("startSec,endSec,label\n1.5,2,dog\n", {}),
        ("onset,offset,label\n1500,2000,dog\n", {"unit": "ms"}),
        ("start_sample,end_sample,label\n12000,16000,dog\n", {"unit": "8000 Hz"}),
        ("t0_ms,t1_ms,what\n1500,2000,dog\n", {"onset": "t0_ms", "offset": "t1_ms", "label": "WHAT"}),
        ("offset,duration,label\n1.5,0.5,dog\n", {"onset": "offset"}),
        ("onset,offset,label,name\n1.5,2,7,dog\n", {"label": "name"}),
        ("dog\t1.5\t2\n", {"label": "1"}),
        ("1.5\t0.5\tdog\n", {"duration": 2}),
    ],
)
def test_units_and_mappings(read, text, columns):
    assert read(text, **columns) == [("t", 1.5, 2, "dog")]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("start_frame,end_frame,label\n1,2,dog\n", {}, "'start_frame' is not in seconds"),
        ("start,end,offset,label\n1,2,60,dog\n", {}, "column 'end'"),
        (table(), {"label": "nmae"}, "no table has the column 'nmae'"),
        (table(), {"lable": "label"}, "did you mean 'label'"),
        (table(), {"unit": "samples"}, "the unit is s, ms"),
        (table(), {"path": "label", "ignore": "label"}, "both path and ignore"),
    ],
)
def test_mistakes(read, text, columns, message):
    with pytest.raises(SynthkitError, match=message):
        read(text, **columns)


def test_weak_labels_and_durations_follow_the_same_rules(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("clip,label,present,duration_ms\na,dog,1,1500\na,cat,0,1500\nb,dog,0,500\n")
    assert read_weak(path, {"path": "clip"}) == {"a": ["dog"], "b": []}
    assert read_durations(path, {"path": "clip"}) == {"a": 1.5, "b": 0.5}
    path.write_text("filename,label,valid\na,dog,1\na,cat,0\n")
    with pytest.raises(SynthkitError, match="column 'valid'"):
        read_weak(path)
