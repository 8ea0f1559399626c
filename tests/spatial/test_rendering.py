"""Directions, motion and diffuseness, measured on the audio."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import synthkit as sk
from synthkit.plan import RoomPlan, Trajectory
from synthkit.rooms import ROOMS, RenderContext
from testkit import directions
from testkit.directions import TETRA, artefacts, degrees_between, label_errors, measured, vector
from testkit.workshop import bank, hiss, rendered

RATE = 24000
OWN = [[0.2, 0, 0], [-0.1, 0.17, 0], [-0.1, -0.17, 0], [0, 0, 0.2], [0, 0, -0.15]]
ANYWHERE = {"elevation": {"uniform": [-80, 80]}, "distance": {"uniform": [2, 9]}}
BOX = {"shoebox": {"size": [7, 6, 3], "rt60": 0.4, "rooms": 2}}
ROOM_KINDS = {"free": None, "statistical": {"rt60": 0.4}, "shoebox": BOX}


def scenes(sounds, array, position=None, room=None, clips=8, duration=2, pool=None, **scene):
    pool = {"position": position} | (pool or {})
    scene = {"events": pool, "room": room} | scene
    return rendered(sounds, scene, rate=RATE, duration=duration, clips=clips, array=array)


@pytest.mark.parametrize("array", ["foa", "tetra", OWN])
@pytest.mark.parametrize(("speed", "limit"), [(0, 1), (60, 3), (-60, 3)])
def test_the_sound_comes_from_its_label(noises, array, speed, limit):
    position = ANYWHERE | {"speed": speed} | ({"distance": 8} if array == OWN else {})
    for clip in scenes(noises, array, position):
        (event,) = clip.events
        assert max(label_errors(clip.audio, event, array, RATE)) < limit


@pytest.mark.parametrize("speed", [60, 400])
def test_a_source_passes_behind_the_array(noises, speed):
    clip = scenes(noises, "foa", {"azimuth": 150, "speed": speed})[0]
    for time in np.arange(0.1, 1.9, 0.1):
        wanted, part = vector(150 + speed * time), clip.audio[:, round(time * RATE) - 60 :][:, :120]
        assert degrees_between(measured(part, "foa", RATE), wanted) < 0.5
        assert degrees_between(vector(*clip.events[0].direction_at(time)[:2]), wanted) < 1e-3


def test_stereo_is_w_plus_and_minus_y(noises):
    w, y, _, _ = scenes(noises, "foa", {"speed": 30})[0].audio
    stereo = scenes(noises, "stereo", {"speed": 30})[0].audio
    wanted = np.stack([w + y, w - y])
    assert np.allclose(stereo / stereo.std(), wanted / wanted.std(), atol=1e-4)


@pytest.mark.parametrize("array", ["foa", "tetra", OWN])
@pytest.mark.parametrize("room", ROOM_KINDS)
def test_a_moving_tone_stays_pure(steady, array, room):
    for frequency in (500, 7000):
        position, pool = {"azimuth": 120, "speed": 60}, {"labels": [frequency]}
        clip = scenes(steady, array, position, ROOM_KINDS[room], pool=pool)[0]
        assert artefacts(clip.audio[:, RATE // 2 : -RATE // 10], frequency, RATE) < -50


def impulse_in(room, path, array):
    impulse = np.zeros((1, 64), np.float32)
    impulse[0, 32] = 1
    return ROOMS[room.kind].render_path(impulse, room, path, array, RenderContext(RATE, 4), RATE)


@pytest.mark.parametrize("array", ["foa", "tetra"])
def test_a_shoebox_agrees_with_pyroomacoustics(noises, array):
    clips = scenes(noises, array, {"elevation": {"uniform": [-30, 30]}}, BOX)
    for plan in map(clips.plan, range(4)):
        room, path = plan.room, plan.events[0].position
        centre = np.array(room.microphones[-1])
        source = centre + path.distance * vector(path.azimuth, path.elevation)
        assert min(*source, *(room.size - source)) > 0.29
        x, y, z = room.size
        absorption = 1 - np.exp(-0.1611 * x * y * z / (2 * (x * y + y * z + z * x) * room.rt60))
        theirs = directions.simulated(room.size, centre, source, array, RATE, absorption, order=6)
        ours, late = impulse_in(room, path, array), 0.042 * (array == "tetra")
        delay = (path.distance - late) / 343 * RATE - 32
        spectrum = np.fft.rfft(theirs, 8192) * np.exp(2j * np.pi * np.fft.rfftfreq(8192) * delay)
        theirs = np.fft.irfft(spectrum) * path.distance
        direct = [measured(each[:, 22:48], array, RATE) for each in (ours, theirs)]
        assert degrees_between(*direct) < 3
        # The reflections of the first 24 ms agree too, in the band where both are flat.
        band = signal.butter(4, [300, 8000], "bandpass", fs=RATE, output="sos")
        ours, theirs = (signal.sosfilt(band, each[:, :600]) for each in (ours, theirs))
        assert np.square(ours - theirs)[:, 60:].sum() < 0.01 * np.square(theirs)[:, 60:].sum()


def coherence_error(audio, array):
    """The greatest distance of any pair's coherence, in any band, from that of a diffuse field."""
    frequencies, _, spectra = signal.stft(audio, RATE, nperseg=128)
    cross = np.einsum("aft,bft->fab", spectra, spectra.conj())[2:-2]
    if array in ("foa", "stereo"):
        wanted = np.diag([3, 1, 1, 1]) / 3 if array == "foa" else np.array([[1, 0.5], [0.5, 1]])
    else:
        microphones = TETRA if array == "tetra" else np.array(array)
        spacings = np.linalg.norm(microphones - microphones[:, None], axis=2)
        wanted = np.sinc(2 * frequencies[2:-2, None, None] * spacings / 343)
    return np.abs(cross / cross[:, :1, :1].real - wanted).max()


@pytest.mark.parametrize("array", ["foa", "stereo", "tetra", OWN])
@pytest.mark.parametrize("layer", ["noise", "short", "long", "dual_mono"])
def test_backgrounds_are_diffuse(tmp_path, array, layer):
    channels = len(array) if array == OWN else 2 if array == "stereo" else 4
    sound = np.tile(hiss(5 if layer == "short" else 9, RATE), (channels if layer == "dual_mono" else 1, 1))
    background = {"noise": "white"} if layer == "noise" else {"bank": "sounds"}
    scene = {"background": background}
    clip = rendered(bank(tmp_path, RATE, {"air": sound}), scene, rate=RATE, duration=8, array=array)[0]
    assert coherence_error(clip.audio, array) < 0.17


def test_a_background_with_the_arrays_channels_is_kept(tmp_path):
    sound = hiss(4, RATE).reshape(4, -1)
    scene = {"background": {"bank": "sounds"}}
    clip = rendered(bank(tmp_path, RATE, {"air": sound}), scene, rate=RATE, duration=1, array="foa")[0]
    assert np.allclose(clip.audio / clip.audio.std(), sound / sound.std(), atol=2e-3)


@pytest.mark.parametrize("array", ["foa", "tetra"])
@pytest.mark.parametrize("kind", ["statistical", "shoebox"])
def test_tails_are_diffuse_and_decay_as_asked(array, kind):
    rooms = [RoomPlan(kind, seed, 0.5, 5.0, size=(7, 6, 3), microphones=((3, 3, 1.5),)) for seed in range(16)]
    tails = [impulse_in(room, Trajectory(30, 0, 2, 0), array)[:, RATE // 10 : RATE // 2] for room in rooms]
    level = np.concatenate([tail * 1000 ** (np.arange(tail.shape[1]) / RATE / 0.5) for tail in tails], axis=1)
    assert coherence_error(level, array) < 0.17
    early, late = np.square(level[0]).reshape(16, 2, -1).mean(axis=(0, 2))
    assert early == pytest.approx(late, rel=0.05)


@pytest.mark.parametrize(("distance", "drr"), [(1, 11), (2, 5), (8, -7)])
def test_a_farther_source_has_more_reverberation(distance, drr):
    omni = impulse_in(RoomPlan("statistical", 1, 0.5, 5.0), Trajectory(0, 0, distance, 0), "foa")[0]
    assert 10 * np.log10(omni[32] ** 2 / np.square(omni[33:]).sum()) == pytest.approx(drr, abs=0.5)


def test_a_shoebox_is_as_reverberant_as_in_mono():
    room = RoomPlan("shoebox", 1, 0.5, size=(7, 6, 3), microphones=((3.0, 2.5, 1.4),))
    mono = ROOMS["shoebox"].impulse_response(room, (5.0, 2.5, 1.4), RenderContext(RATE, 1))[0]
    omni = impulse_in(room, Trajectory(0, 0, 2, 0), "foa")[0, 20:]
    late, wanted = (np.square(each[1500:]).sum() / np.square(each[:30]).sum() for each in (omni, mono))
    assert late == pytest.approx(wanted, rel=0.2)


@pytest.mark.parametrize("room", ROOM_KINDS)
def test_simultaneous_sources_keep_their_least_angle(noises, room):
    position, pool = {"speed": {"choice": [0, 40, -90]}}, {"count": 5, "duration": 1}
    clips = scenes(noises, "foa", position, ROOM_KINDS[room], pool=pool, duration=3, min_angle=40)
    angles, placed = [], 0
    for plan in map(clips.plan, range(8)):
        placed += len(plan.events)
        assert len(plan.events) + plan.unplaced == 5
        for first, second in combinations(plan.events, 2):
            for time in np.arange(second.onset, first.onset + first.duration, 0.02):
                now = (e.position.azimuth + e.position.speed * (time - e.onset) for e in (first, second))
                angles.append(degrees_between(*map(vector, now)))
    assert 39.99 < min(angles) < 50 and placed > 34


def test_a_source_that_finds_no_place_is_counted(noises):
    plan = scenes(noises, "foa", {"azimuth": 10}, pool={"count": 3}, min_angle=20).plan(0)
    assert (len(plan.events), plan.unplaced) == (1, 2)


def test_positions_follow_their_distributions_and_leave_other_draws_alone(noises):
    position = {"azimuth": {"uniform": [150, 210]}, "elevation": {"choice": [-10, 20]}, "distance": 3}
    pool = {"count": 20, "duration": 0.2}
    spatial, mono = scenes(noises, "foa", position, pool=pool), scenes(noises, None, pool=pool)
    assert [(e.onset, e.level) for e in spatial.plan(0).events] == [
        (e.onset, e.level) for e in mono.plan(0).events
    ]
    around, up, far = np.array([e.direction_at(e.onset) for at in range(3) for e in spatial[at].events]).T
    assert np.abs(around).min() >= 150 and 20 < (around > 0).sum() < 40
    assert (set(up), set(far)) == ({-10, 20}, {3})


def test_a_bout_keeps_to_one_path(noises):
    pool = {"duration": 0.2, "bout": {"repeats": 4, "interval": 0.4}}
    clip = scenes(noises, "foa", {"azimuth": 170, "speed": 25}, pool=pool)[0]
    assert [event.direction.azimuth[0] for event in clip.events] == pytest.approx([170, -180, -170, -160])
    assert max(max(label_errors(clip.audio, event, "foa", RATE)) for event in clip.events) < 0.5


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"array": None, "position": {"azimuth": 0}}, "position: needs `audio.array`"),
        ({"array": None, "min_angle": 10}, "min_angle: needs `audio.array`"),
        ({"array": "binaural"}, "needs measured responses"),
        ({"array": "ambi"}, "unknown array 'ambi'"),
        ({"array": [[0, 0, 0], [0, 0]]}, "two or more microphones"),
        ({"array": [[0, 0, 0], [42, 0, 0]]}, "within 5 metres"),
        ({"array": OWN, "position": {"distance": 0.15}}, "inside the array"),
        ({"array": "foa", "position": {"elevation": 100}}, "from -90 to 90"),
        ({"array": "foa", "position": {"distance": 12}, "room": BOX}, "does not fit the room"),
        (
            {"array": "foa", "room": {"shoebox": BOX["shoebox"] | {"microphones": [[0, 0, 0]]}}},
            "together with",
        ),
    ],
)
def test_mistakes_show_before_any_work(noises, changes, cause):
    with pytest.raises(sk.SynthkitError, match=cause):
        scenes(noises, **changes)


@settings(max_examples=25)
@given(
    array=st.sampled_from(["foa", "stereo", "tetra", [[1.5, 0, 0], [-1.5, 0, 0.1]]]),
    room=st.sampled_from([None, {"rt60": 0.02}, {"shoebox": {"size": [9, 9, 3], "rt60": 0.2, "rooms": 1}}]),
    rate=st.sampled_from([4000, 22050]),
    duration=st.sampled_from([0.011, 0.5]),
    length=st.sampled_from([0.001, 0.01]),
    speed=st.sampled_from([0, 1e-6, -720]),
    pin=st.sampled_from(["start", "end", "both"]),
)
def test_any_scene_renders(noises, array, room, rate, duration, length, speed, pin):
    pool = {"duration": length, "pin": pin, "fade": 0, "position": {"speed": speed, "distance": 3}}
    scene = {"background": {"noise": "pink"}, "events": pool, "room": room}
    clip = rendered(noises, scene, rate=rate, duration=duration, array=array)[0]
    assert np.isfinite(clip.audio).all() and clip.samples == math.floor(duration * rate + 0.5)
    assert np.allclose(sum(stem.padded(clip.samples) for stem in clip.stems), clip.audio, atol=1e-6)
    assert len(clip.events) + clip.erased == 1 and all(event.direction for event in clip.events)
