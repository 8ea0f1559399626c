"""What the generated pages share."""

import re

NOTICE = "`python scripts/update_reference.py` writes this page from the code."


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def one_line(text):
    return " ".join((text or "").split())


def link(text, heading=None, page=""):
    anchor = re.sub(r"[^\w -]", "", heading or text).lower().replace(" ", "-")
    return f"[{text}]({page}#{anchor})"


def escaped(text):
    """Outside backticks, a browser would take `<name>` for a tag, and Markdown `*` for emphasis."""
    return re.sub(r"`[^`]*`|[<*]", lambda found: {"<": "&lt;", "*": r"\*"}.get(found[0], found[0]), text)
