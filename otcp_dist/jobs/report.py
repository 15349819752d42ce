"""Report: a model's coverage history as one HTML file."""

from functools import partial
from typing import Any

from otcp_dist.conformal.bands.predictor import BandPredictor
from otcp_dist.conformal.region import Region
from otcp_dist.errors import InputError
from otcp_dist.files import absolute, open_location, reaching, write_atomically
from otcp_dist.jobs.history import whole_review
from otcp_dist.monitoring.windows import time_label
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.monitor import ReportJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History
from otcp_dist.store.versions import Store


def run(job: ReportJob, session: Session) -> Result:
    store = Store(job.store, job.name)
    calibration = session.stage("load", Calibration.load, store, job.version)
    result = session.stage("review", History.read, store, None, partial(whole_review, calibration))
    out = session.stage("report", write_page, job.out, f"Coverage of model {job.name}", result, calibration)
    return {"verdict": result["verdict"], "version": calibration.version, "out": out}


def write_page(out: str, title: str, result: Result, calibration: Calibration) -> str:
    """Write the page, in place of an earlier one but of no other file, and return its address."""
    from otcp_dist.report.page import render

    fs, path = open_location(out)
    with reaching(out):
        if fs.isdir(path) or (not path.lower().endswith((".html", ".htm")) and fs.exists(path)):
            raise InputError(f"{out} exists, and is not an HTML file. Give --out a name such as report.html.")
        page = render(title, result, _facts(calibration), _picture(calibration))
        write_atomically(fs, path, page.encode())
    return absolute(out)


def _picture(calibration: Calibration) -> Any:
    from otcp_dist.report.fan import fan_figure
    from otcp_dist.report.page import Picture
    from otcp_dist.report.pictures import region_figure

    predictor = calibration.predictor
    if isinstance(predictor, Region):
        return Picture(region_figure(predictor), "The region", "The region of errors that the version covers")
    if isinstance(predictor, BandPredictor) and predictor.examples:
        figure = fan_figure(calibration, predictor.examples.paths, {})
        return Picture(figure, "The bands", "A fan chart of the latest forecasts of some series")
    return None


def _facts(calibration: Calibration) -> dict[str, Any]:
    facts, layout = calibration.facts, calibration.layout
    days = [time_label(end)[:10] for end in facts.time_range or ()]
    dimensions = {"Outputs" if layout.task.sizes_are_volumes else "Classes": len(layout.names)}
    if isinstance(calibration.predictor, BandPredictor):
        dimensions = {
            name.title(): each for name, each in layout.task.describe(calibration.predictor).items()
        }
    shown = {
        "Version": calibration.version,
        "Method": facts.method,
        **dimensions,
        f"Fit {layout.task.cases_are}": facts.rows_fit,
        f"Threshold {layout.task.cases_are}": facts.rows_threshold,
        "Threshold blocks": facts.blocks_threshold,
        "Grouped by": "label" if layout.group_by_label else layout.group,
        "Adapts to": ", ".join(layout.features),
        "Calibrated on": " to ".join(days),
    }
    return {name: value for name, value in shown.items() if value}
