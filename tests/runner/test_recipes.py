import codecs
import re
from textwrap import dedent

import jsonschema
import pytest
import yaml

HEAD = """\
version: 1
name: test
steps:
  - id: audio
    op: upper
    with: {input: texts}
"""


def errors(project, text, *args):
    project.recipe.write_bytes(text if isinstance(text, bytes) else text.encode())
    stderr = project.cli("validate", "recipe.yaml", *args, expect=2).stderr
    return [line for line in stderr.splitlines() if not line.startswith(" ")]


def with_train(*lines):
    body = "".join(f"      {line}\n" for line in lines)
    return (
        f"{HEAD}  - id: train\n    op: join\n    with:\n      data: ${{steps.audio.texts}}\n{body}"
    )


def params(project, *args):
    return {id: step["params"] for id, step in project.run("--dry-run", *args).steps.items()}


def test_error_has_place_snippet_and_suggestion(project, texts):
    project.recipe.write_text(with_train("titel: x"))
    assert project.cli("validate", "recipe.yaml", expect=2).stderr == dedent("""\
        recipe.yaml:11:7: step "train": unknown parameter "titel". Did you mean "title"?
                  titel: x
                  ^
        """)


def test_all_errors_come_at_once(project, texts):
    recipe = """\
        version: 1
        nmae: test
        vars: {corpus: txets}
        steps:
          - id: audio
            op: upper
            with: {input: "${vars.corpus}", workers: 0}
          - id: train
            op: join
            with: {data: "${steps.adio.texts}", lr: "${vars.rate}", lr: 1}
          - id: last
            op: jion
        """
    found = errors(project, dedent(recipe))
    expected = [
        ("2:1", 'Did you mean "name"?'),
        ("3:16", f'Did you mean "{texts}"?'),
        ("7:46", '"workers" must be at least 1, not 0.'),
        ("10:18", 'Did you mean "audio"?'),
        ("10:45", 'no var "rate"'),
        ("10:61", '"lr" is already set on line 10'),
        ("12:9", 'Did you mean "join"?'),
    ]
    assert len(found) == len(expected), found
    for line, (place, words) in zip(found, expected, strict=True):
        assert line.startswith(f"recipe.yaml:{place}: ")
        assert words in line


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("lr: fast", '"lr" takes a number, not "fast".'),
        ("lr: .nan", '"lr" takes a number, not ".nan".'),
        ("lr: ${steps.audio.texts}", "takes a number, not a step's output"),
        ("title: ${steps.audio.texts}", "does not take a step's output"),
        ("copy_to: ${steps.audio.texts}", "does not take a step's output"),
        ("mood: god", 'Did you mean "good"?'),
        ("style: nope", 'Did you mean "none"?'),
        ("style: 3", '"style" takes none or a mapping, not 3.'),
        ("style: {name: fanci}", 'Did you mean "fancy"?'),
        ("style: {name: fancy, boarder: 2}", 'in "style". Did you mean "border"?'),
        ("style: {border: 2}", 'missing parameter "name". Give plain or fancy.'),
        ("base: ${steps.audio.texts}", "takes type book, but audio.texts has type texts"),
        ("base: ${steps.audio.text}", 'no output "text". Did you mean "texts"?'),
        ("base: ${steps.audio}", "${steps.ID.OUTPUT}"),
        ("base: ${steps.audio.texts}/x", "must be the whole value"),
        ("base: ${steps.train.book}", "cycle: train -> train"),
        ("base: models/last.pt", "does not exist"),
        ('base: ""', "takes a path"),
        ('base: "a\\0b"', "takes a path"),
        ("title: ${env.VOXRECIPE_UNSET}", "VOXRECIPE_UNSET is not set"),
        ("title: ${var.x}", 'Did you mean "vars"?'),
        ("title: ${vars.x", "is not closed"),
        ("title: ${matrix.x}", "not in the matrix"),
        ("title: needs an extra", 'pip install ".[binding]"'),
        ("title: !!python/object/apply:os.getcwd []", "a recipe is plain data"),
        ("title: &a [*a]", "no complete &a"),
        ("style: {name: ${vars.x}}", "put quotes around a reference"),
        ("\ttitle: x", "not tabs"),
    ],
)
def test_one_fault_gets_one_message(project, texts, line, words):
    (found,) = errors(project, with_train(line))
    assert found.startswith("recipe.yaml:11:")
    assert words in found


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)
)


def var_bomb(template):
    lines = [f"  v{n + 1}: {template.replace('V', f'${{vars.v{n}}}')}\n" for n in range(28)]
    return with_train("title: ${vars.v28}") + "vars:\n  v0: x\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "the recipe takes a mapping, not nothing"),
        ("- a", "the recipe takes a mapping, not a list"),
        ("version: 1", 'missing key "steps"'),
        ("version: 2\nfuture: 1", "Upgrade voxrecipe"),
        ("version: 1\nsteps: [{id: a}]", 'missing key "op"'),
        ("version: 1\nsteps: [{id: a, op: upper}]", 'missing parameter "input"'),
        ("version: 1\nsteps: [{id: a, op: broken}]", "No module named 'no_such_package'"),
        ("version: 1\nextends: recipe.yaml", "cycle: recipe.yaml -> recipe.yaml"),
        ("version: 1\nextends: recipe.yml", "Did you mean"),
        (HEAD.replace("name: test", "name: ../up"), "names a folder"),
        (HEAD.replace("id: audio", "id: ../up"), "names a folder"),
        (HEAD.replace("id: audio", 'id: "up\\n"'), "names a folder"),
        (HEAD + "  - {id: Audio, op: upper}", "is taken on line 4"),
        (HEAD + "---\n" + HEAD, "one document"),
        (HEAD.encode() + "# café".encode("cp1252") + b" x", "recipe.yaml:7:1: not text"),
        (with_train("title: ${vars.a}") + "vars:\n a: ${vars.b}\n b: ${vars.a}", "a -> b -> a"),
        (ALIAS_BOMB, "50,000 values"),
        (var_bomb("VV"), "may expand to 4 MiB"),
        (var_bomb('["V", "V"]'), "may nest 32 deep"),
        ("a: " + "[" * 5000, "32 levels deep"),
        ("#" * 600_000, "512 KiB"),
        (
            HEAD + "    matrix: {" + ", ".join(f"a{n}: [1, 2]" for n in range(40)) + "}",
            "1,000 steps",
        ),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_documents(project, texts, text, words):
    assert words in "\n".join(errors(project, text))


def test_cycle_through_several_steps(project, texts):
    steps = "".join(
        f'  - {{id: {id}, op: upper, with: {{input: "${{steps.{need}.texts}}"}}}}\n'
        for id, need in ["ab", "bc", "ca"]
    )
    (found,) = errors(project, HEAD + steps)
    assert re.search(r"cycle: (\w) -> \w -> \w -> \1", found)


def test_steps_may_be_written_in_any_order(project, texts):
    recipe = yaml.safe_load(project.recipe.read_text())
    project.write(*reversed(recipe["steps"]), vars=recipe["vars"])
    assert list(project.run().steps) == ["audio", "train"]


SAVED_AS = {
    "bom and crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "markers": lambda text: f"%YAML 1.2\n---\n{text}---\n".encode(),
    "merge key": lambda text: (
        "x-common: &common {lr: 1e-5, title: other}\n" + text.replace("lr: 1e-5", "<<: *common")
    ).encode(),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_recipe_as_editors_save_it(project, texts, saved_as):
    project.recipe.write_bytes(SAVED_AS[saved_as](with_train("lr: 1e-5", "title: no")))
    found = params(project)["train"]
    assert (found["lr"], found["title"]) == (0.00001, "no")


def test_set_and_env(project, texts, monkeypatch):
    monkeypatch.setenv("RATE", "0.5")
    project.recipe.write_text(with_train("lr: ${env.RATE}", "title: $${a} ${env.ABSENT:-b}"))
    found = params(project, "--set", "train.style.name=fancy", "--set", "audio.ending=a: #b")
    assert (found["train"]["lr"], found["train"]["title"]) == (0.5, "${a} b")
    assert (found["train"]["style.border"], found["audio"]["ending"]) == (1, "a: #b")


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("corpsu=x", '--set:1:1: no var "corpsu". Did you mean "corpus"?'),
        ("trian.lr=1", 'Did you mean "train"?'),
        ("train.lrr=1", '--set:1:1: step "train": unknown parameter "lrr". Did you mean "lr"?'),
        ("train.lr=-1", '--set:1:10: step "train": "lr" must be above 0'),
        ("corpus=absent", "--set:1:8: "),
        ("corpus", "NAME=VALUE"),
        ("train.style={name", "not YAML"),
    ],
)
def test_errors_in_set(project, texts, assignment, words):
    assert words in project.run("--set", assignment, expect=2).stderr


def test_paths_start_where_they_were_written(project, texts, monkeypatch):
    base = project.folder / "base"
    for folder in (base / "007", project.folder / "007", project.folder / "owner" / "name"):
        folder.mkdir(parents=True)
        (folder / "a.txt").write_text("a")
    project.recipe.rename(base / "base.yaml")
    (base / "base.yaml").write_text(
        with_train("base: owner/name").replace("texts}\n", '"${vars.corpus}"}\n', 1)
        + "vars: {corpus: 007}"
    )
    project.recipe.write_text("version: 1\nextends: base/base.yaml")
    monkeypatch.setenv("HOME", str(project.folder))

    assert params(project)["audio"]["input"] == str(base / "007")
    assert params(project, "--set", "corpus=007")["audio"]["input"] == str(project.folder / "007")
    assert params(project, "--set", "corpus=~/texts")["audio"]["input"] == str(texts)
    assert params(project)["train"]["base"] == "owner/name"
    local = params(project, "--set", "train.base=owner/name")["train"]["base"]
    assert local == str(project.folder / "owner" / "name")


def test_extends_changes_steps_by_id_and_reports_in_the_right_file(project, texts):
    base = project.folder / "base.yaml"
    base.write_text(with_train("lr: 0.5", "style: {name: fancy}"))
    child = """\
        version: 1
        extends: base.yaml
        steps:
          - {id: train, with: {style: {border: 3}}}
          - {id: more, op: upper, with: {input: texts}}
        """
    project.recipe.write_text(dedent(child))
    result = project.run("--dry-run")
    train = result.steps["train"]["params"]
    assert (train["lr"], train["style.name"], train["style.border"]) == (0.5, "fancy", 3)
    assert list(result.steps) == ["audio", "train", "more"]
    assert result.json["out"] == str(project.folder / "runs" / "recipe")
    base.write_text(with_train("lr: slow", "style: {name: fancy}"))
    assert errors(project, dedent(child))[0].startswith("base.yaml:11:11: ")


MATRIX = """\
version: 1
name: test
vars: {endings: [a, b]}
steps:
  - id: audio
    op: upper
    matrix: {ending: "${vars.endings}"}
    with: {input: texts, ending: "${matrix.ending}"}
  - id: each
    op: join
    with: {data: "${steps.audio.texts}"}
  - id: paired
    op: join
    matrix: {ending: [b], lr: [0.5, 2]}
    with: {data: "${steps.audio.texts}", base: "${steps.each.book}", lr: "${matrix.lr}"}
  - id: one
    op: join
    with: {data: "${steps.audio-a.texts}"}
"""


def test_matrix_fans_out_and_pairs_on_shared_axes(project, texts):
    project.recipe.write_text(MATRIX)
    steps = project.run("--jobs", "3").steps
    assert {id: step["needs"] for id, step in steps.items()} == {
        "audio-a": [],
        "audio-b": [],
        "each-a": ["audio-a"],
        "each-b": ["audio-b"],
        "paired-b-0_5": ["audio-b", "each-b"],
        "paired-b-2": ["audio-b", "each-b"],
        "one": ["audio-a"],
    }
    assert (project.out / "each-b" / "book.txt").read_text() == "ONEb TWOb THREEb"
    again = project.run("--until", "each-b", "--force", "each").steps
    assert [id for id in again if again[id]["status"] != "skipped"] == ["audio-b", "each-b"]
    assert again["each-b"]["status"] == "ran"


def test_recipe_only_ignores_what_depends_on_the_machine(project):
    project.recipe.write_text(with_train("title: needs an extra"))
    assert "ok, 2 steps" in project.cli("validate", "--recipe-only", project.recipe).stdout


@pytest.mark.slow
def test_editor_schema_agrees_with_validate(project, texts):
    schema = project.cli("schema").json
    jsonschema.Draft7Validator.check_schema(schema)
    editor = jsonschema.Draft7Validator(schema)
    lines = ["lr: 0.5", "lr: 0", "lr: ${vars.x}", "lrr: 1", "mood: sad", "style: {name: plain}"]
    lines += ["style: {name: plain, border: 1}", 'style: {name: fancy, border: "${vars.x}"}']
    recipes = [with_train(line) + "vars: {x: 1}" for line in lines]
    recipes += [MATRIX, "version: 1", "version: 1\nsteps: [{id: a, op: upper}]"]
    verdicts = set()
    for recipe in recipes:
        project.recipe.write_text(recipe)
        is_valid = project.cli("validate", project.recipe, expect=None).status == 0
        assert editor.is_valid(yaml.safe_load(recipe)) == is_valid, recipe
        verdicts.add(is_valid)
    assert verdicts == {True, False}


def test_long_text_cannot_be_repeated_without_end_through_aliases(project):
    aliases = ", ".join(["*long"] * 40_000)
    project.recipe.write_text(f"version: 1\nvars:\n  a: &long {'x' * 90_000}\n  b: [{aliases}]\n")
    assert "aliases may expand to 4 MiB" in project.cli("validate", project.recipe, expect=2).stderr
