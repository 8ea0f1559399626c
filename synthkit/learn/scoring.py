"""The held-out sets, a model's scores on them, and where it fails: by SNR, by polyphony, and clip by clip.

Hits and false alarms are those of the `intersection` scores, event by event.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np

from synthkit.banks.listing import by_key
from synthkit.clip import Clip, Event, merge_overlaps, table_events, to_samples
from synthkit.datasets import Dataset, Soundscapes
from synthkit.datasets.leaks import recipe_recordings
from synthkit.datasets.recordings import Recording
from synthkit.datasets.soundscapes import SyntheticClips
from synthkit.errors import SettingError
from synthkit.formats.labels.rows import LIKELY
from synthkit.formats.scores import FrameScores
from synthkit.metrics import Provenance, Spans, count_intersections, evaluate, evaluate_scenes, evaluate_tags
from synthkit.metrics.counts import FALSE_ALARMS, MISSES, ratio
from synthkit.metrics.intervals import RESAMPLES, Json, Resampler, estimate, sources_by_class
from synthkit.metrics.segments import rank_segments
from synthkit.metrics.seld import SeldCriteria, has_directions, seld_scores
from synthkit.metrics.spans import Flags, Floats, Integers
from synthkit.metrics.truth import GroundTruth
from synthkit.models.detector import Detector, ModelConfig
from synthkit.models.inference import AudioReader, Detection, postprocessed, predict_frames
from synthkit.plan import Decibels, Plan, Seconds, clip_id
from synthkit.recipe import Recipe
from synthkit.runtime.progress import progress_bar

TRAIN = "train"
CROSS_VALIDATION = "cross_validation"
TRAIN_SYNTHETIC = "train_synthetic"
_VALIDATED: Seconds = 2400
"""About how much of the validate split is scored at each check during training."""
_VALIDATED_PIECE: Seconds = 60
Span = tuple[str, Recording, Seconds, Seconds]
"""A recording's name, its file, and a start and an end in it."""


@dataclass(frozen=True, slots=True)
class Labelled:
    """What is known about one clip, or one reviewed span of a recording."""

    name: str
    events: Sequence[Event]
    scene: str | None
    recording: str
    """Of a synthetic clip, that of its background, which decides its scene."""
    sources: Mapping[str, set[str]] = field(default_factory=dict)
    """For each class of a synthetic clip, the recordings that its events come from."""
    plan: Plan | None = None
    instances: Sequence[Event] = ()
    """The events before they were merged, which know their directions and their origins in the plan."""


Example = tuple[Labelled, AudioReader]


@dataclass(frozen=True)
class SyntheticSet:
    """Clips of a recipe or of a dataset, which last about `duration` each."""

    clips: SyntheticClips
    duration: Seconds
    audio: Literal["synthetic"] = "synthetic"
    weak: bool = False

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def seconds(self) -> Seconds:
        return len(self) * self.duration

    @property
    def has_events(self) -> bool:
        plans = map(self.clips.plan, range(len(self)))
        return any(event.labelling != "none" for plan in plans for event in plan.events)

    def example(self, index: int, config: ModelConfig) -> Example:
        clip, name = self.clips[index], clip_id(self.clips.split, index)
        sources = sources_by_class(self.clips.recordings(index))
        layers = self.clips.scene_plan(clip.plan).backgrounds if clip.plan else ()
        # Generated noise has no source, and is new in every clip.
        recording = next((f"{each.source.bank}/{each.source.file}" for each in layers if each.source), name)
        events = table_events(clip.events)
        known = Labelled(name, events, clip.scene, recording, sources, clip.plan, clip.events)
        return known, AudioReader.of_clip(clip, config, name)


@dataclass(frozen=True)
class RealSet:
    """Each reviewed span is scored as a clip of its own, so that unreviewed audio counts for nothing."""

    spans: list[Span]
    weak: bool
    audio: Literal["real"] = "real"

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def seconds(self) -> Seconds:
        return sum(end - start for _, _, start, end in self.spans)

    @property
    def has_events(self) -> bool:
        return any(file.events for _, file, _, _ in self.spans)

    def example(self, index: int, config: ModelConfig) -> Example:
        recording, file, start, end = self.spans[index]
        events = [event for event in file.events_in(start, end - start) if event.weight >= LIKELY]
        name = f"{recording} from {start:.3f} s"
        known = Labelled(name, merge_overlaps(events), file.scene, recording, instances=events)
        return known, AudioReader.of_file(file.path, config, start, end)


HeldOut = SyntheticSet | RealSet


def usual_duration(recipe: Recipe) -> Seconds:
    """The median length of a clip, averaged over the scenes."""
    lengths = [scene.duration or recipe.audio.duration for scene in recipe.scenes.values()]
    return fmean(length.at(0.5) for length in lengths or [recipe.audio.duration])


def synthetic_splits(recipe: Recipe, data: Path | None) -> list[str]:
    """The splits that have clips. A recipe without scenes has only its recordings."""
    counts = Dataset(data).splits if data else recipe.splits if recipe.scenes else {}
    return [split for split, count in counts.items() if count]


def held_out_sets(recipe: Recipe, classes: Sequence[str], data: Path | None = None) -> dict[str, HeldOut]:
    """Every split but train, real recordings first.

    Real recordings with strong labels take their split's name, and its clips are then `SPLIT_synthetic`.
    Those with weak labels are `SPLIT_weak`.
    """
    found: dict[str, HeldOut] = {}

    def add(name: str, held_out: HeldOut) -> None:
        if found.setdefault(name, held_out) is not held_out:
            raise SettingError(("splits",), f"two sets of scores would be named {name!r}; rename that split")

    for split in dict.fromkeys(each.split for each in recipe.recordings.values() if each.split != TRAIN):
        spans: dict[str, list[Span]] = {"strong": [], "weak": []}
        for name, recordings in recipe_recordings(recipe, split).items():
            if recordings.settings.supervision == "none":
                raise SettingError(("recordings", name), f"recordings in the split {split!r} need `labels`")
            recordings.check_classes(classes)
            for file in recordings.files:
                spans[file.supervision] += [(f"{name}/{file.name}", file, *span) for span in file.reviewed]
        for kind, name in ("strong", split), ("weak", f"{split}_weak"):
            if spans[kind]:
                add(name, RealSet(spans[kind], weak=kind == "weak"))
    for split in synthetic_splits(recipe, data):
        if split != TRAIN:
            clips = Soundscapes(recipe, split) if data is None else Dataset(data).split(split)
            name = f"{split}_synthetic" if split in found else split
            add(name, SyntheticSet(clips, usual_duration(recipe)))
    return found


@dataclass(frozen=True)
class Predictions:
    """Labels and predictions, clip by clip."""

    labels: list[Labelled]
    predictions: list[Detection]

    def provenance(self, audio: Literal["real", "synthetic"]) -> Provenance:
        if audio == "real":
            return Provenance(audio, recordings={known.name: known.recording for known in self.labels})
        return Provenance(audio, sources={known.name: known.sources for known in self.labels})

    @property
    def scores(self) -> list[FrameScores]:
        return [each.scores for each in self.predictions if each.scores is not None]

    @property
    def scenes(self) -> list[tuple[Labelled, str | None]]:
        """The clips whose scene is known, each with the model's vote."""
        pairs = zip(self.labels, self.predictions, strict=True)
        return [(known, found.scene) for known, found in pairs if known.scene]


def predict(model: Detector, held_out: HeldOut, title: str = "", progress: bool = False) -> Predictions:
    with progress_bar(title, len(held_out), progress) as advance:
        return _predictions(model, (held_out.example(i, model.config) for i in range(len(held_out))), advance)


def _predictions(model: Detector, examples: Iterable[Example], advance: Callable[[int], None]) -> Predictions:
    labels = []

    def readers() -> Iterator[AudioReader]:
        for known, reader in examples:
            labels.append(known)
            yield reader
            advance(1)

    return Predictions(labels, list(predict_frames(model, readers())))


def thinned(spans: list[Span], seconds: Seconds) -> list[Span]:
    """Evenly spread pieces that last about so long in all. Where events are rare, those with one get up to half."""
    if (total := sum(end - start for _, _, start, end in spans)) <= seconds:
        return spans
    pieces: list[Span] = []
    for name, file, start, end in spans:
        edges = np.linspace(start, end, math.ceil((end - start) / _VALIDATED_PIECE) + 1).tolist()
        pieces += [(name, file, *piece) for piece in pairwise(edges)]
    kinds = by_key((bool(piece[1].events_in(piece[2], piece[3] - piece[2])), piece) for piece in pieces)
    count, eventful = max(round(len(pieces) * seconds / total), 1), len(kinds.get(True, ()))
    taken = min(max(math.ceil(count / 2), count * eventful // len(pieces)), eventful)
    counts = {True: taken, False: min(count - taken, len(pieces) - eventful)}
    return [own[at * len(own) // counts[kind]] for kind, own in kinds.items() for at in range(counts[kind])]


def validation_examples(held_out: HeldOut, config: ModelConfig) -> list[Example]:
    """An evenly spread part of a set, small enough to score often."""
    seconds = _VALIDATED / config.channels if config.array else _VALIDATED
    if isinstance(held_out, RealSet):
        held_out = replace(held_out, spans=thinned(held_out.spans, seconds))
        return [held_out.example(number, config) for number in range(len(held_out))]
    count = min(max(round(len(held_out) * seconds / held_out.seconds), 1), len(held_out))
    return [held_out.example(number * len(held_out) // count, config) for number in range(count)]


def validation_metric(model: Detector, examples: Iterable[Example]) -> float:
    """What checkpoints are compared by: segment mAP, scene accuracy or their mean. It needs no threshold."""
    predicted, parts = _predictions(model, examples, lambda _: None), []
    if model.config.classes:
        references = {known.name: known.events for known in predicted.labels}
        scores = dict(zip(references, predicted.scores, strict=True))
        ranked = rank_segments(GroundTruth.for_scores(references, scores, None), scores, 1.0)
        parts.append(ranked["average_precision"]["value"] or 0.0)
    if model.config.scenes and predicted.scenes:
        parts.append(np.mean([known.scene == found for known, found in predicted.scenes]))
    return float(np.mean(parts)) if parts else 0.0


def score(model: Detector, held_out: HeldOut, predicted: Predictions) -> Json:
    """The result of `synthkit.metrics.evaluate`, or of `evaluate_tags` for weak labels, plus `scenes`."""
    labels, classes = predicted.labels, model.config.classes
    names, provenance = [known.name for known in labels], predicted.provenance(held_out.audio)
    result: Mapping[str, Any] = {"audio": held_out.audio, "clips": len(labels)}
    if classes:
        found = postprocessed(model, predicted.predictions)
        scores = [each.scores for each in found if each.scores]
        if held_out.weak:
            # Shifted so that each class's own threshold falls on 0.5; the ranking stays as it is.
            shifts = np.array([0.5 - model.postprocessing[name].threshold for name in classes])
            peaks = [dict(zip(classes, each.values.max(axis=0) + shifts, strict=True)) for each in scores]
            tags = {known.name: [event.label for event in known.events] for known in labels}
            result = evaluate_tags(tags, dict(zip(names, peaks, strict=True)), provenance=provenance)
        else:
            estimates = {name: each.events for name, each in zip(names, found, strict=True)}
            durations = {name: each.duration for name, each in zip(names, found, strict=True)}
            result = evaluate(
                {known.name: known.events for known in labels},
                estimates,
                durations,
                # Audio with no event shows false alarms, but it has no PSDS.
                scores=dict(zip(names, scores, strict=True)) if any(k.events for k in labels) else None,
                classes=classes,
                provenance=provenance,
                seld=None,
            )
            sources = {known.name: known.instances for known in labels}
            if model.config.array and has_directions(sources, estimates):
                truth = GroundTruth(sources, durations, classes, provenance, RESAMPLES)
                seld = seld_scores(
                    truth, sources, estimates, SeldCriteria(front_only=model.config.array == "stereo")
                )
                result = {**result, "seld": seld, "notes": [*dict.fromkeys(result["notes"] + truth.notes)]}
    if model.config.scenes and predicted.scenes:
        scenes = evaluate_scenes(
            {known.name: known.scene or "" for known, _ in predicted.scenes},
            {known.name: vote for known, vote in predicted.scenes},
            provenance=Provenance(held_out.audio, {known.name: known.recording for known in labels}),
        )
        return {**result, "scenes": scenes}
    return dict(result)


OUTCOMES = "outcomes.json"
_WORST_CLIPS = 6
_EXCERPT: Seconds = 30
"""A longer clip is judged by its worst stretch of this length, so that length alone does not make it worst."""
_LEAD_IN: Seconds = 1
_SNR_STEP: Decibels = 3
_MOST_SNR_BINS = 12
_ROUNDING: Seconds = 1e-6
Judged = list[tuple[Event, bool]]
"""Events, each with whether it is a miss or a false alarm."""


def outcomes(
    labels: list[Labelled], found: list[Detection], classes: list[str], provenance: Provenance
) -> Json:
    """Recall by SNR and by polyphony, and the worst clips."""
    reference = Spans.of((known.events for known in labels), classes).merged()
    detected = Spans.of((each.events for each in found), classes).merged()
    table = count_intersections(reference, detected).table
    missed, false = table[: len(reference), MISSES] > 0, table[len(reference) :, FALSE_ALARMS] > 0
    references, detections = (spans.events(len(labels), classes) for spans in (reference, detected))
    references = [_with_origins(events, known) for events, known in zip(references, labels, strict=True)]
    snr = np.array([_snr(e, known) for events, known in zip(references, labels, strict=True) for e in events])
    polyphony = np.array([most for events in references for most in _polyphonies(events)], float)
    finite = snr[np.isfinite(snr)]
    steps = math.ceil(np.ptp(finite) / _SNR_STEP / _MOST_SNR_BINS) if len(finite) else 1
    snr_bins = np.floor(snr / (_SNR_STEP * max(steps, 1)))
    resampler = Resampler([known.name for known in labels], classes, provenance, RESAMPLES)

    is_miss, is_false = iter(missed.tolist()), iter(false.tolist())
    excerpts = [
        _worst_excerpt([(e, next(is_miss)) for e in true], [(e, next(is_false)) for e in own], each.duration)
        for true, own, each in zip(references, detections, found, strict=True)
    ]
    worst = sorted(enumerate(excerpts), key=lambda pair: (-pair[1]["errors"], -pair[1]["seconds"]))
    return {
        "recall_by_snr": _recall_by(snr, snr_bins, ~missed, reference, resampler),
        "recall_by_polyphony": _recall_by(polyphony, polyphony, ~missed, reference, resampler),
        "worst": [
            {"index": index, "name": labels[index].name, **excerpt}
            for index, excerpt in worst[:_WORST_CLIPS]
            if excerpt["errors"]
        ],
    }


def excerpt_of(held_out: HeldOut, config: ModelConfig, worst: Json) -> Clip:
    """The audio of one entry of `worst`, as the model got it."""
    known, reader = held_out.example(worst["index"], config)
    first, end = (to_samples(worst[edge], config.sample_rate) for edge in ("start", "end"))
    audio = reader.read(first, max(end - first, 1))
    return Clip(audio, config.sample_rate, scene=known.scene, plan=known.plan, array=config.array)


def _snr(event: Event, known: Labelled) -> Decibels:
    """NaN in a recording, without a background, and for an event of a clip that was mixed in."""
    if known.plan is None or event.origin is None or event.origin >= len(known.plan.events):
        return math.nan
    snr = known.plan.snr(known.plan.events[event.origin])
    return math.nan if snr is None else snr


def _with_origins(merged: list[Event], known: Labelled) -> list[Event]:
    """Where sounds of one class overlap, their one reference is attributed to the loudest."""
    start = attrgetter("label", "onset")
    parts = sorted((each for each in known.instances if not math.isnan(_snr(each, known))), key=start)
    traced = []
    for event in merged:
        first, end = (bisect_left(parts, (event.label, at), key=start) for at in (event.onset, event.offset))
        loudest = max(parts[first:end], key=lambda part: _snr(part, known), default=event)
        traced.append(replace(event, origin=loudest.origin))
    return traced


def _polyphonies(events: list[Event]) -> list[int]:
    """For each, the most references at one time while it lasts, counting itself."""
    onsets, offsets = sorted(e.onset for e in events), sorted(e.offset - _ROUNDING for e in events)
    sounding = [bisect_right(onsets, time) - bisect_right(offsets, time) for time in onsets]
    return [
        max([1, *sounding[bisect_left(onsets, event.onset) : bisect_left(onsets, event.offset - _ROUNDING)]])
        for event in events
    ]


def _recall_by(
    values: Floats, bins: Floats, hit: Flags, reference: Spans, resampler: Resampler
) -> list[Json]:
    """A row for each bin, `at` the mean of its values. Events whose value is NaN take no part."""
    known = np.isfinite(values)
    if not known.any():
        return []
    spans, hit = reference.take(known), hit[known]
    numbers: Integers = np.unique(bins[known], return_inverse=True)[1]
    cells = resampler.cells(spans.clip, spans.label)

    def recalls(weights: Floats) -> Floats:
        return ratio(np.bincount(numbers, weights[cells] * hit), np.bincount(numbers, weights[cells]))

    rows = []
    for number, replicates in enumerate(resampler.replicate(recalls).T):
        own = numbers == number
        independent = resampler.independent(spans.clip[own], spans.label[own])[spans.label[own]].max()
        units = min(int(independent), len(np.unique(cells[own])))
        row = {"at": float(values[known][own].mean()), "events": int(own.sum())}
        rows.append(row | estimate(replicates, units))
    return rows


def _worst_excerpt(references: Judged, detections: Judged, duration: Seconds) -> Json:
    onsets = sorted(event.onset for event, wrong in references + detections if wrong)
    starts = [max(min(onset - _LEAD_IN, duration - _EXCERPT), 0.0) for onset in onsets] or [0.0]
    start = max(starts, key=lambda at: bisect_left(onsets, at + _EXCERPT) - bisect_left(onsets, at))
    end = min(start + _EXCERPT, duration)
    shown = {
        side: [(event, wrong) for event, wrong in judged if event.onset < end and event.offset > start]
        for side, judged in (("references", references), ("detections", detections))
    }
    errors = [event for side in shown.values() for event, wrong in side if wrong]
    seconds = sum(min(event.offset, end) - max(event.onset, start) for event in errors)
    stored = {side: [(event.to_data(), wrong) for event, wrong in judged] for side, judged in shown.items()}
    return {"start": start, "end": end, "errors": len(errors), "seconds": seconds, **stored}
