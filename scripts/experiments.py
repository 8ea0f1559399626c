"""The accuracy experiments of docs/models.md, one sub-command each.

Everything goes under --out, and an interrupted experiment resumes when it is started again. Each writes
OUT/NAME.json and prints it. Those with several models train one on each core at a time.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import synthkit as sk
from synthkit.learn import train
from synthkit.learn.scoring import held_out_sets, predict, score
from synthkit.learn.setup import torch_threads
from synthkit.models.detector import Detector
from synthkit.postprocessing import tune
from synthkit.runtime.files import write_json
from synthkit.runtime.workers import in_parallel, worker_count
from testkit.data import MissingDataError, benchmark_recipe
from testkit.peer_tools import run_scaper, scaper_job

_SCAPER_CHUNK = 250
_SIDES = ("ours", "ours_extent", "scaper")


def headline(scores: dict[str, Any]) -> dict[str, float]:
    found = {f"{kind}_f1": scores[kind]["f1"] for kind in ("segment", "event", "tagging") if kind in scores}
    found |= {name: scores[name]["value"] for name in ("psds1", "psds2") if name in scores}
    if "segment" in scores:
        found["segment_error_rate"] = scores["segment"]["error_rate"]
        found["always_on_f1"] = scores["segment"]["always_on_f1"]
        found["segment_f1_interval"] = scores["segment"]["intervals"]["f1"]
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
            model.postprocessing = tune(heard.scores, references, model.hop, recipes[tuned_on].train.tune)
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


EXPERIMENTS = {
    default: {"train.steps": 9400},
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
        recipe = benchmark_recipe("esc10-scenes" if options.experiment is joint else "esc10-sed", overrides)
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
