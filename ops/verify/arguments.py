"""What the `verify` and `embed` commands refuse before they start."""

import os
from collections.abc import Iterable
from pathlib import Path

from voxrecipe import cpp_check
from voxrecipe.runner.api import UsageError, not_found


def require_inputs(command: str, paths: Iterable[str]) -> None:
    if not cpp_check.is_built():
        raise UsageError(f"voxrecipe {command} {cpp_check.NOT_BUILT}")
    if missing := [path for path in paths if not os.path.exists(path)]:
        raise UsageError("\n".join(not_found(Path(path)) for path in missing))
