"""Accuracy and confusion of one scene label per clip."""

from collections.abc import Mapping

import numpy as np

from synthkit.clip import Event
from synthkit.metrics.counts import class_mean, ratio
from synthkit.metrics.intervals import RESAMPLES, UNSTATED, Json, Provenance, estimate
from synthkit.metrics.spans import Floats, class_numbers
from synthkit.metrics.truth import GroundTruth, require_names


def evaluate_scenes(
    references: Mapping[str, str],
    estimates: Mapping[str, str | None],
    *,
    provenance: Provenance = UNSTATED,
    resamples: int = RESAMPLES,
) -> Json:
    """A clip with no estimate, or None for a tied vote, is wrong and counts as `undecided`.

    `confusion[true][estimated]` is a number of clips. Give each clip's background as its recording.
    """
    require_names(estimates, "estimates", references, "references")
    scenes = sorted({*references.values(), *(scene for scene in estimates.values() if scene is not None)})
    events = {name: [Event(scene, 0, 1)] for name, scene in references.items()}
    truth = GroundTruth(events, None, scenes, provenance, resamples)
    true, count = truth.spans.label, len(scenes)
    guesses = [estimates.get(name) for name in truth.names]
    guessed = np.full(len(guesses), count)
    guessed[[guess is not None for guess in guesses]] = class_numbers(
        (guess for guess in guesses if guess is not None), scenes
    )
    confusion = np.zeros((count, count + 1), np.int64)
    np.add.at(confusion, (true, guessed), 1)
    cells = truth.resampler.cells(truth.spans.clip, true)

    def right_and_all(weights: Floats) -> Floats:
        return np.array([np.bincount(true, weights[cells] * kept, count) for kept in (true == guessed, 1)])

    right, total = np.moveaxis(truth.resampler.replicate(right_and_all), 1, 0)
    return {
        "accuracy": truth.summary(ratio(right.sum(axis=1), total.sum(axis=1)), ratio(right, total)),
        "macro_accuracy": estimate(class_mean(ratio(right, total)), truth.most_independent),
        "confusion": {
            scene: dict(zip(scenes, row, strict=True))
            for scene, row in zip(scenes, confusion[:, :-1].tolist(), strict=True)
        },
        "undecided": dict(zip(scenes, confusion[:, -1].tolist(), strict=True)),
        **truth.describe(),
    }
