"""What a person said about detections: the log in a review's folder, and what is known from it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import orjson
from pydantic import TypeAdapter

from synthkit.clip import Event, merge_overlaps
from synthkit.errors import SynthkitError, check_format_version
from synthkit.plan import Seconds
from synthkit.runtime.files import read_json, taking_apart

MARKER, LOG = "review.json", "answers.jsonl"
FORMAT_VERSION = 1
Verdict = Literal["yes", "no", "unsure"]


@dataclass(frozen=True, slots=True)
class Question:
    """A candidate, as it was shown."""

    label: str
    onset: Seconds
    offset: Seconds
    score: float


@dataclass(frozen=True, slots=True)
class Answer:
    """Whether `label` sounds in a span. It may differ from the question, and a missed event has none."""

    recording: str
    verdict: Verdict
    label: str
    onset: Seconds
    offset: Seconds
    question: Question | None = None
    model: str = ""
    """The fingerprint of the model that asked."""
    also_absent: tuple[str, ...] = ()
    """Further classes that do not sound in the span. They are named, since a later model may know more."""

    def __post_init__(self) -> None:
        self.spans()  # An event refuses impossible times.

    def spans(self, also_absent: bool = True) -> list[tuple[Verdict, Event]]:
        """All that it says. To name another class is also to say no to the question."""
        said: list[tuple[Verdict, Event]] = [(self.verdict, Event(self.label, self.onset, self.offset))]
        if (asked := self.question) and asked.label != self.label:
            said.append(("no", Event(asked.label, asked.onset, asked.offset)))
        others = self.also_absent if also_absent else ()
        return said + [("no", Event(label, self.onset, self.offset)) for label in others]


_ANSWER = TypeAdapter(Answer)


class Knowledge(NamedTuple):
    """Of one recording. Each event speaks of its own class only."""

    present: list[Event]
    absent: list[Event]
    unsure: list[Event]

    @classmethod
    def of(cls, answers: Iterable[Answer]) -> "Knowledge":
        """Of two answers to one question, the later counts."""
        latest = {
            (asked.label, asked.onset, asked.offset) if (asked := each.question) else each: each
            for each in answers
        }
        said = [span for each in latest.values() for span in each.spans()]
        kinds = ("yes", "no", "unsure")
        return cls(*(merge_overlaps(event for verdict, event in said if verdict == kind) for kind in kinds))


class AnswerLog:
    """A file that only grows. Each line is an answer, or takes back the answer on an earlier line."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / LOG
        self.answers: dict[int, Answer] = {}
        """Those that stand, by their line."""
        self.by_recording: dict[str, dict[int, Answer]] = {}
        *lines, rest = (self.path.read_bytes() if self.path.exists() else b"").split(b"\n")
        # A line that a crash cut short was never confirmed to the page. A whole one has only lost its break.
        with suppress(orjson.JSONDecodeError):
            lines += [rest] * bool(orjson.loads(rest))
        self._lines = self._bytes = 0
        for line in lines:
            with taking_apart(Path(f"{self.path}:{self._lines + 1}"), "an answer"):
                self._take(line + b"\n")

    def _take(self, line: bytes) -> None:
        data, number = orjson.loads(line) if line.strip() else {"undo": 0}, self._lines + 1
        if "undo" not in data:
            self.answers[number] = answer = _ANSWER.validate_python(data)
            self.by_recording.setdefault(answer.recording, {})[number] = answer
        elif undone := self.answers.pop(data["undo"], None):
            del self.by_recording[undone.recording][data["undo"]]
        self._lines, self._bytes = number, self._bytes + len(line)

    def _append(self, data: object) -> None:
        line = orjson.dumps(data, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)
        with self.path.open("ab") as file:
            file.truncate(max(self._bytes - 1, 0))
            file.write(b"\n" * bool(self._bytes) + line)
            file.flush()
            os.fsync(file.fileno())
        self._take(line)

    def add(self, answer: Answer) -> None:
        """It is on the disk when this returns."""
        self._append(answer)

    def undo(self, number: int) -> None:
        self._append({"undo": number})

    def knowledge(self, recording: str) -> Knowledge:
        return Knowledge.of(self.by_recording.get(recording, {}).values())


def read_marker(folder: Path) -> dict[str, tuple[Path, int]]:
    """The path and the size in bytes of each recording that a review has been given."""
    if not (file := folder / MARKER).is_file():
        raise SynthkitError(f"{folder}: not the folder of a review, which has a {MARKER}")
    marker = read_json(file)
    with taking_apart(file, "a review"):
        check_format_version(file, marker["format_version"], FORMAT_VERSION)
        return {name: (Path(path), size) for name, (path, size) in marker["recordings"].items()}


def read_reviews(folders: Iterable[Path]) -> dict[Path, Knowledge]:
    """By the path of each recording that has an answer."""
    answers: dict[Path, list[Answer]] = {}
    for folder in folders:
        places = read_marker(folder)
        for answer in AnswerLog(folder).answers.values():
            path, size = places.get(answer.recording, (Path(answer.recording), -1))
            if path not in answers and not (path.is_file() and path.stat().st_size == size):
                raise SynthkitError(
                    f"{folder}: has answers about {path}, which is missing or has changed. If it was moved, run "
                    "`synthkit review` on its new place with the same -o and `--budget 0`"
                )
            answers.setdefault(path, []).append(answer)
    return {path: Knowledge.of(own) for path, own in sorted(answers.items())}
