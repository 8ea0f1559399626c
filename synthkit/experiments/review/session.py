"""One sitting: the candidates, which of them come next, and what each answer settles."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.lib.recfunctions import repack_fields
from numpy.typing import NDArray

from synthkit.banks.listing import by_key
from synthkit.clip import Event
from synthkit.datasets.answers import Answer, AnswerLog, Question, Verdict
from synthkit.distributions import random_stream
from synthkit.errors import SynthkitError, unknown
from synthkit.experiments.review import choosing
from synthkit.experiments.review.choosing import NEVER_DRAWN, NO, OPEN, UNSURE, YES
from synthkit.experiments.review.examples import Sound
from synthkit.experiments.review.folder import ReviewDir
from synthkit.experiments.review.precision import THRESHOLDS, Sample, score_bins
from synthkit.experiments.review.scanning import Rows
from synthkit.formats.audio import audio_info
from synthkit.models.detector import ModelConfig
from synthkit.plan import Seconds

Order = Literal["teach", "highest", "sample"]
Reply = Verdict | Literal["nothing"]
"""The last is a no for every class."""
_OUTCOMES = {"yes": YES, "no": NO, "unsure": UNSURE}
_SIMILAR = 10
_CONTEXT: Seconds = 4


def _covered(rows: Rows, label: int, event: Event | Question) -> NDArray[np.bool_]:
    """Which candidates of its class lie at least half within an event."""
    overlap = np.minimum(rows["offset"], event.offset) - np.maximum(rows["onset"], event.onset)
    covered: NDArray[np.bool_] = (rows["label"] == label) & (2 * overlap >= rows["offset"] - rows["onset"])
    return covered


class Session:
    """The page and the label files that stand in for a person both answer through this."""

    def __init__(
        self,
        folder: ReviewDir,
        log: AnswerLog,
        files: Mapping[str, Path],
        config: ModelConfig,
        model: str,
        labelled: Sequence[Sound] = (),
        elsewhere: Iterable[tuple[Path, Answer]] = (),
    ) -> None:
        """The model was trained on the `labelled` sounds, and on the answers `elsewhere`, in other folders."""
        self.folder, self.log, self.files, self.config, self.model = folder, log, files, config, model
        self.names, self.labelled, self.classes = list(files), labelled, (classes := config.classes)
        self.context = min(config.window, _CONTEXT)
        """The least that is shown of a recording."""
        self._numbers = {name: number for number, name in enumerate(files)}
        self._labels = {name: number for number, name in enumerate(classes)}
        self._counts = np.zeros((len(classes), 2, len(THRESHOLDS)), np.int64)
        """Of all detections: those that are new to the model, and those near audio that it was trained on."""
        own = ((files[a.recording].resolve(), a) for a in log.answers.values() if a.recording in files)
        self._earlier = [(path, answer) for path, answer in chain(own, elsewhere) if answer.model != model]
        self._first_line = max(log.answers, default=0)
        self._queue: list[int] = []
        # A kill may have come between an answer and its label files.
        self._unwritten = set(log.by_recording)
        self.write_labels()

    def begin(self, parts: Iterable[Rows], order: Order, seed: int, budget: int | None) -> None:
        """Take the candidates of a scan. There must be at least one part."""
        self.budget = budget
        self.rows = rows = choosing.kept_in_memory(self._unseen(parts, seed))
        self._of_recording = by_key(zip(rows["recording"].tolist(), range(len(rows)), strict=True))
        self._spans = repack_fields(rows[["label", "onset", "offset"]])
        self._outcomes = np.zeros(len(rows), np.int8)
        self._settle(self.log.answers.values())
        self._sample = choosing.spread_over_scores(rows)
        self._order: Iterator[int]
        if order == "teach":
            self._order = choosing.most_instructive(rows, self._outcomes, self._asked())
        else:
            self._order = iter((self._sample if order == "sample" else choosing.highest_first(rows)).tolist())

    def _unseen(self, parts: Iterable[Rows], seed: int) -> Iterator[Rows]:
        """Without the sounds that the model may have trained on. Their neighbours are asked, but never sampled."""
        trained = by_key((sound.path.resolve(), sound.event) for sound in self.labelled)
        for path, answer in self._earlier:
            trained.setdefault(path, []).extend(event for _, event in _settled_by(answer))
        for number, rows in enumerate(parts):
            rows["draw"] = random_stream("review", seed, number).random(len(rows))
            kept = np.ones(len(rows), np.bool_)
            for recording in np.unique(rows["recording"]).tolist():
                if events := trained.get(self.files[self.names[recording]].resolve()):
                    own = np.flatnonzero(rows["recording"] == recording)
                    of_file = repack_fields(rows[["label", "onset", "offset"]][own])
                    rows["draw"][own[choosing.near(of_file, events)]] = NEVER_DRAWN
                    for event in events:
                        kept[own[_covered(of_file, self._labels.get(event.label, -1), event)]] = False
            is_near = (rows["draw"] == NEVER_DRAWN).astype(np.int64)
            np.add.at(self._counts, (rows["label"], is_near, score_bins(rows["score"])), 1)
            yield rows[kept]

    def _asked(self) -> Iterator[tuple[int, int]]:
        for each in self.log.answers.values():
            if each.question and each.recording in self._numbers:
                place = choosing.places(np.array(self._numbers[each.recording]), np.array(each.onset))
                yield self._labels.get(each.question.label, -1), int(place)

    def _settle(self, answers: Iterable[Answer]) -> None:
        for name, own in by_key((answer.recording, answer) for answer in answers).items():
            candidates = np.array(self._of_recording.get(self._numbers.get(name, -1), []), np.int64)
            spans = self._spans[candidates]
            for verdict, event in chain.from_iterable(map(_settled_by, own)):
                covered = _covered(spans, self._labels.get(event.label, -1), event)
                self._outcomes[candidates[covered]] = _OUTCOMES[verdict]

    @property
    def given(self) -> int:
        """The questions that have been answered in this sitting."""
        return sum(bool(each.question) for line, each in self.log.answers.items() if line > self._first_line)

    @property
    def left(self) -> int:
        return int((self._outcomes == OPEN).sum())

    def upcoming(self, count: int) -> list[int]:
        """The next candidates, which stay the next until they are answered."""
        count = count if self.budget is None else max(min(count, self.budget - self.given), 0)
        self._queue = [at for at in dict.fromkeys(self._queue) if self._outcomes[at] == OPEN]
        further = (at for at in self._order if self._outcomes[at] == OPEN and at not in self._queue)
        self._queue += islice(further, max(count - len(self._queue), 0))
        return self._queue[:count]

    def question(self, candidate: int) -> tuple[str, Question]:
        """With its recording's name."""
        if not 0 <= candidate < len(self.rows):
            raise SynthkitError(f"there is no candidate {candidate}")
        recording, label, onset, offset, score, *_ = self.rows[candidate].item()
        return self.names[recording], Question(self.classes[label], onset, offset, score)

    def passage(self, candidate: int) -> tuple[Seconds, Seconds]:
        """What is played. A detection is often a fragment of a sound, and too short to tell what that is."""
        name, asked = self.question(candidate)
        margin = max(self.context / 4 - (asked.offset - asked.onset), 0) / 2
        return max(asked.onset - margin, 0), min(asked.offset + margin, audio_info(self.files[name]).duration)

    def answer(
        self,
        candidate: int,
        verdict: Reply,
        label: str,
        onset: Seconds,
        offset: Seconds,
        missed: bool = False,
    ) -> None:
        """A `missed` event is one in the candidate's recording, and leaves the candidate open."""
        name, question = self.question(candidate)
        if label not in self._labels:
            raise SynthkitError(unknown("class", label, self.classes))
        if verdict != "yes" and (missed or label != question.label):
            raise SynthkitError("another class and a missed event can only be confirmed")
        span = onset, min(offset, audio_info(self.files[name]).duration)
        others = tuple(each for each in self.classes if each != label and verdict == "nothing")
        said: Verdict = "no" if verdict == "nothing" else verdict
        answer = Answer(name, said, label, *span, None if missed else question, self.model, others)
        self.log.add(answer)
        self._settle([answer])
        self._unwritten.add(name)

    def undo(self, line: int) -> None:
        """Take an answer back, and ask its question next. Another tab may have done so already."""
        if answer := self.log.answers.get(line):
            self.log.undo(line)
            settled = self._outcomes != OPEN
            self._outcomes[:] = OPEN
            self._settle(self.log.answers.values())
            opened = np.flatnonzero(settled & (self._outcomes == OPEN)).tolist()
            self._queue[:0] = sorted(opened, key=lambda at: self.question(at)[1] != answer.question)
            self._unwritten.add(answer.recording)

    def bring_similar(self, candidate: int) -> None:
        """The open candidates that sound most like one come next, after that one."""
        self.question(candidate)
        order = choosing.most_similar(self.rows, candidate)
        self._queue[:0] = [candidate, *order[self._outcomes[order] == OPEN][: _SIMILAR + 1].tolist()]

    def write_labels(self) -> None:
        """Bring the label files up to date. The log has each answer already, so no answer waits for this."""
        for name in self._unwritten & self.files.keys():
            self.folder.write_labels(name, self.files[name], self.log.knowledge(name))
        self._unwritten.clear()

    @property
    def share_near_training(self) -> float:
        """Of all detections, each counted by its score."""
        new, near = (self._counts.sum(axis=0) @ THRESHOLDS).tolist()
        return float(near and near / (new + near))

    def samples(self) -> list[Sample]:
        """Each class's sample, as far as it has been answered without a gap: a chosen candidate would bias it."""
        samples = []
        for label, counts in enumerate(self._counts):
            own = self._sample[self.rows["label"][self._sample] == label]
            own = own[np.logical_and.accumulate(self._outcomes[own] != OPEN)]
            own = own[self._outcomes[own] != UNSURE]
            rows = self.rows[own]
            places = choosing.places(rows["recording"], rows["onset"])
            samples.append(Sample(rows["score"], self._outcomes[own] == YES, places, *counts))
        return samples


def _settled_by(answer: Answer) -> list[tuple[Verdict, Event]]:
    """An answer settles its question, however far its edges were moved."""
    said = answer.spans()
    if (asked := answer.question) and asked.label == answer.label:
        said.append((answer.verdict, Event(asked.label, asked.onset, asked.offset)))
    return said
