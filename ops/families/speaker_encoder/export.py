"""Load a checkpoint, refuse what cannot be stored, and write the file."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing

import numpy as np
from gguf import GGUFWriter

from voxrecipe.ops.families import ExportOptions
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.gguf_file import (
    ARCHITECTURE,
    Stored,
    describe_model,
    record_proof,
    store,
)
from voxrecipe.ops.families.speaker_encoder.weights import EncoderWeights, load_encoder
from voxrecipe.runner.api import Outcome, Step, Table, UserError, first_few


def export(options: ExportOptions, step: Step) -> Outcome:
    checkpoint, dtype = options.checkpoint, options.dtype
    weights = load_encoder(checkpoint, step)
    stored = {name: store(tensor.numpy(), dtype) for name, tensor in weights.tensors.items()}
    _refuse_overflow(checkpoint, weights, stored)
    for caveat in _caveats(weights.config, dtype):
        step.warn(caveat)

    path = step.output("model", f"{options.name}.gguf")
    with closing(GGUFWriter(path, ARCHITECTURE)) as writer:
        describe_model(writer, weights.config, dtype)
        record_proof(writer, weights, stored)
        for name, tensor in stored.items():
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()

    step.show(_types_table(stored))
    size = path.stat().st_size
    parameters = sum(tensor.numel() for tensor in weights.tensors.values())
    return Outcome(
        {"tensors": len(stored), "parameters": parameters, "bytes": size},
        summary=f"{len(stored)} tensors, {dtype}, {size / 1e6:.1f} MB",
    )


def _refuse_overflow(name: str, weights: EncoderWeights, stored: Mapping[str, Stored]) -> None:
    faults = [
        f"{key} reaches {weights.tensors[key].abs().max():.6g}, which overflows "
        f"{tensor.type.name.lower()}"
        for key, tensor in stored.items()
        if not np.isfinite(tensor.rounded).all()
    ]
    if faults:
        heading = (
            f"{name}: {len(faults)} of its tensors would be stored as inf. "
            "Export with dtype: f32, or use a checkpoint from before the training diverged."
        )
        raise UserError("\n  ".join([heading, *first_few(faults)]))


def _caveats(config: EcapaConfig, dtype: str) -> Iterator[str]:
    if dtype == "q8_0":
        yield (
            "q8_0 stores kernels reshaped to [out, in * kernel], and needs a reader that knows "
            "this, such as voxrecipe's C++ library. Other readers take f16."
        )
    if config.dilations != (*range(1, config.n_blocks + 2), 1):
        yield (
            f"the dilations {list(config.dilations)} are not Qwen3-TTS's. A reader that ignores "
            f"the key {ARCHITECTURE}.dilations will compute another embedding."
        )


def _types_table(stored: Mapping[str, Stored]) -> Table:
    counts = Counter(tensor.type for tensor in stored.values())
    sizes = {kind: sum(t.data.nbytes for t in stored.values() if t.type == kind) for kind in counts}
    return Table(
        title="Stored tensors",
        columns=["type", "tensors", "bytes"],
        rows=[[kind.name.lower(), count, sizes[kind]] for kind, count in counts.items()],
    )
