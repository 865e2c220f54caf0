"""Lock files as runs to compare, in the working tree or at a git revision."""

import os
from pathlib import Path

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.paths import not_found
from voxrecipe.runner.engine import lock_file
from voxrecipe.runner.engine.git_state import show_file
from voxrecipe.runner.store.records import StepResult

SUFFIXES = (".lock", ".yaml", ".yml")


def locked_steps(name: Path) -> list[StepResult]:
    """`name` is a lock file or its recipe, as `PATH` or `REVISION:PATH`."""
    revision, _, rest = ("", "", name) if os.path.exists(name) else str(name).rpartition(":")
    path = Path(rest).with_suffix(".lock")
    if not revision and not path.exists():
        raise UsageError(not_found(path))
    text = show_file(revision, path) if revision else lock_file.text_of(path)
    if text is None:
        raise UsageError(f'git has no {path} at "{revision}". Check both, and fetch the branch.')
    return [
        StepResult(
            id=id,
            op=entry.op,
            status="cached",
            params={
                "op version": entry.op_version,
                "plugin code": entry.code or None,
                **entry.params,
                **entry.wiring,
                "winner": entry.winner,
                "lineage": "; ".join(entry.lineage) or None,
            },
            defaults=entry.defaults,
            inputs=entry.inputs | {f"revision of {hub}": at for hub, at in entry.revisions.items()},
            metrics=entry.metrics,
        )
        for id, entry in lock_file.parse(name, text).steps.items()
    ]
