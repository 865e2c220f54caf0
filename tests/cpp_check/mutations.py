"""Tiny valid files, and seeded damage to them. scripts/fuzz.sh starts from the same files."""

import json
import random
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES
from msgspec.structs import replace

from tests.cpp_check.encoders import export, random_weights, save_checkpoint
from tests.cpp_check.gguf_writer import File, Tensor, Type
from tests.cpp_check.models import (
    CONFIG,
    LLAMA_LAYER,
    Model,
    convert,
    file_of,
    layers,
    qwen3_tts,
    random_tensors,
)
from tests.cpp_check.ports import PORTS
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig

TINY = EcapaConfig(
    channels=32,
    embedding_dim=16,
    attention_channels=4,
    se_channels=4,
    res2net_scale=4,
    kernel_sizes=(3, 3, 1),
    dilations=(1, 2, 1),
    sample_rate=8000,
    n_mels=32,
    n_fft=24,
    win_size=24,
    hop_size=8,
    fmax=4000,
)
TINY_WITH_NORMS = [
    replace(TINY, n_mels=4, n_fft=32, architecture=architecture, features=features)
    for architecture, features in (("speechbrain", "speechbrain"), ("wespeaker", "sherpa-onnx"))
]
EDGES = [0, 1, 2, 3, 8, 9, 30, 31, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**62, 2**64 - 1]


def seed_files(folder, config=TINY):
    """Each type, with and without its record."""
    checkpoint = save_checkpoint(folder / "checkpoint", random_weights(config), config)
    files = {}
    for dtype, path in export(checkpoint, folder).items():
        files[dtype] = File.read(path)
        bare = files[f"{dtype}-bare"] = files[dtype].copy()
        bare.keys = {k: v for k, v in bare.keys.items() if not k.startswith("voxrecipe.")}
    return files


def port_seeds():
    """Each port's layout, at the least size that its constants allow."""
    config = EcapaConfig(channels=8, embedding_dim=2, attention_channels=1, se_channels=1)
    # This port states its front end, and stores it whole.
    stated = replace(config, n_mels=4, n_fft=24, win_size=24, hop_size=8, res2net_scale=2)
    files = {}
    for name, port in PORTS.items():
        shape = stated if name == "codec.cpp" else config
        files[name] = port.file(File.foreign(random_weights(shape)), shape)
    every_type = files["every type"] = files["qwentts.cpp"].copy()
    for type in set(Type) - {Type.Q8_1}:  # The gguf package has another size for it than ggml.
        length, size = GGML_QUANT_SIZES[type]
        every_type.tensors[type.name] = Tensor(
            (2, length), type, bytes(1 + i % 61 for i in range(2 * size))
        )
    return files


def checkpoint_seeds(scratch):
    """A file and its checkpoint, joined as cpp_check/src/fuzz.cpp takes them."""
    layer = {name: (8, 32)[-len(shape) :] for name, shape in LLAMA_LAYER.items()}
    shapes = layers("model.layers.", layer, 1) | {"model.embed_tokens.weight": (6, 32)}
    shapes |= {"dec.weight_g": (4, 1, 1), "dec.weight_v": (4, 2, 3)}
    model = Model(random_tensors(shapes), CONFIG | {"rope_scaling": {"rope_type": "llama3"}})
    llama = model.save(scratch / "llama")
    index = json.dumps({"weight_map": dict.fromkeys(shapes, "model.safetensors")})
    (llama / "model.safetensors.index.json").write_text(index)
    model.weights = {k: v for k, v in model.weights.items() if k.startswith("model.")}
    unnamed = {f"t.{i}": values for i, values in enumerate(model.weights.values())}
    unnamed |= {"stack": np.stack([unnamed["t.1"], unnamed["t.2"]]), "part": unnamed["t.3"][:4]}
    pairs = [(convert(model, type), llama) for type in (Type.F16, Type.Q8_0, Type.Q4_0)]
    pairs += [(file_of("new", unnamed | {"dec.weight": np.ones((4, 2, 3))}, Type.Q8_0), llama)]

    config = EcapaConfig(channels=8, embedding_dim=2, attention_channels=1, se_channels=1)
    encoder = random_weights(config)
    pairs += [(file, scratch / "qwen") for file in qwen3_tts(scratch / "qwen", {}, layer, 4)]
    pairs += [(File.foreign(encoder), Model(encoder).save(scratch / "encoder"))]
    blocks = port_seeds()["every type"].tensors
    blocks = {name: tensor for name, tensor in blocks.items() if name in Type.__members__}
    shapes = {name: tensor.shape for name, tensor in blocks.items()}
    pairs += [(File({}, blocks), Model(random_tensors(shapes)).save(scratch / "types"))]
    names = ["model.safetensors", "config.json", "speech_tokenizer/model.safetensors"]
    for file, folder in pairs:
        paths = [folder / name for name in [*names, "model.safetensors.index.json"]]
        contents = [path.read_bytes() if path.exists() else b"" for path in paths]
        yield b"\n--file--\n".join([file.to_bytes(), *contents])


def mutants(file, count, seed):
    """Mostly with damage to the header, since damage to the data takes one path only."""
    rng, original, header = random.Random(seed), file.to_bytes(), len(file.header())
    for _ in range(count):
        data = bytearray(original)
        for _ in range(rng.choice([1, 1, 2, 8])):
            at = rng.randrange(min(len(data), header if rng.random() < 0.9 else len(data)) + 1)
            match rng.randrange(8):
                case 0:
                    del data[at : at + rng.choice([1, 32, len(data)])]
                case 1:
                    data[at:at] = rng.randbytes(rng.choice([1, 32]))
                case 2 | 3 | 4:
                    width = rng.choice([4, 8])
                    data[at : at + width] = struct.pack("<Q", rng.choice(EDGES))[:width]
                case _:
                    data[at : at + 1] = rng.randbytes(1)
        yield bytes(data)


def write_corpus(folder):
    """The seeds, and smaller ones, in which a random change more often hits the header."""
    folder.mkdir(exist_ok=True)
    for name, file in port_seeds().items():
        file.write(folder / name)
    with tempfile.TemporaryDirectory() as scratch:
        for index, seed in enumerate(checkpoint_seeds(Path(scratch))):
            (folder / f"checkpoint-{index}").write_bytes(seed)
    narrow = {"channels": 4, "res2net_scale": 2, "n_mels": 4, "n_fft": 6, "win_size": 5}
    configs = [TINY, replace(TINY, **narrow, hop_size=2, embedding_dim=2), *TINY_WITH_NORMS]
    for index, config in enumerate(configs):
        with tempfile.TemporaryDirectory() as scratch:
            for name, file in seed_files(Path(scratch), config).items():
                file.write(folder / f"{index}-{name}")
                file.change("blocks.0.conv.bias", lambda bias: bias * 1e30)
                file.write(folder / f"{index}-{name}-overflowing")


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]))
