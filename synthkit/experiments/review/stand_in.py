"""Label files that answer in a person's place."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from synthkit.datasets.answers import Question, Verdict
from synthkit.experiments.review.session import Session
from synthkit.formats.columns import ColumnChoice
from synthkit.formats.labels import POINT, Annotation, match_recordings, read_labels
from synthkit.plan import Seconds


def labels_for(path: Path, names: Sequence[str], columns: ColumnChoice) -> dict[str, list[Annotation]]:
    """By recording. One that the labels never name is left out, since nothing is known of it."""
    labels = read_labels(path, columns=columns)
    if len(names) == len(labels) == 1 and not any(row.file for rows in labels.values() for row in rows):
        return {names[0]: labels.popitem()[1]}
    return match_recordings(labels, names, path)


def reply(
    question: Question, labels: Sequence[Annotation], classes: Sequence[str]
) -> tuple[Verdict, str, Seconds, Seconds]:
    """What one key and the edges can say. It adds no missed event, and says nothing of the audio around."""

    def overlap(row: Annotation) -> Seconds:
        return min(max(row.offset, row.onset + POINT), question.offset) - max(row.onset, question.onset)

    touched = [row for row in labels if overlap(row) > 0]
    sure = [row for row in touched if row.is_sure and row.label in classes]
    own = [row for row in sure if row.label == question.label]
    if not own and any(not row.is_sure for row in touched):
        return "unsure", question.label, question.onset, question.offset
    if not sure:
        return "no", question.label, question.onset, question.offset
    label = max(own or sure, key=overlap).label
    rows = [row for row in sure if row.label == label]
    return "yes", label, min(row.onset for row in rows), max(row.offset for row in rows)


def answer_from(labels: Mapping[str, Sequence[Annotation]], session: Session) -> None:
    while upcoming := session.upcoming(1):
        name, question = session.question(upcoming[0])
        session.answer(upcoming[0], *reply(question, labels[name], session.classes))
