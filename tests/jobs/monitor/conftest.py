import shutil

import numpy as np
import pytest

import otcp_dist
from tests.streams import stream


@pytest.fixture(scope="package")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    history = stream(np.random.default_rng(0), 30, -30)
    otcp_dist.calibrate(history, folder, time="time", method="ellipsoid", adapt="off")
    return folder


@pytest.fixture
def store(calibrated, tmp_path):
    return shutil.copytree(calibrated, tmp_path / "store")


@pytest.fixture
def other(calibrated, tmp_path):
    """A second copy of the store, to be given the right rows in one run."""
    return shutil.copytree(calibrated, tmp_path / "other")
