"""The review loop: a person confirms or rejects a model's detections, and the answers train the next model."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from synthkit.banks.cache import entry_name
from synthkit.banks.manifest import checksum
from synthkit.datasets.targets import check_whole_numbers
from synthkit.errors import SynthkitError, check_choice, some_of, unknown
from synthkit.experiments.detect import named_files
from synthkit.experiments.detect.work import Job
from synthkit.experiments.review.examples import training_answers, training_backgrounds, training_sounds
from synthkit.experiments.review.folder import ReviewDir
from synthkit.experiments.review.scanning import Example, Scan
from synthkit.experiments.review.session import Order, Session
from synthkit.experiments.review.stand_in import answer_from, labels_for
from synthkit.experiments.review.summary import ReviewSummary, save_thresholds, summarise
from synthkit.formats.audio import audio_info
from synthkit.models.detector import Detector, EncoderFactory
from synthkit.models.store import model_files, model_folder
from synthkit.plan import Seconds
from synthkit.runtime.extras import require_extra
from synthkit.runtime.files import checked_path

_LONGEST_EXAMPLE: Seconds = 60
_MOST_NEAR_TRAINING = 0.25


def review(
    model: str | os.PathLike[str],
    audio: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    order: Order | None = None,
    precision: float | None = None,
    like: tuple[str | os.PathLike[str], float, float] | None = None,
    label: str | None = None,
    answers: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    budget: int | None = None,
    port: int = 0,
    on_ready: Callable[[str], object] = print,
    seed: int = 0,
    module: EncoderFactory | str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    jobs: int | None = None,
    progress: bool = False,
) -> ReviewSummary:
    """Serve a page on which a person confirms or rejects a model's detections. This is `synthkit review`.

    It returns when the page's Finish is pressed, or on Ctrl-C. Call it again to go on, also with a newer model.

    **Candidates** are the detections down to a tenth of each class's threshold, without the sounds that the model
    was trained on. The search resumes after a kill, and is done once for each model. At most 3,100 candidates of a
    class stay in memory: the highest scores, and a random sample of each of seven bands of scores. A candidate's
    passage is its box, widened to a quarter of the model's window, or to one second if that is less.

    **The server** refuses requests that lack the token, or that name another origin or host. It sends only the
    audio of candidates and examples, and the page loads nothing from the network. If two tabs answer one candidate,
    the later answer counts. A span in `reviewed/` speaks only of the class that it names, and is a no where that
    class is not confirmed.

    **Label files** give one answer for each candidate. If a label of its class overlaps the box, it is confirmed
    with that label's edges. If another label does, it gets that class. Otherwise the answer is "nothing here", or
    "no" if the passage holds a label outside the box. Recordings that the labels never name are not searched.

    **Precision** is estimated by fitting a logistic curve of the score to the sample's answers, and averaging it
    over the scores of all detections. Answers from one minute of one recording share the weight of one. A class
    needs five answers, and each new model needs a new sample. Detections within 30 seconds of a sound or an answer
    that the model was trained on, and those in the recordings that it took from `train.unlabelled`, are not
    sampled. The interval allows that they are all right or all wrong. The estimates are saved as `precision.json`.

    Args:
        model: The folder of a model, or of a run.
        audio: A recording or a folder of them, or a list of those.
        out: The folder of the answers, for the recipe's `train.review`.
        order: "teach" asks what teaches the model most, "highest" the highest scores first, and "sample" a random
            sample across the scores. By default "sample" with `precision`, "highest" with `like`, and else "teach".
        precision: The share of right detections that you want, such as 0.9. `out` then also gets a copy of the
            model, with the thresholds that the answers give for it.
        like: A recording, a start and an end in seconds. The candidates are then the sounds most like that span.
        label: The class of `like`. By default, the one that the model scores highest there.
        answers: A label file or a folder of them, which answer in a person's place. No page is served.
        columns: What the columns of those tables hold, as in `{"path": "recording"}`.
        budget: The most answers to ask for. With 0, only the results are brought up to date.
        port: The page's port on 127.0.0.1. By default, any free one.
        on_ready: Is given the page's address, with its token, once it can be opened.
        seed: Another seed gives another sample.
        module: The model's encoder, if it is one of your own: the class, or "FILE.py:NAME".
        device: Where the model runs. "auto" takes CUDA if there is any.
        jobs: The number of cores to use. By default, all.
        progress: Whether to show a progress bar.

    Returns:
        The counts of the answers by class, the estimates of precision, and the recordings that could not be read.

    Raises:
        SynthkitError: If an argument is wrong, the model or all the audio cannot be read, `out` holds something
            else or is in use, or the page lacks the `review` extra.

    Example:
        >>> import pathlib, soundfile
        >>> soundfile.write("night.wav", np.random.default_rng(0).normal(0, 0.1, 16000), 8000)
        >>> _ = pathlib.Path("night.txt").write_text("0\\t2\\towl")
        >>> sk.models.save_model(sk.models.Detector(sk.models.ModelConfig(classes=["owl"], sample_rate=8000)), "model")
        >>> sk.review("model", "night.wav", "review", answers="night.txt", budget=5)["classes"]
        {'owl': {'yes': 1, 'no': 0, 'unsure': 0}}
    """
    order = order or ("sample" if precision is not None else "highest" if like else "teach")
    _check_options(order, precision, bool(like), bool(label))
    check_whole_numbers(0, budget=budget, port=port)
    if serves := answers is None and budget != 0:
        require_extra("review", "flask", "the review page")
    folder, job = (
        ReviewDir(checked_path(out)),
        Job(model_folder(model), module, device, None, with_bands=False),
    )
    if folder.path.resolve() in (job.model.resolve(), *job.model.resolve().parents):
        raise SynthkitError(f"{model}: is in the folder of the review; name the model that was trained")
    detector, given = job.load(), named_files(audio)
    if not detector.config.classes:
        raise SynthkitError(f"{model}: the model only classifies scenes, so it has no detections to review")
    failures = {
        ascii(name): f"{name!a}: its name is not UTF-8 text" for name in given if not _is_text(given[name])
    }
    files = {name: path for name, path in given.items() if _is_text(path)}
    labels = None if answers is None else labels_for(checked_path(answers), list(files), columns)
    files = {name: path for name, path in files.items() if labels is None or name in labels}
    fingerprint = entry_name([checksum(file) for file in model_files(model, module)])
    scan = Scan(job, fingerprint, _example(detector, *like, label) if like else None, folder.path)
    with folder.lock():
        trained_on = training_sounds(job.model) + training_backgrounds(job.model), training_answers(job.model)
        session = Session(folder, folder.admit(files), files, detector.config, fingerprint, *trained_on)
        session.begin(scan.rows(detector, files, failures, jobs, progress), order, seed, budget)
        if failures.keys() >= files.keys():
            raise SynthkitError("no recording can be read:\n  " + some_of(failures.values(), 5, "\n  "))
        if precision and (share := session.share_near_training) > _MOST_NEAR_TRAINING:
            warnings.warn(
                f"about {share:.0%} of the detections lie near audio that the model was trained on, and cannot show "
                "its precision; for a useful interval, give recordings that are new to it",
                stacklevel=2,
            )
        if labels is not None:
            answer_from(labels, session)
        elif serves:
            from synthkit.experiments.review.server import serve

            serve(session, precision, port, on_ready)
        session.write_labels()
        summary = summarise(session, precision, failures)
        if summary["precision"]:
            save_thresholds(detector, summary["precision"], folder.path)
    return summary


def _is_text(path: Path) -> bool:
    return (text := str(path.resolve())) == text.encode(errors="replace").decode()


def _check_options(order: Order, precision: object, has_example: bool, has_label: bool) -> None:
    check_choice("order", order, Order)
    if precision is not None and not (isinstance(precision, float) and 0 < precision < 1):
        raise SynthkitError(f"--precision is {precision!r}; it must be above 0 and below 1, such as 0.9")
    if precision and (has_example or order != "sample"):
        raise SynthkitError(
            "--precision needs a random sample of the detections; leave out --like and --order"
        )
    if has_label and not has_example:
        raise SynthkitError("--label names the class of the example that --like gives")


def _example(
    model: Detector, file: str | os.PathLike[str], onset: Seconds, offset: Seconds, label: str | None
) -> Example:
    duration = audio_info(path := checked_path(file)).duration
    if not 0 <= onset < offset <= min(duration, onset + _LONGEST_EXAMPLE):
        raise SynthkitError(
            f"{path}: the example runs from {onset:g} to {offset:g} s. It must lie within the recording's "
            f"{duration:g} s, and last at most {_LONGEST_EXAMPLE:g} s"
        )
    if label and label not in model.config.classes:
        raise SynthkitError(unknown("class", label, model.config.classes))
    return Example.cut(model, path, onset, offset, label)
