"""The manual builds as a site, with nothing broken and nothing loaded from elsewhere."""

import re
from importlib import import_module

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from ruamel.yaml import YAML

import synthkit as sk
from synthkit.augment import TRANSFORMS
from synthkit.cli import app
from synthkit.runtime.registry import is_built_in
from tests.manual import PAGES, README, ROOT, WRITTEN, headings

DOCS = ROOT / "docs"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The build is strict: it fails on a broken link or anchor, and on a page that the navigation lacks."""
    folder = tmp_path_factory.mktemp("site")
    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder))
    assert config.strict
    build(config)
    return {page.name: (folder / f"{page.stem}.html").read_text("utf-8") for page in PAGES if page != README}


def test_the_site_loads_nothing_from_the_network(site):
    for name, page in site.items():
        assert not re.findall(r"<(?:script|link|img)\b[^>]*\b(?:src|href)=\"(?:https?:)?//.*", page), name


def test_no_list_or_table_is_left_as_text(site):
    """A repository's viewer accepts them right after a line of text, but the site needs an empty line."""
    for name, page in site.items():
        paragraphs = re.findall(r"<p>.*?</p>", page, re.DOTALL)
        assert [each for each in paragraphs if re.search(r"(<p>|\n) *(- |\| |1\. |```)", each)] == [], name


def test_the_references_have_every_command_public_name_and_transform():
    commands = {command.callback.__name__.replace("_", "-") for command in app.registered_commands}
    assert commands <= set(headings(DOCS / "commands.md"))

    sections = dict(
        re.findall(r"^## `(.*?)`\n(.*?)(?=^##)", (DOCS / "api.md").read_text("utf-8"), re.M | re.S)
    )
    packages = [name for name in (*sk.__all__, "learn", "models") if (ROOT / "synthkit" / name).is_dir()]
    for module in sk, *(import_module(f"synthkit.{name}") for name in packages):
        listed = set(re.findall(r"\[`(\w+)`\]", sections[module.__name__]))
        assert set(module.__all__) - listed <= (set(packages) if module is sk else set())

    gallery = (DOCS / "gallery.md").read_text("utf-8")
    assert [
        name for name, kind in TRANSFORMS.items() if is_built_in(kind) and f"#{name})" not in gallery
    ] == []


def test_the_written_pages_stay_short():
    """Details that make a guide longer belong in a docstring, from which the references are made."""
    assert sum(len(page.read_text("utf-8").split()) for page in WRITTEN) < 25_000


def test_every_picture_is_shown_and_small():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    for picture in DOCS.rglob("*.png"):
        assert f"{picture.relative_to(DOCS).as_posix()})" in text and picture.stat().st_size < 200_000


def test_the_citation_names_this_version():
    assert YAML(typ="safe").load(ROOT / "CITATION.cff")["version"] == sk.__version__
