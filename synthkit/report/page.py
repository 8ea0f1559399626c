"""What every page shares: the templates, the colours and the way numbers are written.

A page's template extends `layout.html`. Whatever is put into one is escaped, unless it is a `Component`.

To add a page, put its template in `templates/` and fill it with `render(name, **values)`. A chart or a player draws
itself where the template says `{{ chart }}`; put charts in a `<div class="charts">`. `synthkit.report.charts` has
`LineChart`, `Histogram`, `Bars` and `Matrix`. The tests in `tests/report/` need `chromium` on the `PATH`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from synthkit import __version__

_COLOURS = (
    *("#3b7dd8", "#e8792b", "#1f9e78", "#d1477a", "#8663d0", "#c29a12"),
    *("#1ba3c0", "#a9683f", "#6fa22e", "#c355bd", "#66799a", "#dd4f43"),
)


def colour(number: int) -> str:
    """Of a class or a series. They repeat, so a name always stands beside one."""
    return _COLOURS[number % len(_COLOURS)]


def short(value: float) -> str:
    """Whole numbers in full, and others to three figures."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"


def _score(value: float | None, interval: Sequence[float] | None = None) -> Markup:
    if value is None:
        return Markup("&ndash;")
    spread = Markup(" <small>{:.2f}&ndash;{:.2f}</small>").format(*interval) if interval else ""
    return Markup("{:.3f}{}").format(value, spread)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("synthkit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(count="{:,.0f}".format, percent="{:.2%}".format, short=short)
    templates.globals.update(version=__version__, colour=colour, score=_score)
    return templates


def render(template: str, /, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


class Component:
    """Draws itself where a template says `{{ part }}`. Its own template knows it as `this`."""

    template: ClassVar[str]

    def __html__(self) -> str:
        return render(f"parts/{self.template}", this=self)
