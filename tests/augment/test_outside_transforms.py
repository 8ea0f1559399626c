"""A transform and a distribution from another package work wherever ours do."""

import json

import numpy as np
import pytest

import synthkit as sk
from tests.extensions import run_with_package

PACKAGE = """
import numpy as np

from synthkit.augment import Transform
from synthkit.distributions import Distribution, Value, fixed


class Tremolo(Transform):
    rate: Value = fixed(5)
    '''Hertz.'''

    def process(self, audio, sample_rate, drawn):
        times = np.arange(audio.shape[1]) / sample_rate
        return audio * (0.75 + 0.25 * np.sin(2 * np.pi * drawn["rate"] * times))


class Rising(Distribution):
    '''From 0 to a limit, with higher values more likely.'''

    rising: float

    @property
    def support(self):
        return 0.0, self.rising

    def cdf(self, value):
        return (value / self.rising) ** 2

    def quantile(self, probability):
        return self.rising * probability**0.5
"""
ENTRY_POINTS = {
    "synthkit.transforms": {"tremolo": "outside:Tremolo"},
    "synthkit.distributions": {"rising": "outside:Rising"},
}
RECIPE = """
extends: demo
splits: {train: 4, validate: null, test: null}
audio: {duration: 4}
augment: {steps: [{tremolo: {rate: {uniform: [20, 30]}}}]}
"""


def synthkit(folder, *arguments):
    return run_with_package(folder, PACKAGE, ENTRY_POINTS, "-m", "synthkit", *arguments)


def test_installed_kinds_are_used_by_one_worker_or_two(tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    for jobs in (1, 2):
        rate = "augment.steps.0.tremolo.rate.rising=8"
        synthkit(tmp_path, "generate", "recipe.yaml", "--set", rate, "-j", jobs, "-o", jobs)
    script = """
import json, synthkit as sk
splits = [sk.Dataset(folder).split("train") for folder in "12"]
print(json.dumps([[(c.steps[0].drawn["rate"], float(c.audio.std())) for c in split] for split in splits]))
"""
    one, two = json.loads(run_with_package(tmp_path, PACKAGE, ENTRY_POINTS, "-c", script))
    rates = np.array(one)[:, 0]
    assert one == two and len(set(rates)) == 4 and (rates <= 8).all()


def test_the_schema_lists_installed_kinds(tmp_path):
    definitions = json.loads(synthkit(tmp_path, "schema"))["$defs"]
    tremolo = definitions["Step"]["anyOf"][1]["properties"]["tremolo"]
    assert tremolo["anyOf"][0]["properties"]["rate"]["description"] == "Hertz."
    assert definitions["Value"]["anyOf"][1]["properties"]["rising"]["description"].startswith("From 0")


@pytest.mark.parametrize("package", [sk.augment, sk.distributions])
@pytest.mark.parametrize("wrong", [3, dict, sk.distributions.Distribution])
def test_only_a_subclass_can_be_registered(package, wrong):
    with pytest.raises(sk.SynthkitError, match="must be a subclass"):
        package.register(wrong)
