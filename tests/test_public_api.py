"""Every public name can be found, says what it takes and gives, and has an example that runs."""

import doctest
import inspect
import re
import subprocess
import sys
from importlib import import_module
from textwrap import dedent

import numpy as np
import pytest

import synthkit as sk
from synthkit.cli import app
from synthkit.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork|treespec).*")

PACKAGES = [
    "augment",
    "datasets",
    "distributions",
    "formats",
    "learn",
    "metrics",
    "models",
    "postprocessing",
    "recipe",
    "rooms",
]


NOISE = {"splits": {"train": 1}, "scenes": {"quiet": {"background": {"noise": "pink"}}}}


def public():
    found = {}
    for module in (sk, *(import_module(f"synthkit.{name}") for name in PACKAGES)):
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            if (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__.startswith(
                "synthkit"
            ):
                found[value] = f"{value.__module__.removeprefix('synthkit.')}.{value.__name__}"
    return pytest.mark.parametrize("value", found, ids=list(found.values()))


@pytest.mark.parametrize("name", PACKAGES)
def test_a_public_package_lists_its_names(name):
    package = import_module(f"synthkit.{name}")
    assert package.__all__ and all(hasattr(package, each) for each in package.__all__)


@public()
def test_parameters_and_results_are_documented(value):
    text = value.__doc__ or ""
    assert text.strip()
    if issubclass(value, Settings) if inspect.isclass(value) else False:
        assert set(value.model_fields) <= set(inspect.signature(value).parameters)
    elif inspect.isfunction(value) or "Args:" in text:
        named = set(re.findall(r"\w+", " ".join(re.findall(r"^\s+([\w, *]+):", text, re.MULTILINE))))
        assert set(inspect.signature(value).parameters) - named == set()
    if inspect.isfunction(value):
        assert not inspect.isgeneratorfunction(value) or "Yields:" in text
        assert re.search("Returns:|Yields:", text) or value.__annotations__["return"] is None
        assert ">>>" in text


@public()
def test_an_example_runs(value, tmp_path, monkeypatch, forgetting_extensions):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYNTHKIT_DATA", str(tmp_path / "data"))
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(value, globs={"sk": sk, "np": np}):
        assert runner.run(example).failed == 0


def test_every_command_is_a_function_of_the_package():
    for command in app.registered_commands:
        assert callable(function := getattr(sk, command.callback.__name__))
        assert not inspect.isgeneratorfunction(function)


def test_packages_need_no_import_and_the_rest_needs_no_torch():
    program = """
        import pydoc, sys
        import synthkit as sk
        assert not {"numpy", "pydantic"} & set(sys.modules)
        sys.modules["torch"] = None
        sk.augment.PitchShift, sk.metrics.evaluate
        from synthkit import *
        assert "generate" in pydoc.render_doc(sk)
        for use in (lambda: sk.learn, lambda: train("demo", "out")):
            try:
                use()
            except sk.SynthkitError as error:
                print(error)
    """
    done = subprocess.run([sys.executable, "-c", dedent(program)], capture_output=True, text=True)
    assert done.stdout.count("needs the `train` extra") == 2, done.stderr


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sk.generate(NOISE, "out", overwrite="no"), "True or False"),
        (lambda: sk.generate(NOISE, "file/out"), "file is a file"),
        (lambda: sk.preview(NOISE, "file/out", clips=1), "file is a file"),
        (lambda: sk.augment({"augment": {"steps": ["gain"]}}, None, "labels", "out"), "a str or a Path"),
        (lambda: sk.audit(["out"]), "a str or a Path"),
        (lambda: sk.Dataset(None), "a str or a Path"),
    ],
)
def test_a_bad_argument_is_a_mistake_of_the_user(tmp_path, monkeypatch, call, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(sk.SynthkitError, match=cause):
        call()
