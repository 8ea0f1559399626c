"""A fingerprint changes with what the code does, and with nothing else."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from synthkit.runtime.fingerprint import fingerprint

SOURCE = """
import functools, threading
import numpy as np

LEVEL, NAMES, TAPS, LOCK, model = 0.5, {"a", "b", "c", "d"}, np.ones(3), threading.Lock(), None

@functools.cache
def helper(x):
    return x + 1 if x < 9 else helper(x - 9)

def function(x, power=2):
    global model
    model = model or object()
    with LOCK:
        return [helper(x) ** power * LEVEL * TAPS for name in NAMES if name in {"a", "b", "z"}]

class Base:
    @staticmethod
    def first(x):
        return function(x)

class Class(Base):
    def __init__(self, gain=1):
        self.gain = gain

    def __call__(self, x):
        return super().first(x) * self.gain

def closing(code):
    return lambda x: code(x)

kinds = [function, Class, Class(3), Class(3).__call__, functools.partial(function, 1), closing(function)]
"""


def fingerprints(source, use=False):
    exec(source, names := {"__name__": "theirs"})
    if use:
        names["function"](1)
    return [fingerprint(each) for each in names["kinds"]]


@pytest.mark.parametrize(
    "edit",
    [("0.5", "0.6"), ("x + 1", "x - 1"), ("power=2", "power=3"), ("ones(3)", "zeros(3)"), ('"d"', '"e"')],
    ids=["constant", "helper", "default", "array", "set"],
)
def test_an_edit_to_anything_that_is_used_is_noticed(edit):
    assert set(fingerprints(SOURCE)).isdisjoint(fingerprints(SOURCE.replace(*edit)))


def test_comments_unused_code_and_having_run_do_not_count():
    assert fingerprints(f"# Mine.\nUNUSED = 1\n{SOURCE}", use=True) == fingerprints(SOURCE)


def test_arguments_attributes_and_library_functions_count():
    import torch

    def scaling(by):
        return lambda x: x * by

    kinds = [
        np.tanh,
        np.sin,
        np.flip,
        np.sort,
        abs,
        max,
        partial(np.roll, shift=1),
        partial(np.roll, shift=2),
    ]
    kinds += [scaling(1), scaling(2), scaling(torch.ones(2)), scaling(torch.zeros(2))]
    kinds += [torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.Linear, torch.nn.Conv1d]
    assert len(set(map(fingerprint, kinds))) == len(kinds)
    assert fingerprint(scaling(torch.ones(2))) == fingerprint(scaling(torch.ones(2)))


def test_every_process_agrees(tmp_path):
    (script := tmp_path / "mine.py").write_text(
        f"{SOURCE}\nfrom synthkit.runtime.fingerprint import fingerprint\nprint(*map(fingerprint, kinds))"
    )
    for seed in "12":
        printed = subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": seed})
        assert printed.decode().split() == fingerprints(SOURCE)
