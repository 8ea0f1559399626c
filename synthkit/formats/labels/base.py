"""What a format of label files is."""

from synthkit.errors import SynthkitError


class NotLabelsError(SynthkitError):
    """A table about recordings, with neither times nor classes, or a folder with no label file."""
