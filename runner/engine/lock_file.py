"""The lock file beside a recipe: what went in and what came out, fit to be kept in git."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.contract.stored import Versioned, require_version
from voxrecipe.runner.engine.records import Fingerprint, StepRecord
from voxrecipe.runner.engine.staleness import changes, parameter_changes
from voxrecipe.runner.recipe.binding import PlannedStep

LOCK_VERSION = 1
_HEADER = "# Written by voxrecipe. Keep it in git; `voxrecipe run --locked` holds a run to it.\n"


class LockedStep(msgspec.Struct, kw_only=True, omit_defaults=True):
    op: str
    op_version: int
    params: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}
    revisions: dict[str, str] = {}
    libraries: dict[str, str] = {}
    winner: str | None = None
    unfinished: list[str] = []
    """The steps that a choice did without. They may have no entry of their own."""

    @classmethod
    def of(cls, record: StepRecord) -> "LockedStep":
        fingerprint = record.fingerprint
        return cls(
            op=fingerprint.op,
            op_version=fingerprint.op_version,
            params=dict(sorted(fingerprint.params.items())),
            inputs=fingerprint.inputs,
            outputs=record.outputs,
            revisions=record.revisions,
            libraries=record.libraries,
            winner=record.ranking.winner if record.ranking else None,
            unfinished=record.ranking.unfinished if record.ranking else [],
        )

    def differences(self, step: PlannedStep, now: Fingerprint) -> Iterator[str]:
        """What other steps make is left out: no two machines train to the same bits."""
        yield from changes(
            {"op": self.op, "op version": self.op_version},
            {"op": now.op, "op version": now.op_version},
        )
        yield from parameter_changes(step, self.params, now.params)
        for name in sorted({*self.inputs, *now.inputs}.difference(step.wired)):
            if self.inputs.get(name) != now.inputs.get(name):
                yield f"the content of {name} differs"


class _LockFile(msgspec.Struct):
    version: int
    steps: dict[str, LockedStep]


class LockFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> dict[str, LockedStep]:
        try:
            data = yaml.load(self.path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            require_version(self.path, msgspec.convert(data, Versioned).version, LOCK_VERSION)
            return msgspec.convert(data, _LockFile).steps
        except FileNotFoundError:
            return {}
        except (yaml.YAMLError, msgspec.ValidationError) as error:
            reason = getattr(error, "problem", None) or error
            raise UsageError(
                f"{self.path} is not a lock file that voxrecipe can read ({reason}). "
                "Restore it from git, or delete it."
            ) from None

    def write(self, steps: Mapping[str, LockedStep]) -> None:
        data = msgspec.to_builtins(_LockFile(LOCK_VERSION, dict(steps)))
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=200)
        with replacing(self.path) as partial:
            partial.write_text(_HEADER + text, encoding="utf-8", newline="\n")
