import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import synthkit as sk
from synthkit.cli import app
from tests.stand_ins import write_bank

HEAVY = {"numpy", "numba", "scipy", "synthkit.settings", "ruamel", "torch", "matplotlib", "joblib"}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def imported_by(program, **options):
    """`-X importtime` would miss what `importlib` imports."""
    at_exit = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    return set(python("-c", f"{at_exit}; {program}", text=True, **options).stderr.split())


@pytest.mark.parametrize("arguments", [None, ["--help"], ["run", "--help"]])
def test_starting_imports_nothing_heavy(arguments):
    command = f"sys.argv[1:] = {arguments}; from synthkit.cli import main; main()"
    imported = imported_by(command if arguments else "import synthkit")
    assert "synthkit" in imported and not imported & HEAVY


def test_a_stored_kernel_runs_without_the_compiler(tmp_path):
    program = "import numpy as np; from synthkit.dsp.mix import peak; assert peak(np.float32([[1, -3]])) == 3"
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiling, loading = (imported_by(program, env=variables) for _ in range(2))
    assert "numba.np.arraymath" in compiling - loading


def test_detecting_imports_neither_training_nor_recipes():
    imported = imported_by("import synthkit.experiments.detect.work")
    assert "torch" in imported and not imported & {"synthkit.learn", "synthkit.recipe.schema", "lightning"}


@pytest.mark.skipif(sys.platform != "linux", reason="only there does PyTorch use GNU OpenMP")
def test_a_command_keeps_idle_threads_from_spinning(tmp_path):
    (tmp_path / "mine.py").write_text("import torch")
    variables = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    variables["OMP_DISPLAY_ENV"] = "verbose"
    done = python("-m", "synthkit", "--import", "mine", "cache", cwd=tmp_path, env=variables, text=True)
    assert "GOMP_SPINCOUNT = '2000'" in done.stderr


def test_no_summary_of_a_command_is_cut_short():
    commands = CliRunner().invoke(app, "--help", terminal_width=78).stdout.partition("Commands:\n")[2]
    assert "generate" in commands and "..." not in commands


def test_the_lazy_names_can_be_completed():
    assert set(sk.__all__) <= set(
        python("-c", "import synthkit; print(*dir(synthkit))", text=True).stdout.split()
    )


def test_output_is_utf8_in_a_windows_code_page(tmp_path):
    write_bank(tmp_path / "sounds", {"犬": 3})
    done = python(
        "-m", "synthkit", "init", "sounds", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert "犬" in done.stdout.decode()


def test_a_folder_in_place_of_a_recipe_points_to_init(tmp_path):
    with pytest.raises(sk.SynthkitError, match="synthkit init FOLDER"):
        sk.load_recipe(tmp_path)
