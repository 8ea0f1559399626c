import csv
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthkit.errors import SynthkitError
from synthkit.formats.tables import read_table, write_csv
from synthkit.runtime.files import read_text


@pytest.fixture
def table(tmp_path):
    def read(text, required=("path",)):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_table(tmp_path / "t.csv", required)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,label,fold\na/1.wav,007,1\nb/é.wav,NA,2\n",
        "\ufeffpath,label,fold\r\na/1.wav,007,1\r\nb/é.wav,NA,2",
        "path,label,fold\ra/1.wav,007,1\rb/e\u0301.wav,NA,2\r",
        "sep=;\nFold;Class;File Name\n1;007;a\\1.wav\n;;\n\n2;NA;b\\é.wav\n",
        'My sounds, 2024,,\n\n FILENAME , event_label , fold ,\n a/1.wav , "007", 1,\nb/é.wav,NA,2,\n',
        "\tpath\tspecies\tfold\n0\ta/1.wav\t007\t1\n\tpath\tspecies\tfold\n1\tb/é.wav\tNA\t2\n",
        '"path","label","fold"\n"a/1.wav","007","1"\n"b/é.wav","NA","2"\n',
    ],
)
def test_every_way_of_saving_gives_the_same_rows(table, text):
    assert [row.cells for row in table(text).rows] == [
        {"path": "a/1.wav", "label": "007", "fold": "1"},
        {"path": "b/é.wav", "label": "NA", "fold": "2"},
    ]


def test_lines_count_titles_blanks_and_breaks_inside_cells(table):
    assert [row.line for row in table('title\npath,label\n\na,"x\ny"\nb,z\n').rows] == [4, 6]


def test_urbansound_start_and_end_are_not_regions(table):
    read = table("slice_file_name,fsID,start,end,salience,fold,classID,class\na.wav,1,58.5,62.5,1,5,2,dog\n")
    assert read.columns == ["path", "fsid", "start", "end", "salience", "fold", "classid", "label"]
    assert read.rows[0].cells[read.column("Class")] == "dog"
    assert table("file,Start (s),End (s)\n", ["onset"]).columns == ["path", "onset", "offset"]


def test_repeats_of_other_columns_are_kept(table):
    assert table("path,notes,Notes\na,b,c\n").rows[0].cells == {"path": "a", "notes": "b", "notes 2": "c"}


def test_the_canonical_name_wins_over_a_synonym(table):
    assert table("file,path,species,label\n").columns == ["file", "path", "species", "label"]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (
            "path;onset\na;1,5\nb;1,234\nc;1.234,5\nd;2,5E-1\ne;1\xa0340,5\n",
            [1.5, 1.234, 1234.5, 0.25, 1340.5],
        ),
        ("path;onset\na;1.234\n", [1.234]),
        ("path\tonset\na\t1,234\nb\t0,500\n", [1.234, 0.5]),
        ('path,onset\na,"1,234.5"\nb,1e-3\nc,\u22121\n', [1234.5, 0.001, -1]),
    ],
)
def test_numbers(table, text, numbers):
    read = table(text)
    assert [read.number(row, "onset") for row in read.rows] == numbers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path\tonset\na\t2.5\nb\t1,234\n", r"t.csv:3: onset '1,234' could be 1.234 or 1234"),
        ("path;onset\na;2,5\nb;1.234\n", r"t.csv:3: onset '1.234' could be"),
        ("path,onset\na,nan\n", r"t.csv:2: onset is 'nan'"),
        ("path,onset\na,1e999\n", r"t.csv:2: onset is '1e999'"),
        ("path,onset\na,1_0\n", r"t.csv:2: onset is '1_0'"),
        ("path,onset\na\n", r"t.csv:2: onset is empty"),
        ("path,onset\na,1,5\n", r"t.csv:2: 3 cells under a header of 2"),
        ('path,onset\n"a,1\nb,2\n', r"t.csv:2: .*quote"),
        ("path,class,species\n", r"t.csv:1: the columns 'class', 'species' could each be 'label'"),
        ("name,label\n", r"t.csv:1: no column named 'path'; the header has 'name', 'label'"),
        ("\n\n", r"t.csv: the table is empty"),
        ("p\0a\0", r"t.csv: not a text table"),
    ],
)
def test_mistakes_are_named(table, text, message):
    with pytest.raises(SynthkitError, match=message):
        read = table(text)
        for row in read.rows:
            read.number(row, "onset")


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "latin.csv").write_bytes("path\nbébé\n".encode("cp1252"))
    for name, message in [
        ("latin.csv", "latin.csv:2: not UTF-8"),
        ("gone", "gone: cannot be"),
        ("", "cannot be"),
    ]:
        with pytest.raises(SynthkitError, match=message):
            read_text(tmp_path / name)


def test_spreadsheet_cells_cannot_be_formulas(tmp_path):
    write_csv(tmp_path / "out.csv", ["=a", "b"], [["=1+1", -2], [" @x", "犬,\n"], ["-1", "+a"]])
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["'=a", "b"], ["'=1+1", "-2"], ["' @x", "犬,\n"], ["'-1", "'+a"]]


@given(st.lists(st.sampled_from(["path", "label", "1,5", "é", *'\t;,"\n\r ']), max_size=25).map("".join))
def test_any_text_gives_whole_rows_or_our_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text, encoding="utf-8")
    with suppress(SynthkitError):
        read = read_table(path, [])
        assert all(list(row.cells) == read.columns for row in read.rows)
