import pytest

from tests.jobs.serve.stream import Stream


@pytest.fixture
def stream(tmp_path):
    """Sixteen calm days, and no version yet."""
    stream = Stream(tmp_path)
    stream.arrive(range(16))
    return stream
