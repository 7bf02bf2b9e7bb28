"""Every Python block of the docs runs, and so do the tests that it defines."""

import re
import runpy
import sys
from importlib.util import find_spec

import pytest
from commands import ROOT, run

from stridewise.backends.registry import BUILT_IN

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: ([\w, ]+) -->\n)?```python\n(.*?)```", re.DOTALL)
RUN_ITS_TESTS = (
    "\nfor name, test in list(globals().items()):\n    if name.startswith('test_'):\n        test()\n"
)
GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))


@pytest.mark.parametrize(
    ("needs", "code"),
    [
        pytest.param(re.findall(r"\w+", needs), code, id=f"{page.stem}-{number}-{needs}".rstrip("-"))
        for page in PAGES
        for number, (needs, code) in enumerate(BLOCK.findall(page.read_text()), 1)
    ],
)
def test_example_runs(tmp_path, needs, code):
    if missing := [module for module in needs if not find_spec(module)]:
        pytest.skip(f"needs {missing}")
    (tmp_path / "example.py").write_text(code + RUN_ITS_TESTS)
    result = run([sys.executable, "example.py"], tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", GENERATOR["PAGES"])
def test_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == GENERATOR["PAGES"][name](), "run: python docs/generate.py"


def test_readme_counts_only_bugs():
    counts = runpy.run_path(str(ROOT / "docs" / "generate_defects.py"))["counts"]()
    bugs = {kind: count for (kind, nature), count in counts.items() if nature == "bug"}
    readme = " ".join((ROOT / "README.md").read_text().split())
    assert (
        f"{sum(bugs.values())} distinct bugs: {bugs['wrong result']} wrong results, {bugs['crash']} crashes"
        in readme
    )


def test_each_backend_has_a_tox_environment_and_a_row_in_the_docs():
    tox, page = (ROOT / "tox.ini").read_text(), (ROOT / "docs" / "backends.md").read_text()
    assert [
        name for name in BUILT_IN if name not in re.findall(r"[\w-]+", tox) or f"`{name}`" not in page
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https://)([^)#]+)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
