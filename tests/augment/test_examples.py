"""The examples that add the transforms to a user's own loop."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.filterwarnings("ignore:.*(worker|fork).*")
@pytest.mark.parametrize("command", [["existing_dataset.py", "--workers=0"], ["gpu_batch.py"]], ids=str)
def test_an_example_runs_and_learns(command, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", command)
    runpy.run_path(str(EXAMPLES / command[0]), run_name="__main__")
    first, _, last = map(float, re.findall(r"validation loss (\S+)", capsys.readouterr().out))
    assert last < first / 2
