"""Each block of the manual that has a `synthkit` command is run by bash, among small stand-ins for its files.

Bash does the quoting, variables, loops and redirection. It hands each command back to this process, which has
paid for the imports once. Its PATH has only a few tools, so that no example can install or download anything.
"""

import hashlib
import json
import re
import shutil
import subprocess
import tarfile
import threading
from contextlib import chdir
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import pytest
import typer
from distributed import LocalCluster
from typer.testing import CliRunner

from synthkit.banks import manifest
from synthkit.cli import app
from tests.learn.tones import write_recording
from tests.manual import TUTORIALS, WRITTEN, blocks, write_named_files
from tests.stand_ins import write_bank, write_noise

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork|treespec).*")

NOT_RUN = {
    "pip install": "it needs the network; scripts/check_release.py installs the package",
    "dask ": "it listens on every interface; `scheduler` stands in, on loopback",
}
"""By how they start, the lines of these blocks that are left out. None is a `synthkit` command."""

SHELL = r"""
set -eu
exec 3>&1 4<&0 >/dev/null
synthkit() { printf '%s\0' "$@" >&3; echo >&3; IFS= read -rd '' output <&4; printf %s "$output"; }
their-detector() { cat "$1/../../metadata/test.tsv"; }
USER=me SLURM_ARRAY_TASK_ID=0 SLURM_CPUS_PER_TASK=1
"""
TOOLS = "basename", "cat", "mkdir", "mv"

SMALL = [
    "splits={train: 8, validate: 4, test: 4}",
    *("train.steps=2", "train.first_steps=1", "train.workers=0", "train.batch_size=2"),
]
SMALLER = {"benchmark": ["benchmark.seeds=[0]"]}
SPELLINGS = {
    " /shared/": ' "$HOME"/shared/',
    "tcp://HOST:8786": '"$SCHEDULER"',
    "splits.train=60000": "splits.train=60",
}
BEFORE = {
    "review round0 field": "synthkit run backyard.yaml -o round0",
    "synthkit audit out": "synthkit generate backyard.yaml -o out",
    "split.rotate": "synthkit init sounds",
    "synthkit replay": "synthkit generate scaper.yaml -o old; synthkit to-scaper old -o URBAN-SED\n"
    "mkdir banks; mv foreground background banks",
    "synthkit to-scaper": "synthkit generate backyard.yaml -o DATASET",
    "synthkit convert": "synthkit generate backyard.yaml -o DATASET",
    "out/model field/": "synthkit run backyard.yaml -o out",
    "estimate.tsv --scores scores": "mkdir scores; mv dawn.tsv scores",
    "synthkit postprocess": "mkdir test_scores validate_scores; cat dawn.tsv > validate_scores/dawn.tsv\n"
    "mv dawn.tsv test_scores; mv estimate.tsv validate.tsv",
    "splits.train=60000": "synthkit generate backyard.yaml -o out",
}
"""What a block that has this text takes the reader to have done."""

MAKES = {
    "augment": ["audio/*_aug2.wav", "metadata/labels.tsv"],
    "benchmark": ["report.html", "results.csv"],
    "benchmark --export": ["clips/*/audio/test/*.wav"],
    "convert": ["README.md", "data/validation/metadata.parquet"],
    "detect": ["*.txt"],
    "detect dcase": ["*.csv"],
    "generate": ["dataset.json", "audio/train/*.wav"],
    "preview": ["preview.html"],
    "replay": ["*.wav", "*.txt", "labels.tsv"],
    "review": ["answers.jsonl", "reviewed/*.txt"],
    "run": ["data/dataset.json", "model/model.safetensors", "results.json", "report.html"],
    "to-scaper": ["annotations/train/*.jams"],
}
"""In the folder that `-o` names."""
SAYS = {"audit": "No problem found", "check": "is ready", "evaluate": "(?i)segment", "fetch": " is in "}


def examples():
    for page in WRITTEN:
        found = list(filter(commands_in, blocks(page, "sh|bash|")))
        for number, text in enumerate(["".join(found)] if page.name in TUTORIALS else found, 1):
            yield pytest.param(text, id=f"{page.name}-{number}")


def commands_in(text):
    return re.findall(r"^[^#\n]*?\bsynthkit ([a-z-]+)", text, re.MULTILINE)


def write_files_of_single_pages():
    pages = {page.name: page for page in WRITTEN}
    Path("more.yaml").write_text(blocks(pages["augmenting-recordings.md"], "yaml")[0])
    Path("scaper.yaml").write_text(blocks(pages["coming-from-scaper.md"], "yaml")[0])
    write_bank(Path("foreground"), {"siren": 15, "dog_bark": 15})
    write_bank(Path("background"), {"street": 3}, seconds=11)
    Path("shared").mkdir()
    Path("shared/backyard.yaml").write_text("extends: ../backyard.yaml")
    write_bank(Path("calls"), {"owl": 1})
    Path("calls.csv").write_text("path,label\nowl/0.wav,owl\n")
    for name in "ab":
        write_recording(Path(f"recordings/{name}.wav"), 3, [("low", 1, 2)])
    Path("labels.csv").write_text("filename,onset,offset,label\na.wav,1,2,low\nb.wav,1,2,low\n")
    for name in "reference.tsv", "estimate.tsv":
        shutil.copy("field.tsv", name)
    Path("dawn.tsv").write_text("onset\toffset\tlow\n0\t1\t0.1\n1\t2\t0.9\n2\t5\t0.1\n")
    calls = [("low", at, at + 0.5) for at in range(1, 30, 3)]
    write_recording(Path("labelled/dawn.flac"), 32, calls)
    Path("labelled/dawn.txt").write_text("".join(f"{a}\t{b}\t{name}\n" for name, a, b in calls[:5]))
    calls = [("low", at, at + 0.5) for at in (1.4, 4.4, 7.4)]
    write_recording(Path("season/june01.flac"), 10, calls, seed=1)
    Path("june01.txt").write_text("".join(f"{a}\t{b}\t{name}\n" for name, a, b in calls))
    Path("durations.tsv").write_text("filename\tduration\ndawn.wav\t5\n")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Stand-ins for the banks that `fetch` knows, on a local server, and the built-in manifests changed to suit."""
    folder = tmp_path_factory.mktemp("published")
    real = {name: json.loads(path.read_bytes()) for name, path in manifest.built_in_manifests().items()}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:

        def served(name):
            digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
            return {"url": f"http://127.0.0.1:{server.server_port}/{name}", "checksum": f"sha256:{digest}"}

        one_a_fold = {
            (file["rows"][0]["label"], file["rows"][0]["fold"]): file for file in real["esc10"]["files"]
        }
        real["esc10"]["files"] = [
            file for (label, _), file in one_a_fold.items() if label in ("rain", "rooster")
        ]
        for file in real["esc10"]["files"]:
            write_noise(folder / file["path"], seconds=2)
            file |= served(file["path"])
        write_noise(folder / "UrbanSound8K/audio/fold1/1.wav")
        (table := folder / "UrbanSound8K/metadata/UrbanSound8K.csv").parent.mkdir()
        table.write_text("slice_file_name,fsID,salience,fold,class\n1.wav,1,1,1,siren\n")
        with tarfile.open(folder / "UrbanSound8K.tar.gz", "w:gz") as archive:
            archive.add(folder / "UrbanSound8K", "UrbanSound8K")
        real["urbansound8k"]["archive"] |= served("UrbanSound8K.tar.gz")
        for name in "esc10", "urbansound8k":
            (folder / f"{name}.json").write_text(json.dumps(real[name]))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


@pytest.fixture
def scheduler(tmp_path):
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, local_directory=tmp_path, **loopback) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def first_home(published, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("home")):
        write_named_files()
        write_files_of_single_pages()
        for name in "Downloads", "bin":
            Path(name).mkdir()
        shutil.copy(published / "UrbanSound8K.tar.gz", "Downloads")
        for tool in TOOLS:
            Path("bin", tool).symlink_to(shutil.which(tool))
    return folder


@pytest.fixture
def home(first_home, published, tmp_path, monkeypatch):
    home = shutil.copytree(first_home, tmp_path / "home", symlinks=True)
    monkeypatch.chdir(home)
    monkeypatch.setenv("SYNTHKIT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(manifest, "bundled", lambda _: published)
    return home


def run_command(name, *arguments):
    """Shrink it, run it, look for what it should make, and give what it printed."""
    values = dict(pairwise(arguments))
    assert all(Path(each).resolve().is_relative_to(Path.cwd()) for each in arguments), "add it to SPELLINGS"
    assert "127.0.0.1:" in values.get("--scheduler", "127.0.0.1:"), "add it to SPELLINGS"
    takes = {option.name for option in typer.main.get_command(app).commands[name].params}
    small = [f"--set={each}" for each in SMALL + SMALLER.get(name, []) if "recipe" in takes]
    # A few annotated recordings fill no other split.
    if any(
        each.endswith(".yaml") and Path(each).is_file() and "real_train" in Path(each).read_text()
        for each in arguments
    ):
        small[:1] = ["--set=splits.train=8"] * bool(small)
    if name == "review":  # labels answer in place of the page
        small = ["--budget=2", f"--answers={'june01.txt' if 'season' in arguments else 'field.tsv'}"]
    # These come first, so that the example's own settings win.
    result = CliRunner().invoke(app, [name, *small, *["-j1"] * ("jobs" in takes), *arguments])
    assert result.exit_code == 0, (name, arguments, result.output, result.exception)
    assert result.stdout and re.search(SAYS.get(name, ""), result.stdout)
    if "-o" in values and not (out := Path(values["-o"])).is_file():
        for pattern in MAKES[" ".join([name, *{"--export", "dcase"}.intersection(arguments)])]:
            assert any(out.glob(pattern)), (name, out, pattern)
    if "--scores" in values:
        assert any(Path(values["--scores"]).glob("*.tsv"))
    return result.stdout


def run_script(script, variables):
    ran, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [shutil.which("bash"), "-c", SHELL + script], env=variables, text=True, **pipes
    ) as bash:
        for line in bash.stdout:
            command = line.split("\0")[:-1]
            print(run_command(*command), end="\0", file=bash.stdin, flush=True)
            ran.append(command[0])
    assert bash.returncode == 0
    return ran


def test_no_command_stands_in_a_block_that_is_not_run():
    lines = [line.strip() for page in WRITTEN for line in page.read_text("utf-8").splitlines()]
    shown = [line for line in lines if re.match(r"(\$ )?synthkit [a-z-]+ .*(-o|--\w+) ", line)]
    run = "".join(example.values[0] for example in examples())
    assert len(shown) > 20 and [line for line in shown if line not in run] == []


@pytest.mark.parametrize("text", list(examples()))
def test_an_example_runs_and_makes_what_it_names(text, home, request):
    variables = {"HOME": home, "PATH": home / "bin"}
    if "--scheduler" in text:
        variables["SCHEDULER"] = request.getfixturevalue("scheduler")
    run_script("\n".join(lines for sign, lines in BEFORE.items() if sign in text), variables)

    script = "\n".join(line for line in text.splitlines() if not line.startswith(tuple(NOT_RUN)))
    for shown, ours in SPELLINGS.items():
        script = script.replace(shown, ours)
    ran = run_script(script, variables)
    assert len(ran) >= len(commands_in(text)) and set(ran) == set(commands_in(text))

    for comment in re.findall(r"^synthkit .*? # (.*)", text, re.MULTILINE):
        assert all(Path(name).exists() for name in re.findall(r"\w+[./][\w./]+", comment)), comment
    for name in re.findall(r"--json > (\S+)", text):
        assert json.loads(Path(name).read_text())
