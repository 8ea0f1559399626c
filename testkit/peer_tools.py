"""Running the reference tools, which live in .venv-peers (see scripts/peers), on the work that a recipe names."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import synthkit as sk
from synthkit.banks.sources import Source
from synthkit.clip import Audio, to_samples
from synthkit.dsp.noise import noise
from synthkit.formats.audio import write_audio

ROOT = Path(__file__).resolve().parents[1]
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
NOISE_TO_SPARE = 120
"""Seconds. Each split has its own noise and each clip its own excerpt, as in our clips."""
LIGHT_REVERB = 0.1
"""URBAN-SED's SoX reverberance, which stands for the recipe's room."""


class Peer(subprocess.Popen):
    """A script of this folder, on one thread, that answers each line of JSON with one. See `serving`."""

    def __init__(self, script: str) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__(
            [PEERS_PYTHON, ROOT / "testkit" / script], **pipes, text=True, env=os.environ | ONE_THREAD
        )

    def ask(self, job: dict[str, Any]) -> Any:
        print(json.dumps(job), file=self.stdin, flush=True)
        if not (answer := self.stdout.readline()):
            raise subprocess.CalledProcessError(self.wait(), self.args)
        return json.loads(answer)


def run_peer(script: str, job: dict[str, Any]) -> Any:
    with Peer(script) as peer:
        return peer.ask(job)


def _whole(source: Source, rate: int, channels: int = 1) -> Audio:
    return source.read(source.start, to_samples(source.duration, rate), rate, channels).clip(-1, 1)


def scaper_job(recipe: sk.Recipe, split: str, work: Path) -> dict[str, Any]:
    """Scaper's version of a recipe with one scene, one background and one pool of uniform ranges.

    The split's sources are copied to `work` as WAV at the recipe's rate, which is Scaper's fastest input.
    """
    (planner,) = sk.Soundscapes(recipe, split).planner.scenes.items
    ((layer, backgrounds),), (pool,) = planner.layers, planner.pools
    rate, channels = recipe.audio.sample_rate, recipe.audio.channels
    folder, duration = work / f"{split}-{rate}", planner.duration.support[1]
    seed = recipe.seed * len(recipe.splits) + list(recipe.splits).index(split)
    if layer.noise:
        hiss = noise(layer.noise, rate, seed, 0, channels, to_samples(duration + NOISE_TO_SPARE, rate))
        copies = {f"background/noise/{layer.noise}.wav": 0.1 * hiss}
    else:
        places = enumerate(backgrounds.items)
        copies = {f"background/{each.label}/{at}.wav": _whole(each, rate, channels) for at, each in places}
    for label, sources in pool.sources.items():
        for source in sources:
            copies[f"foreground/{label}/{Path(source.ref.file).stem}.wav"] = _whole(source, rate)
    for name, audio in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_audio(folder / name, audio, rate)
    return {
        "foreground": str(folder / "foreground"),
        "background": str(folder / "background"),
        "split": split,
        "seed": seed,
        "noise_to_spare": NOISE_TO_SPARE,
        "sample_rate": rate,
        "channels": channels,
        "stems": recipe.output.stems,
        "flac": recipe.output.format == "flac",
        "duration": duration,
        "loudness": layer.loudness.support[0],
        "longest_source": max(source.duration for sources in pool.sources.values() for source in sources),
        "event_duration": pool.pool.duration.support,
        **{name: getattr(pool.pool, name).support for name in ("count", "snr", "pitch", "stretch")},
        "reverb": LIGHT_REVERB if planner.scene.room else None,
    }


def scaper_request(
    job: dict[str, Any], indices: range, out: Path | None, quick: bool = True
) -> dict[str, Any]:
    """For the clips as `out/SPLIT_000000.wav`, `.txt` and `.jams`, or else in memory."""
    return job | {
        "indices": [indices.start, indices.stop, indices.step],
        "out": out and str(out),
        "quick": quick,
    }


def run_scaper(job: dict[str, Any], indices: range, out: Path | None, *, quick: bool = True) -> float:
    """Make the clips in a process of their own. Returns seconds per clip."""
    return run_peer("scaper_peer.py", scaper_request(job, indices, out, quick))["seconds_per_clip"]
