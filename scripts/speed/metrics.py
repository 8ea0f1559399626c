"""Scores against sed_eval, psds_eval and sed_scores_eval, each from its own form of the data in memory."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from speed.bench import Bench, seconds
from speed.figures import METRICS, PSDS_FROM_SCORES, Figure, Target
from synthkit import metrics
from testkit.metric_cases import Case, random_case, rows
from testkit.metric_peers import ask_peers
from testkit.peer_tools import PEERS_PYTHON
from testkit.timing import median_seconds

DESED_VALIDATION_CLIPS = 1168
THRESHOLDS = (0.55, 0.7, 0.85)
_AGREEMENT = 1e-5


class Contest(NamedTuple):
    title: str
    peer: str
    job: dict
    ours: Callable[..., dict]
    difference: Callable[[dict, dict], float]
    target: Target = METRICS


@cache
def _test_set(clips: int) -> Case:
    return random_case(0, clips, classes=10, ragged=False)


def _events(case: Case) -> Contest:
    estimates = case.detect(0.7)
    return Contest(
        "Segment and event scores",
        "sed_eval",
        case.for_peers(tool="sed_eval", estimates=rows(estimates), scores=None),
        partial(metrics.evaluate, case.references, estimates, case.durations),
        lambda ours, theirs: max(
            abs(ours[section][own] - theirs[section]["overall"][name][name])
            for section in theirs
            for own, name in (("f1", "f_measure"), ("error_rate", "error_rate"))
        ),
    )


def _operating_points(case: Case) -> Contest:
    points, settings = [case.detect(threshold) for threshold in THRESHOLDS], metrics.PSDS2
    return Contest(
        f"PSDS2 from {len(points)} operating points",
        "psds_eval",
        case.for_peers(
            tool="psds_eval", points=list(map(rows, points)), settings=asdict(settings), scores=None
        ),
        partial(metrics.psds_of_operating_points, case.references, points, case.durations, settings),
        lambda ours, theirs: ours["value"] - theirs["psds"],
    )


def _all_thresholds(name: str, case: Case) -> Contest:
    settings = getattr(metrics, name)
    return Contest(
        f"{name} from scores",
        "sed_scores_eval",
        case.for_peers(tool="scores_psds", settings=asdict(settings)),
        partial(metrics.psds, case.references, case.scores, case.durations, settings),
        lambda ours, theirs: ours["value"] - theirs[0],
        PSDS_FROM_SCORES,
    )


def _compare(bench: Bench, contest_on: Callable[[Case], Contest], clips: int) -> Iterator[Figure]:
    """The figures count only if the results agree."""
    small = clips == DESED_VALIDATION_CLIPS
    clips = bench.size(clips)
    contest, results = contest_on(_test_set(clips)), {}
    contest_on(_test_set(20)).ours(resamples=2)

    def ours() -> float:
        return seconds(lambda: results.update(ours=contest.ours(resamples=0)))

    def theirs() -> float:
        with bench.scratch() as folder:
            results.update(*ask_peers(PEERS_PYTHON, [contest.job], folder))
        return results["seconds"]

    own, its = bench.interleaved(ours, theirs)
    if (difference := abs(contest.difference(results["ours"], results["result"]))) > _AGREEMENT:
        raise RuntimeError(f"{contest.title}: differs from {contest.peer} by {difference:g}")
    yield Figure(contest.title, f"{clips:,} clips", own, contest.peer, its, contest.target)
    if small:
        with_intervals = seconds(partial(contest.ours, resamples=1000))
        yield Figure(contest.title, f"{clips:,} clips, with intervals", with_intervals, contest.peer)


def tuning(bench: Bench) -> Iterator[Figure]:
    case = _test_set(bench.size(DESED_VALIDATION_CLIPS))
    reference = metrics.Spans.of(case.references.values(), case.classes)
    own = reference.take(reference.label == 0)
    scores = np.stack([clip.values[:, 0] for clip in case.scores.values()])
    taken = median_seconds(
        lambda: metrics.count_events(own, metrics.Spans.from_frames(scores > 0.6, 0.064)).f1, 0.05
    )
    yield Figure("One class's event F1 at one threshold", f"{len(scores):,} clips", taken)


_CONTESTS = {
    "events": _events,
    "points": _operating_points,
    "psds1": partial(_all_thresholds, "PSDS1"),
    "psds2": partial(_all_thresholds, "PSDS2"),
}
CASES = {
    name + suffix: partial(_compare, contest_on=contest_on, clips=times * DESED_VALIDATION_CLIPS)
    for suffix, times in (("", 1), ("-10x", 10))
    for name, contest_on in _CONTESTS.items()
    if (name, times) != ("psds2", 10)  # the peer needs a minute for it, and PSDS1 shows the same growth
} | {"tuning": tuning}
