from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthkit.report.charts import Axis, Histogram, LineChart, Point
from synthkit.report.page import render
from tests.report.pages import SCRIPT, hover_texts

VALUES = st.lists(st.floats(-1e6, 1e6).map(lambda value: round(value, 5)), min_size=1, max_size=30)


@given(VALUES)
def test_an_axis_holds_its_values_and_its_ticks_say_where_they_are(values):
    axis = Axis.around(values)
    assert all(-1e-6 <= axis.at(value) <= 1 + 1e-6 for value in values) and 2 <= len(axis.ticks) <= 8
    assert all(float(text.replace(",", "")) == pytest.approx(at) for at, text in axis.ticks)


@given(VALUES | st.lists(st.integers(-3, 40), min_size=1))
def test_a_histogram_counts_every_value_once(values):
    histogram = Histogram("", values, "")
    assert sum(histogram.shares) == pytest.approx(100) and len(histogram.shares) <= 32
    for (low, high), share in zip(pairwise(histogram.edges), histogram.shares, strict=True):
        assert share >= 100 * sum(low < value < high for value in values) / len(values) - 1e-9


def test_a_missing_value_breaks_the_line_and_steps_hold():
    points = [Point(0, 0), Point(1, 1), Point(2, None), Point(4, 0.5)]
    [(band, line), _] = LineChart("", {"a": points}, steps=True).paths("a")
    assert (band, line) == ("", "0.0000,1.0000 0.2500,1.0000 0.2500,0.0000")


@pytest.mark.parametrize("xs", [(0, 5, 10), ("quiet", SCRIPT, "loud")])
def test_points_and_intervals_stand_where_the_axes_say(tmp_path, visit, xs):
    points = [Point(xs[0], 0.2), Point(xs[1], 0.6, (0.4, 0.8), "9 events"), Point(xs[2], 0.9)]
    chart = LineChart("F1", {SCRIPT: points}, y_range=(0, 1))
    (tmp_path / "chart.html").write_text(render("layout.html").replace("<main>", "<main>" + chart.__html__()))
    page = visit(tmp_path / "chart.html")
    dot, whisker = page.locator(".dot").nth(1).bounding_box(), page.locator(".whisker").bounding_box()
    rules = {rule.inner_text(): rule.bounding_box()["y"] for rule in page.locator(".rule").all()}
    plot = page.locator(".plot").bounding_box()
    assert dot["x"] + dot["width"] / 2 == pytest.approx(plot["x"] + plot["width"] / 2, abs=1)
    heights = dot["y"] + dot["height"] / 2, whisker["y"], whisker["y"] + whisker["height"]
    assert heights == pytest.approx([rules["0.6"], rules["0.8"], rules["0.4"]], abs=1.5)
    assert hover_texts(page.locator(".dot"))[1] == f"{SCRIPT}, {xs[1]}: 0.6 (0.4 to 0.8), 9 events"
