"""Write the manual's references and the JSON Schema of recipes from the code.

python scripts/update_reference.py [FOLDER]
"""

import json
import sys
from pathlib import Path

from manual import api, commands, gallery, recipes

PAGES = {"reference.md": recipes, "commands.md": commands, "api.md": api, "gallery.md": gallery}

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "docs"
    text = json.dumps(recipes.SCHEMA, indent=2, ensure_ascii=False)
    (folder / "recipe.schema.json").write_text(f"{text}\n", "utf-8")
    for name, module in PAGES.items():
        (folder / name).write_text("\n".join(module.page()), "utf-8")
