"""The output of `tokenize`: a folder that lists token files and names their tokenizer."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.runner.api import UserError, decode_versioned

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.jsonl"
INFO_FILE = "tokens.json"


class TokenClip(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One line of the manifest."""

    id: str
    audio: str
    tokens: str
    """Absolute path of the `.pt` file."""
    frames: int
    digest: str
    """A digest of the token values, so that later steps rerun when they change."""
    text: str | None = None
    speaker: str | None = None
    reply_to: str | None = None
    """The id of the clip that this one answers."""
    unverified: bool = False
    """The file was adopted: nothing proves which audio or tokenizer it came from."""


class _Info(msgspec.Struct):
    version: int
    tokenizer: TokenizerInfo


def write_token_set(folder: Path, tokenizer: TokenizerInfo, clips: Iterable[TokenClip]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    info = msgspec.json.encode(_Info(FORMAT_VERSION, tokenizer))
    (folder / INFO_FILE).write_bytes(msgspec.json.format(info) + b"\n")
    with (folder / MANIFEST_FILE).open("wb") as manifest:
        manifest.writelines(msgspec.json.encode(clip) + b"\n" for clip in clips)


def read_token_set(folder: Path) -> tuple[TokenizerInfo, list[TokenClip]]:
    file = folder / INFO_FILE
    try:
        tokenizer = decode_versioned(file, file.read_bytes(), _Info, FORMAT_VERSION).tokenizer
        file = folder / MANIFEST_FILE
        return tokenizer, msgspec.json.Decoder(TokenClip).decode_lines(file.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UserError(
            f"{file}: cannot be read ({reason}). Give the output of a tokenize step, "
            "such as ${steps.tokens.tokens}."
        ) from error
