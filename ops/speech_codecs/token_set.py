"""The output of `tokenize`: a folder that lists token files and names their tokenizer."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.runner.api import UserError, decode_versioned

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.jsonl"
INFO_FILE = "tokens.json"


class TokenClip(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One line of the manifest. Its paths are absolute here, and may be relative in the file."""

    id: str
    audio: str
    tokens: str
    """The `.pt` file."""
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


def write_token_set(
    folder: Path,
    tokenizer: TokenizerInfo,
    clips: Iterable[TokenClip],
    relative: Callable[[str], str] = str,
) -> None:
    """`relative` spells a path from the folder above, so that the set works in another clone."""

    def spell(path: str) -> str:
        return os.path.join("..", relative(path))

    if os.path.isabs(tokenizer.name):
        tokenizer = replace(tokenizer, name=spell(os.path.realpath(tokenizer.name)))
    folder.mkdir(parents=True, exist_ok=True)
    info = msgspec.json.encode(_Info(FORMAT_VERSION, tokenizer))
    (folder / INFO_FILE).write_bytes(msgspec.json.format(info) + b"\n")
    lines = (replace(clip, audio=spell(clip.audio), tokens=spell(clip.tokens)) for clip in clips)
    with (folder / MANIFEST_FILE).open("wb") as manifest:
        manifest.writelines(msgspec.json.encode(line) + b"\n" for line in lines)


def read_token_set(folder: Path) -> tuple[TokenizerInfo, list[TokenClip]]:
    file = folder / INFO_FILE
    try:
        tokenizer = decode_versioned(file, file.read_bytes(), _Info, FORMAT_VERSION).tokenizer
        file = folder / MANIFEST_FILE
        clips = msgspec.json.Decoder(TokenClip).decode_lines(file.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise UserError(
            f"{file}: cannot be read ({reason}). Give the output of a tokenize step, "
            "such as ${steps.tokens.tokens}."
        ) from error
    real = os.path.realpath(folder)

    def locate(path: str) -> str:
        return os.path.normpath(os.path.join(real, path))

    if tokenizer.name.startswith("../"):
        tokenizer = replace(tokenizer, name=locate(tokenizer.name))
    return tokenizer, [replace(c, audio=locate(c.audio), tokens=locate(c.tokens)) for c in clips]
