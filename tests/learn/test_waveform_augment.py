"""Batches of waveforms, against the same transforms on one clip at a time.

Audio that needs gradients takes the path of a GPU, so that path is compared here too.
"""

import pickle

import numpy as np
import pytest
import torch
from numpy.random import default_rng

import synthkit as sk
from synthkit import augment as a
from synthkit.augment.timeline import fit
from synthkit.datasets import events_from_frames, frame_targets, known_frames
from synthkit.learn import WaveformAugment
from synthkit.plan import Step
from tests.augment.bursts import OWN, PARTNERS, RATE, burst_clip, level
from tests.augment.conftest import recordings  # noqa: F401

CLASSES, HOP, SECONDS = [*OWN, *PARTNERS], 0.02, 1.6


@pytest.fixture(scope="module")
def clips():
    made = []
    for item in range(4):
        clip = burst_clip(default_rng(item), (OWN, PARTNERS)[item % 2], SECONDS, channels=2, noise=1e-5)
        events = events_from_frames(frame_targets(clip.events, CLASSES, SECONDS, HOP), CLASSES, HOP, SECONDS)
        made.append(sk.Clip(clip.audio * [[1], [0.5]], RATE, events, unreviewed=[(0.2, 0.4)] * (item == 1)))
    return made


def stacked(clips):
    return (
        torch.tensor(np.stack([clip.audio for clip in clips])),
        torch.tensor(np.stack([frame_targets(clip.events, CLASSES, SECONDS, HOP) for clip in clips])),
        torch.tensor(np.stack([known_frames(clip, HOP) for clip in clips])),
    )


def one_by_one(step, clips, seed):
    """Each clip through the steps that a batch draws for it."""
    contexts = {item: a.Context(partners=clips, own_index=item) for item in range(len(clips))}
    drawn = list(zip(step._chain.leaves, step._chain.plan_batch(default_rng(seed), contexts), strict=True))
    for item, clip in enumerate(clips):
        for slot, (leaf, draws) in enumerate(drawn):
            if item in draws:
                clip = fit(
                    step.replay(clip, [Step(leaf.name, draws[item], slot)], contexts[item]), clip.samples
                )
        # Where targets are only moved and mixed, each frame takes what is at its centre, and a sliver gets none.
        kept = [e for e in clip.events if round(e.onset / HOP) < round(e.offset / HOP)]
        yield clip if step._chain.follows_sounds else clip.changed(events=kept)


STEPS = {
    "gain": lambda _: a.Gain(),
    "shift": lambda _: a.Shift(seconds=(-3, 3)),
    "shift without wrap": lambda _: a.Shift(seconds={"choice": [-9, -0.31, 0, 0.57, 9]}, wrap=False),
    "slower": lambda _: a.Speed(factor=(0.7, 1)),
    "faster": lambda _: a.Speed(factor=(1, 1.2)),
    "past Nyquist": lambda _: a.Speed(factor=(2.7, 2.8)),
    "low pass": lambda _: a.LowPass(cutoff=(2400, 2500)),
    "high pass": lambda _: a.HighPass(),
    "band pass": lambda _: a.BandPass(low=(1500, 1600), high={"choice": [5000, 30000]}),
    "band stop": lambda _: a.BandStop(low=1100, high=3700),
    "shelves": lambda _: a.SomeOf([a.LowShelf(), a.HighShelf(), a.Peak()], count=2),
    "equalizer": lambda _: a.Equalizer(),
    "microphone": lambda _: a.Microphone(),
    "measured microphone": lambda folder: a.Microphone(bank=folder / "responses"),
    "distance": lambda _: a.Distance(metres=(100, 1500)),
    "noise": lambda _: a.Noise(colour=["white", "pink"]),
    "recorded noise": lambda folder: a.RecordedNoise(bank=folder / "hum"),
    "reverb": lambda _: a.Reverb(rt60=(0.1, 0.4)),
    "block mix": lambda _: a.BlockMix(),
    "mixup": lambda _: a.Mixup(weight=(0.2, 0.8)),
    "chain": lambda _: a.Compose(
        [a.Shift(), a.Mixup(p=0.7), a.OneOf([a.Gain(), a.Noise()]), a.Shift(wrap=False)]
    ),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("p", [1, 0.5])
def test_a_batch_is_its_clips_transformed_one_by_one(name, as_on_a_gpu, p, clips, recordings):  # noqa: F811
    step = STEPS[name](recordings).model_copy(update={"p": p})
    expected = list(one_by_one(step, clips, 2))
    assert 0 < sum(bool(clip.steps) for clip in expected) <= (4 if p == 1 else 3)
    given = stacked(clips)
    module = WaveformAugment(step, RATE)
    audio, targets, known = module(given[0].requires_grad_(as_on_a_gpu), *given[1:], rng=default_rng(2))

    wanted = stacked(expected)
    torch.testing.assert_close((targets, known), wanted[1:])
    # A filter on the CPU cuts its own ringing at the end. The two resamplers differ close to Nyquist.
    error = (audio.detach() - wanted[0])[..., : -RATE // 5].numpy()
    assert not error.any() or level(error) - level(given[0].detach().numpy()) < (-50 if as_on_a_gpu else -120)
    torch.testing.assert_close(given, stacked(clips), rtol=0, atol=0)
    if as_on_a_gpu:
        audio.square().sum().backward()
        assert given[0].grad.isfinite().all() and given[0].grad.any()


@pytest.mark.parametrize("seed", range(20))
def test_targets_follow_any_chain_as_the_events_of_clips_do(seed, clips):
    kinds = ["shift", "shift without wrap", "mixup", "mixup", "block mix", "low pass", "faster", "gain"]
    names = default_rng(seed).choice(kinds, 4)
    step = a.Compose([STEPS[name](None).model_copy(update={"p": 0.7}) for name in names])
    result = WaveformAugment(step, RATE)(*stacked(clips), rng=default_rng(seed))
    torch.testing.assert_close(result[1:], stacked(list(one_by_one(step, clips, seed)))[1:])


@pytest.mark.parametrize("weight", [0, 1])
def test_a_mixup_that_leaves_one_clip_out_can_be_followed_by_any_step(weight, clips):
    step = a.Compose([a.Mixup(weight=weight), a.LowPass(cutoff=2500), a.Speed(), a.Shift()])
    result = WaveformAugment(step, RATE)(*stacked(clips), rng=default_rng(0))
    torch.testing.assert_close(result[1:], stacked(list(one_by_one(step, clips, 0)))[1:])


def test_a_batch_picks_steps_as_often_as_single_clips_do():
    gains = [a.Gain(db=20 * np.log10(factor), p=0.8) for factor in (2, 3, 5, 7, 11)]
    step = a.Compose([a.OneOf(gains[:2], weights=(3, 1), p=0.5), a.SomeOf(gains[2:], count=2)], p=0.9)
    rng, ones = default_rng(0), torch.ones(3000, 1, 1)
    batch = WaveformAugment(step, 8000)(ones, rng=rng).flatten().round().numpy()
    single = np.round([step(np.ones(1), rng, sample_rate=8000)[0] for _ in ones])
    assert set(batch) == set(single)
    for factor in set(single):
        assert (batch == factor).mean() == pytest.approx((single == factor).mean(), abs=0.03)


def test_an_unlabelled_item_stays_unknown_though_its_frames_end_before_its_audio():
    module = WaveformAugment(a.Shift(seconds=0.5), 8000, hop=0.1)
    *_, known = module(torch.zeros(1, 1, 16000), torch.zeros(1, 18, 2), torch.zeros(1, 18, dtype=torch.bool))
    assert not known.any()


@pytest.mark.parametrize("name", STEPS)
def test_the_device_and_precision_are_kept_without_reading_values_back(name, clips, recordings):  # noqa: F811
    audio, targets, _ = stacked(clips)
    module = WaveformAugment(STEPS[name](recordings), RATE, drop_erased=False)
    result, moved = module(audio.to("meta", torch.float16), targets)
    assert (result.device.type, result.dtype, result.shape) == ("meta", torch.float16, audio.shape)
    assert moved.shape == targets.shape


def test_erased_events_lose_their_targets_unless_that_is_turned_off(clips):
    audio, targets, _ = stacked(clips[:1])
    for drop_erased in (True, False):
        _, after = WaveformAugment(a.LowPass(cutoff=2500), RATE, drop_erased=drop_erased)(audio, targets)
        assert after[0].amax(0)[:3].tolist() == [1, 1, 0 if drop_erased else 1]


def test_soft_targets_are_mixed_by_the_audios_weight():
    targets = torch.rand(2, 10, 3, generator=torch.Generator().manual_seed(0))
    audio, mixed = WaveformAugment(a.Mixup(weight=(0, 1)), 8000)(torch.eye(2)[:, None], targets)
    torch.testing.assert_close(mixed, torch.einsum("ij,jfc->ifc", audio[:, 0], targets))


def test_it_is_a_module_like_any_other():
    audio, model = torch.ones(8, 1, 80), torch.nn.Sequential(WaveformAugment([a.Gain()], 8000))
    torch.manual_seed(0)
    first, second = model(audio), model(audio)
    torch.manual_seed(0)
    assert torch.equal(pickle.loads(pickle.dumps(model))(audio), first)
    assert len(torch.cat([first, second]).unique()) == 16
    assert model.eval()(audio) is audio and not model.state_dict()


@pytest.mark.parametrize(
    ("step", "given", "message"),
    [
        (a.PitchShift(), (), "PitchShift.*in your Dataset"),
        (a.BlockMix(block=1), (), "cannot be applied to a batch"),
        (a.Mixup(partners=[sk.Clip(np.zeros(8), 8000)]), (), "from the batch"),
        (a.Gain(), (torch.zeros(4, 800),), r"audio\[:, None\]"),
        (a.Gain(), (torch.zeros(4, 800, 2),), r"\(batch, channels, samples\)"),
        (a.Gain(), (torch.zeros(4, 1, 800), torch.zeros(4, 3)), r"\(4, frames, classes\)"),
        (a.Gain(), (torch.zeros(4, 1, 800), torch.zeros(4, 3, 50)), "classes before their frames"),
        (a.Gain(), (torch.zeros(4, 1, 800), torch.zeros(4, 50, 3), torch.ones(4, 50)), "bool tensor"),
    ],
)
def test_mistakes_name_their_cause(step, given, message):
    with pytest.raises(sk.SynthkitError, match=message):
        WaveformAugment(step, 8000)(*given)
