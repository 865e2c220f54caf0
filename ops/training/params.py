"""The training parameters that all families share."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import Meta

from voxrecipe.ops.corpus import Corpus, CorpusParams, OnError
from voxrecipe.ops.corpus.params import (
    Columns,
    Encoding,
    LayoutChoice,
    MicrophoneChoice,
    SpeakerPattern,
    SplitChoice,
)
from voxrecipe.ops.kinds import DATASET
from voxrecipe.ops.optim.settings import OptimizerChoice, settings_of
from voxrecipe.runner.api import (
    NonNegativeInt,
    Params,
    PositiveFloat,
    PositiveInt,
    Problem,
    location,
    missing_extra,
    param,
    source,
)

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
Duration = PositiveFloat | Annotated[str, Meta(pattern=r"^\d+(\.\d+)? ?[smhd]$")]
# These end up in a batch script, where a line break would start a command.
_Word = Annotated[str, Meta(pattern=r"^\S+$")]

# A family redeclares one of these to give it another default.
BatchSize = Annotated[PositiveInt, param("Examples for each process in one forward pass.")]
Optimizer = Annotated[OptimizerChoice, param("The optimizer's name, or its `name` and settings.")]
LearningRate = Annotated[
    PositiveFloat | None,
    param(
        "The peak learning rate. If null, the optimizer's own, or 3% of it for a token model, "
        "and for Qwen3-TTS 10% with `lora` and 1% without."
    ),
]
Schedule = Annotated[
    Literal["constant", "cosine", "linear", "exponential"],
    param("How the learning rate falls: to zero by the end, or by `lr_decay` each epoch."),
]
MaxDuration = Annotated[
    PositiveFloat,
    param("The longest clip, in seconds. A longer one is a bad clip, and needs `segment`."),
]
MaxGradNorm = Annotated[PositiveFloat, param("Gradients are clipped to this norm.")]


def seconds(duration: float | str) -> float:
    if isinstance(duration, str):
        return float(duration[:-1]) * _SECONDS[duration[-1]]
    return duration


class SlurmParams(Params, kw_only=True, frozen=True):
    partition: Annotated[_Word | None, param("As for `sbatch`.")] = None
    account: Annotated[_Word | None, param("As for `sbatch`.")] = None
    qos: Annotated[_Word | None, param("As for `sbatch`.")] = None
    constraint: Annotated[_Word | None, param("As for `sbatch`.")] = None
    time: Annotated[
        Duration, param("The job's time limit. Shortly before it, the job saves and is requeued.")
    ] = "4h"
    gpus_per_node: Annotated[PositiveInt | None, param("GPUs to ask for on each node.")] = None
    cpus_per_node: Annotated[PositiveInt | None, param("Cores to ask for on each node.")] = None
    memory_gb: Annotated[PositiveInt | None, param("Memory to ask for on each node.")] = None


class LoraParams(Params, kw_only=True, frozen=True):
    rank: Annotated[PositiveInt, param("The rank of each adapter.")] = 16
    alpha: Annotated[
        PositiveInt | None, param("Adapters are scaled by `alpha / rank`. If null, twice `rank`.")
    ] = None


Lora = Annotated[
    bool | LoraParams,
    param(
        "Train low-rank adapters on a frozen model, with gradient checkpointing. They are "
        "merged into the outputs.",
        added=True,
    ),
]


def lora_of(choice: bool | LoraParams) -> LoraParams | None:
    return LoraParams() if choice is True else choice or None


TrackerName = Literal["mlflow", "wandb"]


class TrackerParams(Params, kw_only=True, frozen=True):
    name: Annotated[TrackerName, param("MLflow, or Weights & Biases. Each needs its extra.")]
    project: Annotated[str, param("The MLflow experiment or the W&B project.")] = "voxrecipe"
    run_name: Annotated[str | None, param("The run's name there. If null, the step's id.")] = None
    timeout: Annotated[
        Duration, param("How long to wait for the tracker once the training has ended.")
    ] = "1m"


class LoopParams(Params, kw_only=True, frozen=True):
    """The parameters whose default is the same for every family."""

    reference_title: ClassVar[str] = "Training parameters"

    max_steps: Annotated[
        PositiveInt | None, param("Stop after this many optimizer steps. Raise it to continue.")
    ] = None
    epochs: Annotated[
        PositiveInt | None, param("Stop after this many passes, unless `max_steps` comes first.")
    ] = None
    accumulate: Annotated[PositiveInt, param("Batches whose gradients make one step.")] = 1
    lr_decay: Annotated[
        float, Meta(gt=0, le=1), param("The exponential schedule's factor for each epoch.")
    ] = 0.999875
    warmup_steps: Annotated[NonNegativeInt, param("Steps over which the rate rises from 0.")] = 0
    seed: Annotated[NonNegativeInt, param("Decides initial weights, order, crops and noise.")] = 0

    held_out: Annotated[
        float, Meta(ge=0, lt=1), param("The share of clips kept for evaluation, chosen by id.")
    ] = 0.1
    best_by: Annotated[
        str | None,
        param("The evaluation metric that picks the output `best`. If null, the held-out loss."),
    ] = None
    eval_every: Annotated[PositiveInt, param("Steps between evaluations.")] = 1000
    eval_batch_size: Annotated[PositiveInt, param("Examples in an evaluation batch.")] = 8
    eval_examples: Annotated[
        PositiveInt | None,
        param("The most held-out examples to evaluate on, always the same ones. If null, all."),
    ] = 2000
    log_every: Annotated[
        PositiveInt, param("Steps between lines of metrics.", affects_result=False)
    ] = 50
    tracker: Annotated[
        TrackerName | TrackerParams | None,
        param("Also log to this tracker: its name, or `name` and settings.", affects_result=False),
    ] = None
    checkpoint_every: Annotated[
        PositiveInt, param("Steps between checkpoints to resume from.", affects_result=False)
    ] = 1000
    keep_checkpoints: Annotated[
        PositiveInt,
        param("How many of the newest checkpoints to keep, beside the best.", affects_result=False),
    ] = 3
    resume_from: Annotated[
        str | None,
        location(
            "A copy of an earlier run's folder, which may be read-only.", affects_result=False
        ),
    ] = None
    max_time: Annotated[
        Duration | None,
        param(
            "Save, publish and stop after this long, in seconds or like `90m` or `11.5h`. "
            "The next run continues.",
            affects_result=False,
        ),
    ] = None

    device: Annotated[
        Literal["auto", "cpu", "cuda"], param("`auto` takes CUDA where a GPU works.")
    ] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "bf16"],
        param("`auto` is fp32 on a CPU, bf16 from compute capability 8, and fp16 below it."),
    ] = "auto"
    compile: Annotated[
        bool, param("Compile the model with `torch.compile`, and on a GPU use CUDA graphs.")
    ] = False
    processes: Annotated[
        PositiveInt | None,
        param("Ranks on each machine. If null, one for each GPU that works, else one."),
    ] = None
    workers: Annotated[
        PositiveInt | None,
        param(
            "Threads that load batches ahead, in each rank. If null, by the rank's share of cores.",
            affects_result=False,
        ),
    ] = None
    nodes: Annotated[PositiveInt, param("Machines that train together.")] = 1
    rendezvous: Annotated[
        Annotated[str, Meta(pattern=r"^\S+:\d{1,5}$")] | None,
        param(
            "`address:port` on one of the machines, that the others connect to.",
            affects_result=False,
        ),
    ] = None
    slurm: Annotated[
        SlurmParams | None, param("Train in a Slurm job, and wait for it.", affects_result=False)
    ] = None
    max_restarts: Annotated[
        NonNegativeInt, param("How often to restart ranks that die or hang.", affects_result=False)
    ] = 2
    timeout: Annotated[
        Duration,
        param("How long to wait for a rank to progress, or a node to join.", affects_result=False),
    ] = "10m"

    @property
    def tracker_params(self) -> TrackerParams | None:
        return TrackerParams(name=self.tracker) if isinstance(self.tracker, str) else self.tracker

    def problems(self) -> Iterator[Problem]:
        """For `Op.check`. A family adds its own."""
        if self.max_steps is None and self.epochs is None:
            yield Problem("give max_steps or epochs, to say how long to train")
        for name in ("max_time", "timeout"):
            if getattr(self, name) is not None and not seconds(getattr(self, name)):
                yield Problem("must be longer than zero", name)
        if self.resume_from and not Path(self.resume_from).is_dir():
            yield Problem(f"{self.resume_from} is not a folder", "resume_from")
        if tracker := self.tracker_params:
            yield from missing_extra(tracker.name, tracker.name, "tracker")
            if not seconds(tracker.timeout):
                yield Problem("its timeout must be longer than zero", "tracker")
        if self.slurm:
            yield from missing_extra("submitit", "slurm", "slurm")
            if self.rendezvous:
                yield Problem("Slurm chooses the nodes, so leave this out", "rendezvous")
        elif self.nodes > 1 and not self.rendezvous:
            yield Problem("several nodes need `rendezvous: address:port`, or `slurm`", "nodes")
        if self.rendezvous and not 0 < int(self.rendezvous.rpartition(":")[2]) < 2**16:
            yield Problem("the port must be between 1 and 65535", "rendezvous")


class TrainingParams(LoopParams, kw_only=True, frozen=True, tag_field="task"):
    """A family subclasses this, with its name as the `tag`, and adds `data` and its own."""

    batch_size: BatchSize = 16
    optimizer: Optimizer = "adamw"
    lr: LearningRate = None
    schedule: Schedule = "constant"
    max_grad_norm: MaxGradNorm = 1.0

    @property
    def peak_lr(self) -> float:
        return self.lr or settings_of(self.optimizer).default_lr

    def named_files(self) -> Iterable[str]:
        """For `Op.reads`: the files that the inputs name but do not contain."""
        return ()

    def values(self, *names: str) -> dict[str, object]:
        """The named parameters as JSON values, to store and to compare."""
        return {name: msgspec.to_builtins(getattr(self, name)) for name in names}


class AudioTaskParams(TrainingParams, kw_only=True, frozen=True):
    """For the families that train on audio."""

    data: Annotated[str, source("The speech to train on: a dataset, or any corpus.", DATASET)]
    layout: LayoutChoice = None
    encoding: Encoding = "utf-8"
    speaker_pattern: SpeakerPattern = None
    columns: Columns = msgspec.field(default_factory=dict)
    microphone: MicrophoneChoice = "mic1"
    split: SplitChoice = None
    on_error: OnError = "fail"

    def read_data(self) -> Corpus:
        return self._corpus_params().read_corpus(self.data)

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from self._corpus_params().corpus_problems()

    def named_files(self) -> Iterable[str]:
        return self._corpus_params().files_named_by(self.data)

    def _corpus_params(self) -> CorpusParams:
        return msgspec.convert(self, CorpusParams, from_attributes=True)
