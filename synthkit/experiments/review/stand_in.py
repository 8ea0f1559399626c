"""Label files that answer in a person's place."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from synthkit.datasets.answers import Question
from synthkit.experiments.review.session import Reply, Session
from synthkit.formats.columns import ColumnChoice
from synthkit.formats.labels import POINT, Annotation, match_recordings, read_labels
from synthkit.plan import Seconds


def labels_for(path: Path, names: Sequence[str], columns: ColumnChoice) -> dict[str, list[Annotation]]:
    """By recording. One that the labels never name is left out, since nothing is known of it."""
    labels = read_labels(path, columns=columns)
    if len(names) == len(labels) == 1 and not any(row.file for rows in labels.values() for row in rows):
        return {names[0]: labels.popitem()[1]}
    return match_recordings(labels, names, path)


def _overlap(row: Annotation, onset: Seconds, offset: Seconds) -> Seconds:
    return min(max(row.offset, row.onset + POINT), offset) - max(row.onset, onset)


def reply(
    question: Question, passage: tuple[Seconds, Seconds], labels: Sequence[Annotation], classes: Sequence[str]
) -> tuple[Reply, str, Seconds, Seconds]:
    """What one key and the edges can say. It adds no missed event."""
    box = question.onset, question.offset
    heard = [
        row for row in labels if _overlap(row, *passage) > 0 and (row.label in classes or not row.is_sure)
    ]
    if not heard:
        return "nothing", question.label, *passage
    touched = [row for row in heard if _overlap(row, *box) > 0]
    sure = [row for row in touched if row.is_sure]
    own = [row for row in sure if row.label == question.label]
    if not own and len(sure) < len(touched):
        return "unsure", question.label, *box
    if not sure:
        return "no", question.label, *box
    label = max(own or sure, key=lambda row: _overlap(row, *box)).label
    rows = [row for row in sure if row.label == label]
    return "yes", label, min(row.onset for row in rows), max(row.offset for row in rows)


def answer_from(labels: Mapping[str, Sequence[Annotation]], session: Session) -> None:
    while upcoming := session.upcoming(1):
        name, question = session.question(at := upcoming[0])
        session.answer(at, *reply(question, session.passage(at), labels[name], session.classes))
