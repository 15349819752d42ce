import json
import os
from urllib.request import ProxyHandler, build_opener

import otcp_dist
from tests.helpers import otcp_json, write
from tests.services import QUIET
from tests.streams import stream


def test_the_monitor_flow_publishes_the_verdict_and_the_chart(prefect_server, rng, tmp_path):
    otcp_dist.calibrate(stream(rng, 10, -10), tmp_path / "store", name="charted", method="box")
    data = write(stream(rng, 10, shift=(2, 0)), tmp_path / "new.parquet")
    env = os.environ | QUIET | {"PREFECT_API_URL": prefect_server, "PREFECT_HOME": str(tmp_path / "home")}
    otcp_json(
        "monitor", data, "--store", tmp_path / "store", "--name", "charted", "--prefect", code=3, env=env
    )

    def artifact(key):
        with build_opener(ProxyHandler({})).open(f"{prefect_server}/artifacts/{key}/latest") as answer:
            return json.load(answer)["data"]

    assert "a is biased" in artifact("otcp-monitor-charted")
    assert artifact("otcp-monitor-charted-chart").startswith("data:image/png;base64,")
