"""A review's folder: which recordings it is about, and the label files that follow from its answers."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from posixpath import splitext

from synthkit.clip import merge_overlaps
from synthkit.datasets.answers import FORMAT_VERSION, MARKER, AnswerLog, Knowledge, read_marker
from synthkit.errors import SynthkitError
from synthkit.experiments.detect import files_for
from synthkit.experiments.detect.results import ENDINGS
from synthkit.formats.audio import audio_info
from synthkit.formats.labels.writing import label_lines, raven_table
from synthkit.runtime.files import write_whole
from synthkit.runtime.output import OutputDir


class ReviewDir(OutputDir):
    """Any model and any recordings may follow each other in it, and nothing removes its answers."""

    noun = "review"

    def __init__(self, path: Path) -> None:
        super().__init__(path, MARKER)

    def admit(self, files: Mapping[str, Path]) -> AnswerLog:
        """Note where the recordings are, and open the answers. The folder must be locked."""
        known, log = read_marker(self.path) if self.read() else {}, AnswerLog(self.path)
        given = {name: (path.resolve(), path.stat().st_size) for name, path in files.items()}
        answered = {name: known[name] for name, own in log.by_recording.items() if own and name in known}
        names = {place: name for name, place in answered.items()}
        for name, (path, size) in given.items():
            before, size_before = answered.get(name, (path, size))
            if size != size_before or (before != path and before.exists() and not before.samefile(path)):
                raise SynthkitError(
                    f"{self.path} has answers about {name!r} as it was at {before}, and {path} is another "
                    "recording of that name; choose another folder"
                )
            if names.get((path, size), name) != name:
                raise SynthkitError(
                    f"{self.path} knows {path} as {names[path, size]!r}, and it would now be {name!r}; "
                    "name the same folder of audio as before"
                )
        files_for(answered | given, self.path / "audacity", ".txt")
        recordings = {name: (str(path), size) for name, (path, size) in (answered | given).items()}
        self.write({"generator": "synthkit", "format_version": FORMAT_VERSION, "recordings": recordings})
        self.remove_half_written()
        return log

    def write_labels(self, name: str, audio: Path, known: Knowledge) -> None:
        """One recording's confirmed events, and the spans that were reviewed, each for the class that it names."""
        band, reviewed = (
            (0.0, audio_info(audio).sample_rate / 2),
            merge_overlaps(known.present + known.absent),
        )
        boxes = (replace(event, band=band, attributes={"score": 1.0}) for event in known.present)
        for kind, ending, text in (
            ("audacity", ENDINGS["audacity"], label_lines(known.present)),
            ("raven", ENDINGS["raven"], raven_table(boxes)),
            ("reviewed", ENDINGS["audacity"], label_lines(reviewed)),
        ):
            file = self.path / kind / (splitext(name)[0] + ending)
            # An empty label file would say that the whole recording holds no target.
            if reviewed if kind == "reviewed" else known.present:
                file.parent.mkdir(parents=True, exist_ok=True)
                write_whole(file, text.encode())
            else:
                file.unlink(missing_ok=True)
