"""What a review's answers gain on real recordings, and whether its estimates of precision hold.

A task is a folder with `labelled/`, `unlabelled/`, `answers/` and `test/`. Every model but the first goes on from
the first, for as many steps in all, and keeps its thresholds. Everything goes under --out, and the same command
resumes. docs/review.md has the results.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from copy import copy
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

import synthkit as sk
from synthkit.banks.listing import audio_files
from synthkit.datasets.answers import Answer, AnswerLog, Question
from synthkit.experiments.review.folder import ReviewDir
from synthkit.experiments.review.scanning import row_type
from synthkit.experiments.review.session import Session
from synthkit.experiments.review.stand_in import answer_from, labels_for, reply
from synthkit.formats.audio import audio_info
from synthkit.formats.labels import Annotation
from synthkit.learn.setup import round_overrides
from synthkit.recipe.document import parse_assignments
from synthkit.runtime.files import write_json
from testkit.data import real_data

Json = dict[str, Any]
_ROUNDS, _PRECISION = 3, 0.9


def gathered(folder: Path, names: list[str], *sources: Path) -> Path:
    """Add these recordings to a folder, each with the label file that one of the sources has for it."""
    folder.mkdir(parents=True, exist_ok=True)
    wanted = {Path(name).stem for name in names}
    for file in (file for source in sources for file in source.iterdir() if file.stem in wanted):
        if not (folder / file.name).exists():
            shutil.copyfile(file, folder / file.name)
    return folder


def label_in_full(session: Session, labels: list[Annotation], name: str, start: float, end: float) -> None:
    for row in (row for row in labels if row.onset < end and start < row.offset):
        session.log.add(Answer(name, "yes", row.label, max(row.onset, start), min(row.offset, end)))
    # Where a class is also confirmed, the yes counts.
    first, *others = session.classes
    session.log.add(Answer(name, "no", first, start, end, also_absent=tuple(others)))


class Trial:
    """One seed. Each step leaves its result, and is not done again."""

    def __init__(self, seed: int, options: argparse.Namespace) -> None:
        self.seed, self.options, self.folder = seed, options, options.out / str(seed)
        task, half = options.task, seed % 2
        shared = options.out / (f"audio-{half}" if options.develop else "audio")
        site, given = audio_files(task / "unlabelled"), (task / "unlabelled", task / "answers")
        self.test = (
            gathered(shared / "test", site[1 - half :: 2], *given) if options.develop else task / "test"
        )
        site = site[half::2] if options.develop else site
        self.site, self.labels = (gathered(shared / each.name, site, each) for each in given)
        self.everything = gathered(shared / "everything", site, *given)
        gathered(self.everything, audio_files(task / "labelled"), task / "labelled")
        if not (file := options.out / "recipe.yaml").exists():
            sk.init(task / "labelled", file, jobs=options.jobs)
        self.recipe = sk.load_recipe(file, {"seed": seed} | parse_assignments(options.set))
        self.first = self.folder / "first"

    def start(self) -> Path:
        return self.train(self.first, {})

    def train(self, folder: Path, changes: Json) -> Path:
        if not (folder / "scores.json").exists() or (folder / "checkpoint.safetensors").exists():
            sk.train(self.recipe.with_overrides(changes), folder, jobs=self.options.jobs)
        return folder

    def review(self, model: Path, out: Path, total: int, **options: Any) -> Json:
        budget = max(total - len(AnswerLog(out).answers), 0)
        given = {"answers": self.labels, "budget": budget, "seed": self.seed, "jobs": self.options.jobs}
        return dict(sk.review(model, self.site, out, **given, **options))

    def go_on(self, name: str, model: Path, answers: Path, steps: int) -> Path:
        changes = {"train.steps": steps, "train.round_steps": steps, "train.seed": sum(name.encode())}
        return self.train(self.folder / name, changes | {"train.start_from": model, "train.review": answers})

    def rounds(self, name: str, answers: int) -> Path:
        model, out = self.start(), self.folder / f"{name}-answers"
        for number in range(1, _ROUNDS + 1):
            if not (self.folder / f"{name}-{number}").exists():
                self.review(model, out, answers * number // _ROUNDS)
            model = self.go_on(f"{name}-{number}", model, out, self.options.round_steps)
        return model

    def without_review(self, name: str, changes: Json) -> Path:
        """A few synthetic clips stand in for validation, and the thresholds chosen on them are replaced."""
        steps = _ROUNDS * self.options.round_steps
        changes |= round_overrides(self.recipe.train)
        changes |= {"train.start_from": self.start(), "train.steps": steps, "train.check_every": steps}
        changes |= {"train.folds": 0, "splits.validate": 16, "banks.sounds.split": "shared"}
        model = sk.learn.load_model(self.train(self.folder / f"{name}-tuned", changes))
        model.postprocessing = sk.learn.load_model(self.first).postprocessing
        sk.models.save_model(model, self.folder / name, overwrite=True)
        return self.folder / name

    def all_answers(self) -> Path:
        return self.without_review(
            "all", {f"banks.sounds.{key}": self.everything for key in ("path", "annotations")}
        )

    def random_spans(self, name: str, in_full: bool) -> Path:
        """Each span is a candidate, which gets one answer. `in_full` labels every event of every class in it."""
        model, out = sk.learn.load_model(self.start()), self.folder / f"{name}-answers"
        files, classes = {each: self.site / each for each in audio_files(self.site)}, model.config.classes
        labels, rng = labels_for(self.labels, list(files), None), np.random.default_rng(self.seed)
        shutil.rmtree(out, ignore_errors=True)
        with (folder := ReviewDir(out)).lock():
            session = Session(folder, folder.admit(files), files, model.config, "")
            length = session.context / 4
            spans = [
                (number, float(start), float(start) + length)
                for number, path in enumerate(files.values())
                for start in np.arange(0, audio_info(path).duration - length, length)
            ]
            spans = [spans[at] for at in rng.permutation(len(spans))[: self.options.budget]]
            if in_full:
                for number, start, end in spans:
                    label_in_full(session, labels[session.names[number]], session.names[number], start, end)
            else:
                rows = np.zeros(len(spans), row_type(model))
                rows["recording"], rows["onset"], rows["offset"] = zip(*spans, strict=True)
                rows["label"] = np.arange(len(rows)) % len(classes)
                session.begin([rows], "highest", self.seed, None)
                answer_from(labels, session)
        # It needs no rounds, so it has all its answers for all the steps.
        return self.go_on(name, self.first, out, _ROUNDS * self.options.round_steps)

    def scores(self, model: Path) -> Json:
        events, frames, durations = (self.folder / name for name in ("events.tsv", "scores", "durations.tsv"))
        found = sk.detect(model, self.test, events, scores=frames, overwrite=True, jobs=self.options.jobs)
        lines = [f"{name}\t{each['duration']}\n" for name, each in found.items()]
        durations.write_text("".join(["filename\tduration\n", *lines]))
        result = sk.evaluate(self.test, events, durations=durations, scores=frames, resamples=0)
        return {
            **{f"segment {key}": result["segment"][key] for key in ("f1", "precision", "recall")},
            "tagging mAP": result["tagging"]["average_precision"]["value"],
        }

    def precision(self, name: str, model: Path, earlier: Path | None) -> Json:
        """A detection is right if the same label files would confirm it."""
        if not (out := self.folder / name).exists() and earlier:
            shutil.copytree(earlier, out)
        total = self.options.budget + (len(AnswerLog(earlier).answers) if earlier else 0)
        stated = self.review(model, out, total, precision=_PRECISION)["precision"]
        found = sk.detect(out, self.test, jobs=self.options.jobs)
        truth, right = labels_for(self.test, list(found), None), {label: [] for label in stated["classes"]}
        for recording, each in found.items():
            for event in each["events"]:
                asked = Question(**event)
                verdict = reply(asked, (asked.onset, asked.offset), truth[recording], [asked.label])[0]
                right[event["label"]].append(verdict == "yes")
        right["overall"] = [each for own in right.values() for each in own]
        estimates = stated["classes"] | {"overall": stated["overall"]}
        return {
            label: own | {"on test": fmean(right[label]), "test detections": len(right[label])}
            for label, own in estimates.items()
            if right[label]
        }

    def precision_apart(self) -> Json:
        """The rounds review a random half of the recordings, and the sample is taken from the other half."""
        names = np.random.default_rng(self.seed).permutation(audio_files(self.site)).tolist()
        taught, sampled = copy(self), copy(self)
        for number, half in enumerate((taught, sampled)):
            half.site, half.labels = (
                gathered(self.folder / f"half-audio-{number}" / each.name, names[number::2], each)
                for each in (self.site, self.labels)
            )
        return sampled.precision("precision-apart", taught.rounds("half", self.options.budget // 2), None)

    def steps(self) -> dict[str, Callable[[], Json]]:
        budget, reviewed = self.options.budget, self.folder / "review-answers"
        return {
            "first": lambda: self.scores(self.start()),
            "all": lambda: self.scores(self.all_answers()),
            "review": lambda: self.scores(self.rounds("review", budget)),
            "random": lambda: self.scores(self.random_spans("random", in_full=False)),
            "random-full": lambda: self.scores(self.random_spans("random-full", in_full=True)),
            "precision-first": lambda: self.precision("precision-first", self.start(), None),
            "precision-review": lambda: self.precision(
                "precision-review", self.rounds("review", budget), reviewed
            ),
            "precision-apart": self.precision_apart,
            "none": lambda: self.scores(self.without_review("none", {})),
            "fifth": lambda: self.scores(self.rounds("fifth", budget // 5)),
        }


_TITLES = {
    "first": "The first model",
    "none": "Trained on with no answer",
    "random": "Answers on random spans",
    "random-full": "Random spans, each labelled in full",
    "fifth": "A fifth of the answers, in three rounds",
    "review": "Answers in three rounds",
    "all": "All of answers/",
}
_SAMPLES = "precision-first", "precision-review", "precision-apart"


def tables(out: Path) -> str:
    """Of all that is finished: the mean over seeds, and their standard deviation."""
    found = {
        step: {file.parent.name: json.loads(file.read_text()) for file in sorted(out.glob(f"*/{step}.json"))}
        for step in (*_TITLES, *_SAMPLES)
    }
    keys = ["segment f1", "segment precision", "segment recall", "tagging mAP"]
    lines = [f"| | seeds | {' | '.join(keys)} | share of the gain in F1 |", "|---" * 7 + "|"]
    for step, title in (each for each in _TITLES.items() if found[each[0]]):
        columns = [[run[key] for run in found[step].values()] for key in keys]
        cells = [f"{fmean(own):.3f}" + (f" ± {stdev(own):.3f}" if len(own) > 1 else "") for own in columns]
        share = ""
        if seeds := found[step].keys() & found["first"].keys() & found["all"].keys():
            own, first, best = (
                fmean(found[k][seed][keys[0]] for seed in seeds) for k in (step, "first", "all")
            )
            share = f"{(own - first) / (best - first):.0%}"
        lines.append(f"| {title} | {len(found[step])} | {' | '.join(cells)} | {share} |")
    lines += [
        "",
        "| model | seed | stated | on test | detections | classes within their interval |",
        "|---" * 6 + "|",
    ]
    for step in _SAMPLES:
        for seed, run in found[step].items():
            if whole := run.pop("overall", None):
                inside = sum(
                    own["interval"][0] <= own["on test"] <= own["interval"][1] for own in run.values()
                )
                stated = "{:.2f} ({:.2f} to {:.2f})".format(whole["precision"], *whole["interval"])
                cells = [
                    stated,
                    f"{whole['on test']:.2f}",
                    str(whole["test detections"]),
                    f"{inside} of {len(run)}",
                ]
            else:
                cells = ["not reached", "", "0", ""]
            lines.append(f"| {step.removeprefix('precision-')} | {seed} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", type=Path, help="by default the birds of the test data")
    parser.add_argument("--out", type=Path, default=Path("out/review"))
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3])
    parser.add_argument("--steps", nargs="+", help="only these, such as `first` and `review`")
    parser.add_argument("--budget", type=int, default=150, help="answers in all")
    parser.add_argument("--round-steps", type=int, default=400, help="training steps in a round")
    parser.add_argument(
        "--develop",
        action="store_true",
        help="score on half of unlabelled/ (by the seed's parity), not on test/",
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change the recipe")
    parser.add_argument("-j", "--jobs", type=int)
    options = parser.parse_args()
    options.task, options.out = options.task or real_data("field/birds"), options.out.resolve()
    for seed in options.seeds:
        trial = Trial(seed, options)
        for name, step in trial.steps().items():
            if name in (options.steps or [name]) and not (file := trial.folder / f"{name}.json").exists():
                write_json(file, step())
    print(tables(options.out))


if __name__ == "__main__":
    main()
