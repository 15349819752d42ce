import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

import otcp_dist
from otcp_dist import InputError
from otcp_dist.report.chart import coverage_chart
from otcp_dist.report.page import render
from tests.services import program
from tests.streams import label_table, stream

MARKUP = "<img src=x onerror=document.title='run'>$\\frac{&amp;}$</td>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def test_the_page_opens_with_the_verdict_and_shows_markup_as_text(rng, tmp_path):
    def marked(days, first_day, **options):
        table = stream(
            rng, days, first_day, site=["<b>bold</b>", "<b>bold</b>", "b", "c"] * (50 * days), **options
        )
        return table.rename_columns({"y_b": f"y_{MARKUP}", "pred_b": f"pred_{MARKUP}", "site": "<i>site"})

    store, out = tmp_path / "store", tmp_path / "report.html"
    otcp_dist.calibrate(marked(20, -20), store, group="<i>site", method="ellipsoid")
    result = otcp_dist.monitor(pa.concat_tables([marked(20, 0), marked(5, 20, shift=(0, 2))]), store)
    otcp_dist.write_report(store, out)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET).new_page()
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(out.as_uri())
        sections = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
        assert sections == ["verdict", "coverage", "diagnosis", "groups", "region"]
        assert page.inner_text("h1") == result["verdict"]
        assert MARKUP in result["verdict"]
        assert page.locator("#diagnosis td").first.inner_text() == MARKUP
        assert "<b>bold</b>" in page.inner_text("#groups")
        assert "<i>site" in page.inner_text("#region")
        assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth > 0)") == [True] * 2
        assert page.title().startswith("Alarm")
        assert [url for url in requests if not url.startswith("data:")] == [out.as_uri()]
        assert not messages
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_page_stays_small_at_any_size(rng):
    window = {"rows": 100, "confidence": 0.9, "mean_width": 2.5}
    result = {
        "verdict": "x" * 10**6,
        "alarm": True,
        "confidence": 0.9,
        "coverage": 0.9,
        "rows": 10**10,
        "notes": [],
        "diagnosis": [],
        "groups": [{"group": "g" * 10**5, "rows": 1, "coverage": 1.0, "alarm": False}] * 10_000,
        "windows": [
            window | {"start": 100 * i, "version": f"v{i}", "coverage": coverage, "alarm": coverage < 0.01}
            for i, coverage in enumerate(rng.random(100_000))
        ],
    }
    assert len(render("title", result, {}, None).encode()) < 600_000


def test_label_sets_render_before_and_after_monitoring(rng, tmp_path):
    store, out = tmp_path / "store", tmp_path / "new" / "report.html"
    otcp_dist.calibrate(label_table(rng, 1000), store, method="lac")
    assert "No rows" in otcp_dist.write_report(store, out)["verdict"]
    otcp_dist.monitor(label_table(rng, 100), store, window=500)
    otcp_dist.write_report(store, out)
    assert "giraffe" in out.read_text()


def test_width_is_drawn_below_coverage_and_the_verdict_says_when_it_has_grown(rng, tmp_path):
    store, out = tmp_path / "store", tmp_path / "report.html"
    for scale, first in ((1, 0), (3, 10)):
        otcp_dist.calibrate(stream(rng, 10, -10, scale=scale), store, method="ellipsoid")
        result = otcp_dist.monitor(stream(rng, 10, first, scale=scale), store)
        assert ("Regions have grown" in otcp_dist.write_report(store, out)["verdict"]) == (scale == 3)
    widths = [window["mean_width"] for window in result["windows"]]
    assert f"{widths[-1] / widths[0]:.1f} times as wide" in out.read_text()
    _, below = coverage_chart(result["windows"], 0.9).axes
    assert below.lines[0].get_ydata() == pytest.approx(widths)


def test_a_backtest_writes_the_same_page(rng, tmp_path):
    result = otcp_dist.backtest(stream(rng, 20), warmup=10, method="box", out=tmp_path / "past.html")
    assert f"{result['worst_coverage']:.1%} in its worst 10 windows" in (tmp_path / "past.html").read_text()


def test_the_report_overwrites_no_other_kind_of_file(rng, tmp_path):
    otcp_dist.calibrate({"s": np.abs(rng.normal(size=(200, 1)))}, tmp_path / "store", method="box")
    (data := tmp_path / "data.csv").write_text("precious")
    with pytest.raises(InputError, match="not an HTML file"):
        otcp_dist.write_report(tmp_path / "store", data)
    assert data.read_text() == "precious"
