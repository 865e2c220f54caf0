"""`verify` for an export: every tensor of both files, and then speech through `llama-tts`."""

import math
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec.structs import replace

from voxrecipe.cpp_check import Check, FileReport, LayerError
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.families import any_gguf
from voxrecipe.ops.families.qwen3_tts import exported
from voxrecipe.runner.api import Step, UserError, printable

GREEDY = ("--top-k", "1", "--repeat-penalty", "1", "-fa", "off", "-ctk", "f32", "-ctv", "f32")
_TEXT, _FRAMES, _FRAME_SIZE = "This is a short test.", 8, 1920
_SAME_CODES = 0.01
"""40 dB. llama.cpp's convolutions are f16, which costs less. One other code costs more."""
_TIMEOUT_SECONDS = 600


def verifier(options: any_gguf.TensorOptions, step: Step | None) -> Callable[[str], FileReport]:
    """A talker's `mmproj` is checked with it, and what is wrong with it is in its report."""
    partners = {
        model: str(mmproj)
        for model in options.models
        if (mmproj := exported.mmproj_of(Path(model))).is_file()
    }
    files = tuple(dict.fromkeys([*options.models, *partners.values()]))
    together = replace(options, models=files, max_error=None)
    reports = any_gguf.compare(together, options.checkpoint, step, complete=options.complete)

    def report_on(model: str) -> FileReport:
        report, talker = reports[model], Path(model)
        if model in partners and partners[model] not in options.models:
            other = reports[partners[model]]
            report = replace(
                report,
                ok=report.ok and other.ok,
                checks=[*report.checks, *other.checks],
                tensors=sorted([*report.tensors, *other.tensors], key=lambda each: -each.error),
                text=_joined(report, other),
            )
        if not report.ok or report.layout:  # Only an `mmproj` holds an encoder.
            return replace(report, layers=[])
        if model not in partners:
            missing = (
                f"{exported.mmproj_of(talker).name} is not beside it, and it needs that to speak"
            )
            return _with(report, Check("runtime.files", "warn", "", missing), options.strict)
        return _with_speech(report, talker, options, step)

    return report_on


def _joined(talker: FileReport, mmproj: FileReport) -> str:
    """One verdict comes last: a failure, if there is one."""
    (*ours, verdict), (*theirs, other) = talker.text.splitlines(), mmproj.text.splitlines()
    proved = f"{mmproj.coverage.proved} tensors proved" if mmproj.coverage else "undamaged"
    last = f"{verdict.rstrip('.')}. Its mmproj: {proved}." if mmproj.ok else f"{other} (mmproj)"
    return "".join(f"{line}\n" for line in (*ours, *theirs, last))


def _with_speech(
    report: FileReport, talker: Path, options: any_gguf.TensorOptions, step: Step | None
) -> FileReport:
    def concluded(status: Literal["pass", "fail"], message: str) -> FileReport:
        check = Check("runtime.speech", status, "llama-tts", printable(message))
        return _with(report, check, options.strict)

    if not has_llama_tts():
        lacking = "No llama-tts that knows Qwen3-TTS is on PATH"
        if options.max_error:
            return concluded("fail", f"{lacking}, and max_error bounds its speech")
        return replace(report, text=f"{report.text.rstrip()} {lacking}, so it was not played.\n")
    try:
        played = play(talker, _TEXT, _FRAMES)
    except UserError as failure:
        return concluded("fail", str(failure))
    if not options.checkpoint:
        return concluded("pass", "llama-tts plays it")

    expected = _in_pytorch(options.checkpoint, talker, step)
    length = min(len(played), len(expected)) // _FRAME_SIZE * _FRAME_SIZE
    ours, theirs = (each[:length].reshape(-1, _FRAME_SIZE) for each in (expected, played))
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(ours, axis=1).clip(0.1)
    error = float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(ours)), 1e-9))
    report = replace(report, layers=[LayerError("samples", error, options.max_error or math.inf)])
    if options.max_error and not error <= options.max_error:
        return concluded("fail", f"its samples are {error:.1e} from PyTorch's, above max_error")
    # Rounding may tip a near-tie between two codes, after which both readings are right.
    same = int(np.cumprod(errors <= _SAME_CODES).sum())
    return concluded(
        "pass", f"llama-tts plays it, as PyTorch does for {same} of {len(ours)} frames"
    )


def has_llama_tts() -> bool:
    """Older releases have a program of that name, which plays only OuteTTS."""
    try:
        done = subprocess.run(["llama-tts", "--help"], capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b"--tts-lang" in done.stdout


def play(talker: Path, text: str, frames: int) -> Samples:
    """At most so many frames, greedily, in the first speaker's voice."""
    with tempfile.TemporaryDirectory() as folder:
        wav = Path(folder, "speech.wav")
        command = [*exported.arguments(talker, text, wav), *GREEDY, "-n", str(frames)]
        try:
            done = subprocess.run(
                command, capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UserError(f"it did not finish: {error}") from error
        if done.returncode or not wav.exists():
            said = " ".join(done.stderr.strip().splitlines()[-3:])
            raise UserError(f"it failed: {said}")
        return audio.load(wav)


def _in_pytorch(checkpoint: str, talker: Path, step: Step | None) -> Samples:
    from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
    from voxrecipe.ops.families.qwen3_tts.speak import Synthesizer

    synthesizer = Synthesizer(ModelFolder.locate(checkpoint, step), "cpu", step)
    language, clip = exported.first_voice(talker)
    return synthesizer.codec.decode(synthesizer.codes(_TEXT, str(clip), language, _FRAMES, None))


def _with(report: FileReport, check: Check, strict: bool) -> FileReport:
    *findings, verdict = report.text.splitlines()
    is_ok = check.status == "pass" or (check.status == "warn" and not strict)
    if check.status == "pass":
        verdict = f"{verdict.rstrip('.')}. {check.message}."
    else:
        findings.append(f"{check.status.upper()} {check.id} {check.subject}: {check.message}")
    lines = (*findings, verdict if is_ok else f"FAILED: {check.id}")
    text = "".join(f"{line}\n" for line in lines)
    return replace(report, ok=is_ok, checks=[*report.checks, check], text=text)
