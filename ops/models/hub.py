"""Models named by a path or by a Hugging Face id."""

import glob
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from voxrecipe.ops.models.licences import CARDS
from voxrecipe.runner.api import Step, UserError, count, list_files

_ONE_FILE = re.compile(r"hf://(?:datasets/)?([^/]+/[^/]+)/(.+)")
_BESIDE = (*CARDS, "config.json", "config.yaml", "hyperparams.yaml")


def locate_model(
    name: str, patterns: Sequence[str], revision: str | None = None, step: Step | None = None
) -> Path:
    """`name` itself if it exists, or else a snapshot of the hub files that match `patterns`.

    A snapshot that is already cached serves offline. `step` gets the commit for its lock file.
    `hf://owner/name/file` gives that file, with its JSON and its model card beside it.
    """
    if Path(name).exists():
        return Path(name)
    if not name.startswith("hf://"):
        return _snapshot(name, name, patterns, revision, step)

    if not (parts := _ONE_FILE.fullmatch(name)):
        raise UserError(f"{name}: write a file on the hub as hf://OWNER/NAME/FILE.")
    repository, wanted = parts.groups()
    # A Piper voice is known by its name, without its four folders and its suffix.
    paths = [glob.escape(wanted), f"*/{glob.escape(wanted)}.onnx", f"{glob.escape(wanted)}.onnx"]
    folder = _snapshot(name, repository, paths, revision, step)
    files = (str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())
    found = [file for file in files if any(fnmatchcase(file, path) for path in paths)]
    if len(found) != 1:
        raise UserError(f'{name}: {repository} has {count(len(found), "file")} named "{wanted}".')
    file = Path(found[0])
    beside = [glob.escape(str(file.with_name(each))) for each in (f"{file.name}.json", *_BESIDE)]
    return _snapshot(name, repository, beside, folder.name, step) / file


def model_identity(name: str, step: Step) -> object:
    """What changes when the model does: its files' digests, or its commit on the hub."""
    if Path(name).is_dir():
        return step.digests([str(Path(name, file)) for file in list_files(name)])
    path = locate_model(name, ["config.json"], step=step)
    return step.digests([str(path)]) if path.is_file() else (name, path.name)


def _snapshot(
    name: str, repository: str, patterns: Sequence[str], revision: str | None, step: Step | None
) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars, tqdm

    class Downloads(tqdm):
        """Unseen until there are bytes to fetch, so that a cached model prints nothing."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"leave": False})  # type: ignore[no-untyped-call]

        def display(self, *arguments: Any, **options: Any) -> Any:
            return self.unit == "B" and self.total and super().display(*arguments, **options)

    if not sys.stderr.isatty():
        disable_progress_bars()
    if step is not None:
        revision = step.locked_revision(name) or revision
    try:
        kind = "dataset" if name.startswith("hf://datasets/") else "model"
        folder = Path(
            snapshot_download(
                repository,
                repo_type=kind,
                revision=revision,
                allow_patterns=list(patterns),
                tqdm_class=Downloads,
            )
        )
    except Exception as error:  # The hub client's errors share no base class across its versions.
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"{name}: no such path, and it cannot be fetched from the Hugging Face hub ({cause}). "
            "Check the name, the revision and your login, or give a local folder."
        ) from error
    # If no file matched, the client names the commit's folder without making it.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if step is not None:
        step.record_revision(name, folder.name)
    return folder
