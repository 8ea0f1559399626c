import doctest

import pytest
import torch

from synthkit.errors import SynthkitError
from synthkit.learn import batch_augment
from synthkit.learn.batch_augment import (
    NATURAL_LOG_POWER,
    BandWarp,
    BatchMixup,
    FilterAugment,
    FrameShift,
    SpecAugment,
    batch_transforms,
)
from synthkit.recipe.batch_steps import BatchSteps

ALL = [BandWarp, BatchMixup, FrameShift, SpecAugment, FilterAugment]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def example(items=8, frames=40, pooling=4):
    """Features whose band c is the target of class c, so the two can be compared after any change."""
    targets = (torch.rand(items, frames, 32, generator=seeded()) < 0.3).float()
    known = torch.ones(items, frames, dtype=torch.bool)
    batch = {
        "targets": targets,
        "weak": targets[:, 0].clone(),
        "strong_known": known,
        "weak_known": known[:, 0].clone(),
        "scene": torch.arange(items) % 2,
        "mask": known.clone(),
    }
    return targets.mT.repeat_interleave(pooling, 2)[:, None], batch


@pytest.mark.parametrize("kind", ALL)
def test_a_seed_repeats_and_nothing_changes_in_place_or_globally(kind):
    features, batch = example()
    state = torch.get_rng_state()
    once, again, other = (kind(p=1)(features, batch, seeded(seed))[0] for seed in (1, 1, 2))
    assert torch.equal(once, again)
    assert not torch.equal(once, other)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close((features, batch), example(), rtol=0, atol=0)
    torch.testing.assert_close(kind(p=0)(features, batch, seeded()), example(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ALL)
def test_the_device_and_precision_are_kept_without_reading_values_back(kind):
    features, batch = example()
    batch = {name: value.to("meta") for name, value in batch.items()}
    features, batch = kind()(features.to("meta", torch.bfloat16), batch, seeded())
    assert (features.device.type, features.dtype) == ("meta", torch.bfloat16)
    assert (batch["targets"].device.type, batch["targets"].dtype) == ("meta", torch.float32)


@pytest.mark.parametrize("transform", [BatchMixup(p=1, weight=(0.1, 0.9)), FrameShift()])
@pytest.mark.parametrize("spare", [-3, 0, 1])
def test_targets_follow_the_features(transform, spare):
    features, before = example()
    features = torch.cat([features, features[..., -1:]], 3)[..., : 160 + spare]
    features, batch = transform(features, before, seeded())
    assert (batch["targets"] != before["targets"]).flatten(1).any(1).sum() >= 7
    torch.testing.assert_close(
        features[:, 0, :, :160], batch["targets"].mT.repeat_interleave(4, 2)[..., : 160 + spare]
    )


def test_mixup_pairs_items_with_the_same_kind_of_labels():
    _, batch = example(7)
    batch["strong_known"][3:] = batch["weak_known"][6] = False
    batch["strong_known"][0, :5] = False
    batch["weak"] = torch.eye(7)
    features, mixed = BatchMixup(p=1, weight=0.75)(torch.eye(7)[:, None, :, None], batch, seeded())
    assert torch.equal(features[:, 0, :, 0], mixed["weak"])
    assert mixed["weak"].diag().tolist() == [0.75] * 6 + [1]
    partners = (mixed["weak"] - 0.6 * torch.eye(7)).argmax(1).tolist()
    assert [set(partners[:3]), set(partners[3:6]), partners[6]] == [{0, 1, 2}, {3, 4, 5}, 6]
    assert (
        mixed["strong_known"].sum(1).tolist()
        == [35 if 0 in (i, partners[i]) else 40 for i in range(3)] + [0] * 4
    )
    assert mixed["scene"].tolist() == [i % 2 if (i - j) % 2 == 0 else -1 for i, j in enumerate(partners)]


def test_a_shift_is_a_share_of_each_items_own_length():
    features, batch = example(2)
    batch["mask"][1, 20:] = batch["strong_known"][1, 18:] = False
    _, shifted = FrameShift(shift=0.25)(features, batch, seeded())
    assert torch.equal(shifted["targets"][0], batch["targets"][0].roll(10, 0))
    assert torch.equal(shifted["targets"][1, :20], batch["targets"][1, :20].roll(5, 0))
    assert (~shifted["strong_known"][1]).nonzero().flatten().tolist() == [3, 4, *range(20, 40)]


def test_band_warp_reads_each_band_from_its_moved_place():
    _, batch = example()
    ramps = torch.arange(41.0)[:, None].expand(8, 2, 41, 160)
    warped, after = BandWarp(bottom=0.1, top=-0.2)(ramps, batch, seeded())
    torch.testing.assert_close(warped, torch.linspace(4, 32, 41)[:, None].expand_as(ramps))
    torch.testing.assert_close(BandWarp(bottom=0.25, top=0.25)(ramps, batch)[0], (ramps + 10).clamp(max=40))
    assert after is batch


def test_spec_augment_masks_runs_of_the_asked_size_with_the_mean():
    _, batch = example()
    batch["mask"][0, 20:] = False
    features = torch.rand(8, 1, 32, 160, generator=seeded())
    features[0, ..., 80:] = -80
    masked, _ = SpecAugment(band_masks=1, band_width=0.25, time_masks=1, time_width=0.1)(
        features, batch, seeded()
    )
    for before, after, frames in zip(features[:, 0], masked[:, 0], [80] + [160] * 7, strict=True):
        changed = before != after
        assert (changed[:, :frames].all(1).sum(), changed.all(0).sum()) == (8, frames // 10)
        assert not changed[:, frames:].any()
        assert torch.allclose(after[changed], before[:, :frames].mean())


def test_filter_augment_adds_a_steady_response_in_decibels():
    features, batch = example()
    response = FilterAugment(bands=4, shape="step")(features, batch, seeded())[0] - features
    assert response.std(3).max() < 1e-5
    assert 4 < response.abs().max() <= 6
    assert (response[..., 0].diff().abs() > 1e-4).sum(2).max() == 3
    doubled, _ = FilterAugment(gain=3.0103, per_decibel=NATURAL_LOG_POWER)(features, batch, seeded())
    torch.testing.assert_close(doubled.exp(), 2 * features.exp())


def test_the_examples_run():
    failed, attempted = doctest.testmod(batch_augment)
    assert attempted and not failed


def test_a_recipes_settings_become_transforms():
    steps = BatchSteps.model_validate({"spec_augment": {}, "mixup": {"weight": {"beta": [1, 2]}}})
    made = [(type(each), each.settings) for each in batch_transforms(steps)]
    assert made == [
        (type(each), each.settings) for each in (BatchMixup(weight={"beta": [1, 2]}), SpecAugment())
    ]
    assert BatchSteps.model_validate(steps.model_dump(mode="json")) == steps


def test_features_of_the_wrong_shape_are_refused():
    features, batch = example()
    with pytest.raises(SynthkitError, match="channels, bands, frames"):
        FrameShift()(features[:, 0], batch)


@pytest.mark.parametrize("kind", ALL)
def test_targets_with_frames_last_are_refused(kind):
    features, batch = example()
    with pytest.raises(SynthkitError, match=r"'targets'.*\(batch, frames, classes\), not \(8, 32, 40\)"):
        kind()(features, batch | {"targets": batch["targets"].mT})


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("key", example()[1])
def test_a_key_is_either_not_needed_or_named(kind, key):
    features, batch = example()
    with pytest.raises(SynthkitError, match=f"'{key}' must be a tensor shaped"):
        kind()(features, batch | {key: batch[key][:5]})
    without = {name: value for name, value in batch.items() if name != key}
    if key in kind.needs:
        with pytest.raises(SynthkitError, match=f"{kind.__name__}: the batch lacks '{key}'"):
            kind()(features, without)
    else:
        assert torch.equal(kind()(features, without, seeded())[0], kind()(features, batch, seeded())[0])


@pytest.mark.parametrize("kind", ALL)
def test_copies_to_a_device_that_is_not_cuda_are_waited_for(kind, monkeypatch):
    asked, move = [], torch.Tensor.to

    def watched(tensor, *where, non_blocking=False):
        asked.append(non_blocking)
        return move(tensor, *where)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    kind()(*example())
    assert set(asked) == {False}


@pytest.mark.parametrize("kind", ALL)
def test_plain_tensors_get_what_a_dict_gets(kind):
    features, batch = example()
    module = kind(p=1)
    expected, changed = module(features, batch, seeded())
    torch.testing.assert_close(module(features, batch["targets"], seeded()), (expected, changed["targets"]))
    torch.testing.assert_close(module(features[:, 0], batch["targets"], seeded())[0], expected[:, 0])
    alone, weak = module(features, batch["weak"], seeded())
    torch.testing.assert_close((module(features, generator=seeded()), weak), (alone, changed["weak"]))
    assert kind is FrameShift or torch.equal(alone, expected)
    with pytest.raises(SynthkitError, match="classes before their frames"):
        module(features, batch["targets"].mT)


@pytest.mark.parametrize("kind", ALL)
def test_a_transform_is_a_module_that_rests_in_evaluation(kind):
    features, model = example()[0].requires_grad_(), torch.nn.Sequential(kind(p=1))
    assert model(features).requires_grad and not torch.equal(model(features), features)
    assert torch.equal(model.eval()(features), features)
    with pytest.raises(SynthkitError, match=f"^{kind.__name__}.p: "):
        kind(p=2)
