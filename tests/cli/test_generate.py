import json
import subprocess
import sys

import pytest

from testkit.workshop import bank, tone

RECIPE = """\
audio: {sample_rate: 8000, duration: 2}
splits: {train: 3, test: 1}
banks:
  sounds: {path: sounds, split: shared}
scenes:
  yard:
    background: {noise: pink}
    events: {bank: sounds, labels: [beep], count: 2}
"""


@pytest.fixture
def generate(tmp_path):
    bank(tmp_path / "sounds", 8000, {"beep": tone(500, 1, 8000)})
    (tmp_path / "yard.yaml").write_text(RECIPE)

    def run(*options):
        command = [sys.executable, "-m", "synthkit", "generate", "yard.yaml", "-o", "out", "-j1", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def test_results_go_to_stdout_and_progress_to_stderr(generate):
    done = generate()
    assert done.returncode == 0
    assert done.stdout.startswith("4 clips, 0.00 hours, in out\nEvents per class:\n  beep          8\n")
    assert "Rendering" in done.stderr
    assert json.loads(generate("--json").stdout)["events"] == {"beep": 8}


def test_another_dataset_needs_overwrite(generate, tmp_path):
    generate()
    refused = generate("--set", "splits.train=1")
    assert refused.returncode == 2
    assert "splits.train was 3, and is now 1" in refused.stderr
    assert generate("--set", "splits.train=1", "--overwrite").returncode == 0
    assert [path.name for path in (tmp_path / "out/audio/train").iterdir()] == ["train_000000.wav"]


def test_a_mistake_that_only_the_bank_shows_has_its_line(generate, tmp_path):
    (tmp_path / "yard.yaml").write_text(RECIPE.replace("[beep]", "[bepe]"))
    done = generate()
    assert (done.returncode, done.stdout) == (2, "")
    assert "yard.yaml:8" in done.stderr
    assert "'beep'" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()
