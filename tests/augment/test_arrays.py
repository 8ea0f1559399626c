"""Transforms on arrays and tensors, with events or targets, against the same transforms on clips."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from numpy.random import default_rng

import synthkit as sk
from synthkit import augment as a
from synthkit.augment.timeline import fit
from synthkit.datasets import events_from_frames, frame_targets
from tests.augment.bursts import OWN, PARTNERS, RATE, assert_labels_true, burst_clip
from tests.augment.test_truth import BUILT_IN, COMBINING, examples, frequency_ratio

CLASSES, HOP = [*OWN, *PARTNERS], 0.02
NOISE = (0.1 * default_rng(0).standard_normal(32000)).astype(np.float32)
"""Four seconds at 8 kHz."""


def on_frames(clip):
    """With labels rounded outwards to frames, so that a matrix says exactly what they say."""
    widened = [event.moved(max(event.onset - HOP / 2, 0), event.offset + HOP / 2) for event in clip.events]
    matrix = frame_targets(widened, CLASSES, clip.duration, HOP)
    return sk.Clip(clip.audio, RATE, events_from_frames(matrix, CLASSES, HOP)), matrix


def check_against_clip(step, clip, matrix, seed):
    expected = step(clip, default_rng(seed))
    if not step._chain.sets_duration(expected.steps):
        expected = fit(expected, clip.samples)
    samples, events = step(clip.audio, default_rng(seed), sample_rate=RATE, events=clip.events)
    assert np.array_equal(samples, expected.audio) and events == expected.events
    samples, targets = step(clip.audio, default_rng(seed), sample_rate=RATE, targets=matrix, classes=CLASSES)
    assert np.array_equal(samples, expected.audio)
    np.testing.assert_allclose(targets, frame_targets(events, CLASSES, expected.duration, HOP), atol=1e-6)
    return expected, targets


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_transform_does_what_it_does_to_a_clip(name, recordings, rng):
    clip, matrix = on_frames(burst_clip(rng))
    step = examples(recordings, [burst_clip(rng, PARTNERS, stems=False)])[name]
    check_against_clip(step, clip, matrix, 1)


@pytest.mark.parametrize("seed", range(12))
def test_targets_stay_on_the_sound_through_a_chain(seed, recordings):
    rng = default_rng(seed)
    clip, matrix = on_frames(burst_clip(rng))
    steps = examples(recordings, [clip])
    names = rng.choice(
        ["time_stretch", "speed", "shift", "silence", "low_pass", "gain", *COMBINING], 4, False
    )
    result, targets = check_against_clip(a.Compose([steps[name] for name in names]), clip, matrix, seed)
    heard = result.changed(events=events_from_frames(targets, CLASSES, HOP))
    ratio = frequency_ratio(result.steps)
    assert_labels_true(heard, {label: hertz * ratio for label, hertz in OWN.items()}, tolerance=0.045)


@pytest.mark.parametrize(
    "samples",
    [
        NOISE,
        NOISE[None].astype(np.float64),
        NOISE.astype(np.float16),
        np.stack([NOISE, -NOISE], axis=1).T,
        np.frombuffer(NOISE.tobytes(), np.float32),
        torch.tensor(NOISE),
        torch.tensor(NOISE).expand(2, -1).double(),
        torch.tensor(NOISE).bfloat16(),
    ],
)
def test_the_kind_and_the_shape_are_kept(samples):
    before = torch.tensor(samples.tolist())
    for step in (a.Gain(p=0), a.TimeStretch(factor=0.8), a.Speed(factor=0.8), a.Gain(db=6)):
        result = step(samples, sample_rate=8000)
        assert (type(result), result.dtype, result.shape) == (type(samples), samples.dtype, samples.shape)
    torch.testing.assert_close(torch.tensor(result.tolist()), 1.995 * before, rtol=0.01, atol=1e-4)
    assert samples.tolist() == before.tolist()


def test_the_calls_of_audiomentations_work():
    step = a.Shift(seconds=1)
    for result in (
        step(NOISE, 8000),
        step(samples=NOISE, sample_rate=np.int64(8000)),
        step(NOISE.tolist(), 8e3),
    ):
        assert np.array_equal(result, np.roll(NOISE, 8000))


@pytest.mark.parametrize(
    ("steps", "seconds"),
    [
        ([a.Crop(duration=2), a.TimeStretch(factor=1.3)], 2),
        ([a.TimeStretch(factor=2), a.Crop(duration=6)], 6),
        ([a.Pad(duration=5), a.Speed(factor=1.5)], 5),
        ([a.BlockMix(block=1)], 1),
    ],
)
def test_only_a_step_that_sets_the_duration_changes_the_length(steps, seconds):
    samples, targets = a.Compose(steps)(NOISE, 8000, targets=np.ones((200, 2)))
    assert (samples.shape, targets.shape) == ((8000 * seconds,), (50 * seconds, 2))


Row = namedtuple("Row", "name start end")


@pytest.mark.parametrize(
    "form",
    [
        lambda spans: [("dog", *span) for span in spans],
        lambda spans: [[3, *span, 0.5] for span in spans],
        lambda spans: [Row("dog", *span) for span in spans],
        lambda spans: [sk.Event("dog", *span) for span in spans],
        lambda spans: [{"label": "dog", "onset": on, "offset": off, "score": 0.9} for on, off in spans],
        lambda spans: [
            {"event_label": "dog", "onset": on, "offset": off, "weight": 0.5} for on, off in spans
        ],
        lambda spans: {
            "label": ["dog"] * len(spans),
            "onset": [s[0] for s in spans],
            "offset": [s[1] for s in spans],
        },
    ],
)
def test_events_come_back_in_their_form(form):
    _, events = a.Shift(seconds=2)(NOISE, 8000, events=form([(1.0, 2.5)]))
    assert repr(events) == repr(form([(0.0, 0.5), (3.0, 4.0)]))
    assert a.Shift()(NOISE, 8000, events=form([]))[1] == form([])
    assert a.Gain()(NOISE, 8000, events=form([(1.0, 4.05)]))[1] == form([(1.0, 4.0)])


def test_a_form_without_weights_leaves_out_what_mixup_made_inaudible():
    partners = [sk.Clip(NOISE, 8000, [sk.Event("cat", 0, 1)])]
    faint, even = (a.Mixup(weight=weight, partners=partners) for weight in (0.99, 0.5))
    assert faint(NOISE, 8000, events=[("dog", 1, 2)])[1] == [("dog", 1, 2)]
    assert faint(NOISE, 8000, events=[("dog", 1, 2, 1)])[1] == [("cat", 0, 1, 0.01), ("dog", 1, 2, 0.99)]
    (cat,) = even(NOISE, 8000, events=[])[1]
    assert cat == ("cat", 0, 1) and cat.label == "cat"


@pytest.mark.parametrize("kind", [np.asarray, lambda values: torch.tensor(values).float()])
@pytest.mark.parametrize("judged", [[], [a.Peak(db=0)]], ids=["whole", "sound by sound"])
def test_soft_targets_keep_their_values(kind, judged, rng):
    soft = rng.random((100, 3)) * (rng.random((100, 3)) < 0.8)
    silent = np.zeros((25, 3))
    for steps, expected in [
        ([a.Gain()], soft),
        ([a.Shift(seconds=1)], np.roll(soft, 25, 0)),
        # Each step alone moves by less than half a frame.
        ([a.Shift(seconds=0.015)] * 8, np.roll(soft, 3, 0)),
        ([a.Shift(seconds=-1, wrap=False)], np.concatenate([soft[25:], silent])),
        ([a.Crop(duration=2, start=1)], soft[25:75]),
        ([a.Silence(duration=1, start=1)], np.concatenate([soft[:25], silent, soft[50:]])),
        ([a.TimeStretch(factor=2)], soft[:50].repeat(2, 0)),
        ([a.BlockMix(block=2)], np.maximum(soft[:50], soft[50:])),
    ]:
        result = a.Compose([*judged, *steps])(NOISE, rng, sample_rate=8000, targets=kind(soft))[1]
        assert type(result) is type(kind(soft)) and (result == kind(expected)).all(), steps


def test_soft_targets_follow_a_reversal_by_a_wrapped_function(rng):
    clip, matrix = on_frames(burst_clip(rng))
    soft = matrix * np.linspace(0.3, 0.9, len(matrix), dtype=np.float32)[:, None] + 0.01
    _, result = a.Wrap(lambda samples, rate: samples[::-1])(clip.audio[0], RATE, targets=soft)
    assert np.array_equal(result, soft[::-1])


@pytest.mark.parametrize("floor", [0, 0.1])
def test_an_erased_event_loses_its_soft_target(floor, rng):
    clip, matrix = on_frames(burst_clip(rng))
    soft = np.maximum(0.4 * matrix, floor)
    _, result = a.LowPass(cutoff=2500)(clip.audio, RATE, targets=soft)
    assert np.array_equal(result[:, :2], soft[:, :2]) and (result[:, 2] == np.float32(floor)).all()


def test_an_event_of_one_frame_outlasts_a_squeeze():
    for frame in range(40, 44):
        targets = np.zeros((100, 1), np.uint8)
        targets[frame] = 1
        _, result = a.TimeStretch(factor=0.25)(NOISE, 8000, targets=targets)
        assert result.dtype == np.uint8 and np.flatnonzero(result).tolist() == [10]


def test_a_hop_settles_the_layout_and_the_frames():
    wide = np.eye(8, 20, dtype=bool)
    assert np.array_equal(a.Shift(seconds=1)(NOISE, 8000, targets=wide, hop=0.5)[1], np.roll(wide, 2, 0))
    for frames in (62, 63, 64):
        targets = np.zeros((frames, 1))
        targets[10:20] = 0.7
        _, result = a.Shift(seconds=0.64)(NOISE, 8000, targets=targets, hop=0.064)
        assert np.array_equal(result, np.roll(targets, 10, 0))


MIXUP = a.Mixup(weight=0.5, partners=[sk.Clip(NOISE, 8000, [sk.Event("cat", 0, 1)])])


@pytest.mark.parametrize(
    ("samples", "keywords", "message"),
    [
        (NOISE.reshape(-1, 2), {}, r"\(channels, samples\), not \(16000, 2\)"),
        (NOISE.reshape(100, -1), {}, "WaveformAugment"),
        (NOISE.reshape(4, 1, -1), {}, "WaveformAugment"),
        (NOISE[:0], {}, "shaped"),
        (NOISE.astype(np.int16), {}, "floating point"),
        (NOISE * np.nan, {}, "NaN"),
        (torch.ones(9, requires_grad=True), {}, "gradients"),
        ("dog.wav", {}, "array or a tensor, not str"),
        (NOISE, {"sample_rate": None}, "sample_rate="),
        (NOISE, {"sample_rate": 0.5}, "sample_rate="),
        (NOISE, {"rng": 3}, "default_rng"),
        (sk.Clip(NOISE, 8000), {}, "its own sample rate"),
        (NOISE, {"events": [(1.0, 2.0, "dog")]}, r"\(label, onset, offset\)"),
        (NOISE, {"events": [(1.0, 2.0, 3)]}, r"\(label, onset, offset\)"),
        (NOISE, {"events": [(np.float32(1), np.float32(2), 3)]}, r"\(label, onset, offset\)"),
        (NOISE, {"events": ("dog", 1, 2)}, "must be a list of"),
        (NOISE, {"events": [{"label": "dog", "start": 1, "end": 2}]}, "dicts with those keys"),
        (NOISE, {"events": [sk.Event("dog", 1, 2), ("dog", 1, 2)]}, "one form"),
        (NOISE, {"events": [("dog", 8000, 16000)]}, "times are in seconds"),
        (NOISE, {"events": [], "targets": np.ones((9, 1))}, "not both"),
        (NOISE, {"hop": 0.1}, "together with `targets`"),
        (NOISE, {"targets": np.ones(9)}, r"\(frames, classes\)"),
        (NOISE, {"targets": np.ones((3, 200))}, "classes before their frames"),
        (NOISE, {"targets": np.ones((3, 200)), "hop": 0.02}, "hold 200 frames"),
        (NOISE, {"targets": np.ones((3, 200)), "classes": "abc"}, r"\(frames, 3\)"),
        (NOISE, {"targets": -np.ones((9, 1))}, "from 0 to 1"),
        (NOISE, {"targets": np.ones((9, 1))}, "give `classes=`"),
        (NOISE, {"targets": np.ones((9, 1)), "classes": ["bat"]}, "'cat'"),
        (NOISE, {"targets": np.ones((9, 1), bool), "classes": ["cat"]}, "floating point, not bool"),
    ],
)
def test_mistakes_name_their_cause(samples, keywords, message):
    with pytest.raises(sk.SynthkitError, match=message):
        MIXUP(samples, **{"sample_rate": 8000} | keywords)
