"""Which commit a recipe was run from."""

import subprocess
from pathlib import Path

from voxrecipe.runner.engine.records import GitState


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


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        return subprocess.check_output(
            command, cwd=folder, stderr=subprocess.DEVNULL, errors="replace", timeout=10
        )
    except (OSError, subprocess.SubprocessError):
        return None
