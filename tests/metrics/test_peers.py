"""The same numbers as sed_eval, psds_eval and sed_scores_eval, which all run in one process."""

from dataclasses import asdict

import numpy as np
import pytest

import synthkit as sk
from synthkit.formats.labels.writing import tsv_row
from synthkit.formats.scores import read_scores, write_scores
from synthkit.metrics import PSDS1, PSDS2, Criteria, PsdsSettings, evaluate, psds, psds_of_operating_points
from testkit.metric_cases import crowded_events, random_case, rows
from testkit.metric_peers import ask_peers

CRITERIA = [Criteria(), Criteria(0.25, 0.3, 0.5), Criteria(0.5, 0.1, None), Criteria(2.0, 0.25, 0.0)]
SETTINGS = [PSDS1, PSDS2, PsdsSettings(0.5, 0.3, 0.2, 1.0, 0.5, 900), PsdsSettings(0.2, 0.8, max_efpr=300)]
SEEDS = range(8)
SED_EVAL_NAMES = {"f_measure": "f1", "sensitivity": "recall"}


def close(value):
    return pytest.approx(value, abs=1e-9)


def event_case(seed):
    """References, estimates, durations, classes and criteria."""
    criteria = CRITERIA[seed % 4]
    if seed < 4:
        case = random_case(seed)
        return case.references, case.detect(0.5), case.durations if seed % 2 else None, case.classes, criteria
    references, estimates, classes = crowded_events(seed, decimals=2 if seed >= 12 else None)
    return references, estimates, dict.fromkeys(references, 2.0) if seed % 3 else None, classes, criteria


def score_case(seed):
    return random_case(seed, clips=30, levels=12 if seed >= 4 else None, noise=0.12), SETTINGS[seed % 4]


def operating_points(case):
    return [case.detect(threshold) for threshold in (0.5, 0.85, 0.7, 0.6, 0.35)]


def with_points(seed):
    """A third have no length, and a quarter of those lie on the edge of a segment."""
    rng = np.random.default_rng(seed)

    def row():
        onset = int(rng.integers(80)) / 4
        return onset, onset + int(rng.integers(3)) / 4, ("cat", "dog")[rng.integers(2)]

    return {f"{clip}.wav": [row() for _ in range(25)] for clip in "abcd"}


def documented_differences():
    """The jobs behind the table of differences in docs/metrics.md."""
    dog, cat = (1.0, 3.0, "dog"), (4.0, 6.0, "cat")

    def job(tool, references, found, **more):
        labels = {"references": {"a": references}, "estimates": found, "points": [found]}
        plain = {"durations": {"a": 10.0}, "classes": ["cat", "dog"], "settings": asdict(PSDS1)}
        return {"tool": tool, **labels, **plain, **more}

    strays = {"a": [dog, cat, (11.0, 12.0, "dog")], "unknown": [dog]}
    return {
        "missed": job("sed_eval", [dog, cat], {"a": [dog]}),
        "invented": job("sed_eval", [dog], {"a": [dog, cat]}),
        "edge": job("sed_eval", [(0.3, 0.5, "dog")], {"a": []}, segment=0.1),
        "perfect": job("psds_eval", [dog], {"a": [dog]}),
        "strays": job("psds_eval", [dog, cat], strays, f1=True),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("peers")


@pytest.fixture(scope="module")
def peers(peers_python, folder):
    jobs = documented_differences()
    for seed in range(20):
        references, estimates, durations, classes, criteria = event_case(seed)
        labels = {"references": rows(references), "estimates": rows(estimates), "classes": classes}
        jobs["sed_eval", seed] = {"tool": "sed_eval", "durations": durations, **labels, **asdict(criteria)}
    for seed in SEEDS:
        case, settings = score_case(seed)
        points = [rows(point) for point in operating_points(case)]
        job = case.for_peers(settings=asdict(settings), points=points, f1=True, segment=(1.0, 0.1)[seed % 2])
        jobs |= {(tool, seed): job | {"tool": tool} for tool in ("psds_eval", "scores_psds")}
        if seed < 4:
            jobs["scores_ranking", seed] = job | {"tool": "scores_ranking"}
    references, estimates = with_points(0), with_points(1)
    jobs["points"] = {"tool": "sed_eval", "references": references, "estimates": estimates}
    jobs["points"] |= {"durations": None, "classes": ["cat", "dog"]}
    (folder / "ours").mkdir()
    write_scores(folder / "ours/clip.tsv", random_case(0).scores["clip00000"])
    jobs["files"] = {"tool": "scores_files", "read": str(folder / "ours"), "write": str(folder / "theirs")}
    answers = ask_peers(peers_python, list(jobs.values()), folder)
    return {key: answer["result"] for key, answer in zip(jobs, answers, strict=True)}


@pytest.mark.parametrize("seed", range(20))
def test_segment_and_event_scores_match_sed_eval(peers, seed):
    references, estimates, durations, classes, criteria = event_case(seed)
    result = evaluate(references, estimates, durations, criteria=criteria, resamples=0)
    for section, theirs in peers["sed_eval", seed].items():
        ours = result[section]
        assert ours["hits"] > 0
        for group, values in theirs["overall"].items():
            for name, value in values.items():
                own = SED_EVAL_NAMES.get(name, name)
                assert ours[own] == close(value), (section, name)
                if group != "accuracy" and name != "substitution_rate":
                    assert ours[f"macro_{own}"] == close(theirs["class_wise_average"][group][name])
                    for label in classes:
                        assert ours["per_class"][label][own] == close(
                            theirs["class_wise"][label][group][name]
                        )


@pytest.mark.parametrize("seed", SEEDS)
def test_operating_points_and_intersection_f1_match_psds_eval(peers, seed):
    (case, settings), theirs = score_case(seed), peers["psds_eval", seed]
    points = operating_points(case)
    value = psds_of_operating_points(case.references, points, case.durations, settings)["value"]
    assert 0 < value == close(theirs["psds"])
    criteria = Criteria(dtc=settings.dtc, gtc=settings.gtc)
    ours = evaluate(case.references, points[0], criteria=criteria, resamples=0)["intersection"]
    assert ours["macro_f1"] == close(theirs["f1"][0])
    assert {label: row["f1"] for label, row in ours["per_class"].items()} == close(theirs["f1"][1])


@pytest.mark.parametrize("seed", SEEDS)
def test_psds_over_all_thresholds_matches_sed_scores_eval(peers, seed):
    (case, settings), (value, per_class) = score_case(seed), peers["scores_psds", seed]
    ours = psds(case.references, case.scores, case.durations, settings)
    assert 0 < ours["value"] == close(value)
    assert {label: row["value"] for label, row in ours["per_class"].items()} == close(per_class)


@pytest.mark.parametrize("seed", range(4))
def test_roc_area_map_and_f1_match_sed_scores_eval(peers, seed):
    (case, _), theirs = score_case(seed), peers["scores_ranking", seed]
    criteria = Criteria(segment=(1.0, 0.1)[seed % 2])
    ours = evaluate(
        case.references, case.detect(0.5), case.durations, scores=case.scores, criteria=criteria, resamples=0
    )
    for section in "segment", "intersection", "tagging":
        assert ours[section]["f1"] == close(theirs[section]["micro_average"])
        assert ours[section]["macro_f1"] == close(theirs[section]["macro_average"])
    assert ours["tagging"]["average_precision"]["value"] == close(theirs["average_precision"]["mean"])
    # Their curve is right, but their area sorts its points of equal false alarm rate in no set order.
    areas = {label: np.trapezoid(*curve) for label, curve in theirs["roc"].items()}
    assert {label: row["value"] for label, row in ours["segment"]["roc_area"]["per_class"].items()} == close(
        areas
    )


def test_the_peers_differ_as_documented(peers):
    for name in "missed", "invented":
        assert peers[name]["segment"]["class_wise_average"]["f_measure"]["f_measure"] == 1
    assert peers["edge"]["segment"]["class_wise"]["dog"]["count"]["Nref"] == 3
    assert peers["perfect"]["psds"] == 0
    assert peers["strays"]["f1"][0] == 1


def test_score_files_pass_through_sed_scores_eval(peers, folder):
    written, read = random_case(0).scores["clip00000"], read_scores(folder / "theirs")["clip"]
    assert read.classes == written.classes
    np.testing.assert_allclose(read.values, written.values, rtol=1e-8)
    np.testing.assert_allclose(read.edges, written.edges)


def test_files_with_points_score_as_in_sed_eval(peers, tmp_path):
    for seed, scene in enumerate((["street"], [])):
        lines = (tsv_row(name, *scene, *row) for name, own in with_points(seed).items() for row in own)
        (tmp_path / f"{seed}.txt").write_text("".join(lines))
    result = sk.evaluate(tmp_path / "0.txt", tmp_path / "1.txt", resamples=0)
    for section, theirs in peers["points"].items():
        assert result[section]["hits"] > 0
        for values in theirs["overall"].values():
            for name, value in values.items():
                assert result[section][SED_EVAL_NAMES.get(name, name)] == close(value), (section, name)
