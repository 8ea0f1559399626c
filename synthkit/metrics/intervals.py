"""95% intervals, by resampling whatever the test set has independent copies of.

Each resample draws n - 1 of n units and scales them by n / (n - 1) (Rao and Wu, 1988). Drawing n would make
intervals too narrow just where it matters, for a class that rests on two or three recordings.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from synthkit.errors import SynthkitError, check_choice
from synthkit.metrics.spans import Floats, Integers, class_numbers, require_type

AudioKind = Literal["real", "synthetic", "unstated"]
Json = dict[str, Any]
RESAMPLES = 1000
MAX_RESAMPLES = 100_000


@dataclass(frozen=True, slots=True)
class Provenance:
    """Where the test audio came from. The intervals resample the most independent unit that it gives.

    With neither `recordings` nor `sources`, clips are resampled. With `recordings`, each recording is resampled
    together with all its clips. With `sources`, each class's source recordings are resampled: a class in a clip
    gets the mean weight of its sources, and false alarms of absent classes go with the clip.

    The intervals are percentile intervals with a fixed seed. Each resample draws n - 1 of n units and rescales
    them, which keeps the variance right for small n. For PSDS, the hours that turn counts into rates stay those of
    the whole set.

    Args:
        audio: "real", "synthetic" or "unstated". It only marks the result.
        recordings: For each clip, the recording that it was cut from.
        sources: For each synthetic clip and each class in it, the recordings that its events were taken from.

    Example:
        >>> events = {"a": [sk.Event("dog", 0, 1)], "b": [sk.Event("dog", 2, 3)]}
        >>> one_night = sk.metrics.Provenance("real", recordings={"a": "night", "b": "night"})
        >>> sk.metrics.evaluate(events, events, provenance=one_night)["classes"]["dog"]
        {'events': 2, 'clips': 2, 'recordings': 1}
    """

    audio: AudioKind = "unstated"
    recordings: Mapping[str, str] = field(default_factory=dict)
    sources: Mapping[str, Mapping[str, Collection[str]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_type(Mapping, recordings=self.recordings, sources=self.sources)
        check_choice("kind of audio", self.audio, AudioKind)


UNSTATED = Provenance()


def sources_by_class(uses: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    """One clip's entry in `Provenance.sources`, from the class and the recording of each of its events."""
    sources: dict[str, set[str]] = {}
    for label, recording in uses:
        sources.setdefault(label, set()).add(recording)
    return sources


class Resampler:
    """Gives each (clip, class) a cell, and each cell a weight in every resample.

    Clips of one recording share a cell. A (clip, class) with known sources has a cell of its own, which
    weighs the mean of its sources' weights; sources are resampled within their class.
    """

    def __init__(
        self,
        names: Sequence[str],
        classes: Sequence[str],
        provenance: Provenance,
        resamples: int,
        seed: int = 0,
    ) -> None:
        if not (isinstance(resamples, int | np.integer) and 0 <= resamples <= MAX_RESAMPLES):
            raise SynthkitError(f"resamples is {resamples!r}; it must be from 0 to {MAX_RESAMPLES:,}")
        self.resamples, self._seed, self._classes = resamples, seed, len(classes)
        recordings = [provenance.recordings.get(name, name) for name in names]
        self._recording = np.unique(recordings, return_inverse=True)[1]
        self.recordings = int(self._recording.max()) + 1
        uses = [
            (clip, label, source)
            for clip, name in enumerate(names)
            for label, sources in provenance.sources.get(name, {}).items()
            for source in sorted(set(sources))
        ]
        clip = np.array([use[0] for use in uses], np.int64)
        label = class_numbers([use[1] for use in uses], classes)
        source = np.unique([use[2] for use in uses], return_inverse=True)[1]
        units, self._use_unit = np.unique(label * len(uses) + source, return_inverse=True)
        self._keys, self._use_cell, self._cell_uses = np.unique(
            clip * len(classes) + label, return_inverse=True, return_counts=True
        )
        self.sources = np.bincount(units // max(len(uses), 1), minlength=len(classes))
        self.unit = "recordings" if uses or provenance.recordings else "clips"
        self.whole = np.ones(self.recordings + len(self._keys))
        """The weights of the test set as it is."""

    def cells(self, clip: Integers, label: Integers | int) -> Integers:
        keys = clip * self._classes + label
        own_cell = self.recordings + np.searchsorted(self._keys, keys)
        return np.where(np.isin(keys, self._keys), own_cell, self._recording[clip])

    def independent(self, clip: Integers, label: Integers) -> Integers:
        """How many units each class rests on, given where its references are."""
        labels = np.unique(self._recording[clip] * self._classes + label) % self._classes
        return np.where(self.sources > 0, self.sources, np.bincount(labels, minlength=self._classes))

    def replicate(self, measure: Callable[[Floats], Floats]) -> Floats:
        """Stack a measure of the cells' weights: first of the whole set, then of each resample."""
        sizes = np.concatenate(([self.recordings], self.sources[self.sources > 0]))
        draws = np.maximum(sizes - 1, 1)
        low, width = np.repeat(sizes.cumsum() - sizes, draws), np.repeat(sizes, draws)
        scale = np.repeat(sizes / draws, sizes)
        rng = np.random.default_rng(self._seed)
        values = [measure(self.whole)]
        for _ in range(self.resamples if sizes.max() > 1 else 0):
            picks = low + (rng.random(len(low)) * width).astype(np.int64)
            weights = np.bincount(picks, minlength=len(scale)) * scale
            own = np.bincount(self._use_cell, weights[self.recordings + self._use_unit]) / self._cell_uses
            values.append(measure(np.concatenate((weights[: self.recordings], own))))
        return np.array(values)


def number(value: float | Floats) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None


def interval(replicates: Floats, units: int) -> list[float] | None:
    """From a column of `Resampler.replicate`. One unit says nothing about the next, so it has no interval."""
    resampled = replicates[1:][np.isfinite(replicates[1:])]
    if units < 2 or not len(resampled):
        return None
    low, high = np.quantile(resampled, [0.025, 0.975])
    return [float(min(low, replicates[0])), float(max(high, replicates[0]))]


def estimate(replicates: Floats, units: int) -> Json:
    return {"value": number(replicates[0]), "interval": interval(replicates, units)}
