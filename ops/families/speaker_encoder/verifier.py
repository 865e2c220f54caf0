"""`verify` for any GGUF, and for an encoder in ONNX: the file's own checks, and then a dump's.

Imports wait until they are needed: only an encoder's reference and a pickle take torch.
"""

from collections.abc import Callable
from functools import partial

from voxrecipe import cpp_check
from voxrecipe.cpp_check import FileReport
from voxrecipe.ops.families import any_gguf, lazy
from voxrecipe.ops.families.speaker_encoder.options import EncoderVerifyOptions, GgufVerifyOptions
from voxrecipe.runner.api import Step

_load_reference = lazy(f"{__package__}.reference:load_reference")
_load_references = lazy(f"{__package__}.reference:load_references")


def gguf_verifier(options: GgufVerifyOptions, step: Step | None) -> Callable[[str], FileReport]:
    name, reference = options.checkpoint, None
    if name and any(cpp_check.verify(file, encoder_only=True).layout for file in options.models):
        reference = _load_reference(name, options.audio, step)
        # Then the reference is all that it needs. Only Qwen3-TTS's is part of a larger model.
        name = None if options.encoder_only or reference.architecture != "qwen3-tts" else name
    flags = {"complete": options.complete, "encoder_only": options.encoder_only}
    reports = any_gguf.compare(options, name, step, reference=reference, **flags)
    return lambda model: _with_dump(reports[model], options)


def onnx_verifier(options: EncoderVerifyOptions, step: Step | None) -> Callable[[str], FileReport]:
    from voxrecipe.ops.families.speaker_encoder.onnx_checks import verify

    name, strict, budget = options.checkpoint, options.strict, options.max_error
    references = _load_references(name, options.audio, step) if name else None
    check = partial(verify, references=references, strict=strict, max_error=budget, in_runtime=True)
    return lambda model: _with_dump(check(model), options)


def _with_dump(report: FileReport, options: EncoderVerifyOptions) -> FileReport:
    if not options.dump or not options.audio:
        return report
    from voxrecipe.ops.families.speaker_encoder.dumps import with_dump

    return with_dump(report, options.dump, options.audio, options.strict)
