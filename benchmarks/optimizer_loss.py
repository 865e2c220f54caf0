"""Compare the optimizers by held-out loss, on a speaker encoder and on a token language model.

    python benchmarks/optimizer_loss.py SPEECH [--curves FILE.json]

SPEECH holds a folder of clips for each speaker. As `optimize` does, every run continues a
checkpoint, here one that AdamW trained briefly. Each optimizer gets the same search for its
learning rate on seed 0, and is then run on three other seeds, which alone are reported.

An optimizer's default rate is the lower of its best rates on the two tasks. AdamW's is 0.001, which
came within 0.02 of its best loss on both.
"""

import argparse
import copy
import json
import math
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
from voxrecipe.ops.optim.factory import build_optimizer
from voxrecipe.ops.optim.hybrid import state_bytes
from voxrecipe.ops.optim.settings import AuroraAdafactorSettings

PASTED = {"aurora_mu": 0.9, "nesterov": False}
CONTENDERS = {
    "aurora-adafactor, tail 0": AuroraAdafactorSettings(tail_fraction=0.0, **PASTED),
    "aurora-adafactor, tail 0.3": AuroraAdafactorSettings(tail_fraction=0.3, **PASTED),
    "aurora-adafactor, tail 0, Nesterov": AuroraAdafactorSettings(
        tail_fraction=0.0, aurora_mu=0.95, nesterov=True
    ),
    "adamw": "adamw",
    "adafactor": "adafactor",
    "muon": "muon",
}
RATES = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1]
SEEDS = (1, 2, 3)
STEPS, EVAL_EVERY = 200, 25
BATCH, FRAMES, UNITS = 16, 64, 256
ENCODER = EcapaConfig.of_width(64, 64)


class SpeakerModel(nn.Module):
    pretraining_steps = 600

    def __init__(self, speakers):
        super().__init__()
        self.encoder = EcapaTdnn(ENCODER)
        self.head = nn.Linear(ENCODER.embedding_dim, speakers, bias=False)

    def forward(self, mels, speakers):
        """Additive-margin softmax. The held-out loss has no margin."""
        embeddings = functional.normalize(self.encoder(mels))
        cosines = embeddings @ functional.normalize(self.head.weight).T
        if self.training:
            cosines = cosines - 0.2 * functional.one_hot(speakers, cosines.shape[1])
        return functional.cross_entropy(30 * cosines, speakers)


class TokenModel(nn.Module):
    pretraining_steps = 150

    def __init__(self, speakers):
        super().__init__()
        config = LlamaConfig(
            vocab_size=UNITS,
            hidden_size=64,
            intermediate_size=192,
            num_hidden_layers=2,
            num_attention_heads=4,
            use_cache=False,
        )
        self.model = LlamaForCausalLM(config)

    def forward(self, tokens, speakers):
        return self.model(tokens, labels=tokens).loss


@dataclass
class Run:
    steps: list[int]
    seconds: list[float]
    losses: list[float]
    state_bytes: int = 0


class Task:
    """Random crops of each clip's first four fifths, and fixed ones of the last fifth."""

    def __init__(self, model_type, clips, speakers):
        self.model_type, self.speakers = model_type, torch.tensor(speakers)
        self.clips = [clip[..., : held_out_start(clip)] for clip in clips]
        crops = [clip[..., held_out_start(clip) :][..., :FRAMES] for clip in clips]
        crops += [clip[..., -FRAMES:] for clip in clips]
        self.held_out = torch.stack(crops), self.speakers.repeat(2)
        self.checkpoint = cache(self.pretrain)

    def batch(self, random):
        picks = random.integers(len(self.clips), size=BATCH)
        clips = [self.clips[pick] for pick in picks]
        crops = [c.narrow(-1, random.integers(c.shape[-1] - FRAMES + 1), FRAMES) for c in clips]
        return torch.stack(crops), self.speakers[picks]

    def pretrain(self, seed):
        torch.manual_seed(seed)
        model = self.model_type(int(self.speakers.max()) + 1)
        self.train(model, "adamw", 1e-3, model.pretraining_steps, np.random.default_rng([seed, 0]))
        return model

    def run(self, settings, lr, seed):
        model = copy.deepcopy(self.checkpoint(seed))
        return self.train(model, settings, lr, STEPS, np.random.default_rng([seed, 1]))

    def train(self, model, settings, lr, steps, random):
        """At a constant rate, so that a curve can be read at any time, not only at its end."""
        optimizer = build_optimizer(model, settings, lr)
        run, seconds = Run([0], [0.0], [self.evaluate(model)]), 0.0
        for step in range(1, steps + 1):
            start = time.process_time()
            optimizer.zero_grad()
            model.train()(*self.batch(random)).backward()
            if not nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
                return Run([step], [seconds], [math.inf])
            optimizer.step()
            seconds += time.process_time() - start
            if step % EVAL_EVERY == 0:
                run.steps.append(step)
                run.seconds.append(seconds)
                run.losses.append(self.evaluate(model))
        run.state_bytes = state_bytes(optimizer)
        return run

    @torch.no_grad()
    def evaluate(self, model):
        return float(model.eval()(*self.held_out))


def held_out_start(clip):
    return clip.shape[-1] * 4 // 5


def read_mels(folder):
    front_end, mels, names = MelFrontEnd(ENCODER), [], []
    for clip in read_corpus(folder).clips:
        mel = front_end(torch.from_numpy(audio.load(clip.audio, ENCODER.sample_rate)))
        if mel.shape[-1] >= 5 * FRAMES:
            mels.append(mel)
            names.append(clip.speaker)
    return mels, np.unique(names, return_inverse=True)[1]


def to_units(mels):
    """Speech tokens by k-means on mel frames: no download, and many tokens from little audio."""
    frames = torch.cat([mel[:, : held_out_start(mel)].T for mel in mels])
    frames = frames[torch.randperm(len(frames), generator=torch.Generator().manual_seed(0))]
    centres = frames[:UNITS].clone()
    for _ in range(10):
        nearest = torch.cdist(frames, centres).argmin(dim=1)
        centres.scatter_reduce_(
            0, nearest[:, None].expand_as(frames), frames, "mean", include_self=False
        )
    return [torch.cdist(mel.T, centres).argmin(dim=1) for mel in mels]


def search(task, settings):
    """Walk the grid from 0.003 until a rate beats both its neighbours. Returns every score."""
    scores, best = {}, RATES.index(3e-3)
    while untried := [lr for lr in RATES[max(0, best - 1) : best + 2] if lr not in scores]:
        for lr in untried:
            scores[lr] = statistics.mean(task.run(settings, lr, seed=0).losses[-2:])
        best = RATES.index(min(scores, key=scores.get))
    return dict(sorted(scores.items()))


def compare(task):
    results = {}
    for name, settings in CONTENDERS.items():
        scores = search(task, settings)
        lr = min(scores, key=scores.get)
        runs = [task.run(settings, lr, seed) for seed in SEEDS]
        results[name] = {"search": scores, "lr": lr, "runs": runs}
        print(name, scores, [run.losses[-1] for run in runs], file=sys.stderr, flush=True)
    return results


def report(title, results):
    runs = [run for result in results.values() for run in result["runs"]]
    budget = min(run.seconds[-1] for run in runs)
    print(f"\n{title}, from a loss of {statistics.mean(run.losses[0] for run in runs):.3f}\n")
    print(
        f"| optimizer | lr | step {STEPS // 4} | step {STEPS // 2} | step {STEPS} "
        f"| after {budget:.1f} s | ms a step | state |\n" + "|---" * 8 + "|"
    )
    for name, result in results.items():
        runs, cells = result["runs"], [name, f"{result['lr']:g}"]
        for axis, at in (*(("steps", STEPS // n) for n in (4, 2, 1)), ("seconds", budget)):
            losses = [float(np.interp(at, getattr(run, axis), run.losses)) for run in runs]
            cells.append(f"{np.mean(losses):.3f} ± {np.std(losses, ddof=1):.3f}")
        cells.append(
            f"{1e3 * statistics.mean(run.seconds[-1] / run.steps[-1] for run in runs):.0f}"
        )
        print("|", " | ".join(cells), f"| {runs[0].state_bytes / 1e3:.0f} kB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--curves", type=Path, help="where to save every search and curve")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # They would charge some optimizers for the forward pass.
    mels, speakers = read_mels(args.speech)
    tasks = {
        "Speaker encoder": Task(SpeakerModel, mels, speakers),
        "Token language model": Task(TokenModel, to_units(mels), speakers),
    }
    results = {}
    for title, task in tasks.items():
        results[title] = compare(task)
        report(title, results[title])
    if args.curves:
        args.curves.write_text(json.dumps(results, default=asdict))


if __name__ == "__main__":
    main()
