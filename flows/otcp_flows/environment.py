"""What must be set before Prefect is imported. A value that the user has set is kept."""

import os

_DEFAULTS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    # With no server configured, one is embedded. On a busy machine its start takes over Prefect's 20 seconds.
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}


def prepare() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
