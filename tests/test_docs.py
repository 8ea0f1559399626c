"""The manual's links hold, and its Python and YAML work as they are written."""

import re
import tomllib
from pathlib import Path
from textwrap import indent

import nbformat
import pytest

import synthkit as sk
from tests.manual import PAGES, README, ROOT, WRITTEN, blocks, headings, without_blocks, write_named_files
from tests.stand_ins import write_bank, write_noise

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork|treespec).*")

BANKS = "{sounds: &bank {path: sounds}, places: *bank, clutter: *bank, steps: *bank, rirs: *bank}"


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in WRITTEN if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def here(tmp_path, monkeypatch, forgetting_extensions):
    monkeypatch.chdir(tmp_path)
    write_named_files()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_blocks(page)):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in headings(target), name


def test_the_home_page_names_every_page():
    home = ROOT / "docs/index.md"
    others = [page.name for page in PAGES if page not in (README, home)]
    assert [name for name in others if f"({name})" not in home.read_text("utf-8")] == []


def test_the_architecture_page_has_the_layers_in_their_enforced_order():
    (contract, *_) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    enforced = [set(layer.split(" : ")) for layer in reversed(contract["layers"])]
    layers = (ROOT / "docs/architecture.md").read_text("utf-8").partition("## Extension points")[0]
    cells = re.findall(r"^\| (`.*?) \|", layers, re.MULTILINE)
    assert [set(re.findall(r"\w+", cell)) for cell in cells] == enforced
    modules = [
        *ROOT.glob("synthkit/[!_]*.py"),
        *(init.parent for init in ROOT.glob("synthkit/*/__init__.py")),
    ]
    assert {module.stem for module in modules} == set().union(*enforced)


@pages_with("python")
@pytest.mark.usefixtures("here")
def test_the_python_of_a_page_runs(page, capsys):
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
    exec(compile(code, page.name, "exec"), names := {"__name__": __name__})
    if page.name == "transforms.md":
        assert sorted(event.weight for event in names["soft"].events) == [0.3, 0.7]
    if page.name == "loop-tutorial.md":
        first, second, third = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
        assert first > second > third


def whole_recipe(text):
    """A block may show only a pool, or some keys of a scene."""
    if text.startswith("- "):
        text = f"events:\n{text}"
    if re.match("(background|events|room):", text):
        text = f"scenes:\n  park:\n{indent(text, '    ')}"
    return text if "extends:" in text else f"extends: rest.yaml\n{text}"


def define_extensions(page):
    exec("\n".join(block for block in blocks(page, "python") if "@register" in block), {"__name__": __name__})


@pages_with("yaml")
@pytest.mark.usefixtures("here")
def test_the_recipes_of_a_page_load(page):
    Path("rest.yaml").write_text(f"banks: {BANKS}\nscenes: {{park: {{background: {{noise: pink}}}}}}")
    if page.name == "extending.md":
        define_extensions(page)
    for text in blocks(page, "yaml"):
        Path("recipe.yaml").write_text(whole_recipe(text))
        sk.load_recipe("recipe.yaml")


@pytest.mark.parametrize("page", ["getting-started.md", "recipes.md"])
@pytest.mark.usefixtures("here")
def test_the_first_recipe_of_a_page_renders(page):
    Path("recipe.yaml").write_text(blocks(ROOT / "docs" / page, "yaml")[0])
    assert sk.Soundscapes(sk.load_recipe("recipe.yaml"), "test")[0].events


@pytest.mark.usefixtures("here")
def test_a_recipe_can_use_the_transforms_that_a_page_defines():
    page = ROOT / "docs/extending.md"
    define_extensions(page)
    Path("recipe.yaml").write_text("extends: demo\n" + blocks(page, "yaml")[0])
    fixed = {"augment.steps.0": {"tremolo": {"rate": 3}}, "augment.steps.1": {"skip": {"start": 0}}}
    plain, changed = (
        sk.Soundscapes(recipe, "train")[0]
        for recipe in (sk.load_recipe("demo"), sk.load_recipe("recipe.yaml", fixed))
    )
    assert changed.steps[0].drawn == {"rate": 3}
    ends = [max(event.offset for event in clip.events) for clip in (plain, changed)]
    assert ends[0] - ends[1] == pytest.approx(0.5)


@pytest.mark.usefixtures("here")
def test_the_notebook_runs_and_shows_what_it_says():
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    nbformat.validate(notebook)
    names, shown = {}, []
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # A notebook shows the value of a cell's last line.
            statements, _, last = cell.source.replace("progress=True", "progress=True, jobs=1").rpartition(
                "\n"
            )
            exec(statements, names)
            shown.append(eval(last, names))
    players = [each._repr_html_() for each in shown if isinstance(each, sk.Clip)]
    pictures = [each._repr_png_() for each in shown if hasattr(each, "savefig")]
    assert len(players) == 2 and all("data:audio" in each for each in players)
    assert len(pictures) == 3 and all(each.startswith(b"\x89PNG") for each in pictures)
