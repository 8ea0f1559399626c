"""Print the figures of docs/quality.md.

With --dataset, it looks for leaks between the splits of a dataset that benchmarks/esc10-scenes.yaml made.
"""

import argparse
import os
import tempfile
from pathlib import Path

import synthkit as sk
from testkit import files, rooms, truth, warping
from testkit.data import benchmark_recipe, real_data, skipping


def print_warping(work: Path, rate: int) -> None:
    clicks = warping.clicks(work / "clicks", rate, 300)
    print(
        f"{clicks['count']} clicks: {clicks['faults']:.2%} lost or doubled, {clicks['in_place']:.2%} within 10 ms"
    )
    tones = warping.tones(work / "tones", rate, 300)
    print(
        f"Tones: median {tones['median']:.1f} dB, worst {tones['worst']:.1f} dB, {tones['cents']:.3f} cents"
    )
    print(f"Aliasing: {warping.aliasing(work / 'aliasing', rate, 200):.1f} dB")


def print_truth(work: Path, rate: int, recipe: sk.Recipe) -> None:
    dry = truth.label_truth(truth.street(recipe, rate, 400, room=None))
    print(f"Labelled time that is silence: {dry['silence']:.3%}, over {dry['events']} events")
    wet = truth.label_truth(truth.street(recipe, rate, 400))
    print(
        f"Stem energy inside its labels: {dry['energy_inside']:.3%} dry, {wet['energy_inside']:.3%} in the room"
    )
    print(f"Labels on digital silence: {dry['on_zeros']} of {dry['labels']}")
    print(f"Events within 10 ms of the end: {dry['at_end']:.2%}; by chance {dry['at_end_by_chance']:.2%}")
    real = max(abs(error) for clip in truth.street(recipe, rate, 400) for error in truth.snr_errors(clip))
    hard = truth.hard_snr(work / "snr", rate, 100)
    print(f"Worst SNR error: {real:.3f} dB on ESC-10, {hard:.3f} dB on 20 ms and very quiet sources")


def print_files(work: Path, rate: int, recipe: sk.Recipe) -> None:
    settings = {
        "audio.sample_rate": rate,
        "audio.duration": 5,
        "splits": {"train": 101},
        "output.stems": True,
    }
    same = files.differing_files(recipe.with_overrides(settings), work)
    print(f"Stems against the mix: {files.stems_against_mix(work / 'one'):.3f} LSB")
    print(f"Files that differ between -j 1 and -j 2: {same['by_workers']} of {same['files']}")
    print(f"Files of clip 100 that differ when it is made alone: {same['alone']} of {same['files_of_clip']}")


def print_rooms(work: Path, rate: int) -> None:
    for name, sizes in (("Statistical", [None]), ("Shoebox", rooms.SHAPES)):
        each = [rooms.simulated(work, rate, size, rt60, 8) for size in sizes for rt60 in (0.2, 0.4, 0.7, 1.2)]
        t20, t30, arrival = (max(errors[key] for errors in each) for key in ("t20", "t30", "arrival"))
        print(
            f"{name} rooms, worst errors: T20 {t20:.1%}, T30 {t30:.1%}, direct sound {1000 * arrival:.2f} ms"
        )
    errors = rooms.measured(work, rate, real_data("rirs"))
    print(f"{len(errors)} measured rooms, worst error: direct sound {1000 * max(errors.values()):.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", type=Path)
    if dataset := parser.parse_args().dataset:
        with skipping("the search for leaks"):
            print(files.leaks(dataset))
        return
    with tempfile.TemporaryDirectory() as folder:
        # A cache of its own, so that the figures come from today's code.
        os.environ["SYNTHKIT_CACHE"] = f"{folder}/cache"
        for rate in (44100, 16000):
            print(f"\n{rate} Hz")
            work = Path(folder, str(rate))
            print_warping(work, rate)
            with skipping("labels, levels and files"):
                print_truth(work, rate, recipe := benchmark_recipe("esc10-sed"))
                print_files(work, rate, recipe)
            with skipping("measured rooms"):
                print_rooms(work, rate)


if __name__ == "__main__":
    main()
