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
    assert names["region"].contains([[8, 8], [8, 8]], prediction=[[1, 1], [10, 10]]).tolist() == [False, True]
    assert names["sets"].predict_set([[0.96, 0.02, 0.02]]).tolist() == [[True, False, False]]


def test_the_method_page_prints_what_it_says(capsys):
    run_python_blocks("docs/method.md")
    coverage, is_smaller = capsys.readouterr().out.split()
    assert (float(coverage), is_smaller) == (pytest.approx(0.9, abs=0.02), "True")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to {name}#{anchor}"
