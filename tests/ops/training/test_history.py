from voxrecipe.ops.training import history

ROWS = [
    {"step": 0, "epoch": 0, "kind": "eval", "eer": 0.4, "baseline": 0.25},
    {"step": 1, "epoch": 0, "kind": "train", "loss": 3.0},
    {"step": 2, "epoch": 0, "kind": "train", "loss": 2.0},
    {"step": 2, "epoch": 0, "kind": "eval", "eer": 0.1, "baseline": 0.25},
]


def test_metric_that_never_moves_is_not_drawn():
    assert [chart.title for chart in history.curves(ROWS)] == ["Training loss", "Evaluation: eer"]


def test_spike_in_a_long_training_reaches_the_report():
    rows = [
        {"step": step, "epoch": 0, "kind": "train", "loss": 99.0 if step == 7_777 else 1 / step}
        for step in range(1, 20_000)
    ]
    [chart] = history.curves(rows)
    assert len(chart.lines["loss"]) <= 400
    assert (7_777, 99.0) in chart.lines["loss"]


def test_thousands_are_written_out():
    assert [history.short(value) for value in (4.9e7, 1775.2)] == ["4.9e+07", "1,775"]
