"""What a clip made by hand may hold."""

import json

import numpy as np
import pytest

from synthkit import Clip, Event
from synthkit.clip import merge_overlaps
from synthkit.errors import SynthkitError

SECOND = np.zeros(16000)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"audio": np.append(SECOND, np.nan)}, "NaN"),
        ({"audio": np.append(SECOND, -np.inf)}, "infinite"),
        ({"events": [Event("dog", 200, 700)]}, "past the end of a clip of 1 s"),
        ({"events": [("dog", 0.2, 0.7)]}, "must be an Event"),
        ({"supervision": "Weak"}, "did you mean 'weak'"),
    ],
)
def test_mistakes_are_refused_at_once(fields, message):
    with pytest.raises(SynthkitError, match=message):
        Clip(**{"audio": SECOND, "sample_rate": 16000} | fields)


def test_rounding_past_the_end_is_cut():
    clip = Clip(SECOND, 16000, [Event("dog", 0.5, 1.02, 0.4), Event("cat", 1.0, 1.01)])
    assert clip.events == [Event("dog", 0.5, 1.0, 0.4)]


def test_merging_keeps_the_attributes_of_all_parts_and_the_highest_score():
    parts = [
        Event("dog", 0.5, 2, attributes={"score": 0.9, "azimuth": 40, "caller": "Rex"}),
        Event("dog", 0, 1, attributes={"score": 0.4, "azimuth": 30}),
        Event("dog", 1.5, 3),
        Event("dog", 5, 6),
    ]
    joined, alone = merge_overlaps(parts)
    assert joined.attributes == {"score": 0.9, "azimuth": 30, "caller": "Rex"} and alone.attributes == {}
    assert parts[1].attributes == {"score": 0.4, "azimuth": 30}


def test_attributes_are_stored_only_where_there_are_some():
    assert list(Event("dog", 0, 1).to_data()) == [
        "label",
        "onset",
        "offset",
        "weight",
        "origin",
        "layer",
        "remaining",
        "band",
    ]
    stored = json.dumps(Event("dog", 0, 1, attributes={"score": 0.5}).to_data())
    assert Event(**json.loads(stored)).attributes == {"score": 0.5}
    with pytest.raises(SynthkitError, match="not a mapping"):
        Event("dog", 0, 1, attributes=0.5)
