import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def benchmark(*arguments):
    command = [ROOT / "scripts/benchmark", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(autouse=True)
def _needs_the_environment(peers_python):
    pass


def test_a_quick_run_gives_json_and_a_table(tmp_path):
    done = benchmark("--quick", "startup.help", "metrics.events", "--json", tmp_path / "figures.json")
    assert done.returncode == 0, done.stderr
    cases = json.loads((tmp_path / "figures.json").read_text())["cases"]
    assert list(cases) == ["startup.help", "metrics.events"]
    assert "| Segment and event scores | sed_eval |" in done.stdout


def test_gaps_are_ranked_by_requirement_and_then_by_goal(tmp_path):
    def figure(row, seconds, peer_seconds, target):
        return {"row": row, "column": "c", "seconds": seconds, "peer_seconds": peer_seconds, "target": target}

    figures = [
        figure("fine", 1, 30, [16, 25]),
        figure("far from the goal", 1, 310, [300, 1000]),
        figure("under the ratio", 1, 8, [10, 20]),
        figure("over the time", 0.45, None, [0.3, 0.15]),
    ]
    (tmp_path / "figures.json").write_text(json.dumps({"quick": False, "cases": {"startup.help": figures}}))
    printed = benchmark("startup.help", "--again", "--json", tmp_path / "figures.json").stdout
    assert printed.partition("## Gaps\n\n")[2].splitlines()[2:5] == [
        "| startup.help | over the time; c | 450 ms | 300 ms: 1.50 times faster | 150 ms: 3.00 times faster |",
        "| startup.help | under the ratio; c | 8x | 10x: 1.25 times faster | 20x: 2.50 times faster |",
        "| startup.help | far from the goal; c | 310x | 300x: met | 1,000x: 3.23 times faster |",
    ]


def test_a_run_held_to_avx2_adds_its_own_rows_to_the_earlier_results(tmp_path):
    earlier = {"startup.help": [{"row": "old", "column": "c", "seconds": 1, "target": None}]}
    (path := tmp_path / "figures.json").write_text(
        json.dumps({"quick": True, "cases": earlier, "skipped": {}})
    )
    done = benchmark("--quick", "--avx2", "startup.help", "--json", path)
    assert done.returncode == 0, done.stderr
    assert list(json.loads(path.read_text())["cases"]) == ["startup.help", "startup.help@avx2"]
    assert "`import synthkit`, held to AVX2 |" in done.stdout
