from voxrecipe.ops.training import history

ROWS = [
    {"step": 0, "epoch": 0, "kind": "eval", "eer": 0.4, "baseline": 0.25},
    {"step": 1, "epoch": 0, "kind": "train", "loss": 3.0},
    {"step": 2, "epoch": 0, "kind": "train", "loss": 2.0},
    {"step": 2, "epoch": 0, "kind": "eval", "eer": 0.1, "baseline": 0.25},
]


def test_metric_that_never_moves_is_stated_once_and_not_drawn():
    summary = history.describe(history.summarise(ROWS))
    assert summary == "loss 3 -> 2, baseline stays 0.25, eer 0.4 -> 0.1"
    assert [chart.title for chart in history.curves(ROWS)] == ["Training loss", "Evaluation: eer"]
