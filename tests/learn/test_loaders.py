import warnings
from itertools import islice

import lightning
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits
from torch.utils.data import DataLoader

import synthkit as sk
from synthkit.augment import PitchShift
from synthkit.errors import SynthkitError
from synthkit.learn import SoundscapeDataset, collate, endless_batches, make_loader
from synthkit.learn.data import FrozenEpochWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork|treespec).*")


@pytest.fixture(scope="module")
def recipe():
    return sk.load_recipe(
        "demo", overrides={"splits.train": 6, "splits.validate": 5, "audio.sample_rate": 8000}
    )


@pytest.fixture
def data(recipe):
    return SoundscapeDataset(recipe, transform=PitchShift(semitones=(-2, 2), p=0.5))


def prints(batches):
    """Something that tells each item from every other."""
    return [hash(audio.numpy().tobytes()) for batch in batches for audio in batch["audio"]]


def epoch_prints(data, epoch):
    return prints([{"audio": [data[index, epoch]["audio"] for index in range(len(data))]}])


@pytest.mark.parametrize(("workers", "method"), [(2, "fork"), (1, "spawn")])
def test_persistent_workers_of_a_plain_loader_follow_set_epoch(data, workers, method):
    loader = DataLoader(data, 2, num_workers=workers, persistent_workers=True, multiprocessing_context=method)
    for epoch in (0, 4, 1):
        data.set_epoch(epoch)
        assert prints(loader) == epoch_prints(data, epoch)


def test_workers_notice_a_frozen_epoch_between_them(data):
    with warnings.catch_warnings(record=True, action="always", category=FrozenEpochWarning) as caught:

        def warned(_):  # runs in the worker, on its copy of the list
            return any(each.category is FrozenEpochWarning for each in caught)

        forked = {"collate_fn": warned, "multiprocessing_context": "fork"}
        assert not any(list(DataLoader(data, 2, num_workers=2, **forked)))
        assert any(list(DataLoader(data, 2, num_workers=1, **forked)))


@pytest.mark.parametrize("options", [{"num_workers": 2}, {"num_workers": 1, "persistent_workers": False}])
def test_each_pass_is_the_next_epoch_whatever_the_workers(data, options):
    state = torch.get_rng_state()
    alone = make_loader(data, 4)
    passes = [prints(alone) for _ in range(3)]
    assert [sorted(each) for each in passes] == [sorted(epoch_prints(data, epoch)) for epoch in range(3)]
    assert len(set().union(*passes)) == 18
    assert passes[0] != epoch_prints(data, 0)
    data.set_epoch(1)
    resumed = make_loader(data, 4, **options)
    assert [prints(resumed), prints(resumed)] == passes[1:]
    assert torch.equal(state, torch.get_rng_state())


def test_validation_stays_fixed_and_ranks_count_each_clip_once(recipe):
    data = SoundscapeDataset(recipe, "validate")
    loader = make_loader(data, 2)
    assert prints(loader) == prints(loader) == epoch_prints(data, 0)
    parts = [prints(make_loader(data, 2, rank=rank, world_size=2)) for rank in range(2)]
    assert sorted(parts[0] + parts[1]) == sorted(prints(loader))


def test_ranks_that_train_cover_the_epoch_in_equally_many_steps(data):
    parts = []
    for rank in range(4):
        data.set_epoch(2)
        parts.append(prints(make_loader(data, 1, rank=rank, world_size=4)))
    assert [len(part) for part in parts] == [2] * 4
    assert set().union(*parts) == set(epoch_prints(data, 2))


def test_ranks_are_found_from_a_process_group_that_starts_later(data, tmp_path):
    loader, stream = make_loader(data, 1), endless_batches(data, 2)

    def as_rank(rank):
        torch.set_num_threads(1)
        torch.distributed.init_process_group("gloo", (tmp_path / "group").as_uri(), rank=rank, world_size=2)
        torch.save([prints(loader), prints(loader), prints(islice(stream, 2))], tmp_path / f"{rank}.pt")
        torch.distributed.barrier()

    torch.multiprocessing.start_processes(as_rank, nprocs=2, start_method="fork")
    ranks = zip(torch.load(tmp_path / "0.pt"), torch.load(tmp_path / "1.pt"), strict=True)
    expected = [epoch_prints(data, 0), epoch_prints(data, 1), prints(islice(endless_batches(data, 4), 2))]
    assert [sorted(first + second) for first, second in ranks] == list(map(sorted, expected))


def test_workers_use_one_thread(data):
    def threads(_):
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}

    with threadpool_limits(2):
        assert list(make_loader(data, 6, 1, collate_fn=threads, multiprocessing_context="fork")) == [{1}]


def test_the_endless_stream_is_the_same_resumed_in_workers_or_across_ranks(data, recipe):
    pairs = [(data, 3), (SoundscapeDataset(recipe.with_overrides({"seed": 99})), 1)]
    whole = prints(islice(endless_batches(pairs, 4), 6))
    assert len(set(whole)) == 24
    resumed = endless_batches(pairs, 4, start_step=2, num_workers=2)
    assert prints(islice(resumed, 1)) + prints(islice(resumed, 3)) == whole[8:]
    assert resumed.step == 6
    halves = [prints(islice(endless_batches(pairs, 2, 5, rank=rank, world_size=2), 1)) for rank in range(2)]
    assert sorted(halves[0] + halves[1]) == sorted(whole[20:])


@settings(max_examples=25)
@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=4), st.integers(1, 33))
def test_shares_hold_and_no_item_is_skipped_or_repeated(recipe, shares, batch_size):
    stream = endless_batches([(SoundscapeDataset(recipe), share) for share in shares], batch_size)
    batches = list(islice(stream.sampler, 40))
    assert {len(batch) for batch in batches} == {batch_size}
    for number, share in enumerate(shares):
        own = [[(epoch, index) for source, index, epoch in batch if source == number] for batch in batches]
        taken, due = [pick for picks in own for pick in picks], share / sum(shares) * batch_size
        assert abs(len(taken) - 40 * due) < 1.5
        assert all(abs(len(picks) - due) < 2.5 for picks in own)
        assert len(set(taken)) == len(taken)
        assert [epoch for epoch, _ in taken] == [position // 6 for position in range(len(taken))]


class Listener(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.heard = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.heard += prints([batch])
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(loader, checkpoint=None, **options):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer, model = lightning.Trainer(accelerator="cpu", **quiet, **options), Listener()
    trainer.fit(model, loader, ckpt_path=checkpoint)
    return trainer, model.heard


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_gets_each_epoch_once_also_after_a_resume(recipe, tmp_path, workers):
    alone = make_loader(SoundscapeDataset(recipe), 3)
    expected = [each for _ in range(4) for each in prints(alone)]
    trainer, before = fit(make_loader(SoundscapeDataset(recipe), 3, workers), max_epochs=2)
    trainer.save_checkpoint(tmp_path / "saved.ckpt")
    _, after = fit(make_loader(SoundscapeDataset(recipe), 3, workers), tmp_path / "saved.ckpt", max_epochs=4)
    assert before + after == expected


def test_lightning_epochs_go_on_through_the_endless_stream(data):
    _, heard = fit(endless_batches(data, 2), max_epochs=3, limit_train_batches=2)
    assert heard == prints(islice(endless_batches(data, 2), 6))


def test_mistakes_are_named(data):
    with pytest.raises(SynthkitError, match="not 2 of 2"):
        make_loader(data, 2, rank=2, world_size=2)
    with pytest.raises(SynthkitError, match="share above 0"):
        endless_batches([(data, 0)], 2)
    with pytest.raises(SynthkitError, match="batch_size must be"):
        endless_batches(data, 0)


def _with_extras(items):
    batch = collate(items)
    batch.update(names=["a"] * len(items), half=batch["weak"].bfloat16().T, empty=torch.zeros(0, 3))
    return batch


def test_batches_from_a_worker_stay_whole_while_its_buffers_are_used_again():
    rng = np.random.default_rng(0)
    clips = [
        sk.Clip(rng.normal(0, 0.1, size), 8000, [sk.Event("dog", 0, 0.01)]) for size in (900, 90, 9001) * 7
    ]
    alone, sent = (
        list(make_loader(SoundscapeDataset(clips), 2, workers, collate_fn=_with_extras)) for workers in (0, 1)
    )
    assert all(type(batch) is dict and not batch["audio"].is_shared() for batch in sent)
    for expected, batch in zip(alone, sent, strict=True):
        assert list(batch) == list(expected)
        assert batch.pop("names") == expected.pop("names")
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)


def test_a_lack_of_shared_memory_is_an_error_and_no_hang(monkeypatch):
    def full(size):
        raise RuntimeError("No space left on device")

    monkeypatch.setattr("synthkit.learn.transfer._free_buffer", full)
    data = SoundscapeDataset([sk.Clip(np.ones(800), 8000)])
    with pytest.raises(SynthkitError, match="--shm-size"):
        list(make_loader(data, 1, 1, multiprocessing_context="fork", timeout=60))
