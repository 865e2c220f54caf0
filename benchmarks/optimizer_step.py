"""Time one optimizer step, and measure how orthogonal its updates are.

    python benchmarks/optimizer_step.py [--threads N] [--rounds N]

All contenders but AdamW orthogonalise the same matrices, and take turns within each round.

"Plain" is the same algorithm a tensor at a time, with 12 fixed iterations. Times are the median of
the rounds. The orthogonality error is the root mean square distance of an update's singular values
from 1. On low-rank gradients, the plain version's further iterations raise more of the weakest
directions, which in bf16 include the rounding noise.
"""

import argparse
import math
import statistics
import time

import torch
from transformers import Adafactor, LlamaConfig, LlamaForCausalLM

from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.ops.optim import AuroraAdafactor
from voxrecipe.ops.optim.polar import working_dtype

LR = 1e-3


def ecapa(channels, embedding_dim):
    model = EcapaTdnn(EcapaConfig.of_width(channels, embedding_dim))
    model(torch.randn(16, 128, 64)).square().mean().backward()
    return model


def transformer(width, layers):
    config = LlamaConfig(
        vocab_size=2048,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 32,
        tie_word_embeddings=True,
    )
    model, tokens = LlamaForCausalLM(config), torch.randint(2048, (8, 128))
    model(tokens, labels=tokens).loss.backward()
    return model


MODELS = {
    "ECAPA, Qwen3-TTS size": lambda: ecapa(512, 1024),
    "ECAPA, 128 channels": lambda: ecapa(128, 192),
    "transformer, 4 layers of 384": lambda: transformer(384, 4),
    "transformer, 4 layers of 64": lambda: transformer(64, 4),
}


class PlainAurora(torch.optim.Optimizer):
    """The algorithm as it is usually written: a tensor at a time, with 12 fixed iterations."""

    def __init__(self, params, dtype):
        super().__init__(params, {})
        self.dtype = dtype

    def polar(self, matrix):
        tall = matrix.shape[0] > matrix.shape[1]
        x = matrix.to(self.dtype).T if tall else matrix.to(self.dtype)
        x = x / (x.norm() + 1e-7)
        for _ in range(12):
            gram = x @ x.T
            x = 2 * x + (-1.5 * gram + 0.5 * (gram @ gram)) @ x
        return x.T if tall else x

    def balanced_polar(self, x):
        rows, columns = x.shape
        if rows == columns:
            return self.polar(x)
        scales = 1 / x.norm(dim=1, keepdim=True).clamp(min=1e-7)
        squares = self.polar(scales * x).float().square().sum(dim=1, keepdim=True)
        return self.polar(scales * (columns / rows / squares.clamp(min=1e-14)).sqrt() * x)

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            update = self.balanced_polar(self.state[weight]["momentum"].lerp_(weight.grad, 0.1))
            if not update.isfinite().all():
                raise RuntimeError("non-finite update")
            stretch = math.sqrt(max(1, weight.shape[0] / weight.shape[1]))
            weight.mul_(1 - LR * 0.01).add_(update, alpha=-LR * stretch)


def contenders(model, dtype):
    """Each contender's optimizers, over the model's own storage, and the matrices among it."""
    ours = AuroraAdafactor(model, LR, tail_fraction=0, working_dtype=dtype)
    sides = {route.name: route.is_aurora for route in ours.routing}
    matrices, rest = [], []
    for name, weight in model.named_parameters():
        view = weight.detach().flatten(1) if sides[name] else weight.detach()
        view.grad = weight.grad.view_as(view)
        (matrices if sides[name] else rest).append(view)
    adafactor = Adafactor(rest, LR / 10, relative_step=False, scale_parameter=False)
    return matrices, {
        "ours": [ours],
        "plain": [PlainAurora(matrices, dtype), adafactor],
        "torch Muon": [torch.optim.Muon(matrices, LR), torch.optim.AdamW(rest, LR, fused=True)],
        "AdamW": [torch.optim.AdamW(model.parameters(), LR, fused=True)],
    }


def timed_step(optimizers):
    start = time.perf_counter()
    for optimizer in optimizers:
        optimizer.step()
    return time.perf_counter() - start


def orthogonality_error(optimizer, matrices):
    """The root mean square distance from 1 of all the singular values of a first update."""
    optimizer.state.clear()
    for matrix in matrices:
        matrix.zero_()
    optimizer.step()
    errors = []
    for matrix in matrices:
        rows, columns = matrix.shape
        update = matrix.double() / LR / math.sqrt(max(1, rows / columns))
        gram = update.T @ update if rows > columns else update @ update.T
        errors.append(torch.linalg.eigvalsh(gram).clamp(min=0).sqrt() - 1)
    return float(torch.cat(errors).square().mean().sqrt())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], help="for ours and plain")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    dtype = getattr(torch, args.dtype) if args.dtype else working_dtype(torch.device("cpu"))
    print(f"{args.threads} threads, {dtype}, median of {args.rounds} rounds\n")

    times = ["| model | ours | plain | plain / ours | torch Muon | AdamW |", "|---" * 6 + "|"]
    errors = ["| model | gradients | ours | plain | torch Muon |", "|---" * 5 + "|"]
    for title, build in MODELS.items():
        torch.manual_seed(0)
        matrices, field = contenders(build(), dtype)
        rounds = [[timed_step(each) for each in field.values()] for _ in range(1 + args.rounds)]
        ours, plain, muon, adamw = (
            1e3 * statistics.median(t) for t in zip(*rounds[1:], strict=True)
        )
        times.append(
            f"| {title} | {ours:.1f} ms | {plain:.1f} ms | {plain / ours:.1f}x "
            f"| {muon:.1f} ms | {adamw:.1f} ms |"
        )
        for kind in ("backward pass", "Gaussian"):
            if kind == "Gaussian":
                for matrix in matrices:
                    matrix.grad.normal_()
            found = [orthogonality_error(each[0], matrices) for each in list(field.values())[:3]]
            errors.append(f"| {title} | {kind} | " + " | ".join(f"{e:.4f}" for e in found) + " |")
    print("\n".join([*times, "", "Orthogonality error:", "", *errors]))


if __name__ == "__main__":
    main()
