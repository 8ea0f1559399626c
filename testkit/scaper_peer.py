"""Scaper's side of a comparison. It runs in .venv-peers, reads a job as JSON and prints its timing as JSON."""

import time
from pathlib import Path

import numpy as np
import scaper
import soundfile
from serving import serve


def make_clip(job: dict, index: int) -> None:
    rng = np.random.RandomState(job["seed"] * 1_000_003 + index)
    scene = scaper.Scaper(job["duration"], job["foreground"], job["background"], random_state=rng)
    scene.sr, scene.ref_db = job["sample_rate"], job["loudness"]
    scene.n_channels = job.get("channels", 1)
    scene.add_background(("choose", []), ("choose", []), ("uniform", 0, job["noise_to_spare"]))
    counts = range(int(job["count"][0]), int(job["count"][1]) + 1)
    count = counts[index % len(counts)] if job.get("every_count") else rng.randint(counts.start, counts.stop)
    for _ in range(count):
        scene.add_event(
            label=("choose", []),
            source_file=("choose", []),
            source_time=("uniform", 0, job["longest_source"]),
            event_time=("uniform", 0, job["duration"]),
            event_duration=("uniform", *job["event_duration"]),
            snr=("uniform", *job["snr"]),
            pitch_shift=("uniform", *job["pitch"]),
            time_stretch=("uniform", *job["stretch"]),
        )
    files = {}
    if job["out"]:
        stem = Path(job["out"]) / f"{job['split']}_{index:06d}"
        files = {
            f"{kind}_path": f"{stem}.{end}"
            for kind, end in (("audio", "wav"), ("jams", "jams"), ("txt", "txt"))
        }
    # Scaper writes only 32-bit samples, which FLAC cannot hold.
    flac = job.get("flac") and files.pop("audio_path", None)
    settings = {
        "reverb": job["reverb"],
        "quick_pitch_time": job["quick"],
        "save_isolated_events": job.get("stems"),
    }
    audio = scene.generate(**files, **settings, fix_clipping=True)[0]
    if flac:
        soundfile.write(Path(flac).with_suffix(".flac"), audio, scene.sr)


def timed(job: dict) -> dict:
    if job["out"]:
        Path(job["out"]).mkdir(parents=True, exist_ok=True)
    indices = range(*job["indices"])
    # So that the timing leaves out what is done only once.
    make_clip(job | {"duration": 10, "count": [1, 1], "stems": False}, indices[0])
    start = time.perf_counter()
    for index in indices:
        make_clip(job, index)
    return {"seconds_per_clip": (time.perf_counter() - start) / len(indices)}


if __name__ == "__main__":
    serve(timed)
