import numpy as np
import pytest

import synthkit as sk
from synthkit.formats import direction_lines, events_within, read_labels


def events_in(path, text, duration=100):
    path.write_bytes(text.encode())
    return events_within(read_labels(path)[path.stem], duration)


def test_both_forms_as_worked_by_hand():
    events = [
        sk.Event("dog", 0.16, 0.46, direction=sk.Direction([170, -160], [0, 30], 1.5)),
        sk.Event("cat", 0.31, 0.33, direction=sk.Direction(-100, -5, 2.004)),
        sk.Event("cat", 0, 1, weight=0.01, direction=sk.Direction(0)),
        sk.Event("cat", 0, 1),
    ]
    assert direction_lines(events, ["cat", "dog"], 1).split() == [
        "2,1,0,179,9,150",
        "3,0,1,-100,-5,200",
        "3,1,0,-171,19,150",
        "4,1,0,-161,29,150",
    ]
    assert direction_lines(events, ["cat", "dog"], 1, "dcase2025").split() == [
        "frame,class,source,azimuth,distance,onscreen",
        "2,1,0,1,150,0",
        "3,0,1,-80,200,0",
        "3,1,0,-9,150,0",
        "4,1,0,-19,150,0",
    ]


def test_the_parts_of_one_source_share_its_number_and_a_frame():
    parts = [(0.01, 0.02, 7), (0.03, 0.04, 7), (0.0, 0.1, 3), (0.2, 0.3, 7)]
    events = [sk.Event("a", *times, origin=origin, direction=sk.Direction(5)) for *times, origin in parts]
    assert [row[:5] for row in direction_lines(events, ["a"]).split()] == ["0,0,0", "0,0,1", "2,0,0"]


@pytest.mark.parametrize("form", ["dcase2024", "dcase2025"])
def test_a_table_that_is_read_is_written_the_same_but_for_its_sources_numbers(tmp_path, form):
    rng, classes = np.random.default_rng(0), ["0", "1", "2"]
    events = [
        sk.Event(str(at % 3), onset, onset + rng.uniform(0.01, 3), direction=sk.Direction(*path.T))
        for at, onset in enumerate(rng.uniform(0, 10, 30))
        for path in [rng.uniform((-180, -90, 0.5), (180, 90, 9), (1 + at % 4, 3))]
    ]
    text = direction_lines(events, classes, form=form)
    again = direction_lines(events_in(tmp_path / "a.csv", text), classes, form=form)
    first, second = (
        sorted(row.split(",")[:2] + row.split(",")[3:] for row in each.split()) for each in (text, again)
    )
    assert first == second and len(first) > 300


@pytest.mark.parametrize(
    "text",
    [
        "10,3,1,90,0,250\n11,3,1,90,0,250\n",
        "\ufeff11;3;1;90,0;0;250;\r\n\r\n10;3;1;90,0;0;250;\r\n",
        "1.0e+01,3.0e+00,1.0e+00,9.0e+01,0.0e+00,2.5e+02\n1.1e+01,3.0e+00,1.0e+00,9.0e+01,0.0e+00,2.5e+02\n",
        "Room 4\n10\t3\t1\t90\t0\t250\n11\t3\t1\t90\t0\t250",
        "10,3,0,0.0,0.8,0.0,2.5\n11,3,0,0.0,0.6,0.0,2.5\n",
        "frame,class,source,azimuth,distance,onscreen\n10,3,1,90,250,1\n11,3,1,90,250,0\n",
        ",Class,Frame,Azimuth (deg),Elevation,Distance (m),note\n0,3,10,90,0,2.5,\n1,3,11,90,0,2.5,x\n",
    ],
)
def test_forms_of_one_table(tmp_path, text):
    (event,) = events_in(tmp_path / "a.csv", text)
    assert event == sk.Event("3", 1.0, 1.2)
    assert event.direction_at(1.1) == pytest.approx([90, 0, 2.5])


def test_a_gap_ends_an_event_and_the_end_of_the_audio_cuts_its_path(tmp_path):
    first, second = events_in(tmp_path / "a.csv", "0,0,0,0,0\n2,0,0,10,0\n3,0,0,20,0\n4,0,0,30,0\n", 0.42)
    assert (first.offset, second.onset, second.offset) == (0.1, 0.2, 0.42)
    assert second.direction_at([0.25, 0.35])[:, 0] == pytest.approx([10, 20])
    assert not second.direction.distance


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,0,10,250,1\n", "a.csv:1: the elevation is 250.*2025 needs its header"),
        ("0,1,0,10,0,200\n1,1,0,10,0\n", "a.csv:2: .* needs 6 cells"),
        ("0,1,0,10,0,200\n1,1,0,left,0,200\n", "a.csv:2: azimuth is 'left'"),
        ("0,1,0,10,0,200\n1,1,0,nan,0,200\n", "a.csv:2: azimuth is 'nan'"),
        ("0,1,0,10,0,200\n1.5,1,0,10,0,200\n", "a.csv:2: the frame is 1.5"),
        ("n/a,1,0,10,0,200\n1,1,0,10,0,200\n", "a.csv:1: frame is 'n/a'"),
        ("0;1;0;10;0;200\n1;1;0;10;0;1.250\n", "a.csv:2: write the distance '1.250'"),
        ("0,1,0,10,0,2.5\n", "seem to be metres"),
        ("0,99999999,0,10,0,200\n", "a.csv:1: the class is"),
        ("frame,class,azimuth,az\n0,1,2,3\n", "two columns could be the azimuth"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(sk.SynthkitError, match=message):
        events_in(tmp_path / "a.csv", text)


def test_multi_accdoa_targets():
    events = [
        sk.Event("dog", 0, 3, weight=0.5, direction=sk.Direction(180)),
        sk.Event("dog", 1, 3, direction=sk.Direction(90, distance=2)),
        sk.Event("dog", 2, 3, direction=sk.Direction(0, 90, 4)),
        sk.Event("cat", 0, 3),
    ]
    vectors, distances = sk.datasets.accdoa_targets(events, ["cat", "dog"], 3, 1, frames=4, tracks=2)
    behind, left, up, nothing = [-0.5, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]
    expected = [[behind, nothing], [left, behind], [left, up], [nothing, nothing]]
    np.testing.assert_allclose(vectors[:, :, 1], expected, atol=1e-7)
    assert distances[:, :, 1].tolist() == [[0, 0], [2, 0], [2, 4], [0, 0]] and not vectors[:, :, 0].any()
