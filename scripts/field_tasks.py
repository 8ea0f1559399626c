"""Detectors on real recordings: the default recipe against the real audio alone, and what each of its parts gains.

A task is a folder with `labelled/` and `test/`, and perhaps `unlabelled/`. Each model comes from `init`, `run` and
`detect`. Everything goes under --out, and the same command resumes. docs/real-audio.md has the results.
"""

import argparse
import json
import shutil
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import soundfile

import synthkit as sk
from synthkit.banks.listing import audio_files
from synthkit.formats.audio import audio_info
from synthkit.learn.scoring import SyntheticSet, predict, score
from synthkit.recipe.document import parse_assignments
from synthkit.runtime.files import read_json, write_json
from testkit.data import real_data, skipping

Json = dict[str, Any]
_TRAINED_ON = ("boat", "forest", "stream", "street", "wind")
_UNSEEN = ("cafe", "construction", "field_recorder", "night", "train")


def _scenes(recipe: Json, change: Callable[[Json], Json]) -> Json:
    return {"scenes": {name: scene | change(scene) for name, scene in recipe["scenes"].items()}}


def _without_generated(scene: Json) -> Json:
    layers = [each for each in scene["background"] if each.get("bank") not in (None, "textures")]
    pools = [each for each in scene["events"] if each["bank"] != "distractors"]
    return {"background": layers or scene["background"][:1], "events": pools}


def _not_isolated(scene: Json) -> Json:
    return {"events": [pool | {"isolate": False} for pool in scene["events"]]}


VARIANTS: dict[str, Callable[[Json], Json]] = {
    "default": lambda recipe: {},
    "real_only": lambda recipe: {"recordings.real_train.share": 1, "train.unlabelled": None},
    "no_real": lambda recipe: {"recordings.real_train.share": 1e-6},
    "no_single_events": lambda recipe: {"scenes.single_events.weight": 0},
    "no_phrases": lambda recipe: {"scenes.phrases.weight": 0},
    "no_windows": lambda recipe: {"scenes.windows.weight": 0},
    "no_isolation": lambda recipe: _scenes(recipe, _not_isolated),
    "no_generated_negatives": lambda recipe: _scenes(recipe, _without_generated),
    "no_unlabelled": lambda recipe: {"train.unlabelled": None},
    "no_band_masks": lambda recipe: {"train.augment": None},
    "usual_frames": lambda recipe: {"train.features": {}},
}
"""Each gives the changes to the recipe that `init` wrote."""


def trained(
    sounds: Path, folder: Path, variant: str, seed: int, options: argparse.Namespace, **given: Any
) -> Json:
    """Leaves the model in `folder`, and gives the results of its run."""
    file = folder / "recipe.yaml"
    sk.init(sounds, file, overwrite=True, jobs=options.jobs, **given)
    recipe = sk.load_recipe(file, {"seed": seed} | parse_assignments(options.set))
    recipe = recipe.with_overrides(VARIANTS[variant](recipe.to_data()))
    results = sk.run(recipe, folder / "run", jobs=options.jobs)
    return {"minutes": results["run"]["training"]["seconds"] / 60}


def detect(folder: Path, *arguments: Any, **options: Any) -> Json:
    """With the encoder of your own that the run's recipe names, if it does."""
    encoder = read_json(folder / "run/model/training.json")["train"].get("encoder", {})
    module = f"{encoder['file']}:{encoder['name']}" if "file" in encoder else None
    return sk.detect(folder / "run", *arguments, module=module, **options)


def field_task(labelled: Path, folder: Path, variant: str, seed: int, options: argparse.Namespace) -> Json:
    site, test = labelled.parent / "unlabelled", labelled.parent / "test"
    row = trained(labelled, folder, variant, seed, options, unlabelled=site if site.is_dir() else None)
    events, scores, durations = folder / "events.tsv", folder / "scores", folder / "durations.tsv"
    detect(folder, test, events, scores=scores, overwrite=True)
    lines = [f"{name}\t{audio_info(test / name).duration}\n" for name in audio_files(test)]
    durations.write_text("".join(["filename\tduration\n", *lines]))
    usual = sk.evaluate(test, events, durations=durations, scores=scores, resamples=0)
    strict = sk.evaluate(test, events, durations=durations, collar=0.02, resamples=0)
    return {
        "tagging mAP": usual["tagging"]["average_precision"]["value"],
        **{f"{kind} F1": usual[kind]["f1"] for kind in ("segment", "intersection", "event")},
        "event F1, 20 ms": strict["event"]["f1"],
        "detections in nothing": detections_in_nothing(folder),
    } | row


def detections_in_nothing(folder: Path) -> int:
    """In 30 s each of hiss, hum, dither and silence, as 16-bit files. None of them comes from synthkit's noise."""
    rate, rng = 44100, np.random.default_rng(0)
    time = np.arange(30 * rate) / rate
    hiss = rng.normal(0, 1, len(time))
    sounds = {"hiss": 1e-3 * hiss, "dither": rng.triangular(-1, 0, 1, len(time)) / 2**15, "silence": 0 * time}
    for mains in 50, 60:
        hum = sum(np.sin(2 * np.pi * mains * harmonic * time) / harmonic for harmonic in range(1, 8))
        sounds[f"hum{mains}"] = 0.01 * hum + 1e-4 * hiss
    (place := folder / "nothing").mkdir(exist_ok=True)
    for name, samples in sounds.items():
        soundfile.write(place / f"{name}.wav", np.rint(samples * 2**15).astype(np.int16), rate)
    return sum(len(found["events"]) for found in detect(folder, place).values())


def plain_recipe(fitted: sk.Recipe) -> sk.Recipe:
    """The same banks and events over one looped background, with no other negatives: what 0.1.0's `init` wrote."""
    scene = fitted.to_data()["scenes"]["anywhere"]
    changes = {
        "background": scene["background"][0] | {"fill": "loop", "loudness": {"uniform": [-55, -45]}},
        "events": [scene["events"][0] | {"isolate": False}],
    }
    return fitted.with_overrides({"scenes.anywhere": changes | {"empty": 0.1, "max_polyphony": 3}})


def false_alarms(folder: Path, variant: str, seed: int, options: argparse.Namespace) -> Json:
    """ESC-10 over five ambiences, run on five others that hold no target."""
    for name in _TRAINED_ON:
        shutil.copytree(
            real_data(f"backgrounds/{name}"),
            options.out / "places" / name,
            copy_function=_new,
            dirs_exist_ok=True,
        )
    row = trained(real_data("esc10"), folder, variant, seed, options, backgrounds=options.out / "places")
    found = [
        each
        for name in _UNSEEN
        for each in sk.detect(folder / "run", real_data(f"backgrounds/{name}")).values()
    ]
    labelled = sum(event["offset"] - event["onset"] for each in found for event in each["events"])
    model = sk.learn.load_model(folder / "run")
    clips = SyntheticSet(sk.Soundscapes(plain_recipe(sk.load_recipe(folder / "recipe.yaml")), "test"), 10)
    return {
        "false seconds a second": labelled / sum(each["duration"] for each in found),
        "segment F1 on plain clips": score(model, clips, predict(model, clips))["segment"]["f1"],
        "detections in nothing": detections_in_nothing(folder),
    } | row


def _new(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)


VARIANTS["plain"] = lambda recipe: {
    "scenes": plain_recipe(sk.load_recipe(recipe)).to_data()["scenes"],
    "train.tune": {},
}


def tasks(given: list[str]) -> Iterator[tuple[str, Path | None]]:
    """Names, each with its folder of labelled audio. `TASK/once` takes the place of `TASK/labelled`."""
    if not given:
        with skipping("the field tasks"):
            folders = sorted(real_data("field").glob("*/test"))
            given = [
                str(each)
                for test in folders
                for name in ("labelled", "once")
                if (each := test.parent / name).is_dir()
            ]
        given.append("false-alarms")
    for name in given:
        folder = Path(name).resolve()
        labelled = folder / "labelled" if (folder / "test").is_dir() else folder
        yield (
            (name, None) if name == "false-alarms" else (f"{labelled.parent.name}-{labelled.name}", labelled)
        )


def table(out: Path) -> str:
    """Of all that is finished under `out`: the mean over seeds, and their standard deviation."""
    lines = []
    for task in sorted({file.parents[2] for file in out.glob("*/*/*/result.json")}):
        found = {
            each.name: [json.loads(f.read_text()) for f in each.glob("*/result.json")]
            for each in task.iterdir()
        }
        rows = {variant: found[variant] for variant in VARIANTS if found.get(variant)}
        keys = list(next(iter(rows.values()))[0])
        lines += ["", f"| {task.name} | seeds | {' | '.join(keys)} |", "|---" * (len(keys) + 2) + "|"]
        for variant, runs in rows.items():
            columns = ([run[key] for run in runs] for key in keys)
            cells = (
                f"{fmean(own):.3f}" + (f" ± {stdev(own):.3f}" if len(own) > 1 else "") for own in columns
            )
            lines.append(f"| {variant} | {len(runs)} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tasks", nargs="*", help="folders, or `false-alarms`; by default all of the test data"
    )
    parser.add_argument("--out", type=Path, default=Path("out/field"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument(
        "--variants", nargs="+", choices=list(VARIANTS), help="by default the default and its baseline"
    )
    parser.add_argument("--ablate", action="store_true", help="every variant")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change every recipe")
    parser.add_argument("-j", "--jobs", type=int)
    options = parser.parse_args()
    for seed, (name, labelled) in product(options.seeds, list(tasks(options.tasks))):
        usual = [each for each in VARIANTS if each != "plain"] if labelled else ["default", "plain"]
        for variant in options.variants or (usual if options.ablate else usual[:2]):
            folder = options.out / name / variant / str(seed)
            if not (folder / "result.json").exists():
                folder.mkdir(parents=True, exist_ok=True)
                with skipping(name):
                    arguments = folder, variant, seed, options
                    write_json(
                        folder / "result.json",
                        field_task(labelled, *arguments) if labelled else false_alarms(*arguments),
                    )
                    shutil.rmtree(folder / "run/data")
    print(table(options.out))


if __name__ == "__main__":
    main()
