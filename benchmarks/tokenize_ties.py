"""Where the published Mimi's tokens differ from transformers', and how nearly the codes tie there.

Usage: python benchmarks/tokenize_ties.py SPEECH_FOLDER [--device cuda:0]

transformers runs on the CPU. To see another kind of CPU on an x86 machine with AVX-512, set
ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 ATEN_CPU_CAPABILITY=avx2.

Tiles, batches and each kind of CPU or GPU add up in another order than one plain pass does, which
changes a vector's last bits. Where two codes are almost equally near it, the other can win. The
frame's later codebooks can then change too, and no other frame does.
"""

import argparse
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from transformers import MimiModel

from tests.ops.speech_codecs.ties import TIE, gaps, plain_pass
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.models.torch_settings import exact_float32
from voxrecipe.ops.speech_codecs.batching import Buckets
from voxrecipe.ops.speech_codecs.codec import load_codec
from voxrecipe.ops.speech_codecs.description import describe, locate_tokenizer

MODEL = "kyutai/mimi"


def alone(codec, clips):
    return [codec.encode([clip]) for clip in clips]


def in_batches(codec, clips):
    buckets, tokens = Buckets(codec.info.frame_size), [None] * len(clips)
    full = [
        buckets.add(clip, codec.frames_in_batch(len(clip)), partial(tokens.__setitem__, number))
        for number, clip in enumerate(clips)
    ]
    for rows, frames, members in [*filter(None, full), *buckets.take_rest()]:
        # Silent rows cost a CPU as much as speech does.
        rows = len(members) if codec.model.device.type == "cpu" else rows
        found = codec.encode_batch([clip for clip, _ in members], rows, frames)
        for (_, deliver), each in zip(members, found, strict=True):
            deliver(each)
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder with WAV files of up to 30 s")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.set_num_threads(1)
    folder = locate_tokenizer(MODEL, None)
    codec = load_codec(describe(MODEL, folder), folder, args.device)
    clips = [audio.load(file, 24000) for file in sorted(args.speech.rglob("*.wav"))]
    results, seconds = {}, {}
    with exact_float32:
        for method in (alone, in_batches):
            method(codec, clips[:1])
            start = time.perf_counter()
            results[method] = method(codec, clips)
            seconds[method] = time.perf_counter() - start

    model, counts, found = MimiModel.from_pretrained(folder), Counter(), defaultdict(list)
    for number, clip in enumerate(clips):
        expected, distances = plain_pass(model, clip)
        nearest, second = distances.topk(2, largest=False).values.unbind(-1)
        counts["ties"] += int((second - nearest < TIE * nearest).sum())
        counts["all"] += expected.numel()
        for method, tokens in results.items():
            counts[method] += int((tokens[number] != expected).sum())
            found[method] += gaps(tokens[number], expected, distances).tolist()

    print(f"{counts['all']:,} tokens, {counts['ties']} of them with a second code within {TIE:g}")
    print(f"| on {args.device} | seconds | tokens that differ | in frames | widest gap |")
    print("|---|---|---|---|---|")
    for method, each in found.items():
        cells = f"{seconds[method]:.1f} | {counts[method]} | {len(each)}"
        print(f"| {method.__name__} | {cells} | {max(each, default=0):.1e} |")
    return int(any(gap >= TIE for each in found.values() for gap in each))


if __name__ == "__main__":
    sys.exit(main())
