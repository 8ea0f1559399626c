"""audiomentations' side of a comparison. It runs in .venv-peers, and answers with the seconds of a transform."""

from functools import partial

import audiomentations
import numpy as np
from serving import serve
from timing import median_seconds


def timed(job: dict) -> float:
    audio, rate = np.load(job["audio"]), job["sample_rate"]
    transform = getattr(audiomentations, job["name"])(**job["settings"], p=1.0)
    transform(audio[:rate], rate)
    return median_seconds(partial(transform, audio, rate), job["budget"])


if __name__ == "__main__":
    serve(timed)
