"""Score each file that has arrived or changed, into a folder of its own."""

from otcp_dist.errors import InputError
from otcp_dist.files import absolute, list_names, open_location, reaching, write_atomically
from otcp_dist.jobs.score import job as score
from otcp_dist.jobs.serve.recent import stamp_of
from otcp_dist.monitoring.policy import Policy
from otcp_dist.runtime.session import Result, Session
from otcp_dist.settings.jobs import ScoreJob
from otcp_dist.settings.policy import PolicySettings
from otcp_dist.settings.serve import ArrivalsJob
from otcp_dist.store.cache import key_of
from otcp_dist.store.journal import to_json
from otcp_dist.store.versions import Store
from otcp_dist.tables.listing import File, list_files


def run(job: ArrivalsJob, session: Session) -> Result:
    """Score with one version. A bad file is reported after the others, and tried again next time."""
    store = Store(job.store, job.name)
    files = session.stage("list", _unscored, job, store)
    if not files:
        return {"version": store.current(), "files": [], "notes": ["No file has arrived."]}
    if (version := store.current()) is None:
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
    # Without an id a row gets its position, and would be joined to another row's true values.
    key = job.id or ("id" if job.labels else None)
    result = score.run(
        ScoreJob.of(job, data=file.url, out=out, version=version, follow_controller=follow, id=key), session
    )
    summary = {"file": file.name} | {name: result[name] for name in ("rows", "pending", "confidence", "out")}
    fs, path = open_location(store.location("arrivals", _receipt(job, file)))
    with reaching(store.url):
        write_atomically(fs, path, to_json(summary | {"version": version}))
    return summary


def _receipt(job: ArrivalsJob, file: File) -> str:
    return f"{key_of(stamp_of(file), absolute(job.outbox))}.json"
