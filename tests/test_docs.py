"""Every Python block of the docs runs, and so do the tests that it defines."""

import re
import runpy
import sys
from importlib.util import find_spec

import pytest
from commands import ROOT, run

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


def test_readme_gives_the_number_of_known_causes():
    assert f"{len(GENERATOR['causes']())} distinct causes" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https://)([^)#]+)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
