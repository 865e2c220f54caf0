"""A run's progress, for a second terminal or another machine."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.engine import history
from voxrecipe.runner.engine.claim import holder
from voxrecipe.runner.report.plain import step_lines
from voxrecipe.runner.report.terminal import Terminal
from voxrecipe.runner.store import records
from voxrecipe.runner.store.layout import OutFolder
from voxrecipe.runner.store.records import RunResult

_REFRESH_SECONDS = 2


@contextmanager
def sharing_progress(out: OutFolder, terminal: Terminal) -> Iterator[None]:
    ended = threading.Event()

    def share() -> None:
        shared = ""
        while not ended.wait(_REFRESH_SECONDS):
            if (text := "\n".join(map(str, terminal.counters.copy()))) != shared:
                with suppress(OSError), replacing(out.progress) as partial:
                    partial.write_text(shared := text, "utf-8")

    out.progress.unlink(missing_ok=True)
    thread = threading.Thread(target=share, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        out.progress.unlink(missing_ok=True)


def verdict(out: OutFolder, run: RunResult) -> str:
    if run.ok:
        return "passed"
    if any(step.status in ("running", "pending") for step in run.steps):
        return "running" if holder(out.claim) else "killed"
    return "interrupted" if run.interrupted else "failed"


def status_lines(out: OutFolder) -> Iterator[str]:
    if not (who := holder(out.claim)):
        run = history.open_run(out.path)
        yield f"{run.name}: {verdict(out, run)}, in the run that began at {run.started}"
        yield from step_lines(run)
        return
    yield f"{out.path.name}: running, as {who.partition(';')[0]}"
    # Until a step starts, the record is the last run's.
    if (latest := records.load(out.run_record, RunResult)) and verdict(out, latest) == "running":
        yield from step_lines(latest)
    with suppress(FileNotFoundError):
        yield from ("", out.progress.read_text("utf-8"))
