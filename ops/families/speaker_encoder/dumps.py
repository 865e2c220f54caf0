"""Compares what another program computed for a clip with what the file should give."""

from collections.abc import Collection
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from voxrecipe.cpp_check import Check, FileReport
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.speaker_encoder.clips import read_start
from voxrecipe.ops.families.speaker_encoder.exported import default_threads, is_onnx, open_encoder
from voxrecipe.ops.families.speaker_encoder.findings import conclude, finding, relative_l2
from voxrecipe.runner.api import UserError

Floats = NDArray[np.float32]
# Ports often round to f16 even in an f32 file, which has cost them up to 4e-3.
_LEAST_TOLERANCE = 1e-2
_TIMES_OUR_ROUNDING = 3
_EDGE_FRAMES = 32


def with_dump(report: FileReport, dump: str, clip: str, strict: bool) -> FileReport:
    """The report of a file, with the findings about a dump added."""
    *checks, scope = report.checks
    if any(check.status == "fail" for check in checks):
        verdict = "The dump was not compared, since the file fails"
    elif not report.layout and not is_onnx(report.path):
        verdict = "The dump was not compared, since the file holds no encoder"
        checks.append(finding("warn", "dump.unused", "", verdict))
    else:
        verdict = _compare(report.path, Path(dump), clip, checks)
    ok, checks, text = conclude(checks, f"{scope.message}. {verdict}", strict)
    return msgspec.structs.replace(report, ok=ok, checks=checks, text=text)


def _compare(model: str, dump: Path, clip: str, checks: list[Check]) -> str:
    encoder = open_encoder(model, default_threads())
    if (rate := audio.probe(clip).sample_rate) != encoder.sample_rate:
        message = (
            f"is at {rate} Hz, so a difference may be the resamplers'. "
            f"Give both programs a clip at {encoder.sample_rate} Hz"
        )
        checks.append(finding("warn", "dump.audio", Path(clip).name, message))
    samples = read_start(clip, encoder.sample_rate, encoder.max_samples + 1)
    try:
        exact, as_stored = encoder.trace(samples, in_f32=True), encoder.trace(samples)
    except ValueError as error:
        raise UserError(f"{clip}: {error}") from error

    files = _files_by_layer(dump, exact, Path(clip), checks)
    layers = sorted(files, key=_place)
    for layer in layers:
        expected, rounding = exact[layer], relative_l2(as_stored[layer], exact[layer])
        tolerance = max(_LEAST_TOLERANCE, _TIMES_OUR_ROUNDING * rounding)
        checks.append(_judge(layer, files[layer], expected, tolerance))
        if checks[-1].status == "fail":
            return f"The dump first diverges at {layer}"
    return f"The dump agrees with the file at {', '.join(layers)}"


def _place(layer: str) -> tuple[int, int]:
    kind, _, number = layer.partition(".")
    return ("mel", "blocks", "mfa", "asp", "embedding").index(kind), int(number or 0)


def _files_by_layer(
    dump: Path, layers: Collection[str], clip: Path, checks: list[Check]
) -> dict[str, Path]:
    def layer_of(file: Path) -> str | None:
        return next((name for name in (file.name, file.stem) if name in layers), None)

    if not dump.is_dir():
        return {layer_of(dump) or "embedding": dump}
    names = ", ".join(sorted(layers, key=_place))
    files: dict[str, Path] = {}
    for file in sorted(dump.glob("[!.]*")):
        if (layer := layer_of(file)) in files:
            raise UserError(f"{dump}: holds two files for {layer}. Remove one.")
        if layer:
            files[layer] = file
        elif file.resolve() != clip.resolve():
            checks.append(finding("warn", "dump.unused", file.name, f"is not named after {names}"))
    if not files:
        raise UserError(f"{dump}: holds no layer. Name each file after one of {names}, as mel.npy.")
    return files


def _read(file: Path) -> Floats:
    try:
        if not file.is_file():
            raise ValueError("not a regular file")
        content = file.read_bytes()
        is_npy = content.startswith(b"\x93NUMPY") or file.suffix.lower() == ".npy"
        values = np.lib.format.open_memmap(file, "r") if is_npy else np.frombuffer(content, "<f4")
        if values.dtype.kind != "f":
            raise ValueError(f"it holds {values.dtype}")
    except (OSError, ValueError, EOFError) as error:
        raise UserError(
            f"{file}: cannot be read ({error}). Write floats as .npy, or as raw float32."
        ) from error
    return np.array(values, np.float32).ravel()


def _judge(layer: str, file: Path, expected: Floats, tolerance: float) -> Check:
    values, (channels, frames) = _read(file), expected.shape
    if values.size != expected.size:
        message = f"{file.name} has {values.size} values, expected {channels} x {frames}"
        if frames > 1 and values.size % channels == 0:
            message += f". That is {values.size // channels} frames: suspect the padding or the hop"
        return finding("fail", "dump.layer", layer, message)

    # Ports differ in which axis comes first, and a raw file does not say.
    orders = (values.reshape(channels, frames), values.reshape(frames, channels).T)
    found = min(orders, key=lambda each: relative_l2(each, expected))
    error = relative_l2(found, expected)
    measured = f"relative L2 {error:.1e} in {file.name}, tolerance {tolerance:.1e}"
    if error <= tolerance:
        return finding("pass", "dump.layer", layer, measured)
    message = f"the first dumped layer to diverge: {measured}{_hint(found, expected, tolerance)}"
    return finding("fail", "dump.layer", layer, message)


def _hint(found: Floats, expected: Floats, tolerance: float) -> str:
    if not np.isfinite(found).all():
        return ". It holds inf or NaN"
    if not found.any():
        return ". It is all zero"
    factor = np.linalg.norm(found.astype(np.float64)) / np.linalg.norm(expected)
    if relative_l2(found, factor * expected) <= tolerance:
        return f". It is right but for a factor of {factor:.4g}: was it normalised?"
    edges, middle = np.s_[:, [0, -1]], np.s_[:, _EDGE_FRAMES:-_EDGE_FRAMES]
    at_edges, between = (relative_l2(found[part], expected[part]) for part in (edges, middle))
    if found[middle].size and at_edges > 10 * between:
        return ". The error lies in the first and last frames: pad by reflection"
    return ""
