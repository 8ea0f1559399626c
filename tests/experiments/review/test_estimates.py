"""The choice of candidates and the estimates of precision, on made-up scores whose truth is known."""

import numpy as np
from scipy.special import expit, logit

from synthkit.experiments.review import choosing
from synthkit.experiments.review.precision import THRESHOLDS, Sample, estimate, score_bins

FIELDS = [("recording", "i4"), ("label", "i4"), ("onset", "f8"), ("score", "f8"), ("draw", "f8")]


def candidates(count, rng):
    rows = np.zeros(count, [*FIELDS, ("vector", "f2", (16,))])
    rows["recording"], rows["draw"] = np.arange(count), rng.random(count)
    rows["score"] = expit(rng.normal(-1, 2.5, count))
    vectors = rng.normal(size=(count, 16))
    rows["vector"] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return rows


def sample_of(rows, right, answers):
    asked = choosing.spread_over_scores(rows)[:answers]
    counts = np.bincount(score_bins(rows["score"]), minlength=len(THRESHOLDS))
    return Sample(rows["score"][asked], right[asked], asked, counts, 0 * counts)


def test_the_interval_holds_the_true_precision():
    rng, truths, inside = np.random.default_rng(0), [], []
    for _ in range(60):
        rows = candidates(5000, rng)
        right = rng.random(5000) < expit(rng.uniform(-2, 1) + rng.uniform(0.7, 2) * logit(rows["score"]))
        (found,), _ = estimate([sample_of(rows, right, 80)], 0.9)
        if found["threshold"] is not None:
            above = rows["score"] > found["threshold"]
            assert found["detections"] == above.sum()
            truths.append(right[above].mean())
            inside.append(found["interval"][0] <= truths[-1] <= found["interval"][1])
    assert len(truths) >= 55 and np.mean(inside) >= 0.88 and abs(np.mean(truths) - 0.9) < 0.02


def test_no_threshold_is_given_without_evidence():
    rows = candidates(3000, rng := np.random.default_rng(0))
    samples = [sample_of(rows, rng.random(3000) < 0.5, 300), sample_of(rows, np.ones(3000, bool), 4)]
    each, overall = estimate(samples, 0.9)
    assert [found["threshold"] for found in each] == [None, None] and overall["precision"] is None


def test_answers_from_one_place_give_a_wider_interval():
    rows = candidates(3000, np.random.default_rng(0))
    apart = sample_of(rows, rows["score"] > 0.4, 80)
    (one, other), _ = estimate([apart, apart._replace(places=apart.places % 5)], 0.8)
    assert np.ptp(other["interval"]) > 1.5 * np.ptp(one["interval"])


def test_many_answers_about_one_animal_do_not_hide_behind_scattered_low_scores():
    rows = candidates(3000, np.random.default_rng(0))
    apart = sample_of(rows, rows["score"] > 0.5, 140)
    (one, other), _ = estimate([apart, apart._replace(places=np.where(apart.right, -1, apart.places))], 0.7)
    assert one["interval"][0] > 0.55 and (other["threshold"] is None or other["interval"][0] < 0.3)


def test_the_interval_holds_on_new_audio_after_training_on_the_clearest_places():
    """The audio that was trained on had the false alarms, and the rest happens to have none."""
    rows = candidates(6000, rng := np.random.default_rng(0))
    trained_on = rng.random(6000) < 0.5
    right = (rows["score"] > 0.5) & ~(trained_on & (rng.random(6000) < 0.8))
    sample = sample_of(rows[~trained_on], right[~trained_on], 80)
    near = np.bincount(score_bins(rows["score"][trained_on]), minlength=len(THRESHOLDS))
    for found in (*(both := estimate([sample._replace(near_training=near)], 0.9))[0], both[1]):
        truth = right[rows["score"] > both[0][0]["threshold"]].mean()
        assert 0.3 < found["interval"][0] < truth < 0.7 and found["near_training"] > 500


def test_memory_does_not_grow_with_the_audio():
    rng = np.random.default_rng(0)
    parts = [candidates(2000, rng) for _ in range(60)]
    kept, every = choosing.kept_in_memory(iter(parts)), np.concatenate(parts)
    assert len(kept) <= 3100
    for order in choosing.highest_first, choosing.spread_over_scores:
        assert (kept[order(kept)[:1000]] == every[order(every)[:1000]]).all()


def test_near_duplicates_come_last():
    rows = np.tile(candidates(30, np.random.default_rng(0)), 5)
    rows["recording"] = np.arange(150)
    order = list(choosing.most_instructive(rows, np.zeros(150, np.int8), []))
    assert sorted(order) == list(range(150)) and len({at % 30 for at in order[:30]}) == 30
