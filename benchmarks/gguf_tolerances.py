"""How near ggml's own quantisers come to the tolerances of `verify`, and whether a wrong row shows.

Usage: python benchmarks/gguf_tolerances.py LIBGGML_BASE CHECKPOINT.safetensors

LIBGGML_BASE is a libggml-base.so, as in conda-forge's llama.cpp. The checkpoint is in f32, with
rows that divide by 256, as GPT-2's are.

Rows of 12 matrices are quantised, half of them with a random importance matrix, and must be proved.
Then one row of each is replaced by its neighbour.
"""

import ctypes
import sys
import tempfile
from ctypes import c_bool, c_int, c_int64, c_void_p
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf_files import finish
from safetensors.numpy import load_file, save_file

from voxrecipe.cpp_check import verify

ROWS, MATRICES = 32, 12
# These two only hold activations, and ggml cannot quantise weights to them.
TYPES = [t for t in Type if gguf.GGML_QUANT_SIZES[t][0] > 1 and t not in (Type.Q8_1, Type.Q8_K)]


def quantise(ggml, values, type, importance):
    rows, width = values.shape
    blocks = np.zeros(gguf.quant_shape_to_byte_shape(values.shape, type), np.uint8)
    weights = importance.ctypes.data if importance is not None else None
    ggml.ggml_quantize_chunk(type, values.ctypes.data, blocks.ctypes.data, 0, rows, width, weights)
    return blocks


def check(folder, tensors, type):
    writer = gguf.GGUFWriter(folder / "model.gguf", "sample")
    for name, blocks in tensors.items():
        writer.add_tensor(name, blocks, raw_dtype=type)
    finish(writer)
    return verify(folder / "model.gguf", checkpoint=folder).tensors


def main(library, checkpoint):
    ggml, rng = ctypes.CDLL(library), np.random.default_rng(0)
    ggml.ggml_quantize_chunk.argtypes = [c_int, c_void_p, c_void_p, *[c_int64] * 3, c_void_p]
    ggml.ggml_quantize_requires_imatrix.restype = c_bool
    matrices = [each for each in load_file(checkpoint).values() if each.ndim == 2]
    chosen = (matrices[i] for i in rng.permutation(len(matrices))[:MATRICES])
    samples = {f"m{i}": rng.choice(each, ROWS, replace=False) for i, each in enumerate(chosen)}

    print("| Type | Median error | Worst error / tolerance | Proved | Wrong row found |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as name:
        save_file(samples, (folder := Path(name)) / "model.safetensors")
        for type in TYPES:
            tensors = {}
            for i, (key, values) in enumerate(samples.items()):
                weighted = i % 2 or ggml.ggml_quantize_requires_imatrix(type)
                importance = np.float32(rng.lognormal(0, 1.5, values.shape[1]))
                tensors[key] = quantise(ggml, values, type, importance if weighted else None)
            right = check(folder, tensors, type)
            for blocks in tensors.values():
                blocks[5] = blocks[6]
            wrong = check(folder, tensors, type)
            print(
                f"| {type.name} | {np.median([each.error for each in right]):.3f} "
                f"| {max(each.error / each.tolerance for each in right):.2f} "
                f"| {sum(each.proved for each in right)} | {sum(not e.proved for e in wrong)} |"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
