"""Clips as recorders give them: calls in an ambience that outweighs them, DC offsets, and noise with pauses."""

import numpy as np
import pytest
import scipy.signal
import soundfile

import synthkit as sk
from synthkit import augment as a
from synthkit.augment.erasure import after_resampling
from synthkit.clip import merge_overlaps
from synthkit.datasets.recordings import load_recordings
from synthkit.formats.audio import resampled
from synthkit.plan import Step
from testkit.data import real_data
from tests.augment.bursts import RATE, burst_clip, level, tone


def field_clip(rng, boxes):
    """A low and a high call, each 15 dB under the rumble around them."""
    times = np.arange(5 * RATE) / RATE
    rumble = scipy.signal.sosfilt(
        scipy.signal.butter(2, 100, fs=RATE, output="sos"), rng.normal(size=len(times))
    )
    audio, events = 0.1 * rumble / rumble.std() + 1e-3 * rng.normal(size=len(times)), []
    for label, frequency, onset in (("low", 1200, 1.0), ("high", 7000, 3.0)):
        edges = np.clip(np.minimum(times - onset, onset + 0.6 - times) / 0.02, 0, 1)
        audio += 0.025 * edges * np.sin(2 * np.pi * frequency * times)
        band = (0.8 * frequency, 1.2 * frequency) if boxes else None
        events.append(sk.Event(label, onset, onset + 0.6, band=band))
    return sk.Clip(audio, RATE, events)


def at_8000(clip, rng):
    lower = clip.changed(audio=resampled(clip.audio, RATE, 8000), sample_rate=8000)
    return after_resampling(lower, RATE, lambda: clip)


@pytest.mark.parametrize("boxes", [True, False])
@pytest.mark.parametrize(
    ("step", "left"),
    [
        (a.LowPass(cutoff=400), []),
        (a.LowPass(cutoff=3000), ["low"]),
        (a.HighPass(cutoff=600), ["low", "high"]),
        (a.BandStop(low=500, high=3000), ["high"]),
        (a.BandPass(low=50, high=3000), ["low"]),
        (a.HighShelf(frequency=3000, db=-50), ["low"]),
        (a.Microphone(high_cut=2000), ["low"]),
        (a.PitchShift(semitones=12), ["low"]),
        (a.Speed(factor=2), ["low"]),
        (a.Compose([a.PitchShift(semitones=-24), a.LowPass(cutoff=3000)]), ["low", "high"]),
        (
            a.Wrap(lambda x, rate: a.LowPass(cutoff=3000)(sk.Clip(x, rate), np.random.default_rng()).audio),
            ["low"],
        ),
        (at_8000, ["low"]),
    ],
)
def test_a_call_is_judged_apart_from_its_ambience(step, left, boxes):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        assert [event.label for event in step(field_clip(rng, boxes), rng).events] == left


def test_a_band_follows_the_steps(rng):
    chain = a.Compose([a.Speed(factor=1.25), a.Shift(seconds=0.1), a.Gain(), a.PitchShift(semitones=-12)])
    assert chain(field_clip(rng, True), rng).events[0].band == pytest.approx((600, 900))
    boxes = [sk.Event("a", 0, 2, band=(100, 300)), sk.Event("a", 1, 3, band=(200, 400))]
    assert merge_overlaps(boxes)[0].band == (100, 400)
    assert merge_overlaps([*boxes, sk.Event("a", 2, 4)])[0].band is None
    with pytest.raises(sk.SynthkitError, match="band"):
        sk.Event("a", 0, 1, band=(300, 100))


@pytest.mark.parametrize("step", [a.Noise(snr=20), a.Compress(threshold=-20), a.Clipping(level=-6)])
@pytest.mark.parametrize("channels", [1, 2])
def test_levels_ignore_an_offset(step, channels):
    clean = burst_clip(np.random.default_rng(0), stems=False, channels=channels)
    offsets = np.array([[0.3], [-0.05]])[:channels]
    without, leaning = (
        step(sk.Clip(clean.audio + offset, RATE), np.random.default_rng(1)).audio for offset in (0, offsets)
    )
    np.testing.assert_allclose(leaning - offsets, without, atol=2e-4)


def noise_file(folder, parts):
    """Each part is seconds and an amplitude."""
    rng = np.random.default_rng(0)
    audio = np.concatenate([amplitude * rng.normal(size=int(seconds * RATE)) for seconds, amplitude in parts])
    (folder / "noise").mkdir()
    soundfile.write(folder / "noise/0.wav", audio, RATE, "FLOAT")
    return folder / "noise"


def assert_steady(audio):
    powers = np.square(audio[0, : 50 * 441]).reshape(50, -1).mean(axis=1)
    assert np.mean(powers > powers.mean() / 100) > 0.6


SOURCES = [
    [(2, 0.1), (8, 0)],
    [(4, 0), (0.3, 0.1), (6, 0)],
    [(4, 2e-4), (0.05, 0.1), (6, 2e-4)],
    [(0.05, 0.1), (0.6, 0)],
]


@pytest.mark.parametrize("parts", SOURCES, ids=str)
def test_an_excerpt_of_noise_is_mostly_sound(parts, tmp_path, rng):
    before, step = tone(1000), a.RecordedNoise(bank=noise_file(tmp_path, parts), snr=10)
    for _ in range(40):
        added = step(before, rng).audio - before.audio
        assert level(before.audio) - level(added) == pytest.approx(10, abs=0.01)
        assert_steady(added)


@pytest.mark.parametrize("parts", SOURCES, ids=str)
def test_so_is_a_background(parts, tmp_path):
    recipe = {
        "audio": {"sample_rate": RATE, "duration": 1},
        "splits": {"train": 40},
        "banks": {"noise": {"path": str(noise_file(tmp_path, parts)), "split": "shared"}},
        "scenes": {"room": {"background": {"bank": "noise"}}},
    }
    for clip in sk.Soundscapes(sk.Recipe.model_validate(recipe), "train"):
        assert_steady(clip.audio)


def test_a_stored_step_keeps_its_excerpt(tmp_path):
    bank, before = noise_file(tmp_path, SOURCES[0]), tone(1000)
    stored = Step("recorded_noise", {"snr": 10, "which": 0.5, "place": 1.9 / 9})
    added = (a.RecordedNoise(bank=bank).replay(before, [stored]).audio - before.audio)[0]
    excerpt = soundfile.read(bank / "0.wav")[0][round(1.9 * RATE) :][:RATE]
    assert np.corrcoef(added, excerpt)[0, 1] > 0.999


def test_a_low_pass_takes_the_labels_off_real_boxes(rng):
    folder = real_data("labelled/raven_birds")
    (recording,) = load_recordings(
        next(folder.glob("*.wav")), next(folder.glob("*.txt")), past_end="cut"
    ).files
    clip = recording.read()
    assert min(event.band[0] for event in clip.events) == 1231.1
    assert a.LowPass(cutoff=500)(clip, rng).erased == 9
    assert a.HighPass(cutoff=500)(clip, rng).events == clip.events


def test_a_recording_read_at_a_lower_rate_loses_what_lay_above(tmp_path, rng):
    soundfile.write(tmp_path / "field.wav", field_clip(rng, False).audio[0], RATE)
    (tmp_path / "field.txt").write_text("1\t1.6\tlow\n3\t3.6\thigh\n")
    (recording,) = load_recordings(tmp_path / "field.wav", tmp_path / "field.txt").files
    heard = {rate: [event.label for event in recording.read(0.5, 4, rate).events] for rate in (8000, 16000)}
    assert heard == {8000: ["low"], 16000: ["low", "high"]}
