"""`verify` for this family: the file's own checks, and then a dump's."""

from collections.abc import Callable
from typing import Any

from voxrecipe import cpp_check
from voxrecipe.cpp_check import FileReport
from voxrecipe.ops.families.speaker_encoder.exported import is_onnx
from voxrecipe.ops.families.speaker_encoder.options import EncoderVerifyOptions
from voxrecipe.runner.api import Step


def verifier(options: EncoderVerifyOptions, step: Step | None) -> Callable[[str], FileReport]:
    # Imports wait until they are needed: a GGUF with its stored probe takes not even numpy.
    settings: dict[str, Any] = {"strict": options.strict, "max_error": options.max_error}
    reference = None
    if options.checkpoint:
        from voxrecipe.ops.families.speaker_encoder.reference import load_reference

        reference = load_reference(options.checkpoint, options.audio, step)

    def verify(model: str) -> FileReport:
        if is_onnx(model):
            from voxrecipe.ops.families.speaker_encoder import onnx_checks

            report = onnx_checks.verify(model, reference=reference, **settings)
        else:
            report = cpp_check.verify(
                model, reference=reference, encoder_only=options.encoder_only, **settings
            )
        if not options.dump or not options.audio:
            return report
        from voxrecipe.ops.families.speaker_encoder.dumps import with_dump

        return with_dump(report, options.dump, options.audio, options.strict)

    return verify
