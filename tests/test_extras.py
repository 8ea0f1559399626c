"""The message for a missing extra gives a command that installs it."""

import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from synthkit.errors import SynthkitError
from synthkit.runtime.extras import require_extra

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))["project"]


def declared(extra):
    for each in map(Requirement, PROJECT["optional-dependencies"][extra]):
        if each.name == PROJECT["name"]:
            yield from (requirement for inner in each.extras for requirement in declared(inner))
        else:
            yield each


def advised(extra):
    with pytest.raises(SynthkitError, match=f"^this needs the `{extra}` extra") as raised:
        require_extra(extra, "no_such_module", "this")
    return shlex.split(str(raised.value).partition("Run: pip install ")[2])


@pytest.mark.parametrize("extra", ["train", "cluster", "export"])
def test_the_command_names_the_libraries_of_the_extra_and_not_this_package(extra):
    assert set(map(Requirement, advised(extra))) == set(declared(extra))


def test_a_clone_that_is_not_installed_is_told_to_install_itself(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert advised("train") == [".[train]"]
