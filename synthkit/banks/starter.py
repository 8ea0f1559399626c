"""A small synthetic bank, so that the demo needs no download. Scores on it say nothing about real audio."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from synthkit.banks.cache import naming_the_cache
from synthkit.clip import to_samples
from synthkit.formats.tables import write_csv
from synthkit.plan import Hertz, Seconds
from synthkit.runtime.cache_place import cache_folder
from synthkit.runtime.files import write_whole, writing

RATE = 22050
Signal = NDArray[np.float64]
Response = Callable[[Signal], Signal]
"""A filter's gain at each frequency."""
HIGHEST = 0.47 * RATE


def timeline(duration: Seconds) -> Signal:
    return np.arange(to_samples(duration, RATE)) / RATE


def normalised(signal: Signal) -> Signal:
    return signal / float(signal.std())


def swell(time: Signal, attack: Seconds, release: Seconds) -> Signal:
    """An envelope that rises, holds and falls."""
    ramp: Signal = np.minimum(np.minimum(time / attack, (time[-1] - time) / release), 1)
    return ramp * ramp * (3 - 2 * ramp)


def faded(signal: Signal) -> Signal:
    return signal * swell(timeline(len(signal) / RATE), 0.0005, 0.02)


def drift(rng: Generator, time: Signal, turns_a_second: float) -> Signal:
    """A slow random curve between -1 and 1."""
    knots = np.linspace(0, time[-1], int(time[-1] * turns_a_second) + 2)
    return np.interp(time, knots, rng.uniform(-1, 1, len(knots)))


def glide(time: Signal, values: Sequence[float] | Signal) -> Signal:
    """A smooth curve through evenly spaced values."""
    curve = np.polynomial.Polynomial.fit(np.linspace(0, time[-1], len(values)), values, len(values) - 1)
    return np.asarray(curve(time))


def tone(pitch: Signal, harmonics: Sequence[float] | Signal) -> Signal:
    """A periodic wave that follows `pitch`, without the harmonics that would alias."""
    kept = np.asarray(harmonics, dtype=np.float64)[: int(HIGHEST / pitch.max())]
    size = 1 << 14
    cycle = np.fft.irfft(np.concatenate([[0], -1j * kept]), size)
    return normalised(cycle[(np.cumsum(pitch) * (size / RATE)).astype(np.int64) & (size - 1)])


def filtered(signal: Signal, response: Response) -> Signal:
    size = -(-(len(signal) + 512) // 4096) * 4096
    spectrum = np.fft.rfft(signal, size) * response(np.linspace(1, RATE / 2, size // 2 + 1))
    return normalised(np.fft.irfft(spectrum, size)[: len(signal)])


def band(centre: Hertz, octaves: float) -> Response:
    return lambda hertz: np.exp(-0.5 * (np.log2(hertz / centre) / octaves) ** 2)


def noise(rng: Generator, time: Signal, centre: Hertz, octaves: float) -> Signal:
    return filtered(rng.standard_normal(len(time)), band(centre, octaves))


def burst(rng: Generator, centre: Hertz, octaves: float, decay: Seconds) -> Signal:
    time = timeline(6 * decay)
    return noise(rng, time, centre, octaves) * np.exp(-time / decay)


def struck(time: Signal, modes: Iterable[tuple[Hertz, float, Seconds]]) -> Signal:
    """A struck object: each mode has a frequency, a level and a decay time."""
    sound = np.zeros(len(time))
    for hertz, level, decay in modes:
        if hertz < HIGHEST:
            ringing = time[: to_samples(9 * decay, RATE)]
            sound[: len(ringing)] += level * np.sin(2 * np.pi * hertz * ringing) * np.exp(-ringing / decay)
    return sound


def arranged(parts: Iterable[tuple[Seconds, Signal]]) -> Signal:
    """Add sounds together, each from its own start."""
    placed = [(to_samples(start, RATE), sound) for start, sound in parts]
    whole = np.zeros(max(start + len(sound) for start, sound in placed))
    for start, sound in placed:
        whole[start : start + len(sound)] += sound
    return whole


def rhythm(rng: Generator, count: int, interval: Seconds, jitter: float) -> list[Seconds]:
    """Start times from 0, at a roughly steady pace."""
    return [0.0, *np.cumsum(interval * rng.uniform(1 - jitter, 1 + jitter, count - 1)).tolist()]


# Ten kinds of event, each lasting 0.3 to 4 s. Every call draws another member of its kind.
def alarm(rng: Generator) -> Signal:
    """Electronic beeps in groups, at one pitch or two."""
    pitch, beep, gap = rng.uniform(1500, 3400), rng.uniform(0.06, 0.18), rng.uniform(0.04, 0.1)
    time = timeline(beep)
    timbre = [1, rng.uniform(0, 0.15), rng.uniform(0.1, 0.4), 0, 0.15]
    beeps = [
        tone(np.full(len(time), pitch * ratio), timbre) * swell(time, 0.003, 0.004)
        for ratio in (1, rng.choice([1, 1, 0.8]))
    ]
    per_group, pause = int(rng.integers(2, 5)), rng.uniform(0.1, 0.3)
    return arranged(
        (number * (beep + gap) + number // per_group * pause, beeps[number % 2])
        for number in range(per_group * rng.integers(2, 4))
    )


def bell(rng: Generator) -> Signal:
    """A tuned bell's partials (hum, prime, minor third, fifth, octave and above), in beating pairs."""
    prime, ring = 260 * 2 ** rng.uniform(0, 1.8), rng.uniform(0.3, 0.6)
    ratios = np.array([0.5, 1, 1.2, 1.5, 2, 2.5, 2.67, 3, 4.1, 5.4, 6.8]) * rng.normal(1, 0.008, 11)
    modes = [
        (prime * ratio + beat, rng.uniform(0.3, 1) / (1 + abs(ratio - 2)), ring / ratio**0.6)
        for ratio in ratios
        for beat in (0, rng.uniform(1, 4))
    ]
    time = timeline(4.5 * ring)
    ringing = struck(time, modes) * swell(time, 0.001, 0.4)
    stroke = arranged([(0, ringing), (0, 0.5 * burst(rng, 3000, 1, 0.004))])
    starts = rhythm(rng, int(rng.integers(1, 4)), rng.uniform(0.4, 0.6), 0.05)
    return arranged((start, stroke) for start in starts)


def birdsong(rng: Generator) -> Signal:
    """Two or three phrases, each a quickly repeated chirp."""
    centre, start, chirps = rng.uniform(3000, 5500), 0.0, []
    for _ in range(rng.integers(2, 4)):
        length, gap = 0.035 * 2 ** rng.uniform(0, 2), rng.uniform(0.02, 0.07)
        time = timeline(length)
        contour = centre * 2 ** glide(time, rng.uniform(-0.5, 0.5, 4))
        contour *= 1 + rng.uniform(0, 0.05) * np.sin(2 * np.pi * rng.uniform(40, 110) * time)
        for _ in range(max(2, int(rng.uniform(0.4, 1) / (length + gap)))):
            chirp = tone(contour * rng.normal(1, 0.012), [1, 0.08]) * swell(time, length / 3, length / 2)
            chirps.append((start, rng.uniform(0.6, 1) * chirp))
            start += length + gap
        start += rng.uniform(0.03, 0.15)
    return arranged(chirps)


def dog_bark(rng: Generator) -> Signal:
    """A rough voice that rises and falls, through the formants of a muzzle."""
    voice, mouth, length = 190 * 2 ** rng.uniform(0, 1.3), rng.uniform(550, 1000), rng.uniform(0.14, 0.24)
    formants = band(mouth, 0.5), band(mouth * rng.uniform(1.9, 2.5), 0.25), band(mouth * 3.6, 0.4)
    barks = []
    for start in rhythm(rng, int(rng.integers(2, 6)), length + rng.uniform(0.12, 0.35), 0.2):
        time = timeline(length * rng.uniform(0.85, 1.15))
        pitch = voice * rng.normal(1, 0.04) * glide(time, [0.75, 1.15, 1.0, 0.65])
        throat = tone(pitch * (1 + 0.05 * drift(rng, time, 300)), [order**-0.5 for order in range(1, 30)])
        throat *= 1 + 0.4 * drift(rng, time, 150)
        throat += rng.uniform(0.4, 0.9) * rng.normal(size=len(time))
        bark = filtered(throat, lambda hz: formants[0](hz) + 0.6 * formants[1](hz) + 0.2 * formants[2](hz))
        barks.append((start, rng.uniform(0.7, 1) * bark * swell(time, 0.015, 0.7 * length)))
    return arranged(barks)


def engine(rng: Generator) -> Signal:
    """Firing pulses through an exhaust, idling or revving."""
    time = timeline(rng.uniform(1.8, 4))
    firing = rng.uniform(24, 55) * 2 ** (rng.uniform(0.05, 0.9) * glide(time, rng.uniform(0, 1, 4)))
    # The cycle is two firings long: unequal cylinders put weaker lines between the main ones.
    orders = np.arange(1, 101)
    lines = rng.uniform(0.4, 1, 100) * np.where(orders % 2, rng.uniform(0.15, 0.5), 1) / orders**0.6
    exhaust = filtered(tone(firing / 2, lines), band(rng.uniform(130, 320), 1.4))
    rattle = noise(rng, time, rng.uniform(700, 1800), 1.1) * tone(firing, [1, 0.7, 0.4]).clip(0)
    sound: Signal = (exhaust + rng.uniform(0.25, 0.6) * rattle) * firing / firing.max()
    return sound * swell(time, 0.12, 0.25)


def footsteps(rng: Generator) -> Signal:
    """Heel, then toe, with the scuff of the floor."""
    floor, weight, roll = 900 * 2 ** rng.uniform(0, 2), rng.uniform(80, 160), rng.uniform(0.05, 0.11)
    grit, steps = rng.uniform(0.012, 0.035), []
    for number, start in enumerate(rhythm(rng, int(rng.integers(3, 8)), rng.uniform(0.3, 0.53), 0.06)):
        force = rng.uniform(0.7, 1) * (0.8 if number % 2 else 1)
        steps += [
            (start, force * burst(rng, weight, 0.6, 0.025)),
            (start, force * 0.6 * burst(rng, floor, 1, grit)),
            (start + roll, force * 0.35 * burst(rng, floor * 1.3, 0.9, 1.3 * grit)),
        ]
    return arranged(steps)


def glass(rng: Generator) -> Signal:
    """A crash, then shards that tinkle ever more rarely."""
    scatter, lowest = rng.uniform(0.5, 1.5), rng.uniform(1800, 3500)
    crash = burst(rng, rng.uniform(3500, 6500), 1, rng.uniform(0.05, 0.1))
    parts = [(0.0, crash), (0, burst(rng, 700, 1, 0.01))]
    for moment in rng.random(rng.integers(25, 60)) ** 2:
        modes = [
            (rng.uniform(lowest, 10000), rng.uniform(0.3, 1), rng.uniform(0.008, 0.045)) for _ in range(3)
        ]
        parts.append((moment * scatter, struck(timeline(0.25), modes) * 0.8 * np.exp(-2 * moment)))
    return arranged(parts)


def knock(rng: Generator) -> Signal:
    """Knuckles on a wooden panel."""
    panel, damping = rng.uniform(130, 320), rng.uniform(0.018, 0.04)
    ratios = np.array([1, 1.6, 2.3, 3.1, 4.4, 6.2]) * rng.normal(1, 0.06, 6)
    raps = []
    for start in rhythm(rng, int(rng.integers(2, 8)), rng.uniform(0.15, 0.28), 0.08):
        modes = [(panel * ratio, rng.uniform(0.6, 1) / ratio**0.4, damping / ratio**0.5) for ratio in ratios]
        force = rng.uniform(0.65, 1)
        raps.append((start, force * faded(struck(timeline(0.18), modes))))
        raps.append((start, 0.3 * burst(rng, 1800, 1, 0.002)))
    return arranged(raps)


def siren(rng: Generator) -> Signal:
    """A wail, a yelp or two alternating notes."""
    time = timeline(rng.uniform(2, 4))
    kind = rng.integers(3)
    cycles_a_second = rng.uniform(*((0.3, 0.7), (2.5, 5), (0.7, 1.3))[kind])
    sweep = np.sin(2 * np.pi * (cycles_a_second * time + rng.random()))
    octaves = 0.2 * np.tanh(30 * sweep) if kind == 2 else rng.uniform(0.35, 0.6) * sweep
    passing = 1 - rng.uniform(0, 0.03) * np.tanh(2 * (time - time[-1] / 2))
    orders = np.arange(1, 9)
    horn = np.where(orders % 2, 1, rng.uniform(0.2, 0.9)) / orders ** rng.uniform(1, 1.7)
    sound = tone(rng.uniform(600, 1100) * 2**octaves * passing, horn)
    return sound * (1 + 0.25 * drift(rng, time, 2)) * swell(time, 0.1, 0.2)


def whistle(rng: Generator) -> Signal:
    """Somebody whistling a few notes: nearly pure, with slides, vibrato and breath."""
    key, start, notes = rng.uniform(1100, 1800), 0.0, []
    for _ in range(rng.integers(2, 6)):
        time = timeline(rng.uniform(0.2, 0.65))
        semitones = rng.choice([-3, 0, 2, 4, 7]) + rng.uniform(-5, 1) * np.exp(-time / rng.uniform(0.03, 0.1))
        semitones += rng.uniform(0.1, 0.4) * np.sin(2 * np.pi * rng.uniform(5, 7) * time)
        note = tone(key * 2 ** (semitones / 12), [1, 0.03]) + 0.06 * noise(rng, time, key * 1.3, 0.6)
        notes.append((start, rng.uniform(0.6, 1) * note * swell(time, 0.04, 0.07)))
        start += time[-1] + rng.uniform(0, 0.08)
    return arranged(notes)


_DURATION: Seconds = 12.0
"""Of an ambience. They hold none of the events."""


def rain(rng: Generator) -> Signal:
    """A hiss of far drops, and the patter of near ones."""
    time = timeline(_DURATION)
    falls = rng.random(len(time)) < rng.uniform(40, 250) / RATE
    drops = filtered(falls * rng.normal(size=len(time)), band(rng.uniform(1500, 3500), 0.9))
    hiss = noise(rng, time, rng.uniform(1500, 4000), 2.2)
    return (hiss + rng.uniform(0.4, 0.8) * drops) * (1 + 0.2 * drift(rng, time, 0.5))


def room(rng: Generator) -> Signal:
    """Ventilation and the hum of the mains."""
    time = timeline(_DURATION)
    hum = tone(np.full(len(time), rng.choice([100.0, 120.0])), rng.random(8) / np.arange(1, 9))
    air = noise(rng, time, rng.uniform(60, 160), 2.4)
    return air * (1 + 0.08 * drift(rng, time, 1)) + rng.uniform(0.15, 0.4) * hum


def traffic(rng: Generator) -> Signal:
    """A far rumble, and the tyres of passing cars."""
    time = timeline(_DURATION)
    nearness = np.full(len(time), 0.15)
    for moment in rng.uniform(0, _DURATION, rng.integers(2, 6)):
        nearness += rng.uniform(0.4, 1) / (1 + ((time - moment) / rng.uniform(0.6, 1.5)) ** 2)
    rumble, tyres = noise(rng, time, rng.uniform(60, 110), 1.5), noise(rng, time, rng.uniform(650, 1100), 1.2)
    sound: Signal = rumble + nearness * tyres
    return sound


def wind(rng: Generator) -> Signal:
    """Gusts that grow brighter as they grow stronger."""
    time = timeline(_DURATION)
    gusts = np.exp(0.7 * drift(rng, time, rng.uniform(0.4, 0.9)) + 0.12 * drift(rng, time, 5))
    body, leaves = noise(rng, time, rng.uniform(150, 400), 1), noise(rng, time, rng.uniform(900, 2200), 1.3)
    sound: Signal = gusts * (body + 0.2 * gusts * leaves)
    return sound


Parts = Mapping[str, tuple[Sequence[Callable[[Generator], Signal]], int]]
_PARTS: Parts = {
    "events": ((alarm, bell, birdsong, dog_bark, engine, footsteps, glass, knock, siren, whistle), 20),
    "ambiences": ((rain, room, traffic, wind), 5),
}
"""The functions that make each part's labels, and how many files each label has."""
STARTER_VERSION = 1
"""Raise it when any sound changes, so that cached copies are made again."""
_FOLDS = 5
_PEAK = 0.7 * 32767


def write_starter_bank(folder: Path, parts: Parts = _PARTS) -> None:
    """Write each part, with a folder per label, and a table beside it."""
    import soundfile

    for part, (makers, files_per_label) in parts.items():
        rows = []
        for make, number in product(makers, range(files_per_label)):
            label = make.__name__
            sound = faded(make(np.random.default_rng([zlib.crc32(label.encode()), number])))
            samples = np.rint(sound * (_PEAK / np.abs(sound).max())).astype(np.int16)
            name = f"{label}/{label}_{number:02d}.wav"
            (folder / part / label).mkdir(parents=True, exist_ok=True)
            # Given a path, libsndfile would wait for the disk after each file.
            with writing(folder / part / name) as file:
                soundfile.write(file, samples, RATE, format="WAV")
            rows.append((name, label, number % _FOLDS + 1, "synthkit", "CC0"))
        write_csv(folder / f"{part}.csv", ("path", "label", "fold", "author", "licence"), rows)


def starter_folder(name: str = f"starter-{STARTER_VERSION}", parts: Parts = _PARTS) -> Path:
    return generated_folder(name, lambda folder: write_starter_bank(folder, parts))


def generated_folder(name: str, write: Callable[[Path], None]) -> Path:
    """A bank's place in the cache, where it is written unless it is there undamaged."""
    from filelock import FileLock

    folder = cache_folder() / name
    if not _is_whole(folder):
        with naming_the_cache():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                if not _is_whole(folder):
                    write(folder)
                    write_whole(folder / "finished", _checksum(folder))
    return folder


def _is_whole(starter: Path) -> bool:
    try:
        return (starter / "finished").read_bytes() == _checksum(starter)
    except OSError:
        return False


def _checksum(starter: Path) -> bytes:
    crc = 0
    for path in sorted([*starter.glob("*.csv"), *starter.glob("*/*/*.wav")]):
        crc = zlib.crc32(path.read_bytes(), crc)
    return b"%08x" % crc
