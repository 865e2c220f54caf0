import json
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


def test_op_reference_reaches_every_parameter_and_prints_shared_ones_once(project):
    def names(schema, prefix=""):
        for name, value in schema.get("properties", {}).items():
            yield prefix + name
            yield from names(value, f"{prefix}{name}.")
        for each in [*schema.get("anyOf", ()), *(case["then"] for case in schema.get("allOf", ()))]:
            yield from names(each, prefix)

    page = (ROOT / "docs" / "ops.md").read_text()
    sections = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))
    step = json.loads(project.cli("schema").stdout)["else"]["properties"]["steps"]["items"]
    for case in step["allOf"]:
        op = case["if"]["properties"]["op"]["const"]
        linked = [sections[title] for title in re.findall(r"\[(.*?)\]\(#", sections[op])]
        listed = "".join([sections[op].partition("Outputs:")[0], *linked])
        printed = re.findall("`(.*?)`", "".join(re.findall(r"^- \*\*(.*?)\*\*", listed, re.M)))
        declared = set(names(case["then"]["properties"]["with"]))
        assert set(printed) == declared, op
        assert declared <= set(re.findall(r"([\w.]+)[:,]", project.cli("ops", op).stdout)), op
    for once in ("speaker_pattern", "max_restarts", "optimizer.pp_beta", "augment.snr_db"):
        assert page.count(f"**`{once}`**") == 1
    assert "default 30.0 for qwen3-tts; 60.0 for vits" in page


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
