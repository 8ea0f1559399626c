"""Each kind of `ClipSource` keeps the protocol, and the wrappers take any of them."""

import pickle

import numpy as np
import pytest

import synthkit as sk
from synthkit.augment import Gain, Mixup
from synthkit.datasets import (
    Augmented,
    ClipList,
    RecordingWindows,
    Resampled,
    Subset,
    check_splits,
    events_from_frames,
    frame_targets,
    load_recordings,
)
from tests.learn.tones import write_recipe
from tests.tone_recordings import write


def steady(level, label="dog", rate=8000):
    return sk.Clip(np.full(rate, level), rate, [sk.Event(label, 0.25, 0.5)])


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    recipe = sk.load_recipe(write_recipe(folder), {"splits": {"train": 3}})
    sk.generate(recipe, folder / "out", jobs=1)
    write(folder / "field.wav", 5, [("low", 1, 2)])
    (folder / "field.txt").write_text("1\t2\tlow\n")
    field = load_recordings(folder / "field.wav", folder / "field.txt")
    return {
        "made": sk.Soundscapes(recipe),
        "stored": sk.Dataset(folder / "out").split("train"),
        "whole": field,
        "windows": RecordingWindows(field, 2, 8000, random=True),
        "own": ClipList([steady(0.1), steady(0.2, "cat")]),
    }


@pytest.mark.parametrize("kind", ["made", "stored", "whole", "windows", "own"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda source: source,
        lambda source: Resampled(source, 12000, 2),
        lambda source: Augmented(source, Gain()),
        lambda source: Subset(source, [-1, 0]),
    ],
    ids=["plain", "resampled", "augmented", "subset"],
)
def test_a_source_describes_its_clips_and_makes_the_same_ones_in_a_copy(sources, kind, wrap):
    source = wrap(sources[kind])
    clips, twin = list(source), pickle.loads(pickle.dumps(source))
    assert len(clips) == len(source)
    assert {(clip.sample_rate, clip.channels) for clip in clips} == {(source.sample_rate, source.channels)}
    assert set() < {event.label for clip in clips for event in clip.events} <= set(source.classes)
    later = [source.clip(index, 1).audio for index in range(len(source))]
    assert all(np.array_equal(audio, twin.clip(index, 1).audio) for index, audio in enumerate(later))
    assert source.varies != all(np.array_equal(a, clip.audio) for a, clip in zip(later, clips, strict=True))


def test_partners_come_from_the_wrapped_source():
    mixed = Augmented(
        Subset([steady(0.1), steady(0.9, "owl"), steady(0.3, "cat")], [0, 2]), Mixup(weight=0.5)
    )
    for epoch in range(5):
        clip = mixed.clip(0, epoch)
        assert {event.label for event in clip.events} == {"dog", "cat"}
        np.testing.assert_allclose(clip.audio, 0.2, atol=1e-6)


def test_a_subset_can_withhold_the_times_of_events():
    (clip,) = Subset([steady(0.1)], [0], "weak")
    assert (clip.supervision, clip.events) == ("weak", [sk.Event("dog", 0, 1)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Subset([steady(0.1)], [1]), "there is no clip 1"),
        (lambda: Subset([steady(0.1)], [0.5]), "indices must be"),
        (lambda: Resampled([steady(0.1)], 0), "sample_rate must be"),
        (lambda: ClipList([steady(0.1), "a.wav"]), "must be a Clip"),
        (lambda: RecordingWindows("field", 2, 8000), "load_recordings"),
        (lambda: check_splits(["field"]), "load_recordings"),
        (lambda: frame_targets([("dog", 0, 1)], ["dog"], 1, 0.1), "list of Event"),
        (lambda: frame_targets([], ["dog"], -1, 0.1), "duration must be"),
        (lambda: events_from_frames([[1]], ["dog"], 0.1, threshold=[0.1, 0.2]), "one threshold"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(sk.SynthkitError, match=message):
        call()
