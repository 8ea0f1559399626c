"""How long a new process takes to be of use."""

from collections.abc import Iterator
from functools import partial

from speed.bench import Bench
from speed.figures import FIRST_CLIP, FIRST_CLIP_EVER, HELP, Figure
from speed.workloads import WORKLOADS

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


def ever(bench: Bench) -> Iterator[Figure]:
    recipe = bench.saved(WORKLOADS["esc10-sed"].recipe(bench, 1))
    with bench.scratch() as empty:
        caches = {"NUMBA_CACHE_DIR": empty / "numba", "SYNTHKIT_CACHE": empty / "synthkit"}
        taken = bench.command("generate", recipe, "-j1", **caches)
    yield Figure("The same, with nothing compiled or cached", COMMAND, taken, target=FIRST_CLIP_EVER)


CASES = {"help": nothing, "first-clip": warm, "first-clip-ever": ever}
