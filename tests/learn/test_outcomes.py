import pytest

from synthkit.clip import Event, merge_overlaps
from synthkit.learn.scoring import Labelled, outcomes
from synthkit.metrics import Provenance
from synthkit.models.inference import Detection
from synthkit.plan import BackgroundPlan, EventPlan, Plan, SourceRef


def detections(found):
    return [Detection(10, None, None, events) for events in found]


def labelled(name, *sounds, level_by="loudness"):
    """Each sound is a label, an onset, an offset and a level. The background is at -50 LUFS."""
    placed = tuple(
        EventPlan(label, SourceRef("bank", "file"), 0, offset - onset, onset, offset - onset, level, level_by)
        for label, onset, offset, level in sounds
    )
    plan = Plan("test", 0, 0, "park", 8000, 1, 10, (BackgroundPlan("hum", -50),), placed)
    events = [Event(*sound[:3], origin=origin) for origin, sound in enumerate(sounds)]
    return Labelled(name, merge_overlaps(events), None, name, {}, plan, events)


def summed(rows):
    return [(row["at"], row["events"], row["value"]) for row in rows]


def test_a_case_worked_out_on_paper():
    labels = [
        # The two barks are one reference, at 20 dB. The second cat only touches it.
        labelled("a", ("dog", 1, 3, 1), ("cat", 1.5, 2, 2), ("dog", 2, 4, 20), ("cat", 4, 5, 0)),
        labelled("b", ("cat", 0, 1, -31), level_by="absolute"),
        labelled("c"),
    ]
    found = [[Event("dog", 1, 4), Event("cat", 4, 5)], [Event("cat", 0, 1)], [Event("dog", 5, 9)]]
    result = outcomes(labels, detections(found), ["dog", "cat"], Provenance())
    assert summed(result["recall_by_snr"]) == [(1, 2, 0.5), (19.5, 2, 1)]
    assert summed(result["recall_by_polyphony"]) == [(1, 2, 1), (2, 2, 0.5)]
    assert [(clip["name"], clip["errors"]) for clip in result["worst"]] == [("c", 1), ("a", 1)]
    references = result["worst"][1]["references"]
    assert [(event["origin"], wrong) for event, wrong in references] == [(2, False), (1, True), (3, False)]


def test_the_worst_stretch_of_a_long_recording_has_the_most_errors_of_both_kinds():
    missed = [("dog", onset, onset + 1, 10) for onset in (2, 5, 8, 50, 55)]
    false = [Event("cat", onset, onset + 1) for onset in (60, 70, 95)]
    found = [Detection(100, None, None, false)]
    [worst] = outcomes([labelled("day", *missed)], found, ["dog", "cat"], Provenance())["worst"]
    assert (worst["start"], worst["end"], worst["errors"]) == (49, 79, 4)


def test_intervals_follow_the_recordings_and_not_the_clips():
    labels = [labelled(f"{number}", ("dog", 1, 2, 10)) for number in range(100)]
    found = [known.events if number % 2 else [] for number, known in enumerate(labels)]

    def interval(recordings):
        sources = {known.name: {"dog": {f"{number % recordings}"}} for number, known in enumerate(labels)}
        [row] = outcomes(labels, detections(found), ["dog"], Provenance("synthetic", {}, sources))[
            "recall_by_snr"
        ]
        return row["interval"]

    assert interval(100) == pytest.approx([0.4, 0.6], abs=0.02)
    assert interval(2) == [0, 1] and interval(1) is None


def test_nothing_to_find_and_nothing_found():
    result = outcomes([labelled("a")], detections([[]]), ["dog"], Provenance())
    assert result == {"recall_by_snr": [], "recall_by_polyphony": [], "worst": []}
