"""Scenes from Python beside Scaper, stems in training items, conversions, and a benchmark for a paper."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import synthkit as sk
from speed.bench import Bench, fresh_ranges, per_index, seconds
from speed.figures import ANY_PEER, Figure
from testkit.peer_tools import scaper_job, scaper_request

COLUMN, WHOLE = "Python, a clip", "Python, in all"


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


def paper(bench: Bench) -> Iterator[Figure]:
    """The systems answer with the true events, later by a little, so that they cost nothing themselves."""
    from synthkit.report.paper import paper_files

    def late(delay: float, clip: sk.Clip) -> list[sk.Event]:
        return [e.moved(e.onset + delay, e.offset) for e in clip.events if e.onset + delay < e.offset]

    clips, snr = bench.size(32), {"key": "scenes.*.events.*.snr", "values": [0, 10, 20], "baseline": 10}
    recipe = bench.recipe({"splits.test": clips, "benchmark": {"factors": {"snr": snr}}})
    results = {}

    def compare(count: int, out: Path) -> None:
        systems = {f"late{number}": partial(late, number / 4) for number in range(count)}
        results.update(sk.benchmark(recipe, out, systems=systems, jobs=1))

    bench.seconds_writing(partial(compare, 1))
    for count, systems in (1, "one system"), (3, "three systems"):
        taken = bench.seconds_writing(partial(compare, count))
        yield Figure(f"`benchmark` of {systems}, on {clips} clips at each of 3 SNRs", WHOLE, taken)
    import matplotlib.figure  # noqa: F401 - its import is not timed

    for figures in None, "pdf", "svg":
        row = f"Its LaTeX tables and {figures.upper()} figures" if figures else "Its LaTeX tables"
        yield Figure(row, WHOLE, seconds(partial(paper_files, results, figures)))


CASES = {"builder": builder, "stems": stems, "convert": convert, "paper": paper}
