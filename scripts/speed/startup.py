"""How long a new process takes to be of use."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from speed.bench import Bench, on_cores
from speed.figures import DEMO, FIRST_CLIP, FIRST_CLIP_EVER, HELP, Figure
from speed.workloads import WORKLOADS
from testkit.peer_tools import ONE_THREAD

COMMAND, PYTHON = "Command", "Python"
_FIRST_CLIP = "import sys, synthkit as sk; sk.Soundscapes(sk.load_recipe(sys.argv[1]), 'train')[0]"


def nothing(bench: Bench) -> Iterator[Figure]:
    row = "`synthkit --help`; `import synthkit`"
    for column, arguments in {
        COMMAND: ("-m", "synthkit", "--help"),
        PYTHON: ("-c", "import synthkit"),
    }.items():
        bench.python(*arguments)
        yield Figure(row, column, bench.repeated(partial(bench.python, *arguments), 5), target=HELP)


def warm(bench: Bench) -> Iterator[Figure]:
    recipe = bench.saved(WORKLOADS["esc10-sed"].recipe(bench, 1))
    command = partial(bench.command, "generate", recipe, "-j1")
    command()
    for column, timer in {COMMAND: command, PYTHON: partial(bench.python, "-c", _FIRST_CLIP, recipe)}.items():
        yield Figure(
            "The first clip of `esc10-sed`, warm", column, bench.repeated(timer, 3), target=FIRST_CLIP
        )


def _caches(empty: Path) -> dict[str, Path]:
    return {"NUMBA_CACHE_DIR": empty / "numba", "SYNTHKIT_CACHE": empty / "synthkit"}


def ever(bench: Bench) -> Iterator[Figure]:
    recipe = bench.saved(WORKLOADS["esc10-sed"].recipe(bench, 1))
    with bench.scratch() as empty:
        taken = bench.command("generate", recipe, "-j1", **_caches(empty))
    yield Figure("The same, with nothing compiled or cached", COMMAND, taken, target=FIRST_CLIP_EVER)


def demo(bench: Bench) -> Iterator[Figure]:
    """What `scripts/demo` runs after the install, with the threads that it would have by itself."""
    threads, shorter = dict.fromkeys(ONE_THREAD, "2"), ["--set", "train.steps=10"] * bench.quick
    with bench.scratch() as empty, on_cores(2):
        taken = bench.command("run", "demo", *shorter, **_caches(empty), **threads)
    row = "`scripts/demo` after the install, on two cores" + ", with 10 steps" * bench.quick
    yield Figure(row, COMMAND, taken, target=DEMO)


CASES = {"help": nothing, "first-clip": warm, "first-clip-ever": ever, "demo": demo}
