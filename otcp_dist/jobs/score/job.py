"""Score: apply one version to a table, and write a row of Parquet for each of its rows."""

from dataclasses import replace

from otcp_dist.errors import InputError
from otcp_dist.files import absolute
from otcp_dist.jobs.score.parts import Scorer, write_parts
from otcp_dist.jobs.score.totals import summary
from otcp_dist.runtime.session import Result, Session
from otcp_dist.runtime.source import Source
from otcp_dist.settings.base import Job
from otcp_dist.settings.jobs import ScoreJob
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.versions import Store
from otcp_dist.tables.output import Output
from otcp_dist.tasks.layout import Layout
from otcp_dist.tasks.plan import Plan


def run(job: ScoreJob, session: Session) -> Result:
    calibration = session.stage("load", _load, job)
    layout, plan = session.stage("plan", _plan, job, calibration, session)
    facts = {
        "store": absolute(job.store),
        "name": job.name,
        "version": calibration.version,
        "confidence": calibration.predictor.confidence,
    }
    reading = job.model_dump(exclude={"data", *Job.model_fields})
    run_key = repr([facts, calibration.facts, plan.table.fingerprint, reading])
    output = Output(job.out, run_key, len(plan.parts))
    with output.writing(plan.table.files) as finished:
        scorer = Scorer(calibration, layout, plan.in_order)
        session.stage("score", write_parts, scorer, plan, output, finished, session.pool)
        totals = session.stage("commit", output.commit)
    written = {"out": output.url, "parts": output.parts, "resumed": len(finished)}
    return facts | written | summary(totals, layout.task)


def _plan(job: ScoreJob, calibration: Calibration, session: Session) -> tuple[Layout, Plan]:
    """The output also carries the columns that later jobs place its rows by."""
    source = Source.open(job, session.pool, calibration.layout)
    time = None if source.layout.time else source.table.columns.find("time")
    source = replace(source, layout=source.layout.carrying(filter(None, [time, source.layout.block])))
    return source.layout, source.plan


def _load(job: ScoreJob) -> Calibration:
    store = Store(job.store, job.name)
    calibration, confidence = Calibration.load(store, job.version), job.confidence
    if job.follow_controller:
        from otcp_dist.store.history import controller_level

        if confidence is not None and confidence != calibration.predictor.confidence:
            raise InputError("--follow-controller sets the level itself. Leave --confidence out.")
        confidence = controller_level(store, calibration)
    return calibration.at(confidence)
