"""How many copies the fingerprint finds, what it joins falsely, and how its index grows.

Usage: python scripts/measure_copies.py [FILES]

FILES is the size of the made-up bank, by default 100,000.
"""

import io
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.signal import correlate

from synthkit.dsp.fingerprint import LANDMARK, Samples, fingerprint, matches
from testkit.data import esc10_rows, real_data, skipping

Sound = tuple[Samples, int]
RNG = np.random.default_rng(0)


def read(file: Path | io.BytesIO) -> Sound:
    samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    return samples.mean(axis=1), rate


def saved(
    samples: Samples, rate: int, form: str = "WAV PCM_16", new_rate: int = 0, **options: float
) -> Sound:
    file, (container, subtype) = io.BytesIO(), form.split()
    samples = soxr.resample(samples, rate, new_rate or rate).clip(-1, 1)
    soundfile.write(file, samples, new_rate or rate, subtype, format=container, **options)
    file.seek(0)
    return read(file)


def trimmed(samples: Samples) -> Samples:
    """Up to a twentieth goes from the start, and up to a fifth from the end."""
    return samples[RNG.integers(len(samples) // 20) : len(samples) - RNG.integers(len(samples) // 5)]


def loud_second(samples: Samples, rate: int) -> Samples:
    start = max(int(np.abs(samples).argmax() - RNG.integers(rate // 10, rate // 2)), 0)
    return samples[start : start + rate]


MP3 = "MP3 MPEG_LAYER_III"
COPIES: dict[str, Callable[[Samples, int], Sound]] = {
    "MP3": lambda x, rate: saved(x, rate, MP3),
    "MP3, low quality": lambda x, rate: saved(x, rate, MP3, compression_level=0.9),
    "Vorbis": lambda x, rate: saved(x, rate, "OGG VORBIS"),
    "Opus": lambda x, rate: saved(x, rate, "OGG OPUS", 48000),
    "16 kHz": lambda x, rate: saved(x, rate, new_rate=16000),
    "8 kHz": lambda x, rate: saved(x, rate, new_rate=8000),
    "20 dB quieter": lambda x, rate: saved(x / np.float32(10), rate),
    "stereo": lambda x, rate: saved(np.stack([x, x / 2], axis=1), rate),
    "trimmed": lambda x, rate: saved(trimmed(x), rate),
    "a second of it": lambda x, rate: saved(loud_second(x, rate), rate),
    "trimmed, quieter, 16 kHz MP3": lambda x, rate: saved(trimmed(x) / np.float32(2), rate, MP3, 16000),
}


def measure(paths: list[Path], source_of: dict[Path, str]) -> list[bytes]:
    """Print the joins among the files, and the share of each kind of copy that is found among them all."""
    sounds = list(map(read, paths))
    fingerprint(*sounds[0])
    began = time.process_time()
    prints = [fingerprint(*sound) for sound in sounds]
    print(f"  {1000 * (time.process_time() - began) / len(paths):.2f} ms a file")
    for first, second, _ in matches(prints):
        a, b = (soxr.resample(*sounds[at], 8000) for at in (first, second))
        likeness = np.abs(correlate(a, b)).max() / np.linalg.norm(a) / np.linalg.norm(b)
        same = source_of.get(paths[first], "?") == source_of.get(paths[second])
        print(
            f"  joined {paths[first].name} and {paths[second].name}, from {'one source' if same else 'two'}; "
            f"their waveforms correlate by {likeness:.2f}"
        )
    for kind, copy in COPIES.items():
        found = matches(prints + [fingerprint(*copy(*sound)) for sound in sounds])
        own = sum(second - first == len(paths) for first, second, _ in found)
        pairs = {frozenset(paths[at % len(paths)].name for at in (a, b)) for a, b, _ in found}
        print(
            f"  {kind}: {own} of {len(paths)} found; other joins: {[sorted(p) for p in pairs if len(p) > 1]}"
        )
    return prints


def time_index(files: int, real: list[bytes]) -> None:
    """Each band of a made-up landmark is from another real one. Every hundredth file is a trimmed copy."""
    pool = np.frombuffer(b"".join(real), LANDMARK)["peaks"]
    prints: list[bytes] = []
    for at in range(files):
        marks = np.frombuffer(real[at % len(real)], LANDMARK).copy()
        marks["peaks"] = np.take_along_axis(pool, RNG.integers(len(pool), size=marks["peaks"].shape), axis=0)
        marks["main"] = (marks["peaks"][:, 0] & 15).clip(1) - 1
        prints.append(prints[-1][LANDMARK.itemsize :] if at % 100 == 99 else marks.tobytes())
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    found = matches(prints)
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    true = sum(second % 100 == 99 and first == second - 1 for first, second, _ in found)
    print(
        f"{files:,} files, {sum(map(len, prints)) / 1e6:.0f} MB of fingerprints: {seconds:.1f} s of CPU, "
        f"peak memory from {before / 1e3:.0f} to {peak / 1e3:.0f} MB; "
        f"{true} of {files // 100} copies found, and {len(found) - true} false"
    )


def main() -> None:
    with skipping("everything"):
        print("ESC-10")
        sources = {real_data("esc10") / row["path"]: row["recording"] for row in esc10_rows()}
        prints = measure(list(sources), sources)
        with skipping("short events"):
            print("short_events")
            measure(sorted(real_data("short_events").glob("*/*.*")), {})
        time_index(int(sys.argv[1]) if sys.argv[1:] else 100_000, prints)


if __name__ == "__main__":
    main()
