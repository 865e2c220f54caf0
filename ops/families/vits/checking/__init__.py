"""`verify` for voices, on ONNX Runtime. It shares no code with the exporter."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from voxrecipe.cpp_check import FileReport, LayerError
from voxrecipe.ops.families.formats import VerifyOptions
from voxrecipe.ops.families.vits.checking import structure
from voxrecipe.ops.families.vits.checking.behaviour import check_behaviour
from voxrecipe.ops.families.vits.checking.findings import Findings
from voxrecipe.ops.families.vits.checking.runtimes import check_runtimes
from voxrecipe.ops.families.vits.checking.side_files import check_side_files
from voxrecipe.ops.families.vits.onnx_voice import OnnxVoice
from voxrecipe.ops.models.onnx_files import OnnxError, load_onnx
from voxrecipe.runner.api import Step

if TYPE_CHECKING:
    from voxrecipe.ops.families.vits.checking.parity import Reference


def verifier(options: VerifyOptions, step: Step | None) -> Callable[[str], FileReport]:
    reference = None
    if options.checkpoint:
        from voxrecipe.ops.families.vits.checking.parity import Reference  # Imports PyTorch.

        reference = Reference(options.checkpoint, step)
    return partial(_verify, reference=reference, options=options)


def _verify(name: str, reference: "Reference | None", options: VerifyOptions) -> FileReport:
    findings = Findings()
    layers, runtimes = _check(Path(name), reference, findings)
    error = layers[-1].error if layers and layers[-1].layer == "samples" else None
    if options.max_error is not None and error is None:
        findings.fail(
            "parity.budget", "samples", "the error cannot be measured without the checkpoint"
        )
    elif options.max_error is not None and error is not None and error > options.max_error:
        findings.fail(
            "parity.budget", "samples", f"relative L2 {error:.1e} is above {options.max_error:.1e}"
        )

    scope = "the interface and the side files only"
    if layers:
        scope = "compared with PyTorch stage by stage, through the checkpoint"
    elif any(check.id.startswith("run.") for check in findings.checks):
        scope = (
            "interface, side files and behaviour only; without the checkpoint, wrong weights pass"
        )
    scope += f". The samples' relative L2 error is {error:.1e}" if error is not None else ""
    scope += f". Spoken by {' and '.join(runtimes)}" if runtimes else ". No runtime has spoken it"
    findings.passed("scope", scope)

    faults = [check for check in findings.checks if check.status != "pass"]
    ok = not any(options.strict or check.status == "fail" for check in faults)
    lines = [f"{c.status.upper()} {f'{c.id} {c.subject}'.rstrip()}: {c.message}" for c in faults]
    text = "\n".join([*lines, f"{'OK' if ok else 'FAILED'}: {scope}", ""])
    return FileReport(name, ok, findings.checks, "checkpoint" if layers else "none", layers, text)


def _check(
    path: Path, reference: "Reference | None", findings: Findings
) -> tuple[list[LayerError], list[str]]:
    try:
        model = load_onnx(path)
    except OnnxError as error:
        findings.fail(error.check, "", str(error))
        return [], []
    structure.check_interface(model.graph, findings)
    described = check_side_files(path, model, findings)
    if described and not described.symbols:
        findings.fail("piper.symbols", "phoneme_id_map", "lists no symbol")
    if described is None or not described.symbols or findings.has_failed("interface.", "length."):
        return [], []

    stages = structure.find_stages(model.graph)
    noise_sources = sum(node.op_type.startswith("RandomNormal") for node in model.graph.node)
    try:
        voice = OnnxVoice(structure.with_outputs(model, list(stages.values())))
        structure.check_weights(model.graph, findings)
        check_behaviour(voice, described, noise_sources, findings)
        if findings.has_failed("run.", "length.", "scales.", "speakers.range"):
            return [], []
        dtype = structure.coarsest_type(model.graph)
        layers = reference.compare(voice, described, dtype, findings) if reference else []
        trained = reference.phonemes(described) if reference else None
        is_sound = not findings.has_failed("piper.", "files.", "symbols.")
        return layers, check_runtimes(path, voice, described, trained, findings) if is_sound else []
    except OnnxError as error:
        findings.fail("run.error", "", str(error))
        return [], []
