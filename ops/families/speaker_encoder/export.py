"""Load a checkpoint, refuse what cannot be stored, and write the file."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
from gguf import GGUFWriter

from voxrecipe.ops.families.speaker_encoder import spk_enc
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.gguf_file import (
    StoredTensor,
    architecture_of,
    describe_model,
    record_proof,
    store,
)
from voxrecipe.ops.families.speaker_encoder.options import GgufOptions, OnnxOptions
from voxrecipe.ops.families.speaker_encoder.weights import EncoderWeights, load_encoder
from voxrecipe.ops.models.gguf_writing import FILE_TYPES
from voxrecipe.runner.api import Outcome, Step, Table, UserError, file_size, first_few


def export_gguf(options: GgufOptions, step: Step) -> Outcome:
    checkpoint, dtype, for_ports = options.checkpoint, options.dtype, options.layout == "spk_enc"
    weights = load_encoder(checkpoint, step)
    config = weights.config
    if for_ports and (misfits := list(spk_enc.misfits(config))):
        heading = f"{checkpoint}: does not fit the layout spk_enc. Export with layout: voxrecipe."
        raise UserError("\n  ".join([heading, *misfits]))
    stored = {name: store(tensor.numpy(), dtype) for name, tensor in weights.tensors.items()}
    _refuse_overflow(checkpoint, weights, stored)
    for caveat in (spk_enc.caveats if for_ports else _caveats)(config, dtype):
        step.warn(caveat)

    path = step.output("model", f"{options.name}.gguf")
    names = [spk_enc.tensor_name(name) if for_ports else name for name in stored]
    architecture = spk_enc.ARCHITECTURE if for_ports else architecture_of(config)
    with closing(GGUFWriter(path, architecture)) as writer:
        writer.add_file_type(FILE_TYPES[dtype])
        if licence := weights.origin.get("license"):
            writer.add_license(licence)
        if base := weights.origin.get("base_model"):
            writer.add_base_model_count(1)
            writer.add_base_model_name(0, base)
        if for_ports:
            spk_enc.describe_model(writer, config)
        else:
            describe_model(writer, config, dtype)
        record_proof(writer, weights, stored, names)
        for name, tensor in zip(names, stored.values(), strict=True):
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    step.show(_types_table(stored))
    return _outcome(path, weights, dtype)


def export_onnx(options: OnnxOptions, step: Step) -> Outcome:
    from voxrecipe.ops.families.speaker_encoder.onnx_graph import to_onnx  # Needs the extra.

    weights = load_encoder(options.checkpoint, step)
    path = step.output("model", f"{options.name}.onnx")
    trained_on, for_sherpa = weights.config.features, options.layout == "sherpa-onnx"
    if for_sherpa and trained_on != "sherpa-onnx":
        weights = weights.on_sherpas_features()
        step.warn(
            f"it learnt on {trained_on}'s features, and sherpa-onnx makes others. verify and "
            "evaluate measure what that costs. To remove it, optimize with features: sherpa-onnx"
        )
    model = to_onnx(weights, for_sherpa=for_sherpa, in_int8=options.dtype == "int8")
    path.write_bytes(model.SerializeToString())
    return _outcome(path, weights, options.dtype)


def _outcome(path: Path, weights: EncoderWeights, dtype: str) -> Outcome:
    size, tensors = path.stat().st_size, len(weights.tensors)
    parameters = sum(tensor.numel() for tensor in weights.tensors.values())
    return Outcome(
        {"tensors": tensors, "parameters": parameters, "bytes": size},
        summary=f"{tensors} tensors, {dtype}, {size / 1e6:.1f} MB",
    )


def _refuse_overflow(
    name: str, weights: EncoderWeights, stored: Mapping[str, StoredTensor]
) -> None:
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
    if config.has_norms:  # Only our library reads its layout.
        return
    if dtype == "q8_0":
        yield (
            "q8_0 stores kernels reshaped to [out, in * kernel], and needs a reader that knows "
            "this, such as voxrecipe's C++ library. The ports of Qwen3-TTS take f16."
        )
    if config.dilations != (*range(1, config.n_blocks + 2), 1):
        yield (
            f"the dilations {list(config.dilations)} are not Qwen3-TTS's. A reader that ignores "
            f"the key {architecture_of(config)}.dilations will compute another embedding."
        )


def _types_table(stored: Mapping[str, StoredTensor]) -> Table:
    counts = Counter(tensor.type for tensor in stored.values())
    sizes = {kind: sum(t.data.nbytes for t in stored.values() if t.type == kind) for kind in counts}
    return Table(
        title="Stored tensors",
        columns=["type", "tensors", "size"],
        rows=[[kind.name.lower(), count, file_size(sizes[kind])] for kind, count in counts.items()],
    )
