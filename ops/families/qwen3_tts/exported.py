"""The files of an export, and the `llama-tts` command that plays them."""

import shlex
from contextlib import suppress
from pathlib import Path

import msgspec

from voxrecipe.ops.checkpoint import read_json

MARK = "general.voxrecipe_voice"
"""A key at the start of both GGUF files. Other programs' have no reference clip to speak with."""
_HEAD_BYTES = 4096


class Voices(msgspec.Struct, frozen=True):
    """The JSON file beside the talker."""

    language: str
    speakers: dict[str, str]
    """Each one's reference clip, in the same folder."""


def is_ours(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
        return head.startswith(b"GGUF") and MARK.encode() in head
    return False


def mmproj_of(talker: Path) -> Path:
    return talker.with_name(f"mmproj-{talker.name}")


def voices_file(talker: Path) -> Path:
    return talker.with_name(f"{talker.name}.json")


def side_files(talker: Path) -> list[Path]:
    return [mmproj_of(talker), voices_file(talker), *sorted(talker.parent.glob("*.wav"))]


def first_voice(talker: Path) -> tuple[str, Path]:
    """The language, and the first speaker's reference clip."""
    voices = read_json(voices_file(talker), Voices)
    return voices.language, talker.parent / next(iter(voices.speakers.values()), "")


def arguments(talker: Path, text: str, output: Path) -> list[str]:
    language, clip = first_voice(talker)
    options = {
        "-m": talker,
        "-mm": mmproj_of(talker),
        "--tts-lang": language,
        "--tts-speaker-file": clip,
        "-p": text,
        "--output": output,
    }
    return ["llama-tts", *(str(word) for pair in options.items() for word in pair)]


def command(file: Path) -> str | None:
    if not (is_ours(file) and voices_file(file).is_file()):
        return None
    return shlex.join(arguments(file, "Hello.", Path("speech.wav")))
