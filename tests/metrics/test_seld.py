"""SELD scores, against cases worked by hand from the rules of DCASE's baselines, and against a slow count."""

import json
import math
from collections import defaultdict
from itertools import permutations

import numpy as np
import pytest
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app

STEREO = "frame,class,source,azimuth,distance,onscreen\n"


def scored(folder, true, found, header="", **options):
    for name, rows in ("true", true), ("found", found):
        (folder / name).mkdir(exist_ok=True)
        for clip, own in (rows if isinstance(rows, dict) else {"a": rows}).items():
            lines = "".join(",".join(map(str, row)) + "\n" for row in own)
            (folder / name / f"{clip}.csv").write_text(header + lines)
    return sk.evaluate(folder / "true", folder / "found", **{"resamples": 0} | options)


def counts(seld):
    return tuple(seld[key] for key in ("hits", "mislocated", "misses", "false_alarms"))


TRUE = [
    (0, 0, 1, 175, 0, 100),
    (1, 0, 1, 0, 0, 100),
    (2, 0, 1, 0, 80, 100),
    (3, 0, 1, 0, 0, 100),
    (3, 1, 2, 40, 0, 200),
    (4, 1, 2, 40, 0, 200),
]
FOUND = [
    (0, 0, 0, -175, 0, 150),  # 10 degrees off, across the back
    (1, 0, 0, 30, 0, 100),  # 30 degrees off
    (2, 0, 0, 180, 85, 100),  # 15 degrees off, over the pole
    (3, 1, 0, 40, 6, 500),  # 6 degrees off, and too far away
    (4, 1, 0, 42, 0, 200),
    (9, 1, 0, 0, 0, 100),
]


def test_a_worked_case_of_2024(tmp_path):
    seld = scored(tmp_path, TRUE, FOUND)["seld"]
    assert counts(seld) == (3, 2, 1, 1)
    first, second = 2 / (2 + 1 + 1 / 2), 1 / (1 + 1 + 1 / 2)
    assert seld["f1"]["value"] == pytest.approx((first + second) / 2)
    assert seld["f1"]["micro"] == pytest.approx(3 / (3 + 2 + 2 / 2))
    assert seld["f1_by_angle"]["value"] == pytest.approx((first + 2 / 2.5) / 2)
    assert seld["localization_error"]["value"] == pytest.approx((55 / 3 + 8 / 2) / 2)
    assert seld["localization_error"]["micro"] == pytest.approx(63 / 5)
    assert seld["localization_recall"]["value"] == pytest.approx((3 / 4 + 1) / 2)
    assert seld["distance_error"]["value"] == pytest.approx((0.5 / 3 + 3 / 2) / 2)
    assert seld["relative_distance_error"]["value"] == pytest.approx((0.5 / 3 + 1.5 / 2) / 2)
    # Frames 1 and 9 have an insertion each, and frame 3 has one substitution.
    assert seld["error_rate"] == pytest.approx(3 / 6)


def test_the_baselines_stop_before_the_last_reference_frame(tmp_path):
    assert counts(scored(tmp_path, TRUE, FOUND, baseline_frames=True)["seld"]) == (2, 2, 1, 0)


def test_a_class_that_never_occurs_lowers_f1_and_not_the_error(tmp_path):
    result = scored(tmp_path, TRUE, TRUE, classes=["cat", "dog", "owl", "fox"])
    assert result["seld"]["f1"]["value"] == 0.5
    assert result["seld"]["f1"]["per_class"]["dog"]["value"] == 1
    assert result["seld"]["localization_error"]["value"] == pytest.approx(0, abs=1e-5)
    assert any("2 class(es) never occur" in note for note in result["notes"])
    with pytest.raises(sk.SynthkitError, match=r"a\.csv:5: the class is 1, and the 1 classes"):
        scored(tmp_path, TRUE, TRUE, classes=1)


def test_pairs_have_the_least_sum_and_are_not_taken_greedily(tmp_path):
    true, found = [(0, 0, 0, 0, 0), (0, 0, 1, 25, 0)], [(0, 0, 0, 15, 0), (0, 0, 0, 43, 0)]
    seld = scored(tmp_path, true, found)["seld"]
    assert counts(seld) == (2, 0, 0, 0) and "distance_error" not in seld
    assert seld["localization_error"]["value"] == pytest.approx(16.5)


def test_a_worked_case_of_2025(tmp_path):
    true = [(0, 0, 0, 80, 100, 1), (1, 0, 0, -10, 100, 0), (2, 0, 0, 10, 100, 0)]
    found = [(0, 0, 0, 105, 200, 0), (1, 0, 0, -150, 100, 0), (2, 0, 0, -170, 201, 0)]
    seld = scored(tmp_path, true, found, STEREO)["seld"]
    # Mirrored, the estimates are at 75, -30 and -10. Exactly 20 degrees and twice the distance are still hits.
    assert counts(seld) == (2, 1, 0, 0)
    assert seld["localization_error"]["value"] == pytest.approx(45 / 3)


def test_exactly_at_the_limit_is_no_hit_in_2024(tmp_path):
    assert counts(scored(tmp_path, [(0, 0, 0, 10, 0)], [(0, 0, 0, 30, 0)])["seld"]) == (0, 1, 0, 0)


def test_no_detections(tmp_path):
    seld = scored(tmp_path, TRUE, [])["seld"]
    assert (seld["f1"]["value"], seld["localization_error"]["value"], seld["misses"]) == (0, None, 6)


def haversine(one, other):
    (a, b), (c, d) = np.radians(one[:2]), np.radians(other[:2])
    half = math.sin((d - b) / 2) ** 2 + math.cos(b) * math.cos(d) * math.sin((c - a) / 2) ** 2
    return math.degrees(2 * math.asin(math.sqrt(half)))


def slow_scores(true, found, classes):
    cells = defaultdict(lambda: ([], []))
    for side, clips in enumerate((true, found)):
        for clip, rows in clips.items():
            for frame, label, _, *point in rows:
                cells[clip, frame, label][side].append(point)
    hits, wrong, unpaired, angles = np.zeros((4, classes))
    for (_, _, label), (sources, estimates) in cells.items():
        count = min(len(sources), len(estimates))
        ways = [
            list(zip(a, b, strict=True))
            for a in permutations(sources, count)
            for b in permutations(estimates, count)
        ]
        unpaired[label] += abs(len(sources) - len(estimates))
        for one, other in min(ways, key=lambda way: sum(haversine(*pair) for pair in way)):
            is_hit = haversine(one, other) < 20 and abs(one[2] - other[2]) <= one[2]
            (hits if is_hit else wrong)[label] += 1
            angles[label] += haversine(one, other)
    return np.mean(hits / (hits + wrong + unpaired / 2)), np.mean(angles / (hits + wrong))


@pytest.mark.parametrize("seed", range(3))
def test_random_tables_score_as_a_slow_count_does(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def rows(numbered):
        return [
            (frame, label, source * numbered, *rng.uniform((150, -25), (210, 25)), int(rng.integers(50, 300)))
            for frame in range(20)
            for label in range(3)
            for source in range(rng.integers(4))
        ]

    true, found = ({clip: rows(numbered) for clip in "abc"} for numbered in (1, 0))
    seld = scored(tmp_path, true, found, resamples=20)["seld"]
    assert (seld["f1"]["value"], seld["localization_error"]["value"]) == pytest.approx(
        slow_scores(true, found, 3)
    )
    low, high = seld["f1"]["interval"]
    assert low < seld["f1"]["value"] < high


def test_events_in_memory_are_scored_where_they_are_in_each_frame():
    true = {"a": [sk.Event("car", 0, 1, direction=sk.Direction([160, -140]))]}
    still = {"a": [sk.Event("car", 0, 1, direction=sk.Direction(160))]}
    seld = sk.metrics.evaluate(true, still)["seld"]
    # The frames' centres are 3, 9, ... 57 degrees from the start.
    assert counts(seld) == (3, 7, 0, 0)
    assert seld["localization_error"]["value"] == pytest.approx(30)
    assert "seld" not in sk.metrics.evaluate(true, {"a": [sk.Event("car", 0, 1)]})


def test_the_command(tmp_path):
    expected = scored(tmp_path, TRUE, FOUND, angle=35, classes=13, baseline_frames=True)["seld"]
    command = [
        "evaluate",
        str(tmp_path / "true"),
        str(tmp_path / "found"),
        "--resamples",
        "0",
        "--angle",
        "35",
    ]
    command += ["--classes", "13", "--baseline-frames"]
    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["seld"] == expected
    assert expected["hits"] == 3
    assert "F1 within 35 degrees" in CliRunner().invoke(app, command).stdout
