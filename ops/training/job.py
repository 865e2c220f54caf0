"""What the runner's process hands to the agents and ranks, and what they tell it in return."""

import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec

from voxrecipe.ops.training.packing import PackedPlan, load_plan, save_plan
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.plan import TrainingPlan
from voxrecipe.runner.api import Metric, writing

NODE_VARIABLE = "VOXRECIPE_NODE"
"""Tells apart the machines that share one job folder."""


@dataclass(frozen=True)
class RunFolder:
    """The lasting files of one training."""

    root: Path

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def start(self) -> Path:
        """When tuning, the model before the first step."""
        return self.root / "start"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.jsonl"

    @property
    def tensorboard(self) -> Path:
        return self.root / "tensorboard"

    @property
    def sections(self) -> Path:
        return self.root / "sections.json"

    @property
    def logs(self) -> Path:
        return self.root / "logs"


class Started(msgspec.Struct, tag=True):
    step: int
    last_step: int
    description: str


class Advanced(msgspec.Struct, tag=True):
    step: int
    loss: float | None
    """As in the last line of `metrics.jsonl`."""


class Working(msgspec.Struct, tag=True):
    """Progress in anything but the steps."""

    title: str
    done: int
    total: int


class Evaluated(msgspec.Struct, tag=True):
    description: str


class Said(msgspec.Struct, tag=True):
    message: str


class Warned(msgspec.Struct, tag=True):
    message: str


class Fault(msgspec.Struct, tag=True):
    message: str
    final: bool
    """Whether the agent has given up, rather than restarted the ranks."""


class Stopped(msgspec.Struct, tag=True):
    """A signal ended the training, and this step is saved."""

    step: int


class Published(msgspec.Struct, tag=True):
    step: int
    metrics: dict[str, Metric]
    description: str
    best_by: str
    lineage: list[str]
    overrides: list[str]


Event = Started | Advanced | Working | Evaluated | Said | Warned | Fault | Stopped | Published


@dataclass(frozen=True, kw_only=True)
class Job:
    params: TrainingParams
    task: str
    identity: dict[str, object]
    conditions: dict[str, object]
    folder: Path
    """Lasts for one launch. Under Slurm it is on the shared file system."""
    run: RunFolder
    output: Path
    best_output: Path
    is_tuning: bool = False
    """Whether the weights start trained, and so may be the best before the first step."""

    def save(self, plan: TrainingPlan) -> None:
        """The plan has its own file, since an agent has no use for a million examples."""
        with writing(self.folder):
            (self.folder / "job.pickle").write_bytes(pickle.dumps(self))
            save_plan(plan, self.folder / "plan")

    @staticmethod
    def load(folder: Path) -> "Job":
        return cast(Job, pickle.loads((folder / "job.pickle").read_bytes()))

    def load_plan(self) -> PackedPlan:
        """Its `held_out` has only the examples to evaluate on."""
        return load_plan(self.folder / "plan")

    def tell(self, event: Event) -> None:
        # A file for each machine: appends from several would collide on NFS.
        path = self.folder / f"events-{os.environ[NODE_VARIABLE]}.jsonl"
        with writing(path), path.open("ab") as file:
            file.write(msgspec.json.encode(event) + b"\n")


class Inbox:
    """Follows a job's events as they are written."""

    def __init__(self, job: Job) -> None:
        self._folder = job.folder
        self._offsets: dict[Path, int] = {}
        self._decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)

    def read(self) -> Iterator[Event]:
        for path in sorted(self._folder.glob("events-*.jsonl")):
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                while (line := file.readline()).endswith(b"\n"):
                    self._offsets[path] = file.tell()
                    yield self._decoder.decode(line)
