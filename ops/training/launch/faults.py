"""How the cause of a failure gets from an agent to the runner, even when the disk is full."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from voxrecipe.ops.training.job import Fault, Job
from voxrecipe.runner.api import UserError, describe_failed_write, writing

_RESERVED_BYTES = 2048


def failed_write(job: Job, error: BaseException) -> str | None:
    return describe_failed_write(error, job.run.root, job.output, job.best_output, job.folder)


@contextmanager
def reported(job: Job) -> Iterator[None]:
    """In the runner, around a launch. Reserves room for a fault that no file can grow to hold."""
    try:
        with writing(_reserve(job)):
            _reserve(job).write_bytes(b" " * _RESERVED_BYTES)
        yield
    except UserError:
        if message := _reserve(job).read_bytes().strip():
            raise UserError(message.decode(errors="replace")) from None
        raise
    except OSError as error:
        if explanation := failed_write(job, error):
            raise UserError(explanation) from error
        raise


def give_up(job: Job, message: str) -> None:
    """In an agent that is about to exit."""
    try:
        job.tell(Fault(message, final=True))
    except OSError:
        with suppress(OSError), _reserve(job).open("r+b") as file:
            file.write(os.fsencode(message)[:_RESERVED_BYTES])


def _reserve(job: Job) -> Path:
    return job.folder / "fault"
