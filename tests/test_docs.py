import re

import pytest

from tests.support.data import ROOT
from tests.support.golden import assert_matches
from tests.support.reference import command_line_page, python_page

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])
# An example that starts with `import memstore` is whole, and needs no key or service.
EXAMPLES = {
    f"{page.name}-{index}": code
    for page in PAGES
    for index, code in enumerate(
        re.findall(r"```python\n(import memstore\n.*?)```", page.read_text("utf-8"), re.DOTALL)
    )
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[name], name, "exec"), {})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings_and_the_readme_lists_every_page():
    for page in PAGES:
        for name, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not heading or heading in anchors(target), f"{page.name} links to {name}#{heading}"
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_sql_page_has_the_views_real_columns(store):
    table = re.findall(r"^\| (`.*`) \| (.*) \|$", (ROOT / "docs" / "sql.md").read_text("utf-8"), re.MULTILINE)
    assert table
    for views, columns in table:
        for view in re.findall(r"\w+", views):
            assert store.sql(f"from {view}").column_names == columns.split(", ")


def test_the_pages_console_names_the_documented_views():
    first_cells = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs" / "sql.md").read_text("utf-8"), re.MULTILINE)
    [named] = re.findall(r"const VIEWS = `(.*?)`", (ROOT / "memstore/server/static/sql.js").read_text("utf-8"), re.S)
    assert re.findall(r"\w+", named) == re.findall(r"\w+", " ".join(first_cells))


def test_the_command_line_page_is_the_real_help():
    assert_matches(ROOT / "docs" / "cli.md", command_line_page())


def test_the_python_page_is_the_real_docstrings():
    assert_matches(ROOT / "docs" / "python.md", python_page())
