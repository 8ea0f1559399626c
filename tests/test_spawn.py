"""macOS and Windows start workers by spawning, so a worker has only what it can unpickle and import."""

import subprocess
import sys

from tests.learn.tones import write_recipe

TRANSFORM = """
from synthkit.augment import Transform, register

@register
class Invert(Transform):
    def process(self, audio, sample_rate, drawn):
        return -audio
"""
PROGRAM = """
import multiprocessing, os

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    import my_transforms, synthkit as sk, torch
    from synthkit.learn import train
    del os.fork, os.sched_getaffinity, os.posix_fadvise

    small = {"splits": {"train": 8, "validate": 4}, "train.steps": 3, "augment.steps": ["invert"]}
    recipe = sk.load_recipe("tones.yaml", small)
    assert sk.generate(recipe, "data", jobs=2).clips == 12
    clips = sk.Dataset("data").split("train")
    assert abs(clips[7].audio - sk.Soundscapes(recipe, "train")[7].audio).max() < 1e-4
    alone, helped = (train(recipe.with_overrides({"train.workers": n}), f"m{n}", jobs=1).model for n in (0, 1))
    torch.testing.assert_close(alone.state_dict(), helped.state_dict(), rtol=0, atol=0)
"""


def test_spawned_workers_generate_and_train_as_one_process_does(tmp_path):
    write_recipe(tmp_path)
    (tmp_path / "my_transforms.py").write_text(TRANSFORM)
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
