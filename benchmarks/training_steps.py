"""What the benchmarks of a training step share. Import it first: it limits the threads."""

import json
import os
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import torch

from voxrecipe.runner import run_recipe


def add_options(parser):
    """Parses the command line, with the options that all of these benchmarks take."""
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--compile", action="store_true", help="also time `compile: true`")
    parser.add_argument("--warmup", type=int, default=2, help="steps that are not counted")
    parser.add_argument("--steps", type=int, default=10, help="a multiple of --warmup")
    parser.add_argument("--table", type=Path, help="add the result to this Markdown file")
    return parser.parse_args()


def precision_of(device):
    if device == "cpu":
        return "fp32"
    return "bf16" if torch.cuda.get_device_capability()[0] >= 8 else "fp16"


def time_run(params, args, folder):
    """Seconds a step after the warm-up, and the checkpoint's folder."""
    folder.mkdir()
    common = {"max_steps": args.steps, "log_every": args.warmup, "held_out": 0, "processes": 1}
    common |= {"device": args.device, "precision": precision_of(args.device), "timeout": "1h"}
    step = {"id": "train", "op": "train-ddp", "with": common | params}
    (folder / "recipe.yaml").write_text(json.dumps({"version": 1, "name": "b", "steps": [step]}))
    if not run_recipe(folder / "recipe.yaml", out=folder / "out").ok:
        raise SystemExit("the training failed")
    if "without compiling" in (folder / "out/summary.md").read_text():
        raise SystemExit("compiling failed")
    lines = (folder / "out/train/work/training/metrics.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if row["kind"] == "train"]
    seconds = [row["seconds_per_step"] for row in rows if row["step"] > args.warmup]
    return sum(seconds) / len(seconds), folder / "out/train/checkpoint"


def time_ours(params, args, folder):
    """Seconds a step for each way of running, and a checkpoint."""
    seconds = {}
    for compile in [False, True][: 1 + args.compile]:
        label = "compiled" if compile else "voxrecipe"
        seconds[label], checkpoint = time_run(params | {"compile": compile}, args, folder / label)
    return seconds, checkpoint


def report(model, peer_name, peer, ours, args):
    rows = [f"| {model} | {peer_name} | {peer:.3f} | 1.00x |"]
    rows += [f"| {model} | {name} | {own:.3f} | {peer / own:.2f}x |" for name, own in ours.items()]
    header = ["| Model | Loop | Seconds a step | Speed |", "|---|---|---|---|"]
    print(*header, *rows, sep="\n")
    if args.table:
        earlier = args.table.read_text().splitlines() if args.table.exists() else header
        args.table.write_text("\n".join([*earlier, *rows, ""]))
