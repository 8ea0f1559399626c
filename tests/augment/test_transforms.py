"""That each step does its job."""

import pickle
import random

import numpy as np
import pytest
import scipy.signal
import soundfile

import synthkit as sk
from synthkit import augment as a
from synthkit.augment.chain import Chain
from synthkit.clip import table_events
from synthkit.datasets.targets import frame_targets, weak_targets
from testkit.data import real_data
from tests.augment.bursts import (
    OWN,
    PARTNERS,
    RATE,
    assert_labels_true,
    assert_well_formed,
    burst_clip,
    level,
    middle,
    strongest_frequency,
    tone,
)


def spans(clip):
    return [(event.label, round(event.onset, 4), round(event.offset, 4)) for event in clip.events]


@pytest.fixture
def clip(rng):
    audio = 0.1 * rng.standard_normal(4 * 16000)
    return sk.Clip(audio, 16000, [sk.Event("dog", 1.0, 2.5), sk.Event("cat", 3.0, 3.8)])


@pytest.mark.parametrize(
    ("transform", "duration", "frequency"),
    [
        (a.TimeStretch(factor=1.25), 2.5, 1000),
        (a.PitchShift(semitones=7), 2, 1000 * 2 ** (7 / 12)),
        (a.PitchShift(semitones=-5, method="spectral"), 2, 1000 * 2 ** (-5 / 12)),
        (a.Speed(factor=1.25), 1.6, 1250),
        (a.Compose([a.TimeStretch(factor=0.8), a.PitchShift(semitones=-12), a.Speed(factor=2)]), 0.8, 1000),
    ],
)
def test_length_pitch_and_level(transform, duration, frequency, rng):
    before = tone(1000, 2)
    after = transform(before, rng)
    assert after.duration == pytest.approx(duration, abs=1 / RATE)
    cents = 10 if getattr(transform, "method", "") == "spectral" else 1
    assert abs(1200 * np.log2(strongest_frequency(after) / frequency)) < cents
    assert level(middle(after)) == pytest.approx(level(before.audio), abs=0.3)


def test_stretch_and_pitch_side_by_side_are_one_pass(clip, rng, monkeypatch):
    from synthkit.augment import warping

    passes, warp = [], warping.warp
    monkeypatch.setattr(warping, "warp", lambda *arguments: passes.append(arguments[2:]) or warp(*arguments))
    result = a.Compose([a.TimeStretch(factor=1.25), a.Gain(p=0), a.OneOf([a.PitchShift(semitones=12)])])(
        clip, rng
    )
    assert passes == [(1.25, 2.0)]
    assert [step.name for step in result.steps] == ["time_stretch", "pitch_shift"]
    assert spans(result) == [("dog", 1.25, 3.125), ("cat", 3.75, 4.75)]


def test_shift_wraps_an_event_into_two(clip, rng):
    shifted = a.Shift(seconds=0.5)(clip, rng)
    assert np.array_equal(shifted.audio, np.roll(clip.audio, 8000, axis=1))
    assert spans(shifted) == [("cat", 0, 0.3), ("dog", 1.5, 3), ("cat", 3.5, 4)]
    unwrapped = a.Shift(seconds=-1.5, wrap=False)(clip, rng)
    assert spans(unwrapped) == [("dog", 0, 1), ("cat", 1.5, 2.3)]
    assert not unwrapped.audio[:, 40000:].any()
    assert spans(a.Shift(seconds=9, wrap=False)(clip, rng)) == []
    assert a.Shift(seconds=3 / 16000)(clip, rng).events[0].onset == pytest.approx(1 + 3 / 16000, abs=1e-9)


@pytest.mark.parametrize("start", [None, 1, 3.5, (0, 9), (3.2, 9)])
def test_a_crop_foretells_its_length(clip, rng, start):
    crop = a.Crop(duration=3, start=start)
    cropped = crop(clip, rng)
    assert Chain(crop).duration_after_steps(clip.duration, cropped.steps) == pytest.approx(
        cropped.duration, abs=1e-4
    )


def test_crop_pad_and_silence(clip, rng):
    cropped = a.Crop(duration=1, start=2)(clip, rng)
    assert np.array_equal(cropped.audio, clip.audio[:, 32000:48000])
    assert spans(cropped) == [("dog", 0, 0.5)]
    padded = a.Pad(duration=6, before=0.5)(clip, rng)
    assert np.array_equal(padded.audio, np.pad(clip.audio, ((0, 0), (16000, 16000))))
    assert spans(padded) == [("dog", 2, 3.5), ("cat", 4, 4.8)]
    silenced = a.Silence(duration=0.5, start=1.5)(clip, rng)
    assert not silenced.audio[:, 24000:32000].any()
    assert spans(silenced) == [("dog", 1, 1.5), ("dog", 2, 2.5), ("cat", 3, 3.8)]


def test_a_span_start_is_truncated_not_clamped(clip, rng):
    starts = [3 - a.Crop(duration=3, start=(0, 4))(clip, rng).events[-1].onset for _ in range(300)]
    assert np.histogram(starts, 4, (0, 1))[0].min() > 50


def test_unreviewed_spans_follow(clip, rng):
    marked = clip.changed(unreviewed=[(0.0, 1.0)])
    assert a.Compose([a.TimeStretch(factor=2), a.Shift(seconds=-1)])(marked, rng).unreviewed == [
        (0, 1),
        (7, 8),
    ]


def test_mixup_weighs_audio_and_labels_by_one_draw(clip, rng):
    other = sk.Clip(np.flip(clip.audio), 16000, [sk.Event("dog", 2.0, 3.0)])
    for weight in (0.7, 0.5):
        mixed = a.Mixup(weight=weight, partners=[other])(clip, rng)
        np.testing.assert_allclose(mixed.audio, weight * clip.audio + (1 - weight) * other.audio, atol=1e-7)
        targets = frame_targets(mixed.events, ["dog", "cat"], 4, 0.5)
        np.testing.assert_allclose(targets[:, 0], [0, 0, weight, weight, 1, 1 - weight, 0, 0], atol=1e-6)
        np.testing.assert_allclose(weak_targets(mixed.events, ["dog", "cat"]), [1, weight], atol=1e-6)
    faint = a.Mixup(weight=0.99, partners=[other])(clip, rng)
    assert table_events(faint.events) == clip.events
    assert a.Mixup(weight=1, partners=[other])(clip, rng).events == clip.events


@pytest.mark.parametrize("union", [a.BlockMix, a.Splice, lambda partners: a.BlockMix(block=2)])
def test_a_class_in_both_halves_of_a_union_counts_once_in_mixup(union, clip, rng):
    dogs, quiet = clip.changed(events=[sk.Event("dog", 0, 4)]), clip.changed(events=[])
    mixed = a.Compose([union(partners=[dogs]), a.Mixup(weight=0.3, partners=[quiet])])(dogs, rng)
    np.testing.assert_allclose(frame_targets(mixed.events, ["dog"], mixed.duration, 0.002), 0.3)
    np.testing.assert_allclose(weak_targets(mixed.events, ["dog"]), 0.3)


def test_a_weak_label_outlasts_a_crop_whatever_its_times(clip, rng):
    weak = sk.Clip(clip.audio, 16000, [sk.Event("dog", 0, 0.5)], supervision="weak")
    assert spans(a.Crop(duration=1, start=2)(weak, rng)) == [("dog", 0, 1)]


def test_a_copy_with_other_settings_draws_by_them(clip, rng):
    used = a.Gain(db=6)
    used(clip, rng)
    copy = used.model_copy(update={"db": a.Gain(db=3).db})
    assert copy(clip, rng).steps[0].drawn == {"db": 3}


def test_chains_can_be_compared_after_use(clip, rng):
    chains = [a.Compose([a.OneOf([a.Gain(db=db)]), a.Noise()]) for db in (3, 3, 4)]
    for chain in chains:
        chain(clip, rng)
    assert chains[0] == chains[1] == pickle.loads(pickle.dumps(chains[0])) != chains[2]


def test_block_mix_labels_are_the_union(clip, rng):
    other = sk.Clip(np.flip(clip.audio)[:, :48000], 16000, [sk.Event("dog", 2.0, 3.0)])
    mixed = a.BlockMix(partners=[other])(clip, rng)
    assert np.array_equal(mixed.audio[:, :48000], clip.audio[:, :48000] + other.audio)
    assert frame_targets(mixed.events, ["dog", "cat"], 4, 0.5)[:, 0].tolist() == [0, 0, 1, 1, 1, 1, 0, 0]
    halves = a.BlockMix(block=2)(clip, rng)
    assert np.array_equal(halves.audio, clip.audio[:, :32000] + clip.audio[:, 32000:])
    assert sorted(spans(halves)) == [("cat", 1, 1.8), ("dog", 0, 0.5), ("dog", 1, 2)]


def test_splice_swaps_a_span(clip, rng):
    other = sk.Clip(np.flip(clip.audio), 16000, [sk.Event("owl", 0.0, 4.0)])
    spliced = a.Splice(duration=1, start=2, partners=[other])(clip, rng)
    assert np.array_equal(spliced.audio[:, 32100:47900], other.audio[:, 32100:47900])
    assert np.array_equal(spliced.audio[:, :32000], clip.audio[:, :32000])
    assert spans(spliced) == [("dog", 1, 2.005), ("owl", 2, 3), ("cat", 3, 3.8)]


def test_a_mix_knows_only_what_both_clips_know(clip, rng):
    for supervision in ("weak", "none"):
        assert (
            a.BlockMix(partners=[clip.changed(supervision=supervision)])(clip, rng).supervision == supervision
        )


def test_a_clip_is_never_its_own_partner(clip, rng):
    context = a.Context(partners=[clip] * 3, own_index=1)
    assert {Chain(a.Mixup()).plan(rng, context)[0].drawn["partner"] for _ in range(50)} == {0, 2}


@pytest.mark.parametrize(
    ("transform", "changes"),
    [
        (a.Gain(db=-7), {1000: -7}),
        (a.LowPass(cutoff=1000, slope=24), {100: 0, 1000: -6, 2000: -25.3}),
        (a.HighPass(cutoff=1000), {500: -48.4, 1000: -6, 5000: 0}),
        (a.BandPass(low=500, high=4000), {500: -6, 1400: 0, 4000: -6}),
        (a.BandStop(low=500, high=4000, slope=24), {50: 0, 500: -6, 10000: 0}),
        (a.LowShelf(frequency=500, db=10), {30: 10, 500: 5, 8000: 0}),
        (a.HighShelf(frequency=2000, db=-10), {100: 0, 2000: -5, 10500: -10}),
        (a.Peak(frequency=1000, db=9, q=4), {100: 0, 1000: 9, 8000: 0}),
        (a.Equalizer(db=6, bands=1, span=(500, 2000)), {30: 0, 1000: 6}),
        (a.Microphone(low_cut=100, high_cut=5000, ripple=0), {100: -6, 800: 0, 5000: -6}),
        (a.LowPass(cutoff=50_000), {10000: 0}),
    ],
)
def test_level_by_frequency(transform, changes, rng):
    for frequency, change in changes.items():
        before = tone(frequency)
        assert level(middle(transform(before, rng))) - level(middle(before)) == pytest.approx(
            change, abs=0.25
        )


@pytest.mark.parametrize(
    "transform",
    [
        a.LowPass(cutoff=300),
        a.HighPass(),
        a.BandPass(low=200, high=400),
        a.Equalizer(),
        a.Microphone(),
        a.Compress(),
    ],
)
def test_no_delay(transform, rng):
    click = np.zeros(RATE, np.float32)
    click[RATE // 2] = 0.5
    assert np.abs(transform(sk.Clip(click, RATE), rng).audio).argmax() == RATE // 2


def test_compress_narrows_the_range_at_any_level(rng):
    for scale in (1, 1e-3):
        loud, quiet = tone(1000, amplitude=0.5 * scale), tone(1000, amplitude=0.005 * scale)
        both = sk.Clip(np.hstack([quiet.audio, loud.audio]), RATE)
        after = a.Compress(threshold=-20, ratio=4)(both, rng).audio
        assert level(after[:, : RATE // 2]) == pytest.approx(level(quiet.audio), abs=0.1)
        assert level(after[:, RATE:]) == pytest.approx(level(loud.audio) - 15, abs=0.3)
        assert np.abs(after[:, RATE:]).max() < 1.1 * np.abs(after[:, -1000:]).max()


def test_clipping_leaves_stems_and_adds_a_residual(rng):
    before = burst_clip(rng)
    after = a.Clipping(level=-6)(before, rng)
    assert np.abs(after.audio).max() == pytest.approx(np.abs(before.audio).max() * 10 ** (-6 / 20))
    assert [stem.role for stem in after.stems] == [stem.role for stem in before.stems] + ["residual"]
    assert all(old is new for old, new in zip(before.stems, after.stems, strict=False))


@pytest.mark.parametrize(("colour", "per_octave"), [("white", 0), ("pink", -3), ("brown", -6), ("blue", 3)])
def test_noise_has_its_snr_and_colour(colour, per_octave, rng):
    before = tone(1000, 8)
    added = a.Noise(snr=12, colour=colour)(before, rng).audio - before.audio
    assert level(before.audio) - level(added) == pytest.approx(12, abs=0.01)
    frequencies, power = scipy.signal.welch(added[0], RATE, nperseg=2048)
    kept = (frequencies > 100) & (frequencies < 8000)
    slope = np.polyfit(np.log2(frequencies[kept]), 10 * np.log10(power[kept]), 1)[0]
    assert slope == pytest.approx(per_octave, abs=0.2)


def test_recorded_noise_from_a_folder_or_a_file(recordings, rng):
    before = tone(1000, 3)
    heard = set()
    for bank in [recordings / "hum"] * 20 + [str(recordings / "hum/0.wav")]:
        added = sk.Clip(a.RecordedNoise(bank=bank, snr=5)(before, rng).audio - before.audio, RATE)
        assert level(before.audio) - level(added.audio) == pytest.approx(5, abs=0.01)
        heard.add(last := round(strongest_frequency(added), -1))
    assert last == 100
    assert 3 < len(heard) <= 6


def test_reverb_is_the_convolution_without_its_leading_delay(tmp_path, rng):
    response = np.zeros(4000, np.float32)
    response[[500, 900, 3000]] = 0.3, 0.6, -0.1
    soundfile.write(tmp_path / "room.wav", response, RATE, "FLOAT")
    click = np.zeros(RATE, np.float32)
    click[1000] = 1
    wet = a.Reverb(bank=tmp_path)(sk.Clip(click, RATE), rng).audio[0]
    arrivals = np.flatnonzero(np.abs(wet) > 0.01)
    assert 0 <= arrivals[0] - 1000 < 0.002 * RATE
    assert np.diff(arrivals).tolist() == [400, 2100]
    np.testing.assert_allclose(
        wet[arrivals], response[[500, 900, 3000]] / np.linalg.norm(response), atol=1e-5
    )


@pytest.mark.parametrize(
    "room", [{"rt60": 0.5}, {"shoebox": {"size": [6, 5, 3], "rt60": 0.5, "rooms": 1, "positions": 1}}]
)
def test_reverb_decays_as_asked(room, rng):
    click = np.zeros((2, RATE), np.float32)
    click[:, 0] = 1
    wet = a.Reverb(**room)(sk.Clip(click, RATE), rng).audio[0]
    decay = 10 * np.log10(np.cumsum(wet[::-1].astype(float) ** 2)[::-1] / np.sum(wet**2) + 1e-20)
    fitted = np.flatnonzero((decay < -10) & (decay > -35))
    assert -60 / np.polyfit(fitted / RATE, decay[fitted], 1)[0] == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("stems", [True, False])
@pytest.mark.parametrize("noise", [1e-4, 1e-2])
@pytest.mark.parametrize(
    ("transform", "left"),
    [
        (a.LowPass(cutoff=2500), "ab"),
        (a.HighPass(cutoff=1700), "bc"),
        (a.BandStop(low=1100, high=3700, slope=72), "ac"),
        (a.PitchShift(semitones=17), "ab"),
        (a.Speed(factor=2.6), "ab"),
        (a.HighPass(cutoff=20_000), ""),
        (
            a.Wrap(
                lambda x, rate: scipy.signal.sosfiltfilt(
                    scipy.signal.butter(8, 2800, fs=rate, output="sos"), x
                )
            ),
            "ab",
        ),
    ],
)
def test_an_erased_event_loses_its_label(transform, left, noise, stems):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        result = transform(burst_clip(rng, stems=stems, noise=noise), rng)
        assert "".join(event.label for event in result.events) == left
        assert result.erased == 3 - len(left)


def test_stems_tell_an_erased_event_from_one_that_covers_it(rng):
    low, high = burst_clip(rng, {"low": 500.0}), burst_clip(rng, {"high": 6000.0}, duration=2)
    mixed = a.BlockMix(partners=[a.Pad(duration=4, before=0.5)(high, rng)])(low, rng)
    assert [event.label for event in a.LowPass(cutoff=2000)(mixed, rng).events] == ["low"]


def test_the_erased_part_of_an_event_loses_its_label(rng):
    audio = np.hstack([tone(500).audio, tone(6000).audio, np.zeros((1, RATE))])
    result = a.LowPass(cutoff=2000)(sk.Clip(audio, RATE, [sk.Event("call", 0, 2)]), rng)
    assert spans(result) == [("call", 0, pytest.approx(1, abs=0.02))]


def test_labels_of_real_sounds_survive_mild_steps(rng):
    chain = a.Compose([a.PitchShift(semitones=(-3, 3)), a.Equalizer(), a.Microphone(), a.HighPass(cutoff=40)])
    for path in sorted(real_data("esc10").glob("*/1-*-A.ogg"))[::2]:
        audio, rate = soundfile.read(path, always_2d=True)
        before = sk.Clip(audio.T, rate, [sk.Event("sound", 0.0, 4.5)])
        assert spans(chain(before, rng)) == [("sound", 0, 4.5)], path


def test_p_and_the_combinations(clip, rng):
    def drawn(transform):
        return [tuple(step.drawn["db"] for step in Chain(transform).plan(rng)) for _ in range(2000)]

    one, two, three = (a.Gain(db=db) for db in (1, 2, 3))
    assert drawn(a.Gain(db=1, p=0.25)).count((1,)) == pytest.approx(500, abs=70)
    assert drawn(a.OneOf([one, two], weights=[3, 1])).count((1,)) == pytest.approx(1500, abs=70)
    assert set(drawn(a.SomeOf([one, two, three], count=2))) == {(1, 2), (1, 3), (2, 3)}
    assert set(drawn(a.Compose([one, two], p=0.5))) == {(), (1, 2)}
    assert Chain(a.ByCopy([one, two])).plan(rng, a.Context(copy=1))[0].drawn == {"db": 2}


def test_wrap_replays_and_leaves_global_generators_alone(clip, rng):
    def hiss(samples, sample_rate):
        samples += random.random() * np.random.standard_normal(len(samples))  # noqa: NPY002
        return samples

    step, original = a.Wrap(hiss), clip.audio.copy()
    states = pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    first, second = step(clip, rng), step(clip, rng)
    assert states == pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    assert np.array_equal(clip.audio, original)
    assert not np.array_equal(first.audio, second.audio)
    assert np.array_equal(step.replay(clip, first.steps).audio, first.audio)
    assert first.events == clip.events


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda clip, rng: a.TimeStretch(factor=0), "must be from 0.1 to 10"),
        (lambda clip, rng: a.Shift(seconds=1e20), r"seconds: must be from -1e\+06"),
        (lambda clip, rng: a.PitchShift(semitone=1), "did you mean 'semitones'"),
        (lambda clip, rng: a.Gain(p=2), "less than or equal to 1"),
        (lambda clip, rng: a.BandPass(low=(100, 900), high=500), "above `low`"),
        (lambda clip, rng: a.Mixup()(clip, rng), "needs other clips"),
        (lambda clip, rng: a.Mixup(partners=[tone(440)])(clip, rng), "16000 Hz with one of 1 at 22050"),
        (lambda clip, rng: a.Wrap(lambda x, rate: x[1:])(clip, rng), "change of length"),
        (lambda clip, rng: a.Wrap(lambda x, rate: x * np.nan)(clip, rng), "NaN"),
        (
            lambda clip, rng: a.RecordedNoise(bank="no/such/folder")(clip, rng),
            "no/such/folder does not exist",
        ),
        (lambda clip, rng: a.Gain().replay(clip, a.Shift()(clip, rng).steps), "another chain"),
        (lambda clip, rng: a.Gain()(clip.audio, rng), "give `sample_rate=`"),
        (lambda clip, rng: a.Compose([a.Gain()])(clip, 0), "default_rng"),
        (
            lambda clip, rng: a.PitchShift()(clip.changed(audio=np.broadcast_to(0.0, (1, 2**31))), rng),
            "cut the audio into parts",
        ),
    ],
)
def test_mistakes_name_their_cause(make, message, clip, rng):
    with pytest.raises(ValueError, match=message):
        make(clip, rng)


@pytest.mark.parametrize("samples", [1, 7, 100, 1000])
@pytest.mark.parametrize("scale", [0, 0.1])
def test_tiny_and_silent_clips(samples, scale, rng, recordings):
    from tests.augment.test_truth import examples

    for rate in (4000, 384_000):
        clip = sk.Clip(scale * rng.standard_normal(samples), rate, [sk.Event("all", 0, samples / rate)])
        for transform in [
            *examples(recordings, [clip]).values(),
            a.BlockMix(block=1),
            a.PitchShift(method="spectral"),
        ]:
            result = transform(clip, rng)
            assert np.isfinite(result.audio).all(), transform
            assert_well_formed(result)


def test_two_blocks_of_one_recording_keep_true_labels(rng):
    for _ in range(5):
        result = a.BlockMix(block=(1, 2))(burst_clip(rng, OWN | PARTNERS, duration=8), rng)
        assert_well_formed(result)
        assert_labels_true(result, OWN | PARTNERS)


@pytest.mark.parametrize("stems", [True, False])
def test_losses_add_up_through_a_chain(stems, rng):
    clip, step = burst_clip(rng, stems=stems), a.LowPass(cutoff=3900)
    once = step(clip, rng)
    assert [event.label for event in once.events] == ["a", "b", "c"]
    thrice = a.Compose([step, a.Shift(seconds=0.01), a.TimeStretch(factor=1.1), step])(once, rng)
    assert {event.label for event in thrice.events} == {"a", "b"}


@pytest.mark.parametrize("stems", [True, False])
def test_an_event_that_fell_with_its_background_keeps_its_label(stems, rng):
    clip = burst_clip(rng, stems=stems)
    assert a.HighShelf(frequency=50, db=-30)(clip, rng).events == clip.events
