"""Events in the audio of a pipe, written as soon as they are known."""

import io
import json
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import TextIO

from synthkit.clip import Event
from synthkit.errors import SynthkitError
from synthkit.experiments.detect import check_threshold
from synthkit.experiments.detect.results import HEADERS, Format
from synthkit.experiments.detect.work import Job
from synthkit.formats.audio.pipe import AudioPipe, Encoding
from synthkit.formats.labels.writing import detection_data, label_lines, scored_row
from synthkit.models.inference import torch_threads
from synthkit.models.store import model_files
from synthkit.models.stream import Stream
from synthkit.runtime.output import check_output_files


@contextmanager
def _noting_ctrl_c() -> Iterator[list[bool]]:
    """The first Ctrl-C only fills the list, so that the events that are still open get written."""
    pressed: list[bool] = []

    def note(*_: object) -> None:
        pressed.append(True)
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, before)


def detect_live(
    job: Job,
    source: io.BufferedIOBase,
    out: Path | TextIO,
    raw: tuple[int | None, int, Encoding],
    *,
    format: Format,
    as_json: bool,
    onsets: bool,
    jobs: int | None,
    overwrite: bool,
) -> None:
    """Run until the audio ends or Ctrl-C is pressed. `raw` is the rate, channels and encoding of raw samples."""
    check_threshold(job.threshold)
    if format not in ("desed", "audacity") or (format == "audacity" and (onsets or as_json)):
        raise SynthkitError("live audio takes --format desed, or audacity without --onsets and --json")
    if source.isatty():
        raise SynthkitError("pipe the audio in, as in: arecord -f S16_LE -r 48000 | synthkit detect MODEL -")
    if isinstance(out, Path):
        check_output_files([out], overwrite, inputs=model_files(job.model, job.module))
    detector = job.load()
    if onsets and any(each.step for each in detector.postprocessing.values()):
        raise SynthkitError(
            "--onsets needs a model without bounding boxes, which are known only once they have ended; "
            "train it with `model: causal`"
        )
    pipe = AudioPipe.open(source, *raw)
    stream = Stream(detector, pipe.sample_rate)
    announced: set[tuple[str, float]] = set()

    def line(event: Event, has_ended: bool) -> str:
        if as_json:
            return json.dumps({**detection_data(event)} | ({} if has_ended else {"offset": None})) + "\n"
        return scored_row("stdin", event, has_ended) if format == "desed" else label_lines([event])

    def lines(ended: Iterable[Event]) -> Iterable[str]:
        for event in ended:
            if onsets and (event.label, event.onset) not in announced:
                yield line(event, has_ended=False)
            announced.discard((event.label, event.onset))
            yield line(event, has_ended=True)
        for event in stream.active if onsets else ():
            if (event.label, event.onset) not in announced:
                announced.add((event.label, event.onset))
                yield line(event, has_ended=False)

    with ExitStack() as stack:
        # A piece of live audio is too little work to share, and idle threads would spin.
        stack.enter_context(torch_threads(jobs or 1))
        if isinstance(out, Path):
            out.parent.mkdir(parents=True, exist_ok=True)
            out = stack.enter_context(out.open("w", encoding="utf-8", newline=""))
        print("" if as_json else HEADERS.get(format, ""), end="", file=out, flush=True)
        pressed = stack.enter_context(_noting_ctrl_c())
        for piece in takewhile(lambda _: not pressed, pipe):
            print(*lines(stream.push(piece)), sep="", end="", file=out, flush=True)
        print(*lines(stream.finish()), sep="", end="", file=out, flush=True)
