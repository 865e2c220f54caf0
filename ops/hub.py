"""Models named by a path or by a Hugging Face id."""

import sys
from collections.abc import Sequence
from pathlib import Path

from voxrecipe.runner.api import Step, UserError


def locate_model(
    name: str, patterns: Sequence[str], revision: str | None = None, step: Step | None = None
) -> Path:
    """`name` itself if it exists, or else a snapshot of the hub files that match `patterns`.

    A snapshot that is already cached serves offline. `step` gets the commit for its lock file.
    """
    if Path(name).exists():
        return Path(name)

    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    if step is not None:
        revision = step.locked_revision(name) or revision
    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:  # The hub client's errors share no base class across its versions.
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"{name}: no such path, and it cannot be fetched from the Hugging Face hub ({cause}). "
            "Check the name, the revision and your login, or give a local folder."
        ) from error
    if step is not None:
        step.record_revision(name, folder.name)
    return folder
