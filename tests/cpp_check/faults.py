"""The kinds of broken export, and the finding that each must get."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tests.cpp_check.gguf_writer import ARCH, Tensor, Type, Value

# The check that finds these depends on whether the checkpoint or the file's record is at hand.
VALUES, SETTINGS = "values", "settings"

FIRST = "blocks.0.conv.weight"
SQUARE = "blocks.2.tdnn1.conv.weight"
BRANCH = "blocks.1.res2net_block.blocks.3.conv.weight"
MFA = "mfa.conv.weight"


@dataclass(frozen=True)
class Fault:
    check: str
    subject: str
    words: str
    apply: Callable
    """Alters the file. It may return the bytes to write in its place."""
    layer: str | None = None
    """The first to diverge, where the fault is large enough for the outputs to show it."""


def key(name):
    return f"{ARCH}.{name}"


def setting(check, name, value, words, kind=None, layer=None):
    return Fault(check, key(name), words, lambda file: file.set(name, value, kind), layer)


def tensor(check, name, edit, words, type=None, layer=None):
    return Fault(check, name, words, lambda file: file.change(name, edit, type), layer)


def entry(check, name, words, **fields):
    def apply(file):
        file.tensors[name] = replace(file.tensors[name], **fields)

    return Fault(check, name, words, apply)


def added(check, name, words):
    extra = Tensor.of(np.arange(8.0), Type.F32)
    return Fault(check, name, words, lambda file: file.tensors.update({name: extra}))


def bytes_at(offset, data, check, words):
    def apply(file):
        whole = file.to_bytes()
        return whole[:offset] + data + whole[offset + len(data) :]

    return Fault(check, "", words, apply)


def with_one(value):
    def edit(values):
        edited = values.copy()
        edited.flat[7] = value
        return edited

    return edit


def transposed(values):
    return values.transpose(1, 0, 2)


def without(prefix):
    def apply(file):
        file.tensors = {k: v for k, v in file.tensors.items() if not k.startswith(prefix)}

    return apply


def prefixed(file):
    file.tensors = {f"speaker_encoder.{name}": value for name, value in file.tensors.items()}


def repeated(file):
    return file.to_bytes().replace(b"blocks.2.tdnn2.conv.bias", b"blocks.2.tdnn1.conv.bias")


FAULTS = {
    # Every shape is kept.
    "square weight transposed": tensor(VALUES, SQUARE, transposed, "transposed", layer="blocks.2"),
    "mfa transposed": tensor(VALUES, MFA, transposed, "transposed", layer="mfa"),
    "fc transposed in memory": tensor(
        VALUES, "fc.weight", lambda w: w.T.reshape(w.shape), "transposed", layer="embedding"
    ),
    "first kernel reversed": tensor(
        VALUES, FIRST, lambda w: w[..., ::-1], "kernel reversed", layer="blocks.0"
    ),
    "branch kernel reversed": tensor(
        VALUES, BRANCH, lambda w: w[..., ::-1], "kernel reversed", layer="blocks.1"
    ),
    "channels last in memory": tensor(
        VALUES, FIRST, lambda w: w.transpose(0, 2, 1).reshape(w.shape), "[out, kernel, in]"
    ),
    "two blocks swapped": Fault(
        VALUES,
        SQUARE,
        "swapped with blocks.3.tdnn1.conv.weight",
        lambda file: file.swap("blocks.2.", "blocks.3."),
        "blocks.2",
    ),
    "two biases swapped": Fault(
        VALUES,
        "blocks.1.tdnn1.conv.bias",
        "swapped with blocks.1.tdnn2.conv.bias",
        lambda file: file.swap("blocks.1.tdnn1.conv.bias", "blocks.1.tdnn2.conv.bias"),
    ),
    "bias zeroed": tensor(VALUES, "blocks.3.tdnn2.conv.bias", np.zeros_like, "zeroed"),
    "cancelled bias zeroed": tensor(VALUES, "asp.conv.bias", np.zeros_like, "zeroed"),
    "one value changed": tensor(VALUES, MFA, with_one(0.75), ""),
    "weight scaled by 1%": tensor(VALUES, SQUARE, lambda w: w * 1.01, ""),
    # The file is sound in itself, and computes something else.
    "wrong dilation": setting(
        SETTINGS, "dilations", [1, 2, 2, 4, 1], "wrong dilation", Value.UINT32, "blocks.2"
    ),
    "plausible fmax": setting(SETTINGS, "fmax", 8000.0, "12000", layer="mel"),
    "plausible fmin": setting(SETTINGS, "fmin", 20.0, "has 0", layer="mel"),
    "plausible hop": setting(SETTINGS, "hop_size", 240, "256", layer="mel"),
    "plausible window": setting(SETTINGS, "win_size", 800, "1024", layer="mel"),
    "plausible FFT size": setting(SETTINGS, "n_fft", 2048, "1024", layer="mel"),
    "plausible sample rate": setting(SETTINGS, "sample_rate", 44100, "24000", layer="mel"),
    # Values.
    "all-zero weight": tensor("tensor.constant", MFA, np.zeros_like, "are 0", layer="mfa"),
    "constant weight": tensor("tensor.constant", SQUARE, np.ones_like, "are 1"),
    "NaN": tensor("tensor.finite", "fc.bias", with_one(np.nan), "1 NaN"),
    "f16 overflow": tensor("tensor.finite", MFA, with_one(7e4), "65504", Type.F16),
    # Keys.
    "key missing": Fault(
        "metadata.missing", key("n_fft"), "absent", lambda file: file.keys.pop(key("n_fft"))
    ),
    "size as i32": setting("metadata.type", "n_mels", 128, "i32, expected u32", Value.INT32),
    "size as text": setting("metadata.type", "channels", "64", "str", Value.STRING),
    "size as array": setting("metadata.type", "hop_size", [256], "arr[u32]"),
    "frequency as f64": setting("metadata.type", "fmax", 12000.0, "f64", Value.FLOAT64),
    "frequency NaN": setting("metadata.value", "fmin", np.nan, "nan"),
    "hop of zero": setting("metadata.value", "hop_size", 0, "expected 1 to"),
    "huge FFT": setting("metadata.value", "n_fft", 2**31, "8192"),
    "prime FFT": setting("metadata.value", "n_fft", 8191, "prime factor"),
    "dilation of zero": setting("metadata.value", "dilations", [1, 0, 3, 4, 1], "0", Value.INT32),
    "other model type": setting("metadata.value", "architecture", "resnet", "ecapa_tdnn"),
    "other architecture": Fault(
        "metadata.value",
        "general.architecture",
        "llama",
        lambda file: file.keys.update({"general.architecture": (Value.STRING, "llama")}),
    ),
    "fmax above Nyquist": setting("metadata.conflict", "fmax", 16000.0, "Nyquist"),
    "fmin above fmax": setting("metadata.conflict", "fmin", 13000.0, "not below"),
    "window above FFT size": setting("metadata.conflict", "win_size", 2048, "above n_fft"),
    "embedding mislabelled": setting("metadata.shape", "embedding_dim", 1024, "say 48"),
    "channels mislabelled": setting("metadata.shape", "channels", 512, "say 64"),
    "blocks mislabelled": setting("metadata.shape", "n_blocks", 4, "say 3"),
    "mels mislabelled": setting("metadata.shape", "n_mels", 80, "say 128"),
    "too few dilations": setting("metadata.shape", "dilations", [2, 3, 4], "5", Value.UINT32),
    # Tensors.
    "tensor missing": Fault("tensor.missing", BRANCH, "[8, 8, 3]", without(BRANCH)),
    "block missing": Fault(
        "tensor.missing", "blocks.3.tdnn1.conv.bias", "absent", without("blocks.3.")
    ),
    "head left in": added("tensor.unknown", "head.weight", "no part"),
    "prefix left on": Fault("tensor.unknown", f"speaker_encoder.{MFA}", "prefix", prefixed),
    "oblong transposed": tensor("tensor.shape", "asp.conv.weight", transposed, "transposed"),
    "dimensions reversed": tensor("tensor.shape", FIRST, np.transpose, "transposed"),
    "channels last": tensor("tensor.shape", FIRST, lambda w: w.transpose(0, 2, 1), "transposed"),
    "kernel cut": tensor("tensor.shape", BRANCH, lambda w: w[..., :1], "[8, 8, 3]"),
    "bias cut": tensor("tensor.shape", "fc.bias", lambda b: b[:-1], "[47], expected [48]"),
    "integer weights": entry("tensor.type", BRANCH, "i32", type=Type.I32),
    "quantised bias": tensor("tensor.type", "mfa.conv.bias", np.copy, "q8_0", Type.Q8_0),
    # The container.
    "name too long": added("file.header", "x" * 64, "63"),
    "name repeated": Fault("file.header", "blocks.2.tdnn1.conv.bias", "twice", repeated),
    "five dimensions": tensor("file.header", SQUARE, lambda w: w[None, None], "5 dimensions"),
    "zero dimension": entry("file.header", MFA, "dimension of 0", shape=(192, 0, 1)),
    "unknown type": entry("file.header", MFA, "type 99", type=99),
    "q8_0 not reshaped": entry("file.header", MFA, "divide by 32", type=Type.Q8_0),
    "offset wrong": entry("file.header", MFA, "offset", offset_error=32),
    "shape overflows": entry("file.limit", MFA, "elements", shape=(2**32, 2**32, 1)),
    "count lies": bytes_at(8, struct.pack("<Q", 2**60), "file.limit", "4096"),
    "string length lies": bytes_at(24, struct.pack("<Q", 2**40), "file.truncated", "header"),
    "not GGUF": bytes_at(0, b"PK\x03\x04", "file.format", "not GGUF"),
    "big-endian": bytes_at(4, struct.pack(">I", 3), "file.format", "little-endian"),
    "truncated": Fault("file.truncated", "fc.weight", "ends", lambda f: f.to_bytes()[:-1000]),
    "trailing bytes": Fault("file.trailing", "", "3 bytes", lambda f: f.to_bytes() + b"end"),
}
