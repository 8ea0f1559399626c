"""Work that the user's code decided is resumed only while that code stays the same."""

import json

import pytest

import synthkit as sk
from synthkit.augment import Wrap
from tests.learn.tones import ENCODER
from tests.small_runs import contents, tiny_recipe

TRANSFORM = """
from synthkit.augment import Transform

class Quieter(Transform):
    def process(self, audio, sample_rate, drawn):
        return audio * 0.5
"""
SMALL = {
    "audio.duration": 1,
    "splits": {"train": 4, "validate": 4},
    "train": {"steps": 1, "batch_size": 2, "network": {"blocks": [{"filters": 2}], "units": 2}},
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_recipe(tmp_path_factory.mktemp("bank")).with_overrides(SMALL)


def defined(source, name):
    exec(source, names := {"__name__": "theirs"})
    return names[name]


def transform(factor):
    return defined(TRANSFORM.replace("0.5", str(factor)), "Quieter")()


def wrapped(factor):
    return Wrap(lambda samples, rate: samples * factor)


def augment(recipe, out, **options):
    data = out.parent / "recordings"
    sk.generate(recipe.with_overrides({"augment.steps": []}), data, jobs=1)
    return sk.augment_files(recipe, data / "audio/train", data / "metadata/train.tsv", out, **options)


@pytest.mark.parametrize("step", [transform, wrapped])
@pytest.mark.parametrize("job", ["generate", "augment", "train"])
def test_an_edited_step_is_noticed(tiny, tmp_path, job, step):
    def call(factor, **options):
        recipe = tiny.with_overrides({"augment.steps": [step(factor)]})
        (augment if job == "augment" else getattr(sk, job))(recipe, tmp_path / "out", jobs=1, **options)
        return contents(tmp_path / "out")

    first = call(0.5)
    assert call(0.5) == first
    with pytest.raises(sk.SynthkitError, match=r"code\.augment\.steps\.0\S* was"):
        call(0.25)
    assert contents(tmp_path / "out") == first
    assert call(0.25, overwrite=True) != first


def test_a_step_of_an_event_pool_is_noticed(tiny, tmp_path):
    first, second = (
        tiny.with_overrides({"scenes.place.events.0.steps": [transform(x)]}) for x in (0.5, 0.25)
    )
    sk.generate(first, tmp_path, jobs=1, shard=(0, 2))
    with pytest.raises(sk.SynthkitError, match=r"code\.scenes\.place\.events\.0\.steps\.0 was"):
        sk.generate(second, tmp_path, jobs=1, shard=(1, 2))


def test_a_training_notices_another_module(tiny, tmp_path):
    recipe = tiny.with_overrides({"train.network": {}})
    for _ in range(2):
        sk.train(recipe, tmp_path, module=defined(ENCODER, "Encoder"), jobs=1)
    with pytest.raises(sk.SynthkitError, match=r"train\.module was"):
        sk.train(recipe, tmp_path, module=defined(ENCODER.replace("relu", "tanh"), "Encoder"), jobs=1)


def test_built_in_steps_leave_no_fingerprint(tiny, tmp_path):
    sk.generate(tiny.with_overrides({"augment.steps": [{"one_of": ["gain", "mixup"]}]}), tmp_path, jobs=1)
    assert "code" not in json.loads((tmp_path / "dataset.json").read_text())["settings"]
