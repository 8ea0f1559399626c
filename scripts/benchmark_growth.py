"""How time and memory grow with a job. There is one sub-command for each kind of size.

    python scripts/benchmark_growth.py clips 1000000       # short clips into tar shards
    python scripts/benchmark_growth.py bank 100000         # files in a bank
    python scripts/benchmark_growth.py background 7200     # seconds of one background file
    python scripts/benchmark_growth.py long-clip 3600      # seconds of one clip, with 2,000 events an hour

Each step runs in a fresh process with a cache of its own. CPU time includes the workers', and the peak memory is
that of the largest process. Files go to a temporary folder (TMPDIR chooses where), and are removed.
"""

import argparse
import json
import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import soundfile

STEP = "--step"


def write_noise(path, seconds, rate, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    with path.open("wb") as raw, soundfile.SoundFile(raw, "w", rate, 1, format=path.suffix[1:]) as file:
        for start in np.arange(0, seconds, 60):
            file.write(rng.integers(-3000, 3000, round(min(60, seconds - start) * rate), np.int16))


def recipe_for(folder, rate, duration, clips, scene, **sections):
    from synthkit.recipe import Recipe

    document = {
        "audio": {"sample_rate": rate, "duration": duration},
        "splits": {"train": clips},
        "banks": {"sounds": {"path": str(folder / "sounds")}},
        "scenes": {"place": {"background": {"noise": "pink"}} | scene},
    }
    return Recipe.from_document(document | sections, "benchmark")


def small_bank(folder, seconds, rate):
    for number in range(20):
        write_noise(folder / f"sounds/{number % 4}/{number}.wav", seconds, rate, number)


class Clips:
    """Clips of 0.1 s at 8 kHz with one event each, 1,000 to a tar."""

    def prepare(self, folder, options):
        small_bank(folder, 0.05, 8000)

    def write(self, folder, options):
        from synthkit import generate

        scene, output = {"events": {"bank": "sounds"}}, {"clips_per_tar": 1000}
        recipe = recipe_for(folder, 8000, 0.1, options.size, scene, output=output)
        assert generate(recipe, folder / "out", jobs=options.jobs).clips == options.size
        return {"GB": sum(path.stat().st_size for path in folder.glob("out/*/**/*")) / 1e9}

    def read_last_clip(self, folder, _):
        from synthkit import Dataset

        assert Dataset(folder / "out").split("train")[-1].audio.any()

    steps = ("write", "read_last_clip")


class Bank:
    """Files at 16 kHz under 100 labels, divided automatically between three splits."""

    def prepare(self, folder, options):
        from synthkit.banks.listing import audio_files

        models = [options.like / name for name in audio_files(options.like)] if options.like else []
        rows = ["path,label,author"]
        for number in range(options.size):
            model = models[number % len(models)] if models else None
            path = folder / f"sounds/{number % 100}/{number}{model.suffix if model else f'.{options.format}'}"
            if model:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(model, path)
            else:
                write_noise(path, options.seconds, 16000, number)
            rows.append(f"{number % 100}/{path.name},{number % 100},nobody")
        (folder / "sounds.csv").write_text("\n".join(rows))

    def _recipe(self, folder, with_table=False):
        splits, scene = {"train": 10, "validate": 10, "test": 10}, {"events": {"bank": "sounds", "count": 5}}
        table = {"table": str(folder / "sounds.csv")} if with_table else {}
        banks = {"sounds": {"path": str(folder / "sounds")} | table}
        return recipe_for(folder, 16000, 10, 10, scene, splits=splits, banks=banks)

    def list(self, folder, options):
        """With every file's header and identity."""
        from synthkit.banks.bank import Bank
        from synthkit.banks.index import BankIndex
        from synthkit.runtime.workers import Workers

        bank = Bank(BankIndex("sounds", self._recipe(folder).banks["sounds"]), (), Workers(options.jobs))
        assert len(bank.probes) == options.size

    def scan(self, folder, options):
        """From nothing: it reuses none of what `list` found."""
        from synthkit.datasets.soundscapes import open_catalog
        from synthkit.runtime.workers import Workers

        open_catalog(self._recipe(folder), Workers(options.jobs))

    def decode_alone(self, folder, _):
        for path in folder.glob("sounds/*/*"):
            soundfile.read(path, dtype="float32")

    def first_clip(self, folder, _):
        from synthkit import Soundscapes

        assert Soundscapes(self._recipe(folder), "train")[0].events

    def first_clip_with_a_table(self, folder, _):
        from synthkit import Soundscapes

        assert Soundscapes(self._recipe(folder, with_table=True), "train")[0].events

    def generate_30_clips(self, folder, _):
        from synthkit import generate

        assert generate(self._recipe(folder), folder / "out", jobs=1).clips == 30

    steps = ("list", "scan", "decode_alone", "first_clip", "first_clip_with_a_table", "generate_30_clips")


class Background:
    """Clips of 10 s: from one long file, from as much audio in files of a minute, and from one of those."""

    def prepare(self, folder, options):
        write_noise(folder / "one long file/sounds/place/0.flac", options.size, options.rate, 0)
        write_noise(folder / "one short file/sounds/place/0.flac", 60, options.rate, 1)
        for number in range(math.ceil(options.size / 60)):
            write_noise(folder / f"short files/sounds/place/{number}.flac", 60, options.rate, 2 + number)

    def _banks(self, folder, options):
        from synthkit import Soundscapes

        scene = {"background": {"bank": "sounds"}}
        return {
            name: Soundscapes(recipe_for(folder / name, options.rate, 10, 1500, scene), "train")
            for name in ("one long file", "short files", "one short file")
        }

    def fill_cache(self, folder, options):
        for clips in self._banks(folder, options).values():
            assert all(clip.audio.any() for clip in clips)

    def excerpts(self, folder, options):
        """In turns, so that all meet the same machine. The median turn counts."""
        banks = self._banks(folder, options)
        turns = {name: [] for name in banks}
        for _, (name, clips) in product(range(3), banks.items()):
            began = time.process_time()
            for _ in clips:
                pass
            turns[name].append(1000 * (time.process_time() - began) / len(clips))
        return {f"CPU ms a clip from {name}": median(times) for name, times in turns.items()}

    steps = ("fill_cache", "excerpts")


class LongClip:
    """Events of 1 s, at most two at a time, each shifted and stretched."""

    def prepare(self, folder, options):
        small_bank(folder, 1, options.rate)

    def render(self, folder, options):
        from synthkit import Soundscapes

        def clips(seconds):
            warped = {"pitch": {"uniform": [-3, 3]}, "stretch": {"uniform": [0.8, 1.2]}}
            events = {"bank": "sounds", "count": round(seconds * 2000 / 3600)} | warped
            return Soundscapes(
                recipe_for(folder, options.rate, seconds, 1, {"events": events, "max_polyphony": 2}), "train"
            )

        clips(10)[0]
        long, began = clips(options.size), time.process_time()
        plan, planned = long.plan(0), time.process_time()
        clip = long.render(plan)
        return {
            "events": len(clip.plan.events),
            "placing CPU s": planned - began,
            "rendering CPU s": time.process_time() - planned,
            "clip MB": clip.audio.nbytes / 1e6,
        }

    steps = ("render",)


CASES = {"clips": Clips(), "bank": Bank(), "background": Background(), "long-clip": LongClip()}


def run_step(step, folder, options):
    """In the fresh process. Workers count only once they have ended."""
    figures = getattr(CASES[options.case], step)(folder, options) or {}
    if executor := sys.modules.get("joblib.externals.loky.reusable_executor"):
        executor._executor and executor._executor.shutdown()
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    cpu, peak = sum(use.ru_utime + use.ru_stime for use in usages), max(use.ru_maxrss for use in usages)
    print(
        json.dumps(
            {"CPU s": cpu, "peak MB": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)} | figures
        )
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="case", required=True)
    for name, case in CASES.items():
        command = commands.add_parser(name, help=case.__doc__)
        command.add_argument("size", type=int)
        command.add_argument("-j", "--jobs", type=int)
        command.add_argument(STEP, nargs=2, help=argparse.SUPPRESS)
        if name in ("background", "long-clip"):
            command.add_argument("--rate", type=int, default=44100)
        if name == "bank":
            command.add_argument("--seconds", type=float, default=0.25, help="the length of each file")
            command.add_argument("--format", choices=("wav", "flac", "ogg"), default="wav")
            command.add_argument("--like", type=Path, metavar="FOLDER", help="copy these recordings instead")
    options = parser.parse_args()
    if options.step:
        run_step(options.step[0], Path(options.step[1]), options)
        return
    with tempfile.TemporaryDirectory(prefix="synthkit-growth-") as folder:
        CASES[options.case].prepare(Path(folder), options)
        environment = os.environ | {"SYNTHKIT_CACHE": f"{folder}/cache"}
        for step in CASES[options.case].steps:
            began = time.perf_counter()
            printed = subprocess.check_output(
                [sys.executable, *sys.argv, STEP, step, folder], env=environment
            )
            figures = {"wall s": time.perf_counter() - began} | json.loads(printed)
            cells = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
            print(f"{options.case} {options.size:,} {step}: {cells}", flush=True)


if __name__ == "__main__":
    main()
