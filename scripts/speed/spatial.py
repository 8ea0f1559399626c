"""A minute of spatial audio at 24 kHz, with 15 events of which half move, from its recipe to its files."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import oaconvolve

import synthkit as sk
from speed.bench import Bench
from speed.figures import ANY_PEER, Figure, Target
from testkit.directions import simulated, vector
from testkit.workshop import bank, hiss, recipe

RATE, DURATION, SOUND, CLIPS = 24000, 60, 5, 16
MOVING, SPEED, STEP = 8, 60, 10
SIZE, RT60, ORDER = [8, 7, 3], 0.5, 10
ROOMS = {
    "statistical": {"rt60": {"uniform": [0.4, 0.6]}},
    "shoebox": {"shoebox": {"size": SIZE, "rt60": RT60}},
}
REAL_TIME = Target(300, 1000)
COLUMN = "Python, a clip"


def _recipe(bench: Bench, array: str, room: str, clips: int) -> sk.Recipe:
    # Noise stands in for recordings. It is the slowest case, since it has no silence to pass over.
    sounds = bank(bench.folder / "spatial", RATE, {f"sound{at}": hiss(SOUND, RATE, at) for at in range(10)})
    position = {"elevation": {"uniform": [-20, 20]}}
    pools = [
        {"count": 15 - MOVING, "position": position},
        {"count": MOVING, "position": position | {"speed": SPEED}},
    ]
    scene = {"background": {"noise": "pink"}, "events": pools, "room": ROOMS[room]}
    return recipe(sounds, scene, rate=RATE, duration=DURATION, clips=clips, array=array)


def _peer(array: str, moving: int, out: Path) -> None:
    """Less work than ours: there is no late tail, and there are no levels or labels."""
    rng, centre = np.random.default_rng(0), np.array(SIZE) / 2
    mix = rng.standard_normal((4, DURATION * RATE), np.float32) / 1000
    sound = hiss(SOUND, RATE).astype(np.float32)
    for number, start in enumerate(rng.integers(0, (DURATION - SOUND - 1) * RATE, 15)):
        hop, azimuth = RATE * STEP // SPEED, rng.uniform(0, 360)
        parts = [(0, sound)]
        if number < moving:
            window, padded = np.hanning(2 * hop).astype(np.float32), np.pad(sound, hop)
            parts = [(at, padded[at : at + 2 * hop] * window) for at in range(0, len(sound) + 1, hop)]
        for step, (at, part) in enumerate(parts):
            source = centre + 2 * vector(azimuth + step * STEP)
            response = simulated(SIZE, centre, source, array, RATE, order=ORDER).astype(np.float32)
            wet = oaconvolve(part[None], response, axes=1)
            mix[:, start + at : start + at + wet.shape[1]] += wet
    soundfile.write(out / "clip.wav", mix.T, RATE)


def _scene(bench: Bench, array: str, room: str) -> Iterator[Figure]:
    clips = CLIPS // 4 if bench.quick else CLIPS
    settings = _recipe(bench, array, room, clips)

    def cpu_seconds(write: partial[object]) -> float:
        with bench.scratch() as out:
            start = time.process_time()
            write(out)
            return time.process_time() - start

    def ours() -> float:
        return cpu_seconds(partial(sk.generate, settings, jobs=1)) / clips

    sk.Soundscapes(settings)[0]
    title = f"60 s of `{array}` in a {room} room"
    yield Figure(title, COLUMN, taken := bench.repeated(ours, 3), "Real time", DURATION, REAL_TIME)
    if room == "shoebox":
        cpu_seconds(partial(_peer, array, 0))
        still, moving = (cpu_seconds(partial(_peer, array, count)) for count in (0, MOVING))
        yield Figure(f"The same, `{array}`", COLUMN, taken, "pyroomacoustics", moving, ANY_PEER)
        yield Figure(f"The same, `{array}`, if only ours move", COLUMN, taken, "pyroomacoustics", still)


CASES = {
    f"{array}-{room}": partial(_scene, array=array, room=room) for array in ("foa", "tetra") for room in ROOMS
}
