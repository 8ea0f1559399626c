"""The manual's pages, their blocks, and small stand-ins for the files that they name."""

import re
import shutil
from functools import cache
from pathlib import Path

from synthkit.recipe import built_in_recipes
from tests.learn.tones import write_recipe, write_recording
from tests.stand_ins import write_bank

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
GENERATED = "api.md", "commands.md", "gallery.md", "reference.md", "timings.md"
WRITTEN = [page for page in PAGES if page.name not in GENERATED]
TUTORIALS = "getting-started.md", "real-audio.md"
"""Pages in which each block of commands goes on from the one before."""
SMALL = "splits: {train: 20, validate: 4, test: 4}\n"


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [text for kind, text in fenced if re.fullmatch(language, kind)]


def without_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


@cache
def headings(page):
    """As anchors, in the form that GitHub gives them."""
    found = re.findall(r"^#+ (.+)", without_blocks(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in found]


def write_named_files():
    """Those that several pages name, in the current folder."""
    write_recipe(Path())
    Path("backyard.yaml").write_text(
        f"extends: tones.yaml\n{SMALL}train: {{steps: 2}}\n"
        "scenes: {park: {background: {noise: pink}, events: [{bank: tones, labels: [low, high], count: 1}]}}"
    )
    # A file goes before the built-in recipe of its name.
    Path("demo").write_text(
        f"extends: {built_in_recipes()['demo']}\n{SMALL}train: {{steps: 2, batch_size: 2}}"
    )
    Path("noise.yaml").write_text(blocks(ROOT / "docs/benchmarks.md", "yaml")[0])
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
