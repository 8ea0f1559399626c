"""The three kinds of room, with responses of one length, and the planning of a crowded scene."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import synthkit as sk
from speed.bench import Bench, per_index
from speed.figures import ROOM_KIND, Figure
from speed.workloads import POOL, SCENE
from testkit.workshop import bank, hiss

CLIPS, COLUMN = 72, "Python, a clip"


def _kinds(bench: Bench, rt60: float) -> Iterator[Figure]:
    rate = bench.recipe().audio.sample_rate
    decay = np.geomspace(1, 1e-3, round(rt60 * rate))
    # Files of decaying noise stand in for measurements, since the cost depends only on the length.
    sounds = {f"room/{seed}": hiss(rt60, rate, seed) * decay for seed in range(12)}
    responses = bank(bench.folder / f"rooms-{rt60}", rate, sounds)
    shoebox = {"size": [7, 5, 3], "rt60": rt60, "rooms": 2 if bench.quick else 12}
    rooms = {"Statistical": {"rt60": rt60}, "Measured": {"bank": "rooms"}, "Shoebox": {"shoebox": shoebox}}
    times = {}
    for name, room in rooms.items():
        clips = sk.Soundscapes(bench.recipe({"banks.rooms": responses, f"{SCENE}.room": room}), "train")
        # In turn and not interleaved, or the kinds would push each other's spectra out of memory.
        timer = per_index(clips.clip, CLIPS // 4 if bench.quick else CLIPS)
        timer()
        times[name] = timer()
    usual = times.pop("Statistical")
    for name, taken in times.items():
        yield Figure(f"{name}, RT60 {rt60:g} s", COLUMN, taken, "A statistical room", usual, ROOM_KIND)


def crowding(bench: Bench) -> Iterator[Figure]:
    changes = {
        "audio.duration": 30,
        f"{SCENE}.max_polyphony": 3,
        f"{POOL}.count": 33,
        f"{POOL}.onset": {"normal": {"mean": 15, "std": 7.5}},
    }
    timer = per_index(sk.Soundscapes(bench.recipe(changes), "train").plan, bench.size(200))
    timer()
    yield Figure("Planning 33 events in 30 s at polyphony 3", COLUMN, timer())


CASES = {"small": partial(_kinds, rt60=0.3), "large": partial(_kinds, rt60=1.0), "crowding": crowding}
