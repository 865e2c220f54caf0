"""The cost of a token model's step on our loop and in transformers' Trainer, on the same batches.

Usage: python benchmarks/token_lm_step.py [--model NAME] [--dialogue] [--device cuda] [--compile]

The examples have random codes, and the lengths of LJSpeech's clips and transcripts under Mimi.
The prompt is a transcript, or with --dialogue another clip.
"""

import argparse
import statistics
import tempfile
import time
from itertools import islice, pairwise
from pathlib import Path

from training_steps import add_options, precision_of, report, time_ours  # isort: skip

import numpy as np
import torch
import transformers

from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.token_file import digest_tokens
from voxrecipe.ops.speech_codecs.token_set import TokenClip, write_token_set
from voxrecipe.ops.training.batches import Sampler
from voxrecipe.ops.training.plan import Example, TrainingPlan
from voxrecipe.ops.training.snapshots import Position

BATCH_SIZE = 4
SPEECH = TokenizerInfo(
    name="random",
    revision=None,
    family="mimi",
    sample_rate=24000,
    frame_size=1920,
    codebook_size=2048,
    num_codebooks=2,
    weights="0",
)
WORDS = ["printing", "in", "the", "only", "sense", "with", "which", "we", "are", "concerned"]


def make_clips(folder, is_dialogue, count=256):
    rng, clips = np.random.default_rng(0), []
    for number, seconds in enumerate(1.1 + 9 * rng.beta(2.1, 1.35, count)):
        codes = torch.from_numpy(rng.integers(2048, size=(2, int(12.5 * seconds))))
        torch.save(codes, path := folder / f"{number}.pt")
        text = " ".join(rng.choice(WORDS, int(3 * seconds)))
        clip = {"audio": "", "tokens": str(path), "frames": codes.shape[1], "text": text}
        if is_dialogue and number % 2:
            clip["reply_to"] = clips[-1].id
        clips.append(TokenClip(id=f"{number:03}", digest=digest_tokens(codes), **clip))
    write_token_set(folder / "tokens", SPEECH, clips)
    return clips


def spelled(clip):
    frames = torch.load(clip.tokens).T.tolist()
    return "".join(f"<|speech_{a}|><|speech_{2048 + b}|>" for a, b in frames) + "<|speech_end|>"


def sequence(clip, clips, tokenizer):
    """As docs/tokens.md spells it out."""
    prompt = f"<|user_speech|>{spelled(clips[int(clip.reply_to)])}" if clip.reply_to else clip.text
    prompt, speech = (
        tokenizer.encode(text, add_special_tokens=False)
        for text in (f"{tokenizer.bos_token or ''}{prompt}<|speech_start|>", spelled(clip))
    )
    return {"input_ids": prompt + speech, "labels": [-100] * len(prompt) + speech}


def time_trainer(clips, checkpoint, args, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    tokenizer.pad_token = tokenizer.eos_token
    learnt = clips[1::2] if args.dialogue else clips
    rows = [sequence(clip, clips, tokenizer) for clip in learnt]
    examples = [Example(id="", length=len(row["input_ids"])) for row in rows]
    plan = TrainingPlan(task="", setup=None, train=examples, held_out=[], identity={}, content="")
    steps = islice(Sampler(plan, 0, BATCH_SIZE).steps(Position()), args.steps)
    in_our_order = [rows[index] for _, indices, _ in steps for index in indices]
    times = []

    class InOrder(transformers.Trainer):
        def _get_train_sampler(self, *_):
            return range(len(in_our_order))

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            times.append(time.perf_counter())

    precision = precision_of(args.device)
    options = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH_SIZE,
        max_steps=args.steps,
        use_cpu=args.device == "cpu",
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint)
    collate = transformers.DataCollatorForSeq2Seq(tokenizer)
    InOrder(model, options, collate, in_our_order, callbacks=[Clock()]).train()
    return statistics.mean([end - start for start, end in pairwise(times)][args.warmup - 1 :])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--dialogue", action="store_true")
    args = add_options(parser)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clips = make_clips(folder, args.dialogue)
        params = {"task": "token-lm", "data": str(folder / "tokens"), "model": args.model}
        params["batch_size"] = BATCH_SIZE
        ours, checkpoint = time_ours(params, args, folder)
        peer = time_trainer(clips, checkpoint, args, folder / "peer")
    report("Token model", "transformers' Trainer", peer, ours, args)


if __name__ == "__main__":
    main()
