"""One training as one run of Weights & Biases, whose id is the training's."""

import os
from collections.abc import Sequence

import wandb

from voxrecipe.ops.training.history import Row
from voxrecipe.ops.training.trackers.messages import Closing, Opening, points_of
from voxrecipe.runner.api import replacing

_EXIT_CODES = {"finished": 0, "failed": 1, "stopped": 255}


class WandbTracker:
    def __init__(self, opening: Opening) -> None:
        self._run = wandb.init(
            project=opening.project,
            name=opening.run_name,
            id=opening.training_id,
            resume="allow",
            dir=os.environ.get("WANDB_DIR", opening.run.root),
            # These would describe this process and its machine, and not the ranks.
            settings=wandb.Settings(
                console="off",
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
            ),
        )
        self._run.config.update(opening.params, allow_val_change=True)
        self._run.define_metric("*", step_metric="step")
        # Offline, there is no server to say how far the run has come.
        self._mark = opening.run.root / f"wandb-{opening.training_id}.next"
        is_marked = self._run.offline and self._mark.exists()
        self._next = int(self._mark.read_text()) if is_marked else self._run.step

    def send(self, rows: Sequence[Row]) -> None:
        for row in rows:
            # W&B's own step must rise with each row, and one of ours may have two.
            place = 2 * row["step"] + (row["kind"] == "eval")
            if place >= self._next:
                values = {"step": row["step"], "epoch": row["epoch"], **points_of(row)}
                self._run.log(values, step=place, commit=True)
                self._next = place + 1
        if self._run.offline:
            with replacing(self._mark) as partial:
                partial.write_text(str(self._next))

    def close(self, closing: Closing) -> None:
        final = {f"final/{name}": value for name, value in closing.metrics.items()}
        self._run.summary.update(final | {"status": closing.status})
        self._run.finish(_EXIT_CODES[closing.status])
