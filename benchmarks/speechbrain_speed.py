"""SpeechBrain's ECAPA-TDNN from samples: its own code, our C++ and ONNX Runtime.

Usage: python benchmarks/speechbrain_speed.py SPEECH_FOLDER

It has its published size and random weights, and embeds 10 s of speech. The engines take turns.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import voxrecipe.ops  # noqa: F401 - it turns off ONNX Runtime's telemetry.

# isort: split
import numpy as np
import torch
from encoder_files import export_all
from encoder_speed import median_milliseconds

from tests.ops.families.speaker_encoder.published import speechbrain
from voxrecipe.cpp_check import build_info
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.speaker_encoder.clips import clips_in
from voxrecipe.ops.families.speaker_encoder.exported import open_encoder

SAMPLES = 10 * 16000
ENGINES = {"onnx": "ONNX Runtime f32", "f32": "ggml f32", "f16": "ggml f16", "q8_0": "ours q8_0"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", help="a folder of audio")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(build_info(), "torch", torch.__version__)
    clips = [audio.load(path, 16000) for path in clips_in(args.speech)[:10]]
    samples = np.resize(np.concatenate(clips), SAMPLES)

    with tempfile.TemporaryDirectory() as name:
        theirs = speechbrain(Path(name, "model"), channels=1024)
        files = export_all(theirs.folder, Path(name), onnx={"format": "onnx"})
        expected = theirs.embed(samples)
        for threads in args.threads:
            torch.set_num_threads(threads)
            calls = {"SpeechBrain f32": partial(theirs.embed, samples)}
            for id, engine in ENGINES.items():
                calls[engine] = partial(open_encoder(files[id], threads).embed, samples)
            # On one thread, CPU time leaves out the turns of other programs.
            clock = time.process_time if threads == 1 else time.perf_counter
            times = median_milliseconds(calls, args.rounds, clock=clock)
            print(f"\n| {threads} thread(s) | ms | speed | relative L2 |\n|---|---|---|---|")
            for engine, ms in times.items():
                error = np.linalg.norm(calls[engine]() - expected) / np.linalg.norm(expected)
                print(
                    f"| {engine} | {ms:.0f} | {times['SpeechBrain f32'] / ms:.2f}x | {error:.1e} |"
                )


if __name__ == "__main__":
    main()
