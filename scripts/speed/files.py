"""The other commands, from files to files."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import synthkit as sk
from speed.bench import Bench, seconds
from speed.figures import ANY_PEER, OTHER_GENERATION, Figure, Target
from speed.workloads import SCAPER, WORKLOADS
from testkit.data import real_data
from testkit.peer_tools import scaper_job, scaper_request

COMMAND, PYTHON = "Command", "Python"
CLIPS, SCAPER_CLIPS, TRAINING_STEPS = 360, 9, 50
_STEPS = [{"time_stretch": {"factor": 1.25}}, {"pitch_shift": {"semitones": 2}}]
_DEFORMERS = [["TimeStretch", {"rate": 0.8}], ["PitchShift", {"n_semitones": 2}]]


@cache
def _scapers_clips(bench: Bench, count: int) -> Path:
    """WAV and JAMS. Scaper makes a few, and the rest are copies of those."""
    folder = bench.folder / f"scaper-{count}"
    if count == SCAPER_CLIPS:
        job = scaper_job(bench.recipe(), "train", bench.folder / "scaper-sources") | {"every_count": True}
        bench.peer("scaper_peer.py").ask(scaper_request(job, range(count), folder))
        for text in folder.glob("*.txt"):
            text.unlink()
        return folder
    folder.mkdir()
    for index in range(count):
        for path in _scapers_clips(bench, SCAPER_CLIPS).glob(f"*{index % SCAPER_CLIPS}.*"):
            (folder / f"{index}{path.suffix}").hardlink_to(path)
    return folder


def _against(
    bench: Bench,
    row: str,
    peer: str,
    target: Target,
    call: tuple[str, str, dict],
    arguments: Callable[[Path], list],
    python: Callable[[Path, Path], object],
) -> Iterator[Figure]:
    """`call` is the peer's function, a pattern for the files that it takes, and its other keywords."""
    function, pattern, keywords = call
    few = _scapers_clips(bench, SCAPER_CLIPS)
    files = sorted(map(str, few.glob(pattern)))

    def theirs(files: list[str] = files) -> float:
        with bench.scratch() as out:
            request = {"only": [function, {"files": files, "out": str(out)} | keywords]}
            return bench.peer("migration_peer.py").ask(request)["only"] / len(files)

    def command(count: int) -> float:
        return bench.command(*arguments(_scapers_clips(bench, count)), "-j1")

    def ours() -> float:
        count = SCAPER_CLIPS * (2 if bench.quick else 10)
        return bench.seconds_writing(partial(python, _scapers_clips(bench, count))) / count

    theirs(files[:1])
    bench.seconds_writing(partial(python, few))
    whole = partial(bench.per_unit, command, CLIPS)
    its, *own = bench.interleaved(theirs, whole, ours)
    for column, taken in zip((COMMAND, PYTHON), own, strict=True):
        yield Figure(f"{row}, a clip of {CLIPS}", column, taken, peer, its, target)


def replay(bench: Bench) -> Iterator[Figure]:
    from synthkit.datasets.replay import replay

    return _against(
        bench,
        "`replay` of Scaper's JAMS",
        SCAPER,
        OTHER_GENERATION,
        ("render", "*.jams", {}),
        lambda clips: ["replay", clips],
        partial(replay, jobs=1),
    )


def augment(bench: Bench) -> Iterator[Figure]:
    from synthkit.datasets.augment_files import augment_files

    recipe = sk.Recipe.from_document({"augment": {"steps": _STEPS}}, "recipe")
    return _against(
        bench,
        "`augment` with a stretch and a pitch shift",
        "muda",
        ANY_PEER,
        ("deform", "*[147].wav", {"deformers": _DEFORMERS}),
        lambda clips: ["augment", bench.saved(recipe), "--audio", clips, "--labels", clips],
        lambda clips, out: augment_files(recipe, clips, clips, out, jobs=1),
    )


def _alone(row: str, command: Callable[[], float], python: Callable[[], float]) -> Iterator[Figure]:
    python()
    yield Figure(row, COMMAND, command())
    yield Figure(row, PYTHON, python())


def check(bench: Bench) -> Iterator[Figure]:
    from synthkit.datasets.check import check

    recipe = bench.recipe()
    return _alone(
        "`check` of `esc10-sed`",
        partial(bench.python, "-m", "synthkit", "check", bench.saved(recipe), "-j1"),
        partial(seconds, partial(check, recipe, jobs=1)),
    )


def preview(bench: Bench) -> Iterator[Figure]:
    from synthkit.report.preview import preview

    recipe = bench.recipe()
    return _alone(
        "`preview` of `esc10-sed`",
        partial(bench.command, "preview", bench.saved(recipe), "-j1"),
        partial(bench.seconds_writing, partial(preview, recipe, jobs=1)),
    )


def dataset(bench: Bench) -> Iterator[Figure]:
    from synthkit.datasets.audit import audit
    from synthkit.datasets.replay.to_scaper import to_scaper

    count = bench.size(CLIPS)
    with bench.scratch() as data:
        sk.generate(WORKLOADS["esc10-sed"].recipe(bench, count), data, jobs=1)
        yield from _alone(
            f"`audit` of {count} clips",
            partial(bench.python, "-m", "synthkit", "audit", data, "-j1"),
            partial(seconds, partial(audit, data, jobs=1)),
        )
        yield from _alone(
            f"`to-scaper` of {count} clips",
            partial(bench.command, "to-scaper", data, "-j1"),
            partial(bench.seconds_writing, partial(to_scaper, data, jobs=1)),
        )
        table = data / "metadata/train.tsv"
        yield from _alone(
            f"`evaluate` of {count} clips, with intervals",
            partial(bench.python, "-m", "synthkit", "evaluate", table, table),
            partial(seconds, partial(sk.evaluate, table, table)),
        )


def others(bench: Bench) -> Iterator[Figure]:
    """Commands that have no peer, and whose Python functions do the same work."""
    count, steps = bench.size(CLIPS), bench.size(TRAINING_STEPS)
    few = {"splits": {"train": count, "validate": 16}}
    recipe = bench.saved(bench.recipe(few | {"output": {"clips_per_tar": 100, "parquet": True}}))
    yield Figure(
        f"`generate` of {count} clips as tars, with Parquet",
        COMMAND,
        bench.command("generate", recipe, "-j1"),
    )
    snr = {"key": "scenes.*.events.*.snr", "values": [0, 10, 20], "baseline": 10}
    grid = {"splits": few["splits"] | {"test": count // 3}, "benchmark": {"factors": {"snr": snr}}}
    recipe = bench.saved(bench.recipe(grid | {"train.steps": steps}))
    with bench.scratch() as out:
        commands = {
            "`init` on ESC-10": ["init", real_data("esc10"), "-o", out / "recipe.yaml"],
            f"`train` for {steps} steps, making its clips": ["train", recipe, "-o", out / "model", "-j1"],
            "`export` of that model": ["export", out / "model", "-o", out / "model.onnx"],
            f"`benchmark` of it, on {count // 3} clips at each of 3 SNRs": [
                *("benchmark", recipe, "--model", out / "model", "-o", out / "grid", "-j1")
            ],
        }
        for row, arguments in commands.items():
            yield Figure(row, COMMAND, bench.python("-m", "synthkit", *arguments))


CASES = {
    "replay": replay,
    "augment": augment,
    "check": check,
    "preview": preview,
    "dataset": dataset,
    "others": others,
}
