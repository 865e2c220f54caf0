"""What a family needs to check a corpus before it trains on it."""

from collections.abc import Iterable

from voxrecipe.ops.corpus.probes import Recording, measure
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.training.plan import digest
from voxrecipe.runner.api import Step

__all__ = ["Recording", "Rejects", "content_of", "measure"]


def content_of(files: Iterable[str], step: Step) -> str:
    return digest(step.digests(list(files)))
