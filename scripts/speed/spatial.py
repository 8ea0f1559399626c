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
from speed.figures import ANY_PEER, REAL_TIME, Figure
from testkit.directions import simulated, vector
from testkit.workshop import bank, hiss, recipe

RATE, DURATION, SOUND, CLIPS = 24000, 60, 5, 16
SIZE, RT60, ORDER = [8, 7, 3], 0.5, 10
ROOMS = {
    "statistical": {"rt60": {"uniform": [0.4, 0.6]}},
    "shoebox": {"shoebox": {"size": SIZE, "rt60": RT60}},
}
COLUMN = "Python, a clip"


def _recipe(bench: Bench, array: str, room: str, clips: int) -> sk.Recipe:
    # Noise stands in for recordings. It is the slowest case, since it has no silence to pass over.
    sounds = bank(bench.folder / "spatial", RATE, {f"sound{at}": hiss(SOUND, RATE, at) for at in range(10)})
    position = {"elevation": {"uniform": [-20, 20]}}
    pools = [{"count": 7, "position": position}, {"count": 8, "position": position | {"speed": 60}}]
    scene = {"background": {"noise": "pink"}, "events": pools, "room": ROOMS[room]}
    return recipe(sounds, scene, rate=RATE, duration=DURATION, clips=clips, array=array)


def _peer(array: str, out: Path) -> None:
    """Less work than ours: no source moves, there is no late tail, and there are no levels or labels."""
    rng, centre = np.random.default_rng(0), np.array(SIZE) / 2
    mix, sound = (
        rng.standard_normal((4, DURATION * RATE), np.float32) / 1000,
        hiss(SOUND, RATE).astype(np.float32),
    )
    for start in rng.integers(0, (DURATION - SOUND - 1) * RATE, 15):
        response = simulated(SIZE, centre, centre + 2 * vector(rng.uniform(0, 360)), array, RATE, order=ORDER)
        wet = oaconvolve(sound[None], response.astype(np.float32), axes=1)
        mix[:, start : start + wet.shape[1]] += wet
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
        theirs = partial(cpu_seconds, partial(_peer, array))
        peer = min(theirs(), theirs())
        yield Figure(
            f"{title}, beside a peer", COLUMN, taken, "pyroomacoustics, still sources", peer, ANY_PEER
        )


CASES = {
    f"{array}-{room}": partial(_scene, array=array, room=room) for array in ("foa", "tetra") for room in ROOMS
}
