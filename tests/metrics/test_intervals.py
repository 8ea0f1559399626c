import numpy as np
import pytest

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.metrics import Provenance, evaluate, psds
from testkit.metric_cases import random_case

CRY = Event("cry", 1, 3)


def two_recordings():
    """200 clips, of which the system gets those from one recording right."""
    references = {f"{recording}{index}": [CRY] for recording in "xy" for index in range(100)}
    return references, {name: events for name, events in references.items() if name[0] == "x"}


def test_clips_give_the_binomial_interval():
    result = evaluate(*two_recordings())
    spread = 1.96 * np.sqrt(0.25 / 200)
    assert result["event"]["intervals"]["recall"] == pytest.approx([0.5 - spread, 0.5 + spread], abs=0.012)
    assert result["classes"]["cry"] == {"events": 200, "clips": 200, "recordings": None}
    assert (result["audio"], result["resampling"]["unit"]) == ("unstated", "clips")


@pytest.mark.parametrize("audio", ["real", "synthetic"])
def test_many_clips_of_two_recordings_prove_little(audio):
    references, estimates = two_recordings()
    if audio == "real":
        provenance = Provenance(audio, recordings={name: name[0] for name in references})
    else:
        provenance = Provenance(audio, sources={name: {"cry": [name[0]]} for name in references})
    result = evaluate(references, estimates, provenance=provenance)
    assert (result["audio"], result["classes"]["cry"]["recordings"]) == (audio, 2)
    assert result["event"]["recall"] == 0.5
    assert result["event"]["intervals"]["recall"] == [0, 1]
    assert result["segment"]["per_class"]["cry"]["intervals"]["f1"] == [0, 1]


def test_a_class_with_one_recording_has_no_interval():
    references, estimates = two_recordings()
    provenance = Provenance("synthetic", sources={name: {"cry": ["only"]} for name in references})
    result = evaluate(references, estimates, provenance=provenance)["event"]
    assert result["per_class"]["cry"]["intervals"]["f1"] is None
    assert result["intervals"]["f1"] is None


def test_intervals_cover_the_truth_when_recordings_differ():
    rng = np.random.default_rng(0)
    references = {f"{recording}-{clip}": [CRY] for recording in range(15) for clip in range(10)}
    known = Provenance(recordings={name: name.split("-")[0] for name in references})
    covered = {"recordings": 0, "clips": 0}
    for _ in range(100):
        found = rng.random(150) < np.repeat(rng.beta(0.5, 0.5, 15), 10)
        estimates = {name: [CRY] for name, hit in zip(references, found, strict=True) if hit}
        for provenance in known, Provenance():
            result = evaluate(references, estimates, provenance=provenance, resamples=150)
            low, high = result["event"]["intervals"]["recall"]
            covered[result["resampling"]["unit"]] += low <= 0.5 <= high
    assert covered["recordings"] >= 88
    assert covered["clips"] < 75


def test_the_psds_interval_is_as_wide_as_psds_varies_between_test_sets():
    cases = [random_case(seed, clips=60, hop=0.128) for seed in range(30)]
    spread = np.std([psds(case.references, case.scores)["value"] for case in cases], ddof=1)
    widths = [np.ptp(psds(case.references, case.scores, resamples=200)["interval"]) for case in cases[:5]]
    assert np.mean(widths) == pytest.approx(2 * 1.96 * spread, rel=0.35)


def test_provenance_must_cover_the_clips():
    with pytest.raises(SynthkitError, match="'a', which the recordings lack"):
        evaluate({"a": [CRY]}, {}, provenance=Provenance(recordings={"a.wav": "x"}))
    with pytest.raises(SynthkitError, match="'a', which the sources lack"):
        evaluate({"a": [CRY]}, {}, provenance=Provenance(sources={"a.wav": {"cry": ["x"]}}))
    with pytest.raises(SynthkitError, match="did you mean 'synthetic'"):
        Provenance("synthetc")
