"""`synthkit detect` on a folder of many tiny recordings, some unreadable: whole, and then killed halfway and resumed.

It prints the times, and fails unless both give the same table and name every unreadable file.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from synthkit.formats.labels import read_labels

_EVERY = 1000
"""One file in so many is unreadable."""


def write_season(folder: Path, count: int) -> list[str]:
    """Gives the names of the unreadable files."""
    rng, broken = np.random.default_rng(0), []
    for number in range(count):
        path = folder / f"site{number % 20:02}" / f"{number:06}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        samples = rng.normal(0, 0.02, 8000) * np.repeat(rng.choice([1, 10], 4), 2000)
        if number % _EVERY == 1:
            broken.append(path.name)
            samples[99] = np.nan
        soundfile.write(path, samples, 16000, "FLOAT")
        if number % (2 * _EVERY) == 1:
            path.write_text("not audio")
    return broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--jobs", "-j")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        broken = write_season(folder / "season", options.files)

        def command(table: str) -> list[str | Path]:
            arguments = ["detect", options.model, folder / "season", "-o", folder / table, "--threshold=0.02"]
            return [sys.executable, "-m", "synthkit", *arguments, *["-j", options.jobs] * bool(options.jobs)]

        def finish(table: str) -> float:
            began = time.perf_counter()
            done = subprocess.run(command(table), capture_output=True, text=True)
            assert done.returncode == 2 and all(each in done.stderr for each in broken), done.stderr
            return time.perf_counter() - began

        figures = {"files": options.files, "unreadable": len(broken), "seconds": finish("whole.tsv")}
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        figures |= {"cpu_seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1024}
        with subprocess.Popen(command("resumed.tsv"), stderr=subprocess.DEVNULL) as process:
            noted = 0
            while noted < options.files / 2 and process.poll() is None:
                time.sleep(0.2)
                noted = sum(path.read_bytes().count(b"\n") for path in folder.glob(".resumed*/results.jsonl"))
            process.kill()
        assert not (folder / "resumed.tsv").exists(), "it finished before the kill; use more files"
        figures |= {"done_at_the_kill": noted, "seconds_to_resume": finish("resumed.tsv")}
        whole, resumed = (read_labels(folder / table) for table in ("whole.tsv", "resumed.tsv"))
        assert list(whole) == list(resumed) and len(whole) == options.files - len(broken)
        times = [
            [(r.label, r.onset, r.offset) for rows in t.values() for r in rows] for t in (whole, resumed)
        ]
        assert times[0] == times[1] != []
        print(json.dumps(figures | {"events": len(times[0])}, indent=2))


if __name__ == "__main__":
    main()
