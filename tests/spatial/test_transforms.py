"""Direction labels stay true to the audio through every transform, in each of its forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import synthkit as sk
from synthkit import augment
from synthkit.clip import merge_overlaps
from testkit.directions import degrees_between, label_errors, vector
from testkit.workshop import recipe, rendered

RATE = 24000
SQUARE = ((0.1, 0, 0), (0, 0.1, 0), (-0.1, 0, 0), (0, -0.1, 0))
POOL = {"duration": 1.4, "position": {"elevation": {"uniform": [-50, 50]}, "speed": {"choice": [-150, 90]}}}
STEPS = [
    {"shift": {"seconds": 1}},
    {"shift": {"seconds": -0.7, "wrap": False}},
    {"crop": {"duration": 1, "start": 0.8}},
    {"pad": {"duration": 3, "before": 0.5}},
    {"silence": {"duration": 0.3, "start": 0.8}},
    {"time_stretch": {"factor": 1.2}},
    {"pitch_shift": {"semitones": -3}},
    {"speed": {"factor": 0.8}},
    {"block_mix": {"block": 0.8}},
    {"mixup": {"weight": 0.6}},
    {"splice": {"duration": 0.6, "start": 0.7}},
    *("block_mix", "gain", "compress", "high_pass", "peak", "microphone", "noise", "rotate", "channel_swap"),
]


def worst_error(clip):
    stems = {stem.origin: stem.padded(clip.samples) for stem in clip.stems if stem.role == "foreground"}
    long = [event for event in clip.events if event.offset - event.onset > 0.15]
    return max(max(label_errors(stems[event.origin], event, clip.array, RATE, count=3)) for event in long)


def spatial(sounds, array, *steps, **sections):
    scene = {"events": POOL}
    return rendered(
        sounds, scene, rate=RATE, duration=2, clips=4, array=array, augment={"steps": steps}, **sections
    )


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_directions_follow_a_step(noises, step):
    for clip in spatial(noises, "foa", step):
        assert clip.array == "foa" and worst_error(clip) < 3
        assert np.allclose(sum(stem.padded(clip.samples) for stem in clip.stems), clip.audio, atol=1e-6)


def test_a_tetrahedron_survives_a_chain(noises):
    for clip in spatial(noises, "tetra", "channel_swap", *(STEPS[at] for at in (0, 5, 9)), "channel_swap"):
        assert worst_error(clip) < 3


def test_a_user_step_that_reverses_the_audio_reverses_the_path(noises):
    class Backwards(augment.Transform):
        keeps_directions = True

        def process(self, audio, sample_rate, drawn):
            return audio[:, ::-1]

    clip = augment.Silence(duration=0.3, start=0.9)(spatial(noises, "foa")[0])
    changed = Backwards()(augment.Pad(duration=3)(clip))
    assert max(max(label_errors(changed.audio, event, "foa", RATE)) for event in changed.events) < 3


@pytest.mark.parametrize(("array", "count"), [("foa", 16), ("tetra", 8), ("stereo", 2), (SQUARE, 8)])
def test_each_swap_is_what_the_turned_source_would_have_given(noises, array, count):
    def at(azimuth, elevation):
        position = {"azimuth": azimuth, "elevation": elevation}
        return rendered(noises, {"events": {"position": position}}, rate=RATE, duration=0.1, array=array)[0]

    clip, rng, step = at(20, 30), np.random.default_rng(0), augment.ChannelSwap()
    swapped = {each.events[0].direction: each for each in (step(clip, rng) for _ in range(150))}
    assert len(swapped) == count
    for direction, each in swapped.items():
        assert np.allclose(each.audio, at(direction.azimuth[0], direction.elevation[0]).audio, atol=1e-4)


def test_added_noise_is_diffuse(noises):
    clip = spatial(noises, "foa")[0]
    for step in augment.Noise(), augment.RecordedNoise(bank=noises["path"]):
        added = step(clip, np.random.default_rng(0)).audio - clip.audio
        assert np.allclose(np.cov(added) / added[0].var(), np.diag([3, 1, 1, 1]) / 3, atol=0.03)


@pytest.mark.parametrize(
    ("array", "step", "cause"),
    [
        *(
            ("foa", step, "damage the spatial image")
            for step in ("clipping", "codec", {"reverb": {"rt60": 0.3}})
        ),
        ("foa", {"microphone": {"bank": "sounds"}}, "damage the spatial image"),
        ("foa", {"one_of": ["gain", {"clipping": {"p": 0.01}}]}, "damage the spatial image"),
        ("foa", {"time_stretch": {"method": "spectral"}}, "phases between"),
        ("tetra", "pitch_shift", "time differences"),
        ("tetra", "speed", "time differences"),
        ("tetra", "rotate", "only ambisonics"),
        (((0.1, 0.03, 0), (0, 0.2, 0.05)), "channel_swap", "onto each other"),
        (None, "channel_swap", "needs spatial audio"),
    ],
)
def test_a_step_that_would_damage_the_image_is_refused(noises, array, step, cause):
    with pytest.raises(sk.SynthkitError, match=f"augment.steps.0.*{cause}"):
        recipe(noises, {"events": {}}, array=array, augment={"steps": [step]})


def test_refusals_in_python(noises):
    clip, wrap = spatial(noises, "foa")[0], augment.Wrap(lambda samples, sample_rate: samples)
    other = clip.changed(array="tetra")
    calls = {
        "damage": lambda: wrap(clip),
        "clipping: may damage": lambda: augment.Clipping()(clip.audio, sample_rate=RATE, events=clip.events),
        "reverb: may damage": lambda: sk.learn.WaveformAugment(augment.Reverb(rt60=0.3), RATE, array="foa"),
        "give `array=`": lambda: augment.Rotate()(clip.audio, sample_rate=RATE),
        "has 2 channels, and the audio has 4": lambda: augment.Gain()(
            clip.audio, sample_rate=RATE, array="stereo"
        ),
        "array is foa with one whose array is tetra": lambda: augment.Mixup(partners=[other])(clip),
        "belongs under `augment`": lambda: recipe(noises, {"events": {"steps": ["rotate"]}}, array="foa"),
    }
    for cause, call in calls.items():
        with pytest.raises(sk.SynthkitError, match=cause):
            call()


def test_arrays_take_events_as_dicts(noises):
    clip = spatial(noises, "foa")[0]
    (event,) = clip.events
    keys = {"label": event.label, "onset": event.onset, "offset": event.offset}
    rows = [keys | event.direction.to_data(), keys | {"azimuth": 170, "distance": 3}]
    step = augment.Compose([augment.Rotate(degrees=40), augment.Crop(duration=1, start=0.7)])
    audio, (moving, still) = step(clip.audio, sample_rate=RATE, events=rows, array="foa")
    assert (still["azimuth"], still["distance"]) == (-150, 3) and "elevation" not in still
    event = sk.Event(*[moving.pop(key) for key in keys], direction=sk.Direction(**moving))
    assert max(label_errors(audio, event, "foa", RATE)) < 1


@pytest.mark.parametrize("gradients", [False, True])
def test_a_batch_carries_its_events_directions(noises, gradients):
    clips = [augment.Pad(duration=6, before=at / 2)(spatial(noises, "foa")[at]) for at in (0, 2)]
    steps = [augment.Rotate(), augment.Mixup(weight=0.5), augment.Speed(factor=1.1), augment.LowPass()]
    steps += [augment.Shift(), augment.ChannelSwap(), augment.Noise(snr=40)]
    module = sk.learn.WaveformAugment(steps, RATE, array="foa")
    batch = torch.tensor(np.stack([clip.audio for clip in clips]), requires_grad=gradients)
    audio, events = module(batch, events=[clip.events for clip in clips], rng=np.random.default_rng(3))
    for samples, own in zip(audio.detach().numpy(), events, strict=True):
        long = [event for event in own if event.offset - event.onset > 0.2]
        assert len({event.layer for event in own}) == 2 and {event.weight for event in own} == {0.5}
        assert max(max(label_errors(samples, event, "foa", RATE)) for event in long) < 3


def test_only_one_sources_labels_are_joined_into_a_path(noises):
    labels = {"clean_up": {"merge_gap": 0.5}}
    joined = spatial(noises, "foa", {"silence": {"duration": 0.2, "start": 0.9}}, labels=labels)[0]
    whole = spatial(noises, "foa")[0].events[0]
    times = np.linspace(whole.onset, whole.offset, 9)
    assert len(joined.events) == 1
    assert np.allclose(joined.events[0].direction_at(times), whole.direction_at(times))
    scene = {"events": {"count": 2, "labels": ["a"]}}
    two = rendered(noises, scene, rate=RATE, duration=2, array="foa", labels=labels)[0]
    assert len(two.events) == 2 and worst_error(two) < 1
    assert [event.direction for event in merge_overlaps(two.events)] == [None]


angles = st.floats(-720, 720)
shares = st.floats(0, 1).map(lambda share: round(share, 3))


@given(st.lists(st.tuples(angles, st.floats(-90, 90)), min_size=1, max_size=6), shares, shares, shares)
def test_a_part_of_a_path_is_where_the_whole_was(points, first, last, share):
    azimuth, elevation = zip(*points, strict=True)
    if first == last or (np.abs(np.diff(azimuth) % 360 - 180) < 1e-6).any():
        return
    event = sk.Event("a", 0, 1, direction=sk.Direction(azimuth, elevation))
    part = sk.Event(**event.part(first, last, 5, 7).to_data())
    here, there = part.direction_at(5 + 2 * share), event.direction_at(first + share * (last - first))
    assert degrees_between(vector(*here[:2]), vector(*there[:2])) < 1e-6 and np.isnan(here[2])


@pytest.mark.parametrize(
    "arguments",
    [("left",), (0, 91), (np.nan,), ([0, 1], [0, 1, 2]), (0, 0, -1), ([0, 1], 0, 1, [1, 0]), ([],)],
)
def test_a_bad_direction_is_refused(arguments):
    with pytest.raises(sk.SynthkitError, match="direction"):
        sk.Direction(*arguments)
