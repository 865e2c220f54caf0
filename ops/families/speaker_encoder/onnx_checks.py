"""`verify` for an encoder's ONNX file, on ONNX Runtime. It shares no code with the exporter."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from voxrecipe.cpp_check import Check, FileReport, LayerError, Probe, Reference
from voxrecipe.ops.families.speaker_encoder import in_sherpa
from voxrecipe.ops.families.speaker_encoder.findings import conclude, finding, relative_l2
from voxrecipe.ops.families.speaker_encoder.onnx_encoder import OnnxEncoder
from voxrecipe.ops.models.onnx_files import OnnxError
from voxrecipe.ops.models.runtimes import installed_version

_RECORD_KEY = "voxrecipe.record"
_RECORD_VERSION = 1
_SAMPLING_STRIDE = 7919
_TOLERANCE = 1e-4
_TOLERANCE_IN_INT8 = 1e-1
_TOLERANCE_IN_SHERPA = 1e-3

Tensors = Mapping[str, NDArray[Any]]
References = Callable[[bool], Reference]
"""The checkpoint on its own features or, given True, on sherpa-onnx's."""


class _Version(msgspec.Struct):
    version: int


class _Record(msgspec.Struct):
    source_sha256: str
    sample_rate: int
    crc32: dict[str, int]
    audio: list[float]
    layers: dict[str, list[float]]


def verify(
    path: str,
    *,
    references: References | None = None,
    strict: bool = False,
    max_error: float | None = None,
    in_runtime: bool = False,
    load: Callable[[Path], OnnxEncoder] = OnnxEncoder,
) -> FileReport:
    """With `in_runtime`, our own file for sherpa-onnx is run there too."""
    remarks: list[str] = []
    checks: list[Check] = []
    layers: list[LayerError] = []
    scope = "the model was not run"
    try:
        encoder = load(Path(path))
        is_sherpas = encoder.is_for_sherpa
        if encoder.runs_in_sherpa or (is_sherpas and in_runtime):
            remarks.append(_check_in_sherpa(path, encoder, checks))
        layers = _inspect(encoder, references and references(is_sherpas), checks)
        if is_sherpas and references and references(False).features != "sherpa-onnx":
            checks.append(_cost_of_features(references(False), references(True)))
        scope = (
            "it runs on ONNX Runtime. The numbers are unproved: that takes the checkpoint, or a "
            "probe stored in the file"
        )
    except OnnxError as error:
        checks.append(finding("fail", error.check, error.subject, str(error)))
    except ValueError as error:
        checks.append(finding("fail", "run.error", "", str(error)))

    evidence: Literal["checkpoint", "stored_probe", "none"] = "none"
    if layers:
        evidence = "checkpoint" if references else "stored_probe"
        scope = (
            f"compared with PyTorch {'layer by layer ' * (len(layers) > 1)}on ONNX Runtime, "
            "through the "
            f"{evidence.replace('_', ' ')}. "
            f"The embedding's relative L2 error is {layers[-1].error:.1e}"
        )
    if max_error is not None:
        checks.append(_check_budget(layers, max_error))
    ok, checks, text = conclude(checks, ". ".join([scope, *remarks]), strict)
    return FileReport(path, ok, checks, evidence, layers, text)


def _inspect(
    encoder: OnnxEncoder, reference: Reference | None, checks: list[Check]
) -> list[LayerError]:
    stored = encoder.model.graph.initializer
    tensors = {str(each.name): numpy_helper.to_array(each) for each in stored}
    checks += _or_pass("tensor.finite", _non_finite(tensors), "no inf or NaN in the weights")
    probes = list(reference.probes) if reference else []
    if record := _read_record(encoder.metadata, checks):
        probes.append(Probe("the stored probe", record.audio, record.layers))
        checks += _check_rate("record.settings", encoder, "the stored probe", record.sample_rate)
        changed = _changed_since_export(tensors, record)
        checks += _or_pass("record.digest", changed, "the tensors are as they were exported")
    if reference:
        checks += _check_rate(
            "checkpoint.settings", encoder, "the checkpoint", reference.sample_rate
        )
        if encoder.has_our_names:
            unlike = _unlike_checkpoint(tensors, reference)
            checks += _or_pass("checkpoint.values", unlike, "the weights are the checkpoint's")
        if record and record.source_sha256 != reference.sha256:
            message = "the file was exported from other weights than this checkpoint's"
            checks.append(finding("warn", "checkpoint.source", _RECORD_KEY, message))

    # A graph that was traced on one clip may take no other length.
    for length in (encoder.min_samples, encoder.min_samples + encoder.sample_rate // 3):
        encoder.embed(np.random.default_rng(0).uniform(-0.5, 0.5, length).astype(np.float32))
    checks.append(finding("pass", "run.error", "", "ONNX Runtime runs it at two lengths"))
    is_int8 = any(values.dtype.itemsize == 1 and values.size > 1 for values in tensors.values())
    return _check_parity(encoder, probes, _TOLERANCE_IN_INT8 if is_int8 else _TOLERANCE, checks)


def _check_in_sherpa(path: str, encoder: OnnxEncoder, checks: list[Check]) -> str:
    """Returns a sentence for the verdict."""
    runtime, rate = f"sherpa-onnx {installed_version('sherpa-onnx')}", encoder.sample_rate
    swell = np.sin(np.arange(rate * 5 // 3) / rate * 9) ** 2 + 0.05
    samples = (np.random.default_rng(0).uniform(-0.3, 0.3, len(swell)) * swell).astype(np.float32)
    try:
        theirs = in_sherpa.embed_in_child(path, samples, rate)
    except ChildProcessError as failure:
        raise OnnxError(f"cannot run it: {failure}", "runtime.sherpa", runtime) from failure
    if encoder.runs_in_sherpa:
        return f"It was run in {runtime}"
    error = relative_l2(theirs, encoder.embed(samples))
    message = f"gives the embedding to a relative L2 of {error:.1e}"
    is_same = error <= _TOLERANCE_IN_SHERPA
    checks.append(finding("pass" if is_same else "fail", "runtime.sherpa", runtime, message))
    return f"{runtime} {'agrees' if is_same else 'does not agree'}"


def _cost_of_features(own: Reference, sherpas: Reference) -> Check:
    cosines = []
    for probe in own.probes:
        for other in (each for each in sherpas.probes if each.name == probe.name):
            pair = [np.ravel(each.layers["embedding"]) for each in (probe, other)]
            if np.size(probe.audio) >= own.sample_rate // 2:
                cosines.append(np.dot(*pair) / np.prod(np.linalg.norm(pair, axis=1)))
    message = f"the weights learnt on {own.features}'s features, and sherpa-onnx makes others. "
    if cosines:
        message += (
            f"The two embeddings of a clip have a cosine of {np.mean(cosines):.3f}, and at worst "
            f"{min(cosines):.3f}. Give speech as audio to measure that on it. "
        )
    message += (
        "evaluate gives the EER of each. To close the gap, optimize with features: sherpa-onnx"
    )
    return finding("warn", "layout.front_end", "", message)


def _or_pass(id: str, faults: Iterator[tuple[str, str]], message: str) -> list[Check]:
    failures = [finding("fail", id, subject, fault) for subject, fault in faults]
    return failures or [finding("pass", id, "", message)]


def _non_finite(tensors: Tensors) -> Iterator[tuple[str, str]]:
    for name, values in tensors.items():
        if values.dtype.kind == "f" and (count := np.count_nonzero(~np.isfinite(values))):
            yield name, f"{count} inf or NaN among {values.size} values"


def _changed_since_export(tensors: Tensors, record: _Record) -> Iterator[tuple[str, str]]:
    for name, crc in record.crc32.items():
        if name not in tensors or zlib.crc32(tensors[name].tobytes()) != crc:
            yield name, f"{'changed' if name in tensors else 'removed'} since the export"


def _unlike_checkpoint(tensors: Tensors, reference: Reference) -> Iterator[tuple[str, str]]:
    for name, values in reference.tensors.items():
        steps, scales = (tensors.get(f"{name}.{part}") for part in ("int8", "scale"))
        if steps is not None and scales is not None:
            rounding = np.abs(values).max(axis=(1, 2), keepdims=True) / 254 * 1.001
            fits = steps.shape == np.shape(values) and scales.shape == rounding.shape
            if not (fits and (np.abs(steps * scales - values) <= rounding).all()):
                yield name, "differs from the checkpoint by more than int8's rounding"
        elif name not in tensors:
            yield name, "only the checkpoint has it"
        elif not np.array_equal(tensors[name], values):
            yield name, "differs from the checkpoint"


def _check_rate(id: str, encoder: OnnxEncoder, source: str, rate: int) -> list[Check]:
    if encoder.sample_rate == rate:
        return []
    return [finding("fail", id, "sample_rate", f"{encoder.sample_rate}, but {source} has {rate}")]


def _read_record(metadata: Mapping[str, str], checks: list[Check]) -> _Record | None:
    if (text := metadata.get(_RECORD_KEY)) is None:
        return None
    try:
        if (version := msgspec.json.decode(text, type=_Version).version) > _RECORD_VERSION:
            message = f"format version {version} is newer than this voxrecipe reads. Upgrade it"
            checks.append(finding("fail", "record.version", _RECORD_KEY, message))
            return None
        return msgspec.json.decode(text, type=_Record)
    except msgspec.DecodeError as error:
        message = f"malformed ({error}). Export the file again"
        checks.append(finding("fail", "record.damaged", _RECORD_KEY, message))
        return None


def _check_parity(
    encoder: OnnxEncoder, probes: Sequence[Probe], tolerance: float, checks: list[Check]
) -> list[LayerError]:
    worst: dict[str, tuple[float, str]] = {}
    for probe in probes:
        samples = np.asarray(probe.audio, np.float32)
        if len(samples) < encoder.min_samples and not encoder.has_our_names:
            continue
        # Asking for the layers changes how the graph is optimised, so the last word is the file's.
        layers = encoder.trace(samples) if encoder.has_our_names else {}
        for layer, values in (layers | {"embedding": encoder.embed(samples)}).items():
            found = (_error(values.ravel(), probe.layers.get(layer, [])), probe.name)
            worst[layer] = max(worst.get(layer, found), found)

    for layer, (error, name) in worst.items():
        measured = f"relative L2 {error:.1e} on {name}, tolerance {tolerance:.1e}"
        if error > tolerance:
            message = f"the first layer to diverge from PyTorch: {measured}"
            checks.append(finding("fail", "parity.layer", layer, message))
            break
        checks.append(finding("pass", "parity.layer", layer, measured))
    return [LayerError(layer, error, tolerance) for layer, (error, _) in worst.items()]


def _error(found: NDArray[np.float32], expected: Any) -> float:
    is_sample = isinstance(expected, list) and len(expected) < len(found)
    if is_sample:
        found = found[np.arange(len(expected)) * _SAMPLING_STRIDE % len(found)]
    return relative_l2(found, expected) if len(expected) else math.inf


def _check_budget(layers: Sequence[LayerError], budget: float) -> Check:
    if not layers:
        message = "there is nothing to measure the error against. Give the checkpoint"
        return finding("fail", "parity.budget", "embedding", message)
    error = layers[-1].error
    message = f"relative L2 {error:.1e}, max_error {budget:.1e}"
    return finding("pass" if error <= budget else "fail", "parity.budget", "embedding", message)
