"""A GGUF writer that shares nothing with the exporter, and writes whatever it is told to."""

import struct
from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

ARCH = "qwen3-tts-speaker-encoder"
FORMATS = {
    Value.UINT32: "I",
    Value.INT32: "i",
    Value.FLOAT32: "f",
    Value.BOOL: "?",
    Value.INT64: "q",
    Value.UINT64: "Q",
    Value.FLOAT64: "d",
}


def pack(kind, value):
    if kind == Value.STRING:
        data = value.encode("utf-8", "surrogateescape")
        return struct.pack("<Q", len(data)) + data
    return struct.pack("<" + FORMATS[kind], value)


@dataclass
class Tensor:
    shape: tuple
    type: int
    data: bytes
    offset_error: int = 0

    @classmethod
    def of(cls, values, type):
        with np.errstate(over="ignore"):
            data = gguf.quantize(np.ascontiguousarray(values, np.float32), type)
        return cls(values.shape, type, data.tobytes())

    @property
    def values(self):
        return gguf.dequantize(np.frombuffer(self.data, np.uint8), self.type).reshape(self.shape)


@dataclass
class File:
    keys: dict = field(default_factory=dict)
    """Each is (type, value). A list is written as an array of that type."""
    tensors: dict = field(default_factory=dict)
    alignment: int = 32

    @classmethod
    def read(cls, path):
        reader, file = gguf.GGUFReader(path), cls()
        for name, entry in reader.fields.items():
            if not name.startswith("GGUF."):
                file.keys[name] = (entry.types[-1], entry.contents())
        for tensor in reader.tensors:
            shape = tuple(tensor.shape[::-1].tolist())
            file.tensors[tensor.name] = Tensor(shape, tensor.tensor_type, tensor.data.tobytes())
        return file

    @classmethod
    def foreign(cls, weights, dtype="f16", *, narrow_biases=False):
        """As other exporters write it: the required keys only, with the usual front end."""
        channels, n_mels, _ = weights["blocks.0.conv.weight"].shape
        sizes = {"n_mels": n_mels, "sample_rate": 24000, "n_fft": 1024, "hop_size": 256}
        sizes |= {"win_size": 1024, "n_blocks": 3, "channels": channels}
        sizes["embedding_dim"] = len(weights["fc.bias"])
        file = cls({"general.architecture": (Value.STRING, ARCH)})
        file.keys[f"{ARCH}.architecture"] = (Value.STRING, "ecapa_tdnn")
        file.keys |= {f"{ARCH}.{name}": (Value.UINT32, size) for name, size in sizes.items()}
        file.keys[f"{ARCH}.fmin"] = (Value.FLOAT32, 0.0)
        file.keys[f"{ARCH}.fmax"] = (Value.FLOAT32, 12000.0)
        for name, values in weights.items():
            narrow = values.size >= 1024 and (narrow_biases or values.ndim > 1)
            file.tensors[name] = Tensor.of(values, Type[dtype.upper()] if narrow else Type.F32)
        return file

    def set(self, name, value, kind=None):
        """Change one of the architecture's keys."""
        key = f"{ARCH}.{name}"
        self.keys[key] = (self.keys[key][0] if kind is None else kind, value)

    def change(self, name, edit=lambda values: values, type=None):
        tensor = self.tensors[name]
        self.tensors[name] = Tensor.of(edit(tensor.values), tensor.type if type is None else type)

    def swap(self, first, second):
        """Exchange the tensors whose names start with these."""
        for name in [name for name in self.tensors if name.startswith(first)]:
            other = second + name.removeprefix(first)
            self.tensors[name], self.tensors[other] = self.tensors[other], self.tensors[name]

    def header(self):
        parts = [b"GGUF", struct.pack("<IQQ", 3, len(self.tensors), len(self.keys))]
        for name, (kind, value) in self.keys.items():
            parts.append(pack(Value.STRING, name))
            if isinstance(value, list):
                parts.append(struct.pack("<IIQ", Value.ARRAY, kind, len(value)))
                parts += [pack(kind, item) for item in value]
            else:
                parts += [struct.pack("<I", kind), pack(kind, value)]
        offset = 0
        for name, tensor in self.tensors.items():
            rank = len(tensor.shape)
            fields = (rank, *tensor.shape[::-1], tensor.type, offset + tensor.offset_error)
            parts += [pack(Value.STRING, name), struct.pack(f"<I{rank}QIQ", *fields)]
            offset += len(self._padded(tensor.data))
        return b"".join(parts)

    def to_bytes(self):
        blocks = [self.header(), *(tensor.data for tensor in self.tensors.values())]
        return b"".join(map(self._padded, blocks))

    def write(self, path):
        path.write_bytes(self.to_bytes())
        return path

    def copy(self):
        """Tensors and values are shared, so replace them and do not alter them."""
        return File(dict(self.keys), dict(self.tensors), self.alignment)

    def _padded(self, data):
        return data + bytes(-len(data) % self.alignment)
