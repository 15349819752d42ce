import pytest

from tests.test_docs import run_python_blocks


def test_the_example_prints_what_its_comments_say(capsys):
    run_python_blocks("docs/method.md")
    coverage, smaller = capsys.readouterr().out.split()
    assert (float(coverage), smaller) == (pytest.approx(0.9, abs=0.02), "True")
