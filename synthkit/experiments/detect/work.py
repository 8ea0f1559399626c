"""Detecting in many recordings: in bundles, on several cores, and past those that cannot be read."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from synthkit.clip import Event
from synthkit.experiments.detect.results import RecordingResult
from synthkit.formats.audio import UnusableAudioError, audio_info
from synthkit.formats.labels.writing import detection_data
from synthkit.formats.scores import write_scores
from synthkit.models.detector import Detector, EncoderFactory
from synthkit.models.inference import AudioReader, Detection, detect_each, device_named, torch_threads
from synthkit.models.store import load_model
from synthkit.plan import Band, Seconds
from synthkit.recipe.presets import FRONTENDS
from synthkit.runtime.progress import progress_bar
from synthkit.runtime.workers import in_parallel, worker_count

Outcome = tuple[str, RecordingResult | str]
"""A recording's name, with its result or with why it cannot be read."""

_OPENING: Seconds = 3
"""A file costs about as much as so many more seconds of audio."""
_BUNDLE: Seconds = 600
_WORTH_A_PROCESS: Seconds = 4000
"""So much audio takes about as long as loading PyTorch in another process."""


class Task(NamedTuple):
    name: str
    path: Path
    scores: Path | None
    """Where its frame scores go."""
    duration: Seconds = 0.0


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know, but for its recordings."""

    model: Path
    module: EncoderFactory | str | None
    device: str
    threshold: float | None
    with_bands: bool

    def load(self) -> Detector:
        detector = load_model(self.model, self.module).to(device_named(self.device))
        for name, own in detector.postprocessing.items() if self.threshold is not None else ():
            detector.postprocessing[name] = own.model_copy(update={"threshold": self.threshold})
        return detector


def bundled(tasks: Sequence[Task]) -> tuple[list[list[Task]], dict[str, str]]:
    """In bundles, and with their durations. Also the cause for each one whose header cannot be read."""
    bundles: list[list[Task]] = []
    failures, in_bundle = {}, 0.0
    for task in tasks:
        try:
            duration = audio_info(task.path).duration
        except UnusableAudioError as error:
            failures[task.name] = str(error)
            continue
        if not bundles or in_bundle >= _BUNDLE:
            bundles.append([])
            in_bundle = 0.0
        bundles[-1].append(task._replace(duration=duration))
        in_bundle += duration + _OPENING
    return bundles, failures


def processes_for(detector: Detector, bundles: Sequence[Sequence[Task]], jobs: int | None) -> int:
    worth = math.ceil(sum(task.duration + _OPENING for each in bundles for task in each) / _WORTH_A_PROCESS)
    # One process keeps a GPU busy, and each further one would need its own copy of the model there.
    return min(worker_count(jobs), len(bundles), jobs or (1 if detector.head.weight.is_cuda else worth))


def outcomes(
    job: Job, detector: Detector, tasks: Sequence[Task], jobs: int | None, progress: bool
) -> Iterator[list[Outcome]]:
    """Those of one bundle at a time. Recordings keep their order, but for those whose header cannot be read."""
    bundles, failures = bundled(tasks)
    for failure in failures.items():
        yield [failure]
    cores, workers = worker_count(jobs), processes_for(detector, bundles, jobs)
    total = sum(task.duration for each in bundles for task in each)
    with progress_bar("Seconds scored", total, progress) as advance:
        if workers <= 1:
            with torch_threads(cores):
                yield from (_detect(job, detector, bundle, advance) for bundle in bundles)
            return
        frontend = FRONTENDS.named(detector.config.features.kind)
        work = partial(_in_worker, job, secrets.token_hex(), frontend, cores // workers)
        for bundle, found in zip(bundles, in_parallel(work, bundles, workers), strict=True):
            advance(sum(task.duration for task in bundle))
            yield found


_loaded: dict[str, Detector] = {}
"""A worker's model, by the run that it is for. Workers outlive a run."""


def _in_worker(job: Job, run: str, frontend: type, threads: int, tasks: Sequence[Task]) -> list[Outcome]:
    if run not in _loaded:
        FRONTENDS.register(frontend)  # the user's program may have defined it
        _loaded.clear()
        _loaded[run] = job.load()
    with torch_threads(threads):
        return _detect(job, _loaded[run], tasks, lambda seconds: None)


def _detect(
    job: Job, detector: Detector, tasks: Sequence[Task], advance: Callable[[Seconds], None]
) -> list[Outcome]:
    scored = 0.0

    def count(seconds: Seconds) -> None:
        nonlocal scored
        scored += seconds
        advance(seconds)

    try:
        readers = [AudioReader.of_file(task.path, detector.config, 0, task.duration) for task in tasks]
        pairs = zip(tasks, detect_each(detector, readers, count), strict=True)
        return [(task.name, _result(job, detector, task, found)) for task, found in pairs]
    except UnusableAudioError as error:
        # Recordings share batches, so the others start again.
        bad = next((task for task in tasks if task.path == error.path), None)
        if bad is None:
            raise
        advance(bad.duration - scored)
        at, failure = tasks.index(bad), (bad.name, str(error))
    before, after = (_detect(job, detector, part, advance) for part in (tasks[:at], tasks[at + 1 :]))
    return [*before, failure, *after]


def _result(job: Job, detector: Detector, task: Task, found: Detection) -> RecordingResult:
    if task.scores and found.scores:
        write_scores(task.scores, found.scores)
    events = found.events
    if job.with_bands and events:
        events = _with_bands(task, events, detector.frontend.frequency_range)
    return {"duration": found.duration, "scene": found.scene, "events": list(map(detection_data, events))}


def _with_bands(task: Task, events: list[Event], heard: Band) -> list[Event]:
    """Each band is measured against the ambience nearby. Where that fails, it is all that the model hears."""
    from synthkit.datasets.event_statistics import measure_events
    from synthkit.datasets.recordings import Recording

    info = audio_info(task.path)
    recording = Recording(task.name, task.path, info, "strong", tuple(events))
    measured = measure_events([recording], most=len(events)).events
    low, high = heard[0], max(min(heard[1], info.sample_rate / 2), heard[0] + 1)
    bands = (
        (max(each.band[0], low), min(each.band[1], high)) if each.band else (low, high) for each in measured
    )
    pairs = zip(events, bands, strict=True)
    return [replace(event, band=band if band[0] < band[1] else (low, high)) for event, band in pairs]
