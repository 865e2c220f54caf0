"""A training's metrics: the lines of `metrics.jsonl`, and what the step reports of them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from voxrecipe.runner.api import Metric, Series, thinned

Row = dict[str, Any]
"""`step`, `epoch`, `kind` (`train` or `eval`), and a number for each metric."""

COORDINATES = ("step", "epoch", "kind")


def read_rows(path: Path) -> list[Row]:
    """The whole lines, since a rank may be writing one more."""
    written = path.read_bytes().rpartition(b"\n")[0]
    return msgspec.json.Decoder(Row).decode_lines(written)


def summarise(rows: Sequence[Row]) -> dict[str, Metric]:
    losses = [row["loss"] for row in rows if "loss" in row] or [None]
    metrics: dict[str, Metric] = {
        "loss_first": losses[0],
        "loss_last": losses[-1],
        "skipped_steps": sum(row.get("skipped", 0) for row in rows),
        "data_wait_share": _data_wait_share(rows),
    }
    before, *_, after = (row for row in rows if row["kind"] == "eval")
    for name in sorted(after.keys() - COORDINATES):
        metrics |= {f"{name}_before": before.get(name), f"{name}_after": after[name]}
    return metrics


def _data_wait_share(rows: Sequence[Row]) -> float | None:
    """Of the time in steps. Step 1 is left out, since nothing can be read ahead of it."""
    waited = seconds = 0.0
    for before, row in pairwise(row for row in rows if row["kind"] == "train"):
        if "seconds_waiting_for_data" in row:  # The first release did not measure it.
            waited += (row["step"] - before["step"]) * row["seconds_waiting_for_data"]
            seconds += (row["step"] - before["step"]) * row["seconds_per_step"]
    return round(waited / seconds, 3) if seconds else None


def short(value: Any) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def curves(rows: Sequence[Row]) -> Iterator[Series]:
    """One chart of the training losses, and one for each evaluation metric that moved."""
    losses: dict[str, list[tuple[float, float]]] = {}
    evaluations: dict[str, list[tuple[float, float]]] = {}
    for row in rows:
        for name, value in row.items():
            if row["kind"] == "eval" and name not in COORDINATES:
                evaluations.setdefault(name, []).append((row["step"], value))
            elif "loss" in name:
                losses.setdefault(name, []).append((row["step"], value))
    if losses:
        lines = {name: thinned(points) for name, points in losses.items()}
        # The terms of a sum differ a hundredfold, but a log axis would hide one that is negative.
        log = len(lines) > 1 and all(y > 0 for points in lines.values() for _, y in points)
        yield Series(title="Training loss", x_label="step", y_label="loss", lines=lines, log_y=log)
    for name, points in evaluations.items():
        if len({value for _, value in points}) > 1:
            title = f"Evaluation: {name}"
            yield Series(title=title, x_label="step", y_label=name, lines={name: thinned(points)})
