import os

import numpy as np
import pytest

pytest_plugins = ["tests.services"]


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("OTCP_NO_SKIPS") == "1":
        report.outcome, report.longrepr = "failed", f"No test may be skipped here: {report.longrepr}"
    return report
