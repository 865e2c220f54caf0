"""What is remembered of a step's last success, and of a whole run."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.contract.op import Metric, Op
from voxrecipe.runner.contract.stored import decode_versioned
from voxrecipe.runner.store.identity import Fingerprint, digest

VERSION = 1
STEP_VERSION = 2
RELEASED = "released"
"""Stands for the identity of a result in format 1, which `migration` works out when asked."""

Status = Literal["ran", "cached", "failed", "skipped", "pending", "running"]
"""`running` appears in `run.json` only, while the run lasts."""

Origin = Literal["retired", "cache"]

T = TypeVar("T")


class Standing(msgspec.Struct):
    """How one candidate of a choice fared."""

    id: str
    values: dict[str, int | float | None]
    """The metrics that the rule names."""
    excluded: str | None
    """Why it cannot win."""
    judged: bool
    """False if a step did not finish, or a metric is not a number."""


class Ranking(msgspec.Struct, kw_only=True):
    among: str
    rule: str
    winner: str | None
    standings: list[Standing]
    """The best first, and the excluded last."""
    unfinished: list[str]
    """The steps that the choice had to do without."""


class StepRecord(msgspec.Struct, kw_only=True):
    version: int = STEP_VERSION
    fingerprint: Fingerprint
    outputs: dict[str, str]
    tracked: str | None
    """The digest of the files that the step keeps outside its outputs."""
    finished: bool
    metrics: dict[str, Metric]
    summary: str
    warnings: list[str]
    reasons: list[str]
    seconds: float
    libraries: dict[str, str]
    revisions: dict[str, str]
    filenames: dict[str, str] = {}
    """Those that the op gave its outputs in place of the declared ones."""
    chosen: dict[str, Any] = {}
    ranking: Ranking | None = None
    lineage: list[str] = []
    """How earlier runs have set this result apart from an unbroken run's."""
    overrides: list[str] = []
    """The `--set` names of the experiments in that lineage."""

    @property
    def identity(self) -> str:
        if self.version < STEP_VERSION:
            return RELEASED
        return self.fingerprint.identity + (f"+{digest(self.lineage)[:8]}" if self.lineage else "")

    def serves(self, wanted: Fingerprint, overrides: Collection[str]) -> bool:
        """Whether this is the result of `wanted`, and descends from no other experiment."""
        is_allowed = set(self.overrides).issubset(overrides)
        return is_allowed and self.fingerprint.identity == wanted.identity

    @property
    def defaults(self) -> dict[str, Any]:
        """The values that were used for the parameters that the recipe left null."""
        left_null = {name for name, value in self.fingerprint.params.items() if value is None}
        return {name: self.chosen[name] for name in self.chosen if name in left_null}


def filenames(op: Op[Any], record: StepRecord | None) -> dict[str, str]:
    """Where each output is, from the step's folder."""
    given = record.filenames if record else {}
    return {name: given.get(name, output.filename) for name, output in op.outputs.items()}


class StepResult(msgspec.Struct, kw_only=True):
    id: str
    op: str
    status: Status = "pending"
    outputs: dict[str, str] = {}
    metrics: dict[str, Metric] = {}
    params: dict[str, Any] = {}
    needs: list[str] = []
    reasons: list[str] = []
    """Why the step ran, would run, or was skipped."""
    summary: str = ""
    warnings: list[str] = []
    error: str | None = None
    seconds: float = 0.0
    instance_of: str | None = None
    """The written id of a step that a matrix repeats."""
    matrix: dict[str, Metric] = {}
    ranking: Ranking | None = None
    """Of a `choose` step."""
    inputs: dict[str, str] = {}
    """A digest, or a hub id and its commit, by parameter."""
    defaults: list[str] = []
    """The parameters that were left null. `params` has the values that were used."""
    interrupted: bool = False
    """A signal stopped it. Its status is `failed`, as released programs expect."""
    restored_from: Origin | None = None
    """Where this run found the outputs of a `cached` step, if they were not in place."""
    lineage: list[str] = []

    @property
    def label(self) -> str:
        """The status as a person is shown it."""
        if self.restored_from:
            return "pulled" if self.restored_from == "cache" else "restored"
        return "interrupted" if self.interrupted else self.status

    @property
    def succeeded(self) -> bool:
        return self.status in ("ran", "cached")


class GitState(msgspec.Struct):
    commit: str | None
    dirty: bool


class RunResult(msgspec.Struct, kw_only=True):
    version: int = VERSION
    ok: bool
    steps: list[StepResult]
    name: str
    recipe: str
    out: str
    started: str
    git: GitState | None = None
    interrupted: bool = False


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def save(path: Path, record: object) -> None:
    with replacing(path) as partial:
        partial.write_bytes(to_json(record))


def load(path: Path, kind: type[T]) -> T | None:
    """None if the record is missing or damaged: either way, the work can be done again."""
    try:
        known = STEP_VERSION if kind is StepRecord else VERSION
        return decode_versioned(path, path.read_bytes(), kind, known)
    except (FileNotFoundError, NotADirectoryError, UnicodeError, msgspec.DecodeError):
        return None
