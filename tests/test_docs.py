"""The manual's links hold, and its Python and YAML work as they are written."""

import re
import tomllib
from pathlib import Path
from textwrap import indent

import pytest

import synthkit as sk
from tests.manual import PAGES, README, ROOT, blocks, write_named_files
from tests.stand_ins import write_bank, write_noise

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork|treespec).*")

BANKS = "{sounds: &bank {path: sounds}, places: *bank, clutter: *bank, steps: *bank, rirs: *bank}"


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def here(tmp_path, monkeypatch, forgetting_extensions):
    monkeypatch.chdir(tmp_path)
    write_named_files()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                name
            )


def test_the_readme_names_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in README.read_text("utf-8")] == []


def test_the_architecture_page_has_the_layers_in_their_enforced_order():
    (contract, *_) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    enforced = [set(layer.split(" : ")) for layer in reversed(contract["layers"])]
    layers = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## Seams")[0]
    cells = re.findall(r"^\| (`.*?) \|", layers, re.MULTILINE)
    assert [set(re.findall(r"\w+", cell)) for cell in cells] == enforced
    modules = [
        *ROOT.glob("synthkit/[!_]*.py"),
        *(init.parent for init in ROOT.glob("synthkit/*/__init__.py")),
    ]
    assert {module.stem for module in modules} == set().union(*enforced)


@pages_with("python")
@pytest.mark.usefixtures("here")
def test_the_python_of_a_page_runs(page):
    code = "\n".join(block for block in blocks(page, "python") if ": ...\n" not in block)  # no outlines
    if re.search(r'"out("|/shards)', code):
        tars = {"output": {"format": "flac", "clips_per_tar": 1}, "splits": {"train": 60}}
        sk.generate(sk.load_recipe("backyard.yaml", tars if "shards" in code else {}), "out", jobs=1)
    if "SceneBuilder(" in code:
        write_bank(Path("foreground"), {"siren": 5, "dog_bark": 5}, seconds=3)
        write_bank(Path("background"), {"park": 1, "noise": 1}, seconds=10)
        for name in "park.wav", "dog.wav":
            write_noise(Path(name), seconds=4)
        code = code.replace("clips=1000)", "clips=1)").replace('"soundscapes")', '"soundscapes", jobs=1)')
    exec(compile(code, page.name, "exec"), {"__name__": __name__})


def whole_recipe(text):
    """A block may show only a pool, or some keys of a scene."""
    if text.startswith("- "):
        text = f"events:\n{text}"
    if re.match("(background|events|room):", text):
        text = f"scenes:\n  park:\n{indent(text, '    ')}"
    return text if "extends:" in text else f"extends: rest.yaml\n{text}"


@pages_with("yaml")
@pytest.mark.usefixtures("here")
def test_the_recipes_of_a_page_load(page):
    Path("rest.yaml").write_text(f"banks: {BANKS}\nscenes: {{park: {{background: {{noise: pink}}}}}}")
    for text in blocks(page, "yaml"):
        Path("recipe.yaml").write_text(whole_recipe(text))
        sk.load_recipe("recipe.yaml")


@pytest.mark.parametrize("page", [README, ROOT / "docs/recipes.md"], ids=lambda page: page.name)
@pytest.mark.usefixtures("here")
def test_the_first_recipe_of_a_page_renders(page):
    Path("recipe.yaml").write_text(blocks(page, "yaml")[0])
    assert sk.Soundscapes(sk.load_recipe("recipe.yaml"), "test")[0].events


@pytest.mark.usefixtures("here")
def test_a_recipe_can_use_the_transform_that_its_page_defines():
    page, names = ROOT / "docs/transforms.md", {"__name__": __name__}
    exec("\n".join(blocks(page, "python")), names)
    assert sorted(event.weight for event in names["soft"].events) == [0.3, 0.7]
    Path("recipe.yaml").write_text("extends: demo\n" + blocks(page, "yaml")[0])
    recipe = sk.load_recipe("recipe.yaml", {"augment.steps.3": {"tremolo": {"rate": 3}}})
    assert sk.Soundscapes(recipe, "train")[0].steps[-1].drawn == {"rate": 3}
