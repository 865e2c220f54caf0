"""Comparing a GGUF file of 4 GB with its checkpoint, against a plain script on `gguf` and numpy.

Usage: python benchmarks/gguf_comparison.py [--gigabytes 4] [--folder WHERE_THERE_IS_ROOM]

The checkpoint is sharded, in bf16. Both sides read from the page cache, on one thread.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf_files import PROGRAM, finish, size_and_folder

MATRIX = (6144, 2048)
PER_SHARD = 100
# It is spared the search for sources, the checks of single rows, and a tokenizer in the header.
PLAIN = """
import json, pathlib, sys, gguf, numpy
sources, names = {}, gguf.TensorNameMap(gguf.MODEL_ARCH.QWEN3, 1000)
for path in pathlib.Path(sys.argv[2]).glob("*.safetensors"):
    data = numpy.memmap(path, mode="r")
    start = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(bytes(data[8:start])).items():
        first, end = entry["data_offsets"]
        sources[names.get_name(name, [".weight"])] = data[start + first : start + end]
for tensor in gguf.GGUFReader(sys.argv[1]).tensors:
    found = gguf.dequantize(tensor.data, tensor.tensor_type).ravel()
    wanted = (sources[tensor.name].view("<u2").astype("<u4") << 16).view("<f4")
    assert numpy.linalg.norm(found - wanted) < 0.01 * numpy.linalg.norm(wanted)
"""


def write_model(folder, gigabytes, type):
    """A sharded checkpoint in bf16, and its conversion."""
    values = np.random.default_rng(0).standard_normal(MATRIX, np.float32) / 50
    source = gguf.quantize(values, Type.BF16)
    matrix = gguf.quantize(gguf.dequantize(source, Type.BF16), type)
    layers = range(round(gigabytes * 1e9 / matrix.nbytes))
    writer, index = gguf.GGUFWriter(folder / "model.gguf", "qwen3"), {}
    for layer in layers:
        writer.add_tensor(f"blk.{layer}.ffn_up.weight", matrix, raw_dtype=type)
        index[f"model.layers.{layer}.mlp.up_proj.weight"] = f"{layer // PER_SHARD}.safetensors"
    finish(writer)

    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    for shard in set(index.values()):
        names, size = [name for name in index if index[name] == shard], source.nbytes
        entries = {
            name: {"dtype": "BF16", "shape": MATRIX, "data_offsets": [i * size, (i + 1) * size]}
            for i, name in enumerate(names)
        }
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        with (folder / shard).open("wb") as file:
            file.writelines([len(header).to_bytes(8, "little"), header, *[source] * len(names)])
    os.sync()


def measure(*command):
    """Seconds by the clock, seconds of CPU, and the peak resident megabytes."""
    # Through a small process, since a child inherits the peak memory of the one that forks it.
    code = "import resource, subprocess, sys; subprocess.check_output(sys.argv[1:]); "
    code += "print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])"
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-S", "-c", code, *command])
    user, system, kilobytes = map(float, printed.split())
    return time.perf_counter() - start, user + system, kilobytes / 1000


def main():
    args = size_and_folder(__doc__)
    print("| Type | `voxrecipe-check` | Its CPU | Its memory | Script | Its CPU | Ratio | By CPU |")
    print("|---" * 8 + "|")
    for type in (Type.F16, Type.Q8_0):
        with tempfile.TemporaryDirectory(dir=args.folder) as name:
            write_model(folder := Path(name), args.gigabytes, type)
            model = folder / "model.gguf"
            runs = [measure(PROGRAM, model, "--checkpoint", folder, "--complete") for _ in range(3)]
            wall, cpu, memory = np.median(runs, axis=0)
            their_wall, their_cpu, _ = measure(sys.executable, "-c", PLAIN, model, folder)
        print(
            f"| {type.name} | {wall:.1f} s | {cpu:.1f} s | {memory:.0f} MB | {their_wall:.1f} s "
            f"| {their_cpu:.1f} s | {their_wall / wall:.1f}x | {their_cpu / cpu:.1f}x |"
        )


if __name__ == "__main__":
    main()
