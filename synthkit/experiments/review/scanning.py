"""Finding candidates in recordings: a model's detections down to low scores, or the sounds most like an example.

Each bundle of recordings leaves a file, so that a scan resumes, and only one bundle's candidates are in memory.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthkit import __version__
from synthkit.banks.cache import entry_name
from synthkit.clip import to_samples
from synthkit.experiments.detect.journal import stamp
from synthkit.experiments.detect.work import Job, Task, bundled, processes_for
from synthkit.formats.audio import UnusableAudioError
from synthkit.formats.scores import FrameScores
from synthkit.models.descriptors import Vectors, descriptor_width, frame_descriptors, normalised
from synthkit.models.detector import Detector
from synthkit.models.inference import AudioReader, predict_frames, torch_threads
from synthkit.plan import Seconds
from synthkit.postprocessing.boxes import CLIP, OFFSET, ONSET
from synthkit.postprocessing.events import ClassScores
from synthkit.recipe.presets import FRONTENDS
from synthkit.runtime.files import writing
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import in_parallel, worker_count

Rows = NDArray[Any]
"""Candidates, with the fields of `row_type`."""

FOLDER = "candidates"
_LADDER = (1, 0.4, 0.1)
"""Shares of a class's threshold. A candidate has its edges from the highest at which it shows."""
_PIECE: Seconds = 60
_MATCHES_A_PIECE = 10


def row_type(model: Detector) -> np.dtype[Any]:
    numbers = [("recording", "i4"), ("label", "i4"), ("onset", "f8"), ("offset", "f8"), ("score", "f8")]
    return np.dtype([*numbers, ("draw", "f8"), ("vector", "f2", (descriptor_width(model),))])


class Example(NamedTuple):
    """A sound to search for."""

    vector: tuple[float, ...]
    frames: int
    label: int

    @classmethod
    def cut(
        cls, model: Detector, path: Path, onset: Seconds, offset: Seconds, label: str | None
    ) -> "Example":
        """Without a `label`, its class is the one that the model scores highest there."""
        whole, margin = AudioReader.of_file(path, model.config), model.config.window / 2
        start = max(onset - margin, 0)
        reader = AudioReader.of_file(path, model.config, start, min(offset + margin, whole.duration))
        frames = np.concatenate([values for _, values in _described(model, reader)])
        own = slice(*_frames(model, np.array([onset - start]), np.array([offset - start]))[0])
        (found,) = predict_frames(model, [reader])
        assert found.scores
        number = model.config.classes.index(label) if label else found.scores.values[own].sum(0).argmax()
        return cls(tuple(normalised(frames[own].sum(0)).tolist()), own.stop - own.start, int(number))


@dataclass(frozen=True)
class Scan:
    job: Job
    fingerprint: str
    """Of the model."""
    example: Example | None
    folder: Path

    def file(self, tasks: Sequence[Task]) -> Path:
        facts = [__version__, self.example and list(self.example), [(t.name, stamp(t.path)) for t in tasks]]
        return self.folder / FOLDER / f"{self.fingerprint}-{entry_name(facts)}.npz"

    def rows(
        self,
        model: Detector,
        files: Mapping[str, Path],
        failures: dict[str, str],
        jobs: int | None,
        bar: bool,
    ) -> Iterator[Rows]:
        """Each bundle's. `recording` counts along `files`, and `failures` gets those that cannot be read."""
        bundles, unopened = bundled([Task(name, path, None) for name, path in files.items()])
        failures |= unopened
        (self.folder / FOLDER).mkdir(exist_ok=True)
        for old in (self.folder / FOLDER).glob("*-*.npz"):
            if not old.name.startswith(self.fingerprint):
                old.unlink()
        left = [each for each in bundles if not self.file(each).exists()]
        cores, workers = worker_count(jobs), max(processes_for(model, left, jobs), 1)
        frontend = FRONTENDS.named(model.config.features.kind)
        done = (
            in_parallel(partial(_in_worker, self, frontend, cores // workers), left, workers)
            if workers > 1
            else map(partial(_write_bundle, self, model, cores), left)
        )
        total = sum(task.duration for each in left for task in each)
        with progress_bar("Seconds searched", total, bar and bool(left)) as advance:
            for seconds in done:
                advance(seconds)
        numbers = {name: number for number, name in enumerate(files)}
        for tasks in bundles:
            with np.load(self.file(tasks)) as stored:
                rows, causes = stored["rows"], stored["causes"].tolist()
            failures |= {task.name: cause for task, cause in zip(tasks, causes, strict=True) if cause}
            rows["recording"] = np.array([numbers[task.name] for task in tasks])[rows["recording"]]
            yield rows


@lru_cache(maxsize=1)
def _loaded(scan: Scan) -> Detector:
    return scan.job.load()


def _in_worker(scan: Scan, frontend: type, threads: int, tasks: Sequence[Task]) -> Seconds:
    FRONTENDS.register(frontend)  # the user's program may have defined it
    return _write_bundle(scan, _loaded(scan), threads, tasks)


def _write_bundle(scan: Scan, model: Detector, threads: int, tasks: Sequence[Task]) -> Seconds:
    causes, rows = [""] * len(tasks), np.zeros(0, row_type(model))
    while usable := [at for at, cause in enumerate(causes) if not cause]:
        readers = [AudioReader.of_file(tasks[at].path, model.config, 0, tasks[at].duration) for at in usable]
        # A short recording is then decoded once, for its scores and its descriptors.
        readers = [replace(each, read=lru_cache(maxsize=1)(each.read)) for each in readers]
        try:
            with torch_threads(threads):
                rows = _matches(model, readers, scan.example) if scan.example else _detections(model, readers)
        except UnusableAudioError as error:
            causes[next(at for at in usable if tasks[at].path == error.path)] = str(error)
        else:
            rows["recording"] = np.array(usable)[rows["recording"]]
            break
    with writing(scan.file(tasks)) as file:
        np.savez(file, rows=rows, causes=np.array(causes))
    return sum(task.duration for task in tasks)


def _described(
    model: Detector, reader: AudioReader, wanted: NDArray[np.int64] | None = None
) -> Iterator[tuple[int, Vectors]]:
    """Each piece's first frame and its descriptors. With `wanted` frames, only of the pieces that have one."""
    step, hop = max(round(min(_PIECE, 8 * model.config.window) / model.hop), 1), model.hop_samples
    samples = max(to_samples(reader.duration, model.config.sample_rate), 1)
    firsts = (
        range(0, -(-samples // hop), step) if wanted is None else np.unique(wanted // step * step).tolist()
    )
    for first in firsts:
        audio = reader.read(first * hop, max(min(step * hop, samples - first * hop), 1))
        if not np.isfinite(audio).all():
            raise UnusableAudioError(Path(reader.name), "holds NaN or infinite samples")
        yield first, frame_descriptors(model, audio)


def _frames(model: Detector, onsets: NDArray[np.float64], offsets: NDArray[np.float64]) -> NDArray[np.int64]:
    """Rows of a first frame and the one after the last."""
    first = np.floor(onsets / model.hop + 1e-6)
    return np.column_stack((first, np.maximum(np.round(offsets / model.hop), first + 1))).astype(np.int64)


def _detections(model: Detector, readers: Sequence[AudioReader]) -> Rows:
    scores = [found.scores for found in predict_frames(model, readers) if found.scores]
    parts = []
    for label in range(len(model.config.classes)):
        events = _events_at_all_thresholds(model, scores, label)
        parts.append(part := np.zeros(len(events), row_type(model)))
        part["recording"], part["onset"], part["offset"], part["score"] = events.T
        part["label"] = label
    rows = np.concatenate(parts)
    spans = _frames(model, rows["onset"], rows["offset"])
    for number, reader in enumerate(readers):
        own = np.flatnonzero(rows["recording"] == number)
        own = own[spans[own, 0].argsort()]
        for first, frames in _described(model, reader, starts := spans[own, 0]):
            here = own[slice(*starts.searchsorted([first, first + len(frames)]))]
            rows["vector"][here] = _vectors(frames, *np.minimum(spans[here] - first, len(frames)).T)
    return rows


def _vectors(frames: Vectors, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> Vectors:
    totals = np.zeros((len(frames) + 1, frames.shape[1]))
    np.cumsum(frames, axis=0, dtype=np.float64, out=totals[1:])
    return normalised((totals[stops] - totals[starts]).astype(np.float32))


def _events_at_all_thresholds(
    model: Detector, scores: Sequence[FrameScores], label: int
) -> NDArray[np.float64]:
    column, settings = ClassScores(scores, label), model.postprocessing[model.config.classes[label]]
    apart = max(each.edges[-1] for each in scores) + 1
    found = np.zeros((0, 4))
    for share in _LADDER:
        events = column.events(settings.model_copy(update={"threshold": share * settings.threshold}))
        # A lower threshold only widens and joins events, so one is new if the middle of no earlier one is in it.
        middles = np.sort(found[:, CLIP] * apart + (found[:, ONSET] + found[:, OFFSET]) / 2)
        first, last = (
            middles.searchsorted(events[:, CLIP] * apart + events[:, at]) for at in (ONSET, OFFSET)
        )
        found = np.concatenate((found, events[first == last]))
    return found


def _matches(model: Detector, readers: Sequence[AudioReader], example: Example) -> Rows:
    """The score is the similarity. Sounds that the model gives no score to are found too."""
    found, vector = [], np.array(example.vector, np.float32)
    for number, reader in enumerate(readers):
        for first, frames in _described(model, reader):
            length = min(example.frames, len(frames))
            vectors = _vectors(frames, starts := np.arange(len(frames) - length + 1), starts + length)
            similarity = vectors @ vector
            for _ in range(_MATCHES_A_PIECE):
                if similarity[at := int(similarity.argmax())] <= 0:
                    break
                onset = (first + at) * model.hop
                span = onset, min(onset + length * model.hop, reader.duration)
                found.append((number, example.label, *span, min(similarity[at], 1), 0, vectors[at]))
                similarity[max(at - length, 0) : at + length + 1] = 0
    return np.array(found, row_type(model))
