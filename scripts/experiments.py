"""Accuracy experiments, one sub-command each. The manual quotes `boxes`, `causal` and `seld`.

Everything goes under --out, and an interrupted experiment resumes when it is started again. Each writes
OUT/NAME.json and prints it. Those with several models train one on each core at a time.
"""

import argparse
import json
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import synthkit as sk
from synthkit.clip import table_events
from synthkit.learn import Stream, detect, load_model, train
from synthkit.learn.scoring import held_out_sets, predict, score
from synthkit.models.detector import Detector
from synthkit.models.inference import torch_threads
from synthkit.postprocessing import tune
from synthkit.runtime.files import write_json
from synthkit.runtime.workers import in_parallel, worker_count
from testkit.data import MissingDataError, benchmark_recipe
from testkit.peer_tools import run_scaper, scaper_job

_SCAPER_CHUNK = 250
_LIVE_CLIPS = 60
_SIDES = ("ours", "ours_extent", "scaper")


def headline(scores: dict[str, Any]) -> dict[str, float]:
    found = {f"{kind}_f1": scores[kind]["f1"] for kind in ("segment", "event", "tagging") if kind in scores}
    found |= {name: scores[name]["value"] for name in ("psds1", "psds2") if name in scores}
    if "segment" in scores:
        found["segment_error_rate"] = scores["segment"]["error_rate"]
        found["always_on_f1"] = scores["segment"]["always_on_f1"]
        found["segment_f1_interval"] = scores["segment"]["intervals"]["f1"]
    for name in ("f1", "f1_by_angle", "localization_error", "localization_recall", "relative_distance_error"):
        if name in (seld := scores.get("seld", {})):
            found |= {f"seld_{name}": seld[name]["value"], f"seld_{name}_interval": seld[name]["interval"]}
    if "scenes" in scores:
        found["scene_accuracy"] = scores["scenes"]["accuracy"]["value"]
    return found


def trained(recipe: sk.Recipe, folder: Path, jobs: int | None) -> dict[str, Any]:
    result = train(recipe, folder, jobs=jobs, progress=jobs != 1)
    return {name: headline(scores) for name, scores in result.scores.items()} | {"training": result.training}


def side_by_side(recipes: dict[str, sk.Recipe], folder: Path, jobs: int | None) -> dict[str, Any]:
    results = in_parallel(lambda name: trained(recipes[name], folder / name, 1), recipes, jobs)
    return dict(zip(recipes, results, strict=True))


def default(recipe: sk.Recipe, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The default model on fresh clips."""
    return trained(recipe, folder, options.jobs)


def boxes(recipe: sk.Recipe, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The default model's scores through thresholds, and through bounding boxes."""
    model, found = train(recipe, folder.with_name("default"), jobs=options.jobs).model, {}
    sets = held_out_sets(recipe, model.config.classes)
    predicted = {name: predict(model, each) for name, each in sets.items()}
    references = [known.events for known in predicted["validate"].labels]
    for method in "threshold", "boxes":
        settings = recipe.train.tuning.model_copy(update={"method": method})
        model.postprocessing = tune(predicted["validate"].scores, references, model.hop, settings)
        found[method] = {name: headline(score(model, sets[name], each)) for name, each in predicted.items()}
    return found


def live(model: Detector, clips: Sequence[sk.Clip]) -> dict[str, Any]:
    """Stream the clips end to end in pieces of 20 ms, and note how much audio had come when each onset was reported."""
    stream, reported, events, truth = Stream(model, clips[0].sample_rate), {}, [], []
    began = time.process_time()
    for clip in clips:
        start, size = stream.duration, clip.sample_rate // 50
        truth += [
            event.moved(event.onset + start, event.offset + start) for event in table_events(clip.events)
        ]
        for first in range(0, clip.samples, size):
            events += (ended := stream.push(clip.audio[:, first : first + size]))
            for event in ended + stream.active:
                reported.setdefault((event.label, event.onset), stream.duration)
    load, events = (time.process_time() - began) / stream.duration, events + stream.finish()
    # A true onset counts if its event is found, and was not reported already as part of an earlier one.
    after_truth = []
    for true in truth:
        own = (e for e in events if e.label == true.label and e.onset < true.offset and e.offset > true.onset)
        delays = [reported.get((event.label, event.onset), stream.duration) - true.onset for event in own]
        after_truth += [min(delays)] if delays and min(delays) > 0 else []

    def spread(delays: list[float]) -> dict[str, float]:
        quantiles = dict(
            zip(("median", "90%", "most"), np.quantile(delays, [0.5, 0.9, 1]).tolist(), strict=True)
        )
        return quantiles | {
            "within_half_a_second": fmean(each <= 0.5 for each in delays),
            "count": len(delays),
        }

    alone = [
        dict(enumerate(side))
        for side in zip(*((c.events, detect(model, c).events) for c in clips), strict=True)
    ]
    return {
        "after_the_reported_onset": spread([at - onset for (_, onset), at in reported.items()]),
        "after_the_true_onset": spread(after_truth),
        "segment_f1_as_one_stream": sk.metrics.evaluate({0: truth}, {0: events}, resamples=0)["segment"][
            "f1"
        ],
        "segment_f1_clip_by_clip": sk.metrics.evaluate(*alone, resamples=0)["segment"]["f1"],
        "share_of_a_core": load,
    }


def causal(recipe: sk.Recipe, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The causal preset, to compare with `default`; and its delay on the first test clips."""
    scores = trained(recipe, folder, options.jobs)
    with torch_threads(1):
        return scores | {"live": live(load_model(folder), sk.Soundscapes(recipe, "test")[:_LIVE_CLIPS])}


def scaper_clips(recipe: sk.Recipe, folder: Path, options: argparse.Namespace) -> None:
    """Write folder/SPLIT, chunk by chunk; a chunk's marker is written once it is whole."""
    settings = folder / "recipe.json"
    wanted = recipe.to_data() | {"train": None, "quick": options.quick}
    if settings.exists() and json.loads(settings.read_text()) != wanted:
        raise SystemExit(f"{folder} holds Scaper clips made with other settings; choose another --out")
    (folder / "done").mkdir(parents=True, exist_ok=True)
    write_json(settings, wanted)
    jobs = {split: scaper_job(recipe, split, folder / "sources") for split in recipe.splits}

    def make(task: tuple[str, range]) -> None:
        split, indices = task
        if not (marker := folder / "done" / f"{split}-{indices.start}").exists():
            run_scaper(jobs[split], indices, folder / split, quick=options.quick)
            marker.touch()

    tasks = [
        (split, range(start, min(start + _SCAPER_CHUNK, count)))
        for split, count in recipe.splits.items()
        for start in range(0, count, _SCAPER_CHUNK)
    ]
    list(in_parallel(make, tasks, options.jobs, threads=True))


def on_each_test(model: Detector, recipes: dict[str, sk.Recipe]) -> dict[str, dict[str, float]]:
    """Each recipe's test scores, with decisions tuned on each recipe's validate split."""
    found = {}
    with torch_threads(1):
        sets = {name: held_out_sets(recipe, model.config.classes) for name, recipe in recipes.items()}
        tests = {name: predict(model, each["test"]) for name, each in sets.items()}
        for tuned_on, each in sets.items():
            heard = predict(model, each["validate"])
            references = [known.events for known in heard.labels]
            model.postprocessing = tune(heard.scores, references, model.hop, recipes[tuned_on].train.tuning)
            for name, test in tests.items():
                found[f"{name}, tuned on {tuned_on}"] = headline(score(model, sets[name]["test"], test))
    return found


def scaper(recipe: sk.Recipe, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The same model and steps on Scaper's clips and on our stream, each scored on both test sets."""
    clips = folder.resolve() / "clips"
    scaper_clips(recipe, clips, options)

    def from_scaper(split: str, /, **more: Any) -> dict[str, Any]:
        return {"audio": str(clips / split), "labels": str(clips / split), "split": split} | more

    held_out = {split: from_scaper(split) for split in ("validate", "test")}
    tests = {"ours": recipe, "scaper": recipe.with_overrides({"recordings": held_out})}
    # The checkpoint is chosen on validation clips like the training clips.
    sides = {
        "ours": {},
        "ours_extent": {"labels.mode": "extent"},
        "scaper": {"recordings": {"train": from_scaper("train", share=1), "validate": held_out["validate"]}},
    }

    def scores(run: tuple[int, str]) -> dict[str, dict[str, float]]:
        seed, side = run
        changes = sides[side] | {"train.seed": seed, "splits.test": 0}
        changes |= {"splits.validate": 0} if side == "scaper" else {}
        return on_each_test(
            train(recipe.with_overrides(changes), folder / f"{side}-{seed}", jobs=1).model, tests
        )

    wanted = list(product(range(options.seeds), options.sides))
    runs = dict(zip(wanted, in_parallel(scores, wanted, options.jobs), strict=True))
    means = {
        side: {
            test: {
                name: fmean(runs[seed, side][test][name] for seed in range(options.seeds))
                for name in ("segment_f1", "event_f1", "psds1", "psds2")
            }
            for test in runs[0, side]
        }
        for side in options.sides
    }
    return {"means": means, "runs": {f"{side}-{seed}": found for (seed, side), found in runs.items()}}


def joint(recipe: sk.Recipe, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Scenes and events together, against each alone, on the two-channel input."""
    changes = {
        "both": {},
        "events": {},
        "scenes": {"train.steps": max(recipe.train.steps // 4, 1)},
    }
    recipes = {
        tasks: recipe.with_overrides({"train.tasks": tasks, "train.features.smoothing": 25} | more)
        for tasks, more in changes.items()
    }
    return side_by_side(recipes, folder, options.jobs)


def weak(recipe: sk.Recipe, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Weak labels only; and 10% strong labels, with and without a mean teacher on the rest."""
    tenth = {"train.supervision": {"strong": 0.1, "none": 0.9}}
    changes = {
        "tenth_with_teacher": tenth,
        "weak_only": {"train.supervision": {"weak": 1}},
        # Half of the teacher's batch is labelled, so both see equally many labelled clips.
        "tenth_alone": tenth | {"train.mean_teacher": 0, "train.batch_size": recipe.train.batch_size // 2},
    }
    recipes = {name: recipe.with_overrides({"train.fresh": False} | more) for name, more in changes.items()}
    return side_by_side(recipes, folder, options.jobs)


def seld(recipe: sk.Recipe, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The preset that localises, on still and moving sources in ambisonic rooms."""
    return trained(recipe, folder, options.jobs)


RECIPES = {joint: "esc10-scenes", seld: "esc10-seld"}
EXPERIMENTS = {
    seld: {"train.steps": 1200},
    default: {"train.steps": 9400},
    boxes: {"train.steps": 9400},
    causal: {"train.steps": 9400, "train.model": "causal"},
    scaper: {"train.steps": 1000, "audio.sample_rate": 22050, "splits.validate": 400, "splits.test": 800},
    joint: {"train.steps": 2000, "train.batch_size": 6},
    weak: {"train.steps": 1000, "splits.validate": 500, "splits.test": 1000},
}


def main() -> None:
    from synthkit.recipe.document import parse_assignments

    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for experiment, defaults in EXPERIMENTS.items():
        command = commands.add_parser(experiment.__name__, help=experiment.__doc__.replace("%", "%%"))
        command.set_defaults(experiment=experiment)
        command.add_argument("--steps", type=int, default=defaults["train.steps"])
        command.add_argument("--out", "-o", type=Path, default=Path("out/experiments"))
        command.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help=f"over {defaults}"
        )
        command.add_argument("--jobs", "-j", type=int)
        if experiment is scaper:
            command.add_argument("--seeds", type=int, default=3)
            command.add_argument(
                "--sides", nargs="+", choices=_SIDES, default=_SIDES, help="what to train on"
            )
            command.add_argument("--quick", action="store_true", help="with Scaper's quick_pitch_time")
    options = parser.parse_args()
    name, began = options.experiment.__name__, time.perf_counter()
    overrides = (
        EXPERIMENTS[options.experiment] | {"train.steps": options.steps} | parse_assignments(options.set)
    )
    try:
        recipe = benchmark_recipe(RECIPES.get(options.experiment, "esc10-sed"), overrides)
    except MissingDataError as error:
        raise SystemExit(f"Skipped {name}: it {error}") from None
    results = options.experiment(recipe, options.out / name, options)
    results |= {
        "recipe": recipe.name,
        "overrides": overrides,
        "cores": worker_count(options.jobs),
        "seconds_of_this_call": time.perf_counter() - began,
    }
    write_json(options.out / f"{name}.json", results)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
