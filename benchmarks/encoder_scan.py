"""Checking a port's file of 4 GB, against the same scan through the `gguf` package.

Usage: python benchmarks/encoder_scan.py [--gigabytes 4] [--folder WHERE_THERE_IS_ROOM]

The file has a tokenizer of 151,936 entries, and is read from the page cache.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
from encoder_files import random_encoder
from gguf import GGMLQuantizationType as Type
from gguf_files import PROGRAM, finish, size_and_folder

from voxrecipe.ops.families.speaker_encoder import spk_enc
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig

VOCABULARY = 151_936
MATRIX = (6144, 2048)
# Prints its own time, so that neither Python's start nor the header counts against the package.
WITH_GGUF = """
import sys, time, gguf, numpy
tensors = gguf.GGUFReader(sys.argv[1]).tensors
start = time.perf_counter()
for tensor in tensors:
    values = tensor.data
    if values.dtype.kind != "f":
        values = gguf.dequantize(values, tensor.tensor_type)
    assert numpy.isfinite(values).all() and values.any()
print(time.perf_counter() - start)
"""
PEAK_MEMORY = """
import sys
from voxrecipe.cpp_check import verify
assert verify(sys.argv[1], encoder_only=len(sys.argv) > 2).ok
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def write_port_file(path, gigabytes, type):
    """A full-size encoder in the layout spk_enc, a tokenizer of Qwen's size, and a talker."""
    writer, config = gguf.GGUFWriter(path, spk_enc.ARCHITECTURE), EcapaConfig()
    spk_enc.describe_model(writer, config)
    writer.add_token_list([f"token{index}" for index in range(VOCABULARY)])
    writer.add_token_merges([f"to ken{index}" for index in range(VOCABULARY)])
    writer.add_token_types([1] * VOCABULARY)
    matrix = gguf.quantize(np.random.default_rng(0).standard_normal(MATRIX, np.float32), type)
    for index in range(round(gigabytes * 1e9 / matrix.nbytes)):
        writer.add_tensor(f"talker.{index}.weight", matrix, raw_dtype=type)
    for name, tensor in random_encoder(config).state_dict().items():
        stored = tensor.half() if tensor.ndim > 1 else tensor
        writer.add_tensor(spk_enc.tensor_name(name), stored.numpy())
    finish(writer)


def median_seconds(*command):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def printed_by(code, *arguments):
    return float(subprocess.check_output([sys.executable, "-c", code, *arguments]))


def main():
    args = size_and_folder(__doc__)
    print(
        "| talker | encoder only | whole file | `gguf`, scan alone | ratio |\n|---|---|---|---|---|"
    )
    for type in (Type.F16, Type.Q8_0):
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            write_port_file(path := Path(folder) / "talker.gguf", args.gigabytes, type)
            encoder = median_seconds(PROGRAM, "--encoder-only", path)
            whole, theirs = median_seconds(PROGRAM, path), printed_by(WITH_GGUF, path)
            peaks = [printed_by(PEAK_MEMORY, path, *more) / 1000 for more in (["encoder"], [])]
        print(
            f"| {type.name} | {encoder:.2f} s, {peaks[0]:.0f} MB "
            f"| {whole:.2f} s, {peaks[1]:.0f} MB | {theirs:.1f} s | {theirs / whole:.1f}x |"
        )


if __name__ == "__main__":
    main()
