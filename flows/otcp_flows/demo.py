"""The demo's jobs as flows that share one Dask cluster."""

from contextlib import closing

from otcp_dist.demo import job as demo
from otcp_dist.files import reaching
from otcp_dist.runtime.pool import Pool
from otcp_dist.runtime.session import Result
from otcp_dist.settings.jobs import DemoJob
from otcp_flows.jobs import flow_of


def run(job: DemoJob) -> Result:
    with reaching(job.dir), closing(Pool(None if job.scheduler else job.workers or 2, job.scheduler)) as pool:
        return demo.run(job, lambda name, settings: flow_of(name)(settings | {"scheduler": pool.address}))
