"""Write a tiny dataset, tar dataset, manifest and model from the starter bank, for tests/test_stored_data.py.

Run it once when a format version rises, into a new folder under tests/stored/. Never write an old folder again.

    python scripts/make_stored_fixtures.py tests/stored/2
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import synthkit as sk
from synthkit.banks.manifest import describe_bank, save_manifest
from synthkit.banks.starter import write_starter_bank
from synthkit.learn.training import train
from synthkit.models.inference import detect
from synthkit.models.store import DESCRIPTION, WEIGHTS
from synthkit.recipe import Recipe

FOLDS = {"by": "fold", "train": [1, 2, 3], "validate": [4, 5]}
RECIPE = {
    "name": "stored",
    "audio": {"sample_rate": 8000, "duration": 1},
    "splits": {"train": 1, "validate": 1},
    "banks": {
        "sounds": {"starter": "events", "split": FOLDS},
        "places": {"starter": "ambiences", "split": FOLDS},
    },
    "scenes": {
        "anywhere": {
            "background": {"bank": "places", "loudness": -40},
            "events": {"bank": "sounds", "count": 2, "duration": 0.4, "pitch": {"uniform": [-2, 2]}},
            "room": {"rt60": 0.2},
        }
    },
    "augment": {"steps": [{"time_stretch": {"factor": {"uniform": [0.9, 1.1]}}}]},
}
MODEL = {
    "steps": 20,
    "batch_size": 4,
    "features": {"bands": 16},
    "network": {"blocks": [{"filters": 4, "pool": [4, 2]}], "units": 8},
}


def main(folder):
    folder.mkdir(parents=True)
    recipe = Recipe.from_document(RECIPE, "stored")
    sk.generate(recipe, folder / "dataset", jobs=1)
    sk.generate(
        recipe.with_overrides({"output": {"format": "flac", "clips_per_tar": 2}}), folder / "tars", jobs=1
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_starter_bank(bank := Path(scratch, "bank"))
        manifest = describe_bank(bank / "ambiences", bank / "ambiences.csv", "CC0", "synthkit")
        save_manifest(manifest, folder / "manifest.json")
        more = recipe.with_overrides({"splits": {"train": 80, "validate": 20}, "train": MODEL})
        model = train(more, Path(scratch, "model"), jobs=1).model
        (folder / "model").mkdir()
        for name in (DESCRIPTION, WEIGHTS):
            shutil.copy(Path(scratch, "model", name), folder / "model")
    scores = detect(model, sk.Dataset(folder / "dataset").split("validate")[0]).scores.values
    (folder / "scores.json").write_text(json.dumps(np.round(scores.astype(float), 4).tolist()) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
