import json
import math
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.formats import labels
from synthkit.formats.labels import Annotation, events_within, match_recordings, read_labels, writing
from testkit.data import real_data

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
AWKWARD = [
    "a\tb",
    "Air horn, truck horn",
    '"big" dog',
    'say "hi"',
    "two\nlines",
    "NA",
    "007",
    "犬",
    "=1+1",
    "a;b",
    "\\",
]


def plain(found):
    return {
        name: [(each.onset, each.offset, each.label) for each in listed] for name, listed in found.items()
    }


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "0.5\t1.25\t007\n2\t3\tdog bark\n",
        "\ufeff0,500000\t1,250000\t007\r\n\\\t100,0\t900,0\r\n2,000000\t3,000000\tdog bark\r\n",
        "Garden labels\n\n0,5;1,25;007\n2;3;dog bark\n",
        "0.5,1.25,007\n2,3,dog bark\n",
        "0.5  1.25 007\n2 3 dog bark\n",
        "a\t0.5\t1.25\t007\na\t2\t3\tdog bark\n",
        "a\thome\t0.5\t1.25\t007\tmixture\tx1\na\thome\t2\t3\tdog bark\tmixture\tx1\n",
        "event_label\tonset\toffset\tfilename\n007\t0.5\t1.25\ta\ndog bark\t2\t3\ta\n",
        "Export of May\nStart;End;Class\n0,5;1,25;007\n;;\n2;3;dog bark\n",
        "onset,duration,label\n0.5,0.75,007\n2,1,dog bark\n",
        f"{RAVEN}\tSpecies\n1\tWaveform 1\t1\t0.5\t1.25\t0\t9\t\n1\tSpectrogram 1\t1\t0.5\t1.25\t0\t9\t007\n"
        "2\tWaveform 1\t1\t2\t3\t0\t9\tdog bark\n2\tSpectrogram 1\t1\t2\t3\t0\t9\tdog bark\n",
        f"{RAVEN}\tBegin File\tFile Offset (s)\tAnnotation\n1\tS\t1\t60.5\t61.25\t0\t9\ta\t0.5\t007\n"
        "2\tS\t1\t62\t63\t0\t9\ta\t2\tdog bark\n",
    ],
)
def test_every_form_gives_the_same_events(saved, text):
    assert plain(read_labels(saved(text))) == {"a": [(0.5, 1.25, "007"), (2, 3, "dog bark")]}


def test_bands_scenes_and_places(saved):
    path = saved("1\t2\tbat\n\\\t2000\t4000\n3\t4\tbat\n\\\t-1\t-1\n5\t6\tbat\n")
    assert [(each.band, each.where) for each in read_labels(path)["a"]] == [
        ((2000, 4000), f"{path}:1"),
        (None, f"{path}:3"),
        (None, f"{path}:5"),
    ]
    assert read_labels(saved("audio\\b.wav\thome\t1\t2\tcar\n")) == {
        "audio/b.wav": [Annotation("car", 1, 2, "audio/b.wav", None, "home", f"{path}:1")]
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {"a": []}),
        (writing.STRONG_HEADER, {}),
        (writing.STRONG_HEADER + "b.wav\t\t\t\n", {"b.wav": []}),
        ("b.wav\nc.wav\t1\t2\tx\nd.wav\n", {"b.wav": [], "c.wav": [(1, 2, "x")], "d.wav": []}),
        (writing.STRONG_HEADER + "b\tNA\tNA\tNA\nc\t1\t2\tNA\n", {"b": [], "c": [(1, 2, "NA")]}),
        ("b.wav\nc.wav\n", {"b.wav": [], "c.wav": []}),
        ("001\t1\t2\tx\n", {"001": [(1, 2, "x")]}),
        ("1\t2\tstart\n", {"a": [(1, 2, "start")]}),
        ("-1e-12\t2\n", {"a": [(0, 2, "event")]}),
        (f"{RAVEN}\n1\tSpectrogram 1\t1\t1\t2\t0\t9\n", {"a": [(1, 2, "event")]}),
    ],
)
def test_sparse_files(saved, text, expected):
    assert plain(read_labels(saved(text))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\t2\tx\n5\t4\tx\n", "a.txt:2: the offset, 4.0 s, is before the onset"),
        ("-3\t1\tx\n", "a.txt:1: .* outside any recording"),
        ("1\t2\tx\n3\t4\t\n", "a.txt:2: the event has no label"),
        ("1\t2\tx\n3\tinf\tx\n", "a.txt:2: offset is 'inf'"),
        ("1,5,2,5,x\n", "a.txt:1: more cells than"),
        ("filename,onset,offset,label\nb.wav,,,dog\n", "a.txt:2: onset is empty"),
        ("filename,onset,offset,label\n,1,2,dog\n", "a.txt:2: the row names no recording"),
        ("onset,offset,bird\n1,2,wren\n", "if 'bird' holds the classes"),
        ("t0\tt1\twhat\n1\t2\tx\n", "a.txt:1: expected a header that names onset and offset"),
        ("filename\tevent_labels\nb.wav\tdog\n", "a.txt:1: expected a header"),
        ("one.txt\ttwo.txt\n", "a.txt:1: expected a header"),
        (
            f"{RAVEN}\tBegin File\n1\tS\t1\t1\t2\t0\t9\tb\n2\tS\t1\t70\t71\t0\t9\tc\n",
            "a.txt:3: .*File Offset",
        ),
    ],
)
def test_mistakes_are_named(saved, text, message):
    with pytest.raises(SynthkitError, match=message):
        read_labels(saved(text))


def test_folder(saved, tmp_path):
    saved("1\t2\tx\n", "site/a.1.txt")
    saved("not read, as the text file says the same", "site/a.1.jams")
    saved(f"{RAVEN}\tSpecies\n1\tS\t1\t3\t4\t0\t9\ty\n", "b.Table.1.selections.txt")
    saved("", "c.ANN")
    for stray in ("README.txt", "._b.txt", "__MACOSX/b.txt", "b.wav"):
        saved("\0", stray)
    assert plain(read_labels(tmp_path)) == {"site/a.1": [(1, 2, "x")], "b": [(3, 4, "y")], "c": []}
    saved("", "b.csv")
    with pytest.raises(SynthkitError, match=r"both b\.Table\.1\.selections\.txt and b\.csv"):
        read_labels(tmp_path)


def test_real_files():
    folder = real_data("labelled")
    birds = read_labels(folder / "raven_birds")["Recording_1_Segment_07"]
    assert (len(birds), birds[1].label, birds[1].band) == (279, "WOTH", (1723.5, 4048.9))
    with pytest.raises(SynthkitError, match=r"selections\.txt:280: 'TUTI' runs from 299\.298"):
        events_within(birds, 299.5)
    (city,) = plain(read_labels(folder / "singapura")).values()
    assert (len(city), city[0]) == (7, (0, 0.853, "9-2"))
    text, jams = (
        read_labels(folder / f"urbansed/soundscape_train_uniform1736.{kind}")["soundscape_train_uniform1736"]
        for kind in ("txt", "jams")
    )
    assert labels.label_lines(events_within(text, 10)) == labels.label_lines(events_within(jams, 10))
    assert events_within(text, 10)[-1] == Event("dog_bark", 9.164048, 10)


def test_desed_table_agrees_with_pandas():
    path = real_data("metrics/psds_eval/examples/dcase2019t4_gt.csv")
    frame, found = pd.read_csv(path, sep="\t"), plain(read_labels(path))
    assert set(found) == set(frame.filename)
    ours = [(name, *event) for name, events in found.items() for event in events]
    assert sorted(ours) == sorted(frame.dropna().itertuples(index=False, name=None))


def test_jams_tags_and_faults(saved):
    tags = {
        "namespace": "tag_open",
        "data": [{"time": 1, "duration": 2, "value": "dog", "confidence": math.nan}],
    }
    beats = {"namespace": "beat", "data": []}
    assert plain(read_labels(saved(json.dumps({"annotations": [beats, tags]}), "a.jams"))) == {
        "a": [(1, 3, "dog")]
    }
    for text, message in [
        ("{\n,", "a.jams:2: not valid JSON"),
        ("{}", "it lacks 'annotations'"),
        ("[" * 100_000, "not valid JSON"),
        (json.dumps({"annotations": [beats]}), "only beat"),
    ]:
        with pytest.raises(SynthkitError, match=message):
            read_labels(saved(text, "a.jams"))


FILES = ["n/a.wav", "s/a.wav", "s/b.1.FLAC", "e\u0301.ogg", "c.sph"]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("n/a.wav", "n/a.wav"),
        ("c", "c.sph"),
        ("./s/a", "s/a.wav"),
        ("b.1", "s/b.1.FLAC"),
        ("b.1.wav", "s/b.1.FLAC"),
        ("C:/audio/n/a.wav", "n/a.wav"),
        ("é.ogg", "e\u0301.ogg"),
    ],
)
def test_matching(name, file):
    assert match_recordings({name: []}, FILES, Path("t.csv")) == {file: []}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.wav"], "t.csv: 'a.wav' could be any of n/a.wav, s/a.wav"),
        (["s/b.2.FLAC"], "t.csv: unknown recording 's/b.2.FLAC'; did you mean 's/b.1.FLAC'"),
        (["n/b.1.FLAC", "s/b.1.FLAC"], "both match"),
        (["n/a", "n/a.wav"], "both match"),
    ],
)
def test_matching_mistakes(names, message):
    with pytest.raises(SynthkitError, match=message):
        match_recordings({name: [] for name in names}, FILES, Path("t.csv"))


@pytest.mark.parametrize("label", AWKWARD)
def test_awkward_text_survives_our_readers_and_pandas(saved, label):
    events, name = [Event(label, 0.25, 1), Event("plain", 2, 3)], 'a "b",\t.wav'
    expected = [(0.25, 1, label), (2, 3, "plain")]
    shown = "'=1+1" if label == "=1+1" else label
    as_text = {"sep": "\t", "dtype": str, "keep_default_na": False}
    path = saved(labels.label_lines(events))
    assert plain(read_labels(path)) == {"a": expected}
    assert pd.read_csv(path, header=None, **as_text).iloc[0].tolist() == ["0.250000", "1.000000", shown]
    path = saved(
        writing.STRONG_HEADER + writing.strong_rows(name, events) + writing.strong_rows("none.wav", [])
    )
    assert plain(read_labels(path)) == {name: expected, "none.wav": []}
    assert pd.read_csv(path, **as_text).iloc[::2].to_numpy().tolist() == [
        [name, "0.250000", "1.000000", shown],
        ["none.wav", "", "", ""],
    ]
    path = saved(
        writing.WEAK_HEADER + writing.weak_row(name, [label, "x", label]) + writing.weak_row("none.wav", [])
    )
    assert labels.read_weak(path) == {name: [label, "x"], "none.wav": []}
    assert pd.read_csv(path, **as_text).filename.tolist() == [name, "none.wav"]


def test_durations(saved):
    text = writing.tsv_row("filename", "duration") + writing.tsv_row("a.wav", 1.5) * 2
    assert labels.read_durations(saved(text)) == {"a.wav": 1.5}
    for row, message in [
        ("a.wav\t2", "a.txt:4: 'a.wav' lasts 2.0 s here"),
        ("b.wav\t0", "a.txt:4: .*above 0"),
    ]:
        with pytest.raises(SynthkitError, match=message):
            labels.read_durations(saved(text + row))


CELLS = ["filename", "onset", "offset", "duration", "label", "Selection", "View"]
CELLS += ["a.wav", "1", "2,5", "3.5", "-1", "nan", "\\", '"', ""]
TABLES = st.builds(
    lambda delimiter, rows: "\n".join(map(delimiter.join, rows)).encode(),
    st.sampled_from("\t,; "),
    st.lists(st.lists(st.sampled_from(CELLS), max_size=6), max_size=4),
)
JSON = st.none() | st.floats() | st.text(max_size=2) | st.fixed_dictionaries({"role": st.just("foreground")})
JAMS = st.builds(
    lambda namespace, data: json.dumps({"annotations": [{"namespace": namespace, "data": [data]}]}).encode(),
    st.sampled_from(["scaper", "tag_open", None]),
    st.fixed_dictionaries({"time": JSON, "duration": JSON, "value": JSON}),
)


@settings(max_examples=400)
@given(st.tuples(st.just("txt"), TABLES | st.binary(max_size=20)) | st.tuples(st.just("jams"), JAMS))
def test_any_file_gives_valid_events_or_our_error(tmp_path_factory, file):
    path = tmp_path_factory.getbasetemp() / f"any.{file[0]}"
    path.write_bytes(file[1])
    with suppress(SynthkitError):
        for annotations in read_labels(path).values():
            assert all(each.label and 0 <= each.onset <= each.offset < math.inf for each in annotations)
    for read in (labels.read_weak, labels.read_durations):
        with suppress(SynthkitError):
            assert all(read(path))


SUMMARISED = [
    (labels.read_durations, "filename\tduration\na.wav\t10\nb.wav\t5\n", "Total\t15\nAverage:\t7.5\n"),
    (labels.read_weak, "filename\tevent_labels\na.wav\tdog,cat\nb.wav\t\n", "Grand Total\t2\n"),
    (read_labels, "filename,onset,offset,event_label\na.wav,1,2,dog\nb.wav,,,\n", "TOTAL,1,2,\n"),
    (read_labels, "a.wav\tpark\t1\t2\tdog\n", "Sum\t\t1\t2\n"),
    (read_labels, "1 2 dog bark\n", ""),
]


@pytest.mark.parametrize(("read", "rows", "summary"), SUMMARISED)
def test_a_code_fence_and_a_summary_are_no_recordings(tmp_path, read, rows, summary):
    def result(text):
        (tmp_path / "t.txt").write_text(text)
        return read(tmp_path / "t.txt")

    clean = result(f"\n{rows}")
    assert clean and result(f"```tsv\n{rows}```\n") == result(f"\n{rows}{summary}") == clean


@pytest.mark.parametrize(
    "name", ["Total duration", "Total (2.5 h)", "**Total**", "Sub-total:", "Median", "max"]
)
@pytest.mark.parametrize("at", range(3))
def test_a_summary_may_stand_anywhere_among_names_with_endings(tmp_path, name, at):
    rows = ["total 1.wav\t10\n", "max.flac\t5\n"]
    rows.insert(at, f"{name}\t15\n")
    (tmp_path / "t.tsv").write_text("filename\tduration\n" + "".join(rows))
    assert labels.read_durations(tmp_path / "t.tsv") == {"total 1.wav": 10, "max.flac": 5}


@pytest.mark.parametrize("fence", ["```", "````", "~~~~"])
@pytest.mark.parametrize(("read", "rows"), [case[:2] for case in SUMMARISED])
def test_text_after_a_closed_code_fence_is_no_row(tmp_path, read, rows, fence):
    path = tmp_path / "t.txt"
    path.write_text(f"\n{rows}")
    clean = read(path)
    path.write_text(f"{fence} {{.csv}}\n{rows}{fence}\n")
    assert read(path) == clean
    path.write_text(f"{fence}\n{rows}{fence}\nThanks\n")
    with pytest.raises(SynthkitError, match=rf"t.txt:{rows.count(chr(10)) + 3}: text follows the code fence"):
        read(path)


def test_among_names_without_endings_total_may_be_a_recording(tmp_path):
    (tmp_path / "t.csv").write_text("filename,duration\nyes,1\nno,1\ntotal,2\n")
    with pytest.raises(SynthkitError, match=r"t.csv:4: 'total' could be a recording or a summary"):
        labels.read_durations(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("filename,duration\nyes,1\ntotal.wav,2\n")
    assert labels.read_durations(tmp_path / "t.csv") == {"yes": 1, "total.wav": 2}
