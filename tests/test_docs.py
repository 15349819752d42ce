import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_python_blocks(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/scikit-learn.md"])
def test_the_example_prints_its_coverage(capsys, page):
    run_python_blocks(page)
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(0.9, abs=0.05)


def test_the_api_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python_blocks("docs/api.md")
    assert (names["region"].names, names["sets"].names) == (("a", "b"), ("a", "b", "c"))


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
