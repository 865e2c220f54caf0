import re

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RECIPES = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search("^version: 1", block, re.MULTILINE) and "# Needs the plugin." not in block
}


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_in_the_docs_is_valid(project, name):
    for shipped in (ROOT / "recipes").glob("*.yaml"):  # As `voxrecipe init` would have put them.
        (project.folder / shipped.name).write_bytes(shipped.read_bytes())
    project.recipe.write_text(RECIPES[name])
    assert ": ok" in project.cli("validate", "--recipe-only", project.recipe).stdout


def test_op_reference_is_current(project):
    expected = project.cli("ops", "--markdown").stdout
    assert (ROOT / "docs" / "ops.md").read_text() == expected, "run `make docs`"


def test_plugin_in_the_docs_is_the_one_that_is_tested():
    page = (ROOT / "docs" / "how-to" / "write-an-op.md").read_text()
    for name in ("pyproject.toml", "voxrecipe_peaks.py"):
        assert (ROOT / "examples" / "voxrecipe-peaks" / name).read_text() in page


def test_every_command_is_documented(project):
    commands = re.findall(r"^    (\w+) ", project.cli("--help").stdout, re.MULTILINE)
    page = (ROOT / "docs" / "commands.md").read_text()
    assert "run" in commands
    assert [name for name in commands if f"`{name}" not in page] == []


def anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor
