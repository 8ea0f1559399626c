"""The values that sed_eval and psds_eval publish with their example files."""

import json

import numpy as np
import pytest

from synthkit.clip import Event
from synthkit.formats.labels import read_durations, read_labels
from synthkit.metrics import Criteria, PsdsSettings, Spans, evaluate, psds_of_operating_points
from synthkit.metrics.intersection import cross_trigger_cost, is_covered
from testkit.data import real_data


@pytest.fixture(scope="module")
def expected():
    return json.loads(real_data("metrics/expected.json").read_text())


def events_in(path):
    labels = read_labels(path)
    return {name: [Event(row.label, row.onset, row.offset) for row in rows] for name, rows in labels.items()}


@pytest.mark.parametrize("index", range(4))
def test_sed_eval_values(expected, index):
    case, folder = expected["sed_eval"]["cases"][index], real_data("metrics/sed_eval")
    references, estimates = {}, {}
    for reference, estimate in case["pairs"]:
        references |= events_in(folder / reference)
        estimates |= {
            name.removesuffix("_detected"): own for name, own in events_in(folder / estimate).items()
        }
    ours = evaluate(references, estimates, resamples=0)[case["metric"]]
    ours |= {"f_measure": ours["f1"], "sensitivity": ours["recall"]}
    for name in case.keys() - {"test", "pairs", "metric", "resolution", "t_collar"}:
        assert ours[name] == pytest.approx(case[name], abs=1e-7), name


@pytest.mark.parametrize("index", range(7))
def test_psds_eval_values(expected, index):
    case, folder = expected["psds_eval"]["cases"][index], real_data("metrics/psds_eval")
    references, durations = (
        events_in(folder / case["ground_truth"]),
        read_durations(folder / case["durations"]),
    )
    points = [events_in(folder / name) for name in case["detections"]]
    # The DCASE 2019 labels have 12 overlaps, and the published values count those events apart.
    settings, criteria = PsdsSettings(0.5, 0.5, merge_references=False), Criteria(merge_references=False)
    value = psds_of_operating_points(references, points, durations, settings)["value"]
    if "counts" not in case:
        assert round(value, 5) == case["psds"]  # published to five decimals
        return
    assert value == pytest.approx(case["psds"], abs=1e-9)

    per_class = evaluate(references, points[0], durations, criteria=criteria, resamples=0)["intersection"][
        "per_class"
    ]
    assert [row["recall"] for row in per_class.values()] == pytest.approx(case["tpr"], abs=1e-6)
    assert [row["false_alarms_per_hour"] for row in per_class.values()] == pytest.approx(
        case["fpr"], abs=1e-6
    )

    classes = list(per_class)
    reference, estimate = (
        Spans.of((side.get(name, ()) for name in durations), classes).sorted()
        for side in (references, points[0])
    )
    alarms = estimate.take(~is_covered(estimate, reference, 0.5))
    counts = np.diag([float(row["hits"]) for row in per_class.values()])
    for other, cost in enumerate(np.eye(len(classes))):
        counts[:, other] += np.bincount(
            alarms.label, cross_trigger_cost(alarms, reference, 0.3, cost), len(classes)
        )
    np.testing.assert_array_equal(counts, np.array(case["counts"])[:-1, :-1])
