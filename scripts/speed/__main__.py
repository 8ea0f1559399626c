"""Time the features, each beside its fastest peer, on one core, and rank what misses its target.

Run nothing else meanwhile. Files and a cache of the run's own go to a temporary folder (TMPDIR chooses where).
A run of everything starts the file of results afresh. Any other run replaces its own cases in that file.
"""

import argparse
import compileall
import json
import os
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from speed import (
    arrays,
    avx2,
    batches,
    detect,
    files,
    generate,
    growth,
    loader,
    metrics,
    rooms,
    spatial,
    stages,
    startup,
    tools,
    transforms,
)
from speed.bench import Bench, on_cores
from speed.figures import Figure
from speed.tables import gaps_table, group_table, rewrite
from testkit.data import ROOT, MissingDataError

GROUPS = {
    module.__name__.removeprefix("speed."): module.CASES
    for module in (
        generate,
        stages,
        startup,
        loader,
        rooms,
        spatial,
        detect,
        transforms,
        arrays,
        batches,
        metrics,
        files,
        tools,
        growth,
    )
}
ONLY_IF_NAMED = "growth"
CASES = {f"{group}.{name}": case for group, cases in GROUPS.items() for name, case in cases.items()}
ROUGH = "Rough figures, from `--quick`.\n\n"


def parse() -> argparse.Namespace:
    listing = "\n".join(f"  {group}: {' '.join(cases)}" for group, cases in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=__doc__,
        epilog=f"groups and their cases:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="GROUP[.CASE]", help=f"by default, all but {ONLY_IF_NAMED}")
    add("--quick", action="store_true", help="smaller jobs and one round, for rough figures")
    add(
        "--avx2", action="store_true", help=f"hold the libraries to AVX2; by default, {', '.join(avx2.CASES)}"
    )
    add(
        "--docs", action="store_true", help="rewrite the table in docs/timings.md of each group that is whole"
    )
    add("--json", type=Path, default=ROOT / "out/benchmark.json", metavar="FILE", help="out/benchmark.json")
    add("--again", action="store_true", help="time nothing, and take the figures from that file")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in CASES and name not in GROUPS]:
        parser.error(f"no such group or case: {', '.join(unknown)}; --help lists them")
    if options.again and not options.json.exists():
        parser.error(f"{options.json} does not exist")
    return options


def measure(names: list[str], options: argparse.Namespace) -> None:
    """The file is written after each case, and a case that fails is left out, so that a long run is never lost."""
    # As installing does. A checkout would else be compiled at every start, wherever Python may not write bytecode.
    compileall.compile_dir(ROOT / "synthkit", quiet=1)
    results = {"quick": options.quick, "cases": {}, "skipped": {}}
    if (options.names or options.avx2) and options.json.exists():
        earlier = json.loads(options.json.read_text())
        results = earlier if earlier["quick"] == options.quick else results
    options.json.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="synthkit-speed-") as folder, on_cores(1), ExitStack() as stack:
        os.environ["SYNTHKIT_CACHE"] = f"{folder}/cache"
        bench = Bench(Path(folder), options.quick, stack)
        for name in names:
            start = time.perf_counter()
            for kept in "cases", "skipped":
                results[kept].pop(name, None)
            try:
                results["cases"][name] = list(map(asdict, CASES[name.removesuffix(avx2.TAG)](bench)))
            except MissingDataError as error:
                results["skipped"][name] = str(error)
            except Exception:
                traceback.print_exc()
            options.json.write_text(json.dumps(results, indent=1))
            print(f"{name}: {time.perf_counter() - start:.1f} s", file=sys.stderr)


def _figures(results: dict, name: str) -> list[Figure]:
    figures = map(Figure.from_data, results["cases"].get(name, ()))
    return [replace(each, row=each.row + ", held to AVX2" * name.endswith(avx2.TAG)) for each in figures]


def main() -> None:
    options = parse()
    asked = set(options.names or (avx2.CASES if options.avx2 else GROUPS.keys() - {ONLY_IF_NAMED}))
    names = [name + avx2.TAG * options.avx2 for name in CASES if {name, name.partition(".")[0]} & asked]
    if not options.again:
        if options.avx2:
            avx2.hold()
        measure(names, options)
    results = json.loads(options.json.read_text())
    cases = {name: _figures(results, name) for name in names if name in results["cases"]}
    whole, rough = {}, ROUGH * results["quick"]
    for group, own in GROUPS.items():
        if figures := [each for name in cases if name.startswith(f"{group}.") for each in cases[name]]:
            print(f"## {group}\n\n{rough}{group_table(figures)}")
        if all(_figures(results, f"{group}.{name}") for name in own):
            both = (f"{group}.{name}{tag}" for name in own for tag in ("", avx2.TAG))
            whole[group] = rough + group_table([each for name in both for each in _figures(results, name)])
    print(f"## Gaps\n\n{gaps_table(cases)}", end="")
    if options.docs:
        rewrite(ROOT / "docs/timings.md", whole)
    skipped = results.get("skipped", {})
    for name, reason in skipped.items():
        print(f"\n{name} was skipped: it {reason}", file=sys.stderr)
    if missing := [name for name in names if name not in cases and name not in skipped]:
        raise SystemExit(f"No figures for {', '.join(missing)}")


if __name__ == "__main__":
    main()
