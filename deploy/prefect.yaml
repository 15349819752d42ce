# The deployments of `otcp serve`, for one model of job.toml, run by a work pool instead.
# The pool's workers need otcp-dist, the job file, and the credentials in their environment.
#   prefect worker start --pool otcp --type process
#   prefect deploy --all
# A model's deployments must share one name: that is how the monitor finds its recalibration.
name: otcp
pull: []

definitions:
  demand: &demand
    name: job-demand
    parameters: { config: /etc/otcp/job.toml, name: demand }
    work_pool: { name: otcp }
    concurrency_limit: { limit: 1, collision_strategy: CANCEL_NEW }

deployments:
  - <<: *demand
    entrypoint: otcp_flows.scheduled.score_arrivals
    schedules: [{ cron: "*/10 * * * *", timezone: UTC }]
  - <<: *demand
    entrypoint: otcp_flows.scheduled.watch
    schedules: [{ cron: "15 * * * *", timezone: UTC }]
  - <<: *demand
    entrypoint: otcp_flows.scheduled.recalibrate
    schedules: [{ cron: "30 2 * * *", timezone: UTC }]
    # A run that an alarm asks for waits its turn.
    concurrency_limit: { limit: 1, collision_strategy: ENQUEUE }
