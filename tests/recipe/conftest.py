import pytest

import synthkit as sk
from synthkit.recipe.document import parse_assignments

BASE = """\
seed: 1
splits: {train: 4, test: 2}
banks:
  sounds: {path: sounds}
scenes:
  park:
    background: {noise: brown}
    events:
      - bank: sounds
        count: {integers: [1, 3]}
        snr: {uniform: [6, 30]}
"""


class Recipes:
    """Writes recipe files into a folder, and loads them as the command line does."""

    base = BASE

    def __init__(self, folder):
        self.folder = folder

    def write(self, text, name="recipe.yaml"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def load(self, text=BASE, *assignments):
        return sk.load_recipe(self.write(text), parse_assignments(list(assignments)))

    def mistakes(self, text=BASE, *assignments):
        with pytest.raises(sk.SynthkitError) as error:
            self.load(text, *assignments)
        return str(error.value).replace(f"{self.folder}/", "")


@pytest.fixture
def recipes(tmp_path):
    return Recipes(tmp_path.resolve())
