"""Labels against the waveform, for every registered transform and for random chains of them."""

from dataclasses import replace

import numpy as np
import orjson
import pytest

from synthkit import augment as a
from synthkit.plan import Step
from tests.augment.bursts import OWN, PARTNERS, assert_labels_true, assert_well_formed, burst_clip

OF_OTHER_LIBRARIES = ("audiomentations", "pedalboard")
SPATIAL = ("rotate", "channel_swap")  # tests/spatial measures these
BUILT_IN = sorted(
    name
    for name, kind in a.TRANSFORMS.items()
    if kind.__module__.startswith("synthkit.") and name not in OF_OTHER_LIBRARIES + SPATIAL
)
MIXING = ("block_mix", "mixup", "splice")
COMBINING = ("compose", "one_of", "some_of", "by_copy")


def examples(recordings, partners):
    """Settings strong enough to matter, and mild enough that every burst can be found by its frequency."""
    moves = [a.Shift(seconds=(-1, 1)), a.Silence()]
    return {
        "time_stretch": a.TimeStretch(factor=(0.7, 1.4)),
        "pitch_shift": a.PitchShift(semitones=(-2, 2)),
        "speed": a.Speed(factor=(0.9, 1.1)),
        "shift": a.OneOf(
            [a.Shift(seconds=(-2, 2)), a.Shift(seconds=(-1, 1), wrap=False), a.Shift(seconds=0.003)]
        ),
        "crop": a.Crop(duration=(1.5, 3)),
        "pad": a.Pad(duration=(4, 6), before=(0, 1)),
        "silence": a.Silence(duration=(0.1, 1)),
        "block_mix": a.BlockMix(partners=partners),
        "mixup": a.Mixup(weight=(0.4, 0.6), partners=partners),
        "splice": a.Splice(duration=(0.5, 1.5), partners=partners),
        "reverb": a.OneOf([a.Reverb(rt60=(0.1, 0.3), drr=22), a.Reverb(bank=recordings / "responses")]),
        "microphone": a.OneOf(
            [a.Microphone(high_cut=(9000, 20000)), a.Microphone(bank=recordings / "responses")]
        ),
        "codec": a.Codec(bitrate=(64, 96), quality=(3, 6)),
        "distance": a.Distance(metres=(5, 30)),
        "gain": a.Gain(db=(-6, 6)),
        "compress": a.Compress(threshold=-6, ratio=3),
        "clipping": a.OneOf([a.Clipping(level=(-2, 0)), a.Clipping(level=0, soft=True)]),
        "low_pass": a.LowPass(cutoff=(9500, 10500)),
        "high_pass": a.HighPass(cutoff=(50, 500)),
        "band_pass": a.BandPass(low=(100, 400), high=(9500, 10500)),
        "band_stop": a.BandStop(low=(100, 200), high=(300, 500)),
        "low_shelf": a.LowShelf(db=(-5, 5)),
        "high_shelf": a.HighShelf(db=(-5, 5)),
        "peak": a.Peak(db=(-5, 5), q=(0.5, 8)),
        "equalizer": a.Equalizer(db=(-3, 3)),
        "noise": a.Noise(snr=(32, 40), colour=["white", "pink", "brown"]),
        "recorded_noise": a.RecordedNoise(bank=recordings / "hum", snr=(15, 20)),
        "compose": a.Compose(moves),
        "one_of": a.OneOf(moves),
        "some_of": a.SomeOf(moves, count={"integers": [1, 2]}),
        "by_copy": a.ByCopy(moves),
    }


def frequency_ratio(steps):
    semitones = sum(step.drawn["semitones"] for step in steps if step.name == "pitch_shift")
    return 2 ** (semitones / 12) * np.prod([step.drawn["factor"] for step in steps if step.name == "speed"])


def check(names, seed, recordings):
    rng = np.random.default_rng(seed)
    form = {"channels": 1 + seed % 2, "stems": seed % 3 > 0}
    clip, partners = burst_clip(rng, **form), [burst_clip(rng, PARTNERS, **form)]
    untouched = [
        (each.audio.copy(), list(each.events), [s.audio.copy() for s in each.stems])
        for each in (clip, *partners)
    ]
    available = examples(recordings, partners)
    chain = a.Compose([available[name] for name in names])
    result = chain(clip, rng)

    assert_well_formed(result)
    assert_labels_true(result, {label: hertz * frequency_ratio(result.steps) for label, hertz in OWN.items()})
    for at, step in enumerate(result.steps):
        if step.name in MIXING:
            ratio = frequency_ratio(result.steps[at:])
            assert_labels_true(result, {label: hertz * ratio for label, hertz in PARTNERS.items()})
    assert not np.array_equal(result.audio, clip.audio) or names == ["pad"]
    stored = [Step(**step) for step in orjson.loads(orjson.dumps(result.steps))]
    assert stored == result.steps
    assert np.array_equal(chain.replay(clip, stored).audio, result.audio)
    for each, (audio, events, stems) in zip((clip, *partners), untouched, strict=True):
        assert np.array_equal(each.audio, audio)
        assert each.events == events
        assert all(np.array_equal(stem.audio, old) for stem, old in zip(each.stems, stems, strict=True))


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_transform(name, recordings):
    for seed in range(6):
        check([name], seed, recordings)


@pytest.mark.parametrize("name", [*BUILT_IN, "reversal"])
def test_each_transform_carries_attributes(name, recordings):
    rng = np.random.default_rng(0)
    clip, partner = (
        replace(each, events=[replace(e, attributes={"caller": e.label}) for e in each.events])
        for each in (burst_clip(rng), burst_clip(rng, PARTNERS))
    )
    steps = examples(recordings, [partner]) | {"reversal": a.Wrap(lambda x, rate: x[..., ::-1])}
    events = steps[name](clip, rng).events
    assert events and all(event.attributes == {"caller": event.label} for event in events)


@pytest.mark.parametrize("seed", range(120))
def test_random_chains(seed, recordings):
    rng = np.random.default_rng([seed, 1])
    plain = [name for name in BUILT_IN if name not in MIXING + COMBINING]
    names = list(rng.choice(plain, rng.integers(2, 6), replace=False))
    if seed % 2:
        # Only after a change of pitch could a partner's burst land in the band of one of the clip's own.
        first_shift = min(
            [names.index(name) for name in ("pitch_shift", "speed") if name in names] or [len(names)]
        )
        names.insert(rng.integers(first_shift + 1), rng.choice(MIXING))
    check(names, seed, recordings)


@pytest.mark.parametrize(
    ("factor", "semitones"), [(0.5, 0), (2, 0), (1, -12), (1, 7), (0.6, 5), (1.7, -7), (4, 0)]
)
def test_strong_stretch_and_pitch(factor, semitones):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        result = a.Compose([a.TimeStretch(factor=factor), a.PitchShift(semitones=semitones)])(
            burst_clip(rng), rng
        )
        assert_well_formed(result)
        assert_labels_true(result, {label: hertz * 2 ** (semitones / 12) for label, hertz in OWN.items()})


@pytest.mark.parametrize(("factor", "semitones"), [(0.8, 0), (1.25, 0), (1, -3), (1.1, 3)])
def test_spectral_method(factor, semitones):
    chain = a.Compose(
        [
            a.TimeStretch(factor=factor, method="spectral"),
            a.PitchShift(semitones=semitones, method="spectral"),
        ]
    )
    for seed in range(4):
        rng = np.random.default_rng(seed)
        result = chain(burst_clip(rng, channels=1 + seed % 2), rng)
        assert result.samples == round(4 * result.sample_rate * factor)
        assert_well_formed(result)
        assert_labels_true(result, {label: hertz * 2 ** (semitones / 12) for label, hertz in OWN.items()})


def test_the_check_notices_a_wrong_label(rng):
    clip = burst_clip(rng)
    late = a.Shift(seconds=0.035)(clip, rng)
    for wrong in (late.changed(events=clip.events), clip.changed(events=clip.events[1:])):
        with pytest.raises(AssertionError):
            assert_labels_true(wrong, OWN)
