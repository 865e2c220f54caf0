"""A plugin's source is part of its steps' identity."""

import sys

import pytest

from tests.runner.test_experiments import origins
from tests.support import step
from voxrecipe.runner import plugins, run_recipe

OP = """
from functools import partial
from voxrecipe.runner import api
from greeting_words import WORD

class Params(api.Params, kw_only=True, frozen=True):
    pass

def run(params, step):
    memo = step.memo(str)
    known = memo.find([key := memo.key("word")])
    memo.add({key: known.get(key, WORD)})
    step.output("text").write_text(known.get(key, WORD))
    return api.Outcome()

OP = api.Op("Greet.", Params, {"text": api.Output(api.Kind("text"), "text.txt", "It.")},
    partial(run))
"""


@pytest.fixture
def words(project, monkeypatch):
    """The plugin's second module, which its op imports."""
    (info := project.folder / "site" / "greeting-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: greeting\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[voxrecipe.ops]\ngreet = greeting:OP\n")
    (info / "top_level.txt").write_text("greeting\ngreeting_words\n")
    (info.parent / "greeting.py").write_text(OP)
    (path := info.parent / "greeting_words.py").write_text("WORD = 'hello'")
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setenv("PYTHONPATH", str(info.parent))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    plugins._installed.cache_clear()
    project.write(step("say", "greet"))
    yield path
    plugins._installed.cache_clear()
    for name in ("greeting", "greeting_words"):
        sys.modules.pop(name, None)


def test_an_edit_on_disk_reruns_the_step_and_is_refused_by_locked(project, words):
    project.call("run", project.recipe)
    words.write_text("WORD = 'salom'")
    assert "code changed" in project.call("run", project.recipe, "--locked", expect=2).stderr
    assert "the plugin's code changed" in project.call("run", project.recipe).stderr
    assert (project.out / "say" / "text.txt").read_text() == "salom"
    words.write_text("WORD = 'hello'")
    assert origins(project.call("run", project.recipe, "--json")) == ["retired"]


def test_an_edit_under_a_notebook_runs_the_new_code(project, words):
    import greeting  # noqa: F401 - as a cell may have done before the first edit.

    for word, status in [("salom", "ran"), ("hallo", "ran"), ("hallo", "cached")]:
        words.write_text(f"WORD = '{word}'")
        assert run_recipe(project.recipe, out=project.out).steps[0].status == status
        assert (project.out / "say" / "text.txt").read_text() == word
