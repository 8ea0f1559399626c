"""The manual's examples are run as they are written, in a folder that has a small one of each file they name."""

import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path
from textwrap import indent

import pytest
import typer
from typer.testing import CliRunner

import synthkit as sk
from synthkit.augment import TRANSFORMS
from synthkit.cli import app
from synthkit.recipe import built_in_recipes
from tests.learn.tones import write_recipe, write_recording
from tests.stand_ins import write_bank

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker|fork|treespec).*")

ROOT = Path(__file__).parent.parent
README, TUTORIAL = ROOT / "README.md", ROOT / "docs/getting-started.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
SMALL = "splits: {train: 20, validate: 4, test: 4}\n"
BANKS = "{sounds: &bank {path: sounds}, places: *bank, clutter: *bank, steps: *bank, rirs: *bank}"


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [text for kind, text in fenced if re.fullmatch(language, kind)]


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


def commands(page):
    text = "\n".join(blocks(page, "sh|")).replace("\\\n", " ")
    return [
        shlex.split(line, comments=True) for line in re.findall(r"(?:^|do )synthkit ([^;>\n]+)", text, re.M)
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("manual")):
        write_recipe(folder)
        Path("backyard.yaml").write_text(
            f"extends: tones.yaml\n{SMALL}train: {{steps: 2}}\nscenes: {{park: {{background: {{noise: pink}}}}}}"
        )
        # A file goes before the built-in recipe of its name.
        for name in ("demo", "robustness"):
            Path(name).write_text(f"extends: {built_in_recipes()[name]}\n{SMALL}")
        for number in range(3):
            for label in ("low", "high"):
                write_recording(Path(f"sounds/{label}/{number}.wav"), 1, [(label, 0, 1)], seed=number)
        write_bank(Path("places"), {"garden": 3}, seconds=10)
        write_recording(Path("night.flac"), 25, [("low", 3, 4)])
        Path("night.txt").write_text("3\t4\tlow\n")
        write_recording(Path("field/dawn.wav"), 5, [("low", 1, 2)])
        for table in ("field.tsv", "reviewed.tsv"):
            Path(table).write_text("filename\tonset\toffset\tevent_label\ndawn.wav\t1\t2\tlow\n")
        Path("labels/site1").mkdir(parents=True)
        shutil.copy("night.txt", "labels/site1/dawn.txt")
    return folder


@pytest.fixture
def here(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))
    yield
    TRANSFORMS.pop("tremolo", None)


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
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)
    assert [set(re.findall(r"\w+", cell)) for cell in cells] == enforced
    modules = [
        *ROOT.glob("synthkit/[!_]*.py"),
        *(init.parent for init in ROOT.glob("synthkit/*/__init__.py")),
    ]
    assert {module.stem for module in modules} == set().union(*enforced)


def test_every_command_has_the_arguments_and_options_that_it_is_shown_with():
    group = typer.main.get_command(app)
    shown = [command for page in PAGES for command in commands(page)]
    assert len(shown) > 30
    for name, *arguments in shown:
        # A variable of the shell stands for a number.
        group.commands[name].make_context(name, [re.sub(r"\$\w+", "1", each) for each in arguments])


@pytest.mark.usefixtures("here")
def test_the_tutorial_runs():
    small = ["--set", SMALL.replace(": ", "=", 1), "--set", "train={steps: 2, workers: 0}", "-j1"]
    for command in commands(TUTORIAL):
        result = CliRunner().invoke(app, command + small * (command[1] == "recipe.yaml"))
        assert result.exit_code == 0, (command, result.output, result.exception)
    assert "Scores on real audio" in result.stdout
    assert all(Path(page).exists() for page in ("preview/preview.html", "out/report.html"))
    own_sounds = [command[0] for command in commands(README)]
    assert own_sounds and set(own_sounds) <= {command[0] for command in commands(TUTORIAL)}


@pages_with("python")
@pytest.mark.usefixtures("here")
def test_the_python_of_a_page_runs(page):
    code = "\n".join(block for block in blocks(page, "python") if ": ...\n" not in block)  # no outlines
    if re.search(r'"out("|/shards)', code):
        tars = {"output": {"format": "flac", "clips_per_tar": 1}, "splits": {"train": 60}}
        sk.generate(sk.load_recipe("backyard.yaml", tars if "shards" in code else {}), "out", jobs=1)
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
