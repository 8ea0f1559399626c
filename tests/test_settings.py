"""A class of settings looks and fails like a plain class."""

import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import synthkit as sk
from synthkit import augment as a


def test_a_class_that_was_never_used_shows_its_parameters():
    script = "import inspect, synthkit as sk; print(*inspect.signature(sk.augment.PitchShift).parameters)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "p method semitones\n"


def test_help_has_defaults_and_descriptions():
    a.PitchShift()
    text = pydoc.plain(pydoc.render_doc(a.PitchShift))
    assert "semitones: The pitch shift in semitones." in text and "Uniform(uniform=(-2.0, 2.0))" in text
    assert "**data" not in text and text.index("Args:") < text.index("Example:")
    assert list(inspect.signature(a.OneOf).bind([a.Gain()]).arguments) == ["steps"]
    assert list(inspect.signature(a.Gain()).parameters) == [
        *("samples", "rng", "context"),
        *("sample_rate", "events", "targets", "hop", "classes", "array"),
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: a.PitchShift(semitones="x"), "PitchShift.semitones: must be a number, or one distribution"),
        (lambda: a.PitchShift(semitone=1), "did you mean 'semitones'?"),
        (lambda: a.PitchShift(2), "give settings by name, from p, method, semitones"),
        (lambda: a.Compose([a.Gain()], steps=[]), "give settings by name"),
        (lambda: a.OneOf([]), "OneOf.steps: must not be empty"),
        (lambda: a.Crop(), "Crop.duration: is required"),
        (lambda: a.Wrap(3), "Wrap.function: must be callable, not 3"),
        (lambda: sk.distributions.between(3, 1), "must go from low to high"),
    ],
)
def test_a_bad_argument_is_put_in_plain_words(make, message):
    with pytest.raises(sk.SynthkitError, match=re.escape(message)):
        make()


def test_a_class_may_have_a_constructor_of_its_own():
    class Boost(a.Gain):
        def __init__(self, most):
            super().__init__(db=(0, most))

    assert Boost(6).db.support == (0, 6)
    with pytest.raises(sk.SynthkitError, match="from low to high"):
        Boost(-6)


def test_a_mistake_in_nested_steps_keeps_its_line(tmp_path):
    (path := tmp_path / "r.yaml").write_text(
        "augment:\n  steps:\n    - one_of:\n        - gain\n        - pitch_shift: {semitones: x}\n"
    )
    with pytest.raises(sk.SynthkitError, match=r"r\.yaml:5: .*semitones: must be a number"):
        sk.load_recipe(path)
