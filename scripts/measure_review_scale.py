"""How the time and the memory of a review's search grow with the hours of audio.

The recordings are hard links to one generated hour at 1 kHz, and the model is tiny and untrained. So this measures
what the review adds: a real model's time is that of `synthkit detect`, about twice over.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import torch

import synthkit as sk

_RATE = 1000
_DESIGN = {
    "classes": ["one", "other"],
    "sample_rate": _RATE,
    "window": 30,
    "features": {"bands": 16, "window": 0.128, "hop": 0.128},
    "network": {"blocks": [{"filters": 4, "stride": [2, 2], "kernel": [4, 4]}], "units": 4},
}


def write_model(folder: Path, audio: np.ndarray) -> None:
    """Its scores are spread as those of a detector of rare sounds are."""
    torch.manual_seed(0)
    model = sk.models.Detector(sk.models.ModelConfig(**_DESIGN)).eval()
    with torch.no_grad():
        logits = model(torch.tensor(audio, dtype=torch.float32).reshape(-1, 1, 30 * _RATE)).events.flatten(
            0, 1
        )
        middle, high = logits.quantile(torch.tensor([0.5, 0.9]), dim=0)
        gain = 4 / (high - middle)
        model.head.weight[:2] *= gain[:, None]
        model.head.bias[:2] = (model.head.bias[:2] - middle) * gain - 5
    sk.models.save_model(model, folder)


def timed(*arguments: object) -> tuple[float, float, float, dict]:
    """Seconds on the clock and of CPU, the megabytes of the largest process, and the summary."""
    began, command = time.perf_counter(), [sys.executable, "-m", "synthkit", "review", *map(str, arguments)]
    with subprocess.Popen([*command, "--budget=0", "--json"], stdout=subprocess.PIPE) as process:
        summary, (*_, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    cpu = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - began, cpu, usage.ru_maxrss / 1024, json.loads(summary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("-j", "--jobs", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, audio = Path(temporary), np.random.default_rng(0).normal(0, 0.1, 3600 * _RATE)
        soundfile.write(folder / "hour.wav", audio, _RATE)
        write_model(folder / "model", audio)
        print("| Hours | Seconds | CPU seconds | Peak MB | Candidates found | Kept | CPU seconds to reopen |")
        print("|---" * 7 + "|")
        for hours in options.hours:
            (season := folder / f"season{hours}").mkdir()
            for number in range(hours):
                os.link(folder / "hour.wav", season / f"{number}.wav")
            arguments = folder / "model", season, "-o", (out := folder / f"out{hours}"), f"-j{options.jobs}"
            *costs, summary = timed(*arguments)
            found = sum(len(np.load(file)["rows"]) for file in out.glob("candidates/*.npz"))
            cells = hours, *costs, found, summary["left"], timed(*arguments)[1]
            print("|", " | ".join(f"{each:,.0f}" for each in cells), "|", flush=True)


if __name__ == "__main__":
    main()
