"""Install synthkit as a user would, outside the checkout and with no compiler on PATH, and run its main job.

    python scripts/check_release.py [--python PYTHON] [--only wheel|git|oldest]... [--no-train]

It checks the last commit, not the working tree.

wheel   builds the wheel by way of the source archive, generates, then adds the `train` extra as the error says to
git     installs with the `train` extra from the checkout's git URL
oldest  installs the lowest versions that pyproject.toml allows, of the extras too, and uses each of them
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NAME = "synthkit-sed"
WINDOWS = os.name == "nt"
GIT_URL = ROOT.as_uri().replace("file://", "git+file://localhost")  # pip 23 wants a host
SMALL = ("demo", "--set", "splits={train: 24, validate: 12, test: 12}", "--set", "train.steps=10")
SHIPPED = ("py.typed", "recipes/demo.yaml", "assets_manifest/esc10.json", "docs/recipe.schema.json")
ON_A_CLUSTER = """
import subprocess, sys
from distributed import LocalCluster
with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
    status = subprocess.call([*sys.argv[1:], "--scheduler", cluster.scheduler_address])
sys.exit(status)
"""
REVIEWING = """
import subprocess, sys, urllib.request
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True) as server:
    try:
        address = server.stdout.readline().split()[1]
        for part in "/?", "/state?":
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            print(direct.open(address.replace("/?", part)).status)
    finally:
        server.terminate()
"""
AN_ONNX_ENCODER = """
import torch
from torch import nn
layers = nn.Conv1d(1, 8, 400, 400), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()
torch.onnx.export(nn.Sequential(*layers), (torch.ones(1, 1, 8000),), "encoder.onnx")
"""


def require(condition, claim):
    if not condition:
        sys.exit(f"FAILED: {claim}")
    print(f"  ok: {claim}", flush=True)


class Environment:
    """A new virtual environment and working folder. Its PATH has only its own programs, and git."""

    def __init__(self, python, folder):
        self.folder, programs = folder, folder / "venv" / ("Scripts" if WINDOWS else "bin")
        subprocess.run([python, "-m", "venv", programs.parent], check=True)
        git = Path(shutil.which("git"))
        if not WINDOWS:  # the compiler lies beside it
            (programs / "git").symlink_to(git)
        path = os.pathsep.join(map(str, [programs, *[git.parent] * WINDOWS]))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.variables = inherited | {"PATH": path, "SYNTHKIT_CACHE": str(folder / "cache")}

    def run(self, program, *arguments, status=0):
        # Windows would look for the program on this process's PATH.
        command = shutil.which(program, path=self.variables["PATH"]), *arguments
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.variables,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode != status:
            shown = shlex.join(map(str, command))
            sys.exit(f"{done.stdout}{done.stderr}FAILED: `{shown}` exited {done.returncode}")
        return done

    def install(self, *requirements, constraints=("--constraint", ROOT / "constraints.txt")):
        self.run("python", "-m", "pip", "install", "--quiet", "--no-compile", *constraints, *requirements)

    def generates(self):
        began = time.perf_counter()
        made = json.loads(self.run("synthkit", "generate", *SMALL, "-o", "data", "--json").stdout)
        require(made["clips"] == 48, f"generate, from cold, in {time.perf_counter() - began:.0f} s")
        require(json.loads(self.run("synthkit", "audit", "data", "--json").stdout)["passed"], "audit")
        self.run(
            "synthkit",
            "preview",
            *SMALL,
            "--set",
            "scenes.anywhere.room={shoebox: {size: [5, 4, 3], rt60: 0.4, rooms: 1}}",
            "--clips",
            "2",
        )
        require((self.folder / "preview.html").exists(), "preview, in a simulated room")
        settings = (
            "--set",
            "splits={train: 2}",
            "--set",
            "scenes.room.events.0.steps=[{codec: {format: mp3}}]",
        )
        made = self.run("synthkit", "generate", "seld", *settings, "-o", "spatial", "--json")
        require(json.loads(made.stdout)["clips"] == 2, "ambisonics, and the MP3 codec")

    def trains(self):
        results = json.loads(self.run("synthkit", "run", *SMALL, "-o", "out", "--json").stdout)
        require("f1" in results["test"]["segment"] and (self.folder / "out/report.html").exists(), "run")
        found = json.loads(
            self.run("synthkit", "detect", "out/model", "out/data/audio/test", "--json").stdout
        )
        require(len(found) == 12, "detect")

    def reviews(self):
        command = "synthkit", "review", "out/model", "out/data/audio/test", "-o", "answers"
        require(
            self.run("python", "-c", REVIEWING, *command).stdout.split() == ["200"] * 2, "the review page"
        )

    def trains_on_whisper(self):
        settings = "--set", "train.encoder={transformers: openai/whisper-tiny}", "--set", "train.steps=2"
        self.run("synthkit", "train", *SMALL, *settings, "-o", "whisper")
        require((self.folder / "whisper/model.json").exists(), "transformers")

    def trains_on_an_onnx_file(self):
        self.run("python", "-c", AN_ONNX_ENCODER)
        encoder = "train.encoder={onnx: encoder.onnx, sample_rate: 16000}"
        self.run("synthkit", "train", *SMALL, "--set", encoder, "-o", "onnx-model")
        require((self.folder / "onnx-model/model.json").exists(), "an ONNX encoder")

    def exports(self):
        self.run("synthkit", "export", "out/model", "-o", "model.onnx")
        self.run("python", "-c", "import onnx; onnx.checker.check_model('model.onnx')")
        require((self.folder / "model.onnx.json").exists(), "export")

    def writes_parquet(self):
        self.run("synthkit", "generate", *SMALL, "--set", "output.parquet=true", "-o", "parquet")
        count = (
            "import pyarrow.parquet as p; print(len(p.read_table('parquet/metadata/test_events.parquet')))"
        )
        require(int(self.run("python", "-c", count).stdout) > 0, "Parquet")

    def stretches_spectrally(self):
        steps = "augment.steps=[{time_stretch: {factor: 1.1, method: spectral}}]"
        made = self.run("synthkit", "generate", *SMALL, "--set", steps, "-o", "spectral", "--json")
        require(json.loads(made.stdout)["clips"] == 48, "the spectral stretcher")

    def reads_sofa(self):
        program = (
            "import h5py, synthkit.formats.sofa as s; f = h5py.File('a.sofa', 'w'); f['Data.IR'] = [[[1.0]]]; "
            "f['Data.SamplingRate'] = [8000]; f['SourcePosition'] = [0, 1, 0]; "
            "f['SourcePosition'].attrs['Type'] = 'cartesian'; f.close(); print(s.read_sofa('a.sofa').azimuth[0])"
        )
        require(float(self.run("python", "-c", program).stdout) == 90, "SOFA")

    def uses_a_cluster(self):
        made = self.run(
            "python", "-c", ON_A_CLUSTER, "synthkit", "generate", *SMALL, "-o", "cluster", "--json"
        )
        require(json.loads(made.stdout)["clips"] == 48, "generate, on a Dask cluster")


def built_wheel(python, folder):
    builder = Environment(python, folder)
    builder.install("build")
    builder.run("git", "clone", ROOT, "source")
    builder.run("python", "-m", "build", "--outdir", "dist", "source")
    (wheel,) = folder.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        require(
            {f"synthkit/{name}" for name in SHIPPED} <= set(archive.namelist()), f"ships {', '.join(SHIPPED)}"
        )
    return wheel


def from_wheel(options, folder):
    user = Environment(options.python, folder)
    user.install(built_wheel(options.python, folder / "builder"))
    require("torch" not in user.run("pip", "freeze").stdout, "no torch without the extra")
    user.generates()
    refusal = user.run("synthkit", "train", "demo", "-o", "model", status=2).stderr
    require(advice := re.search(r"pip install (.+)", refusal), f"train says: {refusal.strip()}")
    if not options.no_train:
        user.install(*shlex.split(advice[1]))
        user.trains()


def from_git(options, folder):
    user = Environment(options.python, folder)
    user.install(f"{NAME}{'' if options.no_train else '[train]'} @ {GIT_URL}")
    user.generates() if options.no_train else user.trains()


EXTRAS = {
    "parquet": Environment.writes_parquet,
    "spectral": Environment.stretches_spectrally,
    "sofa": Environment.reads_sofa,
    "cluster": Environment.uses_a_cluster,
    "train": Environment.trains,
    "review": Environment.reviews,
    "transformers": Environment.trains_on_whisper,
    "onnx": Environment.trains_on_an_onnx_file,
    "export": Environment.exports,
}


def with_oldest_dependencies(options, folder):
    user = Environment(options.python, folder)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    offered = project["optional-dependencies"]
    require(offered.keys() - {"dev", "docs"} == EXTRAS.keys(), "every extra has a check")
    extras = list(EXTRAS)[: list(EXTRAS).index("train")] if options.no_train else list(EXTRAS)
    needed = [*project["dependencies"], *(each for name in extras for each in offered[name])]
    oldest = [each.replace(">=", "==") for each in needed if not each.startswith(NAME)]
    # Without constraints.txt, which holds PyTorch at a newer version.
    user.install(f"{NAME}[{','.join(extras)}] @ {GIT_URL}", *oldest, constraints=())
    user.generates()
    for name in extras:
        EXTRAS[name](user)


CHECKS = {"wheel": from_wheel, "git": from_git, "oldest": with_oldest_dependencies}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    parser.add_argument("--only", choices=CHECKS, action="append")
    parser.add_argument("--no-train", action="store_true", help="leave out PyTorch, and only generate")
    options = parser.parse_args()
    for name in options.only or CHECKS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(prefix="synthkit-release-") as scratch:
            CHECKS[name](options, Path(scratch))
