"""Audio files, tables, label files and JAMS.

To read another format of label files, subclass `LabelFormat` and `register` it.
"""

from synthkit.formats.directions import direction_lines
from synthkit.formats.labels import events_within, label_lines, read_labels
from synthkit.formats.labels.kinds import LabelFile, LabelFormat, NotLabelsError, register
from synthkit.formats.labels.rows import Annotation

__all__ = [
    "Annotation",
    "LabelFile",
    "LabelFormat",
    "NotLabelsError",
    "direction_lines",
    "events_within",
    "label_lines",
    "read_labels",
    "register",
]
