"""Scaper's and muda's side of the checks on `replay` and `augment`. It runs in .venv-peers.

It reads a mapping from names to calls, `[function, keywords]`, as JSON, and prints each result by its name.
"""

import time
from pathlib import Path

import jams
import numpy as np
import scaper
import soundfile
from serving import serve


def compose(
    out, foreground, background, count, duration, seed=0, warp=False, trims=(), scene=None, **options
):
    """Scaper's own clips, as `out/N.wav`, `.jams` and `.txt`, and its events alone as `out/N.npy`."""
    Path(out).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        rng, stem = np.random.RandomState(1000 * seed + index), f"{out}/{index}"
        composer = scaper.Scaper(duration, foreground, background, random_state=rng)
        vars(composer).update({"ref_db": -50} | (scene or {}))
        composer.add_background(("choose", []), ("choose", []), ("uniform", 0, 2))
        for _ in range(rng.randint(2, 7)):
            composer.add_event(
                label=("choose", []),
                source_file=("choose", []),
                source_time=("uniform", 0, 1),
                event_time=("uniform", 0, duration),
                event_duration=("uniform", 0.2, 0.4 * duration),
                snr=("uniform", 6, 30),
                pitch_shift=("uniform", -3, 3) if warp else None,
                time_stretch=("uniform", 0.8, 1.2) if warp else None,
            )
        alone = composer.generate(f"{stem}.wav", f"{stem}.jams", txt_path=f"{stem}.txt", **options)[3]
        np.save(f"{stem}.npy", np.array(alone, np.float32))
        for start, end in trims:
            scaper.trim(f"{stem}.wav", f"{stem}.jams", f"{stem}.wav", f"{stem}.jams", start, end)


def render(files, out, **roots):
    """`scaper.generate_from_jams`, to `out/STEM.wav` and `.txt`. Returns the seconds that it took."""
    Path(out).mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    for file in files:
        stem = f"{out}/{Path(file).stem}"
        scaper.generate_from_jams(file, f"{stem}.wav", txt_path=f"{stem}.txt", **roots)
    return time.perf_counter() - start


def deform(files, out, deformers):
    """muda's pipeline on each `STEM.wav` and its `.jams`. Returns the seconds that it took."""
    import muda

    Path(out).mkdir(parents=True, exist_ok=True)
    pipeline = muda.Pipeline(
        [(name, getattr(muda.deformers, name)(**settings)) for name, settings in deformers]
    )
    start = time.perf_counter()
    for file in map(Path, files):
        audio, rate = soundfile.read(file, dtype="float32")
        packed = muda.jam_pack(jams.load(str(file.with_suffix(".jams"))), _audio={"y": audio, "sr": rate})
        (changed,) = pipeline.transform(packed)
        muda.save(f"{out}/{file.name}", f"{out}/{file.stem}.jams", changed, strict=False)
    return time.perf_counter() - start


def score(table, durations, texts):
    """What each scoring tool reads from a dataset's tables, and its score of them against themselves."""
    import pandas
    import sed_eval
    from psds_eval import PSDSEval
    from sed_scores_eval import io

    truth, lengths = pandas.read_csv(table, sep="\t"), pandas.read_csv(durations, sep="\t")
    psds = PSDSEval(ground_truth=truth, metadata=lengths)
    rows = sed_eval.io.load_event_list(table)
    return {
        "sed_eval": [[e.filename, e.onset, e.offset, e.event_label] for e in rows if e.event_label],
        "sed_eval per file": [
            [[e.onset, e.offset, e.event_label] for e in sed_eval.io.load_event_list(text)] for text in texts
        ],
        "psds_eval": psds.compute_macro_f_score(truth.dropna())[0],
        "sed_scores_eval": io.read_ground_truth_events(table),
        "durations": io.read_audio_durations(durations),
    }


if __name__ == "__main__":
    serve(lambda calls: {name: globals()[function](**given) for name, (function, given) in calls.items()})
