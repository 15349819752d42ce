"""The report: one HTML file with no scripts, which loads nothing from anywhere."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from otcp_dist.report.chart import as_bytes, coverage_chart

_MOST_ROWS = 30
_MOST_PICTURE_BYTES = 900_000


@dataclass(frozen=True)
class Picture:
    """What the version serves, drawn."""

    figure: Figure
    heading: str
    description: str


def render(title: str, result: Mapping[str, Any], facts: Mapping[str, Any], picture: Picture | None) -> str:
    """Return the page for the result of `monitor` or `backtest`. `facts` describe the version."""
    pages = Environment(loader=PackageLoader("otcp_dist.report"), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"percent": _percent, "number": _number}
    return pages.get_template("report.html").render(
        title=title,
        result=result,
        facts=facts,
        most=_MOST_ROWS,
        chart=chart_url(result, "svg"),
        picture=picture,
        picture_url=_picture_url(picture.figure) if picture else None,
    )


def chart_url(result: Mapping[str, Any], kind: str = "png") -> str | None:
    """Return coverage over time as a data URL, or None if no window has true values."""
    windows = [window for window in result["windows"] if window["rows"]]
    return _data_url(as_bytes(coverage_chart(windows, result["confidence"]), kind), kind) if windows else None


def _picture_url(figure: Figure) -> str:
    dpi = 110.0
    while len(picture := as_bytes(figure, "png", dpi)) > _MOST_PICTURE_BYTES:
        dpi *= 0.7
    return _data_url(picture, "png")


def _data_url(data: bytes, kind: str) -> str:
    return f"data:image/{'svg+xml' if kind == 'svg' else kind};base64,{base64.b64encode(data).decode()}"


def _percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def _number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)[:200]
