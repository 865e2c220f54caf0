import contextlib
import json
import os
import pty
import shlex

import jsonschema
import pytest
import yaml

from tests.support import ROOT, SAMPLE_CORPUS, step
from voxrecipe.runner.plugins import OPS
from voxrecipe.runner.report.op_reference import as_markdown

SHIPPED = sorted(path.stem for path in (ROOT / "recipes").glob("*.yaml"))
HEAVY = {"TTS", "librosa", "numpy", "torch", "transformers"}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED)
def test_init_copies_a_recipe_that_its_schema_accepts(project, name):
    project.cli("init", name, "new")
    folder = project.folder / "new"
    text = (folder / f"{name}.yaml").read_text()
    assert text.startswith("# yaml-language-server: $schema=./voxrecipe.schema.json\n")
    schema = json.loads((folder / "voxrecipe.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(text), schema)
    project.cli("validate", "--recipe-only", f"new/{name}.yaml")
    assert name in project.cli("init").stdout


def test_init_brings_the_sample_and_overwrites_nothing(project):
    for _ in range(2):
        project.cli("init", "speaker-encoder")
    project.cli("validate", "speaker-encoder.yaml")
    (project.folder / "speaker-encoder.yaml").write_text("mine")
    assert "exists, and differs" in project.cli("init", "speaker-encoder", expect=2).stderr
    assert (project.folder / "speaker-encoder.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["rnu"], 'Did you mean "run"?'),
        (["run"], "RECIPE"),
        (["run", "recipe.yml"], 'Did you mean "recipe.yaml"?'),
        (["run", "texts"], "Give a recipe file"),
        (["run", "recipe.yaml", "--jobs", "0"], "at least 1"),
        (["ops", "exprot"], 'Did you mean "export"?'),
        (["init", "speaker_encoder"], 'Did you mean "speaker-encoder"?'),
        (["report", "texts"], "holds no run"),
    ],
)
def test_mistakes_on_the_command_line(project, texts, args, words):
    assert words in project.cli(*args, expect=2).stderr


def test_a_broken_plugin_is_named_and_spares_the_rest(project):
    listed = project.cli("ops")
    assert 'cannot load "broken"' in listed.stderr
    assert "resample" in listed.stdout


def test_ops_describes_every_variant(project):
    described = project.cli("ops", "join").stdout
    assert "data: a step's texts or a path (required)" in described
    assert "With style.name: fancy:\n  style.border: a whole number (1)" in described


def test_the_reference_prints_once_what_plugins_share():
    join, upper = OPS["join"], OPS["upper"]
    page = as_markdown({"join": join, "bind": join, "upper": upper})
    assert page.count("[Shared by join, bind](#shared-by-join-bind)") == 2
    assert page.count("`style.border`** (a whole number; default 1)") == 1
    assert page.index("`delay`") < page.index("## Shared by join, bind") < page.index("`title`")


def test_pre_commit_hook(project, texts):
    hook, *_ = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    _, *args = shlex.split(hook["entry"])
    project.write(step("audio", "resample", input="on/another/machine"))
    project.cli(*args, project.recipe)
    project.write(step("audio", "resample", inptu="x"))
    project.cli(*args, project.recipe, expect=2)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "corpus"), [("café", SAMPLE_CORPUS), ("test", "café")])
def test_a_path_that_the_locale_cannot_spell_is_explained(project, name, corpus):
    project.write(step("audio", "resample", input=corpus), name=name)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = project.spawn("validate", project.recipe, env=os.environ | ascii_only)
    _, stderr = process.communicate()
    assert process.returncode == 2
    assert "caf" in stderr and "Set PYTHONUTF8=1" in stderr


@pytest.mark.slow
def test_text_is_utf8_in_an_ascii_locale(project):
    project.write(step("train", "fit", family="${env.WORD}") | {"matrix": {"n": [1, 2]}})
    project.recipe.rename(project.folder / "café.yaml")
    project.recipe.write_text("version: 1\nname: test\nextends: café.yaml", "utf-8")
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "WORD": "é"}
    args = ("run", project.recipe, "--json", "--set", "train-2.family=ü")
    steps = project.call(*args, env=env).steps
    assert [each["params"]["family"] for each in steps.values()] == ["é", "ü"]
    assert "✅" in project.call("report", project.out, "--markdown", env=env).stdout
    assert "Set PYTHONUTF8=1" in project.call(*args, "--out", "é", env=env, expect=2).stderr


def heavy_imports(project, *args):
    process = project.spawn(*args, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    imported = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "msgspec" in imported
    return imported & HEAVY


@pytest.mark.slow
def test_declarations_are_light(project):
    recipes = [ROOT / "recipes" / f"{name}.yaml" for name in SHIPPED]
    assert not heavy_imports(project, "--help")
    assert not heavy_imports(project, "validate", "--recipe-only", *recipes)
    for name in ("speaker-encoder", "speech-lm", "uzbek-vits-tiny"):
        assert not heavy_imports(project, "run", "--dry-run", ROOT / "recipes" / f"{name}.yaml")
    project.write(step("audio", "resample", input=SAMPLE_CORPUS))
    assert heavy_imports(project, "run", project.recipe) == {"numpy"}
    assert not heavy_imports(project, "run", project.recipe)


@pytest.mark.slow
def test_bars_on_a_terminal_and_plain_lines_in_a_log(project, texts):
    slowly = ["run", project.recipe, "--set", "audio.delay=0.9", "--set", "audio.workers=1"]
    log = project.spawn(*slowly, "--out", "logged")
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    process = project.spawn(*slowly, stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    process.communicate()
    _, logged = log.communicate()
    assert "━" in shown.decode()
    assert "audio: processing 3/3" in logged
    assert "\x1b" not in logged
