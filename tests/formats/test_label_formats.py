"""Each format's file, written here as its own tool writes it, gives the events that it means."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.formats import labels
from synthkit.formats.labels import read_label_files, read_labels, writing
from synthkit.formats.tables import read_table

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
BIRDNET = f"{RAVEN}\tCommon Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)\n"
SHORT_GRID = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n9\n<exists>\n1\n'
    '"IntervalTier"\n"calls"\n0\n9\n3\n0\n5e-05\n""\n5e-05\n2\n"say ""é"""\n2\n9\n"owl 2"'
)
LONG_GRID = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 9
tiers? <exists>
size = 2
item []:
    item [1]:
        class = "IntervalTier"
        name = "wren"
        xmin = 0
        xmax = 9
        intervals: size = 2
        intervals [1]:
            xmin = 0
            xmax = 1.5
            text = ""
        intervals [2]:
            xmin = 1.5
            xmax = 9
            text = "song"
    item [2]:
        class = "TextTier"
        name = "bell"
        xmin = 0
        xmax = 9
        points: size = 1
        points [1]:
            number = 4 ! the 2nd try
            mark = "ding"
"""


@pytest.fixture
def read(tmp_path):
    """Each row as recording, onset, offset and label, and then its weight or UNK if it has one."""

    def rows(text, name="a.txt", encoding="utf-8", **columns):
        (tmp_path / name).write_bytes(text.encode(encoding))
        found = []
        for recording, own in read_labels(tmp_path / name, columns=columns).items():
            found += [(recording,)] * (not own)
            for row in own:
                more = ["UNK"] if row.unknown else [row.weight] * (row.weight < 1)
                found.append((recording, row.onset, row.offset, row.label, *more))
        return found

    return rows


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "strong.tsv",
            "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\tpresent\n"
            "-x_30000\t0.96\t1.92\t/m/a\tPRESENT\n-x_30000\t0.96\t1.92\t/m/b\tNOT_PRESENT\ny_0\t0\t1\t/m/b\tNOT_PRESENT\n",
            [("-x_30000", 0.96, 1.92, "/m/a"), ("y_0",)],
        ),
        (
            "pond.csv",
            "Audiofilename,Starttime,Endtime,OWL,Frog\np.wav,1,2,NEG,UNK\np.wav,4,5,POS,POS\nq.wav,1,2,NEG,NEG\n",
            [("p.wav", 1, 2, "Frog", "UNK"), ("p.wav", 4, 5, "OWL"), ("p.wav", 4, 5, "Frog"), ("q.wav",)],
        ),
        (
            "a.txt",
            "0\t1\tdoor\t0.9\n0\t1\tcar\t0.0\n1\t2\tcar\t1.0\n",
            [("a", 0, 1, "door", 0.9), ("a", 1, 2, "car")],
        ),
        (
            "a.txt",
            "0 1 door bell 0.9\n1 2 car 0.25\n",
            [("a", 0, 1, "door bell", 0.9), ("a", 1, 2, "car", 0.25)],
        ),
        ("a.csv", "0,1,door,0.9\n", [("a", 0, 1, "door", 0.9)]),
        (
            "a.csv",
            "filename;onset;offset;event_label;confidence\nb.wav;0;1;car;0,25\n",
            [("b.wav", 0, 1, "car", 0.25)],
        ),
        (
            "a.csv",
            'file,onset,offset,labels\nb.wav,0,1,"dog,cat"\n',
            [("b.wav", 0, 1, "dog"), ("b.wav", 0, 1, "cat")],
        ),
        *(
            (
                name,
                ";; a comment\nSPKR-INFO talk 1 <NA> <NA> <NA> unknown anna <NA>\n"
                "SPEAKER talk 1 2.5  0.75 <NA> <NA> anna <NA> <NA>\nNON-LEX talk 1 4 1 <NA> cough anna 0.5\n"
                "NOSCORE other 1 0 2 <NA> <NA> <NA> <NA>\n",
                [("talk", 2.5, 3.25, "anna"), ("talk", 4, 5, "cough", 0.5), ("other", 0, 2, "event", "UNK")],
            )
            for name in ("a.rttm", "a.txt")
        ),
        ("a.TextGrid", SHORT_GRID, [("a", 5e-5, 2, 'say "é"'), ("a", 2, 9, "owl 2")]),
        (
            "all.txt",
            f"{BIRDNET}1\tS\t1\t63\t66\t0\t9\tWren\twren1\t0.8\t/s/a.wav\t3\n2\tS\t1\t0\t3\t0\t9\tnocall\tnocall\t1.0\t/s/b.wav\t0\n",
            [("/s/a.wav", 3, 6, "wren1", 0.8), ("/s/b.wav",)],
        ),
        (
            "a.BirdNET.results.csv",
            "Start (s),End (s),Scientific name,Common name,Confidence\n"
            "0,3,Strix aluco,Tawny Owl,0.3\n3,6,Pica pica,Magpie,0.9\n",
            [("a", 0, 3, "Tawny Owl", 0.3), ("a", 3, 6, "Magpie", 0.9)],
        ),
        (
            "a.BirdNET.results.txt",
            "0.0\t3.0\tStrix aluco, Tawny Owl\t0.3000\n",
            [("a", 0, 3, "Tawny Owl", 0.3)],
        ),
        ("a.txt", "0\t3\tnocall\n", [("a", 0, 3, "nocall")]),
        ("a.txt", "1\t1\tclick\n0\t0\tclick\n", [("a", 1, 1, "click"), ("a", 0, 0, "click")]),
        ("a.txt", "1\t2\tdog\n3\t3\t\n", [("a", 1, 2, "dog"), ("a", 3, 3, "event", "UNK")]),
        (
            "a.txt",
            '1\t2\t"big" dog\n3\t4\t"open\n5\t6\t12"\n',
            [("a", 1, 2, '"big" dog'), ("a", 3, 4, '"open'), ("a", 5, 6, '12"')],
        ),
        (
            "a.txt",
            f"{RAVEN}\tSpecies\tAnnotation\n1\tS\t1\t1\t2\t0\t9\t\twren\n2\tS\t1\t3\t4\t0\t9\t\towl\n",
            [("a", 1, 2, "wren"), ("a", 3, 4, "owl")],
        ),
        (
            "a.txt",
            f"{RAVEN}\tSpecies\tAnnotation\n1\tS\t1\t1\t2\t0\t9\t\twren\n2\tS\t1\t3\t4\t0\t9\towl\tfaint\n",
            [("a", 1, 2, "wren"), ("a", 3, 4, "owl")],
        ),
        (
            "a.txt",
            f"{RAVEN}\tBegin File\tBegin Path\tFile Offset (s)\tSpecies\n"
            "1\tS\t1\t1\t2\t0\t9\tx.wav\tC:\\n\\x.wav\t1\towl\n2\tS\t1\t63\t64\t0\t9\tx.wav\tC:\\s\\x.wav\t3\towl\n",
            [("C:/n/x.wav", 1, 2, "owl"), ("C:/s/x.wav", 3, 4, "owl")],
        ),
    ],
)
def test_formats(read, name, text, expected):
    assert read(text, name) == expected


def test_every_selection_that_a_detector_wrote_for_raven_is_an_event(read):
    text = f"{RAVEN}\tAnnotation\tScore\tMax Freq (Hz)\n1\tS\t1\t1\t2\t0\t9\towl\t0.2\t0.5\n"
    assert read(text) == [("a", 1, 2, "owl")]
    for name, cell in ("Valid (0/1)", "0"), ("Gültig (ja/nein)", "nein"):
        with pytest.raises(SynthkitError, match="not understood"):
            read(f"{RAVEN}\tSpecies\t{name}\n1\tS\t1\t1\t2\t0\t9\towl\t{cell}\n")


def test_confidence_in_jams_is_a_weight(read):
    def tags(*confidences):
        data = [{"time": 1, "duration": 1, "value": "dog", "confidence": each} for each in confidences]
        return read(json.dumps({"annotations": [{"namespace": "tag_open", "data": data}]}), "a.jams")

    assert tags(0.25, 0, None) == [("a", 1, 2, "dog", 0.25), ("a", 1, 2, "dog")]
    assert tags(0, 0) == [("a", 1, 2, "dog")] * 2


def test_textgrid_tiers(read):
    with pytest.raises(SynthkitError, match="the tiers 'wren', 'bell'"):
        read(LONG_GRID, "a.TextGrid")
    assert read(LONG_GRID, "a.TextGrid", label=["wren", "bell"]) == [
        ("a", 1.5, 9, "song"),
        ("a", 4, 4, "ding"),
    ]
    assert read(LONG_GRID, "a.TextGrid", label="tier") == [("a", 1.5, 9, "wren"), ("a", 4, 4, "bell")]
    assert read(LONG_GRID, "a.TextGrid", ignore="bell") == [("a", 1.5, 9, "song")]
    assert read("\ufeff" + SHORT_GRID, "a.TextGrid", "utf-16-be") == read(SHORT_GRID, "a.TextGrid")


def test_a_textgrid_cut_anywhere_is_refused(read):
    for end in range(0, LONG_GRID.rindex('"'), 7):
        with pytest.raises(SynthkitError, match="TextGrid"):
            read(LONG_GRID[:end], "a.TextGrid", label="tier")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.rttm", "LEXEME t 1 0 1 hello lex anna <NA>\n", "a.rttm:1: lines of the type 'LEXEME'"),
        ("a.rttm", "SPEAKER t 1 0 1\n", "a.rttm:1: RTTM has 8 to 10 fields"),
        (
            "a.csv",
            "Audiofilename,Starttime,Endtime,Q\np.wav,1,2,POS\np.wav,3,4,PS\n",
            "a.csv:3: 'Q' holds 'PS'",
        ),
        ("a.txt", f"{RAVEN}\tFile Offset (s)\n1\tS\t1\t61\t62\t0\t9\t1\n", "a.txt:2: .* several files"),
        ("a.txt", "dog\t1\t2\ncat\t3\t4\n", "if column 1 holds the classes"),
        ("a.txt", "b.wav\tdog\t1\t2\n", "if column 2 holds the classes"),
        ("a.txt", "1\t2\t0.93\n", "column 3 holds only fractions"),
        ("a.txt", "1\t2\tdog\tb.wav\n", "if '4' names the recording"),
    ],
)
def test_what_is_ambiguous_is_named(read, name, text, message):
    with pytest.raises(SynthkitError, match=message):
        read(text, name)


def test_a_folder_says_what_it_passed_over(tmp_path):
    files = {"a.BirdNET.selection.table.txt": BIRDNET, "b.rttm": "", "c.TextGrid": SHORT_GRID, "d.json": "{}"}
    files |= {
        "e.csv": "filename,t0,t1\n",
        "BirdNET_analysis_params.csv": "Segment length,Rate\n3,48000\n",
        "f.png": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    found = read_label_files(tmp_path)
    assert (list(found.labels), list(found.unread)) == (["a", "b", "c"], ["d.json", "e.csv"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('fname,labels,mids\n1,Bell,/m/a\n2,"Bell,Alarm","/m/a,/m/b"\n', [["Bell"], ["Bell", "Alarm"]]),
        ('fname,label\n1,Bell\n2,"Bell,Alarm"\n', [["Bell"], ["Bell", "Alarm"]]),
        ("fname,labels\n1,Bell\n2,Bell;Alarm\n", [["Bell"], ["Bell", "Alarm"]]),
        ('fname,label\n1,Air horn\n2,"Air horn, truck horn"\n', [["Air horn"], ["Air horn, truck horn"]]),
        ('fname,event_label\n1,a\n2,"a,b"\n', [["a"], ["a,b"]]),
    ],
)
def test_lists_of_labels(tmp_path, text, expected):
    (tmp_path / "t.csv").write_text(text)
    table = read_table(tmp_path / "t.csv", ["path"])
    assert [table.labels(row) for row in table.rows] == expected


@pytest.mark.parametrize("name", ["Summe", "Gesamt:", "合計", "Итого", "Yhteensä (2 kpl)", "Insg."])
def test_a_summary_in_any_language_is_no_recording(tmp_path, read, name):
    path = tmp_path / "t.csv"
    for rows in (f"{name},15.5\n", f"{name},7.75\n", f"{name},15.5\nAnzahl,2\n", f"{name},\n"):
        path.write_text(f"filename,duration\na.wav,10\nb.wav,5.5\n{rows}", encoding="utf-8")
        assert labels.read_durations(path) == {"a.wav": 10, "b.wav": 5.5}
    for rows in (f"a,10\nb,5\n{name},15\n", f"a.wav,10\nb.wav,5\n{name},99\n"):
        path.write_text(f"filename,duration\n{rows}", encoding="utf-8")
        with pytest.raises(SynthkitError, match=r"t\.csv:4: .* could be a recording or a summary"):
            labels.read_durations(path)
    events = "filename,onset,offset,label\na.wav,1,2,dog\nb.wav,2,4,cat\n"
    for row in (",3,6,", ",,,2"):
        assert read(f"{events}{name}{row}\n") == read(events)
    for row in (",,,", ",3,6,owl"):
        with pytest.raises(SynthkitError, match="could be a recording or a summary"):
            read(f"{events}{name}{row}\n")
    assert read(f"{events}{name},3,6,dog\n")[-1] == (name, 3, 6, "dog")


def test_a_recording_with_no_event_stays_among_names_with_folders(tmp_path):
    (path := tmp_path / "t.csv").write_text("filename,onset,offset,label\nsite/a,1,2,dog\nquiet_night,,,\n")
    assert list(read_labels(path)) == ["site/a", "quiet_night"]


@settings(max_examples=60, derandomize=True)
@given(st.text("=+-@',;(A1\"", min_size=1, max_size=5))
def test_no_cell_that_we_write_is_a_formula_and_all_come_back(tmp_path_factory, label):
    path, events = tmp_path_factory.getbasetemp() / "formula.tsv", [Event(label, 0, 1)]
    path.write_text(writing.STRONG_HEADER + writing.strong_rows(f"{label}.wav", events))
    assert [(row.file, row.label) for row in read_labels(path)[f"{label}.wav"]] == [(f"{label}.wav", label)]
    cell = labels.label_lines(events).rstrip("\n").split("\t")[2].removeprefix('"')
    assert not cell.startswith(tuple("=+-@")) or (
        cell[0] in "+-" and cell[1].isdigit() and cell[1:].isalnum()
    )
    path.write_text(writing.WEAK_HEADER + writing.weak_row("a.wav", [label, "=x"]))
    assert labels.read_weak(path) == {"a.wav": [label, "=x"]}


def test_numbers_and_file_names_are_written_as_they_are():
    row = writing.tsv_row("-6", "+1", "-6 dB", "-0049eXE2Zc_30000.wav", "=SUM(A1)", "-1+1", "a,=B1")
    assert row == "-6\t+1\t-6 dB\t-0049eXE2Zc_30000.wav\t'=SUM(A1)\t'-1+1\t\"a,=B1\"\n"
