"""From a token file back to sound."""

from pathlib import Path

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.speech_codecs.description import TokenizerInfo, describe, locate_tokenizer
from voxrecipe.ops.speech_codecs.loading import load_codec
from voxrecipe.ops.speech_codecs.token_file import digest_tokens, load_tokens, misfit
from voxrecipe.ops.tokenize.journal import read_journals
from voxrecipe.runner.api import UsageError, UserError, replacing


def decode_file(path: Path, wav: Path, tokenizer: str | None, revision: str | None) -> None:
    tokens = load_tokens(path)
    if tokenizer is None:
        recorded = _recorded_tokenizer(path, digest_tokens(tokens))
        _require_decoder(recorded)
        tokenizer, revision = recorded.name, revision or recorded.revision
    folder = locate_tokenizer(tokenizer, revision)
    _require_decoder(info := describe(tokenizer, folder, num_codebooks=len(tokens)))
    if reason := misfit(tokens, info):
        raise UserError(f"{path}: {reason}, so it is not from {tokenizer}.")
    samples = load_codec(info, folder).decode(tokens)
    try:
        with replacing(wav) as partial:
            audio.write(partial, samples, info.sample_rate)
    except OSError as error:
        raise UserError(f"{wav}: cannot be written ({error.strerror}).") from error


def _recorded_tokenizer(path: Path, values: str) -> TokenizerInfo:
    root = path.resolve().parent.parent.parent
    for origin, record in read_journals(root):
        if record.values == values:
            return origin.tokenizer
    raise UsageError(
        f"{path}: nothing records which tokenizer made it. Name it: --tokenizer kyutai/mimi"
    )


def _require_decoder(info: TokenizerInfo) -> None:
    if info.family == "emova":
        raise UsageError(f"{info.name}: only Mimi, EnCodec and DAC tokens can be decoded.")
