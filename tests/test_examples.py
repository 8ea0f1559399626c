import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)


@pytest.mark.parametrize(
    "command",
    [
        ["-c", WITHOUT_TORCH, EXAMPLES / "numpy_loop.py"],
        [EXAMPLES / "pytorch_loop.py", "--workers=1"],
        [EXAMPLES / "lightning_loop.py", "--workers=0", "--devices=2"],
        [EXAMPLES / "huggingface_loop.py"],
    ],
    ids=["numpy", "pytorch", "lightning on two processes", "hugging face"],
)
def test_an_example_runs_and_learns(command, tmp_path):
    (tmp_path / "small.yaml").write_text("extends: demo\nsplits: {train: 32, validate: 8}\n")
    done = subprocess.run(
        [sys.executable, *command, "--recipe=small.yaml"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    first, _, last = map(float, re.findall(r"validation loss (\S+)", done.stdout))
    assert last < first
