import math
import re
import shutil
from unittest import mock
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.support import SAMPLE_CORPUS, step
from voxrecipe.runner import api
from voxrecipe.runner.report import charts

HOSTILE = (
    "<script>document.title='owned'</script><img src=//example.invalid/x> | `a` [b](c) \x1b[31m"
)


@pytest.mark.slow
def test_report_in_a_browser(project, chromium):
    from playwright.sync_api import sync_playwright

    corpus = shutil.copytree(SAMPLE_CORPUS / "uz-male", project.folder / "corpus")
    transcript = sorted(corpus.glob("*.txt"))[0]
    transcript.write_text("<script>document.title='owned'</script> " * 5)
    (corpus / "<img src=x onerror=alert(1)>.wav").write_text("not audio")
    project.write(step("audio", "resample", input="corpus"))
    project.run(expect=1)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        trouble, requests = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(str(what)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((project.out / "report.html").as_uri())
        page.wait_for_function("document.querySelector('audio').duration > 0")

        assert trouble == []
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.title() == "test: failed"
        assert page.locator("script").count() == 0
        assert "<script>document.title='owned'</script>" in page.inner_text("body")
        assert "<img src=x onerror=alert(1)>.wav" in page.inner_text("body")
        inked = page.eval_on_selector_all("img.chart", COLOURED_PIXELS)
        assert inked
        assert min(inked) > 100


COLOURED_PIXELS = """images => images.map(image => {
    const canvas = new OffscreenCanvas(280, 160).getContext("2d");
    canvas.drawImage(image, 0, 0, 280, 160);
    const pixels = canvas.getImageData(0, 0, 280, 160).data;
    return pixels.filter((red, at) => at % 4 == 0 && Math.abs(red - pixels[at + 2]) > 80).length;
})"""


def test_text_stays_text_in_markdown_and_on_the_terminal(project, texts):
    result = project.cli("run", project.recipe, "--set", f"train.title={HOSTILE}")
    assert "\x1b" not in result.stdout + result.stderr
    summary = project.cli("report", project.recipe, "--markdown").stdout
    html = MarkdownIt("commonmark").enable("table").render(summary)
    assert not re.search("<(script|img|a)", html)
    assert "&lt;script&gt;document.title='owned'&lt;/script&gt;" in html
    assert "| `a` [b](c) \\x1b[31m</code>" in html
    assert html.count("<tr>") == 3 + 4


def test_cached_run_leaves_the_report_and_report_rebuilds_it(project, texts):
    project.run()
    report = project.out / "report.html"
    written = report.stat().st_mtime_ns
    project.run()
    assert report.stat().st_mtime_ns == written
    report.unlink()
    project.cli("report", project.out)
    assert "up to date" in report.read_text()
    assert "no earlier result" not in report.read_text()
    assert "<td>THREE" in report.read_text()


def test_report_follows_a_failure_and_its_undoing(project, texts):
    report = project.out / "report.html"
    project.run()
    project.run("--set", "train.mood=cross", expect=1)
    assert "not today" in report.read_text()
    assert project.run().steps["train"]["status"] == "cached"
    assert "not today" not in report.read_text()


def test_long_table_is_cut_and_says_so(project, texts):
    for number in range(250):
        (texts / f"{number}.txt").write_text("same")
    project.run()
    page = (project.out / "report.html").read_text()
    assert page.count("<td>SAME") == 200
    assert "The first 200 of 253 rows." in page


def test_long_curve_is_thinned_but_keeps_its_spike():
    points = [(float(x), 1000.0 if x == 77_777 else 1 / (1 + x)) for x in range(200_000)]
    svg = charts.draw(api.Series(title="", x_label="step", y_label="loss", lines={"a": points}))
    assert len(svg) < 40_000
    assert ">1,000<" in svg


@pytest.mark.parametrize("log_y", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        *([], [0.0], [1.0, 1.0], [math.nan, math.inf, -1.0, 1e-30, 1e30]),
        *(
            [1.0, 1e90],
            [1.0, 1e300],
            [1e308, 1e308],
            [5e-324, 0.0],
            [0.3, 0.1 + 0.2],
            [1e20, 1e20 + 2e4],
        ),
    ],
)
def test_awkward_values_and_names_make_a_well_formed_chart(values, log_y):
    name = "<script>&\x00"
    lines = {name: list(enumerate(values)), "other": []}
    groups = {name: values, "other": []}
    for section in (
        api.Series(title="", x_label=name, y_label=name, lines=lines, log_y=log_y),
        api.Bars(title="", y_label=name, labels=[name] * len(values), groups=groups, log_y=log_y),
        api.Histogram(title="", x_label=name, edges=[1, 1], counts={name: [len(values)]}),
    ):
        drawing = ElementTree.fromstring(charts.draw(section))
        assert "<script>&\\x00" in "".join(drawing.itertext())


def test_headline_counts_and_shows_warnings(project, texts):
    project.run()
    assert (project.out / "summary.md").read_text().startswith("## ` test ` passed\n")
    for status in ("ran", "cached"):
        result = project.run("--set", 'train.title="<b>worse\\nthan before"')
        assert (result.json["ok"], result.steps["train"]["status"]) == (True, status)
        summary = project.cli("report", project.out, "--markdown").stdout
        top = "## ` test ` ⚠️ passed with 1 warning\n\n- ⚠️ ` train `: ` titled <b>worse `\n"
        assert summary.startswith(top)
        assert "than before" in summary
        header = (project.out / "report.html").read_text().split("<body>")[1].split("</header>")[0]
        assert '<span class="badge warning">passed with 1 warning</span>' in header
        assert "titled &lt;b&gt;worse</li>" in header
        assert "badge passed" not in header

    project.run("--set", "train.title=x", "--set", "train.mood=cross", expect=1)
    assert "failed with 1 warning" in (project.out / "summary.md").read_text()
    assert '<span class="badge warning">1 warning' in (project.out / "report.html").read_text()


def test_missed_bound_reaches_the_job_summary_with_its_metrics(project):
    project.write(
        step("train", "fit", lr=4),
        step("score", "grade", model="${steps.train.model}", at_most=0.1),
    )
    project.run(expect=1)
    page = project.folder / "step-summary.md"
    page.write_text("An earlier command's.\n")
    with page.open("a") as appending:  # As `>> "$GITHUB_STEP_SUMMARY"` does.
        project.call("report", project.out, "--markdown", stdout=appending)
    unfolded = page.read_text().split("<details>")[0]
    assert unfolded.startswith("An earlier command's.\n## ` test ` failed\n")
    assert "- ❌ ` error 0.25 is above 0.1 `" in unfolded
    assert "| ` trials ` | ` 4321 ` |" in unfolded


@pytest.mark.parametrize("name", ["report.html", "summary.md"])
def test_a_missing_or_damaged_report_is_rebuilt(project, texts, name):
    project.run()
    project.run("--set", "train.title=Second")
    path = project.out / name
    for damage in (path.unlink, lambda: path.write_text(path.read_text()[:50])):
        damage()
        project.run("--set", "train.title=Second")
        assert "titled Second" in path.read_text()
    assert "title" in project.cli("diff", project.out).stdout


@pytest.mark.parametrize("last", ["engine.history.remember", "report.writing.write_reports"])
def test_a_run_cut_off_behind_its_last_step_is_reported_by_the_next(project, texts, last):
    project.run()
    with mock.patch(f"voxrecipe.runner.{last}", side_effect=KeyboardInterrupt):
        project.run("--set", "train.title=Second", expect=130)
    assert project.run("--set", "train.title=Second").steps["train"]["status"] == "cached"
    for name in ("report.html", "summary.md"):
        assert "titled Second" in (project.out / name).read_text()
    assert 'title "" -> Second' in project.cli("diff", project.out).stdout
