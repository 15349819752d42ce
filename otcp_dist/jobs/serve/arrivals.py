"""Score each file that has arrived or changed, into a folder of its own."""

import pyarrow as pa

from otcp_dist.errors import InputError
from otcp_dist.files import absolute, list_names, open_location, reaching, write_atomically
from otcp_dist.jobs.monitor.feed import Feed
from otcp_dist.jobs.monitor.passes import Change
from otcp_dist.jobs.monitor.recording import record
from otcp_dist.jobs.score import job as score
from otcp_dist.jobs.serve.deliveries import stamp_of
from otcp_dist.monitoring.policy import Policy
from otcp_dist.monitoring.windows import Windows
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.jobs import ScoreJob
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.settings.serve import ArrivalsJob
from otcp_dist.store import codec
from otcp_dist.store.cache import key_of
from otcp_dist.store.calibration import Calibration
from otcp_dist.store.history import History
from otcp_dist.store.journal import to_json
from otcp_dist.store.versions import Store
from otcp_dist.tables.listing import File, list_files
from otcp_dist.tables.table import Table, open_table
from otcp_dist.tasks.layout import Layout


def run(job: ArrivalsJob, session: Session) -> Result:
    """Score with one version. A bad file is reported after the others, and tried again next time."""
    store = Store(job.store, job.name)
    files = session.stage("list", _unscored, job, store)
    if not files:
        return {"version": store.current(), "files": [], "notes": ["No file has arrived."]}
    version = store.current()
    if version is None:
        return {"version": None, "files": [], "notes": [f"{len(files):,} files wait for a first version."]}
    scored, faults = [], []
    for file in files:
        try:
            scored.append(_score(job, file, version, store, session))
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError(f"{faults[0]} Files left unscored: {len(faults):,}.")
    return {"version": version, "files": scored}


def _unscored(job: ArrivalsJob, store: Store) -> list[File]:
    fs, path = open_location(store.location("arrivals"))
    with reaching(store.url):
        receipts = set(list_names(fs, path))
    return [file for file in list_files(job.inbox, allow_empty=True) if _receipt(job, file) not in receipts]


def _score(job: ArrivalsJob, file: File, version: str, store: Store, session: Session) -> Result:
    follow = Policy(PolicySettings.of(job)).follows_controller
    out = f"{job.outbox.rstrip('/')}/{file.name}.scores"
    calibration = Calibration.load(store, version)
    # Without an id a row gets its position, and would be joined to another row's true values.
    needs_id = job.labels and not calibration.layout.task.label_keys(calibration.layout)
    key = job.id or ("id" if needs_id else None)
    result = score.run(
        ScoreJob.of(job, data=file.url, out=out, version=version, follow_controller=follow, id=key), session
    )
    summary = {"file": file.name} | {name: result[name] for name in ("rows", "pending", "confidence", "out")}
    # Before the receipt: after a kill between the two, the same rows come again, and add nothing.
    _record_served(job, file, result["out"], calibration, store, session)
    fs, path = open_location(store.location("arrivals", _receipt(job, file)))
    with reaching(store.url):
        write_atomically(fs, path, to_json(codec.encode(summary | {"version": version}, "receipt")))
    return summary


def _record_served(
    job: ArrivalsJob, file: File, out: str, calibration: Calibration, store: Store, session: Session
) -> None:
    """Record the scored rows as pending, with the version and level that served them."""
    windows, layout = _watched_windows(job, store), calibration.layout
    parts, feeds = list_files(out, allow_empty=True), []
    if parts and windows.by_time:
        scores = open_table(parts, job, session.pool.map)
        # Rows with no time have no window. They are counted if they come again with one.
        if _has_times(scores, job.time or layout.time):
            feeds.append((Feed(scores, job, scored=True, has_ids=_has_ids(file, job, layout)), calibration))
    record(store, Change(windows, feeds, is_scoring=True), session)


def _has_times(scores: Table, named: str | None) -> bool:
    """A column that is only called `time` may hold anything, so it counts only if its type says so."""
    found = scores.columns.find(named or "time")
    return found is not None and (named is not None or pa.types.is_timestamp(scores.schema.field(found).type))


def _has_ids(file: File, job: ArrivalsJob, layout: Layout) -> bool:
    columns = open_table(file, job).columns
    return bool(layout.task.label_keys(layout)) or any(
        columns.find(name) for name in (job.id, layout.id, "id") if name
    )


def _watched_windows(job: ArrivalsJob, store: Store) -> Windows:
    """Return the windows that the job names, or else those in which `watch` will look for these rows."""
    watched = [index.windows for index in History.open(store).head.histories.values() if index.deliveries]
    return watched[-1] if watched and "window" not in job.model_fields_set else Windows.parse(job.window)


def _receipt(job: ArrivalsJob, file: File) -> str:
    return f"{key_of(stamp_of(file), absolute(job.outbox))}.json"
