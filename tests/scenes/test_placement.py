import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthkit import Soundscapes
from synthkit.errors import SynthkitError
from synthkit.scenes.place import Limit, Placement, place
from testkit.workshop import recipe, rendered


def most_stems_at_once(clip):
    return sum(stem.padded(clip.samples)[0] != 0 for stem in clip.stems).max()


def test_six_events_that_cannot_fit_are_refused_with_the_conflict(tones):
    conflict = r"events.0.count: 6 events of at least 2 s .* 10 s with max_polyphony 1: at most 5"
    with pytest.raises(SynthkitError, match=conflict):
        rendered(tones, {"events": {"count": 6, "duration": 2}, "max_polyphony": 1})


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        ({"events": [{"count": 3, "duration": 2}] * 2, "max_polyphony": 1}, "at least 12 s of events"),
        ({"events": {"count": 4, "duration": 2, "min_gap": 1}}, "min_gap 1"),
        ({"events": {"count": 4, "labels": ["low"], "same_class_overlap": False}}, "within 1 class"),
        ({"events": {"count": 2, "pin": "start"}, "max_polyphony": 1}, "these onsets"),
        ({"events": {"onset": 12}}, "never before the end"),
        ({"events": {"onset": 9, "duration": 2}}, "from an onset of 9 s"),
        ({"events": {"bout": {"repeats": 30, "interval": 1}}}, "bout: lasts at least 30 s"),
        ({"events": {"whole": True, "bout": {"repeats": 2, "interval": 1}}}, "must play whole"),
    ],
)
def test_other_impossible_scenes_are_refused(tones, scene, cause):
    with pytest.raises(SynthkitError, match=cause):
        rendered(tones, scene)


@pytest.mark.parametrize("count", [4, 5])
def test_events_that_can_fit_always_do(tones, count):
    clips = rendered(tones, {"events": {"count": count, "duration": 2}, "max_polyphony": 1}, clips=500)
    onsets = np.array([[event.onset for event in clips.plan(at).events] for at in range(500)])
    assert onsets.shape == (500, count)
    assert all(most_stems_at_once(clip) == 1 for clip in clips[:20])
    # Packing leaves no trace: the slack is as much after the last event as before the first.
    assert onsets[:, 0].mean() == pytest.approx(8 - onsets[:, -1].mean(), abs=0.08)
    assert np.mean(onsets[:, 0] == 0) < 0.01 or count == 5


def test_a_crowded_scene_is_placed_whole(tones):
    pool = {"count": 33, "duration": {"uniform": [1, 3]}, "onset": {"normal": {"mean": 15, "std": 7.5}}}
    clips = rendered(tones, {"events": pool, "max_polyphony": 3}, duration=30)
    assert all(len(clips.plan(at).events) == 33 for at in range(100))
    assert {most_stems_at_once(clip) for clip in clips[:5]} == {3}


def test_what_only_sometimes_fits_is_counted(tones):
    scene = {"events": {"count": {"choice": [2, 400]}, "duration": 2}, "max_polyphony": 1}
    clips = Soundscapes(recipe(tones, scene), "train")
    assert {(len(plan.events), plan.unplaced) for plan in map(clips.plan, range(20))} == {(2, 0), (5, 395)}


def test_onsets_from_a_list_stay_on_it_when_crowded(tones):
    pool = {"count": 4, "duration": 1.5, "onset": {"choice": [0.5, 3, 5.5, 8]}}
    clips = Soundscapes(recipe(tones, {"events": pool, "max_polyphony": 1}), "train")
    for index in range(50):
        assert [event.onset for event in clips.plan(index).events] == [0.5, 3, 5.5, 8]


@given(
    st.lists(
        st.tuples(st.integers(1, 60), st.integers(0, 99), st.integers(0, 99), st.booleans()), max_size=25
    ),
    st.integers(1, 3),
    st.integers(0, 5),
    st.integers(0, 1000),
)
def test_no_placement_breaks_a_limit(wanted, capacity, gap, seed):
    rng, everyone, some = np.random.default_rng(seed), Limit(capacity), Limit(1)
    blocks = [
        Placement(length, *sorted(bounds), None, 1, [(everyone, 0), *[(some, gap)] * apart], rng.random())
        for length, *bounds, apart in wanted
    ]
    starts = place(blocks, rng)
    assert bool(starts) == bool(blocks)
    held = {everyone: np.zeros(200), some: np.zeros(200)}
    for block, start in starts.items():
        assert block.earliest <= start <= block.latest
        for limit, after in block.limits:
            held[limit][start : start + block.length + after] += 1
    assert all(counts.max() <= limit.capacity for limit, counts in held.items())


@pytest.mark.parametrize("filled", [0.5, 0.7, 0.95])
def test_the_work_of_placing_grows_with_the_number_of_events(monkeypatch, filled):
    def steps_searched(count):
        steps, full = [], Limit.full
        with monkeypatch.context() as patch:
            patch.setattr(Limit, "full", lambda *span: (steps.append(None) or step for step in full(*span)))
            rng, limits = np.random.default_rng(0), [(Limit(1), 0)]
            latest = round(count * 1000 / filled) - 1000
            starts = place(
                [Placement(1000, 0, latest, None, 1000, limits, rng.random()) for _ in range(count)], rng
            )
        assert len(starts) == count
        assert np.diff(sorted(starts.values())).min() >= 1000
        return len(steps)

    # At most 100 searches of all the events, and some work beside each.
    assert all(steps_searched(count) < 130 * count for count in (1000, 5000))
