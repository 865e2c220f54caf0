"""The full-size encoder on ggml against PyTorch and ONNX Runtime, and the cost of a check.

Usage: python benchmarks/encoder_speed.py SPEECH_FOLDER

The weights are random, and the clip is 10 s of speech, on one thread. The engines take turns. ONNX
Runtime is handed the mel, and the others compute it. The error is the embedding's relative L2 from
PyTorch's. ggml repacks q8_0 only for ARM and RISC-V, so on AVX2 `embed` uses a product of our own,
with ggml's arithmetic. `verify` and `trace` use ggml's.
"""

import argparse
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import voxrecipe.ops  # noqa: F401 - it turns off ONNX Runtime's telemetry.

# isort: split
import numpy as np
import onnxruntime
import torch
from encoder_files import DTYPES, export_all, random_encoder
from gguf import GGUFReader

from voxrecipe.cpp_check import Encoder, build_info
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.speaker_encoder.clips import clips_in
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
from voxrecipe.ops.families.speaker_encoder.onnx_encoder import OnnxEncoder

CONFIG = EcapaConfig()
MEMORY_PROBE = """
import sys, time, numpy, psutil
from voxrecipe.cpp_check import Encoder
encoder = Encoder(sys.argv[1])
pcm = numpy.random.default_rng(0).random(int(sys.argv[2]) * 60 * 24000, numpy.float32)
before, start = psutil.Process().memory_info().rss, time.perf_counter()
encoder.embed(pcm)
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print((int(peak.split()[1]) * 1024 - before) / 1e6, seconds)
"""


def ten_seconds(folder):
    wanted, clips = 10 * CONFIG.sample_rate, []
    for path in clips_in(folder):
        clips.append(audio.load(path, CONFIG.sample_rate))
        if sum(map(len, clips)) >= wanted:
            break
    return np.resize(np.concatenate(clips), wanted)


def median_milliseconds(calls, rounds, repeats=3, clock=time.perf_counter):
    """The contenders take turns, so that a change in the machine's load hits them all."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()  # Warms the caches, and outlasts the spinning of the last one's threads.
            for _ in range(repeats):
                start = clock()
                call()
                times[name].append(1000 * (clock() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def compare_engines(model, files, onnx_file, samples, threads, rounds):
    torch.set_num_threads(threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(onnx_file, options)
    front_end, clip = MelFrontEnd(CONFIG), torch.from_numpy(samples)[None]
    mel = front_end(clip).numpy()
    calls = {
        "PyTorch eager f32": lambda: model(front_end(clip))[0].numpy(),
        "ONNX Runtime f32, given the mel": lambda: session.run(None, {"mel": mel})[0][0],
    }
    ours = OnnxEncoder(files["onnx"], threads=threads)
    calls["ONNX Runtime f32, our export"] = partial(ours.embed, samples)
    for dtype in DTYPES:
        file = files[dtype]
        calls[f"ggml {dtype}"] = partial(Encoder(file, threads=threads).embed, samples)

    expected = calls["PyTorch eager f32"]()
    # On one thread, CPU time leaves out the turns of other programs.
    clock = time.process_time if threads == 1 else time.perf_counter
    times = median_milliseconds(calls, rounds, clock=clock)
    pytorch, onnx, *_ = times.values()
    print(f"\n| {threads} thread(s) | ms | vs PyTorch | vs ONNX Runtime | relative L2 |")
    print("|---|---|---|---|---|")
    for name, ms in times.items():
        error = np.linalg.norm(calls[name]() - expected) / np.linalg.norm(expected)
        print(f"| {name} | {ms:.1f} | {pytorch / ms:.2f}x | {onnx / ms:.2f}x | {error:.1e} |")


def compare_checkers(file, rounds):
    scripts = Path(sysconfig.get_path("scripts"))
    # gguf-dump is slow on the probe's arrays, which would flatter the ratio.
    bare = file.with_name("bare.gguf")
    keys = [key for key in GGUFReader(file).fields if key.startswith("voxrecipe.")]
    removals = [word for key in keys for word in ("--remove-metadata", key)]
    run = partial(subprocess.run, check=True, capture_output=True)
    run([scripts / "gguf-new-metadata", "--force", *removals, file, bare])

    print("\n| f16 file | voxrecipe-check, ms | gguf-dump, ms | ratio |\n|---|---|---|---|")
    for label, path in (("structure, values and a run", bare), ("and digests and probe", file)):
        programs = ("voxrecipe-check", "gguf-dump")
        calls = {name: partial(run, [scripts / name, path]) for name in programs}
        ours, theirs = median_milliseconds(calls, rounds, repeats=1).values()
        print(f"| {label} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


def measure_memory(file):
    print("\n| minutes of audio | peak MB added | MB a minute | seconds |\n|---|---|---|---|")
    for minutes in (1, 2, 5, 10):
        output = subprocess.check_output([sys.executable, "-c", MEMORY_PROBE, file, str(minutes)])
        megabytes, seconds = map(float, output.split())
        print(f"| {minutes} | {megabytes:.0f} | {megabytes / minutes:.0f} | {seconds:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", help="a folder of audio")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(build_info(), "torch", torch.__version__, "onnxruntime", onnxruntime.__version__)

    samples, model = ten_seconds(args.speech), random_encoder(CONFIG)
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        folder = Path(name)
        torch.save(model.state_dict(), folder / "encoder.pt")
        files = export_all(folder / "encoder.pt", folder, onnx={"format": "onnx"})
        mel, onnx_file = MelFrontEnd(CONFIG)(torch.from_numpy(samples)[None]), folder / "e.onnx"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(model, (mel,), onnx_file, input_names=["mel"], dynamo=False)
        for threads in args.threads:
            compare_engines(model, files, onnx_file, samples, threads, args.rounds)
        compare_checkers(files["f16"], args.rounds)
        measure_memory(files["f16"])


if __name__ == "__main__":
    main()
