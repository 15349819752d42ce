import pytest

from tests.test_docs import run_python_blocks


def test_every_example_prints_the_coverage_that_it_promises(capsys):
    run_python_blocks("docs/classifiers.md")
    printed = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert printed == pytest.approx([0.9] * 8, abs=0.06)
