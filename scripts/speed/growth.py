"""How time and memory grow with a job. It prints the results of benchmark_growth.py, and has no table."""

import subprocess
import sys
from functools import partial

from speed.bench import Bench, on_cores
from speed.figures import Figure
from testkit.peer_tools import ROOT

SIZES = {"clips": 50_000, "bank": 10_000, "background": 7200, "long-clip": 3600}


def _growth(bench: Bench, case: str) -> list[Figure]:
    with on_cores(2):
        for size in (bench.size(SIZES[case]) // 10, bench.size(SIZES[case])):
            subprocess.run(
                [sys.executable, ROOT / "scripts/benchmark_growth.py", case, str(size)], check=True
            )
    return []


CASES = {case: partial(_growth, case=case) for case in SIZES}
