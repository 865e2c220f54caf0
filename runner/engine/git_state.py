"""Which commit a recipe was run from, and keeping its outputs out of git."""

import subprocess
from pathlib import Path

from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.store.layout import OutFolder
from voxrecipe.runner.store.records import GitState


def git_state(recipe: Path) -> GitState | None:
    """Dirty means that a tracked file is changed, or that the recipe itself is not tracked."""
    status = _git(recipe.parent, "status", "--porcelain=v2", "--branch", "--untracked-files=no")
    if status is None:
        return None
    lines = status.splitlines()
    commit = lines[0].split()[-1]
    is_tracked = bool(_git(recipe.parent, "--literal-pathspecs", "ls-files", "--", recipe.name))
    return GitState(
        commit=None if commit == "(initial)" else commit,
        dirty=not is_tracked or any(not line.startswith("#") for line in lines),
    )


def ignore_in_git(out: OutFolder) -> None:
    """Only in a folder that holds nothing of the user's, which `*` would hide as well."""
    file = out.path / ".gitignore"
    if file.exists():
        return
    ours = {out.state, out.run_record, out.report, out.summary}
    ours |= {step.path for step in out.existing_steps()}
    if ours.issuperset(out.path.iterdir()):
        with replacing(file) as partial:
            partial.write_bytes(
                b"# Written by voxrecipe. Empty this file to track these outputs.\n*\n"
            )


def show_file(revision: str, path: Path) -> str | None:
    return _git(path.parent, "show", "--end-of-options", f"{revision}:./{path.name}")


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        return subprocess.check_output(
            command,
            cwd=folder,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
            timeout=10,
        )
    except (OSError, subprocess.SubprocessError):
        return None
