"""Fresh clips at 16 kHz with their targets, against Scaper in memory."""

from collections.abc import Iterator
from functools import partial

import synthkit as sk
from speed.bench import Bench, per_index, seconds
from speed.figures import OTHER_GENERATION, Figure
from speed.workloads import NO_ROOM, SCAPER, scaper_timer

BATCH_SIZE, CLIPS = 16, 288


def _epoch(loader) -> float:
    loader.dataset.set_epoch(loader.dataset.epoch.number + 1)
    return seconds(lambda: sum(len(batch["targets"]) for batch in loader)) / len(loader.dataset)


def _fresh(bench: Bench, title: str, changes: dict) -> Iterator[Figure]:
    from synthkit.learn import SoundscapeDataset, make_loader

    count = CLIPS // 4 if bench.quick else CLIPS
    recipe = bench.recipe({"audio.sample_rate": 16000, "splits.train": count} | changes)
    scaper = scaper_timer(bench, recipe, to_disk=False, turns=2)
    clips = sk.Soundscapes(recipe, "train")
    timers = {
        "Python, a clip": per_index(lambda index: clips.clip(index % count, index // count), count),
        "DataLoader": partial(_epoch, make_loader(SoundscapeDataset(recipe), BATCH_SIZE)),
        "DataLoader with a worker": partial(_epoch, make_loader(SoundscapeDataset(recipe), BATCH_SIZE, 1)),
    }
    for timer in timers.values():
        timer()  # loads the kernels and starts the worker
    theirs, *ours = bench.interleaved(scaper, *timers.values())
    for column, taken in zip(timers, ours, strict=True):
        yield Figure(title, column, taken, SCAPER, theirs, OTHER_GENERATION)


CASES = {
    "dry": partial(_fresh, title="`esc10-sed` without its room", changes=NO_ROOM),
    "room": partial(_fresh, title="`esc10-sed`", changes={}),
}
