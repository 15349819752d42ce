"""The jobs. Each entry becomes a command, and is what the Python function and the flow of its name run."""

from dataclasses import dataclass

from otcp_dist.settings import jobs, monitor, serve, versions
from otcp_dist.settings.base import Job, StoreJob


@dataclass(frozen=True)
class Entry:
    name: str
    settings: type[Job]
    run: str
    """`module:function`, imported only when the job runs."""
    summary: str
    examples: tuple[str, ...]
    arguments: tuple[str, ...] = ("data",)
    """The fields that the command takes by position."""


_ENTRIES = [
    Entry(
        "calibrate",
        jobs.CalibrateJob,
        "otcp_dist.jobs.calibrate.job:run",
        "Fit a region or label sets, and store them as a new version.",
        (
            "otcp calibrate history.parquet --store store",
            "otcp calibrate history/ --store store --method auto --adapt 'x_*,pred_*' --confidence 0.95",
        ),
    ),
    Entry(
        "score",
        jobs.ScoreJob,
        "otcp_dist.jobs.score.job:run",
        "Write each row's bounds or label set to Parquet.",
        ("otcp score new.parquet --store store --out scored", "otcp score 'new/*.csv' --config job.toml"),
    ),
    Entry(
        "evaluate",
        monitor.EvaluateJob,
        "otcp_dist.jobs.evaluate.job:run",
        "Measure a version's coverage and size on a table, overall and in its parts.",
        ("otcp evaluate test.parquet --store store", "otcp evaluate test/ --store store --by 'station,x_*'"),
    ),
    Entry(
        "monitor",
        monitor.MonitorJob,
        "otcp_dist.jobs.monitor.job:run",
        "Add rows to the coverage history, and exit with 3 if coverage has drifted.",
        (
            "otcp monitor today.parquet --store store --time time --window 1d",
            "otcp monitor scored --labels outcomes.csv --store store",
        ),
    ),
    Entry(
        "history",
        monitor.HistoryJob,
        "otcp_dist.jobs.history:run",
        "List the windows of the coverage history, or export them.",
        ("otcp history --store store --out windows.parquet", "otcp history --store store --prometheus"),
        arguments=(),
    ),
    Entry(
        "backtest",
        monitor.BacktestJob,
        "otcp_dist.jobs.policy.backtest:run",
        "Replay a table in time order under a recalibration policy.",
        (
            "otcp backtest history.parquet --time time --window 1d --out backtest.html",
            "otcp backtest history.parquet --window 500 --policy alarm --label-delay 3",
        ),
    ),
    Entry(
        "report",
        monitor.ReportJob,
        "otcp_dist.jobs.report:run",
        "Write the coverage history as one HTML file.",
        ("otcp report --store store --out report.html",),
        arguments=(),
    ),
    Entry(
        "compare",
        jobs.CompareJob,
        "otcp_dist.jobs.compare:run",
        "Try every method on one split, and list coverage, size and time.",
        ("otcp compare history.parquet",),
    ),
    Entry(
        "versions",
        StoreJob,
        "otcp_dist.jobs.versions:versions",
        "List a model's versions, and why each was promoted or refused.",
        ("otcp versions --store store",),
        (),
    ),
    Entry(
        "promote",
        versions.PromoteJob,
        "otcp_dist.jobs.versions:promote",
        "Make a version current.",
        ("otcp promote v3 --store store", "otcp promote v3 --store store --gate unseen.parquet"),
        ("version",),
    ),
    Entry(
        "rollback",
        versions.RollbackJob,
        "otcp_dist.jobs.versions:rollback",
        "Return to the version that was current before.",
        ("otcp rollback --store store --reason 'bad sensor data'",),
        (),
    ),
    Entry(
        "prune",
        versions.PruneJob,
        "otcp_dist.jobs.versions:prune",
        "Delete old versions, but never one that is in use.",
        ("otcp prune --store store --keep 5 --dry-run",),
        (),
    ),
    Entry(
        "watch",
        serve.WatchJob,
        "otcp_dist.jobs.serve.watch:run",
        "One step of serve: monitor the newest rows, and say if a recalibration is due.",
        ("otcp watch --config job.toml",),
    ),
    Entry(
        "recalibrate",
        serve.RecalibrateJob,
        "otcp_dist.jobs.serve.recalibrate:run",
        "One step of serve: recalibrate as the policy asks, and promote through the gate.",
        ("otcp recalibrate --config job.toml", "otcp recalibrate labelled/ --store store --time time"),
    ),
    Entry(
        "arrivals",
        serve.ArrivalsJob,
        "otcp_dist.jobs.serve.arrivals:run",
        "One step of serve: score the files that have arrived.",
        ("otcp arrivals inbox/ --store store --outbox scored",),
        ("inbox",),
    ),
]
CATALOG = {entry.name: entry for entry in _ENTRIES}
