"""Datasets to disk, against Scaper: the whole command, and `sk.generate` in a process that is already warm."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from speed import avx2
from speed.bench import Bench, on_cores, sample_of
from speed.figures import FLAC_OR_COLD, HEADLINE_ON_AVX2, TWO_WORKERS, Figure
from speed.workloads import SCAPER, WORKLOADS, Workload, scaper_timer

COMMAND, PYTHON = "Command, a clip", "Python, a clip"
COLD_CLIPS, ROUNDS = 1000, 2


def _command(bench: Bench, workload: Workload, clips: int, jobs: int = 1, **environment: Path) -> float:
    recipe = bench.saved(workload.recipe(bench, clips))
    with on_cores(jobs):
        return bench.command("generate", recipe, f"-j{jobs}", **environment)


def _against_scaper(bench: Bench, workload: Workload, headline: bool = False) -> Iterator[Figure]:
    scaper = scaper_timer(bench, workload.recipe(bench), turns=2 if headline else 1)
    memory = []
    workload.written(bench, min(workload.clips // 50, 20))

    def one_worker() -> float:
        taken = bench.per_unit(partial(_command, bench, workload), workload.clips)
        memory.append(bench.megabytes)
        return taken

    def python() -> float:
        clips = sample_of(workload.clips)
        return workload.written(bench, clips) / clips

    def two_workers() -> float:
        return bench.per_unit(partial(_command, bench, workload, jobs=2), workload.clips, least=2)

    # One run of each would leave their ratio to the machine's drift.
    both = [one_worker, two_workers] * (1 if bench.quick else ROUNDS)
    commands = both if headline and not avx2.is_held() else [one_worker]
    theirs, warm, one, *two = bench.interleaved(scaper, python, *commands)
    title, target = f"{workload.title}, {workload.clips:,} clips", workload.target
    target = HEADLINE_ON_AVX2 if headline and avx2.is_held() else target
    yield Figure(title, COMMAND, one, SCAPER, theirs, target, max(memory))
    yield Figure(title, PYTHON, warm, SCAPER, theirs, target)
    if two:
        yield Figure("`esc10-sed` with two workers", COMMAND, two[0], "One worker", one, TWO_WORKERS)


def cold_cache(bench: Bench) -> Iterator[Figure]:
    """We scan and decode the Ogg bank within the timing, while Scaper still has its WAV copies.

    Decoding does not grow with the clips, so a quick run cannot be smaller.
    """
    workload = WORKLOADS["esc10-sed"]

    def ours() -> float:
        with bench.scratch() as cache:
            return _command(bench, workload, COLD_CLIPS, SYNTHKIT_CACHE=cache) / COLD_CLIPS

    theirs, cold = bench.interleaved(scaper_timer(bench, workload.recipe(bench)), ours)
    title = f"`esc10-sed` from an empty cache, {COLD_CLIPS:,} clips"
    yield Figure(title, COMMAND, cold, SCAPER, theirs, FLAC_OR_COLD)


CASES = {
    name: partial(_against_scaper, workload=workload, headline=name == "esc10-sed")
    for name, workload in WORKLOADS.items()
} | {"cold-cache": cold_cache}
