"""The user's own steps: labels stay true whatever they do to the audio, or the step is refused."""

import numpy as np
import pytest
import scipy.signal
import soundfile

import synthkit as sk
from synthkit import augment as a
from synthkit.augment.timeline import window
from synthkit.datasets.audit import audit
from testkit.data import real_data
from tests.augment.bursts import OWN, RATE, assert_labels_true, assert_well_formed, burst_clip, tone


def delayed(x, rate, seconds=0.3):
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(round(seconds * rate), 0)])[..., : x.shape[-1]]


def low_passed(x, rate):
    return scipy.signal.sosfilt(scipy.signal.butter(12, 2500, fs=rate, output="sos"), x)


def hiss(x, decibels):
    return x + 10 ** (decibels / 20) * np.random.default_rng(1).standard_normal(x.shape)


def in_room(x, rate):
    tail = np.random.default_rng(2).standard_normal(rate) * 0.02 * 10 ** (-3 * np.arange(rate) / rate)
    return x + scipy.signal.fftconvolve(x, tail)[: len(x)]


def built_in(transform):
    def process(x, rate):
        return window(transform(sk.Clip(x, rate), np.random.default_rng(0)), 0, len(x)).audio[0]

    return process


class Late(a.Transform):
    def process(self, audio, sample_rate, drawn):
        return delayed(audio, sample_rate)


class LinearLate(Late):
    linear = True


class Careless(a.Transform):
    def apply(self, clip, drawn, context):
        return clip.changed(audio=delayed(clip.audio, clip.sample_rate))


class Careful(a.Transform):
    def apply(self, clip, drawn, context):
        later = window(clip, -6615, clip.samples + 6615)
        return later.changed(audio=low_passed(later.audio, clip.sample_rate), stems=())


MOVES = {
    "process": Late(),
    "linear": LinearLate(),
    "apply": Careless(),
    "short delay": a.Wrap(lambda x, rate: delayed(x, rate, 0.05)),
    "rotation": a.Wrap(lambda x, rate: np.roll(x, -rate, axis=-1)),
    "reversal": a.Wrap(lambda x, rate: x[..., ::-1]),
    "inverted": a.Wrap(lambda x, rate: -0.3 * delayed(x, rate)),
}
HONEST = {
    "quiet": lambda x, rate: x / 100,
    "quiet and dull": built_in(a.Compose([a.HighShelf(frequency=1500, db=-15), a.Gain(db=-15)])),
    "inverted": lambda x, rate: -x,
    "hiss": lambda x, rate: hiss(x, -10),
    "distortion": lambda x, rate: np.tanh(50 * x),
    "room": in_room,
    "echo": lambda x, rate: x + 0.7 * delayed(x, rate),
    "tremolo": lambda x, rate: x * (0.55 + 0.45 * np.sin(30 * np.arange(len(x)) / rate)),
    "equalizer": built_in(a.Equalizer(db=(-9, 9))),
    "pitch": built_in(a.Compose([a.PitchShift(semitones=4), a.Noise(snr=10), a.Gain(db=-10)])),
}


@pytest.mark.parametrize("name", MOVES)
def test_labels_follow_a_move_that_is_certain(name):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        result = MOVES[name](burst_clip(rng, stems=seed > 1, channels=1 + seed % 2), rng)
        assert_well_formed(result)
        assert_labels_true(result, OWN)


def test_a_delay_is_followed_to_the_sample_with_its_stems(rng):
    before = burst_clip(rng)
    after = a.Wrap(lambda x, rate: delayed(x, rate, 1234 / RATE))(before, rng)
    assert after.events[0].onset == pytest.approx(before.events[0].onset + 1234 / RATE, abs=1e-9)
    assert not after.stems[-1].audio.any()


@pytest.mark.parametrize(
    ("process", "message"),
    [
        (built_in(a.TimeStretch(factor=1.25)), "stretched the audio by a factor of 1.25"),
        (built_in(a.TimeStretch(factor=0.9)), "stretched the audio by a factor of 0.90"),
        (built_in(a.Speed(factor=0.8)), "stretched the audio by a factor of 1.25"),
        (
            lambda x, rate: np.concatenate([np.array_split(x, 4)[at] for at in (0, 2, 1, 3)]),
            "moved the audio",
        ),
    ],
)
def test_any_other_move_is_refused(process, message, rng):
    with pytest.raises(sk.SynthkitError, match=f"'wrap' has {message}.*did not move the labels"):
        a.Wrap(process)(burst_clip(rng, duration=8, noise=1e-3), rng)


@pytest.mark.parametrize("name", HONEST)
def test_a_step_that_keeps_the_timing_keeps_the_labels(name):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        before = burst_clip(rng, stems=seed > 1, noise=(0, 1e-2)[seed % 2])
        assert a.Wrap(HONEST[name])(before, rng).events == before.events


@pytest.mark.parametrize("name", HONEST)
def test_so_it_does_on_real_sounds(name, rng):
    for path in sorted(real_data("esc10").glob("*/1-*-A.ogg"))[::8]:
        audio, rate = soundfile.read(path, frames=66150, always_2d=True)
        before = sk.Clip(audio[:, 0], rate, [sk.Event("sound", 0.0, 1.2)])
        assert a.Wrap(HONEST[name])(before, rng).events == before.events, path


@pytest.mark.parametrize("stems", [True, False])
@pytest.mark.parametrize(
    "step", [a.Wrap(low_passed), a.Wrap(lambda x, rate: hiss(low_passed(x, rate), -35)), Careful()]
)
def test_a_filter_of_the_users_own_takes_the_label(step, stems, rng):
    result = step(burst_clip(rng, stems=stems), rng)
    assert ([event.label for event in result.events], result.erased) == (["a", "b"], 1)


def test_a_muted_span_loses_its_label(rng):
    result = a.Wrap(lambda x, rate: x * (np.arange(len(x)) < rate))(tone(500, 2), rng)
    assert [(event.onset, event.offset) for event in result.events] == [(0, pytest.approx(1, abs=0.03))]


@pytest.fixture(scope="module")
def beeps(tmp_path_factory):
    """A recipe of two classes of tone over noise, without its steps."""
    bank = tmp_path_factory.mktemp("beeps")
    for label, frequency in (("a", OWN["a"]), ("c", OWN["c"])):
        (bank / label).mkdir()
        audio = tone(frequency, 0.8).audio[0] * scipy.signal.windows.tukey(int(0.8 * RATE), 0.02)
        soundfile.write(bank / label / "0.wav", audio, RATE)
    return {
        "audio": {"sample_rate": RATE, "duration": 3},
        "splits": {"train": 4},
        "banks": {"beeps": {"path": str(bank), "split": "shared"}},
        "scenes": {
            "room": {"background": {"noise": "pink"}, "events": [{"bank": "beeps", "count": 2, "snr": 30}]}
        },
    }


@a.register
class Muffle(a.Transform):
    def process(self, audio, sample_rate, drawn):
        return low_passed(audio, sample_rate)


a.register(Late)


@pytest.mark.parametrize("place", ["augment.steps", "scenes.room.events.0.steps"])
def test_in_a_recipe(beeps, place):
    recipe = sk.Recipe.model_validate(beeps)
    plain, late, muffled = (
        list(sk.Soundscapes(recipe.with_overrides({place: steps}), "train"))
        for steps in ([], ["late"], ["muffle"])
    )
    assert {event.label for clip in plain for event in clip.events} == {"a", "c"}
    assert {event.label for clip in muffled for event in clip.events} == {"a"}
    for before, after in zip(plain, late, strict=True):
        onsets = [event.onset + 0.3 for event in before.events]
        assert [event.onset for event in after.events] == pytest.approx(onsets, abs=0.03)


@pytest.mark.parametrize("stems", [True, False])
def test_an_audit_finds_labels_that_a_step_left_behind(beeps, stems, tmp_path, monkeypatch):
    recipe = sk.Recipe.model_validate(beeps).with_overrides(
        {"augment.steps": ["late"], "output.stems": stems}
    )
    sk.generate(recipe, tmp_path / "right", jobs=1)
    with monkeypatch.context() as unchecked:
        unchecked.setattr("synthkit.augment.checked.find_move", lambda before, after: None)
        unchecked.setattr("synthkit.augment.checked.without_erased_by_unknown", lambda _, after, __: after)
        sk.generate(recipe, tmp_path / "wrong", jobs=1)
    assert audit(tmp_path / "right", jobs=1).passed
    # Stems show it without rendering, so also where the step's module is not at hand.
    breaches = audit(tmp_path / "wrong", sample=0 if stems else 4, jobs=1).breaches
    assert len({breach.clip for breach in breaches}) == 4
    assert not stems or all("300 ms later" in breach.cause for breach in breaches)
