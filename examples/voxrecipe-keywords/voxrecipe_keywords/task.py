"""Trains the classifier. Each clip's transcript is its keyword."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from voxrecipe.ops.checkpoint import WEIGHTS_FILE, CheckpointInfo, read_info, write_info
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.training.clips import Rejects, content_of, measure
from voxrecipe.ops.training.plan import Example, TrainingPlan, split
from voxrecipe.ops.training.task import Batch, Part, Task
from voxrecipe.runner.api import Step, UserError
from voxrecipe_keywords import KeywordParams

RATE, FFT_SIZE = 8000, 256


class Word(Example, frozen=True, kw_only=True):
    audio: str
    label: int


@dataclass(frozen=True)
class Setup:
    words: list[str]
    channels: int
    start: Path | None


def prepare(params: KeywordParams, checkpoint: str | None, step: Step) -> TrainingPlan:
    """Runs once, before any rank starts, so this is the place to refuse bad data."""
    corpus = params.read_data()
    setup = Setup(sorted({clip.text for clip in corpus.clips if clip.text}), params.channels, None)
    if checkpoint:
        if not (info := read_info(Path(checkpoint))):
            raise UserError(f"{checkpoint}: give the checkpoint folder of a keywords training.")
        setup = Setup(info.extras["words"], info.model["channels"], Path(checkpoint))

    rejects, examples = Rejects(corpus), []
    for clip in (recording.clip for recording in measure(corpus.clips, rejects, step)):
        if clip.text and clip.text in setup.words:
            id, label = f"{clip.id}|{clip.text}", setup.words.index(clip.text)
            examples.append(Word(id=id, length=RATE, audio=clip.audio, label=label))
        else:
            rejects.add(clip, "its transcript is not one of the keywords")
    rejects.report(step, "Unusable clips", params.on_error)
    if len(setup.words) < 2:
        raise UserError(f"{corpus.root}: a classifier needs clips of at least two keywords.")

    train, held_out = split(examples, params.held_out, key=lambda word: word.id)
    start = setup.start and content_of([str(setup.start / WEIGHTS_FILE)], step)
    return TrainingPlan(
        task=f"{__name__}:KeywordTask",
        setup=setup,
        train=train,
        held_out=held_out,
        identity={"words": setup.words, "channels": setup.channels, "checkpoint": start},
        content=content_of((word.audio for word in examples), step),
        metrics={"chance": 1 / len(setup.words), "held_out_clips": len(held_out)},
    )


class KeywordTask(Task):
    """Every rank builds one."""

    def __init__(self, setup: Setup, device: torch.device) -> None:
        super().__init__(setup, device)
        self.setup = setup
        self.model = nn.Sequential(
            nn.GroupNorm(1, FFT_SIZE // 2 + 1),
            nn.Conv1d(FFT_SIZE // 2 + 1, setup.channels, 5),
            nn.ReLU(),
            nn.Conv1d(setup.channels, setup.channels, 5, dilation=2),
            nn.AdaptiveMaxPool1d(1),
            nn.Flatten(),
            nn.Linear(setup.channels, len(setup.words)),
        ).to(device)
        if setup.start:
            self.restore(setup.start)
        self.parts = {"classifier": Part(self.model, self.losses)}

    def load(self, example: Word, rng: np.random.Generator) -> tuple[Tensor, int]:
        """The log spectrum of the clip's first second."""
        samples = torch.from_numpy(audio.load(example.audio, RATE))
        second = nn.functional.pad(samples, (0, RATE))[:RATE]
        window = torch.hann_window(FFT_SIZE)
        spectrum = torch.stft(second, FFT_SIZE, FFT_SIZE // 2, window=window, return_complex=True)
        return (spectrum.abs() + 0.01).log(), example.label

    def collate(self, samples: Sequence[tuple[Tensor, int]]) -> Batch:
        spectra, labels = zip(*samples, strict=True)
        return {"spectra": torch.stack(spectra), "labels": torch.tensor(labels)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": nn.functional.cross_entropy(self.model(batch["spectra"]), batch["labels"])}

    def evaluate(self, batch: Batch) -> Mapping[str, tuple[float, float]]:
        logits, labels = self.model(batch["spectra"]), batch["labels"]
        loss = nn.functional.cross_entropy(logits, labels, reduction="sum")
        hits = (logits.argmax(dim=1) == labels).sum()
        return {"held_out_loss": (float(loss), len(labels)), "accuracy": (float(hits), len(labels))}

    def save(self, folder: Path) -> None:
        save_file(self.model.state_dict(), folder / WEIGHTS_FILE)
        model, extras = {"channels": self.setup.channels}, {"words": self.setup.words}
        write_info(folder, CheckpointInfo(task="keywords", model=model, extras=extras))

    def restore(self, folder: Path) -> None:
        self.model.load_state_dict(load_file(folder / WEIGHTS_FILE))
