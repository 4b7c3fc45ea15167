"""The docs are generated or run."""

import re
import runpy
from pathlib import Path

import pytest

from deile.testing import call

ROOT = Path(__file__).parent.parent


def test_the_generated_tables_are_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "infra")
    pages = runpy.run_path(str(ROOT / "infra/reference.py"))["pages"]()

    assert [path.name for path, text in pages.items() if path.read_text() != text] == [], "Run `make docs`."


def test_the_plugin_in_the_tutorial_works(workspace, add_plugin):
    [source] = re.findall(r"```python\n# acme_lines.py\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
    add_plugin("lines", source)
    workspace.write({"a.txt": "one\ntwo\n"})
    inside, outside = workspace.use_tools(*(call("count_lines", path=path) for path in ("a.txt", "../b")), yes=False)

    assert inside["text"] == "2"
    assert "needs approval" in outside["text"]


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())

    assert [link for link in links if not leads_somewhere(page, *link)] == []


def leads_somewhere(page, path, anchor):
    target = page.parent / path if path else page
    if not (target.exists() and anchor):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
