"""Every public name can be found, says what it takes and gives, and has an example that runs."""

import doctest
import inspect
import re
from importlib import import_module

import numpy as np
import pytest

import synthkit as sk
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
    "recipe",
    "rooms",
]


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
def test_an_example_runs(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(value, globs={"sk": sk, "np": np}):
        assert runner.run(example).failed == 0
