"""Scenes from Python beside Scaper, stems in training items, and conversions for other tools."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import synthkit as sk
from speed.bench import Bench, fresh_ranges, per_index, seconds
from speed.figures import ANY_PEER, Figure
from testkit.peer_tools import scaper_job, scaper_request

COLUMN = "Python, a clip"


def builder(bench: Bench) -> Iterator[Figure]:
    job = scaper_job(bench.recipe(), "train", bench.folder)
    values = {name: tuple(job[name]) for name in ("snr", "pitch", "stretch")} | {
        "duration": job["event_duration"]
    }
    least, most = map(int, job["count"])

    def new_scene() -> sk.SceneBuilder:
        scene = sk.SceneBuilder(job["duration"], job["sample_rate"], room={"rt60": 0.3})
        return scene.add_background(job["background"], loudness=job["loudness"])

    def with_events(scene: sk.SceneBuilder, index: int) -> sk.Clip:
        for _ in range(least + index % (most - least + 1)):
            scene.add_event(job["foreground"], **values)
        return scene.render(index)

    def from_arrays(index: int) -> sk.Clip:
        scene, rng = sk.SceneBuilder(job["duration"], job["sample_rate"]), np.random.default_rng(index)
        scene.add_background(noise="pink")
        return scene.add_event(rng.normal(0, 0.1, 2 * job["sample_rate"]), "hiss").render(index)

    kept, cleared = (
        new_scene().add_event(job["foreground"], count={"integers": [least, most]}, **values),
        new_scene(),
    )
    ways = {
        "`SceneBuilder`, rendered again": kept.render,
        "`SceneBuilder`, with new events": lambda index: with_events(cleared.clear_events(), index),
        "`SceneBuilder`, made anew": lambda index: with_events(new_scene(), index),
    }
    timers, batches = (
        [per_index(work, bench.size(64)) for work in ways.values()],
        fresh_ranges(bench.size(16) + 4),
    )
    for timer in timers:
        timer()
    peer = bench.peer("scaper_peer.py")
    theirs, *ours = bench.interleaved(
        lambda: peer.ask(scaper_request(job, next(batches), None))["seconds_per_clip"], *timers
    )
    for row, taken in zip(ways, ours, strict=True):
        yield Figure(row, COLUMN, taken, "Scaper", theirs, ANY_PEER)
    yield Figure("`SceneBuilder`, from a new array of 2 s", COLUMN, per_index(from_arrays, bench.size(64))())


def stems(bench: Bench) -> Iterator[Figure]:
    for kind in None, "class", "source":
        data = sk.learn.SoundscapeDataset(bench.recipe(), stems=kind)
        timer = per_index(data.__getitem__, bench.size(128))
        timer()
        yield Figure(f"A training item with stems by {kind}" if kind else "A training item", COLUMN, timer())


def convert(bench: Bench) -> Iterator[Figure]:
    for clips in bench.size(200), bench.size(5000):
        with bench.scratch() as folder:
            changes = {"splits": {"train": clips}, "audio": {"sample_rate": 16000, "duration": 0.5}}
            scene = {
                "background": {"noise": "pink"},
                "events": {"bank": "sounds", "count": 4, "duration": 0.1},
            }
            sk.generate(bench.recipe(changes | {"scenes": {"park": scene}}), folder / "data", jobs=1)
            for tool in "huggingface", "lhotse", "desed-task":
                taken = seconds(partial(sk.convert, folder / "data", folder / tool, to=tool, jobs=1))
                yield Figure(f"`convert --to {tool}`, {clips:,} clips", COLUMN, taken / clips)
            taken = seconds(partial(sk.datasets.load_recordings, folder / "lhotse/cuts_train.jsonl"))
            yield Figure(f"Opening {clips:,} of lhotse's cuts", COLUMN, taken / clips)


CASES = {"builder": builder, "stems": stems, "convert": convert}
