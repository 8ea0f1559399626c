"""The draws when no generator is given, and steps that use the global generators."""

import multiprocessing
import pickle
import random
import subprocess
import sys

import numpy as np
import orjson
import pytest
import scipy.stats
import torch
from torch.utils.data import DataLoader

import synthkit as sk
from synthkit import augment as a
from synthkit.learn.batch_augment import FilterAugment
from synthkit.plan import Step

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork).*")
GAIN = a.Gain(db=(-60, 60))


def drawn(_=None):
    return float(GAIN(np.ones(4), sample_rate=8000)[0])


class Draws:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return drawn()


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_draws_differ_between_workers_and_epochs_and_repeat_under_a_seed(options):
    def two_epochs():
        torch.manual_seed(1)
        loader = DataLoader(Draws(), batch_size=None, **options)
        return [*loader, *loader]

    first = two_epochs()
    assert len(set(first)) == 8 and first == two_epochs()


@pytest.mark.parametrize("draw", [drawn, lambda: float(FilterAugment()(torch.zeros(1, 4, 1)).sum())])
def test_ranks_with_one_seed_draw_differently(draw, monkeypatch):
    def on_rank(rank):
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(0)
        return draw()

    assert on_rank(0) != on_rank(1) == on_rank(1)


def _send(queue):
    queue.put(drawn())


def test_forks_that_nobody_seeded_draw_differently():
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    for _ in range(2):
        (child := context.Process(target=_send, args=(queue,))).start()
        child.join()
    assert len({queue.get(), queue.get(), drawn()}) == 3


def test_the_draws_have_their_distribution():
    torch.manual_seed(0)
    decibels = 20 * np.log10([drawn() for _ in range(2000)])
    assert scipy.stats.kstest(decibels, scipy.stats.uniform(-60, 120).cdf).pvalue > 0.01


def test_without_torch_the_draws_follow_pythons_seed():
    program = """if True:
        import random, sys, numpy as np
        from synthkit.augment import Gain
        def drawn(seed):
            random.seed(seed)
            return [float(Gain()(np.ones(4), 8000)[0]) for _ in range(2)]
        assert drawn(0) == drawn(0) and len({*drawn(0), *drawn(1)}) == 4 and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def from_all_globals():
    return random.random() + np.random.rand() + float(torch.rand(()))  # noqa: NPY002


class InProcess(a.Transform):
    def process(self, audio, sample_rate, drawn):
        assert drawn == {}
        return audio * from_all_globals()


class InApply(a.Transform):
    def apply(self, clip, drawn, context):
        return a.Wrap(lambda samples, rate: samples * from_all_globals())(clip)


class InDraw(a.Gain):
    def draw(self, rng, context):
        return {"db": from_all_globals()}


@pytest.mark.parametrize("kind", [InProcess, InApply, InDraw])
def test_a_step_that_uses_the_global_generators_is_reproducible(kind):
    def states():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))  # noqa: NPY002

    clip, step, before = sk.Clip(np.full(80, 0.1), 8000), a.Compose([kind(), a.Gain()]), states()
    first = step(clip, np.random.default_rng(0))
    assert states() == before
    from_all_globals()
    stored = [Step(**each) for each in orjson.loads(orjson.dumps(first.steps))]
    assert np.array_equal(first.audio, step(clip, np.random.default_rng(0)).audio)
    assert np.array_equal(first.audio, step.replay(clip, stored).audio)
    assert len({kind()(clip, np.random.default_rng(seed)).audio[0, 0] for seed in range(4)}) == 4
