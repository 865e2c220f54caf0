"""What a person sees of a report: the whole graph, and the figures that matter first."""

import json
import re

import pytest

from tests.support import SAMPLE_CORPUS, step
from voxrecipe.runner import api


def card(project, step_id):
    page = (project.out / "report.html").read_text()
    return re.search(f'<section id="step-{step_id}">.*?</section>', page, re.S)[0]


def leading(project, step_id):
    return re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", card(project, step_id))


def pretend(project, **stored):
    """Have the first step's record say this, as another op's or an earlier release's would."""
    run = json.loads((project.out / "run.json").read_text())
    run["steps"][0] |= stored
    (project.out / "run.json").write_text(json.dumps(run))
    project.cli("report", project.out)


@pytest.mark.parametrize(
    ("seconds", "said"),
    [
        *((0.01, "<0.1 s"), (4.24, "4.2 s"), (59.97, "1 min"), (93.4, "1 min 33 s")),
        *((3599.7, "1 h"), (5400, "1 h 30 min"), (3600 * 1200, "1,200 h")),
    ],
)
def test_durations_are_said_as_people_say_them(seconds, said):
    assert api.duration(seconds) == said


def test_a_corpus_leads_with_its_size_and_shows_no_zero(project):
    project.write(step("audio", "resample", input=str(SAMPLE_CORPUS / "uz-male")))
    metrics = project.run().steps["audio"]["metrics"]
    assert (metrics["speakers"], metrics["failed"]) == (0, 0)
    length = f"{metrics['hours'] * 3600:.1f} s"
    assert leading(project, "audio") == [("clips", str(metrics["clips"])), ("length", length)]
    assert not re.search(r"<t?d+>0\b(?!\.)", card(project, "audio").partition("Parameters")[0])
    summary = (project.out / "summary.md").read_text()
    assert f"` hours ` | ` {length} `" in summary
    assert "` 0 `" not in summary


def test_a_training_leads_with_what_its_family_names(project):
    project.write(step("train", "fit", lr=4))
    project.run()
    assert leading(project, "train") == [("loss", "3"), ("bytes", "40 B"), ("steps", "10")]

    metrics = {"loss_last": 0.8, "ranks": 2, "skipped_steps": 0, "steps": 1200}
    metrics |= {"eer_before": 0.25, "eer_after": 0.0, "held_out_loss_after": 2.036}
    figures = [("EER", "0.00%"), ("held out loss", "2.04"), ("steps", "1,200")]
    for params in ({"task": "speaker-encoder", "best_by": "held_out_loss"}, {"task": None}):
        pretend(project, op="optimize", params=params, metrics=metrics)
        assert leading(project, "train") == figures
        shown, _, folded = card(project, "train").partition("<details>")
        assert "from 25.00%" in shown
        assert "ranks" not in shown
        assert "<th>ranks<td>2" in folded

    pretend(project, metrics={"loss_last": 0.8, "steps": 5, "best_step": 0})
    assert leading(project, "train") == [("training loss", "0.8"), ("steps", "5")]
    assert "the best is step 0" in card(project, "train")

    pretend(project, op="uninstalled", metrics={"failed": 0, "hours": 0.02594})
    assert leading(project, "train") == [("hours", "1 min 33 s")]


def test_nothing_empty_is_drawn(project):
    (project.folder / "nothing").mkdir()
    (project.folder / "nothing" / "no-text.md").write_text("Not read.")
    project.write(
        step("loud", "upper", input="nothing"), step("book", "join", data="${steps.loud.texts}")
    )
    project.run()
    assert "Pages" not in card(project, "book")
    assert leading(project, "loud") == []


@pytest.mark.slow
def test_a_long_recipe_fits_every_screen(project, texts, chromium):
    from playwright.sync_api import sync_playwright

    inputs = [texts.name, *(f"${{steps.step-{number}.texts}}" for number in range(13))]
    project.write(*(step(f"step-{at}", "upper", input=each) for at, each in enumerate(inputs)))
    project.run()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto((project.out / "report.html").as_uri())
        for width in (360, 800, 1200):
            page.set_viewport_size({"width": width, "height": 800})
            boxes = [each.bounding_box() for each in page.locator(".graph rect:visible").all()]
            assert len({(box["x"], box["y"]) for box in boxes}) == len(boxes) == 14
            assert all(0 < box["x"] < width - box["width"] and box["width"] > 110 for box in boxes)
            assert page.evaluate("document.documentElement.scrollWidth") == width
