import weakref

import numpy as np
import pytest
from cachetools import LRUCache
from scipy import signal

from synthkit import Soundscapes
from synthkit.errors import SynthkitError
from synthkit.rooms import ROOMS, RenderContext, RoomPlan, base, shoebox
from testkit import rooms
from testkit.data import real_data
from testkit.truth import snr_errors
from testkit.workshop import bank, hiss, recipe, rendered

RATE = 16000
BOX = {"size": [7, 5, 3], "rt60": 0.4, "rooms": 2, "positions": 3}


@pytest.fixture
def bursts(tmp_path):
    return bank(tmp_path / "bursts", RATE, {"burst": hiss(0.6, RATE)})


@pytest.mark.parametrize("size", [None, *rooms.SHAPES], ids=str)
@pytest.mark.parametrize(
    ("rt60", "rate"), [(0.2, 16000), (0.2, 44100), (0.6, 16000), (1.2, 16000), (1.2, 44100)]
)
def test_the_asked_rt60_is_delivered_and_the_direct_sound_is_on_its_label(tmp_path, size, rt60, rate):
    errors = rooms.simulated(tmp_path, rate, size, rt60, 3)
    assert errors["t20"] < 0.1
    assert errors["t30"] < 0.1
    assert errors["arrival"] < 0.002


@pytest.mark.parametrize("rate", [4000, 384000])
def test_a_shoebox_at_the_extreme_rates(tmp_path, rate):
    errors = rooms.simulated(tmp_path, rate, [7, 5, 3], 0.6, 2)
    assert errors["t30"] < 0.1
    assert errors["arrival"] < 0.002


@pytest.mark.parametrize("rate", [44100, 16000])
def test_real_responses_keep_the_direct_sound_on_its_label(tmp_path, rate):
    errors = rooms.measured(tmp_path, rate, real_data("rirs"))
    assert len(errors) == 12
    assert max(errors.values()) < 0.002


def test_leading_delay_and_a_louder_reflection_do_not_move_the_direct_sound(tmp_path):
    response = 1e-3 * hiss(0.3, 48000)
    response[[2400, 3360]] = 0.2, 0.9
    banks = {"rooms": bank(tmp_path / "rooms", 48000, {"hall": response})}
    ((_, (audio,), labelled),) = rooms.impulses(tmp_path, RATE, {"bank": "rooms"}, clips=1, banks=banks)
    assert np.abs(audio).argmax() - labelled == pytest.approx(0.02 * RATE, abs=0.002 * RATE)


def test_a_statistical_room_has_the_asked_ratio_of_direct_sound(tmp_path):
    ((_, (audio,), at),) = rooms.impulses(tmp_path, RATE, {"rt60": 0.5, "drr": -4}, clips=1)
    assert 10 * np.log10(audio[at] ** 2 / np.sum(audio[at + 1 :] ** 2)) == pytest.approx(-4, abs=0.1)


@pytest.mark.parametrize("size", [[7, 5, 3], [3, 2.5, 2.2], [5, 5, 5]], ids=str)
def test_a_shoeboxs_tail_goes_on_at_the_level_of_its_reflections(tmp_path, size):
    room = {"shoebox": {"size": size, "rt60": 0.8, "rooms": 12, "positions": 1}}
    levels = []
    for _, (audio,), at in rooms.impulses(tmp_path, RATE, room, clips=24):
        power = audio[at : at + 2400] ** 2 * 10 ** (6 * np.arange(2400) / RATE / 0.8)
        # Image sources alone, the handover from 25 to 50 ms, and the tail alone.
        levels.append(np.array([power[160:400].mean(), power[400:800].mean()]) / power[800:].mean())
    assert np.abs(10 * np.log10(np.mean(levels, axis=0))).max() < 1.5


def test_an_array_hears_the_delays_of_the_planned_positions(tmp_path):
    room = {"shoebox": BOX | {"microphones": [[-0.4, 0, 0], [0.4, 0, 0], [0, 0.3, 0.2]]}}
    for clip, audio, labelled in rooms.impulses(tmp_path, 48000, room, clips=8, channels=3):
        microphones, source = np.array(clip.plan.room.microphones), np.array(clip.plan.events[0].position)
        np.testing.assert_allclose(microphones[1] - microphones[0], [0.8, 0, 0], atol=1e-3)
        assert ((source >= 0.3) & (source <= np.array(BOX["size"]) - 0.3)).all()
        paths = np.linalg.norm(microphones - source, axis=1)
        arrivals = (np.abs(audio) > 0.25 * np.abs(audio).max(axis=1, keepdims=True)).argmax(axis=1)
        np.testing.assert_allclose(arrivals - arrivals.min(), (paths - paths.min()) / 343 * 48000, atol=3)
        assert abs(arrivals.min() - labelled) < 0.002 * 48000


def test_near_microphones_share_the_low_frequencies_of_the_tail(tmp_path):
    room = {"shoebox": BOX | {"rt60": 1.2, "positions": 1}}
    ((_, audio, at),) = rooms.impulses(tmp_path, RATE, room, clips=1, channels=2)
    tail = audio[:, at + 1600 : at + RATE] * 10 ** (3 * np.arange(RATE - 1600) / RATE / 1.2)
    hertz, coherence = signal.coherence(*tail, RATE, nperseg=256)
    assert coherence[hertz < 130].mean() > 0.8
    assert coherence[hertz > 2000].mean() < 0.15


def test_a_multichannel_response_keeps_its_delays_and_levels(tmp_path):
    response = np.zeros((3, 1000))
    response[[0, 1, 2], [310, 300, 305]] = 0.4, 0.8, 0.1
    banks = {"rooms": bank(tmp_path / "rooms", RATE, {"hall/array": response, "hall/mono": response[0]})}
    for _, audio, _ in rooms.impulses(tmp_path, RATE, {"bank": "rooms"}, clips=6, banks=banks, channels=2):
        assert audio[0].argmax() - audio[1].argmax() == 10
        assert audio[0].max() / audio[1].max() == pytest.approx(0.5, abs=0.01)
    with pytest.raises(SynthkitError, match="no response with 4 channels"):
        next(rooms.impulses(tmp_path, RATE, {"bank": "rooms"}, clips=1, banks=banks, channels=4))


@pytest.mark.parametrize("room", [{"rt60": 0.4}, {"shoebox": BOX}], ids=["statistical", "shoebox"])
def test_snr_holds_in_several_channels(bursts, room):
    scene = {"background": {"noise": "pink"}, "events": {"count": 3}, "room": room}
    clip = rendered(bursts, scene, channels=3, duration=3)[0]
    assert np.abs(snr_errors(clip)).max() < 0.2
    assert np.corrcoef(clip.stems[1].audio)[0, 1] < 0.95


def test_each_clip_has_one_room_each_event_a_position_and_each_split_its_own_pool(bursts):
    room = {"shoebox": BOX | {"size": [{"uniform": [4, 8]}, 5, 3]}}
    settings = recipe(bursts, {"events": {"count": 20}, "room": room}, splits={"train": 20, "test": 20})
    sizes = []
    for split in settings.splits:
        plans = list(map(Soundscapes(settings, split).plan, range(20)))
        assert all(len({event.position for event in plan.events}) == 3 for plan in plans)
        sizes += {plan.room.size for plan in plans}
    assert len(set(sizes)) == 4


def test_a_pool_is_simulated_once(bursts, monkeypatch):
    settings = recipe(bursts, {"events": {}, "room": {"shoebox": BOX}}, seed=77, duration=2)
    Soundscapes(settings, "train")
    monkeypatch.delattr(shoebox, "_simulate")
    assert all(clip.audio.any() for clip in Soundscapes(settings, "train")[:12])


def test_kept_responses_stay_within_their_memory_as_their_spectra_grow(monkeypatch):
    monkeypatch.setattr(base, "_MEMORY", 1 << 20)
    monkeypatch.setattr(base, "_responses", LRUCache(1 << 20, base._responses.getsizeof))
    kept = {}
    for samples in (10, 20_000, 30_000, 40_000, 50_000, 50_000):
        for key in range(20):
            plan = RoomPlan("statistical", key, 0.02, 5)
            response = ROOMS[plan.kind].response(plan, None, RenderContext(5000, 1))
            response.convolve(np.ones((1, samples), np.float32), samples)
            kept[key] = weakref.ref(response)
    assert 0 < sum(each() is not None for each in kept.values()) < 20


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"size": [30, 20, 10], "rt60": 0.2}, "cannot have an RT60 of 0.2 s"),
        ({"microphones": [[4, 0, 0]]}, "does not fit a room"),
        ({"microphones": [[0, 0, 0], [1, 0, 0]]}, "2 microphones for audio of 1 channel"),
    ],
)
def test_an_impossible_room_is_refused(bursts, change, cause):
    with pytest.raises(SynthkitError, match=cause):
        rendered(bursts, {"events": {}, "room": {"shoebox": BOX | change}})
