import pytest

import synthkit as sk
from tests.experiments.review.season import write_season
from tests.learn.tones import write_recipe
from tests.report.conftest import browser  # noqa: F401


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `tones.yaml`, its `model`, and a `season` with the `labels` that answer for it."""
    folder = tmp_path_factory.mktemp("review")
    write_season(folder)
    # The tests need a model that takes the impostor, which it never hears in training, for "high" only.
    changes = {"splits": {"train": 200, "validate": 12}, "train.steps": 60, "train.edge_weight": 0}
    recipe = sk.load_recipe(write_recipe(folder), changes)
    sk.train(recipe, folder / "model", jobs=1)
    return folder
