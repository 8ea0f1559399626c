"""Print the figures of docs/quality.md for source isolation and for SNR in an event's band.

The mask was designed on other recordings than those used here.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr

import synthkit as sk
from synthkit.datasets.event_statistics import measure_events
from testkit.calls import KINDS, call
from testkit.data import real_data, skipping
from testkit.isolation import annotated, attacks, gains, harmonics, lifted, mixture
from testkit.workshop import recipe

RATE, EVENTS, SNRS = 32000, 48, (0, 5, 10, 20)
AMBIENCES = (
    *("wind/muges_wind.ogg", "rain/muges_heavy-rain.ogg", "rain/blanket_storm.ogg"),
    *("beach/jtg_waves.mp3", "boat/blanket_boat.ogg", "farm/farm.ogg"),
)


def read(path: Path, seconds: float) -> np.ndarray:
    audio, rate = soundfile.read(path, round(seconds * soundfile.info(path).samplerate), always_2d=True)
    return soxr.resample(audio.mean(axis=1) - audio.mean(), rate, RATE)


def snr_errors(mixtures: list, snr: float) -> np.ndarray:
    clips = (
        sk.Clip(audio, RATE, [sk.Event("event", start / RATE, (start + len(clean)) / RATE)])
        for audio, start, clean in mixtures
    )
    return np.array([event.snr - snr for event in measure_events(clips).events])


def measure(folder: Path) -> None:
    rng = np.random.default_rng(5)
    files = sorted(real_data("short_events").glob("*/*.*"))
    by_label = [
        [path for path in files if path.parent == label] for label in sorted({p.parent for p in files})
    ]
    sets = {
        "recorded": [
            read(own[at % len(own)], 1) for at in range(EVENTS // len(by_label)) for own in by_label
        ],
        "synthetic": [
            call(KINDS[at % len(KINDS)], rng.uniform(0.03, 0.3), RATE, rng)[0] for at in range(EVENTS)
        ],
    }
    places = [read(real_data(f"backgrounds/{name}"), 40) for name in AMBIENCES]
    ambiences = [places[at] for at in rng.permutation(EVENTS) % len(places)]
    for snr in SNRS:
        print(f"{snr} dB in the event's band")
        for name, sounds in sets.items():
            mixtures = [mixture(*pair, RATE, snr, rng) for pair in zip(sounds, ambiences, strict=False)]
            before, after = gains(mixtures, lifted(folder / f"{name}{snr}", RATE, mixtures)).T
            errors = snr_errors(mixtures, snr)
            print(
                f"  {name}: mean SI-SDR {before.mean():.1f} dB before and {after.mean():.1f} after, a gain of "
                f"{np.mean(after - before):.1f}; {np.sum(after < before - 1)} of {len(after)} lose over 1 dB; "
                f"the measured SNR is off by {np.median(np.abs(errors)):.1f} dB in the median"
            )
        kept = harmonics(folder / f"harmonics{snr}", ambiences, RATE, snr, rng)
        print(f"  faint harmonic: median change {np.median(kept):.1f} dB, worst {kept.min():.1f}")
        level, early = attacks(folder / f"attacks{snr}", ambiences, RATE, snr, rng).T
        print(
            f"  attack: median change {np.median(level):.1f} dB, worst {level.min():.1f}; "
            f"the 10 ms before it are at {np.median(early):.0f} dB",
            flush=True,
        )


def print_costs(folder: Path) -> None:
    """Clips of 10 s with four events of 0.5 s. The settings take turns, and the least time of each counts."""
    rng = np.random.default_rng(0)
    labels = [("event", at * RATE, at * RATE + RATE // 2) for at in range(1, 60, 2)]
    sounds = annotated(folder, RATE, [(rng.normal(0, 0.1, 60 * RATE), labels)])
    pools = ({}, {"isolate": True}, {"isolate": True, "snr_by": "band"})
    scenes = ({"background": {"noise": "pink"}, "events": pool | {"count": 4}} for pool in pools)
    sets = [sk.Soundscapes(recipe(sounds, scene, rate=RATE), "train") for scene in scenes]
    times = np.zeros((4, len(sets)))
    for turn, at in np.ndindex(times.shape):
        began = time.process_time()
        for _ in sets[at]:
            pass
        times[turn, at] = time.process_time() - began
    for pool, clips, least in zip(pools, sets, times.min(axis=0), strict=True):
        print(f"{pool}: {1000 * least / len(clips):.2f} ms a clip")
    print(f"Isolating a source, once: {1000 * (times[0, 1] - times[:, 1].min()) / len(labels):.0f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, skipping("isolation"):
        os.environ["SYNTHKIT_CACHE"] = f"{folder}/cache"
        measure(Path(folder))
        print_costs(Path(folder, "costs"))


if __name__ == "__main__":
    main()
