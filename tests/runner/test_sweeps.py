"""A matrix step, the choice among its instances, and how they are shown and compared."""

import base64
import json
import re
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from markdown_it import MarkdownIt

from tests.runner.test_report import HOSTILE

# A fit's loss is 1 + |lr - 2| and its size 10 * lr. Its grade's error is 1 / lr.
SWEEP = """\
version: 1
name: test
vars: {rates: [1, 2, 4, 8]}
steps:
  - id: final
    op: grade
    with: {model: "${steps.pick.model}", notes: notes.txt}
  - id: pick
    choose:
      among: train
      lowest: loss
  - id: train
    op: fit
    matrix: {lr: "${vars.rates}"}
    with: {lr: "${matrix.lr}"}
  - id: score
    op: grade
    with: {model: "${steps.train.model}"}
"""
SMALLEST = SWEEP.replace("lowest: loss", "lowest: bytes\n      at_most: {score.error: 0.25}")


@pytest.fixture(autouse=True)
def sweep(project):
    (project.folder / "notes.txt").write_text("notes")
    project.recipe.write_text(SWEEP)


def statuses(result, *ids):
    return [result.steps[id]["status"] for id in ids]


def table_rows(html):
    """The cells of the first table in `html`, as text."""
    rows = re.split("<tr[^>]*>", html.split("</table>")[0])[1:]
    cells = (re.split("<t[dh](?: [^>]*)?>", row)[1:] for row in rows)
    return [[re.sub("<[^>]*>", "", cell).strip() for cell in row] for row in cells]


def as_html(markdown):
    return MarkdownIt("commonmark").enable("table").render(markdown)


def test_later_step_takes_the_winner(project):
    result = project.run("--jobs", "4")
    pick = result.steps["pick"]
    assert pick["metrics"] == {"winner": "train-2", "lr": 2, "loss": 1}
    assert pick["summary"] == "lr 2: lowest loss (4 of 4 qualified)"
    assert pick["outputs"] == result.steps["train-2"]["outputs"]
    assert result.steps["final"]["metrics"]["error"] == 0.5
    assert {step["status"] for step in project.run().steps.values()} == {"cached"}
    assert project.cli("clean", project.recipe).stdout == "freed 0 B\n"


def test_bound_comes_from_the_step_that_follows_each_instance(project):
    project.recipe.write_text(SMALLEST)
    pick = project.run().steps["pick"]
    assert pick["metrics"] == {"winner": "train-4", "lr": 4, "bytes": 40, "score.error": 0.25}
    assert pick["warnings"] == []
    looser = project.run("--set", "pick.at_most.score.error=0.6").steps
    assert looser["pick"]["metrics"]["lr"] == 2
    assert looser["final"]["metrics"]["error"] == 0.5


def test_criterion_may_come_from_a_step_with_fewer_axes(project):
    wide = '{model: "${steps.train.model}", at_most: "${matrix.cap}"}\n    matrix: {cap: [7, 9]}'
    recipe = SWEEP.replace('{model: "${steps.train.model}"}', wide)
    project.recipe.write_text(recipe.replace("lowest: loss", "lowest: score.error"))
    assert 'repeated over "cap", and "train" is not' in project.run(expect=2).stderr
    recipe = recipe.replace("pick.model", "train-1.model").replace("among: train", "among: score")
    project.recipe.write_text(recipe.replace("lowest: loss", "lowest: train.loss"))
    metrics = project.run().steps["pick"]["metrics"]
    assert metrics == {"winner": "score-7-2", "cap": 7, "lr": 2, "train.loss": 1}


@pytest.mark.parametrize(("rates", "winner"), [("[3, 1]", 3), ("[1, 3]", 1)])
@pytest.mark.parametrize("order", ["lowest", "highest"])
def test_tie_goes_to_the_first_in_the_matrix(project, rates, winner, order):
    project.recipe.write_text(SWEEP.replace("lowest", order))
    assert project.run("--set", f"rates={rates}", "-j2").steps["pick"]["metrics"]["lr"] == winner


def test_highest_and_at_least(project):
    rule = "highest: score.error\n      at_least: {bytes: 40}"
    project.recipe.write_text(SWEEP.replace("lowest: loss", rule))
    assert project.run().steps["pick"]["metrics"]["lr"] == 4


def test_only_a_changed_winner_reruns_what_follows(project):
    project.run()
    more = ("--set", "rates=[1, 2, 3]")
    dry = project.run(*more, "--dry-run").steps
    assert dry["pick"]["reasons"] == ['the winner is known once "train-3" has run']
    assert dry["final"]["reasons"] == ['model may change when "pick" runs']
    assert statuses(project.run(*more), "pick", "final") == ["ran", "cached"]
    assert statuses(project.run(*more, "--force", "pick"), "pick", "final") == ["ran", "cached"]

    fewer = ("--set", "rates=[1, 3]")
    for flags, status in ((["--dry-run"], "pending"), ([], "ran")):
        result = project.run(*fewer, *flags)
        assert statuses(result, "train-1", "pick", "final") == ["cached", status, status]
        assert result.steps["pick"]["reasons"] == ["winner train-2 -> train-1"]
        assert 'model from "pick" changed' in result.steps["final"]["reasons"]
    assert result.steps["final"]["metrics"]["error"] == 1


def test_dry_run_writes_nothing_and_until_runs_what_the_rule_reads(project):
    assert statuses(project.run("--dry-run"), "pick", "final") == ["pending", "pending"]
    assert not project.out.exists()
    ids = ("train-8", "score-8", "pick", "final")
    assert statuses(project.run("--until", "pick"), *ids) == ["ran", "skipped", "ran", "skipped"]
    project.recipe.write_text(SMALLEST)
    assert statuses(project.run("--until", "pick"), *ids) == ["cached", "ran", "ran", "skipped"]


def test_diverged_instances_are_left_out_with_a_warning(project):
    for status in ("ran", "cached"):  # A NaN comes back from the record as null.
        result = project.run("--set", "rates=[500, 100, 4]", expect=1)
        assert statuses(result, "train-500", "pick", "final") == ["failed", status, status]
        assert result.steps["pick"]["metrics"]["lr"] == 4
        assert result.steps["pick"]["warnings"] == [
            "chose without train-500 (train-500 failed), train-100 (loss is not a number)"
        ]


def test_no_instance_qualifies(project):
    project.recipe.write_text(SMALLEST)
    result = project.run("--set", "rates=[1, 2, 500]", expect=1)
    assert statuses(result, "pick", "final") == ["failed", "skipped"]
    assert result.steps["pick"]["error"].splitlines() == [
        'no instance of "train" qualifies:',
        "  train-1: score.error 1 is above 0.25",
        "  train-2: score.error 0.5 is above 0.25",
        "  train-500: train-500 failed",
        "Loosen the bounds, or add values to the matrix.",
    ]
    assert "★" not in (project.out / "report.html").read_text()


def test_misspelt_metric_is_named_at_its_line_and_costs_no_second_sweep(project):
    project.recipe.write_text(SMALLEST.replace("score.error", "score.eror"))
    error = project.run(expect=1).steps["pick"]["error"]
    assert error.endswith('recipe.yaml:12:17: "score" has no metric "eror". Did you mean "error"?')
    project.recipe.write_text(SMALLEST)
    assert statuses(project.run(), "train-1", "score-1", "pick") == ["cached", "cached", "ran"]


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("among: train", "among: trian", 10, 'no matrix step "trian". Did you mean "train"?'),
        ("among: train", "among: train-2", 10, 'no matrix step "train-2". Did you mean "train"?'),
        ("among: train", "among: final", 10, '"final" has no matrix'),
        ("among: train", "among: pick", 10, "in a cycle"),
        ("among: train", 'among: "${steps.train.model}"', 10, "without ${...}"),
        ("among: train", "amongst: train", 10, 'unknown key "amongst". Did you mean "among"?'),
        ("lowest: loss", "lowest: scor.error", 11, 'Did you mean "score"?'),
        ("lowest: loss", "lowest: [loss]", 11, '"lowest" takes text'),
        ("lowest: loss", "at_most: {loss: 1}", 9, 'give either "lowest" or "highest"'),
        ("lowest: loss", "lowest: loss\n      highest: bytes", 9, "give either"),
        ("lowest: loss", "lowest: loss\n      at_most: {loss: 5%}", 12, "takes a number"),
        ("lowest: loss", "lowest: loss\n      at_most: {loss: .nan}", 12, "takes a number"),
        ("lowest: loss", "lowest: loss\n    op: fit", 12, 'takes no "op"'),
        ("lowest: loss", "lowest: loss\n    matrix: {a: [1]}", 12, 'takes no "matrix"'),
        ("\n      among: train\n      lowest: loss", " train", 9, "takes a mapping"),
        ("\n      among: train\n      lowest: loss", "", 9, "takes a mapping"),
        ("pick.model", "pick.modle", 7, 'no output "modle". Did you mean "model"?'),
        (
            'score\n    op: grade\n    with: {model: "${steps.train.model}"}',
            'score\n    op: upper\n    with: {input: "${steps.pick.model}"}',
            18,
            "takes type texts, but pick.model has type model",
        ),
    ],
)
def test_bad_choice_is_reported_at_its_line(project, old, new, line, words):
    project.recipe.write_text(SWEEP.replace(old, new))
    errors = project.cli("validate", project.recipe, expect=2).stderr.splitlines()
    assert any(f"recipe.yaml:{line}:" in each and words in each for each in errors), errors


@pytest.mark.parametrize("families", ["[huge]", "[small, huge]"])
def test_later_step_must_accept_the_variant_of_every_candidate(project, families):
    recipe = SWEEP.replace('{lr: "${matrix.lr}"}', '{family: "${matrix.lr}"}')
    project.recipe.write_text(recipe.replace("[1, 2, 4, 8]", families))
    errors = project.cli("validate", project.recipe, expect=2).stderr
    assert re.search('recipe.yaml:7:.*step "final": a huge model cannot be graded', errors)


def test_extending_changes_a_rule_or_replaces_a_step_with_one(project):
    (project.folder / "base.yaml").write_text(SMALLEST)
    project.recipe.write_text(
        "version: 1\nextends: base.yaml\nsteps:\n"
        "  - {id: pick, choose: {at_most: {score.error: 0.2}}}\n"
        "  - {id: final, choose: {among: train, highest: loss, at_most: {bytes: 10}}}\n"
    )
    steps = project.run().steps
    assert [steps[id]["metrics"]["lr"] for id in ("pick", "final")] == [8, 1]


def test_locked_holds_the_rule_and_warns_of_another_winner(project):
    project.recipe.write_text(SMALLEST.replace("[1, 2, 4, 8]", "[1, 4, 500]"))
    project.run(expect=1)
    again = project.run("--locked", "--out", "elsewhere", expect=1)
    assert statuses(again, "train-500", "pick", "final") == ["failed", "ran", "ran"]
    refused = project.run("--locked", "--set", "pick.at_most.score.error=1", expect=2)
    assert "pick: at_most" in refused.stderr
    refused = project.run("--locked", "--set", "rates=[1, 4, 500, 5]", expect=2)
    assert "train-5: not in the lock file" in refused.stderr

    lock = project.recipe.with_suffix(".lock")
    lock.write_text(lock.read_text().replace("winner: train-4", "winner: train-1"))
    warnings = project.run("--locked", expect=1).steps["pick"]["warnings"]
    assert "train-4 won, but the lock file has train-1" in warnings


def test_editor_schema_knows_choices(project):
    editor = jsonschema.Draft7Validator(project.cli("schema").json)
    assert editor.is_valid(yaml.safe_load(SMALLEST))
    for old, new in [
        ("among", "amongst"),
        ("0.25", "low"),
        ("    choose", "    op: fit\n    choose"),
    ]:
        assert not editor.is_valid(yaml.safe_load(SMALLEST.replace(old, new))), new


def test_both_reports_rank_the_instances_and_the_page_overlays_their_curves(project):
    project.recipe.write_text(SMALLEST)
    project.run("--set", "rates=[8, 500, 1, 4]", expect=1)
    expected = [
        ["Rank", "Step", "lr", "bytes", "score.error", "loss", ""],
        ["1", "train-4", "4", "40", "0.25", "3", "★ winner"],
        ["2", "train-8", "8", "80", "0.125", "7", ""],
        ["–", "train-1", "1", "10", "1", "2", "score.error 1 is above 0.25"],
        ["–", "train-500", "500", "–", "–", "–", "train-500 failed"],
    ]
    _, ranked, unranked = (project.out / "report.html").read_text().split('class="sweep"')
    assert table_rows(ranked) == expected
    assert table_rows(unranked)[:2] == [["Step", "lr", "error", ""], ["score-8", "8", "0.125", ""]]
    summary = as_html((project.out / "summary.md").read_text())
    assert table_rows(summary.split("4 instances")[1]) == expected

    (chart,) = re.findall('svg\\+xml;base64,([^"]*)', ranked)
    texts = list(ElementTree.fromstring(base64.b64decode(chart)).itertext())
    assert [each for each in texts if each.startswith("lr ")] == ["lr 4", "lr 8", "lr 1", "lr 500"]


def test_matrix_values_stay_text(project):
    recipe = yaml.safe_load(SWEEP)
    recipe["steps"][2]["matrix"][HOSTILE] = [HOSTILE]
    project.recipe.write_text(json.dumps(recipe))
    assert "\x1b" not in project.cli("run", project.recipe).stdout
    summary = as_html((project.out / "summary.md").read_text())
    assert not re.search("<(script|img|a)", summary)
    assert table_rows(summary.split("4 instances")[1])[1][-1] == "★ winner"
    page = (project.out / "report.html").read_text()
    assert not re.search("<script|<img src=//|\x1b", page)


def test_diff_of_three_runs(project):
    for out, rates in {"a": "[2]", "b": "[2, 4]", "c": "[4]"}.items():
        project.run("--out", out, "--set", f"rates={rates}", "--until", "pick")
    lines = [
        line.split() for line in project.cli("diff", "a", "b", "c/run.json").stdout.splitlines()
    ]
    assert lines[0] == ["a", "b", "c/run.json"]
    assert ["train-2:", "op", "fit", "fit", "unset"] in lines
    assert ["pick:", "metric", "lr", "2", "2", "4"] in lines
    assert project.cli("diff", "a", "a", "a").stdout == "no differences\n"


def test_diff_of_steps(project):
    project.run("--out", "a", "--set", "rates=[1, 4, 500]", expect=1)
    assert project.cli("diff", "a/train").stdout.splitlines() == [
        "              train-1  train-4  train-500",
        "status        ran      ran      failed",
        "lr            1.0      4.0      500.0",
        "metric loss   2        3        –",
        "metric bytes  10       40       –",
    ]
    project.run("--out", "b")
    compared = project.cli("diff", "a/train-1", "b/train-8/", "--json").json
    assert compared["columns"] == ["a/train-1", "b/train-8"]
    assert {"step": None, "kind": "metric", "name": "loss", "values": [2, 7]} in compared["rows"]
    assert 'Did you mean "train"?' in project.cli("diff", "a/trian", expect=2).stderr
    assert "is one step" in project.cli("diff", "a/final", expect=2).stderr
    assert "name b/STEP" in project.cli("diff", "a/final", "b", expect=2).stderr
