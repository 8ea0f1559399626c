"""Where a clip's time goes. A stage of rendering costs what it adds to a recipe with only the stages before it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

import synthkit as sk
from speed.bench import Bench, seconds
from speed.figures import Figure
from speed.workloads import NO_ROOM, POOL, WORKLOADS, Workload
from synthkit.store.clip_files import write_clips
from synthkit.store.layout import Layout

RENDERING = {
    "Background": NO_ROOM | {f"{POOL}.count": 0},
    "Events: level, label, mix": NO_ROOM | {f"{POOL}.pitch": 0, f"{POOL}.stretch": 1},
    "Pitch and stretch": NO_ROOM,
    "Room": {},
}


def _each(work: Callable, items: Sequence) -> float:
    for item in items:
        work(item)
    return sum(seconds(partial(work, item)) for item in items) / len(items)


def _plain_write(path: Path, content: bytes) -> float:
    taken = seconds(partial(path.write_bytes, content))
    # Its pages are then used again, as ours are. Fresh ones can cost many times more.
    path.unlink()
    return taken


def _writing(bench: Bench, clips: sk.Soundscapes) -> dict[str, float]:
    """The floor is to write the same bytes to as many files, and do nothing else."""
    output, rendering, floor = clips.recipe.output, [], 0.0

    def rendered() -> Iterator[sk.Clip]:
        for index in range(len(clips)):
            start, clip = perf_counter(), clips[index]
            rendering.append(perf_counter() - start)
            yield clip

    with bench.scratch() as out:
        layout = Layout.of(out / "ours", output.model_dump())
        for path in (*layout.clip_files("train", range(1)), out / "floor/0"):
            path.parent.mkdir(parents=True, exist_ok=True)
        ours = seconds(lambda: list(write_clips(rendered(), clips.recordings_in, layout, output.stems)))
        for path in filter(Path.is_file, layout.folder.rglob("*")):
            floor += min(_plain_write(out / "floor/0", path.read_bytes()) for _ in range(3))
    return {"Encode and write": (ours - sum(rendering)) / len(clips), "Floor": floor / len(clips)}


def _stages(bench: Bench, workload: Workload) -> Iterator[Figure]:
    count = max(min(workload.clips, 4000) // (200 if bench.quick else 40), 2)
    recipe = workload.recipe(bench, count)
    whole = sk.Soundscapes(recipe, "train")
    times, before = {"Plan": _each(whole.plan, range(count))}, 0.0
    for stage, changes in RENDERING.items():
        if changes or whole.plan(0).room:
            clips = sk.Soundscapes(recipe.with_overrides(changes), "train")
            total = _each(clips.render, [clips.plan(index) for index in range(count)])
            times[stage], before = total - before, total
    workload.written(bench, count)  # loads what writing needs
    for stage, taken in (times | _writing(bench, whole)).items():
        yield Figure(workload.title, stage, taken)


CASES = {name: partial(_stages, workload=workload) for name, workload in WORKLOADS.items()}
