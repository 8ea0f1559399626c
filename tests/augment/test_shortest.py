"""A crop past the end of a clip, or a clip past the size limit, is refused before anything is written."""

import pytest

import synthkit as sk
from synthkit.augment import Compose, Pad, TimeStretch
from synthkit.datasets.augment_files import augment_files
from tests.small_runs import tiny_recipe


def crop(start):
    return {"crop": {"start": start, "duration": 0.3}}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Its clips last from 0.4 to 0.6 s."""
    return tiny_recipe(tmp_path_factory.mktemp("bank"))


@pytest.mark.parametrize(
    "steps",
    [
        [crop(0.7)],
        [crop(0.4)],
        [crop({"uniform": [0.5, 0.9]})],
        [{"speed": {"factor": {"uniform": [1, 2]}}}, crop(0.3)],
        [{"pad": {"duration": 2, "p": 0.9}}, crop(1)],
        [{"one_of": [{"pad": {"duration": 2}}, "gain"]}, crop(1)],
        [{"some_of": [crop(0.7), "gain"]}],
        [crop(0.25), crop(0.2)],
        [{"block_mix": {"block": 1}}, crop(0.25)],
    ],
    ids=str,
)
def test_refused(tiny, tmp_path, steps):
    with pytest.raises(sk.SynthkitError, match=r"augment\.steps.*crop\.start.*a clip can end at"):
        sk.generate(tiny.with_overrides({"augment.steps": steps}), tmp_path / "out", jobs=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "steps",
    [
        [crop(0.39)],
        [crop({"uniform": [0, 9]})],
        [{"time_stretch": {"factor": 2}}, crop(0.7)],
        [{"pad": {"duration": 2}}, crop(1)],
        [{"one_of": [crop(0.35), crop(0.3)]}],
    ],
    ids=str,
)
def test_allowed_and_rendered(tiny, steps):
    clips = sk.Soundscapes(tiny.with_overrides({"augment.steps": steps}), "train")
    assert all(0 < clip.duration <= 0.3 for clip in clips)


def test_recordings_are_judged_by_their_own_length(tiny, tmp_path):
    sk.generate(tiny.with_overrides({"audio.duration": 2}), data := tmp_path / "data", jobs=1)
    inputs = data / "audio/test", data / "metadata/test.tsv", tmp_path / "out"
    with pytest.raises(sk.SynthkitError, match="can end at 2 s"):
        augment_files(tiny.with_overrides({"augment.steps": [crop(2)]}), *inputs, jobs=1)
    assert not (tmp_path / "out").exists()
    assert augment_files(tiny.with_overrides({"augment.steps": [crop(1)]}), *inputs, jobs=1).files == 5


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"pad": {"duration": 14_000, "p": 0.01}}], r"steps.*pad.*can make a clip of 14000 s"),
        ([{"time_stretch": {"factor": 10}}] * 4, r"steps.*3.*time_stretch.*can make"),
        ([{"pad": {"duration": 1000}}, {"one_of": ["gain", {"speed": {"factor": 0.1}}]}], r"speed.*can make"),
        ([{"speed": {"factor": 10}}] * 4, r"speed.*can need a clip of 6000 s"),
    ],
    ids=str,
)
def test_a_clip_past_the_size_limit_is_refused(tiny, tmp_path, steps, message):
    recipe = tiny.with_overrides({"augment.steps": steps, "audio.sample_rate": 96_000, "audio.channels": 2})
    with pytest.raises(sk.SynthkitError, match=f"{message}.*1,000,000,000 samples"):
        sk.generate(recipe, tmp_path / "out", jobs=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("step", [Pad(duration=14_000), Compose([TimeStretch(factor=10)] * 4)])
def test_so_it_is_in_python(step, rng):
    with pytest.raises(sk.SynthkitError, match="over 1,000,000,000 samples"):
        step(sk.Clip(rng.normal(size=(2, 96_000)), 96_000), rng)
